"""Distributed updates: threads cover the updates, check each window's place, and combine in memory.

If the output is too large for the cache, the updates can be taken in bands: those that land close together
run at the same time, so that each part of the output is fetched once.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from inbounds.analysis.hlo.sizes import expr_of, product
from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import Operands, Point, below, split
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter import sort, target
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules.grid import each_item, start_flat
from inbounds.emitters.schedules.job import ceil_power_of_two
from inbounds.indexing.expr import Expr, as_expr, delinearize, minimum

_UNIQUE = "unique_indices: the windows of different updates do not overlap"
_BYTES_PER_THREAD = 32  # in flight at once
_MOST_TURNS = 8
_FEWEST_WAVES = 2  # of resident threads
_BAND_BITS = 8  # the high bits of an update's first key that say its band
_LINE = 128  # bytes
_SECTOR_FLOATS = 8
_UPDATES_TO_PAY_FOR_PADDING = 8  # per row


def obstacle(s: Scatter) -> str | None:
    if s.is_unique:
        return None
    if len(s.outputs) > 1 or s.outputs[0].type.bytes > 8:
        return "no atomic is wide enough for all the values of one update"
    if s.job.options.deterministic and not (s.monoid and s.monoid.is_exact):
        return "the order of its atomics varies from run to run"
    return target.narrow_swap_obstacle(s)


def banded_obstacle(s: Scatter) -> str | None:
    return "each part of the output is visited once anyway" if s.is_unique else obstacle(s)


def kernels(s: Scatter) -> list[ir.Kernel]:
    if s.is_unique:
        return [*target.copies(s), _kernel(s, None, *s.outputs)]
    return target.accumulating(s, partial(_kernel, s, None), padding(s))


def banded_kernels(s: Scatter) -> list[ir.Kernel]:
    top = s.most_rows.bit_length()
    bits = range(max(0, top - _BAND_BITS), top)
    items = sort.Items(
        s.job, s.count, s.expected_count, s.counter, lambda e, k: s.keys(e, [k * s.taps]), bits
    )
    sorting, order = sort.sort(items)
    return [*sorting, *target.accumulating(s, partial(_kernel, s, order), padding(s))]


def padding(s: Scatter) -> int:
    """Atomics cost by the sector. Spare columns keep a short row inside one, and let it go as a vector."""
    width = s.shape[-1] if s.shape else 1
    if not isinstance(width, int) or width == 1:
        return 0
    is_short_row = s.columns == width == s.window[-1] and width < _SECTOR_FLOATS
    pays = s.expected_entries >= _UPDATES_TO_PAY_FOR_PADDING * s.expected_rows and not s.is_unique
    return ceil_power_of_two(width) - width if is_short_row and pays and _adds_vectors(s) else 0


def _adds_vectors(s: Scatter) -> bool:
    adds_floats = s.monoid is not None and (s.monoid.opcode, s.monoid.type) == ("add", ElementType.F32)
    return adds_floats and s.job.device.capability >= 90


def widest_lanes(s: Scatter, element: ElementType, spare: int = 0) -> int:
    """Atomics on single elements coalesce only if neighbouring threads take neighbouring elements."""
    opcode = s.monoid.opcode if s.monoid and s.monoid.type is element else None
    wide = s.is_unique or s.overwrites or opcode in ("minimum", "maximum") or (opcode and _adds_vectors(s))
    adjacent = s.expected_columns + spare if spare else s.lanes
    return min(adjacent, ir.WIDEST_ACCESS // element.bytes) if wide else 1


def _turns(s: Scatter, vectors: int, vector_bytes: int) -> int:
    """How many of a window's vectors a thread takes, while the threads side by side still cover a line."""
    affordable = s.expected_count * vectors // (s.job.device.resident_threads * _FEWEST_WAVES)
    return max(
        1, min(_MOST_TURNS, _BYTES_PER_THREAD // vector_bytes, vectors * vector_bytes // _LINE, affordable)
    )


def _kernel(s: Scatter, order: ir.Buffer | None, *buffers: ir.Buffer) -> ir.Kernel:
    spare = padding(s)
    extents = (*s.window[:-1], s.window[-1] + spare) if spare else s.window
    window, lanes = list(map(expr_of, extents)), widest_lanes(s, buffers[0].type, spare)
    vectors = across = expr_of(product(extents) // lanes)
    firsts = range(1)
    if (count := vectors.as_int) is not None:
        firsts = range(0, count, -(-count // _turns(s, count, lanes * buffers[0].type.bytes)))
        across = as_expr(firsts.step)
    b, e = start_flat(s.job, s.count * across)

    def places(vector: Expr) -> list[Point]:
        return [tuple(map(b.simplify, delinearize(vector * lanes + lane, window))) for lane in range(lanes)]

    with each_item(b, s.count * across) as item:
        number, x = b.label(item // across, "update"), b.label(item % across, "x")
        if order:
            number = b.clamped(memory.read(b, order, [(number, sort.ITEM)]), s.count - 1, "update")
        corner, inside = s.corner(e, number)
        with b.when(*inside):
            if s.is_unique:
                b.add(ir.Assume(_UNIQUE, (number,), corner, tuple(map(expr_of, s.window))))
            # All loads come first. A spare lane repeats its neighbour's element.
            wanted = [
                (
                    number,
                    [minimum(at, expr_of(extent) - 1) for at, extent in zip(place, s.window, strict=True)],
                )
                for first in firsts
                for place in places(minimum(first + x, vectors - 1))
            ]
            values = [split(value, len(wanted)) for value in s.window_values(e, wanted)]
            for turn, first in enumerate(firsts):
                with b.when(below(first + x, vectors)):
                    points = [_moved(place, corner) for place in places(first + x)]
                    own = tuple(b.pack(parts[turn * lanes : (turn + 1) * lanes]) for parts in values)
                    _combine(s, e, buffers, points, own)
    reason = f"each thread takes {len(firsts) * lanes} of a window's elements"
    return b.finish("scatter_updates", schedule="banded" if order else "updates", reason=reason)


def _moved(place: Point, corner: Point) -> Point:
    return tuple(at + start for at, start in zip(place, corner, strict=True))


def _combine(
    s: Scatter, e: Elements, buffers: Sequence[ir.Buffer], points: list[Point], new: Operands
) -> None:
    b = e.b
    if s.is_unique and not s.overwrites:
        new = s.combine(e, tuple(memory.read(b, buffer, points) for buffer in buffers), new)
    if s.is_unique or s.overwrites:
        for buffer, value in zip(buffers, new, strict=True):
            memory.write(b, buffer, points, value, relaxed=not s.is_unique)
    elif s.monoid:
        s.combine_atomically(b, buffers[0], points, new[0])
    else:
        b.swap(b.access(buffers[0], points[0]), lambda current: s.combine(e, (current,), new)[0])
