"""Replays a witness in the interpreter, along the threads that it names. Only then is a claim refuted.

If that would take millions of iterations, the witness stands only if every step of its path is exact: each
closed form was checked, and the loops provably get that far.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from inbounds.analysis.proofs.model import conflicts
from inbounds.analysis.proofs.model import statements as s
from inbounds.analysis.proofs.model.buffers import Buffer, Space
from inbounds.analysis.proofs.model.interpreter import Fault, Inputs, OutOfSteps, Place, Run, Thread
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS, THREAD_IDS
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.terms import (
    ZERO,
    Op,
    Term,
    constant,
    evaluate,
    substitute,
    variable,
    walk,
)
from inbounds.analysis.proofs.obligations.coverage import Filling
from inbounds.analysis.proofs.obligations.pairs import primed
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
from inbounds.analysis.proofs.obligations.trace import Accessed, Arrived, Event, Required, Trace, Used
from inbounds.indexing.syntax import NAME

_STEPS = 100_000  # operations of the interpreter for one or two threads: a tenth of a second
_LAUNCH_STEPS = 400_000  # for a whole launch
_MOST_THREADS = 4096  # of a launch that is run whole
_NOT_REAL = "the only witness that was found does not fail when it is run"


def replay(trace: Trace, obligation: Obligation, witness: Witness) -> Failure | str:
    values = _Chosen(trace, witness)
    if isinstance(obligation, Covered):
        return _coverage(values, obligation)
    if not isinstance(obligation, Always):
        return "a witness of a race must be one of a pair"
    origin = obligation.origin
    if origin is None:
        return failure_at(obligation, witness)
    terms = [obligation.goal, *obligation.scope.facts]
    terms += [end for each in obligation.scope.ranges for end in each[1:] if end is not None]
    if doubt := trace.doubt(*terms):
        return f"the only witness that was found rests on {doubt}"
    if isinstance(origin, tuple):
        return _race(values, *origin)
    return _divergence(values, origin) if isinstance(origin, Arrived) else _fault(values, obligation, origin)


def failure_at(obligation: Always, witness: Witness) -> Failure:
    """For an obligation about the parameters alone, which has nothing to run."""
    point = {name.label: witness[name] for name, *_ in obligation.scope.ranges if name in witness}
    limits = obligation.limits and [evaluate(each, witness) for each in obligation.limits if each is not None]
    return _failure(obligation, limits, point)


def _failure(obligation: Always, limits: Sequence[int] | None, point: Mapping[str, int]) -> Failure:
    if not limits or not obligation.limits:
        return Failure(obligation.what, point)
    value, low, high = limits
    origin, span = obligation.origin, obligation.span
    is_whole_access = isinstance(origin, Accessed) and span is origin.statement.span
    text = obligation.limits.variable if span is None else " ".join(span.text.split())
    subject = "the offset" if is_whole_access else f"`{text}`"
    if obligation.what == "a divisor":
        return Failure(f"{subject} divides by 0", point, value=0)
    return Failure(
        f"{subject} is {value}, outside the range [{low}, {high}] of {obligation.what}", point, value=value
    )


class _Chosen(Inputs):
    """The parameters, threads, lanes and memory of a witness. What it leaves open keeps the promises."""

    def __init__(self, trace: Trace, witness: Witness) -> None:
        self.trace, self.witness = trace, witness
        self.parameters = {
            name: witness.get(variable(name), low or 0) for name, low, _ in trace.kernel.parameters
        }
        self.threads = [self._thread(lambda name: name), self._thread(self.second)]
        self._cells: defaultdict[object, dict[int, int]] = defaultdict(dict)
        self._unknowns: defaultdict[object, list[tuple[object, int]]] = defaultdict(list)
        for term, value in witness.items():
            origin = trace.origins.get(term.label) if term.op is Op.APPLY else None
            if origin is None or origin.statement is None:
                continue
            is_second = any(name.endswith("'") for name in term.variables)
            if origin.type and isinstance(origin.statement, s.Access):
                key = self._memory(origin.statement.buffer, origin.type, self.threads[is_second])
                self._cells[key][self.value(term.operands[-1]) * origin.spacing] = value
            else:
                numbers = [self.value(self.second(n) if is_second else n) for n in origin.iterations]
                self._unknowns[origin.statement].append(((self.threads[is_second], numbers), value))

    def second(self, term: Term) -> Term:
        """As the second thread has it."""
        names = [variable(name) for name in term.variables]
        return substitute(term, {name: primed(name) for name in names if primed(name) in self.witness})

    def value(self, term: Term) -> int:
        parts = [part for part in walk(term, skip=self.witness) if part.op in (Op.VARIABLE, Op.APPLY)]
        return evaluate(
            term, {**{part: self.parameters.get(part.label, 0) for part in parts}, **self.witness}
        )

    def _thread(self, own: Callable[[Term], Term]) -> Thread:
        return Thread(
            *[tuple(self.witness.get(own(name), 0) for name in ids) for ids in (BLOCK_IDS, THREAD_IDS)]
        )

    def _memory(self, buffer: Buffer, type: IntType, thread: Thread) -> object:
        return (
            buffer,
            type,
            {Space.GLOBAL: None, Space.SHARED: thread.block, Space.LOCAL: thread}[buffer.space],
        )

    def contents(self, buffer: Buffer, type: IntType, offset: int, thread: Thread) -> int:
        cells, function = (
            self._cells[self._memory(buffer, type, thread)],
            self.trace.contents.get((buffer, type, buffer.element_bytes)),
        )
        if offset not in cells:
            promise = buffer.promise
            value = 0 if not promise or promise.low is None else self.value(promise.low)
            if cells and function and function.is_sorted:
                value = cells[max((at for at in cells if at < offset), default=min(cells))]
            while function and function.is_distinct and not function.is_sorted and value in cells.values():
                value += 1
            cells[offset] = value
        return cells[offset]

    def unknown(self, place: Place, low: int | None, high: int | None, inputs: tuple[int, ...] | None) -> int:
        key, choices = (
            (place.thread, [number for _, number in place.iterations]),
            self._unknowns[place.statement],
        )
        own = [value for at, value in choices if at == key]
        own += [value for at, value in choices if isinstance(at, tuple) and at[0] == place.thread]
        return next(iter(own + [value for _, value in choices]), super().unknown(place, low, high, inputs))

    def lanes(self, name: str, extent: int) -> Iterable[int]:
        return {self.value(each) for each in (variable(name), self.second(variable(name)))} & set(
            range(extent)
        )

    def run(self, threads: Sequence[Thread], watches: Callable[[s.Statement], bool]) -> tuple[Run, bool]:
        """With whether the threads got to their end."""
        run = Run(self.trace.kernel, self.parameters, self, _STEPS, watches)
        try:
            run.execute(dict.fromkeys(threads))
            return run, True
        except (OutOfSteps, RecursionError):
            return run, False
        finally:
            run.steps = _LAUNCH_STEPS

    def point(self, thread: Thread, names: Mapping[str, int]) -> dict[str, int]:
        """In the user's own names. A front end's temporaries are no identifiers."""
        ids = dict(zip((*BLOCK_IDS, *THREAD_IDS), (*thread.block, *thread.thread), strict=True))
        point = self.parameters | {
            name.label: ids.pop(name) for name in (*self.trace.blocks, *self.trace.threads)
        }
        hidden = {name.label for name in ids}
        return point | {
            name: value for name, value in names.items() if NAME.fullmatch(name) and name not in hidden
        }

    def at(self, place: Place) -> dict[str, int]:
        return self.point(place.thread, {**place.names, **place.lanes})

    def on(self, path: Path, side: int = 0) -> dict[str, int]:
        """The point on a path, by its closed forms."""
        terms = {each.name: each.value for each in path.iterations} | {
            name: variable(name) for name in path.declared
        }
        names = {name: self.value(self.second(term) if side else term) for name, term in terms.items()}
        return self.point(self.threads[side], names)

    def is_reached(self, path: Path, side: int = 0) -> bool:
        """Whether each loop on the path provably gets to the witness's iteration."""
        for each in path.iterations:
            if (
                each.is_exact
                or (last := self.value(self.second(each.counter) if side else each.counter)) == 0
            ):
                continue
            test = each.end.condition(each.start) if each.end else ZERO
            names = [variable(name) for name in test.variables - {each.counter.label}]
            known = {name: constant(self.value(self.second(name) if side else name)) for name in names}
            earlier = Scope((Range(each.counter, ZERO, constant(last - 1)),))
            if not self.trace.oracle(Always(earlier, substitute(test, known))):
                return False
        return True


