"""Private copies: each block totals its share of the entries in shared memory, and a second kernel merges.
A table that is too large, or that has batches, is cut into slices. A block that has a slice to itself writes
the output at once.

Who shares a copy decides how it is updated. A block uses atomics. A warp takes turns among its threads
that have the same key, and a thread just reads and writes; those two keep a fixed order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

from inbounds.analysis.hlo.sizes import expected, expr_of, largest
from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import KIB, MAX_BLOCKS, MAX_THREADS
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import Operands, Point, below
from inbounds.emitters.scatter import slices
from inbounds.emitters.scatter.combiner import Monoid
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.scatter.slices import Slices
from inbounds.emitters.scatter.target import RowWriter
from inbounds.emitters.schedules.grid import each_of_block
from inbounds.emitters.schedules.job import ceil_power_of_two, floor_power_of_two
from inbounds.emitters.schedules.share import Share
from inbounds.indexing.expr import Expr, ceildiv, delinearize, minimum

_REPLICATED_BYTES = 32 * KIB
_RESIDENT_BLOCKS = 2  # one hands its table over while the other still reads
_FEWEST_ORDERED_THREADS = 128
_MERGE_DEPTH = 16
_ENTRIES_PER_COPY = (
    4  # for each row; with fewer, clearing a copy costs more than the collisions that it avoids
)
_MOST_BLOCKS_PER_SLICE = 512

_Entry = tuple[ir.Operand, ir.Operand]  # a key and an update


@dataclass(frozen=True)
class Layout:
    """A team of consecutive threads, one for each column, takes entries into one of a block's copies."""

    slices: Slices
    owner: Literal["block", "warp", "thread"]
    threads: int
    copies: int
    blocks: int  # for each slice
    batch: int  # entries whose loads a thread has in flight together
    resident: int  # blocks on one multiprocessor


def obstacle(s: Scatter) -> str | None:
    if not s.monoid:
        return "the combiner is not known to be associative"
    return None if layout_of(s) else "the output does not fit in shared memory often enough"


def layout_of(s: Scatter) -> Layout | None:
    return next(filter(None, (_layout(s, each) for each in slices.candidates(s))), None)


