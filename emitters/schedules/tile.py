"""A box of a tensor that one block moves through shared memory, and the ways to sweep over it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from inbounds.analysis.access_cost import wavefronts
from inbounds.analysis.kernel import ir
from inbounds.emitters.builder import Condition, KernelBuilder, Point, below
from inbounds.indexing.expr import Expr, as_expr, delinearize, linearize, minimum

_SPARE_CHUNKS = 3


class Arrangement(NamedTuple):
    """In each turn, `across` threads take one of the `chunks` of a run, in each of `down` runs."""

    across: int
    down: int
    chunks: int
    turns: int


class Cell(NamedTuple):
    """The lanes that a thread has in one turn of a sweep. Coordinates are in the order of the box's axes."""

    local: list[Point]  # within the tile
    place: list[Point]  # within the tensor
    clamped: list[Point]  # like `place`, but always inside the tensor
    in_tile: list[Condition]
    in_tensor: list[Condition]


@dataclass(frozen=True)
class Sweep:
    """Threads cover a tile with `order`'s last axis varying fastest, `lanes` consecutive elements each."""

    sizes: tuple[int, ...]
    extents: tuple[int, ...]
    order: tuple[int, ...]
    lanes: int = 1

    @property
    def run(self) -> tuple[int, ...]:
        """The minor axes along which the tile is unbroken: whole ones, and the first that is not."""
        broken = [k for k, axis in enumerate(self.order) if self.extents[axis] < self.sizes[axis]]
        return self.order[max(broken, default=0) :]

    @property
    def run_length(self) -> int:
        return math.prod(self.extents[axis] for axis in self.run)

    @property
    def widest_lanes(self) -> int:
        """No vector this long lies across the edge of a tile or of the tensor."""
        return math.gcd(self.run_length, math.prod(self.sizes[axis] for axis in self.run))

    @property
    def runs(self) -> int:
        return math.prod(self.extents) // self.run_length

    def arrangement(self, threads: int) -> Arrangement:
        """The one with the fewest turns. A thread stays in a few columns, so it computes each only once."""
        vectors = self.run_length // self.lanes
        fewest = -(-vectors // threads)
        counts = [n for n in range(fewest, fewest + _SPARE_CHUNKS) if n == fewest or vectors >= n * ir.WARP]
        options = []
        for chunks in counts:
            across = -(-vectors // chunks)
            across = -(-across // ir.WARP) * ir.WARP if 2 * across > threads else across
            down = min(self.runs, threads // across)
            options.append(Arrangement(across, down, chunks, chunks * -(-self.runs // down)))
        return min(options, key=lambda option: option.turns)

    def first_warp(self, threads: int) -> list[Point]:
        """Where in the tile each thread of the first warp starts."""
        across, down, *_ = self.arrangement(threads)
        places = [divmod(thread, across) for thread in range(min(ir.WARP, across * down))]
        return [self.local(as_expr(run * self.run_length + column * self.lanes)) for run, column in places]

    def local(self, position: Expr) -> Point:
        """The coordinates in the tile of the element that is this far along the sweep."""
        return self._in_axis_order(
            self.order, delinearize(position, [self.extents[axis] for axis in self.order])
        )

    @contextmanager
    def cells(self, b: KernelBuilder, origin: Point) -> Iterator[Cell]:
        across, down, chunks, turns = self.arrangement(b.threads)
        run, others = self.run, self.order[: -len(self.run)]
        run_sizes = [self.sizes[axis] for axis in run]
        with b.when(below(b.thread, across * down)), b.loop(turns, "turn", unroll=turns) as turn:
            column = b.step(turn % chunks * across + b.thread % across, "column")
            row = b.step(turn // chunks * down + b.thread // across, "row")
            along = column * self.lanes
            within = delinearize(row % self.runs, [self.extents[axis] for axis in others])
            outer = [b.simplify(origin[axis] + at) for axis, at in zip(others, within, strict=True)]
            start = b.simplify(linearize([origin[axis] for axis in run], run_sizes) + along)
            last = math.prod(run_sizes) - self.lanes

            def points(outside: Sequence[Expr], first: Expr, sizes: Sequence[int]) -> list[Point]:
                lanes = ((*outside, *delinearize(first + lane, sizes)) for lane in range(self.lanes))
                return [tuple(map(b.simplify, self._in_axis_order(self.order, each))) for each in lanes]

            ends = [self.sizes[axis] for axis in others]
            yield Cell(
                points(within, along, [self.extents[axis] for axis in run]),
                points(outer, start, run_sizes),
                points(
                    [minimum(at, end - 1) for at, end in zip(outer, ends, strict=True)],
                    minimum(start // self.lanes, last // self.lanes) * self.lanes,
                    run_sizes,
                ),
                [below(along, self.run_length), below(row, self.runs)],
                [below(start, last + 1), *map(below, outer, ends)],
            )

    @staticmethod
    def _in_axis_order(order: Sequence[int], coordinates: Sequence[Expr]) -> Point:
        return tuple(coordinates[order.index(axis)] for axis in range(len(order)))


class Padding(NamedTuple):
    """`extra` unused elements follow each `period` of a tile, to move its rows into other banks."""

    period: int
    extra: int

    def shape(self, elements: int) -> tuple[int, int]:
        return -(-elements // self.period), self.period + self.extra

    def point(self, position: Expr) -> Point:
        return position // self.period, position % self.period


def least_conflicts(write: Sweep, read: Sweep, element_bytes: int, threads: int) -> Padding:
    """The padding of a tile, laid out in the order of `read`, that saves both sweeps most passes."""
    extents = read.extents
    strides = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]

    def positions(sweep: Sweep) -> list[int]:
        return [linearize(point, extents).constant for point in sweep.first_warp(threads)]

    written, wanted = positions(write), positions(read)
    vector_bytes = min(ir.WIDEST_ACCESS, read.lanes * element_bytes)

    def passes(padding: Padding) -> tuple[float, float]:
        def addresses(some: list[int]) -> list[int]:
            return [(at + at // padding.period * padding.extra) * element_bytes for at in some]

        width = math.gcd(vector_bytes, padding.extra * element_bytes)
        per_element = wavefronts(addresses(written), element_bytes)
        return per_element + wavefronts(
            addresses(wanted), width
        ) * element_bytes / width, padding.extra / padding.period

    periods = {
        stride * rows
        for stride, rows in product(strides, (1, write.lanes))
        if stride * rows % read.lanes == 0
    }
    extras = {max(1, size // element_bytes) for size in (4, 8, 16)}
    candidates = [
        Padding(p, extra) for p, extra in product(sorted(periods), sorted(extras)) if 4 * extra <= p
    ]
    return min([Padding(math.prod(extents), 0), *candidates], key=passes)
