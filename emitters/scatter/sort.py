"""A stable radix sort of items by key, over only the bits that a key can have.

Each pass counts digits per tile, scans the counts, and moves every item to its place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import MAX_THREADS
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import KernelBuilder, Operands, Point, at_most, below, split
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules.job import THREADS, Job, ceil_power_of_two
from inbounds.indexing.expr import Expr, ExprLike, as_expr, ceildiv, minimum

KEY, ITEM = as_expr(0), as_expr(1)  # the first word of a record, and by default its only other one
MOST_WORDS = 4  # of a record, which moves as one vector
_MOST_DIGIT_BITS = 9
_RECORD_BYTES_PER_THREAD = 96  # more would cost registers, and fewer would write shorter runs
_RESIDENT_THREADS = 1024  # so that one block loads while another ranks, even if a few registers spill
_SCANNING_BYTES = 2  # of shared memory for a thread, which is more than the scans of a block need
_PERMUTATION = "the places that a pass of the sort computes are a permutation"
_U16, _U32 = ElementType.U16, ElementType.U32


@dataclass(frozen=True)
class Items:
    """What is sorted: the numbers below `count`. Each has a record, of its key and a payload."""

    job: Job
    count: Expr
    expected_count: int
    counter: ElementType  # the type of a record's words
    key: Callable[[Elements, Expr], ir.Operand]
    key_bits: range  # those that decide the order
    payload: Callable[[Elements, Expr], list[ir.Operand]] | None = None  # by default, the item's number
    payload_words: int = 1

    @classmethod
    def entries_of(cls, s: Scatter) -> Items:
        bits = range(s.most_rows.bit_length())
        return cls(s.job, s.entries, s.expected_entries, s.counter, lambda e, at: s.keys(e, [at]), bits)

    @property
    def passes(self) -> int:
        return -(-len(self.key_bits) // _MOST_DIGIT_BITS)

    @property
    def words(self) -> int:
        return ceil_power_of_two(1 + self.payload_words)

    def record(self, e: Elements, item: Expr) -> list[ir.Operand]:
        payload = self.payload(e, item) if self.payload else [e.b.from_index(item, self.counter)]
        padding = [ir.Constant(self.counter, 0)] * (self.words - 1 - len(payload))
        return [self.key(e, item), *payload, *padding]


def sort(items: Items) -> tuple[list[ir.Kernel], ir.Buffer]:
    """The kernels, and the records that they leave in order."""
    tiling = _Tiling(items, -(-len(items.key_bits) // items.passes))
    new, counter = items.job.names.buffer, items.counter
    counts, earlier = (new(name, counter, tiling.tiles, tiling.digits) for name in ("counts", "earlier"))
    totals = new("totals", counter, tiling.digits)
    kernels: list[ir.Kernel] = []
    records = None
    for shift in items.key_bits[:: tiling.digit_bits]:
        step, records = (
            _Pass(items, tiling, records, shift),
            new("records", counter, items.count, items.words),
        )
        kernels += step.count(counts), step.scan(counts, earlier, totals), step.move(earlier, totals, records)
    assert records is not None
    return kernels, records


def record_at(records: ir.Buffer, position: Expr) -> list[Point]:
    return [(position, as_expr(word)) for word in range(records.shape[1].constant)]


@dataclass(frozen=True)
class _Tiling:
    """A block sorts a tile, with one thread per digit. Each of its warps takes consecutive items."""

    items: Items
    digit_bits: int

    @property
    def digits(self) -> int:
        return max(THREADS, 1 << self.digit_bits)

    @cached_property
    def items_per_thread(self) -> int:
        """As many as fit, or fewer if the tiles of the largest count still take as many waves."""
        items, device = self.items, self.items.job.device
        counter_bytes = self.digits // ir.WARP * _U16.bytes + items.counter.bytes + _SCANNING_BYTES
        room = min(_RECORD_BYTES_PER_THREAD, device.shared_bytes // self.digits - counter_bytes)
        in_one_wave = max(
            1, -(-items.job.largest(items.count) // (_RESIDENT_THREADS * device.multiprocessors))
        )
        waves = -(-in_one_wave // (room // (items.words * items.counter.bytes)))
        return -(-in_one_wave // waves)

    @property
    def length(self) -> int:
        return self.digits * self.items_per_thread

    @property
    def tiles(self) -> Expr:
        return ceildiv(self.items.count, self.length)


@dataclass(frozen=True)
class _Pass:
    items: Items
    tiling: _Tiling
    source: ir.Buffer | None  # None in the first pass, which computes the keys
    shift: int

    def count(self, counts: ir.Buffer) -> ir.Kernel:
        b, e = self.items.job.start(self.tiling.tiles, self.tiling.digits)
        tally, own = b.shared("tally", _U32, self.tiling.digits), [(b.thread,)]
        memory.write(b, tally, own, ir.Constant(_U32, 0))
        records = self._load(e)
        b.barrier()
        with self._each_item(b) as (k, position), b.when(below(position, self.items.count)):
            digit = self._digit(b, memory.read(b, records, [(k, KEY)]))
            b.add(ir.Atomic(None, "add", b.access(tally, (digit,)), ir.Constant(_U32, 1)))
        b.barrier()
        memory.write(b, counts, [(b.block, b.thread)], memory.read(b, tally, own))
        return self._finish(b, "sort_count", counts)

    def scan(self, counts: ir.Buffer, earlier: ir.Buffer, totals: ir.Buffer) -> ir.Kernel:
        """A block finds how often each of a few adjacent digits occurs before each tile, and in all."""
        lanes, tiles = memory.widest_lanes(counts), self.tiling.tiles
        threads = min(MAX_THREADS, ceil_power_of_two(self.items.expected_count // self.tiling.length))
        b, _ = self.items.job.start(self.tiling.digits // lanes, max(THREADS, threads))
        zero, digits = ir.Constant(self.items.counter, 0), [b.block * lanes + k for k in range(lanes)]

        def scan_some(iteration: Expr, so_far: Operands) -> Operands:
            tile = b.step(iteration * b.threads + b.thread, "tile")
            exists, points = below(tile, tiles), [(tile, digit) for digit in digits]
            (count,) = b.choose([exists], lambda: [memory.read(b, counts, points)], lambda: [zero])
            before, total = blocks.scan_block(b, count)
            with b.when(exists):
                memory.write(b, earlier, points, b.compute("add", *so_far, before))
            b.barrier()
            return (b.compute("add", *so_far, total),)

        (total,) = b.fold(ceildiv(tiles, b.threads), "iteration", [zero], scan_some, lanes)
        with b.when(at_most(b.thread, 0)):
            memory.write(b, totals, [(digit,) for digit in digits], total)
        return self._finish(b, "sort_scan", earlier, totals)

    def move(self, earlier: ir.Buffer, totals: ir.Buffer, target: ir.Buffer) -> ir.Kernel:
        """Sorts the tile in shared memory first, so that the items with one digit leave side by side."""
        items, tiling = self.items, self.tiling
        b, e = items.job.start(tiling.tiles, tiling.digits)
        warps, own = tiling.digits // ir.WARP, [(b.thread,)]
        starts = b.shared("starts", _U16, warps, tiling.digits)  # of each warp's items with each digit
        displacements = b.shared("displacements", items.counter, tiling.digits)  # from tile to whole
        staged = b.shared("staged", items.counter, tiling.length, items.words)
        records = self._load(e)
        in_earlier_tiles = memory.read(b, earlier, [(b.block, b.thread)])
        with b.loop(warps, "warp", unroll=warps) as warp:
            memory.write(b, starts, [(warp, b.thread)], ir.Constant(_U16, 0))
        with_smaller_digits, _ = blocks.scan_block(b, memory.read(b, totals, own))
        ranks = self._rank(b, records, starts)
        b.barrier()

        b.comment("Turn the warps' counts into the places in the tile at which their items start.")
        counts = [b.convert(memory.read(b, starts, [(as_expr(k), b.thread)]), _U32) for k in range(warps)]
        first, _ = blocks.scan_block(b, reduce(partial(b.compute, "add"), counts))
        in_whole = b.compute("add", with_smaller_digits, in_earlier_tiles)
        memory.write(b, displacements, own, b.compute("subtract", in_whole, b.convert(first, items.counter)))
        for number, count in enumerate(counts):
            memory.write(b, starts, [(as_expr(number), b.thread)], first)
            first = b.compute("add", first, count) if number + 1 < warps else first
        b.barrier()
        with self._each_item(b) as (k, position):
            digit = self._digit(b, memory.read(b, records, [(k, KEY)]))
            start = memory.read(b, starts, [(b.thread // ir.WARP, digit)])
            place = b.compute("add", b.convert(start, _U32), memory.read(b, ranks, [(k,)]))
            with _placed(b, place, tiling.length, position) as at:
                memory.write(b, staged, record_at(staged, at), memory.read(b, records, record_at(records, k)))
        b.barrier()
        with b.loop(tiling.items_per_thread, "k", unroll=tiling.items_per_thread) as k:
            slot = b.step(k * tiling.digits + b.thread, "slot")
            position = b.block * tiling.length + slot
            record = memory.read(b, staged, record_at(staged, slot))
            displacement = memory.read(b, displacements, [(self._digit(b, split(record, items.words)[0]),)])
            place = b.compute("add", displacement, b.from_index(slot, items.counter))
            with b.when(below(position, items.count)), _placed(b, place, items.count, position) as at:
                memory.write(b, target, record_at(target, at), record)
        return replace(self._finish(b, "sort_move"), resident_blocks=_RESIDENT_THREADS // tiling.digits)

    def _rank(self, b: KernelBuilder, records: ir.Buffer, counts: ir.Buffer) -> ir.Buffer:
        b.comment("Rank each item among those of its warp that have its digit.")
        ranks = b.local("ranks", _U32, self.tiling.items_per_thread)
        with self._each_item(b) as (k, _):
            key = memory.read(b, records, [(k, KEY)])
            equal, rank = blocks.peers(b, self._shifted(b, key), self.tiling.digit_bits)
            counter = b.access(counts, (b.thread // ir.WARP, self._digit(b, key)))
            seen = b.convert(b.load(counter, "seen", relaxed=True), _U32)
            memory.write(b, ranks, [(k,)], b.compute("add", seen, rank))
            b.barrier("warp")
            with b.when_set(b.compare("EQ", rank, 0)):
                b.add(ir.Store(counter, b.convert(b.compute("add", seen, equal), _U16), relaxed=True))
            b.barrier("warp")
        return ranks

    def _load(self, e: Elements) -> ir.Buffer:
        """The thread's records, in registers. Those past the end have the largest key, and so stay last."""
        items, b = self.items, e.b
        records = b.local("records", items.counter, self.tiling.items_per_thread, items.words)
        with self._each_item(b) as (k, position):
            at = b.simplify(minimum(position, items.count - 1))
            if self.source:
                key, *payload = split(memory.read(b, self.source, record_at(self.source, at)), items.words)
            else:
                key, *payload = items.record(e, at)
            largest = ir.Constant(items.counter, items.counter.limits[1])
            (key,) = b.choose([below(position, items.count)], lambda: [key], lambda: [largest])
            memory.write(b, records, record_at(records, k), b.pack([key, *payload]))
        return records

    @contextmanager
    def _each_item(self, b: KernelBuilder) -> Iterator[tuple[Expr, Expr]]:
        """Enters with the number of each of the thread's items, and its position before this pass."""
        count = self.tiling.items_per_thread
        with b.loop(count, "k", unroll=count) as k:
            warp = b.block * (self.tiling.digits // ir.WARP) + b.thread // ir.WARP
            yield k, b.step((warp * count + k) * ir.WARP + b.thread % ir.WARP, "position")

    def _shifted(self, b: KernelBuilder, key: ir.Operand) -> ir.Operand:
        return b.arithmetic("shift-right-logical", key, self.shift) if self.shift else key

    def _digit(self, b: KernelBuilder, key: ir.Operand) -> Expr:
        return b.label(b.to_index(self._shifted(b, key), "bits") % (1 << self.tiling.digit_bits), "digit")

    def _finish(self, b: KernelBuilder, name: str, *fills: ir.Buffer) -> ir.Kernel:
        reason = f"bits {self.shift} to {self.shift + self.tiling.digit_bits - 1} of the keys"
        return b.finish(name, fills=fills, schedule="radix sort", reason=reason)


@contextmanager
def _placed(b: KernelBuilder, place: ir.Operand, count: ExprLike, position: Expr) -> Iterator[Expr]:
    """Enters with a computed place as an index, which no other position has."""
    at = b.to_index(place, "place")
    with b.when(below(at, count)):
        b.add(ir.Assume(_PERMUTATION, (position,), (at,), (as_expr(1),)))
        yield at