def _layout(s: Scatter, cut: Slices) -> Layout | None:
    monoid, device, columns = s.monoid, s.job.device, cut.columns
    assert monoid is not None
    table_bytes = largest(cut.rows) * columns * monoid.type.bytes
    fitting = device.shared_bytes // table_bytes
    if columns > MAX_THREADS or not fitting or largest(cut.count) > MAX_BLOCKS // _MOST_BLOCKS_PER_SLICE:
        return None
    teams, entries = MAX_THREADS // columns, expected(cut.entries)
    owner: Literal["block", "warp", "thread"]
    if monoid.type.bytes <= 8 and (monoid.is_exact or not s.job.options.deterministic):
        owner, batch = "block", _vector_of_entries(s) if columns == 1 else 8
        worth_clearing = min(
            _REPLICATED_BYTES // table_bytes, entries // (_ENTRIES_PER_COPY * expected(cut.rows))
        )
        copies = floor_power_of_two(min(worth_clearing, fitting, ir.WARP // columns))
        smaller = min(MAX_THREADS, device.threads_per_multiprocessor // _RESIDENT_BLOCKS)
        if columns <= smaller and device.resident_blocks(smaller, copies * table_bytes) > 1:
            teams = smaller // columns
        threads = min(teams, ceil_power_of_two(max(entries // batch, 2 * ir.WARP // columns))) * columns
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
    worthwhile = entries * columns // max(threads * batch, 2 * expected(cut.rows) * columns)
    wanted = resident * device.multiprocessors // expected(cut.count)
    blocks = max(1, min(wanted, worthwhile, _MOST_BLOCKS_PER_SLICE))
    return Layout(cut, owner, threads, copies, blocks, batch, resident)


def _vector_of_entries(s: Scatter) -> int:
    inputs = s.job.inputs.items()
    streamed = [buffer for node, buffer in inputs if node.array.expected_size >= s.expected_entries]
    return max(4, memory.widest_lanes(*streamed))


def kernels(s: Scatter) -> list[ir.Kernel]:
    monoid, layout, writer = s.monoid, layout_of(s), RowWriter(s)
    assert monoid is not None and layout is not None
    tally = _Tally(s, monoid, layout)
    if layout.blocks == 1:
        with tally.totals() as (row, column, total):
            writer.update(tally.e, row, [column], lambda old: monoid.combine(tally.b, old, total))
        return [*writer.before, tally.finish(writer.fills)]
    tables = s.job.names.buffer("tables", monoid.type, layout.blocks, s.rows * expr_of(s.columns))
    with tally.totals() as (row, column, total):
        slot = tally.b.simplify(row * expr_of(s.columns) + column)
        memory.write(tally.b, tables, [(tally.share, slot)], total[0])
    return [*writer.before, tally.finish((tables,)), _merge(s, monoid, tables, writer)]


class _Tally:
    """Blocks that read the same entries are neighbours, so that the cache serves all but the first."""

    def __init__(self, s: Scatter, monoid: Monoid, layout: Layout) -> None:
        self.s, self.monoid, self.layout, self.cut = s, monoid, layout, layout.slices
        cut = self.cut
        self.b, self.e = s.job.start(expr_of(cut.count * layout.blocks), layout.threads)
        counts = layout.blocks, expr_of(cut.down), expr_of(cut.across)
        self.share, self.down, self.across = map(self.b.simplify, delinearize(self.b.block, counts))
        # Threads that update at once are kept in different banks: by copy and column, or else by row.
        self.by_row = layout.owner == "warp"
        rows = largest(cut.rows)
        shape = (layout.copies, rows, cut.columns) if self.by_row else (rows, layout.copies, cut.columns)
        self.table = self.b.shared("table", monoid.type, *shape)

    @contextmanager
    def totals(self) -> Iterator[tuple[Expr, Expr, Operands]]:
        """Tallies the block's entries. Enters with each row and column of its slice, and the total there."""
        b, copies, monoid, columns = self.b, self.layout.copies, self.monoid, self.cut.columns
        slots = expr_of(self.cut.rows * columns)
        with each_of_block(b, self.table.size if self.by_row else slots * copies, "slot") as slot:
            memory.write(b, self.table, [delinearize(slot, self.table.shape)], monoid.identity)
        b.barrier()
        self._tally()
        b.barrier()
        with each_of_block(b, slots, "slot") as slot:

            def add_copy(copy: Expr, total: Operands) -> Operands:
                # Starting from different copies keeps neighbouring threads in different banks.
                own = copy if self.by_row else (copy + slot // columns) % copies
                part = memory.read(b, self.table, [self._at(own, slot // columns, slot % columns)])
                return monoid.combine(b, total, (part,))

            row = b.simplify(self.down * expr_of(self.cut.rows) + slot // columns)
            with b.when(below(row, self.s.rows)):
                column = b.simplify(self.across * columns + slot % columns)
                yield row, column, b.fold(copies, "copy", [monoid.identity], add_copy, 1, 4)

    def finish(self, fills: tuple[ir.Buffer, ...]) -> ir.Kernel:
        layout, count = self.layout, self.cut.count
        wanted = -(-layout.blocks * expected(count) // self.s.job.device.multiprocessors)
        what = "the output" if count == 1 else f"one of {count} slices of the output"
        reason = f"{layout.copies} copies of {what} per block, each shared by a {layout.owner}"
        resident = min(wanted, layout.resident)
        return self.b.finish(
            "scatter_private", fills=fills, resident_blocks=resident, schedule="private", reason=reason
        )

    def _tally(self) -> None:
        s, b, layout, columns = self.s, self.b, self.layout, self.cut.columns
        width = ceil_power_of_two(columns) if layout.owner == "warp" else columns
        team, teams = b.thread // width, layout.threads // width
        column = b.simplify(minimum(b.thread % width, columns - 1))
        copy = b.simplify(b.thread // ir.WARP if layout.owner == "warp" else team % layout.copies)
        entries, per_block = (
            expr_of(self.cut.entries),
            teams * layout.batch,
        )
        # Entries that a block reads past the end of its batch have keys outside its slice.
        first = self.down * entries if self.cut.is_by_batch else 0
        with b.loop(ceildiv(entries, layout.blocks * per_block), "turn") as turn:
            start = (turn * layout.blocks + self.share) * per_block
            with b.when(below(start, entries)):
                own = b.step(start // layout.batch + team, "i") * layout.batch + first
                batch = s.batch(self.e, own, layout.batch, [self.across * columns + column])
                collides = layout.owner == "block" and layout.copies * columns < ir.WARP
                for key, value in self._by_runs(batch) if collides and self.monoid.type.is_float else batch:
                    if layout.owner == "warp":
                        self._in_turns(self._in_slice(key), value, copy, b.thread % width)
                        continue
                    with self._row_of(self._in_slice(key)) as row:
                        point = self._at(copy, row, column)
                        if layout.owner == "block":
                            self.monoid.apply_atomically(b, self.table, [point], value)
                        else:
                            self._add(point, value, relaxed=False)

    def _by_runs(self, batch: Sequence[_Entry]) -> Iterator[_Entry]:
        """The last of consecutive entries with one key takes their total, and the others are dropped.

        Shared memory adds floats by compare-and-swap, which is slow where a warp's threads collide.
        """
        b, (key, total) = self.b, batch[0]
        for following, value in batch[1:]:
            ends = b.compare("NE", following, key)
            yield b.select(ends, key, self.s.rows), total
            so_far = b.select(ends, self.monoid.identity, b.convert(total, self.monoid.type))
            key, (total,) = following, self.monoid.combine(b, (so_far,), (value,))
        yield key, total

    def _in_slice(self, key: ir.Operand) -> ir.Operand:
        """The key's row in the block's slice, or the slice's number of rows if it lies outside."""
        if self.cut.down == 1:
            return key
        rows = expr_of(self.cut.rows)
        return self.b.arithmetic("minimum", self.b.arithmetic("subtract", key, self.down * rows), rows)

    @contextmanager
    def _row_of(self, key: ir.Operand) -> Iterator[Expr]:
        row = self.b.to_index(key, "row")
        with self.b.when(below(row, expr_of(self.cut.rows))):
            yield row

    def _in_turns(self, key: ir.Operand, value: ir.Operand, copy: Expr, column: Expr) -> None:
        """Teams with the same key go one after another, in their order. Usually there is only one turn."""
        b, rows, columns = self.b, self.cut.rows, self.cut.columns
        width = ceil_power_of_two(columns)
        _, before = blocks.peers(b, key, largest(rows).bit_length())
        rank = b.arithmetic("shift-right-logical", before, width.bit_length() - 1)
        # Ranks have no gaps, so the number of threads that must wait bounds the turns that they need.
        waits = b.compute("and", b.compare("NE", rank, 0), b.compare("NE", key, expr_of(rows)))
        waiting = b.clamped(b.compute("popcnt", b.vote("ballot", waits)), ir.WARP, "waiting")
        with b.loop(waiting // width + 1, "rank") as turn:
            is_turn = b.compare("EQ", rank, b.from_index(turn, ElementType.U32))
            with b.when_set(is_turn), self._row_of(key) as row, b.when(below(column, columns)):
                self._add(self._at(copy, row, column), value, relaxed=True)
            b.barrier("warp")

    def _add(self, point: Point, value: ir.Operand, relaxed: bool) -> None:
        access = self.b.access(self.table, point)
        (total,) = self.monoid.combine(self.b, (self.b.load(access, relaxed=relaxed),), (value,))
        self.b.add(ir.Store(access, total, relaxed))

    def _at(self, copy: Expr, row: Expr, column: Expr) -> Point:
        return (copy, row, column) if self.by_row else (row, copy, column)


def _merge(s: Scatter, monoid: Monoid, tables: ir.Buffer, writer: RowWriter) -> ir.Kernel:
    columns = expr_of(s.columns)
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
