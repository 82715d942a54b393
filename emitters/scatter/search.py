"""For a few entries: the thread of each output element looks through them all, in order. It is one launch."""

from __future__ import annotations

from inbounds.analysis.kernel import ir
from inbounds.emitters.builder import Operands
from inbounds.emitters.elements.arithmetic import widened
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.scatter.target import RowWriter
from inbounds.emitters.scatter.teams import Teams, TeamShape
from inbounds.indexing.expr import Expr


def kernels(s: Scatter) -> list[ir.Kernel]:
    writer, teams = RowWriter(s), Teams(s, TeamShape.of(s), s.rows)
    b, e = teams.b, teams.e
    with teams.each_unit() as (row, columns):
        wanted = b.from_index(row, s.counter)

        def visit(entry: Expr, current: Operands) -> Operands:
            def applied() -> Operands:
                return s.combine(e, current, s.update_values(e, [(entry, column) for column in columns]))

            return b.choose(b.compare("EQ", s.keys(e, [entry]), wanted), applied, lambda: current)

        def updated(old: Operands) -> Operands:
            held = old if s.overwrites else [widened(b, each) for each in old]
            return b.fold(s.entries, "entry", held, visit, len(columns))

        writer.update(e, row, columns, updated)
    return [
        *writer.before,
        b.finish("scatter_search", fills=writer.fills, schedule="search", reason="there are few entries"),
    ]
