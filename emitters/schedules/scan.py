"""The scan schedule, for a body that works on each place of its slices by itself.

A *line* is the elements that one carry passes over. Where neighbouring lines are neighbours in memory, a
thread walks each. Where a line's own elements are, a team of one warp takes it, a stretch at a time.

If there are too few lines to fill the GPU, and the body is associative, lines are cut into parts: one kernel
totals each part, the totals are scanned, and then every part starts from its own carry. No block waits for
another, and the order of combining is fixed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.scans import length_of
from inbounds.analysis.hlo.sizes import Dimension, ceiling, expected, expr_of, product
from inbounds.analysis.hlo.types import leaves
from inbounds.analysis.kernel import ir
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import Operands, Point, at_most, below, split
from inbounds.emitters.elements.arithmetic import arithmetic_type, widened
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.schedules.grid import each_item, start_flat
from inbounds.emitters.schedules.job import THREADS, Job, Scheduled, ceil_power_of_two
from inbounds.emitters.schedules.terms import point_at, widest_streamed
from inbounds.indexing.expr import ZERO, Expr, ceildiv, minimum

_BUSY_SHARE = 8  # with wide loads, this fraction of the resident threads keeps memory busy
_SHORTEST_TEAM_LINE = 8
_STRETCHES_IN_FLIGHT = 4
_UNROLL = 8
_SHORTEST_PART = 32  # in steps of a thread or a team; the totals of shorter parts cost more than they save

_Place = tuple[Expr, Expr]  # a line, and a position in the order of the scan


def schedule(job: Job) -> Scheduled:
    op = job.group.head
    (axis,), count, length = op.attributes["dimensions"], op.attributes["num_carries"], length_of(op)
    inputs, initial = op.operands[: len(op.operands) - count], op.operands[len(op.operands) - count :]
    whole, first_carry = (inputs[0].array if inputs else leaves(op.shape)[0]), len(leaves(op.shape)) - count
    across = whole.extents[:axis] + whole.extents[axis + 1 :]
    buffers = {root.attributes.get("index", 0): buffer for root, buffer in job.outputs.items()}

    def points(e: Elements, places: Sequence[_Place]) -> list[Point]:
        def point(line: Expr, position: Expr) -> Point:
            at = e.b.simplify(expr_of(length) - 1 - position if op.attributes["is_reverse"] else position)
            rest = point_at(e.b, line, across)
            return (*rest[:axis], at, *rest[axis:])

        return [point(*place) for place in places]

    def start(e: Elements, places: Sequence[_Place]) -> Operands:
        wanted = [point_at(e.b, line, across) for line, _ in places]
        return tuple(e.at(each, wanted if each.array.rank else [()]) for each in initial)

    def write(e: Elements, places: Sequence[_Place], outputs: Operands) -> None:
        for index in sorted(buffers.keys() & range(first_carry)):
            memory.write(e.b, buffers[index], points(e, places), outputs[index])

    def finish(e: Elements, lines: Sequence[Expr], carries: Operands) -> None:
        for index, carry in enumerate(carries, first_carry):
            if index in buffers:
                memory.write(e.b, buffers[index], [point_at(e.b, line, across) for line in lines], carry)

    inner = [extent for extent in whole.extents[axis + 1 :] if extent != 1]
    scan = _Scan(
        job, product(across), length, inner[-1] if inner else None,
        lambda e, places: tuple(e.at(each, points(e, places)) for each in inputs),
        start, write, finish, tuple(buffers.values()),
    )  # fmt: skip
    kernels = scan.kernels()
    return Scheduled("scan", kernels[-1].reason, kernels)


def is_associative(op: Instruction) -> bool:
    """Whether the body's step from one carry to the next may also join two totals."""
    count = op.attributes["num_carries"]
    types = [operand.array.element for operand in op.operands]
    return bool(op.attributes["is_associative"]) and count > 0 and types[:-count] == types[-count:]


