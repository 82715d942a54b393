"""Chooses the order of a loop fusion's work from what its reads would cost: a loop, planes, or tiles."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from inbounds.analysis.access_cost import SECTOR_BYTES
from inbounds.analysis.hlo.module import Instruction, post_order
from inbounds.analysis.hlo.types import leaves
from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import KIB, MAX_BLOCKS
from inbounds.emitters.schedules import loop, tiled
from inbounds.emitters.schedules.digits import Digit, Source, digits_of, efficiency, main_source
from inbounds.emitters.schedules.job import THREADS, Job, Scheduled, floor_power_of_two
from inbounds.emitters.schedules.tile import Sweep
from inbounds.emitters.schedules.tile_extents import FULL_TILE_BYTES, tile_extents
from inbounds.emitters.schedules.tiled import Piece, Tiling, aligned_operands, tile_counts
from inbounds.indexing.expr import linearize

_FEWEST_ELEMENTS = 2048
_MOST_SHARED_BYTES = 48 * KIB
_LINE_BYTES = 4 * SECTOR_BYTES
_GOOD_EFFICIENCY = 0.75  # of reads in the outputs' order, which a tile would not improve on
_MOST_STAGED = 3  # nodes in one tile
_PADDING_GROWTH = 1.25  # the most that padding against bank conflicts adds to a tile
_CACHE_SHARE_FOR_A_PASS = 8  # a node under this fraction of the cache wastes only reads that hit
_SHORTEST_RUN = 8
_MOST_PLANES = 4
_SAMPLES = (0.1, 0.37, 0.62, 0.9)  # how far into a tensor its reads are tried
_WORTH_A_TILE = 0.4  # the share of each sector that a tile's reads must use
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
        if not source or size * source.element_bytes < job.device.l2_bytes // _CACHE_SHARE_FOR_A_PASS:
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


class _Strided(NamedTuple):
    """A node that wastes much of each sector if it is computed in the outputs' order."""

    node: Instruction
    source: Source
    digits: list[Digit]
    order: tuple[int, ...]  # of the digits, as they lie in the source, major first
    efficiency: float

    @property
    def layout(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return tuple(digit.size for digit in self.digits), self.order


def _strided(job: Job, node: Instruction) -> _Strided | None:
    if not (source := main_source(node, job.inputs)):
        return None
    digits, width = digits_of(source, node.array.size), source.element_bytes
    order = tuple(sorted(range(len(digits)), key=lambda k: -abs(digits[k].stride) or -math.inf))
    moving = [k for k in order if digits[k].stride]  # the others are broadcast
    if moving == sorted(moving) or not digits[-1].stride:
        return None
    used = efficiency(source, [range(min(node.array.size, ir.WARP * ir.WIDEST_ACCESS // width))])
    run_bytes = digits[-1].size * width if order[-1] == len(digits) - 1 else width
    coalesces = run_bytes >= _LINE_BYTES or (run_bytes >= SECTOR_BYTES and used > _GOOD_EFFICIENCY)
    return None if coalesces else _Strided(node, source, digits, order, used)


def _transposed(job: Job, frontier: Sequence[Instruction]) -> Tiling | None:
    """Stages the first strided node, and those that lie in memory as it does."""
    strided = [found for node in frontier if (found := _strided(job, node))]
    if not strided:
        return None
    first = strided[0]
    nodes = [each.node for each in strided if each.layout == first.layout][:_MOST_STAGED]
    sizes, order = first.layout
    extents = tile_extents(sizes, order, sum(node.array.element.bytes for node in nodes))
    sweep = Sweep(sizes, extents, order)
    if efficiency(first.source, _sampled_reads(sweep)) < _WORTH_A_TILE:
        return None  # the digits describe only the start of this map
    between_runs = (first.digits[axis].stride for axis in order if axis not in sweep.run)
    alignment = math.gcd(first.source.address(0), *between_runs, ir.WIDEST_ACCESS)
    widest_element = max(each.source.element_bytes for each in strided)
    sweep = replace(sweep, lanes=math.gcd(sweep.widest_lanes, max(1, alignment // widest_element)))
    worst, tile = min(each.efficiency for each in strided), "x".join(map(str, extents))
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


def _ragged(job: Job, frontier: Sequence[Instruction]) -> Tiling | None:
    """Stages a concatenation of short rows whose seams fall elsewhere in each vector."""
    for node in frontier:
        if node.opcode != "concatenate":
            continue
        element_bytes = node.array.element.bytes
        rows = math.prod(node.array.dimensions[: node.attributes["dimensions"][0]])
        parts = [operand for operand in node.operands if operand.array.size]
        widths, lanes = [part.array.size // rows for part in parts], ir.WIDEST_ACCESS // element_bytes
        height = floor_power_of_two(FULL_TILE_BYTES // (sum(widths) * element_bytes))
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
        if shared_bytes * _PADDING_GROWTH <= _MOST_SHARED_BYTES
        and math.prod(tile_counts(tiling)) <= MAX_BLOCKS
        else None
    )
