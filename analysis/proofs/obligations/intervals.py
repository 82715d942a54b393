"""Numeric ends for terms. They spare the procedures most questions."""

from __future__ import annotations

from collections.abc import Iterable
from math import inf

from inbounds.analysis.proofs.model.ends import ANY, RULES, Ends, hull, moderate
from inbounds.analysis.proofs.model.terms import Op, Term, walk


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
                    found = RULES[part.op](*[known[operand] for operand in part.operands])
                else:
                    found = ANY if part.op is Op.VARIABLE else moderate(part.label, part.label)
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
                term: hull(*[case[term] for case in cases])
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
