"""Runs a graph on arrays of any kind, below every framework's tracing and derivatives."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

from inbounds.analysis.hlo.sizes import MAX_SIZE
from inbounds.arrays.graph import Graph
from inbounds.arrays.lowering import lowered
from inbounds.building import Family, Options
from inbounds.indexing.errors import ArgumentError, LimitError
from inbounds.runtime.backend import Backend, CompiledExecutable, Run
from inbounds.runtime.call import Place, places_of, prepare
from inbounds.runtime.cuda import CudaBackend
from inbounds.runtime.frameworks import dtype_name, numpy_name
from inbounds.runtime.host import HostBackend

_MOST_PROGRAMS = 1024
_MOST_RUNS = 4096
_WIDEST_ATOMIC_BYTES = 8

# By whatever the caller knows to decide a run, so that a call like an earlier one costs one look-up.
RUNS: OrderedDict[object, Run] = OrderedDict()
# A call with new sizes misses there, but shares most of the work with the others of its size class.
_run_at = lru_cache(maxsize=_MOST_PROGRAMS)(prepare)


def run(
    graph: Graph, arrays: Sequence[Any], given: tuple[int, ...] = (), deterministic: bool = False,
    donated: tuple[int, ...] = (),
) -> Sequence[Any]:  # fmt: skip
    """`given` are the graph's unbound sizes."""
    kinds = [(type(each), each.dtype, each.shape, _hashable(each.device)) for each in arrays]
    key = (graph, given, deterministic, donated, *kinds)
    return (RUNS.get(key) or keep(key, prepared(graph, arrays, given, deterministic, donated)))(arrays)


def _hashable(device: Any) -> object:
    return device if device.__hash__ else device.id  # CuPy's


def keep(key: object, found: Run) -> Run:
    # Only the oldest goes. Refilling an emptied table would keep setting off Python's garbage collector.
    while len(RUNS) >= _MOST_RUNS:
        RUNS.popitem(last=False)
    RUNS[key] = found
    return found


def prepared(
    graph: Graph, arrays: Sequence[Any], given: tuple[int, ...], deterministic: bool, donated: tuple[int, ...]
) -> Run:
    """How to run on arrays of these ones' kinds, types, shapes and devices."""
    places = places_of(arrays)
    _require_types(graph, tuple([each.dtype for each in arrays]))
    sizes = graph.sizes([each.shape for each in arrays], given)
    if given and max(given) > MAX_SIZE:
        raise LimitError(f"a result cannot have {max(given):,} rows; the most is {MAX_SIZE:,}")
    return _run_at(executable(graph, sizes, deterministic, donated, _gpu_of(places)), places)(sizes)


@lru_cache(maxsize=_MOST_PROGRAMS)
def _require_types(graph: Graph, dtypes: tuple[Any, ...]) -> None:
    found, wanted = list(map(numpy_name, dtypes)), [dtype_name(each.type) for each in graph.inputs]
    if found != wanted:
        raise ArgumentError(f"the call was traced with arrays of {', '.join(wanted)}, not {', '.join(found)}")


@cache
def _gpu_of(places: tuple[Place, ...]) -> int | None:
    return next((gpu for home, device in places if (gpu := home.gpu(device)) is not None), None)


def executable(
    graph: Graph, sizes: Mapping[str, int], deterministic: bool, donated: tuple[int, ...], gpu: int | None
) -> CompiledExecutable:
    """For one GPU by its ordinal, or for the host."""
    fixed = tuple([(axis.size, sizes[axis.size]) for axis in graph.axes if axis.is_fixed])
    return _family(graph, fixed, deterministic, donated, gpu).at(sizes)


@lru_cache(maxsize=_MOST_PROGRAMS)
def _family(
    graph: Graph, fixed: tuple[tuple[str, int], ...], deterministic: bool, donated: tuple[int, ...],
    gpu: int | None,
) -> Family:  # fmt: skip
    backend: Backend = HostBackend(optimized=True) if gpu is None else CudaBackend(ordinal=gpu)
    # The host's threads run in order, so there the simplest schedule is repeatable, and needs no sorted ids.
    is_in_order = gpu is None and all(each.type.bytes <= _WIDEST_ATOMIC_BYTES for each in graph.nodes)
    options = Options(False, "updates", donated) if is_in_order else Options(deterministic, None, donated)
    module = lowered(graph, dict(fixed), use_prepared=not is_in_order)
    return Family(module, str(module), options, backend)
