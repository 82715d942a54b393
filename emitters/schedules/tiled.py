"""The tiled schedule, for when reads and writes cannot both coalesce.

A block first computes the awkward nodes of a fusion over one tile, in the order in which their inputs lie,
and puts them in shared memory. Then it goes on as a loop does, in the order of the outputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from inbounds.analysis.hlo.module import Instruction, post_order
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import KernelBuilder, Point
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.elements.movement import rearranged
from inbounds.emitters.schedules import loop
from inbounds.emitters.schedules.job import THREADS, Job
from inbounds.emitters.schedules.tile import Sweep, least_conflicts
from inbounds.indexing.expr import delinearize, linearize

_MANY_TURNS = 48


@dataclass(frozen=True)
class Piece:
    """A node that fills part of a staged one: its linear index runs over `sweep`'s box, from `column` on."""

    node: Instruction
    sweep: Sweep
    in_order_of: Sweep  # the same, as a sweep of the whole tile
    column: int = 0


@dataclass(frozen=True)
class Tiling:
    sizes: tuple[int, ...]
    extents: tuple[int, ...]
    staged: dict[Instruction, list[Piece]]
    reason: str


def aligned_operands(job: Job, node: Instruction) -> list[Instruction]:
    """The operands that a node reads at its own linear index."""
    if node in job.inputs or not (node.opcode in ELEMENTWISE or node.opcode == "reshape"):
        return []
    return [operand for operand in node.operands if operand.array.rank]


def tile_counts(tiling: Tiling) -> list[int]:
    return [-(-size // extent) for size, extent in zip(tiling.sizes, tiling.extents, strict=True)]


def _threads(sweeps: Sequence[Sweep]) -> int:
    """Twice the usual number, if that nearly halves many turns."""
    few, many = (sum(sweep.arrangement(count).turns for sweep in sweeps) for count in (THREADS, 2 * THREADS))
    return 2 * THREADS if few > _MANY_TURNS and 16 * many <= 9 * few else THREADS


def kernel(job: Job, tiling: Tiling) -> ir.Kernel:
    sizes, extents, counts = tiling.sizes, tiling.extents, tile_counts(tiling)
    out = Sweep(sizes, extents, tuple(range(len(sizes))))
    out = replace(out, lanes=math.gcd(out.widest_lanes, memory.widest_lanes(*job.outputs.values())))
    sweeps = [out, *(piece.sweep for pieces in tiling.staged.values() for piece in pieces)]
    b, e = job.start(math.prod(counts), _threads(sweeps))
    numbers = [b.label(at, f"tile{axis}") for axis, at in enumerate(delinearize(b.block, counts))]
    origin = tuple(number * extent for number, extent in zip(numbers, extents, strict=True))
    readers = {node: _stage(e, node, pieces, origin, out) for node, pieces in tiling.staged.items()}
    b.barrier()
    with out.cells(b, origin) as cell, b.when(*cell.in_tile, *cell.in_tensor):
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
    operands = aligned_operands(job, node)
    if operands and node.opcode == "reshape":
        points = tuple(tuple(map(b.simplify, rearranged(node, point) or ())) for point in points)
    return [(operand, points) for operand in operands]


def _stage(
    e: Elements, node: Instruction, pieces: Sequence[Piece], origin: Point, out: Sweep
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
            with b.when(*cell.in_tile):
                memory.write(b, tile, slots(cell.local, piece.column), value)
    return lambda local: memory.read(b, tile, slots(local))
