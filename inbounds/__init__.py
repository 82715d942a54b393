"""Indexing maps, proofs and proved CUDA kernels for XLA HLO."""

import importlib
from typing import TYPE_CHECKING

from inbounds import torch_backend
from inbounds.arrays import torch_library
from inbounds.arrays.functions import (
    aggregate,
    bincount,
    gather,
    index_add,
    index_add_,
    scatter,
    segment_max,
    segment_mean,
    segment_min,
    segment_softmax,
    segment_sum,
)
from inbounds.arrays.segments import Segments
from inbounds.imports import when_imported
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
from inbounds.jitting import jit
from inbounds.program import Program, compile
from inbounds.proving_calls import example, fake_gpu, prove_call
from inbounds.stablehlo import parse_hlo

if TYPE_CHECKING:
    from inbounds.copying import compile_map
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
    "Segments",
    "ShapeError",
    "UnsupportedError",
    "aggregate",
    "bincount",
    "compile",
    "compile_map",
    "example",
    "fake_gpu",
    "gather",
    "index_add",
    "index_add_",
    "jit",
    "parse_hlo",
    "prove",
    "prove_call",
    "scatter",
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_softmax",
    "segment_sum",
]

# These load the prover, which a program from the cache does without.
_HOMES = {"compile_map": "copying", "prove": "proving"}

# An exported program names our operators, and must load before any array function has been called.
when_imported("torch", torch_library.register)
when_imported("torch._dynamo", torch_backend.register)
# On JAX 0.12 this import empties its caches, so during a first trace it would have the caller compile twice.
when_imported("jax", lambda: importlib.import_module("jax.extend"))


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
