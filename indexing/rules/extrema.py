"""Rules for `min` and `max`. The docstrings speak of `min`; `max` is its mirror image."""

from __future__ import annotations

from collections.abc import Callable

from inbounds.indexing.expr import Expr, Extremum, Minimum
from inbounds.indexing.rules import Rewriter

ExtremumRule = Callable[[Rewriter, type[Extremum], Expr, Expr], Expr | None]


def ordered_operands(s: Rewriter, kind: type[Extremum], a: Expr, b: Expr) -> Expr | None:
    """`min(a, b) = a`, if `a <= b`."""
    return a if _wins(s, kind, a, b) else b if _wins(s, kind, b, a) else None


def drop_inner_extremum(s: Rewriter, kind: type[Extremum], a: Expr, b: Expr) -> Expr | None:
    """`min(min(a, b) + c, d) = min(a + c, d)`, if `d <= b + c`."""
    for outer, other in ((a, b), (b, a)):
        for atom, k in outer.terms:
            if isinstance(atom, Extremum) and (type(atom) is kind) == (k > 0):
                left, right = (outer + (operand - atom.expr) * k for operand in atom.operands)
                for kept, dropped in ((left, right), (right, left)):
                    if _wins(s, kind, other, dropped):
                        return s.extremum(kind, s.sum(kept), other)
    return None


def _wins(s: Rewriter, kind: type[Extremum], a: Expr, b: Expr) -> bool:
    ours, theirs = (s.bounds(a), s.bounds(b)) if kind is Minimum else (s.bounds(b), s.bounds(a))
    return ours.high <= theirs.low or s.is_nonnegative(b - a if kind is Minimum else a - b)


EXTREMUM_RULES: tuple[ExtremumRule, ...] = (ordered_operands, drop_inner_extremum)
