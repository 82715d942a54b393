"""The dot schedule: each block takes a tile of the result, and tensor cores sum over the depth.

If there are too few tiles to fill the GPU, the depth is split. A second kernel then adds the parts in order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.kernel import ir
from inbounds.analysis.op_maps.builder import by_axis
from inbounds.analysis.op_maps.queries import input_to_output
from inbounds.emitters import memory
from inbounds.emitters.builder import Operands, Point, below
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.elements.folds import Fold, accumulator_types
from inbounds.emitters.fusion.dots import DotAxes, factor_type
from inbounds.emitters.schedules.dot_tiles import Problem, TileSizes, candidates
from inbounds.emitters.schedules.grid import each_item, start_flat
from inbounds.emitters.schedules.job import Job, Scheduled
from inbounds.emitters.tile_builder import TileBuilder
from inbounds.indexing.expr import Expr, delinearize, substitute_all


def schedule(job: Job) -> Scheduled:
    product = _Product(job)
    sizes = candidates(product.problem, job.device)
    first, *others = map(product.kernels, sizes[:1] if job.options.deterministic else sizes)
    tuning = f"; {len(sizes)} tile sizes are timed, and the fastest is kept" * bool(others)
    return Scheduled("dot", f"{product.problem} on tensor cores, through Triton{tuning}", first, others)


class _Product:
    def __init__(self, job: Job) -> None:
        self.job, self.dot = job, job.group.folds[0]
        self.axes = lhs, rhs = DotAxes.of(self.dot, 0), DotAxes.of(self.dot, 1)
        factor = factor_type(self.dot)
        assert factor is not None
        self.factor, self.total = factor, accumulator_types(self.dot)[0]
        counts = lhs.count(lhs.batch), lhs.count(lhs.free), rhs.count(rhs.free), lhs.count(lhs.contracted)
        self.problem = Problem(*counts, factor.bytes)

    def kernels(self, sizes: TileSizes) -> list[ir.Kernel]:
        if sizes.splits == 1:
            return [self._tiles(sizes, None)]
        partials = self.job.names.buffer("partials", self.total, sizes.splits, *self.problem[:3])
        return [self._tiles(sizes, partials), self._sum(partials)]

    def _tiles(self, sizes: TileSizes, partials: ir.Buffer | None) -> ir.Kernel:
        p, order = self.problem, -1 if sizes.is_transposed else 1
        counts = (sizes.splits, p.batch, -(-p.rows // sizes.rows), -(-p.columns // sizes.columns))
        extents = (sizes.rows, sizes.columns)[::order]
        b = TileBuilder(math.prod(counts), sizes.warps, extents[0], extents[1], sizes.stages)
        e = Elements(b, self.job.inputs)
        names = ("part", "batch", "tile_row", "tile_column")
        part, batch, *tile = map(b.label, delinearize(b.block, counts), names)
        within = (b.row, b.column)[::order]
        free = tile[0] * sizes.rows + within[0], tile[1] * sizes.columns + within[1]
        inside = below(free[0], p.rows), below(free[1], p.columns)
        turns = -(-p.depth // (sizes.depth * sizes.splits))

        def factor(operand: int, turn: Expr, depth: Expr) -> ir.Operand:
            position = (part * turns + turn) * sizes.depth + depth

            def element() -> Operands:
                with b.when(inside[operand]):
                    point = self._operand_point(operand, batch, free[operand], position)
                    return (
                        b.convert(
                            e.at(self.dot.operands[operand], [tuple(map(b.simplify, point))]), self.factor
                        ),
                    )

            return b.choose([below(position, p.depth)], element, lambda: [ir.Constant(self.factor, 0)])[0]

        def add(turn: Expr, sums: Operands) -> Operands:
            factors = [partial(factor, operand, turn) for operand in (0, 1)][::order]
            is_tf32 = self.dot.attributes.get("algorithm") == "dot_tf32_tf32_f32"
            return (b.dot(sums[0], sizes.depth, factors, "tf32" if is_tf32 else "ieee"),)

        (sums,) = b.fold(turns, "turn", [ir.Constant(self.total, 0)], add)
        with b.when(*inside):
            if partials:
                memory.write(b, partials, [tuple(map(b.simplify, (part, batch, *free)))], sums)
            else:
                self._finish(e, [(batch, *free)], sums)
        fills = (partials,) if partials else tuple(self.job.outputs.values())
        return b.finish("dot", fills=fills, schedule="dot", reason=str(sizes))

    def _sum(self, partials: ir.Buffer) -> ir.Kernel:
        p, parts = self.problem, partials.shape[0].constant
        lanes = memory.dividing_lanes(p.columns, memory.widest_lanes(partials))
        vectors = p.batch * p.rows * p.columns // lanes
        b, e = start_flat(self.job, vectors)
        with each_item(b, vectors) as item:
            places = [
                tuple(map(b.simplify, delinearize(item * lanes + lane, p[:3]))) for lane in range(lanes)
            ]

            def add(part: Expr, sums: Operands) -> Operands:
                return (
                    b.compute("add", *sums, memory.read_input(b, partials, [(part, *at) for at in places])),
                )

            (sums,) = b.fold(parts, "part", [ir.Constant(self.total, 0)], add, lanes, unroll=8)
            self._finish(e, places, sums)
        fills = tuple(self.job.outputs.values())
        return b.finish("dot_sum", fills=fills, schedule="dot", reason=f"it adds {parts} parts in order")

    def _finish(self, e: Elements, places: Sequence[Point], sums: ir.Operand) -> None:
        """Runs the consumers on sums at some batches, rows and columns, and stores the root."""
        ((root, buffer),) = self.job.outputs.items()
        e.provide(self.dot, Fold(e, self.dot).results((sums,)))
        points = [tuple(map(e.b.simplify, self._root_point(*place))) for place in places]
        memory.write(e.b, buffer, points, e.at(root, points))

    def _operand_point(self, operand: int, batch: Expr, free: Expr, depth: Expr) -> Point:
        axes, placed = self.axes[operand], dict[int, Expr]()
        for role, index in ((axes.batch, batch), (axes.free, free), (axes.contracted, depth)):
            placed |= dict(zip(role, delinearize(index, axes.sizes(role)), strict=True))
        return tuple(by_axis(placed))

    def _root_point(self, batch: Expr, row: Expr, column: Expr) -> Point:
        """Follows an element of the dot through its consumers. All ways lead to one place."""
        lhs, rhs = self.axes
        parts = ((batch, lhs.sizes(lhs.batch)), (row, lhs.sizes(lhs.free)), (column, rhs.sizes(rhs.free)))
        points: dict[Instruction, Point] = {
            self.dot: tuple(at for part in parts for at in delinearize(*part))
        }
        for node in reversed(self.job.group.members):
            for number, operand in enumerate(node.operands):
                if operand in points and node not in points:
                    step = input_to_output(node, number)[0][0]
                    points[node] = substitute_all(
                        step.results, dict(zip(step.dimensions, points[operand], strict=True))
                    )
        return points[self.job.group.head]
