"""Iteration specs: for each of a dot's dimensions, the strided runs of a tensor that it walks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from inbounds.analysis.op_maps.builder import MapBuilder
from inbounds.analysis.tiling.order import DimensionOrder, DynamicOffset, Piece
from inbounds.indexing.expr import as_expr
from inbounds.indexing.map import IndexingMap


@dataclass(frozen=True, slots=True)
class Fragment:
    """`count` elements, `stride` apart, of which the dot reads `sliced_count`, from `slice_start` on.

    The last four fields make that exact. The dimension's index gives the digit `index / weight mod extent`,
    which must be in `live`, and the element's position is the digit plus `slice_start` plus the offsets.
    """

    stride: int
    count: int
    slice_start: int
    sliced_count: int
    subfragments: tuple[int, ...]
    broadcast_multiplier: int
    weight: int
    extent: int
    live: range
    offsets: tuple[DynamicOffset, ...]


@dataclass(frozen=True, slots=True)
class IterationSpec:
    """The size and the fragments, minor first, of each dimension of a dot's operand or result."""

    sizes: tuple[int, ...]
    dimensions: tuple[tuple[Fragment, ...], ...]

    @classmethod
    def of(cls, order: DimensionOrder) -> IterationSpec:
        found: list[list[Fragment]] = [[] for _ in order.sizes]
        for piece, stride, subfragments in _runs(order):
            found[piece.dimension].append(_fragment(piece, stride, subfragments))
        for mask in order.masks:
            piece = replace(mask, count=len(mask.live), start=-mask.live.start, offsets=())
            found[mask.dimension].append(_fragment(piece, 0, [piece.count]))
        return cls(order.sizes, tuple(map(_minor_first, found, order.sizes)))

    def is_physically_equivalent(self, other: IterationSpec) -> bool:
        """Whether the two differ only in subfragments, or in fragments of one element, always read."""
        return self.essence() == other.essence()

    def essence(self) -> IterationSpec:
        """What physically equivalent specs have in common."""
        kept = (
            tuple(
                replace(f, subfragments=())
                for f in fragments
                if (f.count, f.extent, len(f.live)) != (1, 1, 1)
            )
            for fragments in self.dimensions
        )
        return IterationSpec(self.sizes, tuple(kept))

    def to_map(self) -> IndexingMap:
        """From the dot's coordinates to the element's place in the tensor's memory, counted in elements."""
        at, address = MapBuilder(self.sizes), as_expr(0)
        for index, size, fragments in zip(at.coordinates, self.sizes, self.dimensions, strict=True):
            for fragment in fragments:
                digit = index // fragment.weight
                if fragment.weight * fragment.extent < size:
                    digit %= fragment.extent
                at.inside(digit - fragment.live.start, len(fragment.live))
                for offset in fragment.offsets:
                    digit += at.offset(offset.last, offset.scalar.name) * offset.scale
                address += (digit + fragment.slice_start) * fragment.stride
        return at.to([address])


class _Run(NamedTuple):
    piece: Piece
    stride: int
    subfragments: list[int]


def _runs(order: DimensionOrder) -> list[_Run]:
    """Neighbouring pieces joined, each run with its stride and the sizes that it was joined from."""
    runs: list[_Run] = []
    placeholders: dict[int, _Run] = {}
    stride = 1
    for piece in order.pieces:
        if piece.is_trivial:
            placeholders.setdefault(piece.dimension, _Run(piece, stride, [1]))
        elif runs and (joined := runs[-1].piece.joined(piece)):
            runs[-1] = _Run(joined, runs[-1].stride, [*runs[-1].subfragments, _sliced_count(piece)])
        else:
            runs.append(_Run(piece, stride, [_sliced_count(piece)]))
        stride *= piece.count
    present = {piece.dimension for piece in (*(run.piece for run in runs), *order.masks)}
    return runs + [run for dimension, run in placeholders.items() if dimension not in present]


def _sliced_count(piece: Piece) -> int:
    return piece.count if piece.offsets else len(piece.live)


def _fragment(piece: Piece, stride: int, subfragments: list[int]) -> Fragment:
    return Fragment(
        stride,
        piece.count,
        piece.start,
        _sliced_count(piece),
        tuple(size for size in subfragments if size != 1) or (1,),
        broadcast_multiplier=1,
        weight=piece.weight if piece.extent > 1 else 1,
        extent=piece.extent,
        live=piece.live,
        offsets=piece.offsets,
    )


def _minor_first(fragments: list[Fragment], size: int) -> tuple[Fragment, ...]:
    """Each fragment's multiplier is the run of broadcast digits just below its own."""
    ordered, covered = [], 1
    for fragment in sorted(fragments, key=lambda each: (each.extent == 1, each.weight)):
        weight = fragment.weight if fragment.extent > 1 else size
        ordered.append(replace(fragment, broadcast_multiplier=weight // covered))
        covered = weight * fragment.extent
    return tuple(ordered)
