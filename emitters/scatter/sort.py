"""A stable radix sort of a scatter's entries by key, over only the bits that a key can have.

Each pass counts digits per tile, scans the counts, and moves every entry to its place.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import NamedTuple

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import KernelBuilder, Operands, Point, at_most, below, split
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules.job import THREADS, floor_power_of_two
from inbounds.indexing.expr import Expr, ExprLike, as_expr, ceildiv, delinearize, minimum

KEY, ENTRY = as_expr(0), as_expr(1)  # the two words of a sorted pair
_MOST_BITS = 9
_BAND_BITS = 8
_MOST_TURNS = 8
_SCANNING_BYTES = 2  # of shared memory for a thread, which is more than the scans of a block need
_PERMUTATION = "the places that a pass of the sort computes are a permutation"
_U16, _U32 = ElementType.U16, ElementType.U32


def passes(s: Scatter) -> int:
    return -(-s.most_rows.bit_length() // _MOST_BITS)


class Sorted(NamedTuple):
    kernels: list[ir.Kernel]
    pairs: ir.Buffer  # of a key and an entry
    carried: dict[ir.Buffer, ir.Buffer]  # each array that was carried along, in the sorted order


def sort(s: Scatter, carried: Sequence[ir.Buffer] = ()) -> Sorted:
    """`carried` arrays have an element for each entry. A pass moves those only within a tile and then in
    runs, which costs much less than fetching them at random afterwards."""
    bits = -(-s.most_rows.bit_length() // passes(s))
    return _sorted(s, 1, range(0, bits * passes(s), bits), carried)


def into_bands(s: Scatter) -> Sorted:
    """Like `sort`, but of whole updates, and by only the high bits of each one's first key."""
    top = s.most_rows.bit_length()
    return _sorted(s, s.taps, range(max(0, top - _BAND_BITS), top, _BAND_BITS), ())


def _sorted(s: Scatter, spacing: int, shifts: range, carried: Sequence[ir.Buffer]) -> Sorted:
    tiling = _Tiling(s, spacing, shifts.step, sum(each.type.bytes for each in carried))
    new = s.job.names.buffer
    counts, earlier = (new(name, s.counter, tiling.tiles, tiling.digits) for name in ("counts", "earlier"))
    totals = new("totals", s.counter, tiling.digits)
    kernels: list[ir.Kernel] = []
    pairs, copies = None, list(carried)
    for shift in shifts:
        step, pairs = _Pass(s, tiling, pairs, shift), new("pairs", s.counter, tiling.items, 2)
        moves = {each: new("in_order", each.type, tiling.items) for each in copies}
        kernels += [step.count(counts), step.scan(counts, earlier, totals)]
        kernels.append(step.move(earlier, totals, pairs, moves))
        copies = list(moves.values())
    assert pairs is not None
    return Sorted(kernels, pairs, dict(zip(carried, copies, strict=True)))


