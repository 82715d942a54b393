"""The batches of PyTorch's older `vmap`, which `is_grads_batched` and `jacobian(vectorize=True)` still use.

It has no hook for a function with derivatives of its own, and its tensors hide whether they need a gradient.
So a derivative unwraps them itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

Tensor = Any
is_batched = torch._C._functorch.is_legacy_batchedtensor
_LEVELS = 64  # of nesting; PyTorch's `kVmapNumLevels`


class Batch(NamedTuple):
    """Some tensors, with the innermost `vmap`'s batch as an axis of those that have it."""

    level: int
    tensors: Sequence[Tensor]
    dims: Sequence[int | None]

    def wrapped(self, results: Sequence[Tensor]) -> list[Tensor]:
        """They have the batch as their first axis."""
        return [torch._add_batch_dim(each, 0, self.level) for each in results]


def innermost(tensors: Sequence[Tensor]) -> Batch:
    """One of the tensors must be batched."""
    level = next(k for k in reversed(range(_LEVELS)) if any(_has_level(each, k) for each in tensors))
    dims = [0 if _has_level(each, level) else None for each in tensors]
    unwrapped = [x if dim is None else _unwrapped(x, level) for x, dim in zip(tensors, dims, strict=True)]
    return Batch(level, unwrapped, dims)


def _has_level(tensor: Tensor, level: int) -> bool:
    """PyTorch does not say, but only a tensor without the level takes its batch size from the caller."""
    return bool(is_batched(tensor) and len(_unwrapped(tensor, level, 0)) == len(_unwrapped(tensor, level, 1)))


def _unwrapped(tensor: Tensor, level: int, batch_size: int = 0) -> Tensor:
    return torch._remove_batch_dim(tensor, level, batch_size, 0)
