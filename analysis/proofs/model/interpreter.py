"""Runs threads of a kernel on concrete values, and notes what each touches and what goes wrong.

It shares no reasoning with the obligations, so it can vouch for their witnesses, and test their proofs.
Checked arithmetic is exact here too: a result that left its range remembers so, until it reaches a use.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from inbounds.analysis.proofs.model import statements as s
from inbounds.analysis.proofs.model.buffers import Buffer, Space
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS, THREAD_IDS, Kernel
from inbounds.analysis.proofs.model.machine import IntType, Site
from inbounds.analysis.proofs.model.terms import MEANINGS, Op, Term, walk

Lanes = Mapping[str, int]
Iterations = tuple[tuple[s.Statement, int], ...]  # each enclosing loop, and how often it has gone round
_RETURN = object()


class Thread(NamedTuple):
    block: tuple[int, ...]
    thread: tuple[int, ...]


class Place(NamedTuple):
    """One run of a statement. `names` has the thread's variables, if the statement is watched."""

    thread: Thread
    statement: s.Statement
    iterations: Iterations
    lanes: Lanes
    names: Mapping[str, int]


class Fault(NamedTuple):
    kind: str
    place: Place
    limits: tuple[int, int, int] | None = None  # a value, and the ends of the range that it left
    site: Site | None = None


class Touch(NamedTuple):
    place: Place
    access: s.Access
    offset: int  # bytes into the buffer
    coordinates: tuple[int, ...] | None
    intervals: tuple[int, int]  # how many barriers have ordered memory for its block, and for its warp


class Inputs:
    """What a run is free to choose. By default memory holds zeros, and every lane of a tile runs."""

    def contents(self, buffer: Buffer, type: IntType, offset: int, thread: Thread) -> int:
        return 0

    def unknown(self, place: Place, low: int | None, high: int | None, inputs: tuple[int, ...] | None) -> int:
        return min(max(0, low or 0), 0 if high is None else high) if low is None or low <= 0 else low

    def lanes(self, name: str, extent: int) -> Iterable[int]:
        return range(extent)


class OutOfSteps(Exception):
    """Unwinds the threads of a run that has taken too long."""


class _Overflowed(int):
    causes: dict[Site, tuple[int, int, int]]


class _Tile(NamedTuple):
    """A value that depends on lanes, and is computed only for those that are asked for."""

    own: tuple[str, ...]
    compute: Callable[[Lanes], int]
    known: dict[object, int]


_Values = dict[str, "int | _Tile"]


@dataclass
class Run:
    """Give it threads with `execute`. Those of one block take turns, from barrier to barrier."""

    kernel: Kernel
    parameters: Mapping[str, int]
    inputs: Inputs = field(default_factory=Inputs)
    steps: int = 1_000_000  # that are left
    watches: Callable[[s.Statement], bool] = lambda statement: False
    faults: list[Fault] = field(default_factory=list)
    touches: list[Touch] = field(default_factory=list)
    arrivals: dict[Thread, list[tuple[Place, int | None]]] = field(default_factory=dict)  # with the members
    excluded: set[Thread] = field(default_factory=set)  # an assumption failed, or a statement is unmodelled
    cells: dict[object, list[tuple[int, int | None]]] = field(default_factory=dict)  # when, and what
    boxes: set[tuple[str, tuple[int, ...], tuple[range, ...]]] = field(default_factory=set)  # as promised
    offers: dict[object, int] = field(default_factory=dict)  # to shuffles
    _orders: dict[Term, list[Term]] = field(default_factory=dict)

    @property
    def threads(self) -> Iterator[Thread]:
        grid, block = (
            [range(self.value(n)) for n in counts] for counts in (self.kernel.grid, self.kernel.block)
        )
        return (Thread(b, t) for b in itertools.product(*grid) for t in itertools.product(*block))

    def spend(self) -> None:
        self.steps -= 1
        if self.steps < 0:
            raise OutOfSteps

    def number(self, thread: Thread) -> int:
        """In its block."""
        (x, y, z), (width, height, _) = thread.thread, map(self.value, self.kernel.block)
        return (z * height + y) * width + x

    def execute(self, threads: Iterable[Thread]) -> Run:
        """Raises `OutOfSteps` if they take too long. What they did until then stays."""
        for _, block in itertools.groupby(threads, lambda thread: thread.block):
            waiting = {_Runner(self, thread).start(): s.Group.WARP for thread in block}
            while waiting:
                is_warp_turn = s.Group.WARP in waiting.values()
                for runner, group in list(waiting.items()):
                    if group is s.Group.WARP or not is_warp_turn:
                        waiting[runner] = next(runner, s.Group.THREAD)
                waiting = {runner: group for runner, group in waiting.items() if group is not s.Group.THREAD}
        return self

    def value(
        self, term: Term, values: Mapping[str, int | _Tile] | None = None, lanes: Lanes | None = None
    ) -> int:
        if term not in self._orders:
            self._orders[term] = list(walk(term))
        values, lanes, known = self.parameters if values is None else values, lanes or {}, dict[Term, int]()
        for part in self._orders[term]:
            operands = [known[operand] for operand in part.operands]
            if part.op is Op.VARIABLE:
                found = values.get(part.label, lanes.get(part.label, 0))
                known[part] = _element(found, operands, lanes) if isinstance(found, _Tile) else found
            else:
                known[part] = _operation(part, operands) if operands else part.label
        self.steps -= len(known)
        return known[term]


