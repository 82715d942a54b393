"""Accesses as footprints. Unrolled copies are rolled up again, so that a question is asked once.

Every change here keeps, for each owner, the set of places that it touches.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from inbounds.analysis.proofs.model.terms import (
    ONE,
    ZERO,
    Op,
    Term,
    all_of,
    any_of,
    conjuncts,
    constant,
    rewrite,
    variable,
)
from inbounds.analysis.proofs.obligations.linear import as_sum, as_term, known_factor, quotient, slack
from inbounds.analysis.proofs.obligations.logic import without_idle_atoms
from inbounds.analysis.proofs.obligations.questions import Footprint, Range, Scope
from inbounds.analysis.proofs.obligations.trace import Accessed


def address(event: Accessed) -> Term:
    """In bytes from the start of the storage."""
    buffer = event.buffer
    if event.offset is None:
        return buffer.start + buffer.position(event.coordinates or ()) * buffer.element_bytes
    return buffer.start + event.offset


def common_unit(events: Iterable[Accessed], *others: int) -> int:
    """The most bytes of which each access touches a whole number."""
    return math.gcd(
        *[n for each in events for n in (each.statement.width, known_factor(address(each)))], *others
    )


def spread(scope: Scope, start: Term, width: int, unit: int) -> tuple[Scope, Term]:
    """A point for each unit of `width` bytes from `start` on, and its number."""
    if width == unit:
        return scope, quotient(start, unit)
    part = Range(variable("unit#0"), ZERO, constant(width // unit - 1))
    return scope.over(part), quotient(start, unit) + part.variable


def rolled(footprints: Iterable[Footprint], kept: Scope, allows_cases: bool = False) -> list[Footprint]:
    """The same places in fewer footprints. Each one's scope starts with the ranges and facts of `kept`.

    Only if it `allows_cases` may one of them get a new "or" among its facts.
    """
    current = list(footprints)
    if len(current) > 1:
        current = [_with_plain_counters(each, kept) for each in current]
    while len(current) > 1 and len(
        fewer := list(_copies_joined(_arms_joined(current, kept, allows_cases), kept))
    ) < len(current):
        current = fewer
    return current


def _with_plain_counters(footprint: Footprint, kept: Scope) -> Footprint:
    """Two loops that stand side by side get one name for their counters."""
    counters = [name for name, *_ in footprint.scope.ranges if name.label.rpartition("#")[2].isdigit()]
    if not counters:
        return footprint
    done = {name: variable(f"#loop {depth}") for depth, name in enumerate(counters)}

    def renamed(terms: Iterable[Term]) -> tuple[Term, ...]:
        return tuple(rewrite(term, lambda part: part, done) for term in terms)

    ranges = [
        Range(*renamed([name]), *[None if end is None else renamed([end])[0] for end in ends])
        for name, *ends in footprint.scope.ranges
    ]
    scope = Scope(tuple(ranges), renamed(footprint.scope.facts), kept)
    return replace(footprint, scope=scope, place=renamed(footprint.place), owner=renamed(footprint.owner))


def _arms_joined(footprints: Sequence[Footprint], kept: Scope, allows_cases: bool) -> list[Footprint]:
    """Branches that lead to the same places make one footprint, often with no test left."""
    groups: defaultdict[object, list[Footprint]] = defaultdict(list)
    for each in footprints:
        groups[each.scope.ranges, each.place, each.owner].append(each)
    joined = []
    for first, *others in groups.values():
        common = [fact for fact in first.scope.facts if all(fact in each.scope.facts for each in others)]
        cases = [
            all_of(*[fact for fact in each.scope.facts if fact not in common]) for each in (first, *others)
        ]
        either = without_idle_atoms(any_of(*cases))
        if others and (allows_cases or either.op is not Op.OR):
            joined.append(
                replace(first, scope=Scope(first.scope.ranges, (*common, *conjuncts(either)), kept))
            )
        else:
            joined += [first, *others]
    return joined


def _copies_joined(footprints: Sequence[Footprint], kept: Scope) -> Iterator[Footprint]:
    """Footprints whose places and inequalities differ only by evenly spaced constants make one."""
    families: defaultdict[object, dict[tuple[int, ...], Footprint]] = defaultdict(dict)
    for each in footprints:
        facts = each.scope.facts[len(kept.facts) :]
        rooms = [room for room in map(slack, facts) if room is not None]
        sums = [as_sum(term) for term in (*each.place, *rooms)]
        shifts = tuple(weights.pop(ONE, 0) for weights in sums)
        shape = tuple(frozenset(weights.items()) for weights in sums)
        others = tuple(fact if slack(fact) is None else None for fact in facts)
        families[each.scope.ranges, each.owner, shape, others].setdefault(shifts, each)
    for members in families.values():
        pending = sorted(members, reverse=True)
        while pending:
            run = [pending.pop()]
            strides = [b - a for a, b in zip(run[0], pending[-1], strict=True)] if pending else []
            while pending and pending[-1] == tuple(a + b for a, b in zip(run[-1], strides, strict=True)):
                run.append(pending.pop())
            yield members[run[0]] if len(run) == 1 else _repeated(members[run[0]], strides, len(run), kept)


def _repeated(first: Footprint, strides: Sequence[int], count: int, kept: Scope) -> Footprint:
    ranges, remaining = first.scope.ranges, iter(strides)
    copy = variable(f"#copy {len(ranges)}")
    place = tuple(each + copy * next(remaining) for each in first.place)
    facts = []
    for fact in first.scope.facts[len(kept.facts) :]:
        room = slack(fact)
        stride = 0 if room is None else next(remaining)
        facts.append(as_term(as_sum(room + copy * stride)) >= 0 if room is not None and stride else fact)
    scope = Scope((*ranges, Range(copy, ZERO, constant(count - 1))), (*kept.facts, *facts), kept)
    return replace(first, scope=scope, place=place)
