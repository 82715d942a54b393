"""Which scatters and gathered sums to take from Inductor, and which of them gain from a sorted index.

Inductor's scatter is one kernel of atomic additions or stores, which it launches faster than we can launch
ours. For other combiners, and with deterministic algorithms, it writes the updates out and calls PyTorch's
kernel.
"""

from __future__ import annotations

import math

from torch._inductor.utils import needs_fallback_due_to_atomic_add_limitations

from inbounds.analysis.kernel.ir import WARP
from inbounds.torch_backend import selections, tensors
from inbounds.torch_backend.accesses import Scatter
from inbounds.torch_backend.frames import Frame
from inbounds.torch_backend.sums import GatheredSum
from inbounds.torch_backend.tensors import fake, shape

# A fusion costs the host 100 to 200 microseconds, which is a loss wherever the host sets the pace. So it must
# save the GPU as much. That takes so many accesses, each of a warp to adjacent elements of a row:
_FEWEST_IN_CACHE = 1 << 23  # against atomics into a table that the cache holds
_FEWEST_BEYOND_CACHE = 3 << 20  # against atomics into a larger one
_FEWEST_AGAINST_FALLBACK = 3 << 19  # against PyTorch's kernels, where Inductor calls them

_FEWEST_TERMS = 3 << 24  # that a gathered sum needs to repay that time
_CACHED_TABLE_BYTES = 16 << 20  # a table up to here stays in the L2 cache, where atomics are fastest
_GROWTH_BEFORE_RECOMPILING = 2  # so that sizes near those limits do not cause a compilation each
_SHARED_TABLE_BYTES = 48 << 10  # a table up to here is totalled in shared memory, unsorted
_NARROWEST_ROW = 32  # for shorter rows, atomics are as fast as reading the updates in sorted order


def why_left(scatter: Scatter, frame: Frame, *, deterministic: bool) -> str | None:
    """Why Inductor does the scatter better, or None."""
    table = fake(scatter.access.table)
    if table.is_cpu:
        return "on the CPU, Inductor's code is faster"
    if deterministic:
        return None
    if scatter.reduce == "set":
        return "Inductor overwrites as fast, and in the kernel that computes the values"
    if scatter.reduce == "add" and not _fits_shared_memory(scatter) and frame.columns < _NARROWEST_ROW:
        return "Inductor adds such short rows to a large tensor as fast"
    fewest = _fewest_accesses(scatter) * min(frame.columns, WARP)
    if (count := tensors.expected(frame.count)) < fewest:
        tensors.guard_at_most(selections.estimated(frame.count), fewest * _GROWTH_BEFORE_RECOMPILING)
        return f"for {count:,} updates, Inductor's code is faster to launch"
    return None


def _fewest_accesses(scatter: Scatter) -> int:
    table = scatter.access.table
    if scatter.reduce != "add" or needs_fallback_due_to_atomic_add_limitations(fake(table).dtype):
        return _FEWEST_AGAINST_FALLBACK
    return _FEWEST_IN_CACHE if tensors.expected_bytes(table) <= _CACHED_TABLE_BYTES else _FEWEST_BEYOND_CACHE


def gains_by_fusing(summed: GatheredSum) -> bool:
    """Whether our kernels would run the sum faster than Inductor's.

    Along rows they do where several gathers meet, since a sorted index lets us read one table only once.
    Across rows they do because Inductor may leave the whole sum to a few blocks. Any other sum, or one that
    reads a whole tensor of terms, is often part of a normalization, which Inductor does in one kernel.
    """
    sizes = list(map(tensors.expected, shape(summed.terms)))
    terms, per_result = math.prod(sizes), math.prod(sizes[dim] for dim in summed.dims)
    largest_input = max(math.prod(map(tensors.expected, shape(each))) for each in summed.inputs)
    if fake(summed.terms).is_cpu or terms < _FEWEST_TERMS or largest_input >= terms:
        return False
    return summed.is_across_rows or (per_result >= _NARROWEST_ROW and len(summed.frames) > 1)


def gains_from_sorting(scatter: Scatter, frame: Frame, *, deterministic: bool) -> bool:
    return deterministic or (frame.columns >= _NARROWEST_ROW and not _fits_shared_memory(scatter))


def _fits_shared_memory(scatter: Scatter) -> bool:
    return tensors.expected_bytes(scatter.access.table) <= _SHARED_TABLE_BYTES
