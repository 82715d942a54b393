"""Guesses at the point of a footprint that has a given place, as expressions of that place.

Nothing here is trusted. Whoever uses a guess proves that it is right.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from inbounds.analysis.proofs.solve.context import UNLIMITED, Context
from inbounds.analysis.proofs.solve.polynomials import coefficients, divide, strides
from inbounds.indexing.errors import LimitError, MapError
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
    from_terms,
    minimum,
    replace_atoms,
    variable,
)

_MOST_GUESSES = 24
_Option = TypeVar("_Option")


class Search(NamedTuple):
    """The variable `name` keeps its name, and stands for the last of its values at which `margin` holds."""

    name: str
    margin: Expr


class Inverse(NamedTuple):
    values: dict[Atom, Expr]  # of the private variables
    searches: tuple[Search, ...]


def inverses(
    context: Context, shared: frozenset[str], place: Sequence[Expr], element: Sequence[Expr]
) -> Iterator[Inverse]:
    """The likeliest first. Each later one decides otherwise at some point where there was a choice."""
    plans: deque[tuple[int, ...]] = deque([()])
    for _ in range(_MOST_GUESSES):
        if not plans:
            return
        guess = _Guess(context, shared, plan := plans.popleft())
        try:
            yield guess.inverse(place, element)
        except (MapError, LimitError):
            continue
        for step in range(len(plan), len(guess.options)):
            plans += [(*plan, *[0] * (step - len(plan)), other) for other in range(1, guess.options[step])]


class _Guess:
    def __init__(self, context: Context, shared: frozenset[str], plan: Sequence[int]) -> None:
        self._domain, self._plan = context.domain, plan
        self.options: list[int] = []  # how many there were at each choice
        standing = [(each.variable, context.expr(each.variable).as_atom) for each in context.scope.ranges]
        standing += [(term, atom) for atom, (term, _) in context.opaque.items()]
        self._unknown = dict.fromkeys(
            atom.name
            for term, atom in standing
            if isinstance(atom, Variable) and atom.name not in shared and not term.variables <= shared
        )
        self._values: dict[Atom, Expr] = {}
        self._digits: dict[Atom, Expr] = {}
        self._numbers: dict[Expr, Expr] = {}  # each numerator, and the sum of the digits found for it
        self._moduli: dict[Expr, Expr | None] = {}  # its divisor, if its one digit is a remainder
        self._searches: list[Search] = []

    def inverse(self, place: Sequence[Expr], element: Sequence[Expr]) -> Inverse:
        forms = dict.fromkeys([tuple(place), tuple(map(self._domain.simplify, place))])
        equations = list(zip(self._choose([*forms]), element, strict=True))
        for guard in self._domain.guards:
            if self._domain.bounds(guard.expr).high == 0:
                equations.append((guard.expr, ZERO))
        for expr, target in sorted(equations, key=lambda equation: len(equation[0].variables)):
            self._solve(expr, target)
        while self._numbers:
            outermost = max(self._numbers, key=lambda number: len(atoms_of([number])))
            target = replace_atoms([self._numbers.pop(outermost)], self._digits)[0]
            self._solve(outermost, target, self._moduli.pop(outermost))
        for guard in self._domain.guards:  # the place leaves these free, so any point will do
            if self._is_open(guard.expr):
                self._solve(guard.expr, ZERO)
        for name in list(self._unknown):
            ends = self._domain.ranges.get(name)
            self._assign(name, self._end(variable(name), 1, by_lines=bool(ends and ends.low.terms)))
        return Inverse(self._values, tuple(Search(name, self._current(m)) for name, m in self._searches))

    def _is_open(self, line: Expr) -> bool:
        """Whether it fails when all that is still unknown in it is as low as it goes."""
        line = self._current(line)
        lowest = {name: self._end(variable(name), 1) for name in line.variables if name in self._unknown}
        return bool(lowest) and (line.substitute(lowest).as_int or 0) < 0

    def _choose(self, options: Sequence[_Option]) -> _Option:
        step = len(self.options)
        self.options.append(len(options))
        return options[self._plan[step] if step < len(self._plan) else 0]

    def _solve(self, expr: Expr, target: Expr, modulus: Expr | None = None) -> None:
        expr = self._current(expr)
        steps = coefficients(expr, self._is_known)
        if not steps:
            return
        unknown = sum((part * step for part, step in steps.items()), ZERO)
        target, common = target - (expr - unknown), math.gcd(*[k for _, k in unknown.terms])
        if modulus and modulus.as_int and common > 1 and math.gcd(common, modulus.constant) == 1:
            self._solve(unknown // common, target * pow(common, -1, modulus.constant) % modulus)
        elif modulus and unknown is not expr:
            self._solve(unknown, target % modulus)
        elif common > 1:
            # Rounding the constant gives the lanes of one vector the same quotient.
            self._solve(unknown // common, (target + -target.constant % common) // common)
        elif len(steps) > 1:
            self._split(unknown, target, list(steps.values()))
        else:
            ((part, step),) = steps.items()
            self._solve_atom(part.terms[0][0], target // step)

    def _split(self, expr: Expr, target: Expr, steps: list[Expr]) -> None:
        """Peel off the digits above one stride: the finest symbolic one, or else the largest."""
        symbolic = [stride for stride in strides(expr, self._is_known) if stride.terms]
        nested = frozenset().union(
            *[a.variables for a in atoms_of([expr]) if isinstance(a, Quotient | Extremum)]
        )
        largest = as_expr(max(abs(step.constant) for step in steps))
        options: list[Expr | str] = [*(symbolic or [largest]), *[n for n in self._unknown if n in nested][:1]]
        stride = self._choose(options)
        if isinstance(stride, str):
            return self._search(stride, expr, target)
        stride = -stride if self._domain.bounds(stride).high < 0 else stride
        high, low = divide(expr, stride)
        if high is expr or high is ZERO:
            return self._solve_atom(self._choose(expr.terms)[0], target)
        least = self._choose([*dict.fromkeys([self._end(low, 1), self._end(low, 1, by_lines=False)])])
        digit, rest = (target - least) // stride, (target - least) % stride + least
        if self._may_overlap(low, stride) and self._choose([False, True]):
            digit = minimum(digit, self._end(high, -1))
            rest = target - stride * digit
        self._solve(high, digit)
        return self._solve(low, rest)

    def _may_overlap(self, low: Expr, stride: Expr) -> bool:
        least, most = self._domain.bounds(low)
        return not stride.terms and most - least >= stride.constant

    def _search(self, name: str, expr: Expr, target: Expr) -> None:
        """Parts of uneven lengths: the element is in the last that starts at or before it."""
        del self._unknown[name]
        rest = from_terms(0, tuple([term for term in expr.terms if not self._is_known(term[0])]))
        self._searches.append(Search(name, target - (expr - rest) - self._end(rest, 1)))
        self._solve(expr, target)

    def _solve_atom(self, atom: Atom, value: Expr) -> None:
        match atom:
            case Variable(name):
                self._assign(name, value)
            case Quotient(numerator, divisor) | Remainder(numerator, divisor):
                is_lowest = isinstance(atom, Remainder)
                self._moduli[numerator] = divisor if is_lowest and numerator not in self._numbers else None
                self._digits[atom] = value
                weighted = value if is_lowest else value * divisor
                self._numbers[numerator] = self._numbers.get(numerator, ZERO) + weighted
            case Extremum(left, right):
                self._solve(right if self._unknown.keys().isdisjoint(left.variables) else left, value)

    def _end(self, expr: Expr, sign: int, by_lines: bool = True) -> Expr:
        """The least value of a sum (sign 1) or its greatest (-1): from a line of the domain, or by terms."""
        for line in reversed(self._domain.inequalities) if by_lines else ():
            if expr.variables <= line.variables and not UNLIMITED.variables <= line.variables:
                end = expr - self._current(line) * sign
                if expr.terms and self._unknown.keys().isdisjoint(end.variables):
                    return end
        total = ZERO
        for part, step in coefficients(expr, self._is_known).items():
            side = sign if self._domain.bounds(step).high > 0 else -sign
            if part is expr:
                if (
                    isinstance(atom := part.as_atom, Remainder)
                    and side < 0
                    and self._unknown.keys().isdisjoint(atom.divisor.variables)
                ):
                    return atom.divisor - 1
                number = self._domain.bounds(part)[side < 0]
                return as_expr(number) if isinstance(number, int) else ZERO
            total += step * self._end(part, side, by_lines)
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
