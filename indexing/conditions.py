"""The two kinds of line in a domain: a variable's range, and a guard."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from inbounds.indexing.bounds import INFINITY, Bounds
from inbounds.indexing.expr import Expr, ExprLike, as_expr


class Interval(NamedTuple):
    """A variable's range. Both ends are included."""

    low: Expr
    high: Expr


class Guard(NamedTuple):
    """The condition `low <= expr <= high`. An end of None leaves that side open."""

    expr: Expr
    low: Expr | None
    high: Expr | None

    @classmethod
    def of(cls, expr: ExprLike, low: ExprLike | None, high: ExprLike | None) -> Guard:
        return cls(
            as_expr(expr), None if low is None else as_expr(low), None if high is None else as_expr(high)
        )

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return tuple(each for each in self if each is not None)

    @property
    def variables(self) -> frozenset[str]:
        expr, low, high = self
        return expr.variables | (low or expr).variables | (high or expr).variables

    @property
    def slacks(self) -> tuple[Expr, ...]:
        """The expressions that the condition says are nonnegative."""
        expr, low, high = self
        above = () if low is None else (expr - low,)
        return above if high is None else (*above, high - expr)

    @property
    def limits(self) -> Bounds | None:
        """The ends as numbers, unless one is symbolic."""
        low = -INFINITY if self.low is None else self.low.as_int
        high = INFINITY if self.high is None else self.high.as_int
        return None if low is None or high is None else Bounds(low, high)

    def substitute(self, values: Mapping[str, Expr]) -> Guard:
        low, high = (end and end.substitute(values) for end in (self.low, self.high))
        return Guard(self.expr.substitute(values), low, high)

    def holds(self, point: Mapping[str, int]) -> bool:
        expr, low, high = self
        value = expr.evaluate(point)
        return (low is None or low.evaluate(point) <= value) and (
            high is None or value <= high.evaluate(point)
        )
