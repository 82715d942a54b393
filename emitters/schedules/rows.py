"""Folds along the minor axis: a team of threads takes each row.

A normalization passes over its row several times. The row is read once, and kept in registers or, if it
is long, in shared memory. Threads past the end repeat the last row or column, and only writes are guarded.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.sizes import Dimension, ceiling, expected, expr_of, largest
from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import KIB, MAX_THREADS
from inbounds.emitters import blocks, memory
from inbounds.emitters.builder import Operands, Point, at_most, below
from inbounds.emitters.elements import folds
from inbounds.emitters.fusion.fold_shape import FoldShape
from inbounds.emitters.fusion.group import Crossing
from inbounds.emitters.schedules import terms
from inbounds.emitters.schedules.job import THREADS, Job, ceil_power_of_two, floor_power_of_two
from inbounds.emitters.schedules.share import Share
from inbounds.emitters.schedules.terms import Order, point_at
from inbounds.indexing.expr import Expr, as_expr, delinearize, minimum

_TURNS = 4  # per thread, where the row allows: enough loads in flight, and few shuffles per element
_TURNS_FOR_BANDS, _WIDEST_TEAM_FOR_BANDS = 2, 512  # the columns' totals take registers too
_SHARED_BYTES_FOR_TOTALS = 2 * KIB
_WIDEST_TEAM_FOR_RUNS = 8  # such rows are so short that a warp reads the same lines in any order


def kernels(job: Job, shape: FoldShape) -> list[ir.Kernel]:
    op = job.group.folds[0]
    minor = next(extent for extent in reversed(folds.extents(op)) if extent != 1)
    lanes = memory.dividing_lanes(minor, terms.widest_streamed(job, shape.rows * shape.columns))
    if shape.is_one_block_per_row:
        return [_whole_rows(job, shape, lanes)]
    wanted = job.device.resident_threads // THREADS // expected(shape.rows)
    parts = max(1, min(wanted, expected(shape.columns) // (lanes * THREADS * _TURNS)))

    first = _RowKernel(job, shape.rows, shape.columns, lanes, THREADS, parts)
    totals = first.totals_of(op)
    partials, total = totals.buffers(job, shape.rows, parts), first.fold_terms(totals)
    with first.b.when(at_most(first.b.thread, 0)):
        for buffer, value in zip(partials, total, strict=True):
            memory.write(first.b, buffer, [(first.row, first.b.block % parts)], value)
    reason = f"{shape.rows} rows are too few, so {parts} blocks share each"
    split = first.b.finish("split_rows", fills=tuple(partials), schedule="row reduction", reason=reason)

    last = _RowKernel(job, shape.rows, parts, 1, min(THREADS, floor_power_of_two(parts)))
    totals = terms.Totals(last.e, op, totals.order)
    last.provide(totals, last.fold_partials(totals, partials))
    last.write_outputs()
    return [split, last.finish("one team folds each row's partial results")]


def _whole_rows(job: Job, shape: FoldShape, lanes: int) -> ir.Kernel:
    vectors, crossing = expected(shape.columns) // lanes, job.group.crossing
    passes = len(job.group.folds) + any(root.array.count != shape.rows for root in job.outputs)
    few_rows = expected(shape.rows) < job.device.resident_threads // THREADS
    widest = _WIDEST_TEAM_FOR_BANDS if crossing else MAX_THREADS if passes > 1 or few_rows else THREADS
    team = min(widest, floor_power_of_two(vectors // (_TURNS_FOR_BANDS if crossing else _TURNS)))
    kernel = _RowKernel(
        job, shape.rows, shape.columns, lanes, team, height=crossing.height if crossing else 1
    )
    with kernel.each_row(crossing):
        kept = "" if passes == 1 else kernel.keep_rows()
        for op in reversed(job.group.folds):
            totals = kernel.totals_of(op)
            total = kernel.fold_terms(totals)
            if passes > 1 and totals.order is Order.CONSECUTIVE:
                total = blocks.from_first(kernel.b, total, team)
            kernel.provide(totals, total)
        kernel.write_outputs()
    bands = f"; they total the columns of each {crossing.height} rows" if crossing else ""
    return kernel.finish(f"{team} threads take each row, {lanes} elements at a time{kept}{bands}")


class _RowKernel:
    def __init__(
        self, job: Job, rows: Dimension, columns: Dimension, lanes: int, team: int, parts: int = 1,
        height: int = 1,
    ) -> None:  # fmt: skip
        """`parts` blocks, each one team, share a row. Or else a team takes a band of `height` rows."""
        self.job, self.rows, self.length, self.lanes, self.team = job, rows, columns, lanes, team
        bands = ceiling(rows, height)
        threads = max(team, min(THREADS, max(ir.WARP, ceil_power_of_two(expected(bands)) * team)))
        self.b, self.e = job.start(expr_of(ceiling(bands, threads // team) * parts), threads)
        b = self.b
        self.band = b.step(
            b.block // parts * (threads // team) + b.thread // team, "band" if height > 1 else "row"
        )
        self.unclamped_row = self.band
        member = b.simplify(b.block % parts * team + b.thread % team)
        self.share = Share(columns // lanes, team * parts, member, unroll=16 if lanes == 1 else 8)
        self._copies: dict[ir.Buffer, ir.Buffer] = {}
        self._copies_are_filled = False

    @property
    def row(self) -> Expr:
        return self.b.simplify(minimum(self.unclamped_row, expr_of(self.rows) - 1))

    @contextmanager
    def each_row(self, crossing: Crossing | None) -> Iterator[None]:
        """Repeats the body for each row of the team's band, and totals the band's columns."""
        if not crossing:
            yield
            return
        b, fold = self.b, folds.Fold(self.e, crossing.op)
        sums = [b.local("column_totals", each, largest(self.share.turns), self.lanes) for each in fold.types]

        def slots(turn: Expr) -> list[Point]:
            return [(turn, as_expr(lane)) for lane in range(self.lanes)]

        def add_terms(turn: Expr) -> None:
            def write(values: Operands) -> None:
                for buffer, value in zip(sums, values, strict=True):
                    memory.write(b, buffer, slots(turn), value)

            def add() -> None:
                with b.when(below(self.unclamped_row, expr_of(self.rows))):
                    write(fold.combine(tuple(memory.read(b, each, slots(turn)) for each in sums), new))

            new = terms.terms_at(
                self.e, crossing.op, self._columns(self.share, turn), [self.row] * self.lanes
            )
            b.choose([at_most(k, 0)], lambda: write(new), add)

        def write_partials(turn: Expr) -> None:
            vector = self.share.item(turn)
            points = [(self.band, vector * self.lanes + lane) for lane in range(self.lanes)]
            with b.when(
                below(self.band * crossing.height, expr_of(self.rows)),
                below(vector, expr_of(self.share.count)),
            ):
                for node, buffer in zip(crossing.partials, sums, strict=True):
                    memory.write(b, self.job.outputs[node], points, memory.read(b, buffer, slots(turn)))

        with b.loop(crossing.height, "k") as k:
            self.unclamped_row = b.step(self.band * crossing.height + k, "row")
            yield
            self.share.visit(b, add_terms)  # a reduction never writes in place, so its inputs are still there
            if self.team > ir.WARP:
                b.barrier()  # the next row's totals go to the same shared memory
        self.share.visit(b, write_partials)

    def keep_rows(self) -> str:
        """Arranges that later passes do not read global memory again, and says how."""
        whole = self.rows * self.length
        inputs = [buffer for node, buffer in self.job.inputs.items() if node.array.count == whole]
        if self.share.is_unrolled:
            if len(inputs) > 1:  # what only a later pass needs would be loaded after the first pass's barrier
                self.share.visit(self.b, lambda turn: self._read_rows(inputs, turn))
            return ", and keep it in registers"
        slots = largest(self.share.turns) * self.b.threads * self.lanes
        room = self.job.device.shared_bytes - _SHARED_BYTES_FOR_TOTALS
        if not isinstance(self.length, int) or slots * sum(each.type.bytes for each in inputs) > room:
            return "; it is too long to keep on chip"
        self._copies = {buffer: self.b.shared("row_copy", buffer.type, slots) for buffer in inputs}
        return ", and keep it in shared memory"

    def totals_of(self, op: Instruction) -> terms.Totals:
        order = terms.order_of(self.job, op)
        if order is Order.BY_POSITION and self.team <= _WIDEST_TEAM_FOR_RUNS:
            order = Order.CONSECUTIVE
        return terms.Totals(self.e, op, order)

    def fold_terms(self, totals: terms.Totals) -> Operands:
        """The total of the team's terms. Of consecutive ones, only its first thread has that."""
        b, combine, share = self.b, totals.fold.combine, self._share_for(totals)

        def terms_of(turn: Expr) -> Operands:
            if not share.is_consecutive:
                self._through_copies(turn)
            values = terms.terms_at(self.e, totals.op, [self.row] * self.lanes, self._columns(share, turn))
            return blocks.reduce_lanes(b, values, self.lanes, combine) if share.is_consecutive else values

        lanes = 1 if share.is_consecutive else self.lanes
        own = totals.of_member(share.fold(b, terms_of, combine, lanes), share)
        self._copies_are_filled |= not share.is_consecutive
        return blocks.reduce_team(
            b, blocks.reduce_lanes(b, own, lanes, totals.combine), self.team, totals.combine
        )

    def fold_partials(self, totals: terms.Totals, partials: Sequence[ir.Buffer]) -> Operands:
        b, share = self.b, self._share_for(totals)

        def partials_of(turn: Expr) -> Operands:
            point = (self.row, share.clamped_item(b, turn))
            return tuple(memory.read_input(b, each, [point]) for each in partials)

        return blocks.reduce_team(b, share.fold(b, partials_of, totals.combine, 1), self.team, totals.combine)

    def provide(self, totals: terms.Totals, total: Operands) -> None:
        self.e.provide(totals.op, totals.results(total))

    def write_outputs(self) -> None:
        b, length, crossing = self.b, expr_of(self.length), self.job.group.crossing
        outputs = {
            root: each
            for root, each in self.job.outputs.items()
            if not crossing or root not in crossing.partials
        }
        per_row = [root for root in outputs if root.array.count == self.rows]
        per_element = [root for root in outputs if root not in per_row]
        exists = below(self.unclamped_row, expr_of(self.rows))

        def write_elements(turn: Expr) -> None:
            self._through_copies(turn)
            vector = self.share.item(turn)
            computed = [self.row * length + column for column in self._columns(self.share, turn)]
            values = [self.e.at(root, self._points(root, computed)) for root in per_element]
            with b.when(exists, below(vector, expr_of(self.share.count))):
                owned = [self.unclamped_row * length + vector * self.lanes + k for k in range(self.lanes)]
                for root, value in zip(per_element, values, strict=True):
                    memory.write(b, outputs[root], self._points(root, owned), value)

        if per_element:
            self.share.visit(b, write_elements)
        if per_row:
            with b.when(exists, at_most(self.share.member, 0)):
                for root in per_row:
                    points = self._points(root, [self.unclamped_row])
                    memory.write(b, outputs[root], points, self.e.at(root, points))

    def finish(self, reason: str) -> ir.Kernel:
        return self.b.finish(
            "rows", fills=tuple(self.job.outputs.values()), schedule="row reduction", reason=reason
        )

    def _share_for(self, totals: terms.Totals) -> Share:
        return replace(self.share, is_consecutive=totals.order is Order.CONSECUTIVE)

    def _columns(self, share: Share, turn: Expr) -> list[Expr]:
        vector = share.clamped_item(self.b, turn)
        return [vector * self.lanes + lane for lane in range(self.lanes)]

    def _points(self, root: Instruction, indices: Sequence[Expr]) -> list[tuple[Expr, ...]]:
        return [point_at(self.b, index, root.array.extents) for index in indices]

    def _offsets(self, turn: Expr) -> list[Expr]:
        start = self.row * expr_of(self.length)
        return [self.b.simplify(start + column) for column in self._columns(self.share, turn)]

    def _read_rows(self, buffers: Iterable[ir.Buffer], turn: Expr) -> list[ir.Operand]:
        return [
            memory.read_input(self.b, buffer, [delinearize(at, buffer.shape) for at in self._offsets(turn)])
            for buffer in buffers
        ]

    def _through_copies(self, turn: Expr) -> None:
        """Each thread reads back only what it wrote itself, so the copies need no barrier."""
        b = self.b
        slots = [((turn * b.threads + b.thread) * self.lanes + lane,) for lane in range(self.lanes)]
        if self._copies_are_filled:
            for buffer, copy in self._copies.items():
                memory.hold(b, buffer, self._offsets(turn), memory.read(b, copy, slots))
            return
        for copy, value in zip(self._copies.values(), self._read_rows(self._copies, turn), strict=True):
            memory.write(b, copy, slots, value)
