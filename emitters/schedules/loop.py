"""The loop schedule: each thread computes a few consecutive elements of every output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from inbounds.analysis.hlo.module import Instruction, post_order
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.hlo.sizes import expected, expr_of
from inbounds.analysis.kernel import ir, walk
from inbounds.emitters import memory
from inbounds.emitters.builder import Condition, KernelBuilder, Point, at_most, below
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.elements.movement import follow, rearranged
from inbounds.emitters.schedules.grid import each_item, start_flat
from inbounds.emitters.schedules.job import THREADS, Job, Scheduled
from inbounds.indexing.expr import Expr, ExprLike, as_expr, ceildiv, delinearize, linearize

_FEWEST_ELEMENTS_FOR_VECTORS = 1024
_SCATTERED_LANES = 4
_INDICES_PER_LANE = 5
_READINGS_OF_A_TABLE = 3  # a table that is read this many times over is worth keeping in the cache
_LOOKUPS_IN_FLIGHT = 2  # per thread; a lone one, waiting for its index and then its row, leaves memory idle

Outputs = Mapping[Instruction, ir.Buffer]


class Planes(NamedTuple):
    """A thread takes `number` vectors that lie `distance` apart in the outputs, as channels do."""

    number: int
    distance: int


def schedule(job: Job, planes: Planes | None = None) -> Scheduled:
    kernel = fill(job, job.outputs, planes=planes)
    return Scheduled(kernel.schedule, kernel.reason, [kernel])


def fill(job: Job, outputs: Outputs, name: str = "loop", planes: Planes | None = None) -> ir.Kernel:
    """A kernel that writes arrays of one size into their buffers."""
    size = next(iter(outputs)).array.expected_size
    fused = post_order(outputs, lambda node: () if node in job.inputs else node.operands)
    large = [job.inputs[node] for node in fused if node in job.inputs and 2 * node.array.expected_size > size]
    lanes = memory.widest_lanes(*outputs.values(), *large) if size >= _FEWEST_ELEMENTS_FOR_VECTORS else 1
    lanes = memory.dividing_lanes(planes.distance, lanes) if planes else lanes
    build = partial(_kernel, job, outputs, name, any(_reads_by_coordinates(job, node) for node in fused))
    streams = (*outputs.values(), *large)
    if not planes and _looks_up_cached_rows(job, outputs, fused, streams, lanes):
        kernel = build(Planes(_LOOKUPS_IN_FLIGHT, THREADS * lanes), lanes)
        reason = f"each thread looks up {_LOOKUPS_IN_FLIGHT} vectors of {lanes} in cached rows"
        return replace(kernel, streamed=streams, reason=reason)
    kernel = build(planes, lanes)
    widths = {each.access.lanes for each in walk.accesses(kernel.body) if each.access.buffer in large}
    indices = sum(isinstance(each, ir.LetIndex) for each in walk.statements(kernel.body))
    # Single loads coalesce across threads, and the more lanes a thread has, the further apart those are.
    # Only bytes gain more than that from a wide store, and only if their lanes share their coordinates.
    is_worth_it = lanes == ir.WIDEST_ACCESS and indices < _INDICES_PER_LANE * lanes
    return (
        build(planes, _SCATTERED_LANES)
        if widths == {1} and lanes > _SCATTERED_LANES and not is_worth_it
        else kernel
    )


def _looks_up_cached_rows(
    job: Job, outputs: Outputs, fused: Sequence[Instruction], streams: Sequence[ir.Buffer], lanes: int
) -> bool:
    """Whether it gathers whole vectors from a table many times over, while `streams` overflow the cache.

    Pads and concatenations are left out: one vector at an edge would put all of a thread's on the slow path.
    """
    array = next(iter(outputs)).array
    computed = [node for node in fused if node not in job.inputs]
    tables = (node.operands[0].array for node in computed if node.opcode == "gather")
    return (
        array.expected_size * sum(each.type.bytes for each in streams) > job.device.l2_bytes
        and memory.dividing_lanes(array.extents[-1], lanes) == lanes
        and all(isinstance(each, int) for each in array.extents[1:])  # dividing by a size slows the proofs
        and all(node.opcode not in ("pad", "concatenate") for node in computed)
        and any(
            each.extents[-1:] == array.extents[-1:]
            and _READINGS_OF_A_TABLE * each.expected_size <= array.expected_size
            for each in tables
        )
    )


def _kernel(
    job: Job, outputs: Outputs, name: str, needs_coordinates: bool, planes: Planes | None, lanes: int
) -> ir.Kernel:
    array = next(iter(outputs)).array
    shape, size = array.exprs, expr_of(array.count)
    count, distance = planes or Planes(1, lanes)
    items = ceildiv(size, count * distance) * (distance // lanes)
    b, e = start_flat(job, items)
    with each_item(b, items) as item:
        start = item // (distance // lanes) * count * distance + item % (distance // lanes) * lanes
        firsts = [start + k * distance for k in range(count)]
        vectors = [
            [_coordinates(b, first + lane, shape, labelled=not lane) for lane in range(lanes)]
            for first in firsts
        ]
        whole = [at_most(firsts[-1] + lanes, size)]
        if lanes > 1 and expected(array.extents[-1]) >= ir.WARP * lanes and needs_coordinates:
            # In a long row, nearly every vector lies inside the row, and clear of any padding.
            vectors = [[(*row, column + lane) for lane in range(lanes)] for (*row, column), *_ in vectors]
            for places in vectors:
                whole += [below(places[-1][-1], shape[-1]), *_clear_of_padding(e, outputs, shape, places)]

        def edge() -> None:
            with b.loop(count, "plane") as plane, b.loop(lanes, "lane") as lane:
                index = start + plane * distance + lane
                with b.when(below(index, size)):
                    store_all(e, outputs, shape, [_coordinates(b, index, shape)])

        b.choose(whole, lambda: store_all(e, outputs, shape, list(chain(*vectors))), edge)
    reason = f"each thread computes {lanes} consecutive element{'s' * (lanes > 1)}"
    reason += f" in {count} planes, {distance} apart" * (count > 1)
    return b.finish(name, fills=tuple(outputs.values()), schedule="loop", reason=reason)


def store_all(e: Elements, outputs: Outputs, shape: Sequence[ExprLike], places: Sequence[Point]) -> None:
    """Computes and writes each output at the elements that are as far along as `places` are in `shape`."""
    points = {root: reshaped(e.b, places, shape, root.array.exprs) for root in outputs}
    values = {root: e.at(root, points[root]) for root in outputs}
    for root, buffer in outputs.items():
        memory.write(e.b, buffer, points[root], values[root])


def reshaped(
    b: KernelBuilder, places: Sequence[Point], shape: Sequence[ExprLike], other: Sequence[ExprLike]
) -> list[Point]:
    if list(map(as_expr, shape)) == list(map(as_expr, other)):
        return [tuple(map(b.simplify, place)) for place in places]
    return [_coordinates(b, b.simplify(linearize(place, shape)), other) for place in places]


def _coordinates(b: KernelBuilder, index: Expr, shape: Sequence[ExprLike], labelled: bool = False) -> Point:
    point = delinearize(index, shape)
    return tuple(b.label(at, f"d{axis}") if labelled else b.simplify(at) for axis, at in enumerate(point))


def _reads_by_coordinates(job: Job, node: Instruction) -> bool:
    if (
        node in job.inputs
        or node.opcode in ELEMENTWISE
        or node.opcode in ("reshape", "constant", "get-dimension-size")
    ):
        return False
    return node.opcode != "broadcast" or node.operands[0].array.count != 1


def _clear_of_padding(
    e: Elements, outputs: Outputs, shape: Sequence[ExprLike], places: Sequence[Point]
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
            if 2 * node.operands[0].array.expected_size < node.array.expected_size:
                return []
            (read,) = follow(e, node, 0, [point])
            for slack in (e.b.simplify(condition.slack) for condition in read.conditions):
                varying = slack - slack.constant
                tightest[varying] = min(slack.constant, tightest.get(varying, slack.constant))
            return [(node.operands[0], read.point)]
        moved = rearranged(node, point)
        return [(node.operands[0], tuple(map(e.b.simplify, moved)))] if moved else []

    ends = [places[0], places[-1]]
    post_order([(r, p) for r in outputs for p in reshaped(e.b, ends, shape, r.array.exprs)], producers)
    return [Condition(varying + constant) for varying, constant in tightest.items()]
