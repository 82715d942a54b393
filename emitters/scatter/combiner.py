"""What a scatter's combiner allows: reordering, a native atomic, or neither."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from inbounds.analysis.hlo.module import Computation, Instruction
from inbounds.analysis.hlo.types import ElementType, Kind
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import KernelBuilder, Operands, Point, split
from inbounds.emitters.fusion.flatten import flatten

Number = bool | int | float | complex

# The associative and commutative combiners, with their identities. Only -0.0 leaves every float as it is.
_IDENTITIES: Mapping[str, Callable[[ElementType], Number | None]] = {
    "add": lambda t: complex(-0.0, -0.0) if t.is_complex else -0.0 if t.is_float else 0,
    "multiply": lambda t: None if t.is_complex else 1,
    "maximum": lambda t: None if t.is_complex else -math.inf if t.is_float else t.limits[0],
    "minimum": lambda t: None if t.is_complex else math.inf if t.is_float else t.limits[1],
    "and": lambda t: -1 if t.kind is Kind.SIGNED else t.limits[1],
    "or": lambda t: 0,
    "xor": lambda t: 0,
}
_ON_PRED = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_ROUNDING = ("add", "multiply")
_WIDENED = {
    Kind.PRED: ElementType.U32,
    Kind.UNSIGNED: ElementType.U32,
    Kind.SIGNED: ElementType.S32,
    Kind.FLOAT: ElementType.F32,
}


@dataclass(frozen=True, slots=True)
class Monoid:
    """An associative and commutative combiner, on a type that is wide enough to accumulate in."""

    opcode: str
    type: ElementType
    identity: ir.Constant

    @property
    def identities(self) -> Operands:
        return (self.identity,)

    @property
    def is_exact(self) -> bool:
        """Whether the order of combining leaves no trace in the result."""
        return self.type.is_integer or self.opcode not in _ROUNDING

    @property
    def has_atomic(self) -> bool:
        return self.opcode != "multiply" and not self.type.is_complex

    def combine(self, b: KernelBuilder, left: Operands, right: Operands) -> Operands:
        return (b.compute(self.opcode, *(b.convert(each, self.type) for each in left + right), name="total"),)

    def apply_atomically(
        self, b: KernelBuilder, buffer: ir.Buffer, points: Sequence[Point], operand: ir.Operand
    ) -> None:
        if self.has_atomic and buffer.type is self.type:
            for access, part in memory.parts_by_access(b, buffer, points, operand):
                b.add(ir.Atomic(None, self.opcode, access, part))
            return
        for point, part in zip(points, split(operand, len(points)), strict=True):
            b.swap(b.access(buffer, point), partial(self._joined, b, part))

    def _joined(self, b: KernelBuilder, update: ir.Operand, current: ir.Operand) -> ir.Operand:
        return self.combine(b, (current,), (update,))[0]


def monoid_of(computation: Computation) -> Monoid | None:
    graph = flatten(computation)
    if len(graph.results) > 1:
        return None
    element, root = graph.results[0].array.element, _without_widening(graph.results[0])
    operands = [_without_widening(operand) for operand in root.operands]
    if set(operands) != set(graph.parameters):
        return None
    if root.array.element.bits < element.bits:
        return None  # the conversions lose bits
    return monoid_on(root.opcode, element)


def monoid_on(opcode: str, element: ElementType) -> Monoid | None:
    if opcode not in _IDENTITIES:
        return None
    if element.is_float and element.bits < 16 and opcode in _ROUNDING:
        return None  # fp8 rounds at every step
    opcode = _ON_PRED.get(opcode, opcode) if element is ElementType.PRED else opcode
    wide = element if element.bits >= 32 else _WIDENED[element.kind]
    identity = _IDENTITIES[opcode](wide if wide.is_float else element)
    return None if identity is None else Monoid(opcode, wide, ir.Constant(wide, identity))


def is_overwrite(computation: Computation) -> bool:
    graph = flatten(computation)
    return graph.results == graph.parameters[len(graph.results) :]


def _without_widening(node: Instruction) -> Instruction:
    """XLA writes a 16-bit combiner as one in f32, between conversions."""
    if node.opcode != "convert":
        return node
    types = {node.array.element, node.operands[0].array.element}
    return (
        node.operands[0]
        if types in ({ElementType.F16, ElementType.F32}, {ElementType.BF16, ElementType.F32})
        else node
    )
