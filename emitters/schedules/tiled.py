"""The tiled schedule, for when reads and writes cannot both coalesce.

A block first computes the awkward nodes of a fusion over one tile, in the order in which their inputs lie,
and puts them in shared memory. Then it goes on as a loop does, in the order of the outputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

from inbounds.analysis.access_cost import sectors
from inbounds.analysis.hlo.module import Instruction, post_order
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import KIB, MAX_BLOCKS
from inbounds.emitters import memory
from inbounds.emitters.builder import KernelBuilder, Point
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.elements.movement import rearranged
from inbounds.emitters.schedules import loop
from inbounds.emitters.schedules.digits import digits_of, main_source
from inbounds.emitters.schedules.job import THREADS, Job, Scheduled, ceil_power_of_two, floor_power_of_two
from inbounds.emitters.schedules.tile import Sweep, least_conflicts
from inbounds.indexing.expr import delinearize, linearize

_FEWEST_ELEMENTS = 2048
_TILE_BYTES = 16 * KIB
_MOST_SHARED_BYTES = 48 * KIB
_SECTOR = 32
_SHORTEST_RUN = 8
_MOST_TURNS = 32
_MOST_PLANES = 4
_WORD_PAIR = 8  # bytes


@dataclass(frozen=True)
class _Piece:
    """A node that fills part of a staged one: its linear index runs over `sweep`'s box, from `column` on."""

    node: Instruction
    sweep: Sweep
    in_order_of: Sweep  # the same, as a sweep of the whole tile
    column: int = 0


@dataclass(frozen=True)
class _Tiling:
    sizes: tuple[int, ...]
    extents: tuple[int, ...]
    staged: dict[Instruction, list[_Piece]]
    reason: str


def schedule_or_loop(job: Job) -> Scheduled:
    frontier = _frontier(job) if next(iter(job.outputs)).array.size >= _FEWEST_ELEMENTS else []
    if planes := next(filter(None, (_planes(job, node) for node in frontier)), None):
        return loop.schedule(job, planes)
    if tiling := _ragged(job, frontier) or _transposed(job, frontier):
        return Scheduled("tiled", tiling.reason, [_kernel(job, tiling)])
    return loop.schedule(job)


def _aligned_operands(job: Job, node: Instruction) -> list[Instruction]:
    """The operands that a node reads at its own linear index."""
    if node in job.inputs or not (node.opcode in ELEMENTWISE or node.opcode == "reshape"):
        return []
    return [operand for operand in node.operands if operand.array.rank]


def _frontier(job: Job) -> list[Instruction]:
    """The last nodes that are computed at the outputs' own linear index: those that change the order."""
    aligned = post_order(job.outputs, partial(_aligned_operands, job))
    return [
        node
        for node in aligned
        if node not in job.inputs and node.operands and not _aligned_operands(job, node)
    ]


def _planes(job: Job, node: Instruction) -> loop.Planes | None:
    """A few interleaved channels are pulled apart in registers."""
    source = main_source(node, job.inputs)
    digits = digits_of(source, node.array.size) if source else []
    for axis, (count, stride) in enumerate(digits[:-1]):
        distance = math.prod(digit.size for digit in digits[axis + 1 :])
        is_interleaved = source and stride == source.element_bytes and digits[-1].stride == count * stride
        if is_interleaved and count <= _MOST_PLANES and digits[-1].size >= ir.WARP:
            return loop.Planes(count, distance) if distance * node.array.element.bytes % _WORD_PAIR == 0 else None
    return None


