"""The claim that no thread writes a byte while another reads or writes it, unless both are atomic."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from inbounds.analysis.proofs.model.buffers import Space
from inbounds.analysis.proofs.model.statements import Effect, Group
from inbounds.analysis.proofs.model.terms import (
    ONE,
    Op,
    Term,
    all_of,
    any_of,
    conjuncts,
    equal,
)
from inbounds.analysis.proofs.obligations.barriers import Opening, distinct, resolved
from inbounds.analysis.proofs.obligations.footprints import address, common_unit, rolled, spread
from inbounds.analysis.proofs.obligations.pairs import Second, same_cells
from inbounds.analysis.proofs.obligations.questions import Always, Exclusive, Footprint, Obligation
from inbounds.analysis.proofs.obligations.states import Boxes
from inbounds.analysis.proofs.obligations.trace import Accessed, Arrived, Trace


class Visit(NamedTuple):
    """An access, in the barrier interval that `opening` opens. It is the origin of a footprint."""

    event: Accessed
    opening: Opening = Opening()


class _Rivals(NamedTuple):
    """Threads that agree on `group` and differ in `owner`. `level` picks the barriers that order them."""

    group: tuple[Term, ...]
    owner: tuple[Term, ...]
    level: int | None = None


def races(trace: Trace, events: Sequence[Accessed]) -> Iterator[Obligation]:
    """For the accesses to one memory."""
    judge, blocks, threads = _Judge(trace, events), trace.blocks, trace.threads
    is_global, has_tiles = events[0].buffer.space is Space.GLOBAL, trace.kernel.has_tiles
    if (
        is_global
        and not has_tiles
        and len(judge.intervals(1)) == 1
        and not next(iter(judge.intervals(1).values()))[0].opening.counters
    ):
        levels = [_Rivals((), (*blocks, *threads))]  # no barrier lies between any two
    else:
        levels = [_Rivals((), blocks)] if is_global else []
        if any(
            each.statement.orders_memory and each.statement.group is Group.WARP for each in trace.all(Arrived)
        ):
            levels += [_Rivals(blocks, (trace.warp,), 0), _Rivals((*blocks, trace.warp), threads, 1)]
        else:
            levels.append(_Rivals(blocks, threads, 0))
    for rivals in levels:
        if not all(each.op is Op.CONSTANT for each in rivals.owner):
            for visits in judge.intervals(rivals.level).values():
                yield from judge.among(visits, rivals)
    if has_tiles:
        for visits in judge.intervals(0).values():
            yield from judge.among_lanes(visits)


def promises(events: Sequence[Accessed]) -> list[str]:
    return [each.reason for event in events for each in event.boxes]


def _conflict(one: Effect, other: Effect) -> bool:
    return (one.writes or other.writes) and not (one.is_atomic and other.is_atomic)


class _Judge:
    def __init__(self, trace: Trace, events: Sequence[Accessed]) -> None:
        self._trace, self._events = trace, events
        self._unit = math.gcd(
            common_unit(events), *[e.statement.word for e in events if e.statement.word > 1]
        )
        self._by_axis = all(each.offset is None and each.buffer is events[0].buffer for each in events)

    def intervals(self, level: int | None) -> dict[object, list[Visit]]:
        """The accesses that may follow each barrier before the next."""
        found: defaultdict[object, list[Visit]] = defaultdict(list)
        for event in self._events:
            for opening in [Opening()] if level is None else distinct(resolved(event.openings[level])):
                found[opening.barrier].append(Visit(event, opening))
        return found

    def among(self, visits: Sequence[Visit], rivals: _Rivals) -> Iterator[Exclusive]:
        effects: defaultdict[Effect, list[Visit]] = defaultdict(list)
        for visit in visits:
            effects[visit.event.statement.effect].append(visit)
        if not any(_conflict(one, other) for one in effects for other in effects):
            return
        keys = self._keys([visit.event for visit in visits])
        prints = {
            effect: tuple(
                rolled([self._footprint(v, rivals, keys[v.event]) for v in group], self._trace.host)
            )
            for effect, group in effects.items()
        }
        writes, reads = prints.pop(Effect.WRITE, ()), prints.pop(Effect.READ, ())
        atomic = [each for group in prints.values() for each in group]
        updates = tuple(each for effect, group in prints.items() if effect.writes for each in group)
        for firsts, seconds in (writes, (*writes, *reads, *atomic)), (updates, reads):
            if firsts and seconds:
                yield Exclusive(self._trace.host, firsts, seconds, partial(self._pair, _have_one_owner))

    def among_lanes(self, visits: Sequence[Visit]) -> Iterator[Obligation]:
        """In one program, only the same lane of equal tiles is one thread, and a dependence of data orders
        two accesses of one iteration."""
        blocks = self._trace.blocks
        for pair in itertools.combinations_with_replacement(visits, 2):
            one, other = (visit.event.statement for visit in pair)
            if not _conflict(one.effect, other.effect):
                continue
            is_equal = [lane.extent for lane in one.lanes] == [lane.extent for lane in other.lanes]
            is_ordered = one in other.follows or other in one.follows
            loops = zip(*[visit.event.iterations for visit in pair], strict=False)
            common = [(a, b) for (loop, a), (same, b) in loops if loop is same]
            if (is_ordered and not common) or (is_equal and not one.lanes):
                continue
            sides = []
            for side, visit in enumerate(pair):
                lanes = tuple(lane.variable for lane in visit.event.statement.lanes) if is_equal else ()
                numbers = tuple(each[side] for each in common) if is_ordered else ()
                sides.append(self._footprint(visit, _Rivals(blocks, lanes + numbers), ()))
            if is_equal and not is_ordered:
                yield Exclusive(
                    self._trace.host, (sides[0],), (sides[1],), partial(self._pair, _have_one_owner)
                )
            else:
                yield self._pair(partial(_agree_on_either, len(one.lanes) * is_equal), *sides)

    def _footprint(self, visit: Visit, rivals: _Rivals, key: tuple[Term, ...]) -> Footprint:
        (event, opening), access = visit, visit.event.statement
        scope = event.path.scope.over(*opening.ranges).where(*conjuncts(opening.condition))
        start, width, word = address(event), access.width, access.word
        if self._by_axis:
            place = event.coordinates or ()
        else:
            scope, number = spread(
                scope, *((start // word * word, word) if word > width else (start, width)), self._unit
            )
            place = (number,)
        return Footprint(
            scope, (*place, *rivals.group, *opening.counters, *key), rivals.owner, access.span, visit
        )

    def _keys(self, events: Sequence[Accessed]) -> dict[Accessed, tuple[Term, ...]]:
        """Accesses that each stay in their promised box, and meet, have one key: it is part of the place."""
        boxed = [self._box(event) for event in events]
        known = [each for each in boxed if each]
        if len(known) < len(events) or len({(box.reason, len(box.key), axes) for box, axes in known}) > 1:
            return dict.fromkeys(events, ())
        if any(event.statement.word > event.statement.width for event in events):
            return dict.fromkeys(events, ())
        return {event: box.key for event, (box, _) in zip(events, known, strict=True)}

    def _box(self, event: Accessed) -> tuple[Boxes, tuple[int, ...]] | None:
        """The latest promise in whose box an access provably lies, and the position that each axis bounds."""
        if not event.boxes:
            return None
        buffer, holds = event.buffer, partial(self._trace.holds, event.path)
        more, point = event.statement.width // buffer.element_bytes - 1, event.coordinates or ()
        minor = len(point) - 1  # the axis that a vector runs along
        while minor > 0 and buffer.strides is None and buffer.shape[minor] is ONE:
            minor -= 1
        ends = {axis: (each, each + more * (axis == minor)) for axis, each in enumerate(point)}
        if more and point and not holds(point[minor] + more < buffer.shape[minor]):
            ends = {}  # the vector may run on into the next row
        _, first = spread(event.path.scope, address(event), buffer.element_bytes, buffer.element_bytes)
        ends[-1] = first, first + more
        for box in reversed(event.boxes):
            axes = [
                next(
                    (
                        k
                        for k, (low, high) in ends.items()
                        if holds(all_of(low >= start, high < start + extent))
                    ),
                    None,
                )
                for start, extent in zip(box.starts, box.extents, strict=True)
            ]
            if None not in axes:
                return box, tuple(axis for axis in axes if axis is not None)
        return None

    def _pair(self, goal: Callable[[Sequence[Term]], Term], first: Footprint, second: Footprint) -> Always:
        shared = {each.variable for each in self._trace.host.ranges}
        shared.update(
            a for a, b in zip(first.place, second.place, strict=True) if a is b and a.op is Op.VARIABLE
        )
        copy = Second(second.scope, shared)
        meet = all_of(*[equal(a, copy(b)) for a, b in zip(first.place, second.place, strict=True)])
        scope = copy.beside(first.scope).where(*conjuncts(meet))
        scope = scope.where(*same_cells(self._trace, *scope.facts))
        agreed = [equal(a, copy(b)) for a, b in zip(first.owner, second.owner, strict=True)]
        return Always(scope, goal(agreed), first.span, origin=(first.origin, second.origin))


def _have_one_owner(agreed: Sequence[Term]) -> Term:
    return all_of(*agreed)


def _agree_on_either(lanes: int, agreed: Sequence[Term]) -> Term:
    """On the lanes, which come first, or on the iterations."""
    return any_of(*[all_of(*part) for part in (agreed[:lanes], agreed[lanes:]) if part])
