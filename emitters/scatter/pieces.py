"""The pieces of the rows that do not lie inside one section of a scatter's sorted entries.

Such a row is the *tail* of the section where it begins, and the *head* of each later one up to that where it
ends. A head may have no entries.

So that a hot row's heads are not added up by one thread, aligned groups of them are totalled first, and
groups of those totals likewise. A row then takes what is left at its two ends from each level.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from inbounds.analysis.hlo.sizes import expr_of
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import KernelBuilder, Operands, at_most, split
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter import stretches
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.scatter.in_order import InOrder
from inbounds.emitters.scatter.teams import Teams, TeamShape
from inbounds.emitters.schedules.grid import each_item, start_flat
from inbounds.indexing.expr import Expr, as_expr, ceildiv

_GROUP_BITS = 4  # a level has one total for each 2**4 items of the level below
_GROUP = 1 << _GROUP_BITS
_LONGEST_TOP_LEVEL = 256  # a level costs a launch, and a longer top one makes a hot row wait

# The two words of a row's span: the section where it begins, and one more than that where it ends. The second
# is 0 for a row with no entries, and the largest number for one that is written already.
_FIRST, _STOP = as_expr(0), as_expr(1)

_Tables = Sequence[ir.Buffer]  # one for each of the scatter's operands


def levels(s: Scatter) -> int:
    """How many times groups are totalled before even a row that has every entry has few pieces."""
    heads, count = s.expected_entries // stretches.section_length(s), 0
    while not s.is_unique and heads > _LONGEST_TOP_LEVEL * _GROUP**count:
        count += 1
    return count


class Pieces:
    """If every row is to be written, the walk notes each one's span for the kernel that does that."""

    def __init__(self, order: InOrder, *, has_spans: bool) -> None:
        s = order.s
        assert s.associative is not None
        self.s, self.combiner, self.order = s, s.associative, order
        self.length = stretches.section_length(s)
        self.sections = s.entries // self.length + 1  # the position past the last entry ends the last row

        def pieces(name: str, count: Expr) -> _Tables:
            types = (each.type for each in self.combiner.identities)
            return [s.job.names.buffer(name, element, count, expr_of(s.columns)) for element in types]

        self._tails = pieces("tails", self.sections)
        self._levels = [pieces("heads", ceildiv(self.sections, _GROUP**k)) for k in range(levels(s) + 1)]
        self._spans = s.job.names.buffer("spans", s.counter, s.rows, 2) if has_spans else None
        self._written = ir.Constant(s.counter, s.counter.limits[1])

    def around(self, walk: ir.Kernel) -> list[ir.Kernel]:
        """The walk, with the kernels before and after it. Then the rows in pieces can be totalled."""
        clearing = [self._clear(self._spans)] if self._spans else []
        return [*clearing, walk, *map(self._total_groups, range(1, len(self._levels)))]

    def row_before(self, e: Elements, section: Expr) -> ir.Operand:
        """The row that a section's head belongs to."""
        return self.order.key_before(e, section * self.length)

    # For the walk

    def leave_head(self, teams: Teams, section: Expr, total: Operands) -> None:
        """The keys decide which team of the section does this, so the store is relaxed."""
        points = [(section, column) for column in teams.columns]
        memory.write_each(teams.b, self._levels[0], points, total, relaxed=True)

    def leave_tail(self, teams: Teams, section: Expr, row: Expr, total: Operands) -> None:
        memory.write_each(teams.b, self._tails, [(section, column) for column in teams.columns], total)
        self._note(teams, row, _FIRST, teams.b.from_index(section, self.s.counter))

    def note_end(self, teams: Teams, section: Expr, row: Expr) -> None:
        self._note(teams, row, _STOP, teams.b.from_index(section + 1, self.s.counter))

    def note_written(self, teams: Teams, row: Expr) -> None:
        self._note(teams, row, _STOP, self._written)

    def _note(self, teams: Teams, row: Expr, word: Expr, value: ir.Operand) -> None:
        if self._spans:
            with teams.b.when(teams.is_leader):
                memory.write(teams.b, self._spans, [(row, word)], value, relaxed=True)

    def _clear(self, spans: ir.Buffer) -> ir.Kernel:
        b, _ = start_flat(self.s.job, self.s.rows)
        with each_item(b, self.s.rows, "row") as row:
            memory.write(b, spans, [(row, _FIRST), (row, _STOP)], ir.Constant(spans.type, 0))
        return b.finish("scatter_clear", fills=(spans,), schedule="grouped", reason="no row has a span yet")

    # After the walk

    def span(self, b: KernelBuilder, row: Expr) -> tuple[ir.Operand, ir.Operand, ir.Operand]:
        """The two words of a row's span, and whether the row is yet to be written."""
        assert self._spans is not None
        first, stop = split(memory.read(b, self._spans, [(row, _FIRST), (row, _STOP)]), 2)
        return first, stop, b.compare("NE", stop, self._written)

    def total(
        self, b: KernelBuilder, first: ir.Operand, stop: ir.Operand, columns: Sequence[Expr]
    ) -> Operands:
        """Of the pieces of a row with this span."""
        tail = self._piece(b, self._tails, first, columns)
        begin = b.compute("minimum", b.arithmetic("add", first, 1), stop, name="begin")
        return self._add_heads(b, 0, begin, stop, tail, columns)

    def _total_groups(self, level: int) -> ir.Kernel:
        s, target, heads = self.s, self._levels[level], _GROUP**level
        teams = Teams(s, TeamShape.narrow(s), target[0].shape[0])
        b = teams.b
        with teams.each_unit() as (group, columns), b.when(at_most((group + 1) * heads, self.sections)):
            first, last = (self.row_before(teams.e, group * heads + k) for k in (0, heads - 1))
            with b.when_set(b.compute("and", b.compare("EQ", first, last), b.compare("NE", last, s.rows))):
                start, count = b.from_index(group * _GROUP, s.counter), ir.Constant(s.counter, _GROUP)
                place = partial(b.compute, "add", start)
                total = self._add(b, self._levels[level - 1], count, place, self.combiner.identities, columns)
                memory.write_each(b, target, [(group, column) for column in columns], total)
        return b.finish(
            "scatter_groups", schedule="grouped", reason=f"it totals each {heads} heads of one row"
        )

    def _add_heads(
        self, b: KernelBuilder, level: int, begin: ir.Operand, end: ir.Operand, total: Operands,
        columns: Sequence[Expr],
    ) -> Operands:  # fmt: skip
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
        return b.choose(b.compare("NE", first, stop), above, lambda: total)

    def _add(
        self, b: KernelBuilder, items: _Tables, count: ir.Operand,
        place: Callable[[ir.Operand], ir.Operand], total: Operands, columns: Sequence[Expr],
    ) -> Operands:  # fmt: skip
        """Adds the items at `count` places. A batch is loaded whole, and its excess is masked."""
        batch = stretches.in_flight(2 * len(columns))  # half the walk's, since most rows have few pieces
        last = b.arithmetic("subtract", count, 1)

        def add_batch(iteration: Expr, totals: Operands) -> Operands:
            numbers = [b.from_index(iteration * batch + k, count.type) for k in range(batch)]
            loaded = [self._piece(b, items, place(b.compute("minimum", k, last)), columns) for k in numbers]
            for number, item in zip(numbers, loaded, strict=True):
                more = self.combiner.combine(b, totals, item)
                totals = b.select_each(b.compare("LT", number, count), more, totals)
            return totals

        iterations = ceildiv(b.clamped(count, items[0].shape[0], "count"), batch)
        return b.fold(iterations, "iteration", total, add_batch, len(columns))

    @staticmethod
    def _piece(b: KernelBuilder, pieces: _Tables, place: ir.Operand, columns: Sequence[Expr]) -> Operands:
        at = b.clamped(place, pieces[0].shape[0] - 1, "piece")
        return memory.read_each(b, pieces, [(at, column) for column in columns])
