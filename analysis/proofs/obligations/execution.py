"""Runs one thread on symbols, along all its paths at once, and leaves a trace."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from inbounds.analysis.proofs.model import statements as s
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS, THREAD_IDS, Kernel
from inbounds.analysis.proofs.model.terms import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Op,
    Term,
    as_condition,
    as_number,
    negation,
)
from inbounds.analysis.proofs.obligations import liveness, loops
from inbounds.analysis.proofs.obligations.barriers import Opening
from inbounds.analysis.proofs.obligations.intervals import Intervals
from inbounds.analysis.proofs.obligations.launch import host_scope
from inbounds.analysis.proofs.obligations.paths import Path
from inbounds.analysis.proofs.obligations.questions import Always, Oracle, Range
from inbounds.analysis.proofs.obligations.states import Binding, Boxes, State, merged
from inbounds.analysis.proofs.obligations.trace import Accessed, Arrived, Required, Skipped, Trace, Used
from inbounds.analysis.proofs.obligations.values import Values
from inbounds.indexing.errors import LimitError, ProofError

_MOST_STEPS = 300_000  # statements, counted again for each pass over a loop: some seconds
_WHOLE_WARP = (1 << s.WARP_SIZE) - 1


def execute(
    kernel: Kernel,
    oracle: Oracle,
    settled: Callable[[Always], None] | None = None,
    follows_stores: bool = False,
    is_late: Callable[[], bool] = lambda: False,
) -> Trace:
    """Raises `ProofError` if the kernel breaks the model's rules, so that it has no meaning.

    If it `follows_stores` through shared memory, and the trace has `writers`, it holds only if nothing races.
    """
    host, intervals = host_scope(kernel), Intervals()
    for each in host.ranges:
        intervals.declare(*each)
    intervals = intervals.given(host.facts).given(host.facts)  # the second time, by what the first found
    counts = zip((*BLOCK_IDS, *THREAD_IDS), (*kernel.grid, *kernel.block), strict=True)
    ids, lanes = [Range(name, ZERO, count - 1) for name, count in counts if count is not ONE], _lanes(kernel)
    for each in (*ids, *lanes.values()):
        intervals.declare(*each)
    trace, start = Trace(kernel, oracle, settled, is_late, host, intervals), Path(host.over(*ids), lanes)
    executor = _Executor(trace, start, follows_stores)
    values = {name.label: Binding(ZERO) for name in (*BLOCK_IDS, *THREAD_IDS)}
    for name in (each.name for each in kernel.parameters):
        if name in values or name in lanes or "#" in name or "'" in name:
            raise ProofError(f"the prover keeps the name {name} for its own use, so no parameter can have it")
    values |= {name.label: Binding(name) for name, *_ in start.scope.ranges}
    executor.run(kernel.body, State(start, values))
    if stray := [label for label, _ in executor.exits if label is not None]:
        raise ProofError(f"{kernel.name} is malformed: no loop or block is labelled {stray[0]!r}")
    return trace


def _lanes(kernel: Kernel) -> dict[str, Range]:
    found: dict[str, Range] = {}
    everything = list(s.statements(kernel.body))
    for name, extent in dict.fromkeys(lane for each in everything for lane in getattr(each, "lanes", ())):
        if found.setdefault(name.label, Range(name, ZERO, extent - 1)).high is not extent - 1:
            raise ProofError(f"{kernel.name} is malformed: the lane {name} has two extents")
    for target in (target for each in everything for target in s.targets(each)):
        for name in target.operands:
            found.setdefault(name.label, Range(name, ZERO, None))
    if assigned := found.keys() & {target.label for each in everything for target in s.targets(each)}:
        raise ProofError(f"{kernel.name} is malformed: the lane {min(assigned)} is assigned")
    return found


class _Executor:
    """Each statement's method returns the state after it, or None if no thread gets there."""

    def __init__(self, trace: Trace, start: Path, follows_stores: bool) -> None:
        live = liveness.Liveness(trace.kernel.body)
        self.trace, self.values, self.live = trace, Values(trace, start, follows_stores), live
        self._steps = 0
        self.exits: list[tuple[str | None, State]] = []  # breaks that are under way; None is a return

    def run(self, body: s.Body, state: State) -> State | None:
        for statement in body:
            if state.path.is_dead:
                break
            self.trace.check_time()
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise LimitError(
                    f"with its loops, {self.trace.kernel.name} takes more than {_MOST_STEPS} steps to read"
                )
            after = _STEPS.get(type(statement), _Executor._unknown)(self, statement, state)
            if after is None:
                return None
            state = after
        return state

    def used(self, term: Term, state: State, statement: s.Statement, path: Path | None = None) -> Term:
        """The plain value of a term whose checked operations count."""
        value = self.values.of(term, state)
        plain = self.trace.plain(value)
        if plain is not value:
            self.trace.events.append(Used(statement, path or state.path, value))
        return plain

    def _assign(self, target: Term, value: Term, state: State) -> State:
        state.values[target.label] = Binding(as_number(value), target.operands)
        return state

    def _let(self, statement: s.Let, state: State) -> State:
        if statement not in self.live.needed:
            return state
        return self._assign(statement.target, self.values.of(statement.value, state), state)

    def _havoc(self, statement: s.Havoc, state: State) -> State:
        if statement not in self.live.needed:
            return state
        return self._assign(statement.target, self.values.havoc(statement, state), state)

    def _shuffle(self, statement: s.Shuffle, state: State) -> State:
        if statement not in self.live.needed:
            return state
        value, source = (self.used(each, state, statement) for each in (statement.value, statement.source))
        return self._assign(
            statement.target, self.values.shuffled(statement, value, source, state.path), state
        )

    def _access(self, access: s.Access, state: State) -> State:
        buffer = access.buffer
        path = state.path.mentioning(*[lane.variable for lane in access.lanes])
        predicate = self.trace.decided(path, self.used(as_condition(access.predicate), state, access, path))
        inside = State(path.branch(predicate), state.values)
        offset = None if access.offset is None else self.used(access.offset, inside, access)
        terms = access.coordinates
        point = None if terms is None else tuple(self.used(each, inside, access) for each in terms)
        path = inside.path.mentioning(ZERO if offset is None else offset, *point or ())
        if buffer not in self.trace.kernel.buffers or (offset is None and point is None):
            raise ProofError(
                f"{self.trace.kernel.name} is malformed: an access to {buffer.name} has no place"
            )
        if predicate is not FALSE:
            is_followed = access.effect.overwrites and buffer.memory in self.live.reloaded
            stored = tuple(
                self.used(as_number(part.value), inside, access) for part in access.parts if is_followed
            )
            event = Accessed(
                access, path, offset, point, state.openings, state.boxes, self.values.loops, stored
            )
            self.trace.events.append(event)
        if access in self.live.needed:
            offset = buffer.position(point or ()) * buffer.element_bytes if offset is None else offset
            for part in access.parts:
                self._assign(part.value, self.values.loaded(access, part, offset, predicate, state), state)
        if access.effect.writes:
            state.versions = {**state.versions, buffer.memory: object()}
        return state

    def _if(self, statement: s.If, state: State) -> State | None:
        condition = self.used(as_condition(statement.condition), state, statement)
        condition = self.trace.decided(state.path, condition)
        if condition is TRUE or condition is FALSE:
            return self.run(statement.then if condition is TRUE else statement.otherwise, state)
        arms = (statement.then, condition), (statement.otherwise, negation(condition))
        ends = [self.run(arm, state.on(state.path.branch(test))) for arm, test in arms]
        return merged([end for end in ends if end], self.live.after[statement], self.values.unassigned)

    def _block(self, statement: s.Block, state: State) -> State | None:
        first = len(self.exits)
        return self.leaving(statement, first, self.run(statement.body, state))

    def leaving(self, statement: s.Block | s.Loop | s.For, first: int, end: State | None) -> State | None:
        """Merges the end of a statement with the breaks out of it, which `exits` has from `first` on."""
        own, exits = getattr(statement, "label", ()), self.exits[first:]
        self.exits[first:] = [each for each in exits if each[0] != own]
        ends = [state for label, state in exits if label == own] + ([end] if end else [])
        return merged(ends, self.live.after[statement], self.values.unassigned)

    def _loop(self, statement: s.Loop | s.For, state: State) -> State | None:
        first = len(self.exits)
        return self.leaving(statement, first, loops.run(self, statement, state))

    def _break(self, statement: s.Break | s.Return, state: State) -> None:
        self.exits.append((statement.label if isinstance(statement, s.Break) else None, state))

    def _barrier(self, barrier: s.Barrier, state: State) -> State:
        members = None if barrier.members is None else self.used(barrier.members, state, barrier)
        if members is not None and members.value in (-1, _WHOLE_WARP):
            members = None
        event = Arrived(barrier, state.path, members)
        self.trace.events.append(event)
        opening = (Opening(event, self.values.counters),)
        if barrier.orders_memory and barrier.group is s.Group.BLOCK:
            state.openings = opening, opening
        elif barrier.orders_memory and members is None:
            state.openings = state.openings[0], opening
        state.versions = {None: event}
        return state

    def _use(self, statement: s.Use, state: State) -> State:
        for value in statement.values:
            plain = self.used(value, state, statement)
            if value.op is Op.VARIABLE and not value.operands and value.label in state.values:
                state.values[value.label] = Binding(plain)  # its checks need not be followed any further
        return state

    def _require(self, statement: s.Require, state: State) -> State:
        condition = self.trace.plain(self.values.of(as_condition(statement.condition), state))
        self.trace.events.append(Required(statement, state.path.mentioning(condition), condition))
        return state

    def _assume(self, statement: s.Assume, state: State) -> State:
        condition = self.used(as_condition(statement.condition), state, statement)
        state.path = state.path.given(condition)
        self.trace.assumptions[statement.reason] = None
        return state

    def _assume_disjoint(self, statement: s.AssumeDisjoint, state: State) -> State:
        key, starts, extents = (
            tuple(self.trace.plain(self.values.of(term, state)) for term in terms)
            for terms in (statement.key, statement.starts, statement.extents)
        )
        state.boxes += (Boxes(statement.reason, key, starts, extents),)
        return state

    def _unknown(self, statement: s.Statement, state: State) -> State:
        what = statement.what if isinstance(statement, s.Unmodelled) else type(statement).__name__
        if not self.trace.holds(state.path, FALSE):
            self.trace.events.append(Skipped(statement, state.path, what))
        return state


_STEPS: Mapping[type, Callable[[_Executor, Any, State], State | None]] = {
    s.Let: _Executor._let,
    s.Havoc: _Executor._havoc,
    s.Shuffle: _Executor._shuffle,
    s.Access: _Executor._access,
    s.If: _Executor._if,
    s.Block: _Executor._block,
    s.Loop: _Executor._loop,
    s.For: _Executor._loop,
    s.Break: _Executor._break,
    s.Return: _Executor._break,
    s.Barrier: _Executor._barrier,
    s.Use: _Executor._use,
    s.Require: _Executor._require,
    s.Assume: _Executor._assume,
    s.AssumeDisjoint: _Executor._assume_disjoint,
}
