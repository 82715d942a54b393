"""Folds across the minor axis: neighbouring threads take neighbouring results, so that reads coalesce."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from inbounds.analysis.hlo.types import leaves
from inbounds.analysis.kernel import ir
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import Operands, below
from inbounds.emitters.elements import folds
from inbounds.emitters.schedules import terms
from inbounds.emitters.schedules.fold_shape import FoldShape
from inbounds.emitters.schedules.job import THREADS, Job
from inbounds.emitters.schedules.terms import Share, point_at
from inbounds.indexing.expr import Expr, minimum

_BLOCKS_PER_MULTIPROCESSOR = 4
_FEWEST_TURNS = 16  # below this, splitting saves less than a second kernel costs
_UNROLL = 8


def kernels(job: Job, shape: FoldShape) -> list[ir.Kernel]:
    op = job.group.folds[0]
    minor = next((size for size in reversed(leaves(op.shape)[0].dimensions) if size > 1), 1)
    lanes = memory.dividing_lanes(minor, terms.widest_streamed(job, shape.rows * shape.columns))
    across, down, strips = _block_shape(shape.rows // lanes, shape.columns)
    wanted = job.device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR // strips
    parts = max(1, min(wanted, shape.columns // (down * _FEWEST_TURNS)))
    reason = f"blocks of {across} by {down} threads, {lanes} results each"
    first = _ColumnKernel(job, shape.rows, shape.columns, lanes, parts)
    if parts == 1:
        return [first.finish(first.terms, reason)]
    partials = terms.partial_buffers(job, op, parts, shape.rows)
    with first.totals(first.terms) as (results, totals):
        for buffer, total in zip(partials, totals, strict=True):
            memory.write(first.b, buffer, [(first.part, result) for result in results], total)
    reason += f"; {parts} blocks share each strip"
    split = first.b.finish("split_columns", fills=tuple(partials), schedule="column reduction", reason=reason)
    last = _ColumnKernel(job, shape.rows, parts, 1, 1)

    def partial_results(results: Sequence[Expr], part: Expr) -> Operands:
        return tuple(memory.read_input(last.b, each, [(part, at) for at in results]) for each in partials)

    return [split, last.finish(partial_results, "it folds the partial results")]


def _block_shape(vectors: int, terms_each: int) -> tuple[int, int, int]:
    """Threads across the results and down the terms, and how many such strips there are."""
    across = vectors if vectors <= 2 * ir.WARP else ir.WARP
    return across, min(terms_each, THREADS // across), -(-vectors // across)


class _ColumnKernel:
    def __init__(self, job: Job, results: int, terms_each: int, lanes: int, parts: int) -> None:
        self.job, self.op, self.lanes, self.vectors = job, job.group.folds[0], lanes, results // lanes
        self.across, self.down, strips = _block_shape(self.vectors, terms_each)
        self.b, self.e = job.start(strips * parts, self.across * self.down)
        b = self.b
        x, y = b.label(b.thread % self.across, "x"), b.label(b.thread // self.across, "y")
        self.part = b.label(b.block // strips, "part")
        self.vector = b.step(b.block % strips * self.across + x, "i")
        self.share = Share(terms_each, self.down * parts, self.part * self.down + y, _UNROLL)

    def terms(self, results: Sequence[Expr], position: Expr) -> Operands:
        return terms.terms_at(self.e, self.op, results, [position] * self.lanes)

    @contextmanager
    def totals(
        self, terms_at: Callable[[Sequence[Expr], Expr], Operands]
    ) -> Iterator[tuple[list[Expr], Operands]]:
        """Enters, in the block's first row of threads, with their results' indices and the block's totals."""
        b, lanes, combine = self.b, self.lanes, folds.Fold(self.e, self.op).combine

        def terms_of(turn: Expr) -> Operands:
            results = self._lanes_of(minimum(self.vector, self.vectors - 1))
            return terms_at(results, b.simplify(minimum(self.share.item(turn), self.share.count - 1)))

        own = self.share.fold(b, terms_of, combine, lanes)
        with blocks.reduce_down(b, own, self.across, combine, below(self.vector, self.vectors)) as totals:
            yield self._lanes_of(self.vector), totals

    def finish(self, terms_at: Callable[[Sequence[Expr], Expr], Operands], reason: str) -> ir.Kernel:
        b, fold, outputs = self.b, folds.Fold(self.e, self.op), self.job.outputs
        with self.totals(terms_at) as (results, totals):
            self.e.provide(self.op, fold.results(fold.combine(fold.initial(), totals)))
            for root, buffer in outputs.items():
                points = [point_at(b, result, root.array.dimensions) for result in results]
                memory.write(b, buffer, points, self.e.at(root, points))
        return b.finish("columns", fills=tuple(outputs.values()), schedule="column reduction", reason=reason)

    def _lanes_of(self, vector: Expr) -> list[Expr]:
        return [self.b.simplify(vector * self.lanes + lane) for lane in range(self.lanes)]
