"""Threads that own the output's rows: some across a row's columns, and some down its entries."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from inbounds.analysis.hlo.sizes import Dimension, expected, expr_of
from inbounds.analysis.kernel import ir
from inbounds.emitters.builder import at_most, below
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules.job import THREADS, ceil_power_of_two, floor_power_of_two
from inbounds.indexing.expr import ZERO, Expr, ExprLike, as_expr, ceildiv, delinearize, minimum

_ENTRIES_PER_MEMBER = 8


@dataclass(frozen=True)
class TeamShape:
    lanes: int
    vectors: int  # per thread; with two, a thread reads twice as much for each index that it waits for
    across: Dimension  # threads that have columns
    members: int = 1  # threads that share the entries of one column; all are in one warp
    strips: int = 1  # of the columns; all rows of one are done before the next

    @classmethod
    def of(cls, s: Scatter, entries_per_row: int = 1, strips: int = 1) -> TeamShape:
        total = s.columns // (s.lanes * strips)
        if not isinstance(total, int):
            return cls(s.lanes, 1, total)
        vectors = 2 if total % 2 == 0 and total >= ir.WARP else 1
        room = ir.WARP // ceil_power_of_two(total)
        members = floor_power_of_two(min(room, entries_per_row // _ENTRIES_PER_MEMBER))
        return cls(s.lanes, vectors, total // vectors, members, strips)

    @property
    def spacing(self) -> Dimension:
        """The distance between members, which shuffles need to be a power of two."""
        return ceil_power_of_two(expected(self.across)) if self.members > 1 else self.across


class Teams:
    """A kernel with a team for each of some units. Spare threads repeat the last unit or column, so that
    they reach every shuffle, and write nothing."""

    def __init__(self, s: Scatter, shape: TeamShape, units: ExprLike) -> None:
        self.shape, self._units = shape, units
        spacing, self._across = expr_of(shape.spacing), expr_of(shape.across)
        size = spacing * shape.members
        self.b, self.e = s.job.start((blocks := ceildiv(units * size, THREADS)) * shape.strips)
        b = self.b
        strip, block = delinearize(b.block, [shape.strips, blocks]) if shape.strips > 1 else (ZERO, b.block)
        # The clamp never acts. It lets intervals bound the strip, whose divisor may be a named size.
        strip = b.step(minimum(b.step(strip, "quotient"), shape.strips - 1), "strip")
        self._first = strip * self._across * shape.vectors
        item = b.step(block * THREADS + b.thread, "i")
        self._unit, self._x = b.label(item // size, "unit"), b.label(item % spacing, "x")
        self.member = b.label(item // spacing % shape.members, "member")
        self.unit = b.step(minimum(self._unit, units - 1), "row", as_expr(units) - 1)
        self.columns = self._columns(minimum(self._x, self._across - 1))

    @contextmanager
    def writer(self) -> Iterator[tuple[Expr, list[Expr]]]:
        """Enters in the one thread that writes each of a unit's columns."""
        with self.b.when(
            below(self._unit, self._units), below(self._x, self._across), at_most(self.member, 0)
        ):
            yield self._unit, self._columns(self._x)

    def _columns(self, x: Expr) -> list[Expr]:
        shape = self.shape
        firsts = (
            self.b.simplify(self._first + x + k * self._across) * shape.lanes for k in range(shape.vectors)
        )
        return [first + lane for first in firsts for lane in range(shape.lanes)]
