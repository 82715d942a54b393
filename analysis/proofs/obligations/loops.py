"""Loops. One iteration stands for all, unless the loop is short and has no closed form: then each is run."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Protocol

from inbounds.analysis.proofs.model import machine
from inbounds.analysis.proofs.model import statements as s
from inbounds.analysis.proofs.model.terms import (
    FALSE,
    TRUE,
    ZERO,
    Function,
    Op,
    Term,
    all_of,
    any_of,
    build,
    ceil_divide,
    conjuncts,
    constant,
    maximum,
    minimum,
    negation,
    substitute,
    variable,
    within,
)
from inbounds.analysis.proofs.obligations import barriers, induction
from inbounds.analysis.proofs.obligations.barriers import LoopHead, Opening
from inbounds.analysis.proofs.obligations.induction import Recurrence
from inbounds.analysis.proofs.obligations.liveness import Liveness
from inbounds.analysis.proofs.obligations.paths import Iteration, Path, Role
from inbounds.analysis.proofs.obligations.questions import Range
from inbounds.analysis.proofs.obligations.states import Binding, State, merged
from inbounds.analysis.proofs.obligations.trace import Carried, Origin, Trace, applications
from inbounds.analysis.proofs.obligations.values import Values

_MOST_HALVINGS = 65  # iterations that are run of a loop that halves or doubles: enough for any integer type
_LIKELY_LAST = (11, 32)  # where to ask whether it has ended, if intervals have not shown that
_MOST_EXTENSIONS = 3  # of the guess at what a variable depends on; then it depends on everything
_MOST_UNROLLED = 16  # of any other
_MOST_UNROLLED_EVENTS = 4000  # beyond this, unrolling costs more than an unknown


class Executor(Protocol):
    trace: Trace
    values: Values
    live: Liveness
    exits: list[tuple[str | None, State]]

    def run(self, body: s.Body, state: State) -> State | None: ...

    def used(self, term: Term, state: State, statement: s.Statement) -> Term: ...


def run(executor: Executor, loop: s.For | s.Loop, state: State) -> State | None:
    """The state in which a `For` runs out. Every other way to leave is added to the executor's exits."""
    return _Loop(executor, loop, state).run()


