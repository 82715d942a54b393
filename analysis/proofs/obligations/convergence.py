"""The claim that a barrier, shuffle or vote is reached by all the threads that it waits for, or by none.

Take a thread that reaches it, and another of its group that has come along so far. Then the other takes the
next branch the same way, and goes on to each loop's next iteration whenever the first does.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from inbounds.analysis.proofs.model.statements import WARP_SIZE, Group
from inbounds.analysis.proofs.model.terms import FALSE, Term, any_of, equal, power_of_two, walk, within
from inbounds.analysis.proofs.obligations.pairs import neighbour, same_cells
from inbounds.analysis.proofs.obligations.paths import Path, Role
from inbounds.analysis.proofs.obligations.questions import Always
from inbounds.analysis.proofs.obligations.trace import Arrived, Trace


def convergence(trace: Trace, events: Sequence[Arrived]) -> Iterator[Always]:
    seen: set[object] = set()
    for event in events:
        if (key := (event.path, event.statement.group, event.statement.orders_memory, event.members)) in seen:
            continue
        seen.add(key)
        yield from _follows(trace, event, event.path, None, event.returned)
        for each in event.path.iterations:
            if each.end and (each, *key[1:]) not in seen:
                seen.add((each, *key[1:]))
                # A barrier that orders memory was taken to wait for all who ran the iteration before.
                returned = FALSE if event.statement.orders_memory else each.returned
                yield from _follows(trace, event, each.end, each.start, returned)


def _follows(
    trace: Trace, event: Arrived, path: Path, start: Path | None, returned: Term
) -> Iterator[Always]:
    threads, is_warp = {name.label for name in trace.threads}, event.statement.group is Group.WARP
    for step in path.since(start):
        test = within(*step.scope.ranges[-1]) if step.iteration else step.fact
        if (
            not step.parent
            or not (step.iteration or step.role is Role.BRANCH)
            or threads.isdisjoint(test.variables)
        ):
            continue
        if is_warp and all(part not in trace.threads for part in walk(test, skip={trace.warp})):
            continue
        second = neighbour(trace, step.parent.scope)
        scope = second.beside(path.scope)
        if is_warp:
            scope = scope.where(equal(trace.warp, second(trace.warp)))
        if event.members is not None and start is None:
            lane = second(trace.thread_number) % WARP_SIZE
            scope = scope.where(equal(event.members // power_of_two(lane) % 2, 1))
        # A warp does not wait for a thread that has returned.
        is_excused = is_warp and returned.variables <= {each.variable.label for each in path.scope.ranges}
        goal = second(any_of(test, returned if is_excused else FALSE))
        scope = scope.where(*same_cells(trace, goal, *scope.facts))
        yield Always(scope, goal, event.statement.span, origin=event)
