"""Numeric ranges of terms, by which a front end leaves out the wraps and signs that cannot matter."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from inbounds.analysis.proofs.model import machine
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.terms import MAX_EXPONENT, Op, Term, select, walk

Range = tuple[float, float]  # both ends are included, and each is an integer or infinite
ANYTHING: Range = (-math.inf, math.inf)
_HUGE = 1 << 400  # a further end counts as infinite, which keeps products of ends within a float's range


class Ranges:
    """A checked operation counts as being in its range, as it does for every claim but its own."""

    def __init__(self) -> None:
        self._known: dict[Term, Range] = {}

    def declare(self, term: Term, low: float, high: float) -> None:
        """Takes for granted that the term lies in this range too."""
        self._known[term] = _intersection(self.of(term), (low, high))

    def of(self, term: Term) -> Range:
        if term not in self._known:
            for part in walk(term, skip=self._known):
                low, high = self._computed(part)
                self._known[part] = (
                    min(low, _HUGE) if low >= -_HUGE else -math.inf,
                    max(high, -_HUGE) if high <= _HUGE else math.inf,
                )
        return self._known[term]

    def fits(self, term: Term, type: IntType) -> bool:
        low, high = self.of(term)
        return type.low <= low and high <= type.high

    def is_natural(self, term: Term) -> bool:
        return self.of(term)[0] >= 0

    def wrap(self, term: Term, type: IntType) -> Term:
        return term if self.fits(term, type) else machine.wrap(term, type)

    def quotient(self, dividend: Term, divisor: Term) -> Term:
        """C's `/`."""
        if self.is_natural(dividend) and self.is_natural(divisor):
            return dividend // divisor
        if self.is_natural(divisor):
            quotient = select(dividend >= 0, dividend // divisor, -(-dividend // divisor))
        else:
            quotient = machine.truncating_divide(dividend, divisor)
        most = max(map(abs, self.of(dividend)))
        self.declare(quotient, -most, most)
        return quotient

    def remainder(self, dividend: Term, divisor: Term) -> Term:
        """C's `%`."""
        if self.is_natural(dividend) and self.is_natural(divisor):
            return dividend % divisor
        if self.is_natural(divisor):
            remainder = select(dividend >= 0, dividend % divisor, -(-dividend % divisor))
        else:
            remainder = machine.truncating_remainder(dividend, divisor)
        self.declare(remainder, *_hull(self.of(dividend), (0, 0)))
        return remainder

    def _computed(self, term: Term) -> Range:
        if term.value is not None:
            return term.value, term.value
        if term.is_condition:
            return 0, 1
        operands = [self._known[operand] for operand in term.operands]
        if term.op is Op.CHECKED and term.operands[0] is term.operands[1]:
            return _intersection(operands[0], (operands[2][0], operands[3][1]))
        return _RULES[term.op](*operands) if term.op in _RULES else ANYTHING


def _hull(a: Range, b: Range) -> Range:
    return min(a[0], b[0]), max(a[1], b[1])


def _intersection(a: Range, b: Range) -> Range:
    """Or `b` if they have nothing in common, since a range is never empty."""
    low, high = max(a[0], b[0]), min(a[1], b[1])
    return (low, high) if low <= high else b


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _quotient(a: Range, b: Range) -> Range:
    if b[0] < 0:
        return -max(map(abs, a)), max(map(abs, a))
    if b[0] != b[1] or b[0] == 0:
        return _hull(a, (0, 0))
    low, high = (end if math.isinf(end) else end // b[0] for end in a)
    return low, high


def _remainder(a: Range, b: Range) -> Range:
    if b[0] >= 1:
        return 0, min(b[1] - 1, a[1] if a[0] >= 0 else math.inf)
    return (0, a[1]) if a[0] >= 0 and b[0] >= 0 else _hull(_hull(a, b), (0, 0))


def _bitwise(a: Range, b: Range) -> Range:
    """The result needs no more bits than the operands do."""
    low, high = _hull(a, b)
    if math.isinf(low) or math.isinf(high):
        return ANYTHING
    limit = 1 << int(max(high, -1 - low)).bit_length()
    return -limit if low < 0 else 0, limit - 1


def _bit_and(a: Range, b: Range) -> Range:
    masks = [high for low, high in (a, b) if low >= 0]
    return (0, min(masks)) if masks else _bitwise(a, b)


def _power_of_two(exponent: Range) -> Range:
    low, high = (1 << int(min(max(end, 0), MAX_EXPONENT)) for end in exponent)
    return low, high


_RULES: Mapping[Op, Callable[..., Range]] = {
    Op.ADD: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    Op.SUBTRACT: lambda a, b: (a[0] - b[1], a[1] - b[0]),
    Op.MULTIPLY: _product,
    Op.DIVIDE: _quotient,
    Op.MODULO: _remainder,
    Op.MIN: lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    Op.MAX: lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    Op.POWER_OF_TWO: _power_of_two,
    Op.BIT_AND: _bit_and,
    Op.BIT_OR: _bitwise,
    Op.BIT_XOR: _bitwise,
    Op.SELECT: lambda _, a, b: _hull(a, b),
    Op.WRAP: lambda _, low, high: (low[0], high[1]),
    Op.CHECKED: lambda value, *_: value,
}
