"""What is known of applications: the ends of their values, and how two values of one function relate."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import combinations

from inbounds.analysis.proofs.model.terms import (
    MEANINGS,
    Function,
    Op,
    Term,
    all_of,
    equal,
    evaluate,
    implies,
    maximum,
    walk,
    within,
)
from inbounds.analysis.proofs.obligations.questions import Witness


def ends(function: Function) -> tuple[Term | None, Term | None]:
    """They never cross. If they did, a load that is not even reached would prove anything."""
    low, high = function.low, function.high
    return low, high if low is None or high is None else maximum(low, high)


def relations(applications: Iterable[Term]) -> Iterator[Term]:
    by_function: dict[Function, list[Term]] = {}
    for each in applications:
        by_function.setdefault(each.label, []).append(each)
    for function, group in by_function.items():
        for one, other in combinations(group, 2):
            same = all_of(*map(equal, one.operands, other.operands))
            yield implies(same, equal(one, other))
            if function.is_distinct:
                last = None if function.length is None else function.length - 1
                happen = [] if last is None else [within(each.operands[0], 0, last) for each in (one, other)]
                yield implies(all_of(*happen, equal(one, other)), same)
            if function.is_sorted:
                yield implies(one.operands[0] <= other.operands[0], one <= other)
                yield implies(other.operands[0] <= one.operands[0], other <= one)


class Evaluation:
    """The exact values of terms at one point. An application takes the value that the point suggests, as far
    as its ends and the earlier applications of its function allow."""

    def __init__(self, suggested: Witness) -> None:
        self._suggested = suggested
        self._values: dict[Term, int] = {}
        self._tables: dict[tuple[object, ...], int] = {}
        self.witness: dict[Term, int] = {}

    def of(self, term: Term) -> int:
        values = self._values
        if term.op is Op.CONSTANT:
            return int(term.label)
        for part in walk(term, skip=values):
            operands = [values[operand] for operand in part.operands]
            if part.op is Op.VARIABLE:
                values[part] = self.witness[part] = self._suggested.get(part, 0)
            elif part.op is Op.APPLY:
                value = self._tables.setdefault((part.label, *operands), self._allowed(part))
                values[part] = self.witness[part] = value
            else:
                values[part] = MEANINGS[part.op](*operands) if operands else part.label
        return values[term]

    def keeps_promises(self) -> bool:
        ordered = [t for t in self.witness if t.op is Op.APPLY and (t.label.is_sorted or t.label.is_distinct)]
        return all(map(self.of, relations(ordered)))

    def _allowed(self, application: Term) -> int:
        value, (low, high) = self._suggested.get(application, 0), ends(application.label)
        value = value if high is None else min(value, evaluate(high, self._suggested))
        return value if low is None else max(value, evaluate(low, self._suggested))