@dataclass(frozen=True)
class _Scan:
    """Lines, and functions that emit their reads and writes at each lane's place."""

    job: Job
    lines: Dimension
    length: Dimension
    neighbours: Dimension | None  # how many lines lie side by side in memory; None if a line's elements do
    terms: Callable[[Elements, Sequence[_Place]], Operands]
    start: Callable[[Elements, Sequence[_Place]], Operands]  # the carries, by line and part
    write: Callable[[Elements, Sequence[_Place], Operands], None]
    finish: Callable[[Elements, Sequence[Expr], Operands], None]  # takes the last carries
    fills: tuple[ir.Buffer, ...]
    is_of_totals: bool = False  # then each output is the carry from before its step

    @property
    def op(self) -> Instruction:
        return self.job.group.head

    def kernels(self) -> list[ir.Kernel]:
        team, lanes = self._team_and_lanes()
        step = team * lanes if team > 1 else 1
        threads = expected(self.lines) * team // (1 if team > 1 else lanes)
        wanted = self.job.device.resident_threads // max(1, threads)
        part = ceil_power_of_two(max(_SHORTEST_PART * step, expected(self.length) // max(1, wanted)))
        sweep = _Teams if team > 1 else _Threads
        if wanted <= _BUSY_SHARE or 2 * part > expected(self.length) or not is_associative(self.op):
            return [sweep(self, team, lanes, None).scan()]

        parts = ceiling(self.length, part)
        extents = (self.lines, parts) if team > 1 else (parts, self.lines)
        carried = self.op.operands[-self.op.attributes["num_carries"] :]
        totals, starts = (
            tuple(
                self.job.names.buffer(name, arithmetic_type(each.array.element), *map(expr_of, extents))
                for each in carried
            )
            for name in ("part_totals", "part_carries")
        )

        def reader(buffers: Sequence[ir.Buffer]) -> Callable[[Elements, Sequence[_Place]], Operands]:
            return lambda e, places: tuple(memory.read_input(e.b, each, points(places)) for each in buffers)

        def writer(buffers: Sequence[ir.Buffer]) -> Callable[[Elements, Sequence[_Place], Operands], None]:
            def write(e: Elements, places: Sequence[_Place], values: Operands) -> None:
                for buffer, value in zip(buffers, values, strict=True):
                    memory.write(e.b, buffer, points(places), value)

            return write

        def points(places: Sequence[_Place]) -> list[Point]:
            return [place if team > 1 else place[::-1] for place in places]

        of_totals = _Scan(
            self.job, self.lines, parts, None if team > 1 else self.lines,
            reader(totals), self.start, writer(starts), lambda *_: None, starts, is_of_totals=True,
        )  # fmt: skip
        return [
            sweep(replace(self, write=writer(totals), fills=totals), team, lanes, part).total(),
            *of_totals.kernels(),
            sweep(replace(self, start=reader(starts)), team, lanes, part).scan(),
        ]

    def step(self, e: Elements, terms: Operands, carries: Operands) -> tuple[Operands, Operands]:
        """The outputs at one place, and the next carries."""
        made = e.apply(self.op.attributes["to_apply"], terms + carries)
        first_carry = len(made) - len(carries)
        following = tuple(widened(e.b, each) for each in made[first_carry:])
        return carries if self.is_of_totals else made[:first_carry], following

    def _team_and_lanes(self) -> tuple[int, int]:
        widest = widest_streamed(self.job, self.lines * self.length) if not self.is_of_totals else 1
        if self.neighbours is not None:
            return 1, memory.dividing_lanes(self.neighbours, widest)
        if not is_associative(self.op) or expected(self.length) < _SHORTEST_TEAM_LINE:
            return 1, 1
        lanes = memory.dividing_lanes(self.length, widest)
        return min(ir.WARP, max(2, ceil_power_of_two(expected(self.length) // lanes))), lanes


@dataclass(frozen=True)
class _Sweep:
    """One kernel over all lines, or over all their parts of length `part`."""

    s: _Scan
    team: int
    lanes: int
    part: int | None

    @property
    def parts(self) -> Expr:
        return expr_of(ceiling(self.s.length, self.part) if self.part else 1)

    @property
    def length(self) -> Expr:
        return expr_of(self.s.length)

    def joined(self, e: Elements, earlier: Operands, later: Operands) -> Operands:
        return self.s.step(e, later, earlier)[1]

    def finished(self, e: Elements, name: str, how: str) -> ir.Kernel:
        reason = how + f", in parts of {self.part}" * bool(self.part)
        return e.b.finish(name, fills=self.s.fills, schedule="scan", reason=reason)


class _Threads(_Sweep):
    """A thread walks `lanes` neighbouring lines."""

    def scan(self) -> ir.Kernel:
        b, e = start_flat(self.s.job, self._vectors * self.parts)
        with each_item(b, self._vectors * self.parts) as item:
            lines, part = self._own(item)
            first = part * (self.part or 0)

            def advance(turn: Expr, carries: Operands) -> Operands:
                places = [(line, first + turn) for line in lines]
                outputs, carries = self.s.step(e, self.s.terms(e, places), carries)
                self.s.write(e, places, outputs)
                return carries

            start = [widened(b, each) for each in self.s.start(e, [(line, part) for line in lines])]
            count = minimum(self.length - first, self.part) if self.part else self.length
            carries = b.fold(count, "position", start, advance, self.lanes, _UNROLL)
            with b.when(at_most(self.parts - 1, part)):
                self.s.finish(e, lines, carries)
        return self.finished(e, "scan", f"a thread walks each {self.lanes} lines")

    def total(self) -> ir.Kernel:
        """The last part may be short. It repeats its last term, since its total is never used."""
        size = self.part
        assert size is not None
        b, e = start_flat(self.s.job, self._vectors * self.parts)
        with each_item(b, self._vectors * self.parts) as item:
            lines, part = self._own(item)

            def terms(turn: Expr) -> Operands:
                position = b.simplify(minimum(part * size + turn, self.length - 1))
                return tuple(widened(b, x) for x in self.s.terms(e, [(line, position) for line in lines]))

            def add(turn: Expr, totals: Operands) -> Operands:
                return self.joined(e, totals, terms(turn + 1))

            totals = b.fold(size - 1, "position", terms(ZERO), add, self.lanes, _UNROLL)
            self.s.write(e, [(line, part) for line in lines], totals)
        return self.finished(e, "scan_totals", f"a thread totals each {self.lanes} lines")

    @property
    def _vectors(self) -> Expr:
        return expr_of(self.s.lines // self.lanes)

    def _own(self, item: Expr) -> tuple[list[Expr], Expr]:
        vector, part = (item % self._vectors, item // self._vectors) if self.part else (item, ZERO)
        return [vector * self.lanes + lane for lane in range(self.lanes)], part


class _Teams(_Sweep):
    """A team takes a stretch of `lanes` elements a thread. Threads past the end of a line, or past the last
    line, repeat the last ones so that they reach every shuffle, and write nothing."""

    def scan(self) -> ir.Kernel:
        e, unit, line, part = self._start()
        b, member = e.b, e.b.thread % self.team
        exists, last = below(unit, self._units), self.length // self.lanes - 1

        def advance(turn: Expr, carries: Operands) -> Operands:
            for vector, terms in self._stretches(e, line, part, turn):
                through = self._through(e, terms)
                earlier = self.joined(e, carries, tuple(b.shuffle("up", each, 1) for each in through))
                is_first = b.compare("EQ", b.from_index(member, ir.THREAD.type), 0)
                own = tuple(b.select(is_first, *pair) for pair in zip(carries, earlier, strict=True))
                outputs = []
                for term in terms:
                    made, own = self.s.step(e, term, own)
                    outputs.append(made)
                with b.when(exists, at_most(vector, last)):
                    real = unit // self.parts
                    places = [(real, vector * self.lanes + lane) for lane in range(self.lanes)]
                    self.s.write(e, places, tuple(b.pack(parts) for parts in zip(*outputs, strict=True)))
                    with b.when(at_most(last, vector)):
                        self.s.finish(e, [real], own)
                carries = self._from_last(e, own)
            return carries

        start = [widened(b, each) for each in self.s.start(e, [(line, part)])]
        b.fold(self._turns, "turn", start, advance)
        return self.finished(
            e, "scan", f"{self.team} threads take each line, {self.lanes} elements at a time"
        )

    def total(self) -> ir.Kernel:
        e, unit, line, part = self._start()
        b = e.b

        def totals_of(turn: Expr) -> Operands:
            """Only the team's first thread has them in order."""
            each = (
                blocks.reduce_warp(b, self._own_total(e, terms), self.team, join)
                for _, terms in self._stretches(e, line, part, turn)
            )
            return reduce(join, each)

        def join(earlier: Operands, later: Operands) -> Operands:
            return self.joined(e, earlier, later)

        totals = b.fold(
            self._turns - 1, "turn", totals_of(ZERO), lambda k, sums: join(sums, totals_of(k + 1))
        )
        with b.when(below(unit, self._units), at_most(b.thread % self.team, 0)):
            self.s.write(e, [(unit // self.parts, unit % self.parts)], totals)
        return self.finished(e, "scan_totals", f"{self.team} threads total each line")

    @property
    def _units(self) -> Expr:
        return expr_of(self.s.lines) * self.parts

    @property
    def _batch(self) -> int:
        return min(_STRETCHES_IN_FLIGHT, -(-expected(self.s.length) // (self.team * self.lanes)))

    @property
    def _turns(self) -> Expr:
        return ceildiv(self.part or self.length, self._batch * self.team * self.lanes)

    def _start(self) -> tuple[Elements, Expr, Expr, Expr]:
        """The kernel, the team's number, and its line and part."""
        b, e = self.s.job.start(ceildiv(self._units, THREADS // self.team))
        unit = b.step(b.block * (THREADS // self.team) + b.thread // self.team, "unit")
        clamped = b.simplify(minimum(unit, self._units - 1))
        return e, unit, b.simplify(clamped // self.parts), b.simplify(unit % self.parts)

    def _stretches(
        self, e: Elements, line: Expr, part: Expr, turn: Expr
    ) -> list[tuple[Expr, list[Operands]]]:
        """For each stretch of a turn, the number of the thread's vector and each lane's terms."""
        b, found = e.b, []
        for k in range(self._batch):
            within = (turn * self._batch + k) * self.team + b.thread % self.team
            vector = b.simplify(part * ((self.part or 0) // self.lanes) + within)
            first = b.simplify(minimum(vector, self.length // self.lanes - 1)) * self.lanes
            terms = self.s.terms(e, [(line, first + lane) for lane in range(self.lanes)])
            found.append((vector, list(zip(*(split(widened(b, x), self.lanes) for x in terms), strict=True))))
        return found

    def _own_total(self, e: Elements, terms: Sequence[Operands]) -> Operands:
        return reduce(lambda earlier, later: self.joined(e, earlier, later), terms)

    def _through(self, e: Elements, terms: Sequence[Operands]) -> Operands:
        """The total of a stretch up to the thread's last term."""
        return blocks.scan_warp(
            e.b, self._own_total(e, terms), self.team, lambda earlier, later: self.joined(e, earlier, later)
        )

    def _from_last(self, e: Elements, values: Operands) -> Operands:
        last = e.b.thread % ir.WARP // self.team * self.team + self.team - 1
        return tuple(e.b.shuffle("index", value, last) for value in values)
