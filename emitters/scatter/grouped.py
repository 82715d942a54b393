"""Grouping by destination: entries are put in the order of their rows, and each row is written once. Nothing
is atomic, and the order of combining is fixed.

An associative combiner's entries are totalled by `walking`. Any other's are folded in one by one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from inbounds.analysis.hlo.sizes import expected
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import Operands, at_most, below
from inbounds.emitters.elements.arithmetic import widened
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter import walking
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.scatter.in_order import InOrder, with_order
from inbounds.emitters.scatter.pieces import Pieces
from inbounds.emitters.scatter.target import RowWriter
from inbounds.emitters.scatter.teams import Teams, TeamShape
from inbounds.emitters.schedules.grid import each_item, start_flat
from inbounds.emitters.schedules.job import floor_power_of_two
from inbounds.indexing.expr import ZERO, Expr, ceildiv, maximum

_MOST_ROWS_PER_TEAM = 8  # most rows need only a look at their span, and one load brings several spans
_NOTED = "the walk has written each row that it noted as written"


def kernels(s: Scatter) -> list[ir.Kernel]:
    if s.has_reshaped_users and not s.has_contiguous_rows:
        s = replace(s, epilogue={})  # a row would be no box in their arrays, so races could not be ruled out
    writer = RowWriter(s)

    def from_order(order: InOrder) -> list[ir.Kernel]:
        if s.associative:
            pieces = Pieces(order, has_spans=True)
            return [*walking.kernels(pieces, writer), _remaining_rows(pieces, writer)]
        if s.offsets:
            return [_fold_rows(order, None, writer)]
        offsets = s.job.names.buffer("offsets", s.counter, s.rows + 1)
        return [_find_offsets(order, offsets), _fold_rows(order, offsets, writer)]

    return [*writer.before, *with_order(s, from_order)]


def run_kernels(s: Scatter) -> list[ir.Kernel]:
    """Like `kernels`, but only the rows that have entries are read and written."""
    writer = RowWriter(s, every_row=False)

    def from_order(order: InOrder) -> list[ir.Kernel]:
        if not s.associative:
            return [_fold_runs(order, writer)]
        pieces = Pieces(order, has_spans=False)
        return [*walking.kernels(pieces, writer), _rows_in_pieces(pieces, writer)]

    return [*writer.before, *with_order(s, from_order)]


def _remaining_rows(pieces: Pieces, writer: RowWriter) -> ir.Kernel:
    """A team for each few rows. It skips a row only if the walk noted that it wrote it, so all are written
    even if a promise is broken."""
    s, combiner = pieces.s, pieces.combiner
    threads = s.expected_rows * expected(s.columns // s.lanes)
    count = min(_MOST_ROWS_PER_TEAM, floor_power_of_two(threads // s.job.device.resident_threads))
    teams = Teams(s, TeamShape.narrow(s), ceildiv(s.rows, count))
    b = teams.b
    with (
        teams.each_unit() as (unit, columns),
        b.loop(count, "k") as k,
        b.when(below(row := unit * count + k, s.rows)),
    ):
        first, stop, is_left = pieces.span(b, row)
        with b.when_set(is_left, stored_before=_NOTED):
            total = b.choose(
                b.compare("NE", stop, 0),
                lambda: pieces.total(b, first, stop, columns),
                lambda: combiner.identities,
            )
            writer.update(teams.e, row, columns, partial(combiner.combine, b, right=total))
    return b.finish("scatter_rows", fills=writer.fills, schedule="grouped", reason="it writes the other rows")


def _rows_in_pieces(pieces: Pieces, writer: RowWriter) -> ir.Kernel:
    """A team for each section but the last. If the section has a tail, the team writes that row."""
    s, order, length = pieces.s, pieces.order, pieces.length
    teams = Teams(s, TeamShape.narrow(s), pieces.sections)
    b, e = teams.b, teams.e
    with teams.each_unit() as (section, columns), b.when(at_most(section + 2, pieces.sections)):
        before, key = (pieces.row_before(e, at) for at in (section, section + 1))
        with b.when_set(b.compare("NE", before, key)), s.row_of(b, key) as row:
            last = b.arithmetic("shift-right-logical", _end_of_run(order, e, key), length.bit_length() - 1)
            total = pieces.total(b, b.from_index(section, s.counter), b.arithmetic("add", last, 1), columns)
            order.assume_one_run(b, row, section)
            writer.update(e, row, columns, partial(pieces.combiner.combine, b, right=total))
    return b.finish("scatter_runs", schedule="runs", reason="it writes the rows that the walk left in pieces")


def _find_offsets(order: InOrder, offsets: ir.Buffer) -> ir.Kernel:
    s = order.s
    b, e = start_flat(s.job, s.rows + 1)
    with each_item(b, s.rows + 1, "row") as row:
        memory.write(b, offsets, [(row,)], order.entries_before(e, b.from_index(row, s.counter)))
    return b.finish("scatter_offsets", fills=(offsets,), schedule="grouped", reason="it bisects the keys")


def _fold_rows(order: InOrder, offsets: ir.Buffer | None, writer: RowWriter) -> ir.Kernel:
    """A team for each row. Without a buffer of offsets, it takes those that came with the indices."""
    s = order.s
    teams = Teams(s, TeamShape.of(s), s.rows)
    b, e = teams.b, teams.e

    def offset(row: Expr) -> ir.Operand:
        if offsets:
            return memory.read(b, offsets, [(row,)])
        assert s.offsets is not None
        return b.convert(e.at(s.offsets, [(row,)]), s.counter)

    with teams.each_unit() as (row, columns):
        writer.update(e, row, columns, partial(_fold, order, e, offset(row), offset(row + 1), columns))
    return b.finish(
        "scatter_rows", fills=writer.fills, schedule="grouped", reason="it folds each row's entries"
    )


def _fold_runs(order: InOrder, writer: RowWriter) -> ir.Kernel:
    """A team for each entry. That of the first entry of a row takes the whole row."""
    s = order.s
    teams = Teams(s, TeamShape.of(s), s.entries)
    b, e = teams.b, teams.e
    with teams.each_unit() as (position, columns):
        before, key = (order.key(e, b.simplify(at)) for at in (maximum(position - 1, 0), position))
        begin = b.from_index(position, s.counter)
        is_first = b.compute("or", b.compare("EQ", begin, 0), b.compare("NE", before, key))
        with b.when_set(is_first), s.row_of(b, key) as row:
            order.assume_one_run(b, row, position)
            writer.update(
                e, row, columns, partial(_fold, order, e, begin, _end_of_run(order, e, key), columns)
            )
    return b.finish("scatter_runs", schedule="runs", reason="it folds the entries of each row that has any")


def _fold(
    order: InOrder, e: Elements, begin: ir.Operand, end: ir.Operand, columns: Sequence[Expr], old: Operands
) -> Operands:
    s, b = order.s, e.b

    def apply(k: Expr, current: Operands) -> Operands:
        position = b.clamped(b.arithmetic("add", begin, k), s.entries - 1, "position")
        return s.combine(e, current, *order.batch(e, order.read(e, position, 1), ZERO, 1, columns).updates)

    count = b.clamped(b.compute("subtract", b.compute("maximum", begin, end), begin), s.entries, "count")
    return b.fold(count, "k", [widened(b, each) for each in old], apply, len(columns))


def _end_of_run(order: InOrder, e: Elements, row: ir.Operand) -> ir.Operand:
    return order.entries_before(e, e.b.arithmetic("add", row, 1))
