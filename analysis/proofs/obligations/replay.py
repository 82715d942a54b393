"""Replays a witness in the interpreter, along the threads that it names. Only then is a claim refuted.

If that would take millions of iterations, the witness stands only if every step of its path is exact: each
closed form was checked, and the loops provably get that far.
"""

from __future__ import annotations

import math
from contextlib import suppress

from inbounds.analysis.proofs.model import conflicts
from inbounds.analysis.proofs.model import statements as s
from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.interpreter import Fault, OutOfSteps, Run
from inbounds.analysis.proofs.model.terms import FALSE, ZERO, constant, substitute, variable
from inbounds.analysis.proofs.obligations.coverage import Filling
from inbounds.analysis.proofs.obligations.failures import range_failure
from inbounds.analysis.proofs.obligations.paths import Path
from inbounds.analysis.proofs.obligations.questions import (
    Always,
    Covered,
    Failure,
    Obligation,
    Range,
    Scope,
    Witness,
)
from inbounds.analysis.proofs.obligations.races import Visit
from inbounds.analysis.proofs.obligations.trace import Arrived, Event, Skipped, Trace, applications
from inbounds.analysis.proofs.obligations.witnesses import STEPS, Scenario

_LAUNCH_STEPS = 400_000  # operations of the interpreter for a whole launch
_GLANCE_STEPS = 10_000  # of a first run, which mostly shows the fault.
_MOST_ITERATIONS = 10_000  # that a whole run could get through
_MOST_THREADS = 4096  # of a launch that is run whole
_NOT_REAL = "the only witness that was found does not fail when it is run"


def replay(trace: Trace, kind: str, obligation: Obligation, witness: Witness) -> Failure | str:
    scenario = Scenario(trace, witness)
    if isinstance(obligation, Covered) and isinstance(obligation.origin, Filling):
        return _coverage(scenario, obligation.origin)
    if not isinstance(obligation, Always):
        return "a witness of a race must be one of a pair"
    origin, terms = obligation.origin, (obligation.goal, *obligation.scope.terms)
    if doubt := trace.doubt(*terms):
        return f"the only witness that was found rests on {doubt}"
    is_exact = all(each.label.is_exact for each in applications(*terms)) and not trace.all(Skipped)
    if isinstance(origin, Arrived):
        return _divergence(scenario, origin)
    if isinstance(origin, Event):
        return _fault(scenario, kind, obligation, origin, is_exact)
    assert isinstance(origin, tuple)
    return _race(scenario, origin, is_exact)


def _is_reached(scenario: Scenario, path: Path, side: int = 0) -> bool:
    """Whether each loop on the path provably gets to the witness's iteration."""
    for each in path.iterations:
        if each.is_exact:
            continue
        test, last = each.end.condition(each.start) if each.end else FALSE, scenario.value(each.counter, side)
        names = [variable(name) for name in test.variables - {each.counter.label}]
        test = substitute(test, {name: constant(scenario.value(name, side)) for name in names})
        earlier = Scope((Range(each.counter, ZERO, constant(last - 1)),))
        is_closed = each.counter in scenario.witness and next(applications(test), None) is None
        if not is_closed or not scenario.trace.oracle(Always(earlier, test)):
            return False
    return True


def _fault(scenario: Scenario, kind: str, obligation: Always, event: Event, is_exact: bool) -> Failure | str:
    site = obligation.site

    def is_it(fault: Fault) -> bool:
        is_there = fault.site == site if site else fault.place.statement is event.statement
        return is_there and fault.kind == kind and fault.place.thread == scenario.threads[0]

    def likeness(fault: Fault) -> tuple[bool, bool]:
        return fault.limits == expected, numbers <= {number for _, number in fault.place.iterations}

    numbers = {scenario.value(each.counter) for each in event.path.iterations}
    expected = scenario.values(each for each in obligation.limits or () if each is not None)
    for steps in _GLANCE_STEPS, STEPS:
        run, has_ended = scenario.run(1, lambda each: site is not None or each is event.statement, steps)
        fault = max(filter(is_it, run.faults), key=likeness, default=None)
        is_out_of_reach = is_exact and max(numbers, default=0) > _MOST_ITERATIONS
        if has_ended or is_out_of_reach or (fault and all(likeness(fault))):
            break
    if fault:
        return range_failure(
            obligation, fault.limits if site and fault.limits else expected, scenario.at(fault.place)
        )
    if has_ended or not is_exact or not _is_reached(scenario, event.path):
        return _NOT_REAL
    return range_failure(obligation, expected, scenario.on(event.path))


