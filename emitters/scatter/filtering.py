"""For a small scatter, in one launch: a block owns a few rows, and looks through all the keys for them.

Its warps take 32 keys at a time by turns, and each totals what it finds in a copy of the rows of its own.
Then each warp merges one row. Nothing is atomic, and the order of combining is fixed.
"""

from __future__ import annotations

from inbounds.analysis.hlo.sizes import Dimension, ceiling, expr_of
from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import Operands, Point, below
from inbounds.emitters.scatter.combiner import Monoid
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.scatter.target import RowWriter
from inbounds.emitters.schedules.job import THREADS
from inbounds.indexing.expr import Expr, ceildiv, minimum

ROWS = THREADS // ir.WARP  # of a block
KEYS_IN_FLIGHT = 4  # for each thread
UPDATES_IN_FLIGHT = 4


def obstacle(s: Scatter) -> str | None:
    return None if s.monoid else "the combiner is not known to be associative"


def strips(s: Scatter) -> Dimension:
    """How many blocks a row's columns take."""
    return ceiling(s.columns, ir.WARP * lanes(s))


def kernels(s: Scatter) -> list[ir.Kernel]:
    assert s.monoid is not None
    writer = RowWriter(s)
    return [*writer.before, _Filter(s, s.monoid).kernel(writer)]


def lanes(s: Scatter) -> int:
    assert s.monoid is not None
    return min(s.lanes, ir.WIDEST_ACCESS // s.monoid.type.bytes)


class _Filter:
    def __init__(self, s: Scatter, monoid: Monoid) -> None:
        self.s, self.monoid, self.lanes, across = s, monoid, lanes(s), expr_of(strips(s))
        self.b, self.e = b, _ = s.job.start(ceildiv(s.rows, ROWS) * across)
        self.warp, self.lane = b.label(b.thread // ir.WARP, "warp"), b.label(b.thread % ir.WARP, "lane")
        self.first_row = b.simplify(b.block // across * ROWS)
        self.vector, self.vectors = (
            b.simplify(b.block % across * ir.WARP + self.lane),
            expr_of(s.columns // self.lanes),
        )
        self.table = b.shared("table", monoid.type, ROWS, ROWS, ir.WARP * self.lanes)

    def kernel(self, writer: RowWriter) -> ir.Kernel:
        s, b, monoid = self.s, self.b, self.monoid
        with b.loop(ROWS, "row", unroll=ROWS) as row:
            memory.write(b, self.table, self._own(self.warp, row), monoid.identity)
        with b.loop(ceildiv(s.entries, THREADS * KEYS_IN_FLIGHT), "turn") as turn:
            firsts = [
                (turn * KEYS_IN_FLIGHT + k) * THREADS + self.warp * ir.WARP for k in range(KEYS_IN_FLIGHT)
            ]
            found = [b.vote("ballot", self._is_wanted(first + self.lane)) for first in firsts]
            for first, mask in zip(firsts, found, strict=True):
                self._add_entries(first, mask)
        b.barrier()

        def add_copy(copy: Expr, total: Operands) -> Operands:
            return monoid.combine(b, total, (memory.read(b, self.table, self._own(copy, self.warp)),))

        row = self.first_row + self.warp
        with b.when(below(row, s.rows), below(self.vector, self.vectors)):
            total = b.fold(ROWS, "copy", [monoid.identity], add_copy, self.lanes, ROWS)
            writer.update(self.e, row, self._columns(self.vector), lambda old: monoid.combine(b, old, total))
        reason = f"each block looks through all the keys for {ROWS} rows"
        return b.finish("scatter_filter", fills=writer.fills, schedule="filter", reason=reason)

    def _is_wanted(self, entry: Expr) -> ir.Operand:
        s, b = self.s, self.b
        key = s.keys(self.e, [b.simplify(minimum(entry, s.entries - 1))])
        is_own = b.compare("LT", b.arithmetic("subtract", key, self.first_row), ROWS)
        is_kept = b.compute("and", b.compare("NE", key, s.rows), b.holds(below(entry, s.entries)))
        return b.compute("and", is_own, is_kept)

    def _add_entries(self, first: Expr, mask: ir.Operand) -> None:
        """Adds the entry of each set bit. A batch is loaded whole, and its excess is skipped."""
        s, b = self.s, self.b
        columns = self._columns(minimum(self.vector, self.vectors - 1))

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
                    own = self._own(self.warp, b.to_index(key, "key") % ROWS)
                    (total,) = self.monoid.combine(b, (memory.read(b, self.table, own),), value)
                    memory.write(b, self.table, own, total)
            return (bits,)

        count = b.clamped(b.compute("popcnt", mask), ir.WARP, "count")
        b.fold(ceildiv(count, UPDATES_IN_FLIGHT), "batch", [mask], add_batch)

    def _columns(self, vector: Expr) -> list[Expr]:
        return [self.b.simplify(vector * self.lanes + lane) for lane in range(self.lanes)]

    def _own(self, copy: Expr, row: Expr) -> list[Point]:
        return [(copy, row, column) for column in self._columns(self.lane)]
