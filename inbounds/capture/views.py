"""The layouts of views, where torch's own rules ask too much of symbolic sizes, or too little."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from inbounds.analysis.proofs.model.terms import Term
from inbounds.capture.expressions import canonical


class Layout(NamedTuple):
    shape: list[Any]
    strides: list[Any]
    offset: Any


def squeezed(tensor: Any, axes: Any = None) -> Layout:
    """This is the one op whose result's rank depends on whether a size is 1, so that must be a guard."""
    asked = range(tensor.dim()) if axes is None else axes if isinstance(axes, list) else [axes]
    ones = [axis % tensor.dim() for axis in asked if tensor.dim() and tensor.shape[axis] == 1]
    kept = [axis for axis in range(tensor.dim()) if axis not in ones]
    shape, strides = [tensor.shape[axis] for axis in kept], [tensor.stride(axis) for axis in kept]
    return Layout(shape, strides, tensor.storage_offset())


def reshaped(tensor: Any, asked: list[Any], term: Callable[[Any], Term]) -> Layout | None:
    """None unless the same strides are right at all sizes. torch would guard on each pair of axes."""
    shape, count = list(asked), tensor.numel()
    free = [axis for axis, extent in enumerate(shape) if extent == -1]
    given = math.prod(extent for axis, extent in enumerate(shape) if axis not in free)
    if len(free) == 1 and given != 0:
        shape[free[0]] = count // given
    if any(extent < 0 for extent in shape) or math.prod(shape) != count:
        raise RuntimeError(f"shape '{asked}' is invalid for input of size {count}")

    def is_same(left: Any, right: Any) -> bool:
        return bool(canonical(term(left)) == canonical(term(right)))

    runs: list[tuple[Any, Any]] = []  # of axes that step evenly, minor first: its elements, and its stride
    for extent, stride in zip(reversed(tensor.shape), reversed(tensor.stride()), strict=True):
        if runs and is_same(runs[-1][0] * runs[-1][1], stride):
            runs[-1] = runs[-1][0] * extent, runs[-1][1]
        elif not is_same(extent, 1):
            runs.append((extent, stride))
    if not runs or is_same(count, 0):
        runs = [(count, 1)]
    strides: list[Any] = []
    taken = 1  # of the first run that is left
    for extent in reversed(shape):
        if len(runs) > 1 and is_same(taken, runs[0][0]) and not is_same(extent, 1):
            runs, taken = runs[1:], 1
        strides.insert(0, taken * runs[0][1])
        taken *= torch.sym_max(1, extent)
    return Layout(shape, strides, tensor.storage_offset()) if len(runs) == 1 else None
