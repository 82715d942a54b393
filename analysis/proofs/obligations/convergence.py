"""The claim that a barrier, shuffle or vote is reached by all the threads that it waits for, or by none.

Take a thread that reaches it, and another of its group that has come along so far. Then the other takes the
next branch the same way, and goes on to each loop's next iteration whenever the first does.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from inbounds.analysis.proofs.model.statements import WARP_SIZE, Group
from inbounds.analysis.proofs.model.terms import equal, power_of_two, walk, within
from inbounds.analysis.proofs.obligations.pairs import neighbour, same_cells
from inbounds.analysis.proofs.obligations.paths import Path, Role
from inbounds.analysis.proofs.obligations.questions import Always
from inbounds.analysis.proofs.obligations.trace import Arrived, Trace


def convergence(trace: Trace, events: Sequence[Arrived]) -> Iterator[Always]:
    seen: set[object] = set()
    for event in events:
        stretches = [(None, event.path), *[(each.start, each.end) for each in event.path.iterations]]
        for start, end in stretches:
            if end and (key := (end, start, event.statement.group, event.members)) not in seen:
                seen.add(key)
                yield from _follows(trace, event, start, end)


def _follows(trace: Trace, event: Arrived, start: Path | None, end: Path) -> Iterator[Always]:
    is_warp = event.statement.group is Group.WARP
    common = {trace.warp} if is_warp else set()
    for step in end.since(start):
        if not step.parent or not (step.iteration or step.role is Role.BRANCH):
            continue
        test = within(*step.scope.ranges[-1]) if step.iteration else step.fact
        if set(trace.threads).isdisjoint(walk(test, skip=common)):
            continue
        second = neighbour(trace, step.parent.scope)
        scope = second.beside(end.scope).where(*[equal(each, second(each)) for each in common])
        if event.members is not None and start is None:
            lane = second(trace.thread_number) % WARP_SIZE
            scope = scope.where(equal(event.members // power_of_two(lane) % 2, 1))
        scope = scope.where(*same_cells(trace, second(test), *scope.facts))
        yield Always(scope, second(test), event.statement.span, origin=event)
