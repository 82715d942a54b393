"""Small HLO rewrites that spare the schedules from knowing about layouts, packing and very wide ops."""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.analysis.hlo.build import filled, make
from inbounds.analysis.hlo.module import Instruction, Padding, Slice
from inbounds.analysis.hlo.types import ArrayShape, ElementType, leaves

_WIDEST_CONCATENATION = 16


def is_packed(shape: ArrayShape) -> bool:
    return shape.packed and shape.element.runnable and shape.element.bits < 8


def packed_shape(shape: ArrayShape) -> ArrayShape:
    return ArrayShape(ElementType.U8, (-(-shape.size * shape.element.bits // 8),))


def unpacked(stored: Instruction, shape: ArrayShape) -> Instruction:
    """The array of `shape` whose elements share the bytes of `stored`."""
    in_bytes = ArrayShape(shape.element, (stored.array.size, 8 // shape.element.bits))
    flat = _reshaped(make("bitcast-convert", [stored], stored.name, in_bytes), in_bytes.size)
    return _reshaped(make("slice", [flat], stored.name, slice=(Slice(0, shape.size),)), *shape.dimensions)


def packed(array: Instruction) -> Instruction:
    """The bytes that hold an array. Each is one element of a kernel's output, so no two threads share one."""
    element, stored = array.array.element, packed_shape(array.array)
    per_byte = 8 // element.bits
    zero = filled(ArrayShape(element, ()), 0, "zero")
    padding = (Padding(0, stored.size * per_byte - array.array.size),)
    whole = make("pad", [_reshaped(array, array.array.size), zero], array.name, padding=padding)
    return make("bitcast-convert", [_reshaped(whole, stored.size, per_byte)], array.name, stored)


def with_layout(array: Instruction, shape: ArrayShape) -> Instruction:
    return make("reshape", [array], array.name, shape)


def in_physical_order(array: Instruction, shape: ArrayShape) -> Instruction:
    if shape.is_row_major:
        return array
    return make("transpose", [array], array.name, dimensions=shape.minor_to_major[::-1])


def in_logical_order(stored: Instruction, shape: ArrayShape) -> Instruction:
    if shape.is_row_major:
        return stored
    physical = shape.minor_to_major[::-1]
    return make(
        "transpose", [stored], stored.name, shape, dimensions=tuple(map(physical.index, range(shape.rank)))
    )


def narrowed_concatenation(op: Instruction, operands: list[Instruction]) -> list[Instruction]:
    """At most a few operands that concatenate to the same, so that the planner has places to cut."""
    while len(operands) > _WIDEST_CONCATENATION:
        runs = (
            operands[k : k + _WIDEST_CONCATENATION] for k in range(0, len(operands), _WIDEST_CONCATENATION)
        )
        operands = [make("concatenate", run, op.name, dimensions=op.attributes["dimensions"]) for run in runs]
    return operands


def without_fold(op: Instruction, operands: list[Instruction]) -> Instruction | None:
    """A plain reduction over axes of extent 1 as an element-wise op, which fuses more freely."""
    combiner, array = op.attributes["to_apply"], operands[0].array
    is_plain = (
        combiner.root.opcode in ("add", "maximum", "minimum")
        and combiner.root.operands == combiner.parameters
    )
    if (
        not is_plain
        or not array.element.runnable
        or any(array.extents[axis] != 1 for axis in op.attributes["dimensions"])
    ):
        return None
    shape = ArrayShape(array.element, op.array.extents)
    spread = make("broadcast", operands[1:], op.name, shape)
    return make(combiner.root.opcode, [spread, make("reshape", operands[:1], op.name, shape)], op.name)


def dimension_size(op: Instruction) -> Instruction:
    """It keeps only the extent, so that the array need not be computed."""
    extent = op.operands[0].array.extents[op.attributes["dimensions"][0]]
    return Instruction(op.name, op.opcode, op.shape, (), {"extent": extent}, op.span)


def sorted_without_segments(
    op: Instruction, values: Sequence[Instruction]
) -> tuple[Instruction, Instruction]:
    """Every id is outside, so they stay in their order."""
    shape = leaves(op.shape)[0]
    in_order = values[0] if values else make("iota", (), op.name, shape, iota_dimension=0)
    return filled(shape, 0, op.name), in_order


def _reshaped(array: Instruction, *dimensions: int) -> Instruction:
    return make("reshape", [array], array.name, ArrayShape(array.array.element, dimensions))