@dataclass(frozen=True)
class _Tiling:
    """A block has one thread per digit. Each of its warps takes `turns` times 32 consecutive items."""

    s: Scatter
    spacing: int  # an item stands for this many entries
    bits: int
    carried_bytes: int  # of an item, beside its pair

    @property
    def items(self) -> Expr:
        return self.s.count * (self.s.taps // self.spacing)

    @property
    def digits(self) -> int:
        return max(THREADS, 1 << self.bits)

    @cached_property
    def turns(self) -> int:
        device, word = self.s.job.device, self.s.counter.bytes
        even = self.s.expected_entries // (self.spacing * self.digits * device.multiprocessors)
        counters = self.digits // ir.WARP * _U16.bytes + word + _SCANNING_BYTES
        fitting = (device.shared_bytes // self.digits - counters) // (2 * word + self.carried_bytes)
        return min(_MOST_TURNS * 4 // word, floor_power_of_two(min(even, fitting)))

    @property
    def length(self) -> int:
        return self.digits * self.turns

    @property
    def tiles(self) -> Expr:
        return ceildiv(self.items, self.length)


@dataclass(frozen=True)
class _Pass:
    s: Scatter
    tiling: _Tiling
    source: ir.Buffer | None  # None in the first pass, which computes the keys
    shift: int

    def count(self, counts: ir.Buffer) -> ir.Kernel:
        t = self.tiling
        b, e = self.s.job.start(t.tiles, t.digits)
        tally, own = b.shared("tally", _U32, t.digits), [(b.thread,)]
        memory.write(b, tally, own, ir.Constant(_U32, 0))
        pairs = self._loaded(e)
        b.barrier()
        with self._each_turn(b) as (turn, position), b.when(below(position, t.items)):
            _, digit = self._digit(b, memory.read(b, pairs, [(turn, KEY)]))
            b.add(ir.Atomic(None, "add", b.access(tally, (digit,)), ir.Constant(_U32, 1)))
        b.barrier()
        memory.write(b, counts, [(b.block, b.thread)], memory.read(b, tally, own))
        return self._finished(b, "sort_count", counts)

    def scan(self, counts: ir.Buffer, earlier: ir.Buffer, totals: ir.Buffer) -> ir.Kernel:
        """A block per digit finds how often the digit occurs before each tile, and in all."""
        b, _ = self.s.job.start(self.tiling.digits)
        zero, tiles = ir.Constant(self.s.counter, 0), self.tiling.tiles

        def scan_some(turn: Expr, carried: Operands) -> Operands:
            tile = b.step(turn * b.threads + b.thread, "tile")
            exists, point = below(tile, tiles), (tile, b.block)
            (count,) = b.choose([exists], lambda: [memory.read(b, counts, [point])], lambda: [zero])
            before, total = blocks.scan_block(b, count)
            with b.when(exists):
                memory.write(b, earlier, [point], b.compute("add", *carried, before))
            b.barrier()
            return (b.compute("add", *carried, total),)

        (total,) = b.fold(ceildiv(tiles, b.threads), "turn", [zero], scan_some)
        with b.when(at_most(b.thread, 0)):
            memory.write(b, totals, [(b.block,)], total)
        return self._finished(b, "sort_scan", earlier, totals)

    def move(
        self, earlier: ir.Buffer, totals: ir.Buffer, target: ir.Buffer, carried: Mapping[ir.Buffer, ir.Buffer]
    ) -> ir.Kernel:
        """Sorts the tile in shared memory first, so that the items with one digit leave side by side."""
        s, t = self.s, self.tiling
        b, e = s.job.start(t.tiles, t.digits)
        warps, warp, own = t.digits // ir.WARP, b.thread // ir.WARP, [(b.thread,)]
        starts = b.shared("starts", _U16, warps, t.digits)
        leaps = b.shared("leaps", s.counter, t.digits)  # from a place in the tile to that in the whole
        staged = b.shared("staged", s.counter, t.length, 2)
        beside = {each: b.shared("beside", each.type, t.length) for each in carried}
        pairs = self._loaded(e)
        before_tile = memory.read(b, earlier, [(b.block, b.thread)])
        with b.loop(warps, "warp", unroll=warps) as other:
            memory.write(b, starts, [(other, b.thread)], ir.Constant(_U16, 0))
        smaller_digits, _ = blocks.scan_block(b, memory.read(b, totals, own))
        ranks = self._ranked(b, pairs, starts)
        b.barrier()

        b.comment("Turn the warps' counts into the places in the tile at which their items start.")
        counts = [b.convert(memory.read(b, starts, [(as_expr(k), b.thread)]), _U32) for k in range(warps)]
        first, _ = blocks.scan_block(b, reduce(partial(b.compute, "add"), counts))
        in_whole = b.compute("add", smaller_digits, before_tile)
        memory.write(b, leaps, own, b.compute("subtract", in_whole, b.convert(first, s.counter)))
        for k, count in enumerate(counts):
            memory.write(b, starts, [(as_expr(k), b.thread)], first)
            first = b.compute("add", first, count) if k + 1 < warps else first
        b.barrier()
        with self._each_turn(b) as (turn, position):
            pair = memory.read(b, pairs, _pair(turn))
            start = memory.read(b, starts, [(warp, self._digit(b, split(pair, 2)[0])[1])])
            place = b.compute("add", b.convert(start, _U32), memory.read(b, ranks, [(turn,)]))
            inside = b.simplify(minimum(position, t.items - 1))
            values = [memory.read(b, each, [delinearize(inside, each.shape)]) for each in carried]
            with _placed(b, place, t.length, position) as at:
                memory.write(b, staged, _pair(at), pair)
                for each, value in zip(carried, values, strict=True):
                    memory.write(b, beside[each], [(at,)], value)
        b.barrier()
        with b.loop(t.turns, "turn", unroll=t.turns) as turn:
            slot = b.step(turn * t.digits + b.thread, "slot")
            position = b.block * t.length + slot
            pair = memory.read(b, staged, _pair(slot))
            leap = memory.read(b, leaps, [(self._digit(b, split(pair, 2)[0])[1],)])
            place = b.compute("add", leap, b.from_index(slot, s.counter))
            with b.when(below(position, t.items)), _placed(b, place, t.items, position) as at:
                memory.write(b, target, _pair(at), pair)
                for each, copy in carried.items():
                    memory.write(b, copy, [(at,)], memory.read(b, beside[each], [(slot,)]))
        return self._finished(b, "sort_move")

    def _ranked(self, b: KernelBuilder, pairs: ir.Buffer, counts: ir.Buffer) -> ir.Buffer:
        b.comment("Rank each item among those of its warp that have its digit.")
        ranks = b.local("ranks", _U32, self.tiling.turns)
        with self._each_turn(b) as (turn, _):
            value, digit = self._digit(b, memory.read(b, pairs, [(turn, KEY)]))
            equal, rank = blocks.peers(b, value, self.tiling.bits)
            counter = b.access(counts, (b.thread // ir.WARP, digit))
            seen = b.convert(b.load(counter, "seen", relaxed=True), _U32)
            memory.write(b, ranks, [(turn,)], b.compute("add", seen, rank))
            b.barrier("warp")
            with b.when_set(b.compare("EQ", rank, 0)):
                b.add(ir.Store(counter, b.convert(b.compute("add", seen, equal), _U16), relaxed=True))
            b.barrier("warp")
        return ranks

    def _loaded(self, e: Elements) -> ir.Buffer:
        """The thread's pairs, in registers. Those past the end have the largest key, and so stay last."""
        s, b, t = self.s, e.b, self.tiling
        pairs = b.local("pairs", s.counter, t.turns, 2)
        with self._each_turn(b) as (turn, position):
            at = b.simplify(minimum(position, t.items - 1))
            if self.source:
                key, item = split(memory.read(b, self.source, _pair(at)), 2)
            else:
                key, item = s.keys(e, [at * t.spacing]), b.from_index(at, s.counter)
            largest = ir.Constant(s.counter, s.counter.limits[1])
            (key,) = b.choose([below(position, t.items)], lambda: [key], lambda: [largest])
            memory.write(b, pairs, _pair(turn), b.pack([key, item]))
        return pairs

    @contextmanager
    def _each_turn(self, b: KernelBuilder) -> Iterator[tuple[Expr, Expr]]:
        t = self.tiling
        with b.loop(t.turns, "turn", unroll=t.turns) as turn:
            warp = b.block * (t.digits // ir.WARP) + b.thread // ir.WARP
            yield turn, b.step((warp * t.turns + turn) * ir.WARP + b.thread % ir.WARP, "position")

    def _digit(self, b: KernelBuilder, key: ir.Operand) -> tuple[ir.Operand, Expr]:
        """The key's bits from this pass on, as data, and its digit as an index."""
        shifted = b.arithmetic("shift-right-logical", key, self.shift) if self.shift else key
        return shifted, b.label(b.to_index(shifted, "bits") % (1 << self.tiling.bits), "digit")

    def _finished(self, b: KernelBuilder, name: str, *fills: ir.Buffer) -> ir.Kernel:
        reason = f"bits {self.shift} to {self.shift + self.tiling.bits - 1} of the keys"
        return b.finish(name, fills=fills, schedule="radix sort", reason=reason)


def _pair(at: Expr) -> list[Point]:
    return [(at, KEY), (at, ENTRY)]


@contextmanager
def _placed(b: KernelBuilder, place: ir.Operand, count: ExprLike, position: Expr) -> Iterator[Expr]:
    """Enters with a computed place as an index, which no other position has."""
    at = b.to_index(place, "place")
    with b.when(below(at, count)):
        b.add(ir.Assume(_PERMUTATION, (position,), (at,), (as_expr(1),)))
        yield at
