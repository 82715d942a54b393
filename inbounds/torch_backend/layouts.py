"""Gives names to a tensor's dimensions, and follows the names through views.

A layout lists the axes that make up each dimension, major first. A dimension of size 1 needs none.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from inbounds.arrays.graph import Axes, Axis
from inbounds.torch_backend import tensors
from inbounds.torch_backend.tensors import FxNode, Size, known_equal, operator_of, shape

aten = torch.ops.aten
Layout = tuple[Axes, ...]

# These keep the elements, in row-major order.
RESHAPES = frozenset({
    aten.view.default, aten._unsafe_view.default, aten.reshape.default, aten.unsqueeze.default,
    aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.alias.default, aten.clone.default,
})  # fmt: skip
VIEWS = RESHAPES | {aten.expand.default, aten.permute.default}


def flat(layout: Layout) -> Axes:
    return tuple(axis for axes in layout for axis in axes)


def broadcast_from(layout: Layout, sizes: Sequence[Size]) -> Layout:
    """The layout of a tensor of these sizes that is broadcast to `layout`."""
    padded = ((),) * len(sizes) + layout
    aligned = zip(padded[len(layout) :], sizes, strict=True)
    return tuple(() if known_equal(size, 1) else axes for axes, size in aligned)


class Sizes:
    """The sizes of one fusion. Those that are written alike share a name."""

    def __init__(self) -> None:
        self.values: dict[str, Size] = {}
        self._names: dict[object, str] = {}

    def axis(self, size: Size, position: tuple[int, ...], *, is_fixed: bool = False) -> Axis:
        is_fixed = is_fixed or tensors.is_static(size)
        name = self._names.setdefault((tensors.formula(size), is_fixed), f"size{len(self._names)}")
        self.values[name] = size
        return Axis(position, name, is_fixed)

    def of(self, axes: Sequence[Axis]) -> list[Size]:
        return [self.values[axis.size] + axis.extra for axis in axes]

    def reshaped(self, layout: Layout, sizes: Sequence[Size]) -> Layout | None:
        """The same axes, as dimensions of these sizes; None if an axis would have to be split."""
        left = [axis for axis in flat(layout) if not known_equal(self.values[axis.size], 1)]
        groups = []
        for size in sizes:
            counts = (k for k in range(len(left) + 1) if known_equal(math.prod(self.of(left[:k])), size))
            if (count := next(counts, None)) is None:
                return None
            groups.append(tuple(left[:count]))
            del left[:count]
        return None if left else tuple(groups)

    def viewed(self, node: FxNode, layout: Layout) -> tuple[FxNode, Layout]:
        """The tensor behind as many views as names can be followed through, and its layout."""
        layout = broadcast_from(layout, shape(node))
        while node.target in VIEWS and (before := self._before(node, layout)) is not None:
            node, layout = node.args[0], before
        return node, layout

    def _before(self, view: FxNode, layout: Layout) -> Layout | None:
        sizes = shape(view.args[0])
        if operator_of(view) is aten.expand:
            return broadcast_from(layout, sizes)
        if operator_of(view) is aten.clone and tensors.is_overwritten_afterwards(view.args[0]):
            return None  # PyTorch may refuse to save the input itself for the backward pass
        if operator_of(view) is not aten.permute:
            return self.reshaped(layout, sizes)
        if tensors.is_row_major(view):  # it is best read as it is
            return None
        order = [dim % len(sizes) for dim in view.args[1]]
        return tuple(layout[order.index(dim)] for dim in range(len(sizes)))
