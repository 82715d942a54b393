"""Runs the wrapper at sizes that no earlier run covers, until there are none."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from inbounds.analysis.proofs.model.terms import (
    FALSE,
    TRUE,
    Term,
    all_of,
    conjuncts,
    constant,
    equal,
    evaluate,
    negation,
)
from inbounds.analysis.proofs.obligations.questions import Witness
from inbounds.analysis.proofs.solve.answers import Deadline, OutOfTime, Undecided
from inbounds.capture.expressions import same
from inbounds.capture.places import describe, span_of_error
from inbounds.capture.space import Space
from inbounds.capture.symbols import Pin
from inbounds.capture.tracing import Trace, Tracer
from inbounds.indexing.errors import ArgumentError, Span

MAX_PATHS = 256
MAX_VALUES = 8  # of a size that must be a number, and cannot stay at the example's


@dataclass
class Scope:
    """What the proofs leave out."""

    assumptions: dict[str, None] = field(default_factory=dict)
    held: dict[Term, int] = field(default_factory=dict)  # terms that stay at the example's value
    refusals: dict[object, str] = field(
        default_factory=dict
    )  # for each reason why the call fails, an instance
    gaps: dict[str, Span | None] = field(default_factory=dict)  # why some sizes were not explored

    def reject(self, kernel: str, constexprs: Mapping[str, object], reason: str) -> None:
        given = ", ".join(f"{name} = {value}" for name, value in constexprs.items())
        words = f"Triton rejects {kernel} at some sizes{f', as with {given}' * bool(given)}: {reason}"
        self.refusals.setdefault((kernel, re.sub(r"\d+", "", reason)), words)

    def holds(self, space: Space, term: Term, condition: Term, why: str) -> bool:
        """Keeps a term at the example's value, unless nothing that meets the condition has that value."""
        example = space.inputs.example
        if not term.variables <= {each.label for each in example}:
            return False
        value = evaluate(term, example)
        if (
            term not in self.held
            and space.find(all_of(condition, negation(same(term, constant(value))))) is None
        ):
            return False  # it has no other value, so nothing need be assumed
        if term not in self.held and not isinstance(
            space.find(all_of(condition, same(term, constant(value)))), Mapping
        ):
            return False
        if term not in self.held:
            self.held[term] = value
            self.assumptions[f"{term} == {value}, as in the example, {why}"] = None
        return True


