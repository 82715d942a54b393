"""Teams of threads that lie across the columns of the output's rows."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from inbounds.analysis.hlo.sizes import Dimension, expr_of
from inbounds.analysis.kernel import ir
from inbounds.emitters.builder import at_most, below
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules.job import THREADS
from inbounds.indexing.expr import ZERO, Expr, ExprLike, as_expr, ceildiv, delinearize


@dataclass(frozen=True)
class TeamShape:
    lanes: int
    vectors: int  # per thread; with two, a thread moves twice as much for each index that it waits for
    threads: Dimension
    strips: int = 1  # of the columns; all units of one are done before the next

    @classmethod
    def of(cls, s: Scatter) -> TeamShape:
        total = s.columns // s.lanes
        vectors = 2 if isinstance(total, int) and total % 2 == 0 and total >= ir.WARP else 1
        return cls(s.lanes, vectors, total // vectors)

    @classmethod
    def narrow(cls, s: Scatter, strips: int = 1) -> TeamShape:
        """With one vector per thread, for a thread that has many entries in flight."""
        return cls(s.lanes, 1, s.columns // (s.lanes * strips), strips)


class Teams:
    """A kernel with a team for each of some units, such as rows."""

    def __init__(self, s: Scatter, shape: TeamShape, units: ExprLike) -> None:
        self._threads = expr_of(shape.threads)
        blocks = per_strip = ceildiv(units * self._threads, THREADS)
        if shape.strips > 1:  # a few spare blocks cost less than proofs about a named divisor
            per_strip = as_expr(s.job.largest(blocks))
        self.b, self.e = b, _ = s.job.start(per_strip * shape.strips)
        strip, block = (
            delinearize(b.block, [shape.strips, per_strip]) if shape.strips > 1 else (ZERO, b.block)
        )
        self.block_has_units = below(block, blocks)
        item = b.step(block * THREADS + b.thread, "i")
        self.unit = b.label(item // self._threads, "unit")
        self.exists = below(self.unit, units)  # the last block may have spare threads
        first = strip * self._threads * shape.vectors + b.label(item % self._threads, "x")
        self.is_leader = at_most(first, 0)  # holds in one thread for each unit
        vectors = (b.simplify(first + k * self._threads) for k in range(shape.vectors))
        self.columns = [each * shape.lanes + lane for each in vectors for lane in range(shape.lanes)]

    @contextmanager
    def each_unit(self) -> Iterator[tuple[Expr, list[Expr]]]:
        """Enters with the thread's unit and columns, unless it is spare."""
        with self.b.when(self.exists):
            yield self.unit, self.columns
