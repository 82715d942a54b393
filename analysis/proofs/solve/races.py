"""The procedures for `Exclusive`: that one place has one owner."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from inbounds.analysis.proofs.model import terms
from inbounds.analysis.proofs.obligations.questions import Exclusive, Footprint, Range
from inbounds.analysis.proofs.solve import enumeration
from inbounds.analysis.proofs.solve.answers import Answer, Counterexample, Holds, Tier, all_hold
from inbounds.analysis.proofs.solve.context import Context
from inbounds.analysis.proofs.solve.digits import Agreement, in_digits
from inbounds.analysis.proofs.solve.inverse import inverses
from inbounds.analysis.proofs.solve.polynomials import shifts
from inbounds.analysis.proofs.solve.problems import Attempt, failure_at
from inbounds.indexing.bounds import Bounds
from inbounds.indexing.expr import (
    ZERO,
    Division,
    Expr,
    Variable,
    atoms_of,
    replace_atoms,
    substitute_all,
    variable,
)

_MOST_POINTS = 1 << 15  # of all accesses together
_Point = tuple[Footprint, dict[str, int]]


class _Access(NamedTuple):
    footprint: Footprint
    context: Context
    place: tuple[Expr, ...]
    owner: tuple[Expr, ...]

    @property
    def reach(self) -> list[Bounds]:
        return [self.context.domain.bounds(each) for each in self.place]


def by_intervals(question: Exclusive, attempt: Attempt) -> Answer | None:
    """There is nothing on one side, or the two sides are apart on some axis."""
    sides = [_accesses(side, attempt) for side in (question.firsts, question.seconds)]
    if not all(sides):
        return Holds(Tier.INTERVALS)
    firsts, seconds = (_hull(side) for side in sides)
    return Holds(Tier.INTERVALS) if _are_apart(firsts, seconds) else None


def by_digits(question: Exclusive, attempt: Attempt) -> Answer | None:
    """All have one expression for their place, and its digits give the owner."""
    accesses = _accesses((*question.firsts, *question.seconds), attempt)
    if len({each.place for each in accesses}) > 1:
        accesses = _as_shifts(accesses, _shared(question))
    if len({(each.place, each.owner) for each in accesses}) > 1:
        return None
    agreement = Agreement([each.context for each in accesses], _shared(question), attempt)
    # Facts are about simplified expressions, but simplifying can merge digits. So both forms are given.
    simplified = {tuple(map(each.context.domain.simplify, each.place)) for each in accesses}
    given = [*accesses[0].place, *(simplified.pop() if len(simplified) == 1 else ())]
    given += map(in_digits, list(given))
    return Holds(Tier.STRUCTURE) if agreement.extends(given, accesses[0].owner) else None


def by_owner_function(question: Exclusive, attempt: Attempt) -> Answer | None:
    """One function of the place names the owner at every access. It is a guess: what counts is the check."""
    accesses, shared = _accesses((*question.firsts, *question.seconds), attempt), _shared(question)
    if len({each.place for each in accesses}) == 1:
        return None
    model = accesses[0]
    names = [f"#place {axis}" for axis in range(len(model.place))]
    inverse = next(inverses(model.context, shared, model.place, [*map(variable, names)]), None)
    guess = replace_atoms(model.owner, inverse.values) if inverse else None
    if guess is None or not all(each.variables <= shared.union(names) for each in guess):
        return None
    for access in accesses:
        attempt.deadline.check()
        if not all(access.context.is_divisor(a.divisor) for a in atoms_of(guess) if isinstance(a, Division)):
            return None
        named = substitute_all(guess, dict(zip(names, access.place, strict=True)))
        if any(
            access.context.domain.simplify(a - b) is not ZERO
            for a, b in zip(named, access.owner, strict=True)
        ):
            return None
    return Holds(Tier.STRUCTURE)


def by_residues(question: Exclusive, attempt: Attempt) -> Answer | None:
    """Where data picks among a thread's own places, which are a stride apart, the rest tells the owner."""
    accesses = _accesses((*question.firsts, *question.seconds), attempt)
    strides = [
        math.gcd(*[k for each in accesses for k in _weights_of_data(each.place[axis], each.context)])
        for axis in range(len(accesses[0].place))
    ]
    if max(strides, default=0) < 2:
        return None
    reduced = {}
    for footprint, context, place, _ in accesses:
        rests = [context.domain.simplify(at % n) if n else at for at, n in zip(place, strides, strict=True)]
        if any(_weights_of_data(each, context) for each in rests):
            return None
        reduced[footprint] = replace(footprint, place=tuple(map(context.term, rests)))
    firsts, seconds = (
        tuple({reduced[each]: None for each in side if each in reduced})
        for side in (question.firsts, question.seconds)
    )
    # Not as pairs, whose promises are about the whole places.
    coarser = replace(question, firsts=firsts, seconds=seconds)
    answer = by_digits(coarser, attempt) or by_enumeration(coarser, attempt)
    return answer if isinstance(answer, Holds) else None


def _weights_of_data(expr: Expr, context: Context) -> list[int]:
    return [k for atom, k in expr.terms if any(Variable(name) in context.opaque for name in atom.variables)]


