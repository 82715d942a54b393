"""The loop schedule: each thread computes a few consecutive elements of every output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from inbounds.analysis.hlo.module import Instruction, post_order
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import Condition, KernelBuilder, Point, at_most, below
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.elements.movement import follow, rearranged
from inbounds.emitters.schedules.grid import each_item, start_flat
from inbounds.emitters.schedules.job import Job, Scheduled
from inbounds.indexing.expr import Expr, delinearize, linearize

_FEWEST_ELEMENTS_FOR_VECTORS = 1024

Outputs = Mapping[Instruction, ir.Buffer]


def schedule(job: Job) -> Scheduled:
    kernel = fill(job, job.outputs)
    return Scheduled(kernel.schedule, kernel.reason, [kernel])


def fill(job: Job, outputs: Outputs, name: str = "loop") -> ir.Kernel:
    """A kernel that writes arrays of one size into their buffers."""
    shape = next(iter(outputs)).array.dimensions
    size = next(iter(outputs)).array.size
    fused = post_order(outputs, lambda node: () if node in job.inputs else node.operands)
    streamed = [job.inputs[node] for node in fused if node in job.inputs and 2 * node.array.size > size]
    lanes = memory.widest_lanes(*outputs.values(), *streamed) if size >= _FEWEST_ELEMENTS_FOR_VECTORS else 1
    vectors = -(-size // lanes)
    b, e = start_flat(job, vectors)
    with each_item(b, vectors) as item:
        first = item * lanes
        places = [_coordinates(b, first + lane, shape, labelled=not lane) for lane in range(lanes)]
        whole = [at_most(first + lanes, size)]
        if lanes > 1 and shape[-1] >= ir.WARP * lanes and any(_reads_by_coordinates(job, n) for n in fused):
            # In a long row, nearly every vector lies inside the row, and clear of any padding.
            *row, column = places[0]
            places = [(*row, column + lane) for lane in range(lanes)]
            whole = [at_most(column + lanes, shape[-1]), *_clear_of_padding(e, outputs, shape, places)]

        def edge() -> None:
            with b.loop(lanes, "lane") as lane, b.when(below(first + lane, size)):
                store_all(e, outputs, shape, [_coordinates(b, first + lane, shape)])

        b.choose(whole, lambda: store_all(e, outputs, shape, places), edge)
    reason = (
        f"each thread computes {lanes} consecutive elements"
        if lanes > 1
        else "each thread computes one element"
    )
    return b.finish(name, fills=tuple(outputs.values()), schedule="loop", reason=reason)


def store_all(e: Elements, outputs: Outputs, shape: Sequence[int], places: Sequence[Point]) -> None:
    """Computes and writes each output at the elements that are as far along as `places` are in `shape`."""
    points = {root: reshaped(e.b, places, shape, root.array.dimensions) for root in outputs}
    values = {root: e.at(root, points[root]) for root in outputs}
    for root, buffer in outputs.items():
        memory.write(e.b, buffer, points[root], values[root])


def reshaped(
    b: KernelBuilder, places: Sequence[Point], shape: Sequence[int], other: Sequence[int]
) -> list[Point]:
    if tuple(shape) == tuple(other):
        return [tuple(map(b.simplify, place)) for place in places]
    return [_coordinates(b, b.simplify(linearize(place, shape)), other) for place in places]


def _coordinates(b: KernelBuilder, index: Expr, shape: Sequence[int], labelled: bool = False) -> Point:
    point = delinearize(index, shape)
    return tuple(b.label(at, f"d{axis}") if labelled else b.simplify(at) for axis, at in enumerate(point))


def _reads_by_coordinates(job: Job, node: Instruction) -> bool:
    if node in job.inputs or node.opcode in ELEMENTWISE or node.opcode in ("reshape", "constant"):
        return False
    return node.opcode != "broadcast" or node.operands[0].array.size > 1


def _clear_of_padding(
    e: Elements, outputs: Outputs, shape: Sequence[int], places: Sequence[Point]
) -> list[Condition]:
    """Conditions under which no fused pad takes its value at these places, as far as that is easy to say."""
    tightest: dict[Expr, int] = {}

    def producers(visit: tuple[Instruction, Point]) -> list[tuple[Instruction, Point]]:
        node, point = visit
        if node in e.buffers:
            return []
        if node.opcode in ELEMENTWISE:
            return [(operand, point) for operand in node.operands if operand.array.rank]
        if node.opcode == "pad" and all(not edge.interior for edge in node.attributes["padding"]):
            if 2 * node.operands[0].array.size < node.array.size:
                return []
            (read,) = follow(e, node, 0, [point])
            for slack in (e.b.simplify(condition.slack) for condition in read.conditions):
                varying = slack - slack.constant
                tightest[varying] = min(slack.constant, tightest.get(varying, slack.constant))
            return [(node.operands[0], read.point)]
        moved = rearranged(node, point)
        return [(node.operands[0], tuple(map(e.b.simplify, moved)))] if moved else []

    ends = [places[0], places[-1]]
    post_order([(r, p) for r in outputs for p in reshaped(e.b, ends, shape, r.array.dimensions)], producers)
    return [Condition(varying + constant) for varying, constant in tightest.items()]
