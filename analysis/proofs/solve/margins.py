"""Conditions as integers. A condition's margin is an expression that is at least 0 just where it holds.

"And" is then a minimum, "or" a maximum, and "not" is `-1 - margin`. So intervals, substitution and evaluation
need no second language.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Self

from inbounds.indexing.bounds import Bounds
from inbounds.indexing.expr import (
    ZERO,
    Atom,
    Expr,
    Extremum,
    Minimum,
    as_expr,
    maximum,
    minimum,
)
from inbounds.indexing.interning import Interned

NEVER = as_expr(-1)
_SELECTS = Interned()


class Select(Atom):
    """`then` where `margin` is at least 0, and `otherwise` elsewhere."""

    __slots__ = ()
    rank = 6

    def __new__(cls, margin: Expr, then: Expr, otherwise: Expr) -> Self:
        key = margin, then, otherwise
        atom: Self = _SELECTS.find(key) or _SELECTS.keep(key, cls._operation(*key))
        return atom

    compute = staticmethod(lambda margin, then, otherwise: then if margin >= 0 else otherwise)
    build = staticmethod(lambda *operands: selected(*operands))

    def bounds_from(self, operands: Sequence[Bounds]) -> Bounds:
        margin, then, otherwise = operands
        if margin.low >= 0 or margin.high < 0:
            return then if margin.low >= 0 else otherwise
        return Bounds(min(then.low, otherwise.low), max(then.high, otherwise.high))


def selected(margin: Expr, then: Expr, otherwise: Expr) -> Expr:
    if margin.terms and then is not otherwise:
        return Select(margin, then, otherwise).expr
    return then if margin.constant >= 0 else otherwise


def negated(margin: Expr) -> Expr:
    return margin * -1 - 1


def conjunction(*margins: Expr) -> Expr:
    if any(not each.terms and each.constant < 0 for each in margins):
        return NEVER
    return _balanced(minimum, [each for each in margins if each.terms] or [ZERO])


def disjunction(*margins: Expr) -> Expr:
    if any(not each.terms and each.constant >= 0 for each in margins):
        return ZERO
    return _balanced(maximum, [each for each in margins if each.terms] or [NEVER])


def vanishing(expr: Expr) -> Expr:
    return conjunction(expr, -expr)


def is_piecewise(atom: Atom) -> bool:
    return isinstance(atom, Extremum | Select)


def pieces(atom: Atom) -> list[tuple[Expr, Expr]]:
    """Each value that a piecewise atom can take, after the margin under which it does."""
    if isinstance(atom, Select):
        margin, then, otherwise = atom.operands
    else:
        then, otherwise = atom.operands
        margin = otherwise - then if isinstance(atom, Minimum) else then - otherwise
    return [(margin, then), (negated(margin), otherwise)]


def cases(margin: Expr) -> list[list[Expr]]:
    """Splits on the last piecewise term, if any: the margin holds just where all those of some case do."""
    for atom, k in reversed(margin.terms):
        if isinstance(atom, Extremum):
            parts = [margin + (operand - atom.expr) * k for operand in atom.operands]
            return [parts] if isinstance(atom, Minimum) == (k > 0) else [[part] for part in parts]
        if isinstance(atom, Select):
            return [[condition, margin + (value - atom.expr) * k] for condition, value in pieces(atom)]
    return []


class Assignment(dict[Atom, int]):
    """Values of atoms, as a linear solver gives them. Any other atom is computed, and a variable is 0."""

    def of(self, expr: Expr) -> int:
        return expr.constant + sum([self[atom] * k for atom, k in expr.terms])

    def __missing__(self, atom: Atom) -> int:
        try:
            self[atom] = atom.compute(*map(self.of, atom.operands)) if atom.operands else 0
        except ZeroDivisionError:
            self[atom] = 0
        return self[atom]


def _balanced(join: Callable[[Expr, Expr], Expr], parts: Sequence[Expr]) -> Expr:
    """A tree and not a chain, since the depth of an expression is limited."""
    half = len(parts) // 2
    return join(_balanced(join, parts[:half]), _balanced(join, parts[half:])) if half else parts[0]
