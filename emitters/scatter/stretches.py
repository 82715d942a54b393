"""Totals a scatter's sorted entries by row, with the same work for every thread whatever the rows' lengths.

The positions are cut into equal *stretches*, and a team walks each. A row that begins and ends inside one is
written at once. Any other row is left in pieces: the *tail* of the stretch where it begins, and the *head* of
each later one up to that where it ends. A head may have no entries.

So that a hot row's heads are not added up by one thread, aligned groups of them are totalled first, and
groups of those totals likewise. A row then takes what is left at its two ends from each level.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from inbounds.analysis.access_cost import SECTOR_BYTES
from inbounds.analysis.hlo.sizes import expected, expr_of, largest
from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import KernelBuilder, Operands, at_most, below, between, split
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.scatter.in_order import InOrder, Reading
from inbounds.emitters.scatter.target import RowWriter
from inbounds.emitters.scatter.teams import Teams, TeamShape
from inbounds.emitters.schedules.grid import each_item, start_flat
from inbounds.emitters.schedules.job import floor_power_of_two
from inbounds.indexing.expr import Expr, as_expr, ceildiv, maximum, minimum

# A longer stretch leaves fewer pieces, but fewer teams to fill the GPU.
_SHORTEST_STRETCH, _LONGEST_STRETCH = 32, 512
_SHORTEST_STRETCH_IN_STRIPS = 128  # rows then come from the cache, so writing pieces is a larger share
_LONGEST_SORTED_STRETCH = 256  # teams that read in order gain from being close together in memory
# The fewest threads that walk, as a share of those that the GPU holds. Each has many loads in flight, so few
# keep memory busy. A strip needs more, since two share the cache while one ends and the next begins.
_LEAST_OCCUPANCY, _LEAST_OCCUPANCY_PER_STRIP = 0.15, 0.8
_STRETCH_OF_SHORT_ROWS = 16  # so that the loads of a warp lie close together
_GROUP_BITS = 4  # a level has one total for each 2**4 items of the level below
_GROUP = 1 << _GROUP_BITS
_LONGEST_TOP_LEVEL = 256  # a level costs a launch, and a longer top one makes a hot row wait
_MOST_IN_FLIGHT, _LANES_IN_FLIGHT = 8, 32  # entries or pieces whose loads a thread has issued, and their size
# Threads of a team read the indices of several batches together, and so wait for indices less often.
_MOST_SHARERS, _ENTRIES_PER_SHARER = 8, 4
_RESIDENT_BLOCKS = 4  # or one fewer, if the most entries are in flight and need the registers
_READINGS_FOR_STRIPS = 3  # of the whole table; with fewer, the cache saves less than rereading indices costs
_NARROWEST_STRIP = 128  # bytes; a narrower one would use only part of each cache line

# The two words of a row's span: the stretch where it begins, and one more than that where it ends. The second
# is 0 for a row with no entries, and the largest number for one that is written already.
_FIRST, _STOP = as_expr(0), as_expr(1)
_TRUE, _FALSE = (ir.Constant(ElementType.PRED, value) for value in (True, False))


def length(s: Scatter) -> int:
    """Of a stretch."""
    if s.expected_columns * s.outputs[0].type.bytes < SECTOR_BYTES:
        return _STRETCH_OF_SHORT_ROWS
    count = strips(s)
    threads = int(
        s.job.device.resident_threads * (_LEAST_OCCUPANCY if count == 1 else _LEAST_OCCUPANCY_PER_STRIP)
    )
    filling_the_gpu = floor_power_of_two(
        s.expected_entries * expected(s.columns // s.lanes) // count // threads
    )
    longest = _LONGEST_SORTED_STRETCH if s.is_sorted else _LONGEST_STRETCH
    shortest = _SHORTEST_STRETCH if count == 1 else _SHORTEST_STRETCH_IN_STRIPS
    return max(shortest, min(longest, filling_the_gpu))


def levels(s: Scatter) -> int:
    """How many times groups are totalled before even a row that has every entry has few pieces."""
    heads, count = s.expected_entries // length(s), 0
    while not s.is_unique and heads > _LONGEST_TOP_LEVEL * _GROUP**count:
        count += 1
    return count


def strips(s: Scatter) -> int:
    """Where the updates are rows gathered from a table that the cache cannot hold, but that is read several
    times over, the number of strips of columns at which one strip of it fits."""
    read = s.expected_entries * s.expected_columns
    tables = (each for each in s.tables if read >= _READINGS_FOR_STRIPS * each.expected_size)
    table = max(tables, key=lambda each: each.expected_size, default=None)
    if not table or not isinstance(s.columns, int) or table.extents[-1:] != s.window[-1:]:
        return 1
    count, table_bytes = 1, largest(table.count) * table.element.bytes
    while (
        table_bytes > count * s.job.device.l2_bytes // 2
        and s.columns % (2 * count * s.lanes) == 0
        and s.columns * table.element.bytes >= 2 * count * _NARROWEST_STRIP
    ):
        count *= 2
    return count


class Stretches:
    """If every row is to be written, the walk notes each one's span for the kernel that does that."""

    def __init__(self, order: InOrder, writer: RowWriter, *, notes_spans: bool) -> None:
        s = order.s
        assert s.monoid is not None
        self.s, self.monoid, self.order, self.writer = s, s.monoid, order, writer
        self.length = length(s)
        self.count = s.entries // self.length + 1  # the position past the last entry ends the last row

        def pieces(name: str, count: Expr) -> ir.Buffer:
            return s.job.names.buffer(name, self.monoid.type, count, expr_of(s.columns))

        self._tails = pieces("tails", self.count)
        self._levels = [pieces("heads", ceildiv(self.count, _GROUP**k)) for k in range(levels(s) + 1)]
        self._spans = s.job.names.buffer("spans", s.counter, s.rows, 2) if notes_spans else None
        self._written = ir.Constant(s.counter, s.counter.limits[1])

    def kernels(self) -> list[ir.Kernel]:
        """After these, the rows that are left in pieces can be totalled."""
        clearing = [self._clear(self._spans)] if self._spans else []
        return [*clearing, self._walk(), *map(self._total_groups, range(1, len(self._levels)))]

    def span(self, b: KernelBuilder, row: Expr) -> tuple[ir.Operand, ir.Operand, ir.Operand]:
        """The two words of a row's span, and whether the row is yet to be written."""
        assert self._spans is not None
        first, stop = split(memory.read(b, self._spans, [(row, _FIRST), (row, _STOP)]), 2)
        return first, stop, b.compare("NE", stop, self._written)

    def row_before(self, e: Elements, stretch: Expr) -> ir.Operand:
        """The key just before a stretch, which is the row that its head belongs to."""
        s, b = self.s, e.b
        position = stretch * self.length - 1
        key = self.order.key(
            e, b.step(minimum(maximum(position, 0), s.entries - 1), "position", s.entries - 1)
        )
        return b.choose(
            between(0, position, s.entries - 1), lambda: [key], lambda: [b.from_index(s.rows, s.counter)]
        )[0]

    def total(
        self, b: KernelBuilder, first: ir.Operand, stop: ir.Operand, columns: Sequence[Expr]
    ) -> ir.Operand:
        """Of the pieces of a row with this span."""
        tail = self._piece(b, self._tails, first, columns)
        begin = b.compute("minimum", b.arithmetic("add", first, 1), stop, name="begin")
        return self._add_heads(b, 0, begin, stop, tail, columns)

    # The walk

    def _clear(self, spans: ir.Buffer) -> ir.Kernel:
        b, _ = start_flat(self.s.job, self.s.rows)
        with each_item(b, self.s.rows, "row") as row:
            memory.write(b, spans, [(row, _FIRST), (row, _STOP)], ir.Constant(spans.type, 0))
        return b.finish("scatter_clear", fills=(spans,), schedule="grouped", reason="no row has a span yet")

    def _walk(self) -> ir.Kernel:
        s, count = self.s, strips(self.s)
        shape = TeamShape.narrow(s, count)
        teams = Teams(s, shape, self.count)
        most_sharers = min(_MOST_SHARERS, self.length // _ENTRIES_PER_SHARER)
        resident = _RESIDENT_BLOCKS - (_in_flight(s.lanes) == _MOST_IN_FLIGHT)
        with teams.b.when(teams.block_has_units):
            self._walk_one(teams, memory.dividing_lanes(shape.threads, most_sharers))
        reason = f"{shape.threads} threads walk each {self.length} entries"
        reason += f", in {count} strips" if count > 1 else ""
        return teams.b.finish("scatter_walk", resident_blocks=resident, schedule="grouped", reason=reason)

    def _walk_one(self, teams: Teams, sharers: int) -> None:
        """Spare teams walk too, past the last entry, so that whole warps reach each shuffle."""
        s, b, e, monoid, columns = self.s, teams.b, teams.e, self.monoid, teams.columns
        stretch, lanes = b.step(teams.unit, "stretch"), len(columns)
        exists = below(stretch, self.count)
        batch, number = _in_flight(lanes), b.from_index(stretch, s.counter)
        at_once = max(batch, sharers * min(batch, _ENTRIES_PER_SHARER))
        assert self.length % at_once == at_once % batch == 0, "a stretch is whole readings of whole batches"
        widths = 1, lanes, 1  # of the state: a key, its total, and whether that is the head
        keys, updates = b.local("keys", s.counter, batch), b.local("updates", monoid.type, batch, lanes)
        own = [(stretch, column) for column in columns]

        def note(row: Expr, word: Expr, value: ir.Operand) -> None:
            if self._spans:
                with b.when(teams.is_leader):
                    memory.write(b, self._spans, [(row, word)], value, relaxed=True)

        def end_run(position: Expr, key: ir.Operand, total: ir.Operand, is_head: ir.Operand) -> None:
            def write_row() -> None:
                self.order.assume_one_run(b, row, position)
                self.writer.update(e, row, columns, partial(monoid.combine, b, right=(total,)))

            with b.when(exists), s.row_of(b, key) as row:
                b.choose(is_head, lambda: memory.write(b, self._levels[0], own, total), write_row)
                note(row, _STOP, b.select(is_head, b.arithmetic("add", number, 1), self._written))

        def add_entry(first: Expr, k: Expr, state: Operands) -> Operands:
            current, total, is_head = state
            key = memory.read(b, keys, [(k,)])
            changed = b.compare("NE", key, current)
            with b.when_set(changed):
                end_run(first + k, current, total, is_head)
            update = memory.read(b, updates, [(k, as_expr(lane)) for lane in range(lanes)])
            (total,) = monoid.combine(b, (b.select(changed, monoid.identity, total),), (update,))
            return key, total, b.select(changed, _FALSE, is_head)

        def add_batch(reading: Reading, place: Expr, state: Operands) -> Operands:
            found = self.order.batch(e, reading, place, batch, columns)
            for k, (key, (update,)) in enumerate(zip(*found, strict=True)):
                memory.write(b, keys, [(as_expr(k),)], key)
                memory.write(b, updates, [(as_expr(k), as_expr(lane)) for lane in range(lanes)], update)
            first = reading.first + place * batch
            return b.fold(batch, "k", state, partial(add_entry, first), widths, unroll=batch)

        def add_reading(iteration: Expr, state: Operands) -> Operands:
            first = b.step(stretch * (self.length // at_once) + iteration, "reading") * at_once
            reading = self.order.read(e, first, at_once, sharers)
            return b.fold(at_once // batch, "batch", state, partial(add_batch, reading), widths)

        def write_tail() -> None:
            memory.write(b, self._tails, own, total)
            note(row, _FIRST, number)

        start = self.row_before(e, stretch), monoid.identity, _TRUE
        with b.when_set(self._has_rows(b, stretch, start[0])):
            key, total, is_head = b.fold(self.length // at_once, "iteration", start, add_reading, widths)
            with b.when(exists), s.row_of(b, key) as row:
                b.choose(is_head, lambda: memory.write(b, self._levels[0], own, total), write_tail)

    def _has_rows(self, b: KernelBuilder, stretch: Expr, key_before: ir.Operand) -> ir.Operand:
        """Whether any thread of the warp may meet a row. Our sort puts the dropped entries last."""
        if not self.order.records:
            return _TRUE
        own = b.compute("or", b.holds(below(stretch, 1)), b.compare("NE", key_before, self.s.rows))
        return b.compare("NE", b.vote("ballot", own), 0)

    # The pieces

    def _total_groups(self, level: int) -> ir.Kernel:
        s, target, heads = self.s, self._levels[level], _GROUP**level
        teams = Teams(s, TeamShape.narrow(s), target.shape[0])
        b = teams.b
        with teams.each_unit() as (group, columns), b.when(at_most((group + 1) * heads, self.count)):
            first, last = (self.row_before(teams.e, group * heads + k) for k in (0, heads - 1))
            with b.when_set(b.compute("and", b.compare("EQ", first, last), b.compare("NE", last, s.rows))):
                start, count = b.from_index(group * _GROUP, s.counter), ir.Constant(s.counter, _GROUP)
                place = partial(b.compute, "add", start)
                total = self._add(b, self._levels[level - 1], count, place, self.monoid.identity, columns)
                memory.write(b, target, [(group, column) for column in columns], total)
        return b.finish(
            "scatter_groups", schedule="grouped", reason=f"it totals each {heads} heads of one row"
        )

    def _add_heads(
        self, b: KernelBuilder, level: int, begin: ir.Operand, end: ir.Operand, total: ir.Operand,
        columns: Sequence[Expr],
    ) -> ir.Operand:  # fmt: skip
        """Adds the items of a level from `begin` to `end`, and takes whole groups from the level above."""
        items, count = self._levels[level], b.compute("subtract", end, begin, name="count")
        if items is self._levels[-1]:
            return self._add(b, items, count, partial(b.compute, "add", begin), total, columns)
        first = b.arithmetic(
            "shift-right-logical", b.arithmetic("add", begin, _GROUP - 1), _GROUP_BITS, "first"
        )
        stop = b.compute("maximum", first, b.arithmetic("shift-right-logical", end, _GROUP_BITS), name="stop")
        skipped = b.arithmetic("shift-left", b.compute("subtract", stop, first), _GROUP_BITS, "skipped")
        gap = b.arithmetic("shift-left", first, _GROUP_BITS, "gap")

        def place(k: ir.Operand) -> ir.Operand:
            at = b.compute("add", begin, k)
            return b.compute("add", at, b.select(b.compare("GE", at, gap), skipped, 0))

        total = self._add(b, items, b.compute("subtract", count, skipped), place, total, columns)
        above = partial(self._add_heads, b, level + 1, first, stop, total, columns)
        return b.choose(b.compare("NE", first, stop), lambda: [above()], lambda: [total])[0]

    def _add(
        self, b: KernelBuilder, items: ir.Buffer, count: ir.Operand,
        place: Callable[[ir.Operand], ir.Operand], total: ir.Operand, columns: Sequence[Expr],
    ) -> ir.Operand:  # fmt: skip
        """Adds the items at `count` places. A batch is loaded whole, and its excess is masked."""
        batch = _in_flight(2 * len(columns))  # half as many as in the walk, since most rows have few pieces
        last = b.arithmetic("subtract", count, 1)

        def add_batch(iteration: Expr, totals: Operands) -> Operands:
            numbers = [b.from_index(iteration * batch + k, count.type) for k in range(batch)]
            loaded = [self._piece(b, items, place(b.compute("minimum", k, last)), columns) for k in numbers]
            for number, item in zip(numbers, loaded, strict=True):
                (more,) = self.monoid.combine(b, totals, (item,))
                totals = (b.select(b.compare("LT", number, count), more, *totals),)
            return totals

        iterations = ceildiv(b.clamped(count, items.shape[0], "count"), batch)
        return b.fold(iterations, "iteration", [total], add_batch, len(columns))[0]

    @staticmethod
    def _piece(b: KernelBuilder, pieces: ir.Buffer, place: ir.Operand, columns: Sequence[Expr]) -> ir.Operand:
        at = b.clamped(place, pieces.shape[0] - 1, "piece")
        return memory.read(b, pieces, [(at, column) for column in columns])


def _in_flight(lanes: int) -> int:
    return max(1, min(_MOST_IN_FLIGHT, _LANES_IN_FLIGHT // lanes))
