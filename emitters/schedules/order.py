"""Chooses the order of a loop fusion's work from what its reads would cost: a loop, planes, or tiles."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

from inbounds.analysis.hlo.module import Instruction, post_order
from inbounds.analysis.hlo.types import leaves
from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import KIB, MAX_BLOCKS
from inbounds.emitters.schedules import loop, tiled
from inbounds.emitters.schedules.digits import digits_of, efficiency, main_source
from inbounds.emitters.schedules.job import THREADS, Job, Scheduled, ceil_power_of_two, floor_power_of_two
from inbounds.emitters.schedules.tile import Sweep
from inbounds.emitters.schedules.tiled import Piece, Tiling, aligned_operands, tile_counts
from inbounds.indexing.expr import linearize

_FEWEST_ELEMENTS = 2048
_TILE_BYTES = 32 * KIB  # long runs waste few sectors at their ends
_MOST_SHARED_BYTES = 48 * KIB
_SECTOR = 32
_SHORTEST_RUN = 8
_MOST_PLANES = 4
_SAMPLES = (0.1, 0.37, 0.62, 0.9)
_WORTH_A_TILE = 0.4
_WORTH_A_PASS = 0.3  # reads that use less of each sector cost more than a second kernel
_WORD_PAIR = 8  # bytes


def schedule(job: Job) -> Scheduled:
    if any(leaf.is_named for node in (*job.inputs, *job.group.members) for leaf in leaves(node.shape)):
        return loop.schedule(job)  # tiles are fitted to constant dimensions
    frontier = _frontier(job) if next(iter(job.outputs)).array.size >= _FEWEST_ELEMENTS else []
    planes = {node: found for node in frontier if (found := _planes(job, node))}
    others = [node for node in frontier if node not in planes]
    if tiling := _transposed(job, others):
        return Scheduled("tiled", tiling.reason, [tiled.kernel(job, tiling)])
    if transpose := _buried_transpose(job, others):
        return _in_two_passes(job, transpose)
    if tiling := _ragged(job, others):
        return Scheduled("tiled", tiling.reason, [tiled.kernel(job, tiling)])
    return loop.schedule(job, next(iter(planes.values()), None))


def _buried_transpose(job: Job, frontier: Sequence[Instruction]) -> Instruction | None:
    """One that could be tiled alone, under a node that wastes most of what it reads in any order."""
    for node in frontier:
        source, size = main_source(node, job.inputs), node.array.size
        if not source or size * source.element_bytes < job.device.l2_bytes // 8:
            continue
        stretch = ir.WARP * ir.WIDEST_ACCESS // source.element_bytes
        starts = (int((size - stretch) * share) for share in _SAMPLES)
        if efficiency(source, [range(start, start + stretch) for start in starts]) < _WORTH_A_PASS:
            for each in post_order([node], lambda user: () if user in job.inputs else user.operands):
                is_candidate = each.opcode == "transpose" and each is not node and each not in job.inputs
                needs_tile = is_candidate and not _planes(job, each) and _transposed(job, [each])
                if needs_tile and each.array.size <= 2 * size:
                    return each
    return None


def _in_two_passes(job: Job, transpose: Instruction) -> Scheduled:
    buffer = job.names.buffer(transpose.name, transpose.array.element, *transpose.array.dimensions)
    first = schedule(replace(job, outputs={transpose: buffer}))
    rest = schedule(replace(job, inputs={**job.inputs, transpose: buffer}))
    reason = f"no tile suits the whole fusion, so {transpose.name} is written first; then {rest.reason}"
    return Scheduled("tiled", reason, first.kernels + rest.kernels)


def _frontier(job: Job) -> list[Instruction]:
    """The last nodes that are computed at the outputs' own linear index: those that change the order."""
    aligned = post_order(job.outputs, partial(aligned_operands, job))
    return [
        node
        for node in aligned
        if node not in job.inputs and node.operands and not aligned_operands(job, node)
    ]


def _planes(job: Job, node: Instruction) -> loop.Planes | None:
    """A few interleaved channels are pulled apart in registers."""
    source = main_source(node, job.inputs)
    digits = digits_of(source, node.array.size) if source else []
    for axis, (count, stride) in enumerate(digits[:-1]):
        distance = math.prod(digit.size for digit in digits[axis + 1 :])
        is_interleaved = source and stride == source.element_bytes and digits[-1].stride == count * stride
        if is_interleaved and count <= _MOST_PLANES and digits[-1].size >= ir.WARP:
            return (
                loop.Planes(count, distance)
                if distance * node.array.element.bytes % _WORD_PAIR == 0
                else None
            )
    return None


