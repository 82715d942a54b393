"""Dimension orders: how the dimensions of a dot's operand or result lie in another tensor."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.types import ArrayShape


class Refusal(Exception):
    """Why an op cannot join a dot's fusion. It ends as a decision's reason, and never reaches a caller."""


class DynamicOffset(NamedTuple):
    """A dynamic-slice's start: the value of a scalar, clamped to `[0, last]`, times `scale`."""

    scalar: Instruction
    last: int
    scale: int = 1


@dataclass(frozen=True, slots=True)
class Piece:
    """`count` positions of a tensor, which one digit of a dot dimension's index runs over.

    The digit is `index / weight mod extent`. While it is in `live`, the position is the digit plus `start`
    plus the offsets. Elsewhere another operand of a concatenate is read.
    """

    dimension: int
    weight: int
    extent: int
    live: range
    count: int
    start: int = 0
    offsets: tuple[DynamicOffset, ...] = ()

    @classmethod
    def whole(cls, dimension: int, count: int, weight: int = 1) -> Piece:
        return cls(dimension, weight, count, range(count), count)

    @property
    def is_masked(self) -> bool:
        return len(self.live) < self.extent

    @property
    def is_whole(self) -> bool:
        return self.extent == self.count and not self.is_masked

    @property
    def is_trivial(self) -> bool:
        return self.count == 1 and self.is_whole

    def cut(self, size: int) -> tuple[Piece, Piece] | None:
        """A minor piece of `size` positions and the major rest, if each is again a digit."""
        rows, live = self.count // size, self.live
        if self.count % size:
            return None
        steps = (self.extent, self.start, live.start, live.stop, *(offset.scale for offset in self.offsets))
        if all(step % size == 0 for step in steps):
            major = Piece(
                self.dimension,
                self.weight * size,
                self.extent // size,
                range(live.start // size, live.stop // size),
                rows,
                self.start // size,
                tuple(offset._replace(scale=offset.scale // size) for offset in self.offsets),
            )
            return Piece.whole(self.dimension, size, self.weight), major
        row = (live.start + self.start) // size if live else 0
        if self.offsets or (live and (live[-1] + self.start) // size != row):
            return None
        return replace(self, count=size, start=self.start - row * size), fixed(self.dimension, rows, row)

    def joined(self, major: Piece) -> Piece | None:
        """The one piece that this and the next in memory amount to, if there is one."""
        if self.is_trivial or major.is_trivial:
            return major if self.is_trivial else self
        follows = major.extent == 1 or major.weight == self.weight * self.extent
        if not (self.is_whole and major.dimension == self.dimension and follows):
            return None
        size = self.count
        return Piece(
            self.dimension,
            self.weight,
            major.extent * size,
            range(major.live.start * size, major.live.stop * size),
            major.count * size,
            major.start * size,
            tuple(offset._replace(scale=offset.scale * size) for offset in major.offsets),
        )


def fixed(dimension: int, count: int, position: int) -> Piece:
    """A piece that is always read at one position. Which dimension lists it makes no difference."""
    return Piece(dimension, 1, 1, range(1), count, position)


def join_all(pieces: Iterable[Piece]) -> list[Piece]:
    joined: list[Piece] = []
    for piece in pieces:
        if joined and (both := joined[-1].joined(piece)):
            joined[-1] = both
        else:
            joined.append(piece)
    return joined


@dataclass(frozen=True, slots=True)
class DimensionOrder:
    """The pieces of a tensor in physical order, minor first. A digit with no piece is broadcast."""

    sizes: tuple[int, ...]  # of the dimensions of the dot's operand or result
    shape: ArrayShape
    pieces: tuple[Piece, ...]
    masks: tuple[Piece, ...] = ()  # broadcast digits, which take no memory but are not live throughout

    def axes(self) -> list[list[Piece]]:
        """The pieces of each logical axis of the tensor, minor first."""
        found = self._aligned(self.pieces) or self._aligned(join_all(self.pieces))
        if not found and self.shape.rank:
            raise Refusal(
                f"the axes of {self.shape} do not line up with the dot's dimensions; "
                "reshape only by splitting and merging whole axes"
            )
        return found

    def with_axes(self, shape: ArrayShape, axes: Sequence[Sequence[Piece]]) -> DimensionOrder:
        """The order of another tensor, whose logical axes hold these pieces."""
        return replace(
            self, shape=shape, pieces=tuple(p for axis in shape.minor_to_major for p in axes[axis])
        )

    def reinterpreted(self, shape: ArrayShape) -> DimensionOrder:
        """The same memory under another shape. Pieces may straddle its axes until an op tells those apart."""
        order = replace(self, shape=shape)
        with contextlib.suppress(Refusal):
            return order.with_axes(shape, order.axes()) if shape.rank else order
        return order

    def transposed(self, shape: ArrayShape, sources: Sequence[int] | None = None) -> DimensionOrder:
        """The order of a tensor whose axis `k` is this one's `sources[k]`, or by default this one's `k`."""
        sources = range(shape.rank) if sources is None else sources
        if tuple(sources[axis] for axis in shape.minor_to_major) == self.shape.minor_to_major:
            return replace(self, shape=shape)
        axes = self.axes()
        return self.with_axes(shape, [axes[source] for source in sources])

    def without(self, dropped: Iterable[Piece]) -> DimensionOrder:
        """Remember the masks of pieces that a broadcast drops."""
        return replace(self, masks=self.masks + tuple(piece for piece in dropped if piece.is_masked))

    def _aligned(self, pieces: Sequence[Piece]) -> list[list[Piece]]:
        """Pieces cut and grouped by axis, or no axes at all if a cut fails."""
        axes: list[list[Piece]] = [[] for _ in self.shape.dimensions]
        pending = list(reversed(pieces))
        neighbour = pieces[0].dimension if pieces else 0
        for axis in self.shape.minor_to_major:
            size, taken = self.shape.dimensions[axis], axes[axis]
            if size == 1:
                taken.append(pending.pop() if pending and pending[-1].count == 1 else fixed(neighbour, 1, 0))
            while (room := size // math.prod(piece.count for piece in taken)) > 1:
                piece = pending.pop()
                if room % piece.count:
                    if not (halves := piece.cut(room)):
                        return []
                    piece = halves[0]
                    pending.append(halves[1])
                taken.append(piece)
            neighbour = taken[-1].dimension
        if axes:
            axes[self.shape.minor_to_major[-1]] += reversed(pending)
        return axes
