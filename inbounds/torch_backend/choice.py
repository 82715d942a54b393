"""Which scatters to take from Inductor, and which of them gain from a sorted index.

Inductor's scatter is one kernel of atomic additions or stores, which it launches faster than we can launch
ours. For other combiners, and with deterministic algorithms, it writes the updates out and calls PyTorch's
kernel.
"""

from __future__ import annotations

import torch

from inbounds.torch_backend import tensors
from inbounds.torch_backend.accesses import Scatter
from inbounds.torch_backend.frames import Frame
from inbounds.torch_backend.tensors import fake

_FEWEST_AGAINST_ATOMICS = 1 << 23  # updates that repay the longer launch
_FEWEST_AGAINST_PYTORCH = 1 << 20
_GROWTH_BEFORE_RECOMPILING = 8  # so that sizes near those limits do not cause a compilation each
_SHARED_TABLE_BYTES = 48 << 10  # a table up to here is totalled in shared memory, unsorted
_NARROWEST_SORTED_ROW = 128  # bytes; for shorter rows atomics are faster than reading out of order


def why_left(scatter: Scatter, frame: Frame, *, deterministic: bool) -> str | None:
    """Why Inductor does the scatter better, or None."""
    if deterministic:
        return None
    if scatter.reduce == "set":
        return "Inductor overwrites as fast, and in the kernel that computes the values"
    has_atomics = scatter.reduce == "add" and fake(scatter.access.table).dtype in _ADDED_ATOMICALLY
    if has_atomics and frame.columns == 1 and not _fits_shared_memory(scatter):
        return "Inductor adds single elements to a large tensor as fast"
    fewest = _FEWEST_AGAINST_ATOMICS if has_atomics else _FEWEST_AGAINST_PYTORCH
    if (count := tensors.expected(frame.count)) < fewest:
        tensors.guard_at_most(frame.count, fewest * _GROWTH_BEFORE_RECOMPILING)
        return f"for {count:,} updates, Inductor's kernel is faster to launch"
    return None


def gains_from_sorting(scatter: Scatter, frame: Frame, *, deterministic: bool) -> bool:
    if frame.vector_of_ids is None:
        return False
    row_bytes = frame.columns * fake(scatter.access.table).dtype.itemsize
    return deterministic or (row_bytes >= _NARROWEST_SORTED_ROW and not _fits_shared_memory(scatter))


_ADDED_ATOMICALLY = (torch.float16, torch.float32, torch.float64, torch.int32)


def _fits_shared_memory(scatter: Scatter) -> bool:
    return tensors.expected_bytes(scatter.access.table) <= _SHARED_TABLE_BYTES
