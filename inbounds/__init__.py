"""Indexing maps, proofs and proved CUDA kernels for XLA HLO."""

from inbounds.analysis.hlo.parser import parse_hlo
from inbounds.indexing.errors import (
    ArgumentError,
    BackendError,
    InboundsError,
    LimitError,
    MapError,
    ParseError,
    ProofError,
    ShapeError,
    UnsupportedError,
)
from inbounds.indexing.map import IndexingMap
from inbounds.program import Program, compile
from inbounds.proving import prove

__all__ = [
    "ArgumentError",
    "BackendError",
    "InboundsError",
    "IndexingMap",
    "LimitError",
    "MapError",
    "ParseError",
    "Program",
    "ProofError",
    "ShapeError",
    "UnsupportedError",
    "compile",
    "parse_hlo",
    "prove",
]
