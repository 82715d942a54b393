"""The schedule of a dynamic-update-slice that writes only its window."""

from __future__ import annotations

from inbounds.analysis.hlo.sizes import expr_of
from inbounds.emitters import memory
from inbounds.emitters.elements.movement import follow
from inbounds.emitters.schedules import loop
from inbounds.emitters.schedules.grid import each_item, start_flat
from inbounds.emitters.schedules.job import Job, Scheduled
from inbounds.indexing.expr import as_expr, delinearize


def schedule(job: Job) -> Scheduled:
    op = job.group.head
    operand, update, output = op.operands[0], op.operands[1], job.outputs[op]
    in_place = job.inputs.get(operand) is output
    kernels = [] if in_place else [loop.fill(job, {operand: output}, "fill")]
    window = update.array
    if not window.is_empty:
        lanes = memory.dividing_lanes(window.extents[-1], memory.widest_lanes(output))
        vectors = expr_of(window.count // lanes)
        b, e = start_flat(job, vectors)
        with each_item(b, vectors) as item:
            (origin,) = follow(e, op, 1, [(as_expr(0),) * window.rank])  # the map subtracts the starts
            points = [
                tuple(map(b.simplify, delinearize(item * lanes + k, window.exprs))) for k in range(lanes)
            ]
            places = [
                tuple(at - shift for at, shift in zip(point, origin.point, strict=True)) for point in points
            ]
            memory.write(b, output, places, e.at(update, points))
        kernels.append(b.finish("update", schedule="update", reason="threads cover the window"))
    reason = (
        "nothing else reads the operand, so it is updated in place"
        if in_place
        else "the operand is copied first"
    )
    return Scheduled("update", reason, kernels)
