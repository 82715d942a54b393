"""Two threads at once: the second's variables are the first's, with a prime."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import combinations

from inbounds.analysis.proofs.model.terms import (
    Term,
    all_of,
    conjuncts,
    equal,
    implies,
    rewrite,
    variable,
    within,
)
from inbounds.analysis.proofs.obligations.questions import Range, Scope
from inbounds.analysis.proofs.obligations.trace import Trace, applications

_MOST_COMPARED = 8  # loads of one version; leaving out a fact is safe


def primed(name: Term) -> Term:
    return variable(f"{name.label}'")


class Second:
    """The second thread's copy of a scope. It agrees with the first on the variables that are `shared`."""

    def __init__(self, scope: Scope, shared: Container[Term]) -> None:
        self._scope, self._shared = scope, shared
        self._done = {name: primed(name) for name, *_ in scope.ranges if name not in shared}

    def __call__(self, term: Term) -> Term:
        return rewrite(term, lambda part: part, self._done)

    def beside(self, first: Scope) -> Scope:
        """The points of both."""
        ranges, facts = [], [*map(self, self._scope.facts)]
        for each in self._scope.ranges:
            copy = Range(self(each.variable), *[None if end is None else self(end) for end in each[1:]])
            if each.variable not in self._shared:
                ranges.append(copy)
            elif copy not in first.ranges:
                facts.append(within(*copy))
        new = [fact for fact in conjuncts(all_of(*facts)) if fact not in first.facts]
        return first.over(*ranges).where(*new)


def neighbour(trace: Trace, scope: Scope) -> Second:
    """Another thread of the same block, in the same iterations."""
    return Second(scope, {each.variable for each in scope.ranges}.difference(trace.threads))


def same_cells(trace: Trace, *terms: Term) -> Iterator[Term]:
    """That two loads of one version of a memory agree, where they read one cell."""
    loads = defaultdict(list)
    for each in applications(*terms):
        if (origin := trace.origins.get(each.label)) and origin.version is not None:
            loads[origin.version].append(each)
    for group in loads.values():
        for one, other in combinations(group[-_MOST_COMPARED:], 2):
            if one.label is not other.label:
                yield implies(all_of(*map(equal, one.operands, other.operands)), equal(one, other))
