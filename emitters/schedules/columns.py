"""Folds across the minor axis: neighbouring threads take neighbouring results, so that reads coalesce."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from inbounds.analysis.hlo.sizes import Dimension, ceiling, expected, expr_of
from inbounds.analysis.hlo.types import leaves
from inbounds.analysis.kernel import ir
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import Operands, below
from inbounds.emitters.fusion.fold_shape import FoldShape
from inbounds.emitters.schedules import terms
from inbounds.emitters.schedules.job import THREADS, Job
from inbounds.emitters.schedules.share import Share
from inbounds.emitters.schedules.terms import Order, point_at
from inbounds.indexing.expr import Expr, minimum

_BLOCKS_PER_MULTIPROCESSOR = 4
_FEWEST_TURNS = 16  # below this, splitting saves less than a second kernel costs
_UNROLL = 8


def kernels(job: Job, shape: FoldShape) -> list[ir.Kernel]:
    op, crossing = job.group.folds[0], job.group.crossing
    if crossing:
        return _from_bands(job, shape, [job.inputs[each] for each in crossing.partials])
    minor = next((size for size in reversed(leaves(op.shape)[0].extents) if size != 1), 1)
    lanes = memory.dividing_lanes(minor, terms.widest_streamed(job, shape.rows * shape.columns))
    return _in_parts(job, shape.rows, shape.columns, lanes, _ColumnKernel.fold_terms)


def _from_bands(job: Job, shape: FoldShape, partials: Sequence[ir.Buffer]) -> list[ir.Kernel]:
    """A kernel of rows has totalled each band of them."""
    lanes = memory.dividing_lanes(shape.rows, memory.widest_lanes(*partials))
    bands = partials[0].shape[0].constant
    return _in_parts(job, shape.rows, bands, lanes, lambda kernel: kernel.fold_partials(partials))


def _in_parts(
    job: Job, results: Dimension, terms_each: Dimension, lanes: int, fold: Callable[[_ColumnKernel], Operands]
) -> list[ir.Kernel]:
    across, down, strips = _block_shape(results // lanes, terms_each)
    wanted = job.device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR // expected(strips)
    parts = max(1, min(wanted, expected(terms_each) // (down * _FEWEST_TURNS)))
    reason = f"blocks of {across} by {down} threads, {lanes} results each"
    first = _ColumnKernel(job, results, terms_each, lanes, parts)
    if parts == 1:
        return [first.finish(fold(first), reason)]
    partials = first.totals.buffers(job, parts, results)
    with first.block_totals(fold(first)) as (indices, totals):
        for buffer, total in zip(partials, totals, strict=True):
            memory.write(first.b, buffer, [(first.part, index) for index in indices], total)
    reason += f"; {parts} blocks share each strip"
    split = first.b.finish("split_columns", fills=tuple(partials), schedule="column reduction", reason=reason)
    last = _ColumnKernel(job, results, parts, 1, 1)
    return [split, last.finish(last.fold_partials(partials), "it folds the partial results")]


def _block_shape(vectors: Dimension, terms_each: Dimension) -> tuple[int, int, Dimension]:
    """Threads across the results and down the terms, and how many such strips there are."""
    across = vectors if isinstance(vectors, int) and vectors <= 2 * ir.WARP else ir.WARP
    return across, min(expected(terms_each), THREADS // across), ceiling(vectors, across)


class _ColumnKernel:
    def __init__(self, job: Job, results: Dimension, terms_each: Dimension, lanes: int, parts: int) -> None:
        self.job, self.op, self.lanes, self.vectors = (
            job,
            job.group.folds[0],
            lanes,
            expr_of(results // lanes),
        )
        self.across, down, strips = _block_shape(results // lanes, terms_each)
        self.b, self.e = job.start(expr_of(strips * parts), self.across * down)
        b = self.b
        x, y = b.label(b.thread % self.across, "x"), b.label(b.thread // self.across, "y")
        self.part = b.label(b.block % parts, "part")
        self.vector = b.step(b.block // parts * self.across + x, "i")
        # Reads coalesce across the results, however the terms are divided, so runs of them cost nothing.
        order = Order.ANY if terms.order_of(job, self.op) is Order.ANY else Order.CONSECUTIVE
        self.totals = terms.Totals(self.e, self.op, order)
        self.share = Share(terms_each, down * parts, self.part * down + y, _UNROLL, order is not Order.ANY)

    def fold_terms(self) -> Operands:
        """The thread's total."""

        def terms_of(turn: Expr) -> Operands:
            position = self.share.clamped_item(self.b, turn)
            return terms.terms_at(self.e, self.op, self._clamped_results(), [position] * self.lanes)

        own = self.share.fold(self.b, terms_of, self.totals.fold.combine, self.lanes)
        return self.totals.of_member(own, self.share)

    def fold_partials(self, partials: Sequence[ir.Buffer]) -> Operands:
        def partials_of(turn: Expr) -> Operands:
            points = [(self.share.clamped_item(self.b, turn), at) for at in self._clamped_results()]
            return tuple(memory.read_input(self.b, each, points) for each in partials)

        return self.share.fold(self.b, partials_of, self.totals.combine, self.lanes)

    @contextmanager
    def block_totals(self, own: Operands) -> Iterator[tuple[list[Expr], Operands]]:
        """Enters, in the block's first row of threads, with their results' indices and the block's totals."""
        exists = below(self.vector, self.vectors)
        with blocks.reduce_down(self.b, own, self.across, self.totals.combine, exists) as totals:
            yield self._lanes_of(self.vector), totals

    def finish(self, own: Operands, reason: str) -> ir.Kernel:
        b, outputs = self.b, self.job.outputs
        with self.block_totals(own) as (results, totals):
            self.e.provide(self.op, self.totals.results(totals))
            for root, buffer in outputs.items():
                points = [point_at(b, result, root.array.extents) for result in results]
                memory.write(b, buffer, points, self.e.at(root, points))
        return b.finish("columns", fills=tuple(outputs.values()), schedule="column reduction", reason=reason)

    def _clamped_results(self) -> list[Expr]:
        return self._lanes_of(minimum(self.vector, self.vectors - 1))

    def _lanes_of(self, vector: Expr) -> list[Expr]:
        return [self.b.simplify(vector * self.lanes + lane) for lane in range(self.lanes)]
