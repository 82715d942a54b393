"""Names the axes of a scatter or a gather, and finds the tensors that its indices are views of."""

from __future__ import annotations

import math
from itertools import takewhile
from typing import NamedTuple

import torch

from inbounds.arrays.graph import Axes, Axis
from inbounds.torch_backend import tensors
from inbounds.torch_backend.accesses import Access, Index, Own
from inbounds.torch_backend.layouts import Layout, Sizes, flat
from inbounds.torch_backend.tensors import FxNode, Size, known_equal, shape


class Ids(NamedTuple):
    """An index, with its expansions and other views taken off."""

    tensor: FxNode
    layout: Layout
    rows: Size  # the size of the dimension that it counts along
    wraps: bool
    is_checked: bool


def ids_of(access: Access, space: Layout, sizes: Sizes) -> dict[int, Ids]:
    """By dimension of the table."""
    return {
        dim: Ids(
            *sizes.viewed(index.tensor, tuple(space[k] for k in index.dims)),
            shape(access.table)[dim], index.wraps, index.is_checked,
        )
        for dim, index in access.indices.items()
    }  # fmt: skip


def is_looked_up(coordinate: Index | Own) -> bool:
    """Whether the table has an axis of its own there, which the space does not share."""
    return isinstance(coordinate, Index) or not coordinate.is_whole


class Frame:
    def __init__(self, access: Access) -> None:
        self.access, self.sizes = access, Sizes()
        self.table: Layout = tuple(self._table_axes(dim) for dim in range(len(access.coordinates)))
        pairs = zip(access.coordinates, self.table, strict=True)
        shared = {each.dim: axes for each, axes in pairs if isinstance(each, Own) and each.is_whole}
        self.space: Layout = ()
        for dim, size in enumerate(access.space):
            self.space += (shared[dim] if dim in shared else self._entry_axes(dim, size),)
        self.entries: Axes = tuple(axis for axis in flat(self.space) if axis not in flat(self.table))
        self.ids = ids_of(access, self.space, self.sizes)

    @property
    def row(self) -> Axes:
        """The last axes of the table, along which one index picks adjacent elements."""
        varying = {axis for ids in self.ids.values() for axis in flat(ids.layout)}
        shared = set(flat(self.space)) - varying
        return tuple(takewhile(shared.__contains__, reversed(flat(self.table))))[::-1]

    @property
    def columns(self) -> int:
        """How many elements a row has, in the call that is being compiled."""
        return math.prod(map(tensors.expected, self.sizes.of(self.row)))

    @property
    def count(self) -> Size:
        """Of the updates."""
        return math.prod(self.access.space)

    @property
    def vector_of_ids(self) -> Ids | None:
        """The index, if it is one vector that alone says where each update goes. Such a one can be sorted."""
        ids, *others = self.ids.values()
        is_alone = not others and sum(map(is_looked_up, self.access.coordinates)) == 1
        return ids if is_alone and len(self.entries) == 1 and flat(ids.layout) == self.entries else None

    def _table_axes(self, dim: int) -> Axes:
        coordinate, size = self.access.coordinates[dim], shape(self.access.table)[dim]
        if is_looked_up(coordinate):
            return (self.sizes.axis(size, (dim,)),)
        # Vector accesses need a constant width. Under dynamic=True every size is a symbol, though widths
        # seldom change, so a kernel is compiled for each. Otherwise a symbol is a size that has been seen to
        # change.
        is_width = (
            dim == len(self.access.coordinates) - 1 and not torch._dynamo.config.assume_static_by_default
        )
        return () if known_equal(size, 1) else (self.sizes.axis(size, (dim,), is_fixed=is_width),)

    def _entry_axes(self, dim: int, size: Size) -> tuple[Axis, ...]:
        before = flat(self.space)[-1].position[0] if flat(self.space) else -1
        return () if known_equal(size, 1) else (self.sizes.axis(size, (before, dim)),)
