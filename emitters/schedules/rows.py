"""Folds along the minor axis: a team of threads takes each row.

A normalization passes over its row several times. The row is read once, and kept in registers or, if it
is long, in shared memory. Threads past the end repeat the last row or column, and only writes are guarded.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import KIB, MAX_THREADS
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import Operands, at_most, below
from inbounds.emitters.elements import folds
from inbounds.emitters.schedules import terms
from inbounds.emitters.schedules.fold_shape import FoldShape
from inbounds.emitters.schedules.job import THREADS, Job, ceil_power_of_two, floor_power_of_two
from inbounds.emitters.schedules.terms import Share, point_at
from inbounds.indexing.expr import Expr, delinearize, minimum

_TURNS = 4  # per thread, where the row allows: enough loads in flight, and few shuffles per element
_SHARED_BYTES_FOR_TOTALS = 2 * KIB


def kernels(job: Job, shape: FoldShape) -> list[ir.Kernel]:
    op = job.group.folds[0]
    minor = next(extent for extent in reversed(folds.extents(op)) if extent > 1)
    lanes = memory.dividing_lanes(minor, terms.widest_streamed(job, shape.rows * shape.columns))
    if shape.is_one_block_per_row:
        return [_whole_rows(job, shape, lanes)]
    wanted = job.device.resident_threads // THREADS // shape.rows
    parts = max(1, min(wanted, shape.columns // (lanes * THREADS * _TURNS)))
    partials = terms.partial_buffers(job, op, shape.rows, parts)

    first = _RowKernel(job, shape.rows, shape.columns, lanes, THREADS, parts)
    totals = first.total(op, partial(first.terms_of, op))
    with first.b.when(at_most(first.b.thread, 0)):
        for buffer, total in zip(partials, totals, strict=True):
            memory.write(first.b, buffer, [(first.row, first.b.block % parts)], total)
    reason = f"{shape.rows} rows are too few, so {parts} blocks share each"
    split = first.b.finish("split_rows", fills=tuple(partials), schedule="row reduction", reason=reason)

    last = _RowKernel(job, shape.rows, parts, 1, min(THREADS, floor_power_of_two(parts)))
    last.fold(
        op,
        lambda turn: tuple(memory.read_input(last.b, p, [(last.row, *last.columns(turn))]) for p in partials),
    )
    return [split, last.finish("one team folds each row's partial results")]


def _whole_rows(job: Job, shape: FoldShape, lanes: int) -> ir.Kernel:
    vectors = shape.columns // lanes
    passes = len(job.group.folds) + any(root.array.size > shape.rows for root in job.outputs)
    few_rows = shape.rows < job.device.resident_threads // THREADS
    largest = MAX_THREADS if passes > 1 or few_rows else THREADS
    team = min(largest, floor_power_of_two(vectors // _TURNS))
    kernel = _RowKernel(job, shape.rows, shape.columns, lanes, team)
    kept = "" if passes == 1 else kernel.keep_rows()
    for op in reversed(job.group.folds):
        kernel.fold(op, partial(kernel.terms_of, op))
    return kernel.finish(f"{team} threads take each row, {lanes} elements at a time{kept}")


class _RowKernel:
    def __init__(self, job: Job, rows: int, columns: int, lanes: int, team: int, parts: int = 1) -> None:
        """`parts` blocks, each one team, share a row."""
        self.job, self.rows, self.length, self.lanes, self.team = job, rows, columns, lanes, team
        threads = max(team, min(THREADS, max(ir.WARP, ceil_power_of_two(rows) * team)))
        self.b, self.e = job.start(-(-rows * team // threads) * parts, threads)
        b = self.b
        self.unclamped_row = b.step(b.block // parts * (threads // team) + b.thread // team, "row")
        self.row = b.simplify(minimum(self.unclamped_row, rows - 1))
        member = b.simplify(b.block % parts * team + b.thread % team)
        self.share = Share(columns // lanes, team * parts, member, unroll=16 if lanes == 1 else 8)
        self._copies: dict[ir.Buffer, ir.Buffer] = {}
        self._copies_are_filled = False

    def keep_rows(self) -> str:
        """Arranges that later passes do not read global memory again, and says how."""
        if self.share.is_unrolled:
            return ", and keep it in registers"
        inputs = [
            buffer for node, buffer in self.job.inputs.items() if node.array.size == self.rows * self.length
        ]
        slots = self.share.turns * self.b.threads * self.lanes
        if (
            slots * sum(each.type.bytes for each in inputs)
            > self.job.device.shared_bytes - _SHARED_BYTES_FOR_TOTALS
        ):
            return "; it is too long to keep on chip"
        self._copies = {buffer: self.b.shared("row_copy", buffer.type, slots) for buffer in inputs}
        return ", and keep it in shared memory"

    def columns(self, turn: Expr) -> list[Expr]:
        vector = self.b.simplify(minimum(self.share.item(turn), self.share.count - 1))
        return [vector * self.lanes + lane for lane in range(self.lanes)]

    def terms_of(self, op: Instruction, turn: Expr) -> Operands:
        self._through_copies(turn)
        return terms.terms_at(self.e, op, [self.row] * self.lanes, self.columns(turn))

    def total(self, op: Instruction, terms_of: Callable[[Expr], Operands]) -> Operands:
        combine = folds.Fold(self.e, op).combine
        own = self.share.fold(self.b, terms_of, combine, self.lanes)
        self._copies_are_filled = True
        return blocks.reduce_team(
            self.b, blocks.reduce_lanes(self.b, own, self.lanes, combine), self.team, combine
        )

    def fold(self, op: Instruction, terms_of: Callable[[Expr], Operands]) -> None:
        fold = folds.Fold(self.e, op)
        total = self.total(op, terms_of)
        self.e.provide(op, fold.results(fold.combine(fold.initial(), total)))

    def finish(self, reason: str) -> ir.Kernel:
        b, outputs = self.b, self.job.outputs
        per_row = [root for root in outputs if root.array.size == self.rows]
        per_element = [root for root in outputs if root.array.size != self.rows]

        def write_elements(turn: Expr) -> None:
            self._through_copies(turn)
            vector = self.share.item(turn)
            computed = [self.row * self.length + column for column in self.columns(turn)]
            values = [self.e.at(root, self._points(root, computed)) for root in per_element]
            with b.when(below(self.unclamped_row, self.rows), below(vector, self.share.count)):
                owned = [
                    self.unclamped_row * self.length + vector * self.lanes + k for k in range(self.lanes)
                ]
                for root, value in zip(per_element, values, strict=True):
                    memory.write(b, outputs[root], self._points(root, owned), value)

        if per_element:
            self.share.visit(b, write_elements)
        if per_row:
            with b.when(below(self.unclamped_row, self.rows), at_most(self.share.member, 0)):
                for root in per_row:
                    points = self._points(root, [self.unclamped_row])
                    memory.write(b, outputs[root], points, self.e.at(root, points))
        return b.finish("rows", fills=tuple(outputs.values()), schedule="row reduction", reason=reason)

    def _points(self, root: Instruction, indices: Sequence[Expr]) -> list[tuple[Expr, ...]]:
        return [point_at(self.b, index, root.array.dimensions) for index in indices]

    def _through_copies(self, turn: Expr) -> None:
        """Each thread reads back only what it wrote itself, so the copies need no barrier."""
        b = self.b
        slots = [((turn * b.threads + b.thread) * self.lanes + lane,) for lane in range(self.lanes)]
        offsets = [b.simplify(self.row * self.length + column) for column in self.columns(turn)]
        for buffer, copy in self._copies.items():
            if self._copies_are_filled:
                memory.hold(b, buffer, offsets, memory.read(b, copy, slots))
            else:
                points = [delinearize(offset, buffer.shape) for offset in offsets]
                memory.write(b, copy, slots, memory.read_input(b, buffer, points))