def _fault(chosen: _Chosen, obligation: Always, event: object) -> Failure | str:
    assert isinstance(event, Event)

    def is_it(fault: Fault) -> bool:
        if isinstance(event, Used):
            return fault.site == obligation.site
        return fault.place.statement is event.statement and fault.kind != "overflow"

    run, has_ended = chosen.run(
        chosen.threads[:1], lambda each: isinstance(event, Used) or each is event.statement
    )
    expected = obligation.limits and tuple(
        chosen.value(each) for each in obligation.limits if each is not None
    )
    is_alignment = "modulo" in obligation.what or "multiple" in obligation.what
    faults = [
        f
        for f in run.faults
        if is_it(f) and (isinstance(event, Required) or (f.kind == "alignment") == is_alignment)
    ]
    if faults:
        numbers = [chosen.value(each.counter) for each in event.path.iterations]
        exact = [f for f in faults if f.limits == expected or [n for _, n in f.place.iterations] == numbers]
        fault = (exact or faults)[0]
        return _failure(obligation, fault.limits if fault.site else expected, chosen.at(fault.place))
    if has_ended or not chosen.is_reached(event.path):
        return _NOT_REAL
    return _failure(obligation, expected, chosen.on(event.path))


def _divergence(chosen: _Chosen, event: Arrived) -> Failure | str:
    run, has_ended = chosen.run(chosen.threads, lambda each: isinstance(each, s.Barrier))
    for place, other in conflicts.divergences(run) if has_ended else ():
        group, what = event.statement.group.value, getattr(place.statement, "what", "barrier")
        return Failure(
            f"one thread of a {group} reaches the {what}, and another does not",
            chosen.at(place),
            chosen.point(other, {}),
        )
    return _NOT_REAL