def _element(tile: _Tile, operands: Sequence[int], lanes: Lanes) -> int:
    point = {**lanes, **dict(zip(tile.own, operands, strict=False))}
    key = frozenset(point.items())
    if key not in tile.known:
        tile.known[key] = tile.compute(point)
    return tile.known[key]


def _operation(term: Term, operands: list[int]) -> int:
    value = MEANINGS[term.op](*operands)
    sources = [operands[0], value] if term.op is Op.SELECT else operands
    if term.op is Op.CHECKED and not operands[2] <= operands[1] <= operands[3]:
        sources = [failed := _Overflowed(), *sources]
        failed.causes = {term.label: (int(operands[1]), int(operands[2]), int(operands[3]))}
    return _tainted(value, sources)


def _tainted(value: int, sources: Iterable[object]) -> int:
    """The value, remembering each overflow that its sources do."""
    causes = {
        site: at for each in sources if isinstance(each, _Overflowed) for site, at in each.causes.items()
    }
    if causes:
        value = _Overflowed(value)
        value.causes = causes
    return value


_Steps = Generator[s.Group, None, object]  # yields where it waits, and returns a label, `_RETURN` or None


class _Runner:
    def __init__(self, run: Run, thread: Thread) -> None:
        self._run, self._thread = run, thread
        ids = zip((*BLOCK_IDS, *THREAD_IDS), (*thread.block, *thread.thread), strict=True)
        self._values: _Values = {**run.parameters, **{name.label: number for name, number in ids}}
        self._iterations: Iterations = ()
        self._intervals = 0, 0
        run.arrivals[thread] = []

    def start(self) -> Iterator[s.Group]:
        yield from self._body(self._run.kernel.body)

    def _body(self, body: s.Body) -> _Steps:
        for statement in body:
            self._run.spend()
            match statement:
                case s.If():
                    test = self._used(statement.condition, statement)
                    leaves = yield from self._body(statement.then if test else statement.otherwise)
                case s.Block():
                    leaves = yield from self._body(statement.body)
                    leaves = None if leaves == statement.label else leaves
                case s.For() | s.Loop():
                    leaves = yield from self._loop(statement)
                case s.Barrier():
                    self._arrive(statement)
                    leaves = None
                    yield statement.group
                case s.Shuffle():
                    leaves = yield from self._shuffle(statement)
                case _:
                    leaves = _PLAIN.get(type(statement), _Runner._exclude)(self, statement)
            if leaves is not None:
                return leaves
        return None

    def _place(self, statement: s.Statement, lanes: Lanes | None = None) -> Place:
        is_watched = self._run.watches(statement)
        names = {k: int(v) for k, v in self._values.items() if isinstance(v, int)} if is_watched else {}
        return Place(self._thread, statement, self._iterations, lanes or {}, names)

    def _used(self, term: Term, statement: s.Statement, lanes: Lanes | None = None) -> int:
        value = self._run.value(term, self._values, lanes)
        for site, limits in value.causes.items() if isinstance(value, _Overflowed) else ():
            self._run.faults.append(Fault("overflow", self._place(statement, lanes), limits, site))
        return int(value)

    def _points(self, lanes: Sequence[s.Lane]) -> Iterator[Lanes]:
        names = [lane.variable.label for lane in lanes]
        choices = [self._run.inputs.lanes(name.label, self._run.value(extent)) for name, extent in lanes]
        for point in itertools.product(*choices):
            self._run.spend()
            yield dict(zip(names, point, strict=True))

    def _assign(self, target: Term, terms: Iterable[Term], compute: Callable[[_Values, Lanes], int]) -> None:
        """`terms` has all that `compute` evaluates."""
        values = {name: self._values.get(name) for term in terms for name in term.variables}
        known = {name: value for name, value in values.items() if value is not None}
        if target.operands or not all(isinstance(value, int) for value in values.values()):
            own = tuple(lane.label for lane in target.operands)
            if own or self._run.kernel.has_tiles:
                self._values[target.label] = _Tile(own, lambda lanes: compute(known, lanes), {})
                return
        self._values[target.label] = compute(known, {})

    def _let(self, let: s.Let) -> None:
        self._assign(let.target, [let.value], lambda values, lanes: self._run.value(let.value, values, lanes))

    def _havoc(self, havoc: s.Havoc) -> None:
        run, place = self._run, self._place(havoc)
        low, high = (None if end is None else run.value(end) for end in (havoc.low, havoc.high))

        def compute(values: _Values, lanes: Lanes) -> int:
            inputs = (
                None
                if havoc.inputs is None
                else tuple(run.value(each, values, lanes) for each in havoc.inputs)
            )
            return _tainted(run.inputs.unknown(place._replace(lanes=lanes), low, high, inputs), inputs or ())

        self._assign(havoc.target, havoc.inputs or (), compute)

    def _loop(self, loop: s.For | s.Loop) -> _Steps:
        outer, leaves = self._iterations, None
        indices: Iterable[int] = itertools.count()
        if isinstance(loop, s.For):
            start, stop, step = (self._used(end, loop) for end in (loop.start, loop.stop, loop.step))
            if step < 1:
                site = Site("a loop's step", loop.span)
                self._run.faults.append(Fault("overflow", self._place(loop), (step, 1, step), site))
                return self._exclude(loop)
            indices = range(start, stop, step)
        for number, index in enumerate(indices):
            self._run.spend()
            self._iterations = (*outer, (loop, number))
            if isinstance(loop, s.For):
                self._values[loop.counter.label] = index
            if (leaves := (yield from self._body(loop.body))) is not None:
                break
            if isinstance(loop, s.For) and (type := loop.type) and not type.low <= index + step <= type.high:
                limits = index + step, type.low, type.high
                self._run.faults.append(
                    Fault("overflow", self._place(loop), limits, Site(str(type), loop.span))
                )
        self._iterations = outer
        return None if isinstance(loop, s.Loop) and leaves == loop.label else leaves

    def _arrive(self, barrier: s.Barrier) -> None:
        members = None if barrier.members is None else self._used(barrier.members, barrier)
        self._run.arrivals[self._thread].append((self._place(barrier), members))
        if barrier.orders_memory:
            self._intervals = self._intervals[0] + (barrier.group is s.Group.BLOCK), self._intervals[1] + 1

    def _shuffle(self, shuffle: s.Shuffle) -> _Steps:
        run, number = self._run, self._run.number(self._thread)
        key = self._thread.block, shuffle, self._iterations, number // s.WARP_SIZE
        run.offers[key, number % s.WARP_SIZE] = run.value(shuffle.value, self._values)
        yield s.Group.WARP
        value = run.offers.get((key, run.value(shuffle.source, self._values)))
        if value is None:
            value = run.inputs.unknown(self._place(shuffle), shuffle.type.low, shuffle.type.high, None)
        self._values[shuffle.target.label] = value
        return None

    def _access(self, access: s.Access) -> None:
        run, buffer = self._run, access.buffer
        offset = access.offset
        if offset is None:
            offset = buffer.position(access.coordinates or ()) * buffer.element_bytes
        time = len(run.touches)
        for lanes in self._points(access.lanes):
            if self._used(access.predicate, access, lanes):
                self._touch(access, self._used(offset, access, lanes), lanes)
        for part in () if access.effect.overwrites else access.parts:

            def compute(values: _Values, lanes: Lanes, part: s.Part = part) -> int:
                at = int(run.value(offset, values, lanes)) + part.at
                stored = [value for when, value in run.cells.get(self._cell(buffer, at), ()) if when <= time]
                if not stored or stored[-1] is None:
                    return run.inputs.contents(buffer, part.type, at, self._thread)
                return _tainted(MEANINGS[Op.WRAP](stored[-1], part.type.low, part.type.high), stored[-1:])

            self._assign(part.value, [offset], compute)

    def _cell(self, buffer: Buffer, offset: int) -> object:
        owners = {Space.GLOBAL: None, Space.SHARED: self._thread.block, Space.LOCAL: self._thread}
        return buffer.memory, owners[buffer.space], self._run.value(buffer.start) + offset

    def _touch(self, access: s.Access, offset: int, lanes: Lanes) -> None:
        run, buffer, place = self._run, access.buffer, self._place(access, lanes)
        terms = access.coordinates
        point = None if terms is None else tuple(self._used(each, access, lanes) for each in terms)
        run.touches.append(Touch(place, access, offset, point, self._intervals))
        for index, extent in zip(point or (), map(run.value, buffer.shape), strict=False):
            if not 0 <= index < extent:
                run.faults.append(Fault("bounds", place, (index, 0, extent - 1)))
        last = run.value(buffer.length) * buffer.element_bytes - access.width
        if not 0 <= offset <= last:
            run.faults.append(Fault("bounds", place, (offset, 0, last)))
        named = (
            offset
            if terms is None
            else run.value(buffer.position(terms) * buffer.element_bytes, self._values, lanes)
        )
        if named != offset or (buffer.is_read_only and access.effect.writes):
            run.faults.append(Fault("bounds", place))
        if offset % access.alignment or buffer.alignment % access.alignment:
            run.faults.append(Fault("alignment", place, (offset % access.alignment, 0, 0)))
        if access.effect.writes:
            stored: dict[int, int | None] = dict.fromkeys(range(0, access.width, buffer.element_bytes))
            for part in access.parts if access.effect.overwrites else ():
                value = run.value(part.value, self._values, lanes)
                stored[part.at] = int(value) if buffer.space is Space.GLOBAL else value
            for at, held in stored.items():
                run.cells.setdefault(self._cell(buffer, offset + at), []).append((len(run.touches), held))

    def _use(self, use: s.Use) -> None:
        for lanes, value in itertools.product(self._points(use.lanes), use.values):
            self._used(value, use, lanes)

    def _require(self, require: s.Require) -> None:
        for lanes in self._points(require.lanes):
            if not self._run.value(require.condition, self._values, lanes):
                self._run.faults.append(Fault(require.kind, self._place(require, lanes)))

    def _assume(self, assume: s.Assume) -> object:
        return None if self._used(assume.condition, assume) else self._exclude(assume)

    def _promise(self, promise: s.AssumeDisjoint) -> None:
        key, starts, extents = (
            [self._run.value(term, self._values) for term in terms]
            for terms in (promise.key, promise.starts, promise.extents)
        )
        box = tuple(range(start, start + extent) for start, extent in zip(starts, extents, strict=True))
        self._run.boxes.add((promise.reason, tuple(key), box))

    def _exclude(self, statement: s.Statement) -> object:
        self._run.excluded.add(self._thread)
        return _RETURN


_PLAIN: Mapping[type, Callable[[_Runner, Any], object]] = {
    s.Let: _Runner._let,
    s.Havoc: _Runner._havoc,
    s.Access: _Runner._access,
    s.Break: lambda runner, statement: statement.label,
    s.Return: lambda runner, statement: _RETURN,
    s.Use: _Runner._use,
    s.Require: _Runner._require,
    s.Assume: _Runner._assume,
    s.AssumeDisjoint: _Runner._promise,
}
