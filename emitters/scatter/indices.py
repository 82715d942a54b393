"""Distributed indices: threads walk a stretch of entries, total each run of one key in registers, and
combine in memory when the key changes. It is right for any order, and pays off for sorted indices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from inbounds.analysis.hlo.sizes import expected, expr_of
from inbounds.analysis.kernel import ir
from inbounds.emitters import blocks
from inbounds.emitters.builder import Operands
from inbounds.emitters.scatter import hot_rows, target, updates
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.scatter.hot_rows import AddTotal
from inbounds.emitters.schedules.job import THREADS, floor_power_of_two
from inbounds.indexing.expr import Expr, ceildiv

_BATCH = 4  # entries whose loads are in flight together
_SCALAR_BATCH = 8
_LONGEST_STRETCH = 64
_WAVES = 4  # of resident threads, so that the last one's idle share is small


def obstacle(s: Scatter) -> str | None:
    if not s.monoid:
        return "the combiner is not known to be associative"
    if s.job.options.deterministic and not s.monoid.is_exact:
        return "the order of its atomics varies from run to run"
    return "no atomic is wide enough" if s.outputs[0].type.bytes > 8 else target.narrow_swap_obstacle(s)


def lanes(s: Scatter) -> int:
    """A thread's columns. Sorted indices leave few atomics, so then it is the loads that should be wide."""
    assert s.monoid is not None
    return s.lanes if s.op.attributes["indices_are_sorted"] else updates.widest_lanes(s, s.monoid.type)


def stretch(s: Scatter) -> int:
    """How many entries a thread walks."""
    vectors = s.columns // lanes(s)
    if vectors == 1:
        return _SCALAR_BATCH if s.columns == 1 else _BATCH
    even = s.expected_entries * expected(vectors) // (s.job.device.resident_threads * _WAVES)
    return max(2 * _BATCH, min(_LONGEST_STRETCH, floor_power_of_two(even)))


def kernels(s: Scatter) -> list[ir.Kernel]:
    return target.accumulating(s, partial(_kernel, s))


def _kernel(s: Scatter, buffer: ir.Buffer) -> ir.Kernel:
    monoid, width, length = s.monoid, lanes(s), stretch(s)
    assert monoid is not None
    vectors, is_one_vector = expr_of(s.columns // width), s.columns == width
    threads = hot_rows.THREADS if hot_rows.are_likely(s) else THREADS
    b, e = s.job.start(ceildiv(ceildiv(s.entries, length) * vectors, threads), threads)
    item = b.step(b.block * threads + b.thread, "i")
    first, columns = item // vectors * length, [item % vectors * width + lane for lane in range(width)]

    def to_output(key: ir.Operand, total: ir.Operand) -> None:
        with s.row_of(b, key) as row:
            s.combine_atomically(b, buffer, s.output_points(b, row, columns), total)

    def walk(batch: Sequence[tuple[ir.Operand, ir.Operand]], state: Operands, end_run: AddTotal) -> Operands:
        current, total = state
        for key, value in batch:
            changed = b.compare("NE", key, current)
            with b.when_set(changed):
                end_run(current, total)
            (total,) = monoid.combine(b, (b.select(changed, monoid.identity, total),), (value,))
            current = key
        return current, total

    def walk_batch(turn: Expr, state: Operands) -> Operands:
        return walk(s.batch(e, b.simplify(first + turn * _BATCH), _BATCH, columns), state, to_output)

    start = b.from_index(s.rows, s.counter), monoid.identity
    if is_one_vector:
        batch = s.batch(e, b.simplify(first), length, columns)
        hot = hot_rows.HotRows(s, b, [key for key, _ in batch], to_output) if hot_rows.are_likely(s) else None
        end_run = hot.combine if hot else to_output
        key, total = walk(batch, start, end_run)
        # Neighbouring threads have neighbouring stretches, so a run goes on through the warp.
        starts, (total,) = blocks.reduce_runs(b, key, (total,), partial(monoid.combine, b))
        end_run(b.select(starts, key, s.rows), total)
        if hot:
            hot.flush()
    else:
        to_output(*b.fold(length // _BATCH, "turn", start, walk_batch, (1, width)))
    return b.finish(
        "scatter_indices", schedule="indices", reason=f"{vectors} threads walk each {length} entries"
    )
