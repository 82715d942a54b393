"""Which accesses can happen with no barrier between them.

This takes the claim of convergence for granted: threads that share a barrier go the same way to it.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from inbounds.analysis.kernel import ir
from inbounds.analysis.proofs.kernel.scope import Loop, Test
from inbounds.analysis.proofs.kernel.trace import Choice, Repeat, Timeline, Touch
from inbounds.indexing.domain import Guard
from inbounds.indexing.expr import Expr, variable


class Meeting(NamedTuple):
    """One thread may be at any of `firsts` while another is at any of `seconds`."""

    firsts: Sequence[Touch]
    seconds: Sequence[Touch]
    counters: tuple[str, ...] = ()  # the loops in which both are in the same turn
    crossed: str | None = None  # a loop in which the second is one turn ahead
    certain: bool = True  # False if it takes a way round a barrier that may not exist


class _Passage(enum.IntEnum):
    """Whether a thread can get through some code without meeting a barrier."""

    NEVER = 0
    MAYBE = 1
    ALWAYS = 2


class _Reach(NamedTuple):
    touches: Sequence[Touch]
    certain: bool = True


class _Stretch(NamedTuple):
    head: list[_Reach]  # before the first barrier
    tail: list[_Reach]  # after the last
    passage: _Passage


def meetings(timeline: Timeline, barriers: Container[str], buffer: ir.Buffer) -> list[Meeting]:
    """The meetings at one buffer, where only the barriers of the given groups count."""
    phases = _Phases(barriers, buffer)
    phases.sequence(timeline, ())
    return phases.meetings


def _leaves(timeline: Timeline) -> Iterator[Touch | ir.Barrier]:
    for event in timeline:
        if isinstance(event, Choice):
            yield from _leaves(event.arms[0] + event.arms[1])
        elif isinstance(event, Repeat):
            yield from _leaves(event.body)
        else:
            yield event


class _Phases:
    def __init__(self, barriers: Container[str], buffer: ir.Buffer) -> None:
        self._barriers, self._buffer = barriers, buffer
        self.meetings: list[Meeting] = []

    def sequence(self, timeline: Timeline, counters: tuple[str, ...]) -> _Stretch:
        head, tail, passage = list[_Reach](), list[_Reach](), _Passage.ALWAYS
        for part in self._parts(timeline, counters):
            self._meet(tail, part.head, counters)
            head += _through(part.head, passage)
            tail = _through(tail, part.passage) + part.tail
            passage = min(passage, part.passage)
        return _Stretch(head, tail, passage)

    def _parts(self, timeline: Timeline, counters: tuple[str, ...]) -> Iterator[_Stretch]:
        for synchronizes, events in itertools.groupby(timeline, self._synchronizes):
            if synchronizes:
                yield from (self._around_barrier(event, counters) for event in events)
                continue
            leaves = _leaves(tuple(events))
            if touches := [
                each for each in leaves if isinstance(each, Touch) and each.buffer is self._buffer
            ]:
                self.meetings.append(Meeting(touches, touches, counters))
                yield _Stretch([_Reach(touches)], [_Reach(touches)], _Passage.ALWAYS)

    def _synchronizes(self, event: Touch | ir.Barrier | Choice | Repeat) -> bool:
        return any(
            isinstance(each, ir.Barrier) and each.scope in self._barriers for each in _leaves((event,))
        )

    def _around_barrier(self, event: object, counters: tuple[str, ...]) -> _Stretch:
        if isinstance(event, Choice):
            one, other = (self.sequence(arm, counters) for arm in event.arms)
            passage = min(_Passage.MAYBE, max(one.passage, other.passage))
            return _Stretch(one.head + other.head, one.tail + other.tail, passage)
        if isinstance(event, Repeat):
            return self._loop(
                event.loop, self.sequence(event.body, (*counters, event.loop.counter)), counters
            )
        return _Stretch([], [], _Passage.NEVER)

    def _loop(self, loop: Loop, body: _Stretch, counters: tuple[str, ...]) -> _Stretch:
        if body.passage is not _Passage.NEVER:
            head, tail = _through(body.head, _Passage.MAYBE), _through(body.tail, _Passage.MAYBE)
            self._meet(tail, head, counters)
            return _Stretch(head, tail, _Passage.MAYBE)
        self._meet(body.tail, body.head, counters, loop.counter)
        turn = variable(loop.counter)
        passage = _Passage.NEVER if loop.outer.implies(loop.count - 1) else _Passage.MAYBE
        return _Stretch(_where(body.head, turn), _where(body.tail, loop.count - 1 - turn), passage)

    def _meet(
        self,
        firsts: list[_Reach],
        seconds: list[_Reach],
        counters: tuple[str, ...],
        crossed: str | None = None,
    ) -> None:
        for one, other in itertools.product(firsts, seconds):
            certain = one.certain and other.certain
            self.meetings.append(Meeting(one.touches, other.touches, counters, crossed, certain))


def _through(reaches: list[_Reach], passage: _Passage) -> list[_Reach]:
    if passage is _Passage.NEVER:
        return []
    return [_Reach(touches, certain and passage is _Passage.ALWAYS) for touches, certain in reaches]


def _where(reaches: list[_Reach], zero: Expr) -> list[_Reach]:
    """The same accesses, in only the turn of a loop in which `zero` is 0."""
    test = Test((Guard.of(zero, 0, 0),), True)
    return [
        _Reach([replace(touch, scope=touch.scope.where(test)) for touch in touches], certain)
        for touches, certain in reaches
    ]
