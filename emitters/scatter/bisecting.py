"""For a small sorted scatter, in one launch: a block owns a few rows, and bisects for their entries.

Its teams walk equal parts of those, so a long row takes no longer than many short ones. The order of
combining is fixed.
"""

from __future__ import annotations

from functools import partial

from inbounds.analysis.kernel import ir
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import Operands, Point, below
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.scatter.in_order import InOrder
from inbounds.emitters.scatter.owners import Division, Owner
from inbounds.emitters.schedules.job import THREADS
from inbounds.indexing.expr import Expr, ceildiv, minimum

_TEAM = 8  # threads; narrow, so that even one row is spread over several blocks
DIVISION = Division(_TEAM, few_rows=64)  # with more, the blocks of wide rows would take many waves
_ROWS = DIVISION.rows
_BATCH = 8  # entries whose loads a thread has in flight
ENTRIES_PER_TURN = _ROWS * _BATCH


def obstacle(s: Scatter) -> str | None:
    if not s.monoid:
        return "the combiner is not known to be associative"
    return None if s.is_sorted else "it needs sorted indices that each pick one of several rows"


def kernels(s: Scatter) -> list[ir.Kernel]:
    return _Bisecting(s).kernels()


class _Bisecting(Owner):
    """With sorted keys, one team at a time adds to a row of the block's table. That is not proved, so those
    accesses are relaxed: a broken promise loses updates, but is no race."""

    def __init__(self, s: Scatter) -> None:
        super().__init__(s, DIVISION)
        self.table = self.b.shared("table", self.monoid.type, _ROWS, _TEAM * self.lanes)
        self.combine = partial(self.monoid.combine, self.b)

    def kernels(self) -> list[ir.Kernel]:
        s, b = self.s, self.b
        memory.write(b, self.table, self._own(self.team), self.monoid.identity)
        b.barrier()
        key, total = self._walk()
        b.comment("A run that reaches the end of a team's part joins those of the teams before it.")
        _, (total,) = blocks.scan_runs(b, key, (total,), _TEAM, _ROWS, self.combine)
        last_keys = b.shared("last_keys", s.counter, THREADS)
        memory.write(b, last_keys, [(b.thread,)], key)
        b.barrier()
        goes_on = b.compare("EQ", memory.read(b, last_keys, [((b.thread + _TEAM) % THREADS,)]), key)
        with b.when_set(b.compute("not", b.compute("and", goes_on, b.holds(below(self.team + 1, _ROWS))))):
            self._add(key, total)
        b.barrier()
        reason = f"each block bisects for the entries of up to {_ROWS} rows"
        return self.finish(
            "bisect", reason, lambda row: (memory.read(b, self.table, self._own(row % _ROWS)),)
        )

    def _walk(self) -> Operands:
        """Adds the runs that end in the team's part to the table, and gives the last run's key and total."""
        s, b, e, order = self.s, self.b, self.e, InOrder(self.s)
        begin, end = (
            blocks.search_by_warp(b, s.entries, s.counter, partial(order.precedes, e, row))
            for row in self.ends()
        )
        count = b.clamped(b.compute("subtract", b.compute("maximum", begin, end), begin), s.entries, "count")
        turns = b.step(ceildiv(count, ENTRIES_PER_TURN), "turns")
        part = b.from_index(turns * _BATCH, s.counter)
        first = b.compute("add", begin, b.arithmetic("multiply", part, self.team), name="first")
        columns = self.columns(minimum(self.vector, self.vectors - 1))

        def add_batch(turn: Expr, state: Operands) -> Operands:
            loaded, (current, total) = [], state
            for k in range(_BATCH):
                position = b.arithmetic("add", first, turn * _BATCH + k)
                entry = b.clamped(position, s.entries - 1, "entry")
                key = b.select(b.compare("LT", position, end), s.keys(e, [entry]), s.rows)
                loaded.append((key, s.update_values(e, [(entry, column) for column in columns])))
            for key, update in loaded:
                changed = b.compare("NE", key, current)
                with b.when_set(changed):
                    self._add(current, total)
                (total,) = self.combine((b.select(changed, self.monoid.identity, total),), update)
                current = key
            return current, total

        start = b.from_index(s.rows, s.counter), self.monoid.identity
        return b.fold(turns, "turn", start, add_batch, (1, self.lanes))

    def _add(self, key: ir.Operand, total: ir.Operand) -> None:
        b = self.b
        with self.s.row_of(b, key) as row:
            own = self._own(row % _ROWS)
            (total,) = self.combine((memory.read(b, self.table, own, relaxed=True),), (total,))
            memory.write(b, self.table, own, total, relaxed=True)

    def _own(self, row: Expr) -> list[Point]:
        return [(row, column) for column in self.columns(self.member)]
