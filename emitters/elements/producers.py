"""What the rows of the element emitter need from it: the elements of an op's operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from inbounds.analysis.hlo.module import Computation, Instruction
from inbounds.analysis.kernel import ir
from inbounds.emitters.builder import KernelBuilder, Operands, Point


class Producers(Protocol):
    b: KernelBuilder

    def at(self, op: Instruction, points: Sequence[Point]) -> ir.Operand: ...

    def all_at(self, op: Instruction, points: Sequence[Point]) -> Operands: ...

    def apply(self, computation: Computation, arguments: Sequence[ir.Operand]) -> Operands: ...
