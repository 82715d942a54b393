"""What the row and column schedules share: where terms come from, and one thread's share of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.types import leaves
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.blocks import Combine
from inbounds.emitters.builder import KernelBuilder, Operands, Point, below
from inbounds.emitters.elements import folds
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.schedules.job import Job
from inbounds.indexing.expr import Expr, ExprLike, as_expr, delinearize


def point_at(b: KernelBuilder, index: Expr, dimensions: Sequence[int]) -> Point:
    return tuple(map(b.simplify, delinearize(index, dimensions)))


def terms_at(e: Elements, op: Instruction, rows: Sequence[Expr], columns: Sequence[Expr]) -> Operands:
    """The terms of a fold in each lane's row and column."""
    points = {row: point_at(e.b, row, leaves(op.shape)[0].dimensions) for row in dict.fromkeys(rows)}
    positions = {column: point_at(e.b, column, folds.extents(op)) for column in dict.fromkeys(columns)}
    return folds.Fold(e, op).terms([points[row] for row in rows], [positions[column] for column in columns])


def widest_streamed(job: Job, size: int) -> int:
    """The lanes that suit the arrays of which a fold of `size` terms reads or writes a good part."""
    buffers = {**job.inputs, **job.outputs}
    streamed = [buffer for node, buffer in buffers.items() if 2 * node.array.size > size]
    return memory.widest_lanes(*(streamed or buffers.values()))


def partial_buffers(job: Job, op: Instruction, *shape: int) -> list[ir.Buffer]:
    return [job.names.buffer("partial", element, *shape) for element in folds.accumulator_types(op)]


@dataclass(frozen=True)
class Share:
    """A thread's items: every `team`th of `count`, from `member` on. The team is no larger than the count,
    so each thread starts from an item of its own, and no combiner needs a known identity."""

    count: int
    team: int
    member: Expr
    unroll: int

    @property
    def turns(self) -> int:
        return -(-self.count // self.team)

    @property
    def is_unrolled(self) -> bool:
        """Whether all turns are in one scope, where later passes find in registers what earlier ones read."""
        return self.turns <= self.unroll

    def item(self, turn: ExprLike) -> Expr:
        return as_expr(turn) * self.team + self.member

    def fold(
        self, b: KernelBuilder, terms: Callable[[Expr], Operands], combine: Combine, lanes: int
    ) -> Operands:
        """Combines the terms of each turn. The last's are asked for even if its item is past the end."""
        whole = self.count // self.team
        totals = terms(as_expr(0))
        if self.is_unrolled:
            for turn in range(1, whole):
                totals = combine(totals, terms(as_expr(turn)))
        else:
            totals = b.fold(
                whole - 1, "turn", totals, lambda k, sums: combine(sums, terms(k + 1)), lanes, self.unroll
            )
        if whole == self.turns:
            return totals
        last = terms(as_expr(whole))
        return b.choose([below(self.item(whole), self.count)], lambda: combine(totals, last), lambda: totals)

    def visit(self, b: KernelBuilder, body: Callable[[Expr], None]) -> None:
        whole = 0 if self.is_unrolled else self.count // self.team
        if whole:
            with b.loop(whole, "turn", self.unroll) as turn:
                body(turn)
        for rest in range(whole, self.turns):
            body(as_expr(rest))
