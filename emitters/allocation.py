"""Packs temporary arrays into one scratch allocation. Arrays that are never live together share bytes."""

from __future__ import annotations

from bisect import insort
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from inbounds.analysis.kernel.plan import Branch, Choice, Copy, Launch, Place, Step, While, rewritten
from inbounds.indexing.expr import Expr, as_expr, ceildiv

_ALIGNMENT = 256  # whole cache lines, as cudaMalloc gives


def pack(steps: Sequence[Step], temporaries: Mapping[int, Expr]) -> tuple[dict[int, Expr], Expr]:
    """The offset of each temporary that the steps touch, and the bytes that they need in all."""
    spans: dict[int, list[int]] = {}
    _record(steps, spans, 0)
    offsets: dict[int, Expr] = {}
    live: list[tuple[int, int, int]] = []  # start, end and last use, by start
    top = 0
    sized = {
        slot: ceildiv(temporaries[slot], _ALIGNMENT) * _ALIGNMENT for slot in spans if slot in temporaries
    }
    for slot, size in sized.items():
        if size.as_int is None:
            continue
        first, last = spans[slot]
        live = [each for each in live if each[2] >= first]
        start = 0
        for taken, end, _ in live:
            if start + size.as_int <= taken:
                break
            start = end
        insort(live, (start, start + size.as_int, last))
        offsets[slot], top = as_expr(start), max(top, start + size.as_int)
    total = as_expr(top)
    # Named sizes have no order, so those arrays share bytes only with others of the very same size.
    regions: defaultdict[Expr, dict[Expr, int]] = defaultdict(dict)  # by size and offset, the last use
    for slot, size in sized.items():
        if size.as_int is None:
            first, last = spans[slot]
            offsets[slot] = next((offset for offset, used in regions[size].items() if used < first), total)
            regions[size][offsets[slot]] = last
            total = total + size if offsets[slot] is total else total
    return offsets, total


def relocated(steps: Sequence[Step], places: Mapping[int, Place]) -> tuple[Step, ...]:
    """The steps, with each slot replaced by its place."""

    def at(place: Place) -> Place:
        start = places[place.allocation]
        return Place(start.allocation, start.offset + place.offset)

    def moved(step: Step) -> Step:
        match step:
            case Launch():
                return replace(step, arguments=tuple(map(at, step.arguments)))
            case Copy():
                return replace(step, source=at(step.source), target=at(step.target))
            case While():
                return replace(step, flag=at(step.flag))
            case Branch():
                return replace(step, selector=at(step.selector))
        return step

    return rewritten(steps, lambda step: [moved(step)])


def _record(steps: Sequence[Step], spans: dict[int, list[int]], time: int) -> int:
    """Notes the first and the last time at which each slot is touched, and returns the time at the end."""

    def touch(*places: Place) -> None:
        for place in places:
            spans.setdefault(place.allocation, [time, time])[1] = time

    for step in steps:
        time += 1
        match step:
            case Launch():
                touch(*step.arguments)
            case Copy():
                touch(step.source, step.target)
            case Branch():
                touch(step.selector)
                for branch in step.branches:
                    time = _record(branch, spans, time)
            case Choice():
                time = _record([each for option in step.options for each in option], spans, time)
            case While():
                start = time
                time = _record(step.condition, spans, time)
                touch(step.flag)
                time = _record(step.body, spans, time)
                for span in spans.values():
                    if span[0] < start <= span[1]:  # it comes from outside, so every turn needs it
                        span[1] = time
    return time
