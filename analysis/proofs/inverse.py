"""A guess at the point that writes an element, as expressions of that element.

Nothing here is trusted: `coverage` proves that the guess lies in the domain and lands on the element.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from inbounds.analysis.proofs.domains import Footprint
from inbounds.analysis.proofs.polynomials import coefficients, divide, strides
from inbounds.indexing.expr import (
    ZERO,
    Atom,
    Expr,
    Extremum,
    Quotient,
    Remainder,
    Variable,
    as_expr,
    atoms_of,
    minimum,
    replace_atoms,
)


def guess_inverse(footprint: Footprint, element: Sequence[Expr], clamp: bool) -> dict[Atom, Expr]:
    """A value for each private variable. With `clamp`, digits that overlap stop at the end of their range."""
    guess = _Guess(footprint, clamp)
    equations = list(zip(footprint.place, element, strict=True))
    for guard in footprint.domain.guards:
        if guard.low is not None and guard.low is guard.high and not guess.inline(guard.expr - guard.low):
            equations.append((guard.expr, guard.low))
    for expr, target in sorted(equations, key=lambda equation: len(equation[0].variables)):
        guess.solve(expr, target)
    return guess.finished()


class _Guess:
    def __init__(self, footprint: Footprint, clamp: bool) -> None:
        self._domain, self._clamp = footprint.domain, clamp
        self._unknown = dict.fromkeys(footprint.private)
        self._values: dict[Atom, Expr] = {}
        self._numbers: dict[Expr, Expr] = {}  # each numerator, and the sum of the digits found for it
        for name in footprint.private:
            low, high = self._domain.ranges[name]
            if low is high:
                self._assign(name, low)

    def inline(self, zero: Expr) -> bool:
        """Take `zero == 0` as the definition of its latest variable, if it is one."""
        zero = self._current(zero)
        name = next((name for name in reversed(self._unknown) if name in zero.variables), None)
        k = 0 if name is None else dict(zero.terms).get(Variable(name), 0)
        if name is None or abs(k) != 1 or name in (value := Variable(name).expr - zero * k).variables:
            return False
        self._assign(name, value)
        return True

    def solve(self, expr: Expr, target: Expr) -> None:
        expr = self._current(expr)
        steps = coefficients(expr, self._is_known)
        if not steps:
            return
        unknown = sum((part * step for part, step in steps.items()), ZERO)
        expr, target = unknown, target - (expr - unknown)
        if (common := math.gcd(*[k for _, k in expr.terms])) > 1:
            # Rounding the constant gives the lanes of one vector the same quotient.
            self.solve(expr // common, (target + -target.constant % common) // common)
        elif len(steps) > 1:
            self._split(expr, target, list(steps.values()))
        else:
            ((part, step),) = steps.items()
            self._solve_atom(part.terms[0][0], target // step)

    def finished(self) -> dict[Atom, Expr]:
        while self._numbers:
            outermost = max(self._numbers, key=lambda number: len(atoms_of([number])))
            self.solve(outermost, self._numbers.pop(outermost))
        for name in list(self._unknown):
            self._assign(name, self._domain.ranges[name].low)
        return self._values

    def _split(self, expr: Expr, target: Expr, steps: list[Expr]) -> None:
        """Peel off the digits above one stride: the finest symbolic one, or else the largest."""
        symbolic = [stride for stride in strides(expr, self._is_known) if stride.terms]
        stride = symbolic[0] if symbolic else as_expr(max(abs(step.constant) for step in steps))
        stride = -stride if self._domain.bounds(stride).high < 0 else stride
        high, low = divide(expr, stride)
        if high is expr:
            self._solve_atom(expr.terms[0][0], target)
            return
        digit = (target - self._end(low, 1)) // stride
        if self._clamp:
            digit = minimum(digit, self._end(high, -1))
        self.solve(high, digit)
        self.solve(low, target - stride * digit)

    def _solve_atom(self, atom: Atom, value: Expr) -> None:
        match atom:
            case Variable(name):
                self._assign(name, value)
            case Quotient(numerator, divisor):
                self._numbers[numerator] = self._numbers.get(numerator, ZERO) + value * self._current(divisor)
            case Remainder(numerator, _):
                self._numbers[numerator] = self._numbers.get(numerator, ZERO) + value
            case Extremum(left, right):
                self.solve(right if self._unknown.keys().isdisjoint(left.variables) else left, value)

    def _end(self, expr: Expr, sign: int) -> Expr:
        """The least value of a sum (sign 1) or its greatest (-1): from a line of the domain, or by terms."""
        for line in reversed(self._domain.inequalities):
            end = expr - self._current(line) * sign
            if expr.terms and self._unknown.keys().isdisjoint(end.variables):
                return end
        total = ZERO
        for part, step in coefficients(expr, self._is_known).items():
            side = sign if self._domain.bounds(step).high > 0 else -sign
            if part is expr:
                number = self._domain.bounds(part)[side < 0]
                return as_expr(number) if isinstance(number, int) else ZERO
            total += step * self._end(part, side)
        return total

    def _assign(self, name: str, value: Expr) -> None:
        del self._unknown[name]
        change: dict[Atom, Expr] = {Variable(name): self._current(value)}
        self._values = (
            dict(zip(self._values, replace_atoms(self._values.values(), change), strict=True)) | change
        )

    def _current(self, expr: Expr) -> Expr:
        return replace_atoms([expr], self._values)[0]

    def _is_known(self, atom: Atom) -> bool:
        return self._unknown.keys().isdisjoint(atom.variables)
