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

__all__ = [
    "ArgumentError",
    "BackendError",
    "InboundsError",
    "IndexingMap",
    "LimitError",
    "MapError",
    "ParseError",
    "ProofError",
    "ShapeError",
    "UnsupportedError",
    "parse_hlo",
]
