"""Solves `expr = value` for variables, by undoing mixed-radix sums and joining digits.

Every step follows from the equations on the domain, so a solution proves the variables determined.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from math import gcd

from inbounds.indexing.bounds import is_finite
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import (
    ZERO,
    Atom,
    Division,
    Expr,
    Remainder,
    Variable,
    as_expr,
    factors_of,
    product_of,
    replace_atoms,
    weighted_sum,
)

Equation = tuple[Expr, Expr]  # an expression of the unknowns, and its value without them


def solve(domain: Domain, equations: Iterable[Equation], unknowns: Collection[str]) -> dict[str, Expr]:
    """The unknowns that could be solved for."""
    return _Solver(domain, frozenset(unknowns)).solve(list(equations))


class _Solver:
    def __init__(self, domain: Domain, unknowns: frozenset[str]) -> None:
        self._domain, self._unknowns = domain, unknowns
        self._values: dict[Atom, Expr] = {}

    def solve(self, equations: list[Equation]) -> dict[str, Expr]:
        for name in sorted(self._unknowns):  # one with a single value appears in no simplified equation
            if (value := self._domain.simplify(Variable(name).expr)).as_int is not None:
                self._values[Variable(name)] = value
        while not all(Variable(name) in self._values for name in self._unknowns):
            solved = len(self._values)
            for equation in [*equations, *self._numerators()]:
                self._peel(*equation)
            if len(self._values) == solved:
                for equation in self._eliminated(equations):
                    self._peel(*equation)
            if len(self._values) == solved:
                break
        return {atom.name: value for atom, value in self._values.items() if isinstance(atom, Variable)}

    def _value(self, expr: Expr) -> Expr | None:
        (value,) = replace_atoms((expr,), self._values)
        return value if self._unknowns.isdisjoint(value.variables) else None

    def _split(self, expr: Expr) -> tuple[dict[Atom, Expr], Expr]:
        """Each unsolved atom with its multiplier, which is free of unknowns; and the other terms' value."""
        weights: dict[Atom, Expr] = {}
        known = as_expr(expr.constant)
        for atom, k in expr.terms:
            if value := self._value(atom.expr):
                known += value * k
                continue
            fixed = [f for f in factors_of(atom) if self._unknowns.isdisjoint(f.variables)]
            unsolved = product_of([f for f in factors_of(atom) if f not in fixed]).terms[0][0]
            weights[unsolved] = weights.get(unsolved, ZERO) + product_of(fixed) * k
        return weights, known

    def _peel(self, expr: Expr, value: Expr) -> None:
        """Take off the major digit, for as long as the other terms together stay below its stride."""
        weights, known = self._split(expr)
        value -= known
        for atom, weight in weights.items():
            for sign in (1, -1):
                rest = (_total(weights) - atom.expr * weight) * sign
                if (low := self._start_of_window(rest, weight * sign)) is not None:
                    self._values[atom] = (value * sign - low) // (weight * sign)
                    return self._peel(rest, (value * sign - low) % (weight * sign) + low)
        return None

    def _start_of_window(self, expr: Expr, width: Expr) -> int | None:
        """`low`, if `expr` stays in `[low, low + width)`."""
        low: int = self._domain.bounds(expr).low
        return low if is_finite(low) and self._domain.is_nonnegative(width - 1 - (expr - low)) else None

    def _numerators(self) -> Iterator[Equation]:
        """What the solved quotients and remainders say of their numerators."""
        for atom, value in list(self._values.items()):
            if not isinstance(atom, Division) or self._value(atom.numerator):
                continue
            x, d = atom.operands
            q, r, divisor = (self._value(self._domain.simplify(each)) for each in (x // d, x % d, d))
            if q and r and divisor:
                yield x, q * divisor + r
            elif isinstance(atom, Remainder) and self._unknowns.isdisjoint(d.variables):
                yield from self._unwrapped(x, d, value)

    def _unwrapped(self, x: Expr, d: Expr, remainder: Expr) -> Iterator[Equation]:
        """A rotation or a modular multiple is undone where the unsolved part of `x` spans less than `d`."""
        weights, known = self._split(x)
        unsolved, residue = _total(weights), remainder - known
        if len(unsolved.terms) == 1 and d.as_int and (k := unsolved.terms[0][1]) % d.as_int:
            common = gcd(k, d.as_int)
            inverse = pow(k // common, -1, d.as_int // common)
            unsolved, residue, d = unsolved.terms[0][0].expr, residue // common * inverse, d // common
        if (low := self._start_of_window(unsolved, d)) is not None:
            yield unsolved, (residue - low) % d + low

    def _eliminated(self, equations: list[Equation]) -> list[Equation]:
        """The equations in echelon form, for linear systems such as `(i + j, i - j)`."""
        rows: list[Equation] = []
        for expr, value in equations:
            weights, known = self._split(expr)
            expr, value = _total(weights), value - known
            for row, row_value in rows:
                pivot, k = row.terms[0]
                c = dict(expr.terms).get(pivot, 0)
                a, b = k // gcd(k, c), c // gcd(k, c)
                expr, value = expr * a - row * b, value * a - row_value * b
            if expr.terms:
                rows.append((expr, value))
        return rows[::-1]


def _total(weights: dict[Atom, Expr]) -> Expr:
    return weighted_sum((atom.expr * weight, 1) for atom, weight in weights.items())
