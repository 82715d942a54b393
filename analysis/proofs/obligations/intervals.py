"""Numeric ends for terms. They spare the procedures most questions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from math import inf

from inbounds.analysis.proofs.model.terms import MAX_EXPONENT, Op, Term, walk

Ends = tuple[float, float]  # integers, or infinite

_ANY: Ends = -inf, inf
_HOLDS: Ends = 1, 1
_FAILS: Ends = 0, 0
_EITHER: Ends = 0, 1
_HUGE = 1 << 512  # greater ends count as infinite, so that adding an infinity to one is no error


def _product(x: Ends, y: Ends) -> Ends:
    corners = [a * b if a and b else 0 for a in x for b in y]
    return _moderate(min(corners), max(corners))


def _moderate(low: float, high: float) -> Ends:
    return -inf if low < -_HUGE else min(low, _HUGE), inf if high > _HUGE else max(high, -_HUGE)


def _quotient(x: Ends, y: Ends) -> Ends:
    if y[0] < 1:
        return (0, x[1]) if x[0] >= 0 and y[0] == 0 else _ANY
    corners = [a if abs(a) == inf else -(a < 0) if b == inf else a // b for a in x for b in y]
    return min(corners), max(corners)


def _remainder(x: Ends, y: Ends) -> Ends:
    if y[0] < 1:
        return (0, x[1]) if x[0] >= 0 and y[0] == 0 else _ANY
    return 0, min(y[1] - 1, x[1] if x[0] >= 0 else inf)


def _bit_and(x: Ends, y: Ends) -> Ends:
    highs = [high for low, high in (x, y) if low >= 0]
    return (0, min(highs)) if highs else _bit_or(x, y)


def _bit_or(x: Ends, y: Ends) -> Ends:
    """No bitwise operation needs more bits than its operands have."""
    low, high = min(x[0], y[0]), max(x[1], y[1])
    widest = max(high, -low - 1)
    limit = inf if widest == inf else 1 << int(widest).bit_length()
    return 0 if low >= 0 else -limit, limit - 1


def _compared(is_always: bool, is_never: bool) -> Ends:
    return _HOLDS if is_always else _FAILS if is_never else _EITHER


def _power(exponent: float) -> int:
    return 1 << int(min(max(exponent, 0), MAX_EXPONENT))


_RULES: Mapping[Op, Callable[..., Ends]] = {
    Op.ADD: lambda x, y: (x[0] + y[0], x[1] + y[1]),
    Op.SUBTRACT: lambda x, y: (x[0] - y[1], x[1] - y[0]),
    Op.MULTIPLY: _product,
    Op.DIVIDE: _quotient,
    Op.MODULO: _remainder,
    Op.MIN: lambda x, y: (min(x[0], y[0]), min(x[1], y[1])),
    Op.MAX: lambda x, y: (max(x[0], y[0]), max(x[1], y[1])),
    Op.POWER_OF_TWO: lambda x: (_power(x[0]), _power(x[1])),
    Op.BIT_AND: _bit_and,
    Op.BIT_OR: _bit_or,
    Op.BIT_XOR: _bit_or,
    Op.SELECT: lambda c, x, y: x if c[0] else (min(x[0], y[0]), max(x[1], y[1])) if c[1] else y,
    Op.WRAP: lambda x, low, high: x if low[0] <= x[0] and x[1] <= high[1] else (low[0], high[1]),
    Op.STEP: lambda x: x,
    Op.CHECKED: lambda x, *_: x,
    Op.LESS_EQUAL: lambda x, y: _compared(x[1] <= y[0], x[0] > y[1]),
    Op.LESS: lambda x, y: _compared(x[1] < y[0], x[0] >= y[1]),
    Op.EQUAL: lambda x, y: _compared(x[0] == x[1] == y[0] == y[1], x[1] < y[0] or y[1] < x[0]),
    Op.AND: lambda *parts: (min(low for low, _ in parts), min(high for _, high in parts)),
    Op.OR: lambda *parts: (max(low for low, _ in parts), max(high for _, high in parts)),
    Op.NOT: lambda x: (1 - x[1], 1 - x[0]),
}


class Intervals:
    """Each variable has one range throughout a kernel, so a term's ends are computed once."""

    def __init__(self) -> None:
        self._limits: dict[Term, Ends] = {}
        self._known: dict[Term, Ends] = {}

    def declare(self, variable: Term, low: Term | None, high: Term | None) -> None:
        self._limits[variable] = self._between(low, high)

    def given(self, facts: Iterable[Term]) -> Intervals:
        """Narrower ends, where these hold: each narrows the two sides of a comparison."""
        narrowed = Intervals()
        narrowed._limits = limits = dict(self._limits)
        for fact in facts:
            for term, (low, high) in self._implied(fact).items():
                least, most = limits.get(term) or self.ends(term)
                if term.value is None and max(low, least) <= min(high, most):
                    limits[term] = max(low, least), min(high, most)
        return narrowed

    def ends(self, term: Term) -> Ends:
        known = self._known
        if term not in known:
            for part in walk(term, skip=known):
                if part.op is Op.APPLY:
                    found = self._between(part.label.low, part.label.high)
                elif part.operands and part.op is not Op.VARIABLE:
                    found = _RULES[part.op](*[known[operand] for operand in part.operands])
                else:
                    found = _ANY if part.op is Op.VARIABLE else _moderate(part.label, part.label)
                low, high = self._limits.get(part, found)
                is_met = low <= found[1] and found[0] <= high
                known[part] = (max(low, found[0]), min(high, found[1])) if is_met else found
        return known[term]

    def holds(self, condition: Term) -> bool:
        return self.ends(condition)[0] == 1

    def fits(self, value: Term, low: Term, high: Term) -> bool:
        least, most = self.ends(value)
        return self.ends(low)[1] <= least and most <= self.ends(high)[0]

    def _between(self, low: Term | None, high: Term | None) -> Ends:
        least = -inf if low is None else self.ends(low)[0]
        return least, max(least, inf if high is None else self.ends(high)[1])

    def _implied(self, fact: Term) -> dict[Term, Ends]:
        if fact.op is Op.OR:
            cases = [self._implied(case) for case in fact.operands]
            return {
                term: (min(case[term][0] for case in cases), max(case[term][1] for case in cases))
                for term in cases[0]
                if all(term in case for case in cases)
            }
        if fact.op is Op.NOT and (inner := fact.operands[0]).op in (Op.LESS, Op.LESS_EQUAL):
            left, right = inner.operands
            fact = left >= right if inner.op is Op.LESS else left > right
        if fact.op not in (Op.EQUAL, Op.LESS, Op.LESS_EQUAL):
            return {}
        (left, right), gap = fact.operands, fact.op is Op.LESS
        if fact.op is Op.EQUAL:
            return {left: self.ends(right), right: self.ends(left)}
        return {left: (-inf, self.ends(right)[1] - gap), right: (self.ends(left)[0] + gap, inf)}