def _race(chosen: _Chosen, *visits: Visit) -> Failure | str:
    buffer = visits[0].event.buffer
    run, has_ended = chosen.run(
        chosen.threads, lambda each: isinstance(each, s.Access) and each.buffer.memory == buffer.memory
    )
    agents = (
        "lanes"
        if chosen.threads[0] == chosen.threads[1]
        else "programs"
        if run.kernel.has_tiles
        else "threads"
    )

    def failure(
        accesses: Sequence[s.Access], points: Sequence[Mapping[str, int]], element: tuple[int, ...]
    ) -> Failure:
        first, second = (
            f"{each.effect}{f' on line {each.span.line}' if each.span else ''}" for each in accesses
        )
        reason = f"two {agents} touch element {list(element)} of {accesses[0].buffer.name}: the {first}, and the {second}"
        return Failure(reason, points[0], points[1], element)

    for pair in conflicts.races(run, buffer.memory):
        element = pair[0].coordinates or _element(chosen, pair[0].access.buffer, pair[0].offset)
        return failure([each.access for each in pair], [chosen.at(each.place) for each in pair], element)
    if has_ended or not all(
        v.opening.is_exact and chosen.is_reached(v.event.path, side) for side, v in enumerate(visits)
    ):
        return _NOT_REAL
    event = visits[0].event
    if event.offset is None:
        element = tuple(map(chosen.value, event.coordinates or ()))
    else:
        element = _element(chosen, buffer, chosen.value(event.offset))
    return failure(
        [v.event.statement for v in visits],
        [chosen.on(v.event.path, side) for side, v in enumerate(visits)],
        element,
    )


def _element(chosen: _Chosen, buffer: Buffer, offset: int) -> tuple[int, ...]:
    position, digits = offset // buffer.element_bytes, []
    for extent in reversed(buffer.shape[1:] if buffer.strides is None else ()):
        position, digit = divmod(position, max(1, chosen.value(extent)))
        digits.append(digit)
    return position, *reversed(digits)


def _coverage(chosen: _Chosen, obligation: Covered) -> Failure | str:
    filling, kernel = obligation.origin, chosen.trace.kernel
    assert isinstance(filling, Filling)
    if not filling.is_whole:
        return "data, or a loop without a closed form, decides whether or where some of the stores happen"
    element = tuple(map(chosen.value, filling.coordinates))
    failure = Failure(f"nothing writes element {list(element)}", chosen.parameters, element=element)
    sizes = [
        math.prod(map(chosen.value, terms)) for terms in ((*kernel.grid, *kernel.block), filling.buffer.shape)
    ]
    if max(sizes) <= _MOST_THREADS:
        run = Run(kernel, chosen.parameters, steps=_LAUNCH_STEPS)
        with suppress(OutOfSteps, RecursionError):
            run.execute(run.threads)
            if not run.excluded:
                return failure if element in conflicts.unwritten(run, filling.buffer) else _NOT_REAL
    return failure  # the question has every store exactly, and a procedure has shown that none has this place
