"""Runs a graph on arrays of any kind, below every framework's tracing and derivatives."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from inbounds.analysis.hlo.sizes import MAX_SIZE
from inbounds.arrays.graph import Graph
from inbounds.arrays.lowering import lowered
from inbounds.building import Family, Options
from inbounds.indexing.errors import ArgumentError, LimitError
from inbounds.runtime.backend import Backend, CompiledExecutable, Run
from inbounds.runtime.call import prepare
from inbounds.runtime.cuda import CudaBackend
from inbounds.runtime.frameworks import dtype_name, framework_of
from inbounds.runtime.host import HostBackend

_MOST_PROGRAMS = 1024
_MOST_RUNS = 4096
_WIDEST_ATOMIC_BYTES = 8

# By whatever the caller knows to decide a run, so that a call like an earlier one costs one look-up.
RUNS: dict[object, Run] = {}


def run(
    graph: Graph, arrays: Sequence[Any], given: tuple[int, ...] = (), deterministic: bool = False,
    donated: tuple[int, ...] = (),
) -> Sequence[Any]:  # fmt: skip
    """`given` are the graph's unbound sizes."""
    places = [(type(each), each.dtype, each.shape, _hashable(each.device)) for each in arrays]
    key = (graph, given, deterministic, donated, *places)
    return (RUNS.get(key) or keep(key, prepared(graph, arrays, given, deterministic, donated)))(arrays)


def _hashable(device: Any) -> object:
    return device if isinstance(device, Hashable) else device.id  # CuPy's


def keep(key: object, found: Run) -> Run:
    if len(RUNS) >= _MOST_RUNS:
        RUNS.clear()
    RUNS[key] = found
    return found


def prepared(
    graph: Graph, arrays: Sequence[Any], given: tuple[int, ...], deterministic: bool, donated: tuple[int, ...]
) -> Run:
    """How to run on arrays of these ones' kinds, types, shapes and devices."""
    found = [framework_of(each).dtype_name(each) for each in arrays]
    if found != (wanted := [dtype_name(each.type) for each in graph.inputs]):
        raise ArgumentError(f"the call was traced with arrays of {', '.join(wanted)}, not {', '.join(found)}")
    sizes = graph.sizes([each.shape for each in arrays], given)
    if given and max(given) > MAX_SIZE:
        raise LimitError(f"a result cannot have {max(given):,} rows; the most is {MAX_SIZE:,}")
    places = ((framework_of(each), each) for each in arrays)
    gpu = next((k for home, each in places if (k := home.gpu(home.device(each))) is not None), None)
    return prepare(executable(graph, sizes, deterministic, donated, gpu), arrays, sizes)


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
