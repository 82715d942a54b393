"""For a small scatter, in one launch: a block owns a few rows, and looks through all the keys for them.

Its warps take 32 keys at a time by turns, and each totals what it finds in a copy of the rows of its own.
Then each warp merges one row. Nothing is atomic, and the order of combining is fixed.
"""

from __future__ import annotations

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import Operands, Point, below
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.scatter.owners import Division, Owner
from inbounds.emitters.schedules.job import THREADS
from inbounds.indexing.expr import Expr, ceildiv, minimum

DIVISION = Division(team=ir.WARP, few_rows=128)  # about one row for each multiprocessor
ROWS = DIVISION.rows
KEYS_IN_FLIGHT = 4  # for each thread
UPDATES_IN_FLIGHT = 4


def obstacle(s: Scatter) -> str | None:
    return None if s.monoid else "the combiner is not known to be associative"


def kernels(s: Scatter) -> list[ir.Kernel]:
    return _Filter(s).kernels()


class _Filter(Owner):
    """A team is a warp."""

    def __init__(self, s: Scatter) -> None:
        super().__init__(s, DIVISION)
        self.first_row, stop = self.ends()
        self.own_rows = self.b.compute("subtract", stop, self.first_row, name="own_rows")
        self.table = self.b.shared("table", self.monoid.type, ROWS, ROWS, ir.WARP * self.lanes)

    def kernels(self) -> list[ir.Kernel]:
        s, b, monoid = self.s, self.b, self.monoid
        with b.loop(ROWS, "row", unroll=ROWS) as row:
            memory.write(b, self.table, self._own(self.team, row), monoid.identity)
        with b.loop(ceildiv(s.entries, THREADS * KEYS_IN_FLIGHT), "turn") as turn:
            firsts = [
                (turn * KEYS_IN_FLIGHT + k) * THREADS + self.team * ir.WARP for k in range(KEYS_IN_FLIGHT)
            ]
            found = [b.vote("ballot", self._is_wanted(first + self.member)) for first in firsts]
            for first, mask in zip(firsts, found, strict=True):
                self._add_entries(first, mask)
        b.barrier()
        return self.finish(
            "filter", f"each block looks through all the keys for up to {ROWS} rows", self._merged
        )

    def _merged(self, row: Expr) -> Operands:
        b, monoid = self.b, self.monoid

        def add_copy(copy: Expr, total: Operands) -> Operands:
            return monoid.combine(b, total, (memory.read(b, self.table, self._own(copy, row % ROWS)),))

        return b.fold(ROWS, "copy", [monoid.identity], add_copy, self.lanes, ROWS)

    def _is_wanted(self, entry: Expr) -> ir.Operand:
        s, b = self.s, self.b
        key = s.keys(self.e, [b.simplify(minimum(entry, s.entries - 1))])
        is_own = b.compare("LT", b.arithmetic("subtract", key, self.first_row), self.own_rows)
        return b.compute("and", is_own, b.holds(below(entry, s.entries)))

    def _add_entries(self, first: Expr, mask: ir.Operand) -> None:
        """Adds the entry of each set bit. A batch is loaded whole, and its excess is skipped."""
        s, b = self.s, self.b
        columns = self.columns(minimum(self.vector, self.vectors - 1))

        def add_batch(_: Expr, remaining: Operands) -> Operands:
            (bits,), loaded = remaining, []
            for _k in range(UPDATES_IN_FLIGHT):
                zeros = b.compute("count-leading-zeros", bits)
                lane = ir.WARP - 1 - b.clamped(zeros, ir.WARP - 1, "zeros")
                entry = b.step(minimum(first + lane, s.entries - 1), "entry", s.entries - 1)
                value = s.update_values(self.e, [(entry, column) for column in columns])
                loaded.append((b.compare("NE", bits, 0), s.keys(self.e, [entry]), value))
                highest = b.compute(
                    "shift-right-logical", ir.Constant(ElementType.U32, 1 << ir.WARP - 1), zeros
                )
                bits = b.compute("xor", bits, highest, name="remaining")
            for exists, key, value in loaded:
                with b.when_set(exists):
                    own = self._own(self.team, b.to_index(key, "key") % ROWS)
                    (total,) = self.monoid.combine(b, (memory.read(b, self.table, own),), value)
                    memory.write(b, self.table, own, total)
            return (bits,)

        count = b.clamped(b.compute("popcnt", mask), ir.WARP, "count")
        b.fold(ceildiv(count, UPDATES_IN_FLIGHT), "batch", [mask], add_batch)

    def _own(self, copy: Expr, row: Expr) -> list[Point]:
        return [(copy, row, column) for column in self.columns(self.member)]
