"""Private copies: each block totals its share of the entries in shared memory, and a second kernel merges.

Who shares a copy decides how it is updated. A block uses atomics. A warp takes turns among its threads
that have the same key, and a thread just reads and writes; those two keep a fixed order.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import KIB, MAX_THREADS
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import KernelBuilder, Operands, Point, below
from inbounds.emitters.scatter.combiner import Monoid
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.scatter.target import RowWriter
from inbounds.emitters.schedules.job import ceil_power_of_two, floor_power_of_two
from inbounds.emitters.schedules.share import Share
from inbounds.indexing.expr import Expr, ceildiv, delinearize, minimum

_REPLICATED_BYTES = 32 * KIB
_RESIDENT_BLOCKS = 2  # one hands its table over while the other still reads
_FEWEST_ORDERED_THREADS = 128
_MERGE_DEPTH = 16


@dataclass(frozen=True)
class Layout:
    """A team of consecutive threads, one for each column, takes entries into one of a block's copies."""

    owner: Literal["block", "warp", "thread"]
    threads: int
    copies: int
    blocks: int
    batch: int  # entries whose loads a thread has in flight together


def obstacle(s: Scatter) -> str | None:
    if not s.monoid:
        return "the combiner is not known to be associative"
    if not isinstance(s.columns, int):
        return "a block's threads are laid out for a constant number of columns"
    return None if layout_of(s) else "the output does not fit in shared memory often enough"