def _transposed(job: Job, frontier: Sequence[Instruction]) -> Tiling | None:
    """Stages the nodes that waste most of each sector in the outputs' order, if they agree on another."""
    layouts: dict[Instruction, tuple[tuple[int, ...], tuple[int, ...]]] = {}
    sources, alignments, lanes, worst = [], [], ir.WIDEST_ACCESS, 1.0
    for node in frontier:
        if not (source := main_source(node, job.inputs)):
            continue
        digits, width = digits_of(source, node.array.size), source.element_bytes
        order = tuple(sorted(range(len(digits)), key=lambda k: -abs(digits[k].stride) or -math.inf))
        used = efficiency(source, [range(min(node.array.size, ir.WARP * ir.WIDEST_ACCESS // width))])
        run_bytes = digits[-1].size * width if order[-1] == len(digits) - 1 else width
        in_order = [k for k in order if digits[k].stride] == [
            k for k, digit in enumerate(digits) if digit.stride
        ]
        if (
            in_order
            or not digits[-1].stride
            or (used > 0.75 and run_bytes >= _SECTOR)
            or run_bytes >= 4 * _SECTOR
        ):
            continue
        layouts[node] = tuple(digit.size for digit in digits), order
        sources.append(source)
        alignments.append((source.address(0), digits))
        lanes, worst = min(lanes, ir.WIDEST_ACCESS // width), min(worst, used)
    if not layouts:
        return None
    sizes, order = next(iter(layouts.values()))
    nodes = [node for node, layout in layouts.items() if layout == (sizes, order)][:3]
    extents = _tile_extents(sizes, order, sum(node.array.element.bytes for node in nodes))
    sweep = Sweep(sizes, extents, order)
    start, digits = alignments[0]
    apart = math.gcd(
        start, *(digits[axis].stride for axis in order if axis not in sweep.run), ir.WIDEST_ACCESS
    )
    sweep = replace(sweep, lanes=math.gcd(sweep.widest_lanes, max(1, lanes * apart // ir.WIDEST_ACCESS)))
    if efficiency(sources[0], _sampled_reads(replace(sweep, lanes=1))) < _WORTH_A_TILE:
        return None  # the digits describe only the start of this map
    tile = "x".join(map(str, extents))
    reason = (
        f"in the output's order, reads would be strided and use {worst:.0%} of each sector; tiles are {tile}"
    )
    return _fitting(Tiling(sizes, extents, {node: [Piece(node, sweep, sweep)] for node in nodes}, reason))


def _sampled_reads(sweep: Sweep) -> Iterator[list[int]]:
    """The linear indices that the first warp reads at once, in tiles from all over the tensor."""
    for share in _SAMPLES:
        origin = [
            int(size // step * share) * step for size, step in zip(sweep.sizes, sweep.extents, strict=True)
        ]
        places = (list(map(operator.add, origin, point)) for point in sweep.first_warp(THREADS))
        yield [linearize(place, sweep.sizes).constant for place in places]


def _tile_extents(sizes: Sequence[int], order: Sequence[int], element_bytes: int) -> tuple[int, ...]:
    """Lengthens the tile's unbroken runs, in the two orders by turns, for as long as it fits."""
    most = _TILE_BYTES // (element_bytes if element_bytes > 1 else 3)  # bytes cost instructions, not sectors
    extents = [1] * len(sizes)
    for doubling in range(2, 2 * most.bit_length() + 2):
        grown, wanted = list(extents), 1 << doubling // 2
        for axis in reversed(order if doubling % 2 else range(len(sizes))):
            whole = 2 * sizes[axis] <= 3 * wanted
            grown[axis] = max(grown[axis], sizes[axis] if whole else wanted)
            if grown[axis] < sizes[axis] or sizes[axis] >= wanted:
                break
            wanted = ceil_power_of_two(-(-wanted // sizes[axis]))
        if math.prod(grown) <= most * 9 // 8:
            extents = grown
        if math.prod(extents) * 4 > most * 3:
            break
    return tuple(map(_balanced, sizes, extents))


def _balanced(size: int, extent: int) -> int:
    """The least extent that makes no more tiles, and keeps vectors whole."""
    step = math.gcd(size, extent, ir.WIDEST_ACCESS)
    tiles = -(-size // extent)
    even = -(-size // (tiles * step)) * step
    return even if 8 * even < 7 * extent else extent


def _ragged(job: Job, frontier: Sequence[Instruction]) -> Tiling | None:
    """Stages a concatenation of short rows whose seams fall elsewhere in each vector."""
    for node in frontier:
        if node.opcode != "concatenate":
            continue
        element_bytes = node.array.element.bytes
        rows = math.prod(node.array.dimensions[: node.attributes["dimensions"][0]])
        parts = [operand for operand in node.operands if operand.array.size]
        widths, lanes = [part.array.size // rows for part in parts], ir.WIDEST_ACCESS // element_bytes
        height = floor_power_of_two(_TILE_BYTES * 3 // 4 // (sum(widths) * element_bytes))
        same_seams = all(width % lanes == 0 for width in widths) or lanes % sum(widths) == 0
        if same_seams or not max(lanes, _SHORTEST_RUN) <= height <= rows:
            continue
        whole = Sweep((rows, sum(widths)), (height, sum(widths)), (0, 1))
        pieces = []
        for part, width, column in zip(parts, widths, accumulate([0, *widths]), strict=False):
            sweep = Sweep((rows, width), (height, width), (0, 1))
            pieces.append(
                Piece(part, replace(sweep, lanes=math.gcd(sweep.widest_lanes, lanes)), whole, column)
            )
        reason = f"rows of {', '.join(map(str, widths))} elements are joined inside vectors"
        reason += f"; tiles are {height} rows"
        return _fitting(Tiling(whole.sizes, whole.extents, {node: pieces}, reason))
    return None


def _fitting(tiling: Tiling) -> Tiling | None:
    shared_bytes = math.prod(tiling.extents) * sum(node.array.element.bytes for node in tiling.staged)
    return (
        tiling
        if shared_bytes * 5 // 4 <= _MOST_SHARED_BYTES and math.prod(tile_counts(tiling)) <= MAX_BLOCKS
        else None
    )
