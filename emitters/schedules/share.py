"""One thread's share of the items that a team folds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from inbounds.analysis.hlo.sizes import Dimension, ceiling, expr_of
from inbounds.emitters.blocks import Combine
from inbounds.emitters.builder import Condition, KernelBuilder, Operands, below
from inbounds.indexing.expr import ZERO, Expr, ExprLike, as_expr, maximum, minimum


@dataclass(frozen=True)
class Share:
    """Members take items by turns, so that their reads coalesce. If `is_consecutive`, each takes one run of
    them instead, and the runs lie in the members' order.

    Each member starts from an item of its own, so no combiner needs a known identity. For that, a constant
    count must be at least the team. Under a named one, later members may have nothing: see `has_items`.
    """

    count: Dimension
    team: int
    member: Expr
    unroll: int
    is_consecutive: bool = False

    @property
    def turns(self) -> Dimension:
        """The most items that a member has."""
        return ceiling(self.count, self.team)

    @property
    def is_unrolled(self) -> bool:
        """Whether all turns are in one scope, where later passes find in registers what earlier ones read."""
        return isinstance(self.turns, int) and self.turns <= self.unroll

    @property
    def has_items(self) -> Condition:
        return below(self.item(0), expr_of(self.count))

    def item(self, turn: ExprLike) -> Expr:
        if not self.is_consecutive:
            return as_expr(turn) * self.team + self.member
        if not isinstance(self.count, int):
            return self.member * expr_of(self.turns) + turn
        whole, longer = divmod(self.count, self.team)
        return self.member * whole + minimum(self.member, longer) + turn

    def clamped_item(self, b: KernelBuilder, turn: ExprLike) -> Expr:
        """The item, or the last one if it is past the end. It can be read without a guard."""
        return b.simplify(minimum(self.item(turn), expr_of(self.count) - 1))

    def fold(
        self, b: KernelBuilder, terms: Callable[[Expr], Operands], combine: Combine, lanes: int
    ) -> Operands:
        """Combines the terms of the member's turns, in order. `terms` may be asked for one turn past the
        member's last, so that the loads of all turns can be in flight together."""
        totals = terms(ZERO)

        def add_next(turn: Expr, sums: Operands) -> Operands:
            return combine(sums, terms(turn + 1))

        if not isinstance(self.count, int):
            return b.fold(self._later_turns, "turn", totals, add_next, lanes, self.unroll)
        whole, longer = divmod(self.count, self.team)
        if self.is_unrolled:
            for turn in range(whole - 1):
                totals = add_next(as_expr(turn), totals)
        else:
            totals = b.fold(whole - 1, "turn", totals, add_next, lanes, self.unroll)
        if not longer:
            return totals
        last = terms(as_expr(whole))
        return b.choose([below(self.member, longer)], lambda: combine(totals, last), lambda: totals)

    def visit(self, b: KernelBuilder, body: Callable[[Expr], object]) -> None:
        """Runs `body` for each turn that any member has."""
        if not isinstance(self.count, int):
            with b.loop(expr_of(self.turns), "turn", self.unroll) as turn:
                body(turn)
            return
        whole = 0 if self.is_unrolled else self.count // self.team
        if whole:
            with b.loop(whole, "turn", self.unroll) as turn:
                body(turn)
        for rest in range(whole, -(-self.count // self.team)):
            body(as_expr(rest))

    @property
    def _later_turns(self) -> Expr:
        remaining = maximum(expr_of(self.count) - 1 - self.item(0), 0)
        return minimum(remaining, expr_of(self.turns) - 1) if self.is_consecutive else remaining // self.team