def sizes_text(values: Mapping[Term, int]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


class Explorer:
    """Each run covers part of a region. The rest is a smaller region for each guard, with that negated."""

    def __init__(self, tracer: Tracer, space: Space, scope: Scope, first: Trace) -> None:
        """`first` is the wrapper's very first run, on the example."""
        self._tracer, self._space, self._scope, self._first = tracer, space, scope, first
        self.inputs = space.inputs
        self.traces: list[Trace] = []
        self._waiting: list[tuple[Term, Witness]] = [(TRUE, space.inputs.example)]  # regions, with a point
        self._tried: Counter[Span | None] = Counter()  # how many values each place has fixed

    def explore(self, deadline: Deadline) -> None:
        """Raises if the example is refused, or if nothing is ever launched."""
        self._tracer.symbols.deadline = deadline
        try:
            while self._waiting and len(self.traces) < MAX_PATHS:
                self._waiting.sort(key=lambda each: 0 in map(each[1].get, self.inputs.example))
                self._visit(*self._waiting.pop(0))
        except OutOfTime:
            self._scope.gaps[f"the time for exploring passed after {len(self.traces)} paths"] = None
            return
        finally:
            self._tracer.symbols.deadline = Deadline()
        for _, point in self._waiting[:1]:
            self._scope.gaps[f"there are more than {MAX_PATHS} paths, such as at {sizes_text(point)}"] = None
        if not any(each.steps for each in self.traces) and not self._scope.gaps:
            error = self.traces[0].error
            raise ArgumentError("the call launches no Triton kernel") if error is None else _refusal(error)

    def _visit(self, region: Term, point: Witness) -> None:
        is_example, trace = not self.traces, self._tracer.trace(point)
        if trace.error is not None or is_example:
            trace = self._checked(trace, is_example)
        self.traces.append(trace)
        self._scope.assumptions |= trace.path.assumptions
        self._scope.gaps |= trace.path.gaps
        pins = {part: pin for pin in trace.path.pins for part in conjuncts(pin.condition)}
        given = set(conjuncts(region))
        for guard in (part for part in conjuncts(trace.path.condition) if part not in given):
            self._tracer.symbols.deadline.check()
            other = all_of(region, negation(guard))
            self._add(self._restricted(other, region, pins[guard]) if guard in pins else other, trace)
            region = all_of(region, guard)

    def _add(self, region: Term, neighbour: Trace) -> None:
        usual = [same(term, constant(value)) for term, value in self._scope.held.items()]
        point = self._space.find(all_of(region, *usual), neighbour.path.values) if usual else None
        if not isinstance(point, Mapping):
            point = self._space.find(region, neighbour.path.values)
        if isinstance(point, Undecided):
            self._scope.gaps[f"no sizes were found at which {conjuncts(region)[-1]}: {point.reason}"] = None
        elif point is not None:
            self._waiting.append((region, point))

    def _restricted(self, other: Term, region: Term, pin: Pin) -> Term:
        """The part of `other` to explore. Not every value of a size that is needed as a number can be."""
        if self._scope.holds(self._space, pin.term, region, f"where {pin.span} needs it as a number"):
            return all_of(other, same(pin.term, constant(self._scope.held[pin.term])))
        self._tried[pin.span] += 1
        if self._tried[pin.span] <= MAX_VALUES or self._space.find(other) is None:
            return other
        self._scope.gaps[f"{pin.term} is needed as a number, and only some of its values were tried"] = (
            pin.span
        )
        return FALSE

    def _checked(self, trace: Trace, is_example: bool) -> Trace:
        """Holds a run against one with plain integers, which is what the wrapper was written for."""
        values = trace.path.values
        plain = self._tracer.trace(values, is_concrete=True)
        if is_example and plain.error is not None and not plain.path.reads:
            raise _refusal(plain.error) from plain.error
        if is_example and _outline(self._first) != _outline(plain):
            self._scope.gaps["the wrapper keeps state: its first call launches what later ones do not"] = None
        if not _agree(trace, plain):
            trace = self._tracer.trace(values, is_exact=True)
        if _agree(trace, plain):
            if plain.error is not None:
                place = span_of_error(plain.error)
                words = f"{place or 'the call'} raises at some sizes, as at {sizes_text(values)}"
                self._scope.refusals.setdefault(place, f"{words}: {describe(plain.error)}")
            return trace
        if trace.error is None:
            reason = "the wrapper does something else when its sizes are symbols"
        else:
            reason = f"the wrapper cannot run with symbolic sizes: {describe(trace.error)}"
        self._scope.gaps[reason] = None if trace.error is None else span_of_error(trace.error)
        # What it launches at these sizes alone can still be checked, and may show a fault.
        here = all_of(*[equal(name, value) for name, value in plain.path.values.items()])
        return replace(
            trace, steps=tuple(replace(step, condition=here) for step in plain.steps), storages=plain.storages
        )


def _refusal(error: Exception) -> ArgumentError:
    return ArgumentError(f"the call raises on the example: {describe(error)}", span_of_error(error))


def _agree(symbolic: Trace, plain: Trace) -> bool:
    if (symbolic.error is None) != (plain.error is None):
        return False
    if symbolic.error and plain.error and span_of_error(symbolic.error) != span_of_error(plain.error):
        return False
    return _outline(symbolic) == _outline(plain)


def _outline(trace: Trace) -> list[object]:
    """What a run launches, in numbers."""
    return [{launch.outline(trace.path.values) for launch in step.launches} for step in trace.steps]
