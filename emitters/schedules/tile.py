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


class Cell(NamedTuple):
    """The lanes that a thread has in one turn of a sweep. Coordinates are in the order of the box's axes."""

    local: list[Point]  # within the tile
    place: list[Point]  # within the tensor
    clamped: list[Point]  # like `place`, but always inside the tensor
    in_tile: Condition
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

    def active(self, threads: int) -> int:
        """Whole runs per turn, if one fits: then a thread stays in its column, and computes it only once."""
        per_run = self.run_length // self.lanes
        return threads - threads % per_run if per_run <= threads else threads

    def local(self, position: Expr) -> Point:
        """The coordinates in the tile of the element that is this far along the sweep."""
        return self._in_axis_order(
            self.order, delinearize(position, [self.extents[axis] for axis in self.order])
        )

    @contextmanager
    def cells(self, b: KernelBuilder, origin: Point) -> Iterator[Cell]:
        vectors, active = math.prod(self.extents) // self.lanes, self.active(b.threads)
        turns, per_run = -(-vectors // active), self.run_length // self.lanes
        run, others = self.run, self.order[: -len(self.run)]
        run_sizes = [self.sizes[axis] for axis in run]
        with b.when(below(b.thread, active)), b.loop(turns, "turn", unroll=turns) as turn:
            vector = turn * active + b.thread if others else b.step(turn * active + b.thread, "vector")
            along = (b.step(vector % per_run, "column") if others else vector) * self.lanes
            within = delinearize(vector // per_run, [self.extents[axis] for axis in others])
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
                below(vector, vectors),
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
    """The padding of a tile, laid out in the order of `read`, under which both sweeps take the fewest passes."""
    extents = read.extents
    strides = [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]

    def positions(sweep: Sweep) -> list[int]:
        vectors = min(ir.WARP, sweep.active(threads), math.prod(extents) // sweep.lanes)
        return [linearize(sweep.local(as_expr(k * sweep.lanes)), extents).constant for k in range(vectors)]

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
