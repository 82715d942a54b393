"""The values of a statement's terms, with machine arithmetic exact wherever it provably is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from inbounds.analysis.proofs.model import statements as s
from inbounds.analysis.proofs.model.buffers import Buffer, Space
from inbounds.analysis.proofs.model.kernel import THREAD_IDS
from inbounds.analysis.proofs.model.machine import IntType, Site, wrap
from inbounds.analysis.proofs.model.terms import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Function,
    Op,
    Term,
    as_number,
    build,
    constant,
    equal,
    maximum,
    minimum,
    rewrite,
    select,
    substitute,
    within,
)
from inbounds.analysis.proofs.obligations.forwarding import forwarded
from inbounds.analysis.proofs.obligations.linear import known_factor, quotient
from inbounds.analysis.proofs.obligations.paths import Path, Role
from inbounds.analysis.proofs.obligations.states import State
from inbounds.analysis.proofs.obligations.trace import Loops, Origin, Trace, applications

_CARRIER, _NOTHING = Site(""), Function("nothing", ZERO, ZERO, is_exact=True)


def _carrying(value: Term, *others: Term) -> Term:
    """The value, with the checked operations of the others. Its own check always holds."""
    return build(Op.CHECKED, value, _NOTHING(*others), ZERO, ZERO, label=_CARRIER)


class Values:
    def __init__(self, trace: Trace, start: Path, follows_stores: bool) -> None:
        self._follows_stores = follows_stores
        self._trace, self._start, kernel = trace, start, trace.kernel
        self.loops: Loops = ()
        self.guessing: frozenset[str] = frozenset()  # the counters of loops that are run only to guess
        self._rules = {
            Op.VARIABLE: self._variable,
            Op.CHECKED: self._checked,
            Op.WRAP: self._wrap,
            Op.SELECT: self._select,
        }
        self.parameters = frozenset(each.name for each in kernel.parameters)
        writes = [
            each for each in s.statements(kernel.body) if isinstance(each, s.Access) and each.effect.writes
        ]
        self._written = {each.buffer.memory for each in writes}
        self._computed = {each.buffer.memory for each in writes if each.effect.overwrites and each.parts}
        self._has_barriers = any(isinstance(each, s.Barrier) for each in s.statements(kernel.body))

    @property
    def counters(self) -> tuple[Term, ...]:
        return tuple(number for _, number in self.loops if number.variables)

    def of(self, term: Term, state: State) -> Term:
        rules = self._rules
        return rewrite(term, lambda part: rules[part.op](part, state) if part.op in rules else part, {})

    def _variable(self, term: Term, state: State) -> Term:
        name = term.label
        if (binding := state.values.get(name)) and len(binding.lanes) == len(term.operands):
            return binding.at(term.operands)
        return term if name in state.path.lanes else self.unassigned(name, term.operands)

    def unassigned(self, name: str, lanes: tuple[Term, ...]) -> Term:
        origin = Origin(None, f"`{name}`, which may not have been assigned")
        return self.unknown(Function(name), origin, self.private(lanes))

    def _checked(self, term: Term, state: State) -> Term:
        trace, path, (value, subject, low, high) = self._trace, state.path, term.operands
        trace.sites[term.label] = None
        if trace.intervals.fits(subject, low, high) and (subject is value or trace.plain(subject) is subject):
            if trace.settled:
                trace.is_evident(path, trace.plain(within(subject, low, high)))
            return value
        return term

    def _wrap(self, term: Term, state: State) -> Term:
        value, low, high = term.operands
        if not self.guessing.isdisjoint(value.variables):
            return value
        return value if self._trace.holds(state.path, within(self._trace.plain(value), low, high)) else term

    def _select(self, term: Term, state: State) -> Term:
        trace, path, (condition, then, otherwise) = self._trace, state.path, term.operands
        test = trace.plain(condition)
        outcome = trace.decided(path, test)
        # C's division tests its operands' signs, and is far simpler once they are known.
        is_sign = test.op is Op.LESS_EQUAL and test.operands[0] is ZERO and then.op is not Op.CONSTANT
        if is_sign and outcome is test and (self.guessing & test.variables or trace.holds(path, test)):
            outcome = TRUE
        if outcome is not TRUE and outcome is not FALSE:
            is_repeated = then.op is Op.SELECT and trace.plain(then.operands[0]) is test
            return select(condition, then.operands[1], otherwise) if is_repeated else term
        arm = then if outcome is TRUE else otherwise
        if test is condition:
            return arm
        return _carrying(arm, condition)

    def private(self, lanes: Iterable[Term] = (), group: s.Group = s.Group.THREAD) -> tuple[Term, ...]:
        """What tells one run of a statement from every other."""
        trace = self._trace
        members = {s.Group.THREAD: trace.threads, s.Group.WARP: (trace.warp,), s.Group.BLOCK: ()}[group]
        return (*trace.blocks, *members, *self.counters, *lanes)

    def unknown(self, function: Function, origin: Origin, operands: Iterable[Term]) -> Term:
        self._trace.origins[function] = origin._replace(iterations=tuple(each for _, each in self.loops))
        return function(*operands)

    def havoc(self, statement: s.Havoc, state: State) -> Term:
        inputs = [self.of(each, state) for each in statement.inputs or ()]
        plain = [self._trace.plain(each) for each in inputs]
        if statement.inputs is None:
            operands = self.private(statement.target.operands, statement.group)
        else:
            operands = self.sources(plain)
        function = Function(statement.target.label, statement.low, statement.high, statement.is_exact)
        value = self.unknown(
            function, Origin(statement, None if statement.is_exact else statement.what), operands
        )
        return value if inputs == plain else _carrying(value, *inputs)

    def sources(self, inputs: Sequence[Term], varying: str | None = None) -> tuple[Term, ...]:
        """Terms that fix the inputs, given the parameters and any variable `varying`, which none mentions.

        An application gives way to its operands, so that long chains of data stay small.
        """
        found, seen, pending = [], set(), list(reversed(inputs))
        while pending:
            term = pending.pop()
            if term in seen or term.variables <= self.parameters:
                continue
            seen.add(term)
            is_choice = term.op is Op.SELECT and term.operands[1:] != (ONE, ZERO)
            if term.op is Op.APPLY or is_choice or varying in term.variables:
                pending += reversed(term.operands)
            else:
                found.append(as_number(term))
        return tuple(found)

    def loaded(self, access: s.Access, part: s.Part, offset: Term, predicate: Term, state: State) -> Term:
        buffer, type, trace = access.buffer, part.type, self._trace
        lanes, spacing = [lane.variable for lane in access.lanes], part.type.bytes
        if access.offset is None:
            spacing = buffer.element_bytes
        elif known_factor(offset + part.at) % spacing:
            spacing = (
                spacing
                if trace.holds(state.path.branch(predicate), equal((offset + part.at) % spacing, 0))
                else 1
            )
        # What other threads stored is not followed, so a witness may choose it only if it could be anything.
        is_stored = buffer.memory in self._computed and (
            buffer.space is not Space.GLOBAL or self._has_barriers
        )
        origin = Origin(access, f"what was stored in {buffer.name}" if is_stored else None, type, spacing)
        function = Function(buffer.name, constant(type.low), constant(type.high), is_exact=not is_stored)
        index = quotient(offset + part.at, spacing)
        inside = State(state.path.branch(predicate))
        is_followed = (
            buffer.memory in self._computed
            and self._follows_stores
            and buffer.space is not Space.GLOBAL
            and not access.effect.is_atomic
        )
        found = (
            forwarded(trace, access, type.bytes, offset + part.at, inside.path, self.loops)
            if is_followed
            else None
        )
        if found is not None:
            value = wrap(found, type)
            value = self._wrap(value, inside) if value.op is Op.WRAP else value
        elif buffer.memory not in self._written:
            if (key := (buffer, type, spacing)) not in trace.contents:
                trace.contents[key] = (
                    self._promised(buffer, type) if spacing == buffer.element_bytes else function
                )
                trace.origins[trace.contents[key]] = origin
            value = trace.contents[key](index)
        elif access.effect.is_atomic or buffer.space is Space.LOCAL:
            value = self.unknown(function, origin, (*self.private(lanes), index))
        else:
            # If two threads read different values here, a write has already raced with one of them.
            stamps = state.versions.get(None), state.versions.get(buffer.memory), self.loops
            operands = (*(trace.blocks if buffer.space is Space.SHARED else ()), *self.counters, index)
            value = self.unknown(
                function, origin._replace(version=(buffer, type, spacing, *stamps)), operands
            )
        if predicate is TRUE:
            return value
        # Triton leaves such a lane undefined, so it may really hold anything.
        doubt = None if trace.kernel.has_tiles else f"a load from {buffer.name} whose predicate fails"
        undefined = replace(function, name=f"masked_{buffer.name}", is_exact=not doubt)
        return select(predicate, value, self.unknown(undefined, Origin(access, doubt), self.private(lanes)))

    def _promised(self, buffer: Buffer, type: IntType) -> Function:
        promise, holds = buffer.promise, partial(self._trace.holds, self._start)
        least, most = constant(type.low), constant(type.high)
        # A promise says nothing of an element that is read in part, or as a type that cannot hold it.
        if (
            not promise
            or (type.bytes < buffer.element_bytes)
            or not holds(within(_either(promise.low, least), least, most))
        ):
            return Function(buffer.name, least, most, is_exact=True)
        low, high = _either(promise.low, least), _either(promise.high, most)
        high = high if holds(high <= most) else minimum(high, most)
        high = high if holds(low <= high) else maximum(low, high)  # an empty range would rule out those sizes
        order = promise.is_sorted, promise.is_distinct, buffer.length
        return Function(buffer.name, low, high, True, *order, promise=promise.description)

    def shuffled(self, statement: s.Shuffle, value: Term, source: Term, path: Path) -> Term:
        """Exactly the other thread's value, if that thread is sure to be here too."""
        trace, type = self._trace, statement.type
        number = trace.warp * s.WARP_SIZE + source
        if trace.threads == THREAD_IDS[:1] and next(applications(value), None) is None:
            other = {THREAD_IDS[0]: number}
            steps = path.since()
            is_there = substitute(path.condition(), other), within(number, 0, trace.kernel.block[0] - 1)
            is_simple = all(step.role is not Role.CONTINUED and not step.iteration for step in steps)
            if is_simple and all(trace.holds(path, each) for each in is_there):
                return substitute(value, other)
        function = Function(statement.target.label, constant(type.low), constant(type.high))
        operands = (*self.private(group=s.Group.WARP), source)
        return self.unknown(function, Origin(statement, "the result of a shuffle"), operands)


def _either(term: Term | None, default: Term) -> Term:
    return default if term is None else term
