"""Lowers exact index expressions to machine arithmetic: an order, a type for each operation, and floors.

Nothing here is trusted. The prover reads the trees that come out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import (
    Atom,
    Expr,
    Maximum,
    Minimum,
    Product,
    Quotient,
    Remainder,
    as_expr,
)

Operator = Literal["+", "-", "*", "/", "%", "min", "max"]


@dataclass(frozen=True, slots=True)
class Lowered:
    index: ir.Index
    expr: Expr


@dataclass(frozen=True, slots=True)
class Lowering:
    """Lowers on one domain. `named` gives the variable that holds an atom, defining it if need be."""

    domain: Domain
    named: Callable[[Atom], ir.Index]
    types: tuple[ElementType, ...] = ir.INDEX_TYPES

    def type_for(self, *exprs: Expr) -> ElementType:
        """The cheapest type that provably holds all of these; failing that, the widest signed one."""
        ends = [end for expr in exprs for end in self.domain.bounds(expr)]
        least, most = min(ends), max(ends)
        fitting = (each for each in self.types if each.limits[0] <= least and most <= each.limits[1])
        return next(fitting, max(self.types, key=lambda each: -each.limits[0]))

    def lower(self, expr: Expr) -> ir.Index:
        return self._sum(expr).index

    def compare(self, operator: Literal["<=", "=="], slack: Expr) -> ir.Comparison:
        """`0 <= slack` or `0 == slack`, with the negative terms moved to the left."""
        right = _total((atom, factor) for atom, factor in slack.terms if factor > 0)
        left = right - slack
        if not left.terms and operator == "==":
            left, right = right, left
        elif left.terms and (not right.terms or left.constant < 0 or self._is_too_large(left)):
            left, right = left - left.constant, right - left.constant
        return ir.Comparison(operator, self.type_for(left, right), self.lower(left), self.lower(right))

    def _is_too_large(self, expr: Expr) -> bool:
        """A loaded 64-bit index has no room for anything to be added to it."""
        return bool(self.domain.bounds(expr).high > ElementType.S64.limits[1])

    def definition(self, atom: Atom) -> ir.Index:
        """The operation that computes an atom other than a variable."""
        match atom:
            case Quotient() | Remainder():
                return self._division(atom)
            case Minimum() | Maximum():
                operator: Operator = "min" if isinstance(atom, Minimum) else "max"
                return self._apply(operator, self._sum(atom.left), self._sum(atom.right), atom.expr).index
            case Product():
                total, *others = (Lowered(self.named(factor), factor.expr) for factor in atom.factors)
                for factor in others:
                    total = self._apply("*", total, factor, total.expr * factor.expr)
                return total.index
        raise AssertionError(f"{atom} is used outside its scope")

    def _division(self, atom: Quotient | Remainder) -> ir.Index:
        """C rounds towards zero, so a numerator that may be negative is lifted by whole divisors."""
        numerator, divisor = atom.numerator, atom.divisor
        flipped = self.domain.bounds(divisor).high < 0
        if flipped:
            numerator, divisor = -numerator, -divisor
        lift = 0
        if not self.domain.is_nonnegative(numerator):
            lift = -(int(self.domain.bounds(numerator).low) // max(1, int(self.domain.bounds(divisor).low)))
        left, right = self._sum(numerator + divisor * lift), self._sum(divisor)
        if isinstance(atom, Quotient):
            quotient = self._apply("/", left, right, atom.expr + lift)
            return (self._apply("-", quotient, _number(lift), atom.expr) if lift else quotient).index
        remainder = self._apply("%", left, right, numerator % divisor)
        return (self._apply("-", _number(0), remainder, atom.expr) if flipped else remainder).index

    def _sum(self, expr: Expr) -> Lowered:
        """Additions come before subtractions, so that a sum that is not negative stays unsigned."""
        parts = [(factor < 0, self._term(atom, abs(factor))) for atom, factor in _major_first(expr)]
        if expr.constant:
            parts.append((expr.constant < 0, _number(abs(expr.constant))))
        if not expr.terms:
            return _number(expr.constant)
        parts.sort(key=lambda part: part[0])
        total = _number(0) if parts[0][0] else parts.pop(0)[1]
        for subtracted, part in parts:
            if subtracted:
                total = self._apply("-", total, part, total.expr - part.expr)
            else:
                total = self._apply("+", total, part, total.expr + part.expr)
        return total

    def _term(self, atom: Atom, factor: int) -> Lowered:
        term = Lowered(self.named(atom), atom.expr)
        return term if factor == 1 else self._apply("*", term, _number(factor), atom.expr * factor)

    def _apply(self, operator: Operator, left: Lowered, right: Lowered, result: Expr) -> Lowered:
        machine_type = self.type_for(left.expr, right.expr, result)
        return Lowered(ir.IndexOp(operator, machine_type, left.index, right.index), result)


def _number(value: int) -> Lowered:
    return Lowered(value, as_expr(value))


def _major_first(expr: Expr) -> list[tuple[Atom, int]]:
    return sorted(expr.terms, key=lambda term: -abs(term[1]))


def _total(terms: Iterable[tuple[Atom, int]]) -> Expr:
    return sum((atom.expr * factor for atom, factor in terms), as_expr(0))
