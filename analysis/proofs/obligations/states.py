"""What a thread holds at one place in a kernel, as terms, and how two paths that meet are merged."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from inbounds.analysis.proofs.model.terms import (
    TRUE,
    Term,
    all_of,
    any_of,
    implies,
    negation,
    select,
    substitute,
)
from inbounds.analysis.proofs.obligations import barriers
from inbounds.analysis.proofs.obligations.barriers import Opening, Openings
from inbounds.analysis.proofs.obligations.logic import without_idle_atoms
from inbounds.analysis.proofs.obligations.paths import Path, Role


class Binding(NamedTuple):
    """A variable's value, with its checked operations. That of a tile is a function of `lanes`."""

    value: Term
    lanes: tuple[Term, ...] = ()

    def at(self, lanes: tuple[Term, ...]) -> Term:
        if lanes == self.lanes:
            return self.value
        return substitute(self.value, dict(zip(self.lanes, lanes, strict=True)))


class Boxes(NamedTuple):
    """An `AssumeDisjoint` that the thread has passed."""

    reason: str
    key: tuple[Term, ...]
    starts: tuple[Term, ...]
    extents: tuple[Term, ...]


@dataclass(slots=True)
class State:
    path: Path
    values: dict[str, Binding] = field(default_factory=dict)
    # The last barrier that ordered memory for the block, and the last that did for the warp.
    openings: tuple[Openings, Openings] = (Opening(),), (Opening(),)
    # A memory's version is renewed by a write, and all of them, under None, by a barrier or a loop.
    versions: dict[object, object] = field(default_factory=dict)
    boxes: tuple[Boxes, ...] = ()

    def on(self, path: Path) -> State:
        return replace(self, path=path, values=dict(self.values))


Unassigned = Callable[
    [str, tuple[Term, ...]], Term
]  # makes the value of a variable that has none, at its lanes


def merged(states: Sequence[State], live: frozenset[str], unassigned: Unassigned) -> State | None:
    """One state for paths that exclude each other. Those that parted last are merged first."""
    pending = list(states)
    while len(pending) > 1:
        depths = [one.path.common(other.path).depth for one, other in itertools.pairwise(pending)]
        at = depths.index(max(depths))
        pending[at : at + 2] = [_merged(pending[at], pending[at + 1], live, unassigned)]
    return pending[0] if pending else None


def _merged(one: State, other: State, live: frozenset[str], unassigned: Unassigned) -> State:
    fork = one.path.common(other.path)
    first, second = one.path.condition(fork), other.path.condition(fork)
    tests = [[s.fact for s in each.path.since(fork) if s.role is Role.BRANCH] for each in (one, other)]
    if tests[0] and tests[1] and tests[0][0] is negation(tests[1][0]):
        test, rests = tests[0][0], [all_of(*each[1:]) for each in tests]
        either = any_of(negation(test), rests[0]) if rests[1] is TRUE else any_of(test, rests[1])
        either = either if TRUE in rests else any_of(first, second)
    else:
        test, either = first, any_of(first, second)
    path = fork.branch(without_idle_atoms(either))
    for state, condition in (one, test), (other, negation(test)):
        facts = [step.fact for step in state.path.since(fork) if step.role is not Role.BRANCH]
        path = path.given(implies(condition, all_of(*facts)))
    if one.path.is_dead or other.path.is_dead:
        return replace(other if one.path.is_dead else one, path=path)

    values = {}
    for name in live & (one.values.keys() | other.values.keys()):
        own, others = one.values.get(name), other.values.get(name)
        if own is others and own:
            values[name] = own
        elif known := own or others:
            arms = [
                each.at(known.lanes)
                if each and len(each.lanes) == len(known.lanes)
                else unassigned(name, known.lanes)
                for each in (own, others)
            ]
            values[name] = Binding(select(test, *arms), known.lanes)
    block, warp = (
        barriers.joined(test, *sides, negation(test))
        for sides in zip(one.openings, other.openings, strict=True)
    )
    versions = one.versions if one.versions == other.versions else dict[object, object]({None: object()})
    return State(path, values, (block, warp), versions, tuple(b for b in one.boxes if b in other.boxes))
