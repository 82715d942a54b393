"""How a scatter's operand gets into its output: copied before the updates, or fused with them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from inbounds.analysis.hlo.build import make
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
        return [*copies(s), update(output)]
    if spare:
        element = operand.array.element
        zero = make("constant", shape=ArrayShape(element, ()), literal=np.zeros((), element.dtype))
        edges = [Padding(0, 0)] * (len(s.shape) - 1) + [Padding(0, spare)]
        operand = make("pad", [operand, zero], padding=edges)
    wide = s.job.names.buffer("accumulator", ElementType.F32, *operand.array.dimensions)
    sums = Instruction(s.op.name, "parameter", ArrayShape(wide.type, operand.array.dimensions), (), {})
    wanted = make("slice", [sums], slice=[Slice(0, size) for size in s.shape]) if spare else sums
    rounded = loop.fill(replace(s.job, inputs={sums: wide}), {wanted: output}, "finish")
    return [loop.fill(s.job, {operand: wide}, "fill"), update(wide), rounded]


def needs_accumulator(s: Scatter) -> bool:
    return s.outputs[0].type in (ElementType.F16, ElementType.BF16) and not s.overwrites and not s.is_unique


class RowWriter:
    """For schedules that write each row once. The operand is fused in, unless windows leave columns out."""

    def __init__(self, s: Scatter) -> None:
        self.s = s
        self.covers = s.rows * s.columns == s.operands[0].array.size
        self.before = [] if self.covers else copies(s)
        self.fills = tuple(s.outputs) if self.covers else ()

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
        for output, value in zip(s.outputs, updated(old), strict=True):
            memory.write(e.b, output, points, value)
