"""Distributed updates: threads cover the updates, check each window against the output, and combine in memory."""

from __future__ import annotations

import math
from functools import partial

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import Operands, Point, between
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter import target
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules.grid import each_item, start_flat
from inbounds.indexing.expr import as_expr, delinearize

_UNIQUE = "unique_indices: the windows of different updates do not overlap"


def obstacle(s: Scatter) -> str | None:
    if s.is_unique:
        return None
    if len(s.outputs) > 1 or s.outputs[0].type.bytes > 8:
        return "no atomic is wide enough for all the values of one update"
    if s.job.options.deterministic and not (s.monoid and s.monoid.is_exact):
        return "the order of its atomics varies from run to run"
    return None


def kernels(s: Scatter) -> list[ir.Kernel]:
    if s.is_unique:
        return [*target.copies(s), _kernel(s, *s.outputs)]
    return target.accumulating(s, partial(_kernel, s))


def lanes_for(s: Scatter, buffer_type: ElementType) -> int:
    """An atomic on one element at a time coalesces only if neighbouring threads take neighbouring elements."""
    opcode = s.monoid.opcode if s.monoid and s.monoid.type is buffer_type else None
    adds_vectors = opcode == "add" and buffer_type is ElementType.F32 and s.job.device.capability >= 90
    wide = s.is_unique or s.overwrites or adds_vectors or opcode in ("minimum", "maximum")
    return min(s.lanes, ir.WIDEST_ACCESS // buffer_type.bytes) if wide else 1


def _kernel(s: Scatter, *buffers: ir.Buffer) -> ir.Kernel:
    lanes = lanes_for(s, buffers[0].type)
    per_update = math.prod(s.window) // lanes
    b, e = start_flat(s.job, s.count * per_update)
    with each_item(b, s.count * per_update) as item:
        number, first = b.label(item // per_update, "update"), item % per_update * lanes
        within = [tuple(map(b.simplify, delinearize(first + lane, s.window))) for lane in range(lanes)]
        starts = {axis: b.to_index(start, "start") for axis, start in s.starts(e, [number]).items()}
        inside = [
            test for axis, at in starts.items() for test in between(0, at, s.shape[axis] - s.window[axis])
        ]
        corner = tuple(
            (starts | s.batch_position(b, number)).get(axis, as_expr(0)) for axis in range(len(s.shape))
        )
        with b.when(*inside):
            if s.is_unique:
                b.add(ir.Assume(_UNIQUE, (number,), corner, tuple(map(as_expr, s.window))))
            points = [
                tuple(b.simplify(x + y) for x, y in zip(corner, place, strict=True)) for place in within
            ]
            _combine(s, e, buffers, points, s.window_values(e, [(number, place) for place in within]))
    return b.finish(
        "scatter_updates", schedule="updates", reason=f"each thread takes {lanes} of a window's elements"
    )


def _combine(
    s: Scatter, e: Elements, buffers: tuple[ir.Buffer, ...], points: list[Point], new: Operands
) -> None:
    b = e.b
    if s.is_unique and not s.overwrites:
        new = s.combine(e, tuple(memory.read(b, buffer, points) for buffer in buffers), new)
    if s.is_unique or s.overwrites:
        for buffer, value in zip(buffers, new, strict=True):
            memory.write(b, buffer, points, value, relaxed=not s.is_unique)
        return
    if s.monoid:
        s.monoid.apply_atomically(b, buffers[0], points, new[0])
    else:
        b.swap(b.access(buffers[0], points[0]), lambda current: s.combine(e, (current,), new)[0])