def layout_of(s: Scatter) -> Layout | None:
    monoid, device, columns = s.monoid, s.job.device, _columns(s)
    assert monoid is not None
    table_bytes = s.most_rows * columns * monoid.type.bytes
    fitting = device.shared_bytes // table_bytes
    if columns > MAX_THREADS or not fitting:
        return None
    teams = MAX_THREADS // columns
    owner: Literal["block", "warp", "thread"]
    if monoid.type.bytes <= 8 and (monoid.is_exact or not s.job.options.deterministic):
        owner, copies = (
            "block",
            min(floor_power_of_two(_REPLICATED_BYTES // table_bytes), max(1, ir.WARP // columns)),
        )
        smaller = min(MAX_THREADS, device.threads_per_multiprocessor // _RESIDENT_BLOCKS)
        if columns <= smaller and device.resident_blocks(smaller, copies * table_bytes) > 1:
            teams = smaller // columns
        threads, batch = teams * columns, _vector_of_entries(s) if columns == 1 else 8
    elif min(fitting, teams) * columns >= _FEWEST_ORDERED_THREADS:
        owner, copies = "thread", min(fitting, teams)
        threads = copies * columns
        batch = 32 if threads <= 256 else 8
    elif columns <= ir.WARP and monoid.type.bytes <= 8 and fitting * ir.WARP >= _FEWEST_ORDERED_THREADS:
        owner, copies = "warp", min(fitting, MAX_THREADS // ir.WARP)
        threads, batch = copies * ir.WARP, 16 if columns == 1 else 8
    else:
        return None
    resident = min(_RESIDENT_BLOCKS, device.resident_blocks(threads, copies * table_bytes))
    resident = resident if owner == "block" else 1
    # A block is worth starting only if it reads more than the table that it has to clear and hand over.
    worthwhile = s.expected_entries * columns // max(threads * batch, 2 * s.expected_rows * columns)
    return Layout(owner, threads, copies, max(1, min(resident * device.multiprocessors, worthwhile)), batch)


def _columns(s: Scatter) -> int:
    assert isinstance(s.columns, int)
    return s.columns


def _vector_of_entries(s: Scatter) -> int:
    streamed = [
        buffer for node, buffer in s.job.inputs.items() if node.array.expected_size >= s.expected_entries
    ]
    return max(4, memory.widest_lanes(*streamed))


def kernels(s: Scatter) -> list[ir.Kernel]:
    monoid, layout = s.monoid, layout_of(s)
    assert monoid is not None and layout is not None
    tables = s.job.names.buffer("tables", monoid.type, layout.blocks, s.rows * _columns(s))
    writer = RowWriter(s)
    return [*writer.before, _Tally(s, monoid, layout).kernel(tables), _merge(s, monoid, tables, writer)]


class _Tally:
    def __init__(self, s: Scatter, monoid: Monoid, layout: Layout) -> None:
        self.s, self.monoid, self.layout = s, monoid, layout
        self.columns = columns = _columns(s)
        self.b, self.e = s.job.start(layout.blocks, layout.threads)
        # Threads that update at once are kept in different banks: by copy and column, or else by row.
        self.by_row = layout.owner == "warp"
        shape = (
            (layout.copies, s.most_rows, columns) if self.by_row else (s.most_rows, layout.copies, columns)
        )
        self.table = self.b.shared("table", monoid.type, *shape)

    def kernel(self, tables: ir.Buffer) -> ir.Kernel:
        s, b, layout, monoid, columns = self.s, self.b, self.layout, self.monoid, self.columns
        slots = s.rows * columns
        with _strided(b, self.table.size if self.by_row else slots * layout.copies) as slot:
            memory.write(b, self.table, [delinearize(slot, self.table.shape)], monoid.identity)
        b.barrier()
        self._tally()
        b.barrier()
        with _strided(b, slots) as slot:

            def add_copy(copy: Expr, total: Operands) -> Operands:
                # Starting from different copies keeps neighbouring threads in different banks.
                own = copy if self.by_row else (copy + slot // columns) % layout.copies
                return monoid.combine(
                    b,
                    total,
                    (memory.read(b, self.table, [self._at(own, slot // columns, slot % columns)]),),
                )

            memory.write(
                b,
                tables,
                [(b.block, slot)],
                b.fold(layout.copies, "copy", [monoid.identity], add_copy, 1, 4)[0],
            )
        resident = -(-layout.blocks // s.job.device.multiprocessors)
        reason = f"{layout.copies} copies of the output per block, each shared by a {layout.owner}"
        return b.finish(
            "scatter_private", fills=(tables,), resident_blocks=resident, schedule="private", reason=reason
        )

    def _tally(self) -> None:
        s, b, layout, columns = self.s, self.b, self.layout, self.columns
        width = ceil_power_of_two(columns) if layout.owner == "warp" else columns
        team, teams = b.thread // width, layout.threads // width
        column = b.simplify(minimum(b.thread % width, columns - 1))
        copy = b.simplify(b.thread // ir.WARP if layout.owner == "warp" else team % layout.copies)
        per_block = teams * layout.batch
        with b.loop(ceildiv(s.entries, layout.blocks * per_block), "turn") as turn:
            start = (turn * layout.blocks + b.block) * per_block
            with b.when(below(start, s.entries)):
                for key, value in s.batch(
                    self.e, b.step(start // layout.batch + team, "i") * layout.batch, layout.batch, [column]
                ):
                    if layout.owner == "warp":
                        self._in_turns(key, value, copy, b.thread % width)
                        continue
                    with s.row_of(b, key) as row:
                        point = self._at(copy, row, column)
                        if layout.owner == "block":
                            self.monoid.apply_atomically(b, self.table, [point], value)
                        else:
                            self._add(point, value, relaxed=False)

    def _in_turns(self, key: ir.Operand, value: ir.Operand, copy: Expr, column: Expr) -> None:
        """Teams with the same key go one after another, in their order. Usually there is only one turn."""
        s, b, columns = self.s, self.b, self.columns
        width = ceil_power_of_two(columns)
        _, before = blocks.peers(b, key, s.most_rows.bit_length())
        rank = b.arithmetic("shift-right-logical", before, width.bit_length() - 1)
        # Ranks have no gaps, so the number of threads that must wait bounds the turns that they need.
        waits = b.compute("and", b.compare("NE", rank, 0), b.compare("NE", key, s.rows))
        waiting = b.clamped(b.compute("popcnt", b.vote("ballot", waits)), ir.WARP, "waiting")
        with b.loop(waiting // width + 1, "rank") as turn:
            is_turn = b.compare("EQ", rank, b.from_index(turn, ElementType.U32))
            with b.when_set(is_turn), s.row_of(b, key) as row, b.when(below(column, columns)):
                self._add(self._at(copy, row, column), value, relaxed=True)
            b.barrier("warp")

    def _add(self, point: Point, value: ir.Operand, relaxed: bool) -> None:
        access = self.b.access(self.table, point)
        (total,) = self.monoid.combine(self.b, (self.b.load(access, relaxed=relaxed),), (value,))
        self.b.add(ir.Store(access, total, relaxed))

    def _at(self, copy: Expr, row: Expr, column: Expr) -> Point:
        return (copy, row, column) if self.by_row else (row, copy, column)


@contextmanager
def _strided(b: KernelBuilder, count: Expr) -> Iterator[Expr]:
    """Shares some items out among the block's threads."""
    with b.loop(ceildiv(count, b.threads), "turn") as turn:
        item = b.step(turn * b.threads + b.thread, "slot")
        with b.when(below(item, count)):
            yield item


def _merge(s: Scatter, monoid: Monoid, tables: ir.Buffer, writer: RowWriter) -> ir.Kernel:
    columns = _columns(s)
    slots, count = s.rows * columns, tables.shape[0].constant
    depth = min(_MERGE_DEPTH, floor_power_of_two(count))
    b, e = s.job.start(ceildiv(slots, ir.WARP), ir.WARP * depth)
    x, y = b.thread % ir.WARP, b.thread // ir.WARP
    slot, share = b.step(b.block * ir.WARP + x, "slot"), Share(count, depth, y, unroll=8)
    combine = partial(monoid.combine, b)

    def table_entry(turn: Expr) -> Operands:
        return (memory.read_input(b, tables, [(share.clamped_item(b, turn), minimum(slot, slots - 1))]),)

    own = share.fold(b, table_entry, combine, 1)
    with blocks.reduce_down(b, own, ir.WARP, combine, below(slot, slots)) as total:
        writer.update(e, b.simplify(slot // columns), [slot % columns], lambda old: combine(old, total))
    return b.finish(
        "scatter_merge", fills=writer.fills, schedule="private", reason=f"it merges {count} blocks' tables"
    )
