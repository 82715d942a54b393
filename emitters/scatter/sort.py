"""A stable radix sort of a scatter's entries by key, over only the bits that a key can have.

Each pass counts digits per tile, scans the counts, and moves every entry to its place.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import KernelBuilder, Operands, at_most, below, split
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules.job import THREADS, floor_power_of_two
from inbounds.indexing.expr import Expr, as_expr, ceildiv, minimum

KEY, ENTRY = as_expr(0), as_expr(1)  # the two words of a sorted pair
_MOST_BITS = 9
_MOST_TURNS = 8
_PERMUTATION = "the places that a pass of the sort computes are a permutation"


def passes(s: Scatter) -> int:
    return -(-s.rows.bit_length() // _MOST_BITS)


def sort(s: Scatter) -> tuple[list[ir.Kernel], ir.Buffer]:
    """Kernels that sort, and the buffer of pairs of a key and an entry that they leave."""
    bits = -(-s.rows.bit_length() // passes(s))
    digits = max(THREADS, 1 << bits)
    turns = min(
        _MOST_TURNS, floor_power_of_two(s.expected_entries // (digits * s.job.device.multiprocessors))
    )
    tiles = ceildiv(s.entries, digits * turns)
    new = s.job.names.buffer
    counts, earlier = (new(name, s.counter, tiles, digits) for name in ("counts", "earlier"))
    totals = new("totals", s.counter, digits)
    pairs = [new("pairs", s.counter, s.entries, 2) for _ in range(min(2, passes(s)))]
    kernels, source = [], None
    for number in range(passes(s)):
        step = _Pass(s, source, number * bits, bits, digits, turns, tiles)
        source = pairs[number % 2]
        kernels += [
            step.count(counts),
            step.scan(counts, earlier, totals),
            step.move(earlier, totals, source),
        ]
    assert source is not None
    return kernels, source


@dataclass(frozen=True)
class _Pass:
    """A block has one thread per digit. Each of its warps takes `turns` times 32 consecutive entries."""

    s: Scatter
    source: ir.Buffer | None  # None in the first pass, which computes the keys
    shift: int
    bits: int
    digits: int
    turns: int
    tiles: Expr

    def count(self, counts: ir.Buffer) -> ir.Kernel:
        b, e = self.s.job.start(self.tiles, self.digits)
        tally, own = b.shared("tally", ElementType.U32, self.digits), [(b.thread,)]
        memory.write(b, tally, own, ir.Constant(ElementType.U32, 0))
        pairs = self._loaded(e)
        b.barrier()
        with self._each_turn(b) as (turn, position), b.when(below(position, self.s.entries)):
            _, digit = self._digit(b, memory.read(b, pairs, [(turn, KEY)]))
            b.add(ir.Atomic(None, "add", b.access(tally, (digit,)), ir.Constant(ElementType.U32, 1)))
        b.barrier()
        memory.write(b, counts, [(b.block, b.thread)], memory.read(b, tally, own))
        return self._finished(b, "sort_count", counts)

    def scan(self, counts: ir.Buffer, earlier: ir.Buffer, totals: ir.Buffer) -> ir.Kernel:
        """A block per digit finds how often the digit occurs before each tile, and in all."""
        b, _ = self.s.job.start(self.digits)
        zero = ir.Constant(self.s.counter, 0)

        def scan_some(turn: Expr, carried: Operands) -> Operands:
            tile = b.step(turn * b.threads + b.thread, "tile")
            exists, point = below(tile, self.tiles), (tile, b.block)
            (count,) = b.choose([exists], lambda: [memory.read(b, counts, [point])], lambda: [zero])
            before, total = blocks.scan_block(b, count)
            with b.when(exists):
                memory.write(b, earlier, [point], b.compute("add", *carried, before))
            b.barrier()
            return (b.compute("add", *carried, total),)

        (total,) = b.fold(ceildiv(self.tiles, b.threads), "turn", [zero], scan_some)
        with b.when(at_most(b.thread, 0)):
            memory.write(b, totals, [(b.block,)], total)
        return self._finished(b, "sort_scan", earlier, totals)

    def move(self, earlier: ir.Buffer, totals: ir.Buffer, target: ir.Buffer) -> ir.Kernel:
        s = self.s
        b, e = s.job.start(self.tiles, self.digits)
        warps, warp = self.digits // ir.WARP, b.thread // ir.WARP
        places = b.shared("places", s.counter, warps, self.digits)
        ranks = b.local("ranks", s.counter, self.turns)
        pairs = self._loaded(e)
        before_tile = memory.read(b, earlier, [(b.block, b.thread)])
        with b.loop(warps, "warp", unroll=warps) as each:
            memory.write(b, places, [(each, b.thread)], ir.Constant(s.counter, 0))
        smaller_digits, _ = blocks.scan_block(b, memory.read(b, totals, [(b.thread,)]))

        b.comment("Rank each entry among those of its warp that have its digit.")
        with self._each_turn(b) as (turn, _):
            value, digit = self._digit(b, memory.read(b, pairs, [(turn, KEY)]))
            equal, rank = (b.convert(each, s.counter) for each in blocks.peers(b, value, self.bits))
            counter = b.access(places, (warp, digit))
            memory.write(b, ranks, [(turn,)], b.compute("add", b.load(counter, "seen", relaxed=True), rank))
            b.barrier("warp")
            with b.when_set(b.compare("EQ", rank, 0)):
                b.add(ir.Atomic(None, "add", counter, equal))
            b.barrier("warp")
        b.barrier()

        def place_warp(each: Expr, start: Operands) -> Operands:
            count = memory.read(b, places, [(each, b.thread)])
            memory.write(b, places, [(each, b.thread)], *start)
            return (b.compute("add", *start, count),)

        b.comment("Turn the warps' counts into the places at which their entries start.")
        b.fold(warps, "warp", [b.compute("add", smaller_digits, before_tile)], place_warp, unroll=warps)
        b.barrier()
        with self._each_turn(b) as (turn, position), b.when(below(position, s.entries)):
            pair = memory.read(b, pairs, [(turn, KEY), (turn, ENTRY)])
            start = memory.read(b, places, [(warp, self._digit(b, split(pair, 2)[0])[1])])
            place = b.to_index(b.compute("add", start, memory.read(b, ranks, [(turn,)])), "place")
            with b.when(below(place, s.entries)):
                b.add(ir.Assume(_PERMUTATION, (position,), (place,), (as_expr(1),)))
                memory.write(b, target, [(place, KEY), (place, ENTRY)], pair)
        return self._finished(b, "sort_move")

    def _loaded(self, e: Elements) -> ir.Buffer:
        """The thread's pairs, in registers. Those past the end come last, so they displace no real one."""
        s, b = self.s, e.b
        pairs = b.local("pairs", s.counter, self.turns, 2)
        with self._each_turn(b) as (turn, position):
            at = b.simplify(minimum(position, s.entries - 1))
            if self.source:
                pair = memory.read(b, self.source, [(at, KEY), (at, ENTRY)])
            else:
                pair = b.pack([s.keys(e, [at]), b.from_index(at, s.counter)])
            memory.write(b, pairs, [(turn, KEY), (turn, ENTRY)], pair)
        return pairs

    @contextmanager
    def _each_turn(self, b: KernelBuilder) -> Iterator[tuple[Expr, Expr]]:
        with b.loop(self.turns, "turn", unroll=self.turns) as turn:
            warp = b.block * (self.digits // ir.WARP) + b.thread // ir.WARP
            yield turn, b.step((warp * self.turns + turn) * ir.WARP + b.thread % ir.WARP, "position")

    def _digit(self, b: KernelBuilder, key: ir.Operand) -> tuple[ir.Operand, Expr]:
        """The key's bits from this pass on, as data, and its digit as an index."""
        shifted = b.arithmetic("shift-right-logical", key, self.shift) if self.shift else key
        return shifted, b.label(b.to_index(shifted, "bits") % (1 << self.bits), "digit")

    def _finished(self, b: KernelBuilder, name: str, *fills: ir.Buffer) -> ir.Kernel:
        reason = f"bits {self.shift} to {self.shift + self.bits - 1} of the keys"
        return b.finish(name, fills=fills, schedule="radix sort", reason=reason)
