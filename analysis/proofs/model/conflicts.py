"""What goes wrong between the threads of a run: races, divergence, and elements that none wrote."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator

from inbounds.analysis.proofs.model.buffers import Buffer, Space
from inbounds.analysis.proofs.model.interpreter import Place, Run, Thread, Touch
from inbounds.analysis.proofs.model.statements import WARP_SIZE, Group


def _bytes(run: Run, touch: Touch, word: int = 1) -> range:
    start = run.value(touch.access.buffer.start) + touch.offset
    return range(start // word * word, -(-(start + touch.access.width) // word) * word)


def races(run: Run, memory: object) -> Iterator[tuple[Touch, Touch]]:
    cells: defaultdict[object, list[Touch]] = defaultdict(list)
    for touch in run.touches:
        access = touch.access
        if access.buffer.memory == memory and access.buffer.space is not Space.LOCAL:
            block = touch.place.thread.block if access.buffer.space is Space.SHARED else None
            for cell in [touch.coordinates] if access.offset is None else _bytes(run, touch, access.word):
                cells[block, cell].append(touch)
    for touches in cells.values():
        for one in (each for each in touches if each.access.effect.writes):
            yield from ((one, other) for other in touches if other is not one and _race(run, one, other))


def _race(run: Run, one: Touch, other: Touch) -> bool:
    first, second = one.place.thread, other.place.thread
    if one.access.effect.is_atomic and other.access.effect.is_atomic:
        return False
    if first.block != second.block:
        return True
    if one.intervals[0] != other.intervals[0]:
        return False
    if run.kernel.has_tiles:
        return not _is_one_lane(one, other) and not _is_dependent(one, other)
    is_one_warp = run.number(first) // WARP_SIZE == run.number(second) // WARP_SIZE
    return first != second and not (is_one_warp and one.intervals[1] != other.intervals[1])


def _is_one_lane(one: Touch, other: Touch) -> bool:
    first, second = ([(n, t.place.lanes[name.label]) for name, n in t.access.lanes] for t in (one, other))
    return first == second


def _is_dependent(one: Touch, other: Touch) -> bool:
    loops = zip(one.place.iterations, other.place.iterations, strict=False)
    is_one_iteration = all(a == b for (loop, a), (same, b) in loops if loop is same)
    return is_one_iteration and (one.access in other.access.follows or other.access in one.access.follows)


def broken_promise(run: Run) -> str | None:
    """The reason of an `AssumeDisjoint` that this run does not keep. A key has only one box."""
    for (reason, key, box), (same, other_key, other) in itertools.combinations(run.boxes, 2):
        overlaps = all(max(a.start, b.start) < min(a.stop, b.stop) for a, b in zip(box, other, strict=False))
        if reason == same and (overlaps or key == other_key):
            return reason
    return None


def divergences(run: Run) -> Iterator[tuple[Place, Thread]]:
    """Each arrival at a barrier, with a thread that it waits for in vain. All threads must have ended."""
    reached = {
        thread: {(place.statement, place.iterations) for place, _ in arrivals}
        for thread, arrivals in run.arrivals.items()
    }
    for one, other in itertools.permutations(reached.keys() - run.excluded, 2):
        if one.block != other.block or reached[one] <= reached[other]:
            continue
        (warp, _), (other_warp, lane) = (divmod(run.number(each), WARP_SIZE) for each in (one, other))
        for place, members in run.arrivals[one]:
            is_member = warp == other_warp and (members is None or members >> lane & 1)
            is_block = getattr(place.statement, "group", None) is Group.BLOCK
            if (is_block or is_member) and (place.statement, place.iterations) not in reached[other]:
                yield place, other


def unwritten(run: Run, buffer: Buffer) -> Iterator[tuple[int, ...]]:
    """The coordinates of each element that the run has not filled."""
    stores = [
        t for t in run.touches if t.access.buffer.memory == buffer.memory and t.access.effect.overwrites
    ]
    points = {touch.coordinates for touch in stores if touch.access.offset is None}
    written = {each for touch in stores if touch.access.offset is not None for each in _bytes(run, touch)}
    shape, size = [*map(run.value, buffer.shape)], buffer.element_bytes
    strides = [*map(run.value, buffer.strides or ())] or [
        math.prod(shape[axis + 1 :]) for axis in range(len(shape))
    ]
    for point in itertools.product(*map(range, shape)):
        start = run.value(buffer.start) + size * sum(a * b for a, b in zip(point, strides, strict=True))
        if point not in points and not written.issuperset(range(start, start + size)):
            yield point
