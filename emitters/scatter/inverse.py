"""Grouping when at most one entry counts in each row, so that no sort is needed: one kernel notes the
last entry of every row, and another gathers it."""

from __future__ import annotations

from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import Operands
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.scatter.target import RowWriter
from inbounds.emitters.scatter.teams import Teams, TeamShape
from inbounds.emitters.schedules.grid import each_item, start_flat


def obstacle(s: Scatter) -> str | None:
    return None if s.is_unique or s.overwrites else "several updates may count in one row"


def kernels(s: Scatter) -> list[ir.Kernel]:
    latest = s.job.names.buffer("latest", s.counter, s.rows)  # one more than the entry; 0 for none
    writer = RowWriter(s)
    return [*writer.before, _clear(s, latest), _note(s, latest), _gather(s, latest, writer)]


def _clear(s: Scatter, latest: ir.Buffer) -> ir.Kernel:
    b, _ = start_flat(s.job, s.rows)
    with each_item(b, s.rows, "row") as row:
        memory.write(b, latest, [(row,)], ir.Constant(s.counter, 0))
    return b.finish("scatter_clear", fills=(latest,), schedule="inverse", reason="no row has an entry yet")


def _note(s: Scatter, latest: ir.Buffer) -> ir.Kernel:
    b, e = start_flat(s.job, s.entries)
    with each_item(b, s.entries) as item:
        entry = s.entries - 1 - item  # from the last, so that most duplicates only read
        with s.row_of(b, s.keys(e, [entry])) as row:
            access, noted = b.access(latest, (row,)), b.from_index(entry + 1, s.counter)
            b.add(
                ir.Store(access, noted, relaxed=True)
                if s.is_unique
                else ir.Atomic(None, "maximum", access, noted)
            )
    return b.finish("scatter_note", schedule="inverse", reason="the last entry of each row wins")


def _gather(s: Scatter, latest: ir.Buffer, writer: RowWriter) -> ir.Kernel:
    teams = Teams(s, TeamShape.of(s), s.rows)
    b, e = teams.b, teams.e
    with teams.each_unit() as (row, columns):
        noted = memory.read(b, latest, [(row,)])

        def applied(old: Operands) -> Operands:
            entry = b.clamped(b.arithmetic("subtract", noted, 1), s.entries - 1, "entry")
            return s.combine(e, old, s.update_values(e, [(entry, column) for column in columns]))

        writer.update(
            e,
            row,
            columns,
            lambda old: b.choose(b.compare("NE", noted, 0), lambda: applied(old), lambda: old),
        )
    return b.finish(
        "scatter_gather", fills=writer.fills, schedule="inverse", reason="each row is written once"
    )