def _divergence(scenario: Scenario, event: Arrived) -> Failure | str:
    run, has_ended = scenario.run(2, lambda each: isinstance(each, s.Barrier))
    for place, other in conflicts.divergences(run) if has_ended else ():
        if isinstance(barrier := place.statement, s.Barrier) and barrier.span == event.statement.span:
            reason = f"one thread of a {barrier.group.value} reaches the {barrier.what}, and another does not"
            return Failure(reason, scenario.at(place), scenario.point(other, {}))
    return _NOT_REAL


def _race(scenario: Scenario, visits: tuple[Visit, ...], is_exact: bool) -> Failure | str:
    events = [visit.event for visit in visits]
    memory = events[0].buffer.memory
    run, has_ended = scenario.run(2, lambda each: isinstance(each, s.Access) and each.buffer.memory == memory)
    if reason := conflicts.broken_promise(run):
        return f"an access is not proved to stay inside what is promised: {reason}"
    if pair := next(conflicts.races(run, memory), None):
        accesses, points = [each.access for each in pair], [scenario.at(each.place) for each in pair]
        element = pair[0].coordinates or _element(scenario, accesses[0].buffer, pair[0].offset)
    elif has_ended or not is_exact or any(not each.opening.is_exact or each.event.boxes for each in visits):
        return _NOT_REAL
    elif all(_is_reached(scenario, event.path, side) for side, event in enumerate(events)):
        accesses, offset = [event.statement for event in events], events[0].offset
        points = [scenario.on(event.path, side) for side, event in enumerate(events)]
        element = scenario.values(events[0].coordinates or ())
        element = element if offset is None else _element(scenario, events[0].buffer, scenario.value(offset))
    else:
        return _NOT_REAL
    agents = (
        "threads" if not run.kernel.has_tiles else "programs" if len(set(scenario.threads)) > 1 else "lanes"
    )
    first, second = (f"{each.effect}{f' on line {each.span.line}' if each.span else ''}" for each in accesses)
    place = f"element {list(element)} of {accesses[0].buffer.name}"
    return Failure(
        f"two {agents} touch {place}, in the {first} and the {second}", points[0], points[1], element
    )


def _element(scenario: Scenario, buffer: Buffer, offset: int) -> tuple[int, ...]:
    position, digits = offset // buffer.element_bytes, []
    for extent in reversed(scenario.values(buffer.shape[1:] if buffer.strides is None else ())):
        position, digit = divmod(position, max(1, extent))
        digits.append(digit)
    return position, *reversed(digits)


def _coverage(scenario: Scenario, filling: Filling) -> Failure | str:
    """A launch too large to run is refuted only if the question has every store, exactly."""
    kernel, element = scenario.trace.kernel, scenario.values(filling.coordinates)
    missed = [element] if filling.is_whole else []
    sizes = [
        math.prod(scenario.values(terms)) for terms in ((*kernel.grid, *kernel.block), filling.buffer.shape)
    ]
    if filling.can_be_run and max(sizes) <= _MOST_THREADS:
        run = Run(kernel, scenario.parameters, steps=_LAUNCH_STEPS)
        with suppress(OutOfSteps, RecursionError):
            if not run.execute(run.threads).excluded:
                missed = sorted(conflicts.unwritten(run, filling.buffer), key=lambda each: each != element)
    if missed:
        return Failure(f"nothing writes element {list(missed[0])}", scenario.parameters, element=missed[0])
    if filling.is_whole:
        return _NOT_REAL
    return "data, a loop without a closed form, or something not modelled decides where some stores happen"