def by_enumeration(question: Exclusive, attempt: Attempt) -> Answer | None:
    """A table of each place's owner. Facts about any other variable are left out, which only adds points."""
    accesses = _accesses((*question.firsts, *question.seconds), attempt)
    places, owners = (list(zip(*side, strict=True)) for side in zip(*[a[2:] for a in accesses], strict=True))
    # An owner's coordinate that the place has too is settled. An axis of other variables tells nothing.
    telling = [column for column in owners if column not in places]
    uses = Counter(name for column in (*places, *telling) for name in _names(column))
    axes = [
        c
        for c in places
        if c not in owners and (len(set(c)) > 1 or any(uses[name] > 1 for name in _names(c)))
    ]
    columns = [*axes, *telling]
    samples, table = [], set[tuple[int, ...]]()
    for position, access in enumerate(accesses):
        attempt.deadline.check()
        exprs = [column[position] for column in columns]
        names = sorted(_names(exprs))
        margins = [m for m in access.context.lines if m.variables.issubset(names)]
        sample = enumeration.values(
            access.context, [*exprs, *map(variable, names)], margins, _MOST_POINTS // len(accesses)
        )
        if sample is None:
            return None
        samples.append((access.footprint, names, sample))
        table.update(zip(*sample[: len(columns)], strict=True))
    if len({row[: len(axes)] for row in table}) == len(table):
        return Holds(Tier.ENUMERATION)
    seen: dict[tuple[int, ...], tuple[tuple[int, ...], _Point]] = {}
    for footprint, names, sample in samples:
        for row in zip(*sample, strict=True):
            point = footprint, dict(zip(names, row[len(columns) :], strict=True))
            theirs, other = seen.setdefault(row[: len(axes)], (row[: len(columns)], point))
            if theirs != row[: len(columns)]:
                return _collision(question, other, point) or _collision(question, point, other)
    return None


def _collision(question: Exclusive, first: _Point, second: _Point) -> Counterexample | None:
    """Two points as a witness, if they are one. The second's variables have a prime in a pair."""
    if first[0] not in question.firsts or second[0] not in question.seconds:
        return None
    names = {**first[1], **{f"{name}'": value for name, value in second[1].items()}}
    pair = question.pair(first[0], second[0])
    witness = failure_at(pair, {terms.variable(name): value for name, value in names.items()})
    return None if witness is None else Counterexample(pair, witness, Tier.ENUMERATION)


def by_pairs(question: Exclusive, attempt: Attempt) -> Answer | None:
    """Each pair alone, and in the end as two copies of the thread."""
    if len(question.firsts) == len(question.seconds) == 1:
        return attempt.ask(question.pair(*question.firsts, *question.seconds))
    reach = {f: _hull(_accesses((f,), attempt)) for f in (*question.firsts, *question.seconds)}

    def answers() -> Iterator[Answer]:
        for first, second in pairs(question):
            attempt.deadline.check()
            if not _are_apart(reach[first], reach[second]):
                yield attempt.ask(replace(question, firsts=(first,), seconds=(second,)))

    return all_hold(answers())


def pairs(question: Exclusive) -> Iterator[tuple[Footprint, Footprint]]:
    """Each once, in whichever order it comes first."""
    seconds, done = set(question.seconds), set[Footprint]()
    for first in question.firsts:
        yield from ((first, other) for other in question.seconds if not (other in done and first in seconds))
        done.add(first)


def _accesses(footprints: tuple[Footprint, ...], attempt: Attempt) -> list[_Access]:
    accesses = []
    for each in dict.fromkeys(footprints):
        attempt.deadline.check()
        context = attempt.context(each.scope)
        place, owner = (tuple(map(context.expr, terms)) for terms in (each.place, each.owner))
        if not context.domain.known_empty:
            accesses.append(_Access(each, context, place, owner))
    return accesses


def _as_shifts(accesses: list[_Access], shared: frozenset[str]) -> list[_Access]:
    """Places that differ by multiples of one stride, as unrolled copies do, become one with a variable."""
    if (found := shifts([each.place for each in accesses], shared)) is None:
        return accesses
    first, (axis, stride, counts) = accesses[0].place, found
    ends = terms.constant(min(counts)), terms.constant(max(counts))
    shift = Range(terms.variable("#shift"), *ends)
    place = (*first[:axis], first[axis] + variable("#shift") * stride, *first[axis + 1 :])
    return [each._replace(context=each.context.over(shift), place=place) for each in accesses]


def _names(exprs: Iterable[Expr]) -> frozenset[str]:
    return frozenset().union(*[each.variables for each in exprs])


def _shared(question: Exclusive) -> frozenset[str]:
    return frozenset(each.variable.label for each in question.scope.ranges)


def _hull(accesses: list[_Access]) -> list[Bounds]:
    axes = zip(*[each.reach for each in accesses], strict=True)
    return [Bounds(min(ends.low for ends in axis), max(ends.high for ends in axis)) for axis in axes]


def _are_apart(one: list[Bounds], other: list[Bounds]) -> bool:
    return any(a.high < b.low or b.high < a.low for a, b in zip(one, other, strict=False))
