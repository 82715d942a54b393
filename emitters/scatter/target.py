"""How a scatter's operand gets into its output: copied before the updates, or fused with them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from inbounds.analysis.hlo.build import filled, make
from inbounds.analysis.hlo.module import Instruction, Padding, Slice
from inbounds.analysis.hlo.types import ArrayShape, ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import Operands
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules import loop
from inbounds.indexing.expr import Expr


def copies(s: Scatter) -> list[ir.Kernel]:
    """Kernels that put each operand in its output, unless it is already there."""
    pairs = zip(s.operands, s.outputs, strict=True)
    return [
        loop.fill(s.job, {node: output}, "fill")
        for node, output in pairs
        if s.job.inputs.get(node) is not output
    ]


def accumulating(s: Scatter, update: Callable[[ir.Buffer], ir.Kernel], spare: int = 0) -> list[ir.Kernel]:
    """Runs atomic updates on a copy of the operand. That is the output itself, unless rounding at each
    update would lose the sum, or the last axis is to have `spare` columns."""
    (operand,), (output,) = s.operands, s.outputs
    if not needs_accumulator(s) and not spare:
        return [*copies(s), _sparing_the_cache(s, update(output))]
    if spare:
        zero = filled(ArrayShape(operand.array.element, ()), 0, "zero")
        edges = [Padding(0, 0)] * (len(s.shape) - 1) + [Padding(0, spare)]
        operand = make("pad", [operand, zero], padding=edges)
    wide = s.job.names.buffer("accumulator", ElementType.F32, *operand.array.exprs)
    sums = Instruction(s.op.name, "parameter", ArrayShape(wide.type, operand.array.extents), (), {})
    wanted = make("slice", [sums], slice=[Slice(0, size) for size in s.shape]) if spare else sums
    rounded = loop.fill(replace(s.job, inputs={sums: wide}), {wanted: output}, "finish")
    return [loop.fill(s.job, {operand: wide}, "fill"), _sparing_the_cache(s, update(wide)), rounded]


def _sparing_the_cache(s: Scatter, kernel: ir.Kernel) -> ir.Kernel:
    """Updates are read once, and so many that they would push the atomics' targets out of the cache."""
    count = s.updates[0].array.expected_size
    inputs = (buffer for node, buffer in s.job.inputs.items() if node.array.expected_size == count)
    streamed = tuple(each for each in inputs if each not in s.outputs)
    is_large = count * sum(each.type.bytes for each in streamed) > s.job.device.l2_bytes
    return replace(kernel, streamed=streamed) if is_large else kernel


def needs_accumulator(s: Scatter) -> bool:
    return s.outputs[0].type in (ElementType.F16, ElementType.BF16) and not s.overwrites and not s.is_unique


def narrow_swap_obstacle(s: Scatter) -> str | None:
    """An element under 4 bytes is updated atomically by swapping the whole word that holds it."""
    swaps = s.outputs[0].type.bytes < 4 and not s.overwrites and not needs_accumulator(s)
    return "a word that it swaps may reach past a donated array" if swaps and not s.job.is_padded else None


class RowWriter:
    """For schedules that write each row once. The operand is fused in, and so is the epilogue, unless
    some of the output is left out."""

    def __init__(self, s: Scatter, every_row: bool = True) -> None:
        self.s = s
        self.covers = every_row and s.is_covered
        self.before = [] if self.covers else copies(s)
        self.fills = tuple(s.epilogue.values() or s.outputs) if self.covers else ()

    def update(
        self, e: Elements, row: Expr, columns: Sequence[Expr], updated: Callable[[Operands], Operands]
    ) -> None:
        """Writes a function of the operands' elements in some columns of a row."""
        s, points = self.s, self.s.output_points(e.b, row, columns)
        old = tuple(
            e.at(operand, points)
            if self.covers and s.job.inputs.get(operand) is not output
            else memory.read(e.b, output, points)
            for operand, output in zip(s.operands, s.outputs, strict=True)
        )
        if self.covers and s.epilogue:
            e.provide(s.op, (e.b.convert(updated(old)[0], s.outputs[0].type),))
            loop.store_all(e, s.epilogue, s.outputs[0].shape, points)
            return
        for output, value in zip(s.outputs, updated(old), strict=True):
            memory.write(e.b, output, points, value)
