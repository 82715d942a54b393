"""For the schedules of one launch, in which each block owns a band of rows in a strip of columns.

A block has a team of threads for each row of its band, which writes that row at the end.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from inbounds.analysis.hlo.sizes import Dimension, ceiling, expr_of
from inbounds.analysis.kernel import ir
from inbounds.emitters.builder import Operands, at_most, below
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.scatter.target import RowWriter
from inbounds.emitters.schedules.job import THREADS
from inbounds.indexing.expr import Expr, as_expr, ceildiv, maximum, minimum


def lanes(s: Scatter) -> int:
    """A thread's columns, whose totals are one access to shared memory."""
    assert s.monoid is not None
    return min(s.lanes, ir.WIDEST_ACCESS // s.monoid.type.bytes)


class Division(NamedTuple):
    """How the output is divided among blocks."""

    team: int  # threads
    few_rows: int  # an output of up to so many has bands of one row, so that more blocks share the entries

    @property
    def rows(self) -> int:
        """Of a band, unless the output has few."""
        return THREADS // self.team

    def bands(self, s: Scatter) -> Expr:
        """With a named number of rows, some may be empty."""
        if s.rows.as_int is not None:
            return as_expr(self.expected_bands(s))
        return maximum(ceildiv(s.rows, self.rows), minimum(s.rows, self.few_rows))

    def expected_bands(self, s: Scatter) -> int:
        """Of those that have rows."""
        return s.expected_rows if s.expected_rows <= self.few_rows else -(-s.expected_rows // self.rows)

    def strips(self, s: Scatter) -> Dimension:
        return ceiling(s.columns, self.team * lanes(s))


class Owner:
    """Such a kernel. `member` is a thread's place in its team, and `vector` that of its columns in a row."""

    def __init__(self, s: Scatter, division: Division) -> None:
        assert s.monoid is not None
        self.s, self.monoid, self.lanes, self._division = s, s.monoid, lanes(s), division
        self.writer, strips = RowWriter(s), expr_of(division.strips(s))
        self.b, self.e = b, _ = s.job.start(division.bands(s) * strips)
        self.team = b.label(b.thread // division.team, "team")
        self.member = b.label(b.thread % division.team, "member")
        self._band = b.simplify(b.block // strips)
        self.vector = b.simplify(b.block % strips * division.team + self.member)
        self.vectors = expr_of(s.columns // self.lanes)

    def columns(self, vector: Expr) -> list[Expr]:
        return [self.b.simplify(vector * self.lanes + lane) for lane in range(self.lanes)]

    def ends(self) -> Operands:
        """The band's first row, and the one after its last."""
        s, b = self.s, self.b

        def with_rows(count: int) -> Operands:
            return tuple(b.from_index(minimum((self._band + k) * count, s.rows), s.counter) for k in (0, 1))

        return self._by_size(with_rows)

    def finish(self, schedule: str, reason: str, total_of: Callable[[Expr], Operands]) -> list[ir.Kernel]:
        """Writes each row of the band, with the total of its updates. Gives all the scatter's kernels."""
        b, writer = self.b, self.writer

        def with_rows(count: int) -> None:
            row = self._band * count + self.team
            with b.when(below(self.team, count), below(row, self.s.rows)):
                combined = partial(self.monoid.combine, b, right=total_of(row))
                writer.update(self.e, row, self.columns(self.vector), combined)

        with b.when(below(self.vector, self.vectors)):
            self._by_size(with_rows)
        kernel = b.finish(f"scatter_{schedule}", fills=writer.fills, schedule=schedule, reason=reason)
        return [*writer.before, kernel]

    def _by_size(self, with_rows: Callable[[int], Operands | None]) -> Operands:
        """Each arm has a constant number of rows, which keeps the proofs linear."""
        has_few = at_most(self.s.rows, self._division.few_rows)
        return self.b.choose([has_few], partial(with_rows, 1), partial(with_rows, self._division.rows))
