"""Numeric ranges of terms, by which a front end leaves out the wraps and signs that cannot matter."""

from __future__ import annotations

from inbounds.analysis.proofs.model import machine
from inbounds.analysis.proofs.model.ends import ANY, RULES, Ends, hull, moderate
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.terms import Op, Term, select, walk


class Ranges:
    """A checked operation counts as being in its range, as it does for every claim but its own."""

    def __init__(self) -> None:
        self._known: dict[Term, Ends] = {}

    def declare(self, term: Term, low: float, high: float) -> None:
        """Takes for granted that the term lies in this range too."""
        self._known[term] = _intersection(self.of(term), (low, high))

    def of(self, term: Term) -> Ends:
        if term not in self._known:
            for part in walk(term, skip=self._known):
                self._known[part] = moderate(*self._computed(part))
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
        self.declare(remainder, *hull(self.of(dividend), (0, 0)))
        return remainder

    def _computed(self, term: Term) -> Ends:
        if term.value is not None:
            return term.value, term.value
        if term.is_condition:
            return 0, 1
        operands = [self._known[operand] for operand in term.operands]
        if term.op is Op.CHECKED and term.operands[0] is term.operands[1]:
            return _intersection(operands[0], (operands[2][0], operands[3][1]))
        return RULES[term.op](*operands) if term.op in RULES else ANY


def _intersection(a: Ends, b: Ends) -> Ends:
    """Or `b` if they have nothing in common, since a range is never empty."""
    low, high = max(a[0], b[0]), min(a[1], b[1])
    return (low, high) if low <= high else b
