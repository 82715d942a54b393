"""For windows that span several rows: a block totals one tile of the output in shared memory.

Updates are sorted by the tile that their corner lies in. A window is no larger than a tile, so it reaches at
most the next one along each axis. A tile takes only so many of the updates that start in it. The excess goes
by atomics afterwards, so that crowded windows do not wait for one block.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import KIB
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import KernelBuilder, Point, at_most, below, between, split
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter import sort
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules.grid import each_item, each_of_block, start_flat
from inbounds.emitters.schedules.job import ceil_power_of_two
from inbounds.indexing.expr import ZERO, Expr, delinearize, linearize, minimum

_THREADS = 512
_TILE_BYTES = 16 * KIB  # small enough for several blocks to share a multiprocessor
_MOST_CANDIDATES = 4096  # updates that a block may have to list
_ROOM = 3  # a tile takes this many times the mean number of updates
_IN_FLIGHT = 8  # elements of a window, for each thread
_CHUNK = 32  # sorted updates that are tested for excess together
_BANKS = 32
_U32 = ElementType.U32


def obstacle(s: Scatter) -> str | None:
    if not s.monoid or not s.monoid.has_atomic or s.monoid.type is not s.outputs[0].type:
        return "the combiner has no atomic of this type"
    if s.job.options.deterministic and not s.monoid.is_exact:
        return "the order of its atomics varies from run to run"
    if s.taps == 1:
        return "no window spans several rows"
    if s.operands[0].array.is_named or s.updates[0].array.is_named or s.counter is not _U32:
        return "tiles need constant sizes below 2**31"
    tiling = Tiling(s)
    if tiling.bytes > _TILE_BYTES:
        return "a window is larger than a tile"
    return "too many updates fall in a tile" if tiling.candidates > _MOST_CANDIDATES else None


@dataclass(frozen=True)
class Tiling:
    s: Scatter

    @property
    def shape(self) -> tuple[int, ...]:
        return self.s.operands[0].array.dimensions

    @cached_property
    def window(self) -> list[int]:
        return [each for each in self.s.window if isinstance(each, int)]

    @cached_property
    def extents(self) -> list[int]:
        """Of a tile. It grows along the axis where it is the fewest windows long."""
        extents = [min(ceil_power_of_two(a), b) for a, b in zip(self.window, self.shape, strict=True)]
        while 2 * math.prod(extents) * self.s.outputs[0].type.bytes <= _TILE_BYTES:
            short = [axis for axis, size in enumerate(self.shape) if extents[axis] < size]
            if not short:
                break
            axis = min(reversed(short), key=lambda axis: extents[axis] / self.window[axis])
            extents[axis] = min(2 * extents[axis], self.shape[axis])
        return extents

    @property
    def bytes(self) -> int:
        return math.prod(self.extents) * self.s.outputs[0].type.bytes

    @property
    def counts(self) -> list[int]:
        """Of the tiles along each axis."""
        return [-(-size // extent) for size, extent in zip(self.shape, self.extents, strict=True)]

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    @property
    def capacity(self) -> int:
        return _THREADS * -(-_ROOM * self.s.expected_count // (self.count * _THREADS))

    @property
    def steps_back(self) -> list[tuple[int, ...]]:
        """From a tile to each in which a window that reaches it may start."""
        spills = [
            axis in self.s.indexed and self.window[axis] > 1 and count > 1
            for axis, count in enumerate(self.counts)
        ]
        return list(itertools.product(*((0, 1) if each else (0,) for each in spills)))

    @property
    def candidates(self) -> int:
        return len(self.steps_back) * self.capacity

    @property
    def tiles_per_window(self) -> float:
        """On average."""
        return math.prod(1 + (self.window[axis] - 1) / self.extents[axis] for axis in self.s.row_axes)

    @property
    def team(self) -> int:
        """The threads that take one window."""
        return min(ir.WARP, ceil_power_of_two(math.prod(self.window)))

    @property
    def items(self) -> sort.Items:
        s = self.s
        return sort.Items(s.job, s.count, s.expected_count, _U32, self._key, range(self.count.bit_length()))

    def _key(self, e: Elements, number: Expr) -> ir.Operand:
        """The tile that an update starts in, or the number of tiles if it is dropped."""
        b, (corner, inside) = e.b, self.s.corner(e, number)
        tile = linearize([at // extent for at, extent in zip(corner, self.extents, strict=True)], self.counts)
        dropped = ir.Constant(_U32, self.count)
        return b.choose(inside, lambda: [b.from_index(tile, _U32)], lambda: [dropped])[0]


def kernels(s: Scatter) -> list[ir.Kernel]:
    tiling = Tiling(s)
    sorting, pairs = sort.sort(tiling.items)
    offsets = s.job.names.buffer("offsets", _U32, tiling.count + 1)
    return [
        *sorting,
        _find_offsets(s, pairs, offsets),
        _Tile(tiling, pairs, offsets).kernel(),
        _excess(tiling, pairs),
    ]


def _find_offsets(s: Scatter, pairs: ir.Buffer, offsets: ir.Buffer) -> ir.Kernel:
    b, _ = start_flat(s.job, offsets.size)
    with each_item(b, offsets.size, "tile") as tile:
        found = blocks.bisect(b, s.count, _U32, lambda at: b.compare("LT", _key_at(b, pairs, at), tile))
        memory.write(b, offsets, [(tile,)], found)
    return b.finish("scatter_offsets", fills=(offsets,), schedule="tiles", reason="it bisects the keys")


class _Tile:
    def __init__(self, tiling: Tiling, pairs: ir.Buffer, offsets: ir.Buffer) -> None:
        s = tiling.s
        assert s.monoid is not None
        self.s, self.monoid, self.tiling, self.pairs, self.offsets = s, s.monoid, tiling, pairs, offsets
        self.b, self.e = b, _ = s.job.start(tiling.count, _THREADS)
        self.place = [b.simplify(each) for each in delinearize(b.block, tiling.counts)]
        self.origin = [at * extent for at, extent in zip(self.place, tiling.extents, strict=True)]
        self.lanes = memory.dividing_lanes(
            math.gcd(tiling.extents[-1], tiling.shape[-1]), memory.widest_lanes(*s.outputs)
        )
        # Spare columns put a short window's lines in different banks.
        *outer, width = tiling.extents
        spare = (
            -(-tiling.window[-1] // self.lanes) * self.lanes % _BANKS if outer and width >= 2 * _BANKS else 0
        )
        self.table = b.shared("table", self.monoid.type, *outer, width + spare)
        self.listed, self.length = b.shared("listed", _U32, tiling.candidates), b.shared("length", _U32, 1)

    def kernel(self) -> ir.Kernel:
        b, tiling = self.b, self.tiling
        with self._each_vector() as points:
            memory.write(b, self.table, points, self.monoid.identity)
        with b.when(at_most(b.thread, 0)):
            memory.write(b, self.length, [(ZERO,)], ir.Constant(_U32, 0))
        b.barrier()
        for back in tiling.steps_back:
            self._list(back)
        b.barrier()
        self._add_listed()
        b.barrier()
        self._write()
        reason = f"a block totals a tile of {' by '.join(map(str, tiling.extents))}"
        resident = self.s.job.device.resident_blocks(_THREADS, _TILE_BYTES + _MOST_CANDIDATES * _U32.bytes)
        return b.finish(
            "scatter_tile",
            fills=tuple(self.s.outputs),
            resident_blocks=resident,
            schedule="tiles",
            reason=reason,
        )

    def _list(self, back: Sequence[int]) -> None:
        """Lists the updates that start in one tile and reach this one."""
        s, b, tiling = self.s, self.b, self.tiling
        source = [at - step for at, step in zip(self.place, back, strict=True)]
        with b.when(*(at_most(0, at) for at in source)):
            tile = linearize(source, tiling.counts)
            begin, end = (memory.read(b, self.offsets, [(at,)]) for at in (tile, tile + 1))
            with each_of_block(b, tiling.capacity, "rank") as rank:
                position = b.arithmetic("add", begin, rank)
                with b.when_set(b.compare("LT", position, end)):
                    number = _update_at(s, b, self.pairs, b.clamped(position, s.count - 1, "position"))
                    corner, inside = s.corner(self.e, number)
                    ends = zip(self.origin, corner, tiling.window, back, strict=True)
                    with b.when(
                        *inside, *(below(at, start + size) for at, start, size, step in ends if step)
                    ):
                        self._append(b.from_index(number, _U32))

    def _append(self, number: ir.Operand) -> None:
        b = self.b
        slot = b.value("slot", _U32)
        b.add(ir.Atomic(slot, "add", b.access(self.length, (0,)), ir.Constant(_U32, 1)))
        at = b.clamped(slot, self.tiling.candidates - 1, "slot")
        memory.write(b, self.listed, [(at,)], number, relaxed=True)

    def _add_listed(self) -> None:
        s, b, tiling = self.s, self.b, self.tiling
        length = b.clamped(memory.read(b, self.length, [(ZERO,)]), tiling.candidates, "length")

        def add(point: Point, update: ir.Operand) -> None:
            within = tuple(at - start for at, start in zip(point, self.origin, strict=True))
            pairs = zip(within, tiling.extents, strict=True)
            with b.when(*(test for at, extent in pairs for test in between(0, at, extent - 1))):
                self.monoid.apply_atomically(b, self.table, [within], update)

        with each_of_block(b, length, "slot", tiling.team) as slot:
            number = b.clamped(memory.read(b, self.listed, [(slot,)]), s.count - 1, "update")
            _each_element(tiling, self.e, number, b.thread % tiling.team, add)

    def _write(self) -> None:
        s, b = self.s, self.b
        (operand,), (output,) = s.operands, s.outputs
        with self._each_vector() as within:
            points = [tuple(a + start for a, start in zip(at, self.origin, strict=True)) for at in within]
            with b.when(*(below(at, size) for at, size in zip(points[-1], self.tiling.shape, strict=True))):
                old = memory.read(b, output, points) if s.is_in_place else self.e.at(operand, points)
                (new,) = self.monoid.combine(b, (old,), (memory.read(b, self.table, within),))
                memory.write(b, output, points, new)

    @contextmanager
    def _each_vector(self) -> Iterator[list[Point]]:
        """Enters with the points of each vector of the tile that this thread clears and writes."""
        b, lanes, (*outer, width) = self.b, self.lanes, self.tiling.extents
        with each_of_block(b, math.prod(outer) * width // lanes, "vector") as vector:
            *line, x = map(b.simplify, delinearize(vector, [*outer, width // lanes]))
            yield [(*line, x * lanes + lane) for lane in range(lanes)]


def _excess(tiling: Tiling, pairs: ir.Buffer) -> ir.Kernel:
    """An update is in excess if the one that lies a tile's capacity before it has the same key."""
    s, capacity = tiling.s, tiling.capacity
    chunks = max(1, -(-(s.expected_count - capacity) // _CHUNK))
    b, e = start_flat(s.job, chunks * tiling.team)

    def share_a_tile(*positions: Expr) -> ir.Operand:
        first, second = (_key_at(b, pairs, b.simplify(minimum(at, s.count - 1))) for at in positions)
        return b.compute("and", b.compare("EQ", first, second), b.compare("NE", first, tiling.count))

    def add(point: Point, update: ir.Operand) -> None:
        s.combine_atomically(b, s.outputs[0], [point], update)

    with each_item(b, chunks * tiling.team) as item:
        first = b.simplify(capacity + item // tiling.team * _CHUNK)
        with (
            b.when_set(share_a_tile(first + _CHUNK - 1 - capacity, first)),  # as they do if any is in excess
            b.loop(_CHUNK, "k") as k,
            b.when(below(first + k, s.count)),
            b.when_set(share_a_tile(first + k - capacity, first + k)),
        ):
            number = _update_at(s, b, pairs, b.simplify(minimum(first + k, s.count - 1)))
            _each_element(tiling, e, number, item % tiling.team, add)
    return b.finish("scatter_excess", schedule="tiles", reason=f"a tile takes only {capacity} updates")


def _each_element(
    tiling: Tiling, e: Elements, number: Expr, member: Expr, add: Callable[[Point, ir.Operand], None]
) -> None:
    """Adds one thread's share of an update's window, unless the update is dropped."""
    s, b, size = tiling.s, e.b, math.prod(tiling.window)
    share = -(-size // tiling.team)
    batch = min(share, _IN_FLIGHT)
    corner, inside = s.corner(e, number)
    with b.loop(-(-share // batch), "iteration") as iteration:
        elements = [(iteration * batch + k) * tiling.team + member for k in range(batch)]
        places = [list(map(b.simplify, delinearize(minimum(k, size - 1), tiling.window))) for k in elements]
        (updates,) = s.window_values(e, [(number, place) for place in places])
        with b.when(*inside):
            for element, place, update in zip(elements, places, split(updates, batch), strict=True):
                with b.when(below(element, size)):
                    add(tuple(at + start for at, start in zip(place, corner, strict=True)), update)


def _key_at(b: KernelBuilder, pairs: ir.Buffer, position: Expr) -> ir.Operand:
    return memory.read(b, pairs, [(position, sort.KEY)])


def _update_at(s: Scatter, b: KernelBuilder, pairs: ir.Buffer, position: Expr) -> Expr:
    return b.clamped(memory.read(b, pairs, [(position, sort.ITEM)]), s.count - 1, "update")
