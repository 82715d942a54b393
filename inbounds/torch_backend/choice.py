"""Which scatters and row sums to take from Inductor, and which of them gain from a sorted index.

Inductor's scatter is one kernel of atomic additions or stores, which it launches faster than we can launch
ours. For other combiners, and with deterministic algorithms, it writes the updates out and calls PyTorch's
kernel.
"""

from __future__ import annotations

import math

from torch._inductor.utils import needs_fallback_due_to_atomic_add_limitations

from inbounds.torch_backend import selections, tensors
from inbounds.torch_backend.accesses import Scatter
from inbounds.torch_backend.frames import Frame
from inbounds.torch_backend.row_sums import RowSum
from inbounds.torch_backend.tensors import fake, shape

# A fusion costs the host up to 100 microseconds, which is what Inductor takes for so many updates:
_FEWEST_AGAINST_FAST = 3 << 24  # with atomics that seldom collide
_FEWEST_AGAINST_SLOW = 1 << 23  # with atomics that often do
# PyTorch's kernels, where Inductor calls them, cost the host about as much, so a fusion pays sooner.
_FEWEST_AGAINST_FALLBACK = 1 << 20
_GROWTH_BEFORE_RECOMPILING = 8  # so that sizes near those limits do not cause a compilation each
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
    seldom_collides = scatter.reduce == "add" and not _fits_shared_memory(scatter)
    if seldom_collides and frame.columns < _NARROWEST_ROW:
        return "Inductor adds such short rows to a large tensor as fast"
    if scatter.reduce != "add" or needs_fallback_due_to_atomic_add_limitations(table.dtype):
        fewest = _FEWEST_AGAINST_FALLBACK
    else:
        fewest = _FEWEST_AGAINST_FAST if seldom_collides else _FEWEST_AGAINST_SLOW
    if (count := tensors.expected(frame.count)) < fewest:
        tensors.guard_at_most(selections.estimated(frame.count), fewest * _GROWTH_BEFORE_RECOMPILING)
        return f"for {count:,} updates, Inductor's code is faster to launch"
    return None


def gains_as_row_sum(summed: RowSum) -> bool:
    """Where the rows of several gathers meet, a sorted index lets us read one of the tables only once.

    A sum of one gather, or one that reads a whole tensor of terms, is often part of a normalization, which
    Inductor does in one kernel.
    """
    sizes = list(map(tensors.expected, shape(summed.terms)))
    largest_input = max(math.prod(map(tensors.expected, shape(each))) for each in summed.inputs)
    is_large = (
        math.prod(sizes) >= _FEWEST_AGAINST_FAST and math.prod(sizes[summed.first_dim :]) >= _NARROWEST_ROW
    )
    return (
        is_large
        and len(summed.frames) > 1
        and largest_input < math.prod(sizes)
        and not fake(summed.terms).is_cpu
    )


def gains_from_sorting(scatter: Scatter, frame: Frame, *, deterministic: bool) -> bool:
    return deterministic or (frame.columns >= _NARROWEST_ROW and not _fits_shared_memory(scatter))


def _fits_shared_memory(scatter: Scatter) -> bool:
    return tensors.expected_bytes(scatter.access.table) <= _SHARED_TABLE_BYTES
