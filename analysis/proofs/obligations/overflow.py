"""The claim that each checked operation is in its range, wherever its result reaches a use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from inbounds.analysis.proofs.model.machine import Site
from inbounds.analysis.proofs.model.terms import ZERO, Op, Term, negation, substitute, within
from inbounds.analysis.proofs.obligations.paths import Path
from inbounds.analysis.proofs.obligations.questions import Always, Range
from inbounds.analysis.proofs.obligations.ranges import asked
from inbounds.analysis.proofs.obligations.trace import Carried, Trace, Used
from inbounds.indexing.errors import LimitError

_MOST_ROUTES = (
    8  # through `select`s to one term; further ones are taken together, as if nothing were selected
)
_MOST_NESTED = 32  # carried variables that update each other

_Following = tuple[tuple[Carried, tuple[Term, ...]], ...]  # the updates that a term was found in


def overflow(trace: Trace) -> Iterator[Always]:
    seen: defaultdict[Term, list[Path]] = defaultdict(list)
    for event in trace.all(Used):
        pending: list[tuple[Term, Path, Path, _Following]] = [(event.value, event.path, event.path, ())]
        routes: defaultdict[Term, int] = defaultdict(int)
        found = []
        while pending:
            term, path, unselected, following = pending.pop()
            if trace.plain(term) is term or path.is_dead or any(map(path.extends, seen[term])):
                continue
            routes[term] += 1
            path = path if routes[term] <= _MOST_ROUTES else unselected
            seen[term].append(path)
            operands = [(operand, path) for operand in term.operands]
            if term.op is Op.SELECT:
                test = trace.plain(term.operands[0])
                arms = zip(term.operands[1:], (test, negation(test)), strict=True)
                operands[1:] = [(arm, _where(trace, path, each)) for arm, each in arms]
            pending += [(operand, inner, unselected, following) for operand, inner in operands]
            if term.op is Op.CHECKED and isinstance(term.label.note, Carried):
                pending += _updates(trace, term, path, following)
            elif term.op is Op.CHECKED and term.label.what:
                found.append(_check(trace, term, path, event))
        for obligations in reversed(found):  # operands first
            yield from obligations


def _where(trace: Trace, path: Path, test: Term) -> Path:
    return path.branch(trace.decided(path, test))


def _check(trace: Trace, term: Term, path: Path, event: Used) -> Iterator[Always]:
    site: Site = term.label
    limits = Range(*map(trace.plain, term.operands[1:]))
    return asked(trace, path, within(*limits), event, site.span, limits, site.what, site)


def _updates(
    trace: Trace, marker: Term, path: Path, following: _Following
) -> Iterator[tuple[Term, Path, Path, _Following]]:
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
    yield substitute(carried.update, at), inner, inner, (*following, key)
