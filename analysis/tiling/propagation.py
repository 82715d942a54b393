"""One row per op: the dimension order of an operand, given the result's, and the other way round."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.opcodes import ELEMENTWISE, obstacle
from inbounds.analysis.hlo.types import ArrayShape
from inbounds.analysis.tiling.order import DimensionOrder, DynamicOffset, Piece, Refusal, fixed, join_all


def toward_operands(op: Instruction, order: DimensionOrder) -> list[DimensionOrder]:
    """The order of each operand of `op`, whose result has `order`."""
    if op.opcode not in _BOTH_WAYS and op.opcode not in _TOWARD_OPERANDS:
        raise Refusal(f"tiles are not traced through {op.opcode}, so its result is loaded")
    _check(op)
    if move := _BOTH_WAYS.get(op.opcode):
        return [move(op, order, operand.array, False) for operand in op.operands]
    return [_TOWARD_OPERANDS[op.opcode](op, order, number) for number in range(len(op.operands))]


def toward_result(op: Instruction, order: DimensionOrder) -> DimensionOrder:
    """The order of the result of `op`, one of whose operands has `order`."""
    if op.opcode not in _BOTH_WAYS:
        raise Refusal(f"only element-wise ops, transposes and reshapes fuse after a dot, and not {op.opcode}")
    _check(op)
    return _BOTH_WAYS[op.opcode](op, order, op.array, True)


def _check(op: Instruction) -> None:
    if reason := obstacle(op):
        raise Refusal(reason)
    if any(operand.array.size == 0 for operand in op.operands):
        raise Refusal("an operand has no elements; remove it")


def _elementwise(
    op: Instruction, order: DimensionOrder, other: ArrayShape, to_result: bool
) -> DimensionOrder:
    if other.rank == order.shape.rank:
        return order.transposed(other)
    if to_result:
        raise Refusal("it spreads the dot's one element over an array")
    return _scalar(order, other)


def _transpose(op: Instruction, order: DimensionOrder, other: ArrayShape, to_result: bool) -> DimensionOrder:
    sources = op.attributes["dimensions"]
    return order.transposed(other, sources if to_result else [sources.index(a) for a in range(other.rank)])


def _reshape(op: Instruction, order: DimensionOrder, other: ArrayShape, to_result: bool) -> DimensionOrder:
    own, new = (ArrayShape(shape.element, shape.dimensions) for shape in (order.shape, other))
    return order.transposed(own).reinterpreted(new).transposed(other)


def _bitcast(op: Instruction, order: DimensionOrder, other: ArrayShape, to_result: bool) -> DimensionOrder:
    if other.size != order.shape.size:
        raise Refusal("it changes the width of elements; pass the tensor in the type that the dot reads")
    return order.transposed(other) if op.opcode == "bitcast-convert" else order.reinterpreted(other)


def _scalar(order: DimensionOrder, shape: ArrayShape) -> DimensionOrder:
    return order.without(order.pieces).with_axes(shape, [])


def _broadcast(op: Instruction, order: DimensionOrder, number: int) -> DimensionOrder:
    given = op.operands[0].array
    if not given.rank:
        return _scalar(order, given)
    axes, kept = dict(enumerate(order.axes())), []
    for axis, size in zip(op.attributes["dimensions"], given.dimensions, strict=True):
        stretched = size != op.array.dimensions[axis]
        kept.append([fixed(axes[axis][0].dimension, 1, 0)] if stretched else axes.pop(axis))
    return order.without(piece for dropped in axes.values() for piece in dropped).with_axes(given, kept)


def _slice(op: Instruction, order: DimensionOrder, number: int) -> DimensionOrder:
    given = op.operands[0].array
    if not given.rank:
        return order
    axes = order.axes()
    for axis, (cut, size) in enumerate(zip(op.attributes["slice"], given.dimensions, strict=True)):
        if size == op.array.dimensions[axis]:
            continue
        stride = cut.stride if op.array.dimensions[axis] > 1 else 1
        if size % stride:
            raise Refusal(f"its stride {stride} does not divide the size {size} of axis {axis}")
        minor, major = _shifted(axes[axis], axis, size // stride, cut.start // stride)
        axes[axis] = [fixed(major.dimension, stride, cut.start % stride), *minor, major]
    return order.with_axes(given, axes)


def _dynamic_slice(op: Instruction, order: DimensionOrder, number: int) -> DimensionOrder:
    given = op.operands[number].array
    if not given.rank:
        return _scalar(order, given)
    axes = order.axes()
    for axis, (size, window) in enumerate(zip(given.dimensions, op.array.dimensions, strict=True)):
        if size != window:
            minor, major = _major_piece(axes[axis])
            if any(piece.count > 1 for piece in minor):
                raise Refusal(f"axis {axis} is split after it; slice dynamically after the reshape")
            offsets = (*major.offsets, DynamicOffset(op.operands[1 + axis], size - window))
            axes[axis] = [*minor, replace(major, count=size, offsets=offsets)]
    return order.with_axes(given, axes)


def _concatenate(op: Instruction, order: DimensionOrder, number: int) -> DimensionOrder:
    (axis,), given, axes = op.attributes["dimensions"], op.operands[number].array, order.axes()
    before = sum(part.array.dimensions[axis] for part in op.operands[:number])
    minor, major = _shifted(axes[axis], axis, given.dimensions[axis], -before)
    if major.offsets:
        raise Refusal(f"axis {axis} is sliced dynamically after it, so no tile knows which operand it reads")
    live = range(max(major.live.start, -major.start), min(major.live.stop, major.count - major.start))
    axes[axis] = [*minor, replace(major, live=live or range(0))]
    return order.with_axes(given, axes)


def _major_piece(axis: list[Piece]) -> tuple[list[Piece], Piece]:
    """The piece that grows or shrinks with the axis, after all the others."""
    *minor, major = sorted(join_all(axis), key=lambda piece: piece.count > 1)
    return minor, major


def _shifted(pieces: list[Piece], axis: int, size: int, shift: int) -> tuple[list[Piece], Piece]:
    """An axis's pieces in an axis of another size, in which every coordinate is `shift` greater."""
    minor, major = _major_piece(pieces)
    unit = math.prod(piece.count for piece in minor)
    if size % unit or shift % unit:
        raise Refusal(f"axis {axis} is later split into runs of {unit}; cut it only at multiples of {unit}")
    return minor, replace(major, count=size // unit, start=major.start + shift // unit)


_BOTH_WAYS: Mapping[str, Callable[[Instruction, DimensionOrder, ArrayShape, bool], DimensionOrder]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    "bitcast": _bitcast,
    "bitcast-convert": _bitcast,
    "reshape": _reshape,
    "transpose": _transpose,
}
_TOWARD_OPERANDS: Mapping[str, Callable[[Instruction, DimensionOrder, int], DimensionOrder]] = {
    "broadcast": _broadcast,
    "concatenate": _concatenate,
    "dynamic-slice": _dynamic_slice,
    "slice": _slice,
}
