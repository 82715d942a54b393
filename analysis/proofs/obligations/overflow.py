"""The claim that each checked operation is in its range, wherever its result reaches a use."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from inbounds.analysis.proofs.model.machine import Site
from inbounds.analysis.proofs.model.terms import TRUE, ZERO, Op, Term, negation, substitute, within
from inbounds.analysis.proofs.obligations.paths import Path
from inbounds.analysis.proofs.obligations.questions import Always, Range
from inbounds.analysis.proofs.obligations.ranges import asked
from inbounds.analysis.proofs.obligations.trace import Carried, Trace, Used
from inbounds.indexing.errors import LimitError

_MOST_ROUTES = 8  # through `select`s to one term. Further ones keep only their innermost condition.
_MOST_NESTED = 32  # carried variables that update each other

_Following = tuple[tuple[Carried, tuple[Term, ...]], ...]  # the updates that a term was found in


class _Route(NamedTuple):
    """A way from a use to one of the terms that it is computed from."""

    term: Term
    path: Path
    unselected: Path  # without the conditions of the `select`s on the way
    innermost: Term = TRUE  # of those conditions
    following: _Following = ()


def overflow(trace: Trace) -> Iterator[Always]:
    seen: defaultdict[Term, list[Path]] = defaultdict(list)
    where = cache(lambda path, test: path.branch(trace.decided(path, test)))
    for event in trace.all(Used):
        pending, routes, found = [_Route(event.value, event.path, event.path)], Counter[Term](), []
        while pending:
            term, path, unselected, innermost, following = pending.pop()
            if trace.plain(term) is term or path.is_dead:
                continue
            path = path if routes[term] < _MOST_ROUTES else where(unselected, innermost)
            if any(map(path.extends, seen[term])):
                continue
            routes[term] += 1
            seen[term].append(path)
            operands = [_Route(each, path, unselected, innermost, following) for each in term.operands]
            if term.op is Op.SELECT:
                test = trace.plain(term.operands[0])
                arms = zip(term.operands[1:], (test, negation(test)), strict=True)
                operands[1:] = [_Route(arm, where(path, t), unselected, t, following) for arm, t in arms]
            pending += operands
            if term.op is Op.CHECKED and isinstance(term.label.note, Carried):
                pending += _updates(trace, term, path, following)
            elif term.op is Op.CHECKED and term.label.what:
                found.append(_check(trace, term, path, event))
        for obligations in reversed(found):  # operands first
            yield from obligations


def _check(trace: Trace, term: Term, path: Path, event: Used) -> Iterator[Always]:
    site: Site = term.label
    limits = Range(*map(trace.plain, term.operands[1:]))
    return asked(trace, path, within(*limits), event, site.span, limits, site.what, site)


def _updates(trace: Trace, marker: Term, path: Path, following: _Following) -> Iterator[_Route]:
    """A carried variable rests on its update in every earlier iteration."""
    carried: Carried = marker.label.note
    iteration, *others = map(trace.plain, marker.operands[1].operands)
    key = carried, tuple(others)
    if key in following or trace.plain(carried.update) is carried.update:
        return
    if len(following) > _MOST_NESTED:
        raise LimitError(f"more than {_MOST_NESTED} variables of a loop are computed from each other")
    earlier = Range(trace.fresh("earlier iteration"), ZERO, iteration - 1)
    trace.intervals.declare(*earlier)
    at = dict(zip(carried.coordinates, (earlier.variable, *others), strict=True))
    inner = path.over(earlier).given(substitute(carried.facts, at))
    yield _Route(substitute(carried.update, at), inner, inner, TRUE, (*following, key))