class _Loop:
    def __init__(self, executor: Executor, loop: s.For | s.Loop, entry: State) -> None:
        self._executor, self._loop, self._entry = executor, loop, entry
        self._trace, self._values = executor.trace, executor.values
        self._name = loop.counter.label if isinstance(loop, s.For) else "iteration"
        self._counter = counter = self._trace.fresh(self._name)
        self._range, self._index, self._test = Range(counter, ZERO, None), counter, TRUE
        self._count: Term | None = None  # the iterations of a `For` that runs out
        if isinstance(loop, s.For):
            self._read_ends(loop)
        self._trace.intervals.declare(*self._range)
        self._marks = len(self._trace.events), len(executor.exits)
        inner = list(s.statements(loop.body))
        self._synchronizes = any(isinstance(each, s.Barrier) and each.orders_memory for each in inner)
        self._assigned = {target.label for each in inner for target in s.targets(each)}
        names = sorted(self._assigned & executor.live.at_head[loop] & entry.values.keys())
        self._carried = [
            Recurrence(name, bound.lanes, self._trace.plain(bound.value), counter, Function(name))
            for name, bound in zip(names, map(entry.values.__getitem__, names), strict=True)
        ]
        self._extensions = 0
        self._notes: dict[Recurrence, Carried] = {}
        self._invariants: list[Term] = []  # these, and the conditions for going on, are in placeholders
        self._continues: list[Term] = []

    def _read_ends(self, loop: s.For) -> None:
        executor, entry, counter = self._executor, self._entry, self._counter
        positive = machine.checked(
            loop.step, loop.step, 1, loop.step, machine.Site("a loop's step", loop.span)
        )
        ends = (
            loop.start,
            loop.stop,
            positive if loop.step.value is None or loop.step.label < 1 else loop.step,
        )
        start, stop, step = (executor.used(end, entry, loop) for end in ends)
        entry.path = entry.path.given(self._trace.decided(entry.path, step >= 1))
        self._index, self._step = start + counter * step, step
        self._count = ceil_divide(stop - start, step)
        if not self._trace.is_evident(entry.path, self._count >= 0):
            self._count = maximum(self._count, 0)
        if step.value is None:  # a product is easier to reason about than a quotient by a size
            self._range, self._test = Range(counter, ZERO, stop - start - 1), self._index < stop
        else:
            self._range = Range(counter, ZERO, (stop - start - 1) // step)

    def run(self) -> State | None:
        if self._count is ZERO or self._entry.path.is_dead:
            return self._entry
        if self._carried or isinstance(self._loop, s.Loop):
            self._guess()
        if most := self._unrolling_limit():
            is_done, end = self._unrolled(most)
            if is_done:
                return end
            self._forget()
        while True:
            heads, iteration, end = self._iterate({each: each.value for each in self._carried})
            if end is None or self._values.guessing or self._check(end):
                return self._leave(heads, iteration, end)
            self._forget()

    @contextmanager
    def _inside(self, number: Term, is_guess: bool = False) -> Iterator[None]:
        values = self._values
        outer = values.loops, values.guessing
        values.loops += ((self._loop, number),)
        values.guessing |= number.variables if is_guess or values.guessing else frozenset()
        yield
        values.loops, values.guessing = outer

    def _forget(self) -> None:
        del self._trace.events[self._marks[0] :], self._executor.exits[self._marks[1] :]

    def _body(self, state: State, index: Term) -> State | None:
        loop = self._loop
        if isinstance(loop, s.For):
            state.values[loop.counter.label] = Binding(index)
        end = self._executor.run(loop.body, state)
        if isinstance(loop, s.For) and loop.type and end:
            after = machine.exact(variable("#index") + variable("#step"), loop.type, loop.span)
            ends = {"#index": Binding(index), "#step": Binding(self._step)}
            self._executor.used(after, State(end.path, ends), loop)
        return None if end is None or end.path.is_dead else end

    # Guesses, and their check

    def _guess(self) -> None:
        known = set(self._trace.origins)
        _, iteration, end = self._iterate({each: each.placeholder for each in self._carried}, is_guess=True)
        self._forget()
        if end is None:
            self._continues = [FALSE]
            for each in self._carried:
                each.guess(each.placeholder)
            return
        updates = [self._trace.plain(self._update(each, end)) for each in self._carried]
        for each, update in zip(self._carried, updates, strict=True):
            each.guess(update)
        for each in self._carried:
            sources = self._values.sources(each.inputs(self._carried), self._counter.label)
            each.operands = tuple(dict.fromkeys((*sources, *each.lanes)))
        lasting = known.union(self._trace.contents.values(), [each.function for each in self._carried])
        tests = conjuncts(end.path.condition(iteration.start))
        self._continues = [
            test for test in tests if all(each.label in lasting for each in applications(test))
        ]
        self._guess_invariants()

    def _guess_invariants(self) -> None:
        at_start = {self._counter: ZERO} | {each.placeholder: each.start for each in self._carried}
        guesses = induction.invariants(self._carried) if not self._values.guessing else []
        self._invariants = [
            g for g in guesses if self._trace.holds(self._entry.path, substitute(g, at_start))
        ]

    def _update(self, carried: Recurrence, end: State) -> Term:
        binding = end.values.get(carried.name)
        if binding is None or len(binding.lanes) != len(carried.lanes):
            with self._inside(self._counter):
                return self._values.unassigned(carried.name, carried.lanes)
        return binding.at(carried.lanes)

    def _actual(self, guess: Term) -> Term:
        return substitute(guess, {each.placeholder: each.value for each in self._carried})

    def _check(self, end: State) -> bool:
        """Whether every guess survives an iteration. Each that does not is weakened or dropped."""
        trace, counter = self._trace, self._counter
        updates = {each: trace.plain(self._update(each, end)) for each in self._carried}
        wrong = [c for c in self._carried if not c.check_step(trace, self._entry.path, end.path, updates[c])]
        if wrong:
            self._guess_invariants()
            return False
        following = {counter: counter + 1} | {each.placeholder: updates[each] for each in self._carried}
        guessed = len(self._invariants), len(self._continues)
        self._invariants = [g for g in self._invariants if trace.holds(end.path, substitute(g, following))]
        self._continues = [g for g in self._continues if trace.holds(end.path, self._actual(g))]
        is_right = guessed == (len(self._invariants), len(self._continues))
        for each in self._carried:
            if each.step is None and not each.has_its_operands(updates[each], self._values.parameters):
                sources = self._values.sources([each.start, updates[each]], counter.label)
                operands, is_right = tuple(dict.fromkeys((*each.operands, *sources))), False
                everything = self._values.private(lane.variable for lane in end.path.lanes.values())
                self._extensions += 1
                each.operands = (
                    operands if self._extensions <= _MOST_EXTENSIONS * len(updates) else everything
                )
        return is_right

    # One iteration for all

    def _state(self, path: Path, values: Mapping[Recurrence, Term]) -> State:
        """The state at the head of an iteration."""
        state = self._entry.on(path)
        state.versions = {None: object()}
        for name in self._assigned.union(target.label for target in s.targets(self._loop)):
            state.values.pop(name, None)
        for each, value in values.items():
            coordinates = (self._counter, *self._values.private(each.lanes))
            note = self._notes.setdefault(each, Carried(coordinates))
            start, site = self._entry.values[each.name].value, machine.Site("", note=note)
            marked = build(Op.CHECKED, value, each.function(*coordinates), start, ZERO, label=site)
            state.values[each.name] = Binding(marked, each.lanes)
        return state

    def _known(self, path: Path, at: Term) -> Path:
        """With what holds at the head of iteration `at`."""
        for invariant in self._invariants:
            path = path.given(substitute(self._actual(invariant), {self._counter: at}))
        for test in map(self._actual, self._continues):
            fact = any_of(at <= 0, substitute(test, {self._counter: at - 1}))
            path = path.adding(fact, Role.CONTINUED if at is self._counter else Role.GIVEN)
        return path

    def _only_fails_later(self, test: Term) -> bool:
        """Whether it held in every iteration before one in which it holds."""
        counter = self._counter
        if any(counter.label in each.variables for each in applications(test)):
            return False
        path = self._entry.path.over(Range(counter, ZERO, None))
        later = substitute(test, {counter: counter + 1})
        if self._range.high is not None:
            path = path.given(counter < self._range.high)
        return self._trace.holds(path.given(later), test)

    def _iterate(
        self, values: Mapping[Recurrence, Term], is_guess: bool = False
    ) -> tuple[list[LoopHead], Iteration, State | None]:
        counter = self._counter
        iteration = Iteration(counter, self._name, self._index)
        iteration.hints = tuple(
            any_of(counter <= 0, within(each.start + (counter - 1) * each.step, *each.ends))
            for each in self._carried
            if each.ends and each.step is not None
        )
        path = self._entry.path.over(self._range, iteration).branch(self._test)
        iteration.start = self._known(path, counter)
        state, heads = self._state(iteration.start, values), [LoopHead(), LoopHead()]
        if self._synchronizes:
            state.openings = (Opening(heads[0]),), (Opening(heads[1]),)
        with self._inside(counter, is_guess):
            end = self._body(state, self._index)
        return heads, iteration, end

    def _leave(self, heads: list[LoopHead], iteration: Iteration, end: State | None) -> State | None:
        executor, entry, counter = self._executor, self._entry, self._counter
        self._close(heads, iteration, end)
        exits, outer = executor.exits[self._marks[1] :], entry.path
        del executor.exits[self._marks[1] :]
        ways: dict[str | None, State] = {}
        for label in dict.fromkeys(label for label, _ in exits):
            states = [state for own, state in exits if own == label]
            live = (
                frozenset().union(*[state.values for state in states]) if label is not None else frozenset()
            )
            with self._inside(counter):
                ways[label] = merged(states, live, self._values.unassigned) or states[0]
        tests = [state.path.condition(iteration.start) for state in ways.values()]
        last, is_closed = self._last_iteration(iteration, tests)
        is_early = TRUE if self._count is None else last < self._count
        is_forked = len(ways) + (self._count is not None) > 1
        base = outer if is_closed and not self._invariants else self._known(outer, last)
        base = base.given(last <= self._count) if not is_closed and self._count is not None else base
        remaining = base.branch(is_early)
        for (label, state), test in zip(ways.items(), tests, strict=True):
            # The last way out is taken if no other is, so that no condition is left once they all meet again.
            test = TRUE if state is [*ways.values()][-1] else substitute(test, {counter: last})
            after, path = self._at(state, last, heads), remaining.branch(test)
            remaining = remaining.branch(negation(test))
            if not is_closed and (is_forked or self._mentions(after, last, label)):
                facts = all_of(*[step.fact for step in state.path.since(iteration.start)])
                path = path.given(substitute(facts, {counter: last}))
            elif not is_closed:
                path = outer
            executor.exits.append((label, replace(after, path=path)))
        if self._count is None:
            return None
        head = self._state(
            base.branch(negation(is_early)) if ways else base, {c: c.value for c in self._carried}
        )
        if self._synchronizes:
            head.openings = (Opening(heads[0]),), (Opening(heads[1]),)
        return self._at(head, self._count, heads)

    def _close(self, heads: list[LoopHead], iteration: Iteration, end: State | None) -> None:
        """Records what was not known until the end of the body."""
        trace, entry = self._trace, self._entry
        for level, head in enumerate(heads if self._synchronizes else ()):
            last = end.openings[level] if end else ()
            path = end.path if end else entry.path
            head.close(entry.openings[level], last, self._counter, lambda c: trace.holds(path, negation(c)))  # noqa: B023
        if end is None:
            iteration.is_exact = FALSE in self._continues
            return
        iteration.end = end.path
        tests, known = conjuncts(end.path.condition(iteration.start)), [*map(self._actual, self._continues)]
        iteration.is_exact = all(test in known and self._only_fails_later(test) for test in tests)
        updates = {each: self._update(each, end) for each in self._carried}
        doubt = trace.doubt(*updates.values(), *[each.start for each in self._carried])
        for each, update in updates.items():
            self._notes[each].update = update
            self._notes[each].facts = all_of(*[step.fact for step in end.path.since(entry.path)])
            trace.origins[each.function] = Origin(self._loop, doubt)

    def _last_iteration(self, iteration: Iteration, exits: list[Term]) -> tuple[Term, bool]:
        """The iteration in which the loop is left, and whether that is a closed form."""
        trace, counter = self._trace, self._counter
        if self._count is not None and not exits:
            return self._count, True
        going_on = iteration.end.condition(iteration.start) if iteration.end else FALSE
        if self._count is None and going_on is FALSE:
            return ZERO, True
        counts = [
            induction.trip_count(trace, self._entry.path, test, counter) for test in conjuncts(going_on)
        ]
        known = [count for count in (*counts, self._count) if count is not None]
        if known and None not in counts:
            return functools.reduce(minimum, known), True
        inputs = [going_on, *exits, *([] if self._count is None else [self._count])]
        function = Function(f"last {self._name}", ZERO)
        origin = Origin(self._loop, trace.doubt(*inputs))
        return self._values.unknown(function, origin, self._values.sources(inputs, counter.label)), False

    def _at(self, state: State, last: Term, heads: list[LoopHead]) -> State:
        """A state inside the loop, as it is seen from outside."""
        at, name = {self._counter: last}, self._counter.label
        values = {
            key: each._replace(value=substitute(each.value, at)) if name in each.value.variables else each
            for key, each in state.values.items()
        }
        block, warp = (
            barriers.distinct(each.at(at) for each in barriers.resolved(openings, head))
            for openings, head in zip(state.openings, heads, strict=True)
        )
        return State(state.path, values, (block, warp), {None: object()}, self._entry.boxes)

    def _mentions(self, state: State, last: Term, label: str | None) -> bool:
        is_own = isinstance(self._loop, s.Loop) and label == self._loop.label
        names = self._executor.live.after[self._loop] if is_own else state.values
        terms = [state.values[name].value for name in names if name in state.values]
        return self._synchronizes or last in applications(*terms)

    # Each iteration by itself

    def _unrolling_limit(self) -> int:
        if self._count is None:
            tested = set(applications(*self._continues))
            if any(each.is_geometric and each.placeholder in tested for each in self._carried):
                return _MOST_HALVINGS
        # Of a variable that starts as a value we don't model, single iterations would tell no more.
        followed = [each for each in self._carried if each.step is None and not each.is_data]
        if all(self._trace.doubt(each.start) for each in followed):
            return 0
        counts = [self._count] if self._count is not None else []
        for test in self._continues:
            count = induction.trip_count(self._trace, self._entry.path, self._actual(test), self._counter)
            counts += [] if count is None else [count]
        is_short = any(self._trace.intervals.ends(count)[1] <= _MOST_UNROLLED for count in counts)
        if is_short:
            return _MOST_UNROLLED + 1
        # A grid-stride loop runs once where the grid is large enough.
        return 2 if any(self._trace.holds(self._entry.path, count <= 1) for count in counts) else 0

    def _unrolled(self, most: int) -> tuple[bool, State | None]:
        """Whether the loop ends within `most` iterations, and the state in which a `For` runs out."""
        trace, ends = self._trace, list[State]()
        state: State | None = self._entry.on(self._entry.path)
        for number in map(constant, range(most)):
            if state and self._count is not None:
                test = trace.decided(state.path, number < self._count)
                ends += [] if test is TRUE else [state.on(state.path.branch(negation(test)))]
                state = None if test is FALSE else state.on(state.path.branch(test))
            if state is None or len(trace.events) - self._marks[0] > _MOST_UNROLLED_EVENTS:
                break
            with self._inside(number):
                state = self._body(state, substitute(self._index, {self._counter: number}))
            if state and number.label in (*_LIKELY_LAST, most - 1) and trace.holds(state.path, FALSE):
                state = None
        return state is None, merged(ends, self._executor.live.after[self._loop], self._values.unassigned)
