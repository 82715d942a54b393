"""For windows that move along several axes: a block totals one tile of the output in shared memory.

Updates are sorted by the tile that their corner lies in. A window is no larger than a tile, so it reaches at
most the next one along each axis. A tile takes only so many of the updates that start in it. The excess goes
by atomics afterwards, so that crowded windows do not wait for one block.

A tile is a grid of *cells*, each of a window's shape, and a thread owns one place in every cell. Wherever
a window lies, it covers exactly one element of each thread, so the block needs no atomics.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import KIB, MAX_THREADS
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import KernelBuilder, Point, at_most, below, between, split
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter import sort
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules.grid import each_item, each_of_block, start_flat
from inbounds.emitters.schedules.job import ceil_power_of_two
from inbounds.indexing.expr import ZERO, Expr, ceildiv, delinearize, linearize, minimum

_CELLS = 16  # of a tile; with more, fewer windows reach two tiles, but fewer blocks fit a multiprocessor
_MOST_TILE_BYTES, _MOST_LIST_BYTES = 32 * KIB, 16 * KIB
_ROOM = 3  # a tile takes this many times the mean number of updates
_IN_FLIGHT = 8  # elements that a thread loads together
_CHUNK = 32  # sorted updates that are tested for excess together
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
    if tiling.threads * _CELLS * s.outputs[0].type.bytes > _MOST_TILE_BYTES or tiling.threads > MAX_THREADS:
        return "a window is too large for a block"
    list_bytes = tiling.candidates * tiling.words * _U32.bytes
    return "too many updates fall in a tile" if list_bytes > _MOST_LIST_BYTES else None


@dataclass(frozen=True)
class Tiling:
    s: Scatter

    @property
    def shape(self) -> tuple[int, ...]:
        return self.s.operands[0].array.dimensions

    @cached_property
    def window(self) -> list[int]:
        return [each for each in self.s.window if isinstance(each, int)]

    @property
    def threads(self) -> int:
        return math.prod(self.window)

    @cached_property
    def cells(self) -> list[int]:
        """Of a tile, along each axis. It grows evenly along those where a window can reach two tiles."""
        cells = [1] * len(self.shape)
        while math.prod(cells) < _CELLS:
            short = [axis for axis, size in enumerate(self.shape) if cells[axis] * self.window[axis] < size]
            if not short:
                break
            cells[min(reversed(short), key=lambda axis: (self.window[axis] == 1, cells[axis]))] *= 2
        return cells

    @property
    def extents(self) -> list[int]:
        return [count * size for count, size in zip(self.cells, self.window, strict=True)]

    @property
    def counts(self) -> list[int]:
        """Of the tiles along each axis."""
        return [-(-size // extent) for size, extent in zip(self.shape, self.extents, strict=True)]

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    @property
    def capacity(self) -> int:
        return _CHUNK * -(-_ROOM * self.s.expected_count // (self.count * _CHUNK))

    @property
    def sources(self) -> list[int]:
        """Along each axis, in how many tiles a window may start that reaches a given one."""
        return [
            min(count, 2) if axis in self.s.indexed and self.window[axis] > 1 else 1
            for axis, count in enumerate(self.counts)
        ]

    @property
    def candidates(self) -> int:
        return math.prod(self.sources) * self.capacity

    @property
    def words(self) -> int:
        """Of a listed update: its number, and where its window ends along each axis."""
        return ceil_power_of_two(1 + len(self.shape))

    @property
    def tiles_per_window(self) -> float:
        """On average."""
        return math.prod(1 + (self.window[axis] - 1) / self.extents[axis] for axis in self.s.row_axes)

    @property
    def team(self) -> int:
        """The threads that take one window in excess."""
        return min(ir.WARP, ceil_power_of_two(math.prod(self.window)))

    @property
    def items(self) -> sort.Items:
        s = self.s
        return sort.Items(s.job, s.count, s.expected_count, _U32, self._key, range(self.count.bit_length()))

    def _key(self, e: Elements, number: Expr) -> ir.Operand:
        """The tile that an update starts in, or the number of tiles if it is dropped."""
        b, (corner, inside) = e.b, self.s.corner(e, number)
        tile = linearize([at // extent for at, extent in zip(corner, self.extents, strict=True)], self.counts)
        return b.choose(inside, lambda: [b.from_index(tile, _U32)], lambda: [ir.Constant(_U32, self.count)])[
            0
        ]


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
        self.b, self.e = b, _ = s.job.start(tiling.count, tiling.threads)
        self.place = [b.simplify(each) for each in delinearize(b.block, tiling.counts)]
        self.origin = [at * extent for at, extent in zip(self.place, tiling.extents, strict=True)]
        self.table = b.shared("table", self.monoid.type, math.prod(tiling.cells), tiling.threads)
        self.listed = b.shared("listed", _U32, tiling.candidates, tiling.words)
        self.length = b.shared("length", _U32, 1)

    def kernel(self) -> ir.Kernel:
        b, tiling = self.b, self.tiling
        with b.loop(self.table.shape[0], "cell", unroll=_CELLS) as cell:
            memory.write(b, self.table, [(cell, b.thread)], self.monoid.identity)
        with b.when(at_most(b.thread, 0)):
            memory.write(b, self.length, [(ZERO,)], ir.Constant(_U32, 0))
        b.barrier()
        self._list()
        b.barrier()
        self._add_listed()
        b.barrier()
        self._write()
        reason = f"a block totals a tile of {' by '.join(map(str, tiling.extents))}"
        return b.finish("scatter_tile", fills=tuple(self.s.outputs), schedule="tiles", reason=reason)

    def _list(self) -> None:
        """Lists the updates that reach this tile, from those that start in it or in one just before it."""
        s, b, tiling = self.s, self.b, self.tiling
        with each_of_block(b, tiling.candidates, "candidate") as candidate:
            *back, rank = map(b.simplify, delinearize(candidate, [*tiling.sources, tiling.capacity]))
            source = [at - step for at, step in zip(self.place, back, strict=True)]
            with b.when(*(at_most(0, at) for at in source)):
                tile = linearize(source, tiling.counts)
                begin, end = (memory.read(b, self.offsets, [(at,)]) for at in (tile, tile + 1))
                position = b.arithmetic("add", begin, rank)
                with b.when_set(b.compare("LT", position, end)):
                    self._append(_update_at(s, b, self.pairs, b.clamped(position, s.count - 1, "position")))

    def _append(self, number: Expr) -> None:
        b, (corner, inside) = self.b, self.s.corner(self.e, number)
        ends = [
            a + size - 1 - start
            for a, size, start in zip(corner, self.tiling.window, self.origin, strict=True)
        ]
        with b.when(*inside, *(at_most(0, end) for end in ends)):
            slot = b.value("slot", _U32)
            b.add(ir.Atomic(slot, "add", b.access(self.length, (0,)), ir.Constant(_U32, 1)))
            points = sort.record_at(self.listed, b.clamped(slot, self.tiling.candidates - 1, "slot"))
            words = [b.from_index(each, _U32) for each in (number, *ends, *[ZERO] * len(points))]
            memory.write(b, self.listed, points, b.pack(words[: len(points)]), relaxed=True)

    def _add_listed(self) -> None:
        b = self.b
        length = b.clamped(memory.read(b, self.length, [(ZERO,)]), self.tiling.candidates, "length")
        with b.loop(ceildiv(length, _IN_FLIGHT), "iteration") as iteration:
            slots = [iteration * _IN_FLIGHT + k for k in range(_IN_FLIGHT)]
            loaded = [self._own_element(b.simplify(minimum(slot, length - 1))) for slot in slots]
            for slot, (cell, update) in zip(slots, loaded, strict=True):
                pairs = zip(cell, self.tiling.cells, strict=True)
                with b.when(
                    below(slot, length), *(test for at, count in pairs for test in between(0, at, count - 1))
                ):
                    own = [(linearize(cell, self.tiling.cells), b.thread)]
                    (total,) = self.monoid.combine(b, (memory.read(b, self.table, own),), (update,))
                    memory.write(b, self.table, own, total)

    def _own_element(self, slot: Expr) -> tuple[list[Expr], ir.Operand]:
        """The cell in which a listed window covers this thread's place, and the update there."""
        s, b, tiling = self.s, self.b, self.tiling
        number, *ends = split(memory.read(b, self.listed, sort.record_at(self.listed, slot)), tiling.words)
        cell, within = [], []
        for end, own, size, extent in zip(
            ends, delinearize(b.thread, tiling.window), tiling.window, tiling.extents, strict=False
        ):
            beyond = b.step(b.clamped(end, extent + size - 2, "end") + size - own, "beyond")
            cell.append(beyond // size - 1)
            within.append(size - 1 - beyond % size)
        return cell, s.window_values(self.e, [(b.clamped(number, s.count - 1, "update"), within)])[0]

    def _write(self) -> None:
        s, b, tiling = self.s, self.b, self.tiling
        (operand,), (output,), (*outer, width) = s.operands, s.outputs, tiling.extents
        lanes = memory.dividing_lanes(math.gcd(width, tiling.shape[-1]), memory.widest_lanes(output))

        def in_table(within: Point) -> Point:
            cell, place = zip(
                *((at // size, at % size) for at, size in zip(within, tiling.window, strict=True)),
                strict=True,
            )
            return b.simplify(linearize(cell, tiling.cells)), b.simplify(linearize(place, tiling.window))

        with each_of_block(b, math.prod(outer) * width // lanes, "vector") as vector:
            *line, x = map(b.simplify, delinearize(vector, [*outer, width // lanes]))
            within = [(*line, x * lanes + lane) for lane in range(lanes)]
            points = [tuple(a + start for a, start in zip(at, self.origin, strict=True)) for at in within]
            with b.when(*(below(at, size) for at, size in zip(points[-1], tiling.shape, strict=True))):
                old = memory.read(b, output, points) if s.is_in_place else self.e.at(operand, points)
                (new,) = self.monoid.combine(
                    b, (old,), (memory.read(b, self.table, list(map(in_table, within))),)
                )
                memory.write(b, output, points, new)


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
