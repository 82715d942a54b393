"""Indexing maps, proofs and proved CUDA kernels for XLA HLO."""

from inbounds.analysis.hlo.parser import parse_hlo
from inbounds.arrays.functions import (
    bincount,
    index_add,
    scatter,
    segment_max,
    segment_mean,
    segment_min,
    segment_sum,
)
from inbounds.copying import compile_map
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
from inbounds.tracing import jit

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
    "bincount",
    "compile",
    "compile_map",
    "index_add",
    "jit",
    "parse_hlo",
    "prove",
    "scatter",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_sum",
]