def _transposed(job: Job, frontier: Sequence[Instruction]) -> _Tiling | None:
    """Stages the nodes that waste most of each sector in the outputs' order, if they agree on a better one."""
    layouts: dict[Instruction, tuple[tuple[int, ...], tuple[int, ...]]] = {}
    alignments, lanes, efficiency = [], ir.WIDEST_ACCESS, 1.0
    for node in frontier:
        if not (source := main_source(node, job.inputs)):
            continue
        digits, width = digits_of(source, node.array.size), source.element_bytes
        order = tuple(sorted(range(len(digits)), key=lambda k: -abs(digits[k].stride) or -math.inf))
        stretch = range(min(node.array.size, ir.WARP * ir.WIDEST_ACCESS // width))
        addresses = list({abs(source.address(index)) for index in stretch})  # padding lies before 0
        used = len(addresses) * width / (_SECTOR * sectors(addresses, width))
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
        alignments.append((source.address(0), digits))
        lanes, efficiency = min(lanes, ir.WIDEST_ACCESS // width), min(efficiency, used)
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
    tile = "x".join(map(str, extents))
    reason = f"in the output's order, reads would be strided and use {efficiency:.0%} of each sector; tiles are {tile}"
    return _fitting(_Tiling(sizes, extents, {node: [_Piece(node, sweep, sweep)] for node in nodes}, reason))


def _tile_extents(sizes: Sequence[int], order: Sequence[int], element_bytes: int) -> tuple[int, ...]:
    """Lengthens the tile's unbroken runs, in the two orders by turns, for as long as it fits."""
    most = min(_TILE_BYTES // element_bytes, THREADS * _MOST_TURNS)
    extents = [1] * len(sizes)
    for doubling in range(2, 2 * most.bit_length() + 2):
        grown, wanted = list(extents), 1 << doubling // 2
        for axis in reversed(order if doubling % 2 else range(len(sizes))):
            whole = 2 * sizes[axis] <= 3 * wanted
            grown[axis] = max(grown[axis], sizes[axis] if whole else wanted)
            if grown[axis] < sizes[axis] or sizes[axis] >= wanted:
                break
            wanted = ceil_power_of_two(-(-wanted // sizes[axis]))
        if math.prod(grown) <= most * 3 // 2:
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


def _ragged(job: Job, frontier: Sequence[Instruction]) -> _Tiling | None:
    """Stages a concatenation of short rows whose seams fall elsewhere in each vector."""
    for node in frontier:
        if node.opcode != "concatenate":
            continue
        element_bytes = node.array.element.bytes
        rows = math.prod(node.array.dimensions[: node.attributes["dimensions"][0]])
        parts = [operand for operand in node.operands if operand.array.size]
        widths, lanes = [part.array.size // rows for part in parts], ir.WIDEST_ACCESS // element_bytes
        height = floor_power_of_two(_TILE_BYTES * 3 // 2 // (sum(widths) * element_bytes))
        same_seams = all(width % lanes == 0 for width in widths) or lanes % sum(widths) == 0
        if same_seams or not max(lanes, _SHORTEST_RUN) <= height <= rows:
            continue
        whole = Sweep((rows, sum(widths)), (height, sum(widths)), (0, 1))
        pieces = []
        for part, width, column in zip(parts, widths, accumulate([0, *widths]), strict=False):
            sweep = Sweep((rows, width), (height, width), (0, 1))
            pieces.append(
                _Piece(part, replace(sweep, lanes=math.gcd(sweep.widest_lanes, lanes)), whole, column)
            )
        reason = f"rows of {', '.join(map(str, widths))} elements are joined inside vectors; tiles are {height} rows"
        return _fitting(_Tiling(whole.sizes, whole.extents, {node: pieces}, reason))
    return None


def _fitting(tiling: _Tiling) -> _Tiling | None:
    shared_bytes = math.prod(tiling.extents) * sum(node.array.element.bytes for node in tiling.staged)
    return (
        tiling
        if shared_bytes * 5 // 4 <= _MOST_SHARED_BYTES and math.prod(_counts(tiling)) <= MAX_BLOCKS
        else None
    )


def _counts(tiling: _Tiling) -> list[int]:
    return [-(-size // extent) for size, extent in zip(tiling.sizes, tiling.extents, strict=True)]


def _kernel(job: Job, tiling: _Tiling) -> ir.Kernel:
    sizes, extents, counts = tiling.sizes, tiling.extents, _counts(tiling)
    b, e = job.start(math.prod(counts))
    numbers = [b.label(at, f"tile{axis}") for axis, at in enumerate(delinearize(b.block, counts))]
    origin = tuple(number * extent for number, extent in zip(numbers, extents, strict=True))
    out = Sweep(sizes, extents, tuple(range(len(sizes))))
    out = replace(out, lanes=math.gcd(out.widest_lanes, memory.widest_lanes(*job.outputs.values())))
    readers = {node: _stage(e, node, pieces, origin, out) for node, pieces in tiling.staged.items()}
    b.barrier()
    with out.cells(b, origin) as cell, b.when(cell.in_tile, *cell.in_tensor):
        visits = [
            (root, tuple(loop.reshaped(b, cell.place, sizes, root.array.dimensions))) for root in job.outputs
        ]
        for node, points in post_order(visits, partial(_aligned_visits, job, b)):
            if node in readers:
                e.provide(node, (b.once(node, partial(readers[node], cell.local)),), points)
        loop.store_all(e, job.outputs, sizes, cell.place)
    return b.finish("tiled", fills=tuple(job.outputs.values()), schedule="tiled", reason=tiling.reason)


def _aligned_visits(
    job: Job, b: KernelBuilder, visit: tuple[Instruction, tuple[Point, ...]]
) -> list[tuple[Instruction, tuple[Point, ...]]]:
    """The points at which the element emitter will ask for a node's operands."""
    node, points = visit
    operands = _aligned_operands(job, node)
    if operands and node.opcode == "reshape":
        points = tuple(tuple(map(b.simplify, rearranged(node, point) or ())) for point in points)
    return [(operand, points) for operand in operands]


def _stage(
    e: Elements, node: Instruction, pieces: Sequence[_Piece], origin: Point, out: Sweep
) -> Callable[[Sequence[Point]], ir.Operand]:
    """Writes a node's tile to shared memory, and gives the way to read it back. Loads are clamped instead
    of guarded, so that nothing keeps a thread from having all of them in flight."""
    b, element = e.b, node.array.element
    padding = least_conflicts(pieces[0].in_order_of, out, element.bytes, b.threads)
    tile = b.shared("tile", element, *padding.shape(math.prod(out.extents)))

    def slots(local: Sequence[Point], column: int = 0) -> list[Point]:
        return [padding.point(b.simplify(linearize(point, out.extents) + column)) for point in local]

    for piece in pieces:
        with piece.sweep.cells(b, origin) as cell:
            value = e.at(
                piece.node, loop.reshaped(b, cell.clamped, piece.sweep.sizes, piece.node.array.dimensions)
            )
            with b.when(cell.in_tile):
                memory.write(b, tile, slots(cell.local, piece.column), value)
    return lambda local: memory.read(b, tile, slots(local))
