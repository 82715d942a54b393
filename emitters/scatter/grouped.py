"""Grouping by destination: entries are put in the order of their rows, and each row is gathered and
written once. Nothing is atomic, and the order of combining is fixed.

So that a hot row does not run alone, aligned stretches of the sorted entries that lie inside one row are
totalled first, in parallel, and stretches of those totals likewise. A row then takes what is left at its
two ends from each level. A combiner that is not associative folds its entries one by one instead.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from inbounds.analysis.hlo.module import Instruction, post_order
from inbounds.analysis.hlo.sizes import expected, expr_of, largest
from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import KernelBuilder, Operands
from inbounds.emitters.elements.arithmetic import widened
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter import sort
from inbounds.emitters.scatter.combiner import Monoid
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.scatter.target import RowWriter
from inbounds.emitters.scatter.teams import Teams, TeamShape
from inbounds.emitters.schedules.grid import each_item, start_flat
from inbounds.indexing.expr import Expr, as_expr, ceildiv, maximum, minimum

_STRETCH_PER_MEMBER = 16
_LONG_STRETCH_PER_MEMBER = 64  # writes fewer totals, but a hot row waits longer for its ends
_ENTRIES_FOR_LONG_STRETCHES = 1 << 22
_LONGEST_TOP_LEVEL = 8  # stretches
_LANES_IN_FLIGHT = 16
_READINGS_FOR_STRIPS = 3
# In bytes. Below this, reading a row's offsets and indices again costs more than the cache saves.
_NARROWEST_STRIP, _NARROWEST_STRIP_OF_LONG_ROWS = 256, 128
_LONG_ROW = 96  # entries
_ONE_RUN = "the keys are sorted, so the entries of a row are one run"
_MOST_CARRIED = 3  # arrays


def team_shape(s: Scatter) -> TeamShape:
    return TeamShape.of(s, s.expected_entries // s.expected_rows if s.monoid else 1, _strips(s))


def _strips(s: Scatter) -> int:
    """Where the updates are rows gathered from a table that the cache cannot hold, but that is read several
    times over, the number of strips of columns at which one strip of it fits."""
    tables = [
        node.operands[0].array for node in _fused(s) if node.opcode == "gather" and node not in s.job.inputs
    ]
    table = max(tables, key=lambda each: each.expected_size, default=None)
    if not table or not isinstance(s.columns, int) or table.extents[-1:] != s.window[-1:]:
        return 1
    if s.expected_entries * s.columns < _READINGS_FOR_STRIPS * table.expected_size:
        return 1
    is_long = s.expected_entries >= _LONG_ROW * s.expected_rows
    narrowest = _NARROWEST_STRIP_OF_LONG_ROWS if is_long else _NARROWEST_STRIP
    strips, table_bytes = 1, largest(table.count) * table.element.bytes
    while (
        table_bytes > strips * s.job.device.l2_bytes // 2
        and s.columns % (2 * strips * s.lanes) == 0
        and s.columns * table.element.bytes >= 2 * strips * narrowest
    ):
        strips *= 2
    return strips


def _fused(s: Scatter) -> tuple[Instruction, ...]:
    """What the updates are computed from, down to the inputs."""
    return post_order(s.updates, lambda node: () if node in s.job.inputs else node.operands)


def _stretch(s: Scatter, shape: TeamShape) -> int:
    is_long = s.expected_entries >= _ENTRIES_FOR_LONG_STRETCHES
    return (_LONG_STRETCH_PER_MEMBER if is_long else _STRETCH_PER_MEMBER) * shape.members


def levels(s: Scatter, shape: TeamShape) -> int:
    """How many times stretches are totalled before even a row that has every entry is short."""
    stretch, count = _stretch(s, shape), 0
    while s.monoid and not s.is_unique and s.expected_entries > _LONGEST_TOP_LEVEL * stretch ** (count + 1):
        count += 1
    return count


def _gather_inputs(s: Scatter) -> list[ir.Buffer]:
    """Where the updates are gathered rows, the inputs with one element per entry: their indices and weights.

    Read through the sorted order, each would be one more scattered load before a row's own could start.
    """
    inputs, fused = s.job.inputs, _fused(s)
    gathers = any(node.opcode == "gather" and node not in inputs for node in fused)
    if not gathers or s.taps > 1 or s.columns == 1:
        return []
    return list(dict.fromkeys(inputs[n] for n in fused if n in inputs and inputs[n].size is s.entries))[
        :_MOST_CARRIED
    ]


def kernels(s: Scatter) -> list[ir.Kernel]:
    writer, (grouping, before) = RowWriter(s), _grouped(s, team_shape(s))
    if s.offsets:
        return [*writer.before, *before, grouping.rows(None, writer)]
    offsets = s.job.names.buffer("offsets", s.counter, s.rows + 1)
    return [*writer.before, *before, grouping.find_offsets(offsets), grouping.rows(offsets, writer)]


def run_kernels(s: Scatter) -> list[ir.Kernel]:
    """Like `kernels`, but only the rows that have entries are read and written."""
    writer, (grouping, before) = RowWriter(s, every_row=False), _grouped(s, TeamShape.of(s))
    return [*writer.before, *before, grouping.runs(writer)]


def _grouped(s: Scatter, shape: TeamShape) -> tuple[_Grouping, list[ir.Kernel]]:
    """The entries in the order of their rows, and the kernels that sort them and total their stretches."""
    sorting, pairs, copies = ([], None, {}) if s.is_sorted else sort.sort(s, _gather_inputs(s))
    stretch, columns = _stretch(s, shape), expr_of(s.columns)
    totals = [
        s.job.names.buffer("stretch_totals", s.monoid.type, ceildiv(s.entries, stretch**level), columns)
        for level in range(1, levels(s, shape) + 1)
        if s.monoid
    ]
    grouping = _Grouping(s, pairs, shape, stretch, totals, copies)
    return grouping, [*sorting, *map(grouping.total_stretches, range(len(totals)))]


@dataclass(frozen=True)
class _Grouping:
    """Level 0 is the sorted entries, and level k + 1 is `totals[k]`. Positions come from memory, so each is
    clamped before it is used: a broken promise of sorted indices gives wrong sums, and no stray access."""

    s: Scatter
    pairs: ir.Buffer | None  # None if the indices are promised to be sorted
    shape: TeamShape
    stretch: int
    totals: list[ir.Buffer]
    copies: Mapping[ir.Buffer, ir.Buffer]  # of inputs, in the sorted order

    def find_offsets(self, offsets: ir.Buffer) -> ir.Kernel:
        """Finds by bisection how many entries come before each row."""
        s = self.s
        b, e = start_flat(s.job, s.rows + 1)
        with each_item(b, s.rows + 1, "row") as row:
            found = blocks.bisect(
                b, s.entries, s.counter, lambda at: self._precedes(b, self._key(e, at), row)
            )
            memory.write(b, offsets, [(row,)], found)
        return b.finish(
            "scatter_offsets", fills=(offsets,), schedule="grouped", reason="it bisects the sorted keys"
        )

    def total_stretches(self, level: int) -> ir.Kernel:
        s, target = self.s, self.totals[level]
        teams = Teams(s, self.shape, target.shape[0])
        b, span = teams.b, self.stretch ** (level + 1)
        first, last = teams.unit * span, minimum(teams.unit * span + span, s.entries) - 1
        keys = [self._key(teams.e, b.simplify(minimum(at, s.entries - 1))) for at in (first, last)]
        whole = b.compare("LE", b.from_index(first + span, s.counter), b.from_index(s.entries, s.counter))
        needed = b.compute("and", b.compute("and", whole, b.compare("EQ", *keys)), self._is_row(b, keys[0]))
        start = b.from_index(teams.unit * self.stretch, s.counter)
        count = b.select(needed, ir.Constant(s.counter, self.stretch), 0)
        total = self._add_up(teams, level, count, lambda k: b.compute("add", start, k), self._monoid.identity)
        total = self._across_members(b, total)
        with b.when_set(needed), teams.writer() as (unit, columns):
            memory.write(b, target, [(unit, column) for column in columns], total)
        return b.finish(
            "scatter_stretches", schedule="grouped", reason=f"it totals each {span} entries of one row"
        )

    def rows(self, offsets: ir.Buffer | None, writer: RowWriter) -> ir.Kernel:
        """A team for each row. Without a buffer of offsets, it takes those that came with the indices."""
        s = self.s
        teams = Teams(s, self.shape, s.rows)
        b, given = teams.b, s.offsets

        def offset(row: Expr) -> ir.Operand:
            if offsets:
                return memory.read(b, offsets, [(row,)])
            assert given is not None
            return b.convert(teams.e.at(given, [(row,)]), s.counter)

        begin, end = offset(teams.unit), offset(teams.unit + 1)
        updated = self._update(teams, begin, b.compute("maximum", begin, end, name="end"))
        with teams.writer() as (row, columns):
            writer.update(teams.e, row, columns, updated)
        reason = f"{self.shape.across} by {self.shape.members} threads gather each row"
        reason += f", in {self.shape.strips} strips" * (self.shape.strips > 1)
        return b.finish("scatter_rows", fills=writer.fills, schedule="grouped", reason=reason)

    def runs(self, writer: RowWriter) -> ir.Kernel:
        """A team for each entry. That of the first entry of a row takes the whole row."""
        s = self.s
        teams = Teams(s, self.shape, s.entries)
        b, e, position = teams.b, teams.e, teams.unit
        before, key, after = (
            self._key(e, b.simplify(at))
            for at in (maximum(position - 1, 0), position, minimum(position + 1, s.entries - 1))
        )
        begin = b.from_index(position, s.counter)
        is_first = b.compute("or", b.compare("EQ", begin, 0), b.compare("NE", before, key))

        def bisected() -> Operands:
            found = blocks.bisect(b, s.entries, s.counter, lambda at: b.compare("LE", self._key(e, at), key))
            return (b.compute("maximum", begin, found),)

        with b.when_set(b.compute("and", is_first, self._is_row(b, key))):
            (end,) = b.choose(b.compare("EQ", after, key), bisected, lambda: [b.arithmetic("add", begin, 1)])
            updated = self._update(teams, begin, end)
            with teams.writer() as (entry, columns), s.row_of(b, b.convert(key, s.counter)) as row:
                (corner,) = s.output_points(b, row, [as_expr(0)])
                extents = (1 if axis in s.row_axes else extent for axis, extent in enumerate(s.window))
                b.add(ir.Assume(_ONE_RUN, (entry,), corner, tuple(map(expr_of, extents))))
                writer.update(e, row, columns, updated)
        reason = f"{self.shape.across} threads gather each row that has entries"
        return b.finish("scatter_runs", schedule="runs", reason=reason)

    def _update(self, teams: Teams, begin: ir.Operand, end: ir.Operand) -> Callable[[Operands], Operands]:
        """What the entries from `begin` to `end` do to a row."""
        monoid, b = self.s.monoid, teams.b
        if not monoid:
            return partial(self._one_by_one, teams, begin, end)
        total = self._across_members(b, self._row_total(teams, 0, begin, end, monoid.identity))
        return partial(monoid.combine, b, right=(total,))

    @property
    def _monoid(self) -> Monoid:
        assert self.s.monoid is not None
        return self.s.monoid

    def _row_total(
        self, teams: Teams, level: int, begin: ir.Operand, end: ir.Operand, total: ir.Operand
    ) -> ir.Operand:
        """Adds the items of a level from `begin` to `end`, taking whole stretches from the level above."""
        b, count = teams.b, teams.b.compute("subtract", end, begin, name="count")
        if level == len(self.totals):
            return self._add_up(teams, level, count, lambda k: b.compute("add", begin, k), total)
        bits = self.stretch.bit_length() - 1
        first = b.arithmetic(
            "shift-right-logical", b.arithmetic("add", begin, self.stretch - 1), bits, "first"
        )
        stop = b.compute("maximum", first, b.arithmetic("shift-right-logical", end, bits), name="stop")
        skipped = b.arithmetic("shift-left", b.compute("subtract", stop, first), bits, "skipped")
        gap = b.arithmetic("shift-left", first, bits, "gap")

        def position(k: ir.Operand) -> ir.Operand:
            at = b.compute("add", begin, k)
            return b.compute("add", at, b.select(b.compare("GE", at, gap), skipped, 0))

        total = self._add_up(teams, level, b.compute("subtract", count, skipped), position, total)
        above = partial(self._row_total, teams, level + 1, first, stop, total)
        return b.choose(b.compare("NE", first, stop), lambda: [above()], lambda: [total])[0]

    def _add_up(
        self, teams: Teams, level: int, count: ir.Operand, position: Callable[[ir.Operand], ir.Operand],
        total: ir.Operand,
    ) -> ir.Operand:  # fmt: skip
        """Adds this member's share of `count` items. A batch is loaded whole, and its excess is masked."""
        b, monoid, members, lanes = teams.b, self._monoid, self.shape.members, len(teams.columns)
        batch = max(1, min(8, _LANES_IN_FLIGHT // lanes))
        last = b.arithmetic("subtract", count, 1)

        def add_batch(turn: Expr, totals: Operands) -> Operands:
            numbers = [
                b.from_index((turn * batch + k) * members + teams.member, count.type) for k in range(batch)
            ]
            items = [self._item(teams, level, position(b.compute("minimum", k, last)))[0] for k in numbers]
            for number, item in zip(numbers, items, strict=True):
                totals = (
                    b.select(b.compare("LT", number, count), *monoid.combine(b, totals, (item,)), *totals),
                )
            return totals

        turns = ceildiv(b.clamped(count, self.s.entries, "count"), batch * members)
        return b.fold(turns, "turn", [total], add_batch, lanes)[0]

    def _one_by_one(self, teams: Teams, begin: ir.Operand, end: ir.Operand, old: Operands) -> Operands:
        s, b = self.s, teams.b

        def apply(k: Expr, current: Operands) -> Operands:
            position = b.compute("add", begin, b.from_index(k, s.counter))
            return s.combine(teams.e, current, self._item(teams, 0, position))

        count = b.clamped(b.compute("subtract", end, begin), s.entries, "count")
        return b.fold(count, "k", [widened(b, each) for each in old], apply, len(teams.columns))

    def _across_members(self, b: KernelBuilder, total: ir.Operand) -> ir.Operand:
        shape = self.shape
        return blocks.reduce_warp(
            b, (total,), shape.members, partial(self._monoid.combine, b), expected(shape.spacing)
        )[0]

    def _item(self, teams: Teams, level: int, position: ir.Operand) -> Operands:
        s, b = self.s, teams.b
        if level:
            source = self.totals[level - 1]
            at = b.clamped(position, source.shape[0] - 1, "stretch")
            return (memory.read(b, source, [(at, column) for column in teams.columns]),)
        at = b.clamped(position, s.entries - 1, "position")
        entry = self._entry(b, at)
        for source, copy in self.copies.items():
            memory.hold(b, source, [entry], memory.read(b, copy, [(at,)]))
        return s.update_values(teams.e, [(entry, column) for column in teams.columns])

    def _entry(self, b: KernelBuilder, position: Expr) -> Expr:
        if not self.pairs:
            return position
        return b.clamped(memory.read(b, self.pairs, [(position, sort.ENTRY)]), self.s.entries - 1, "entry")

    def _key(self, e: Elements, position: Expr) -> ir.Operand:
        """The row at a position in the sorted order. Of sorted indices it is the index itself, which may be
        outside on either side."""
        if self.pairs:
            return memory.read(e.b, self.pairs, [(position, sort.KEY)])
        (start,) = self.s.starts(e, [position]).values()
        fits = self.s.most_rows <= start.type.limits[1]
        return start if fits else e.b.convert(start, ElementType.S64)

    def _precedes(self, b: KernelBuilder, key: ir.Operand, row: Expr) -> ir.Operand:
        return b.compare("LT", key, b.from_index(row, key.type))

    def _is_row(self, b: KernelBuilder, key: ir.Operand) -> ir.Operand:
        return b.compute("and", b.compare("GE", key, 0), b.compare("LT", key, self.s.rows))
