"""Ops that read one element of an operand per output element, at a place known in advance."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from operator import mul

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.sizes import Dimension, expr_of
from inbounds.analysis.hlo.types import ArrayShape
from inbounds.analysis.op_maps.builder import MapBuilder, by_axis
from inbounds.indexing.errors import UnsupportedError
from inbounds.indexing.expr import Expr, as_expr, delinearize, linearize
from inbounds.indexing.map import IndexingMap


def elementwise(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    """Select's predicate and clamp's bounds may be scalars."""
    return out.to(out.coordinates if op.operands[operand].array.rank else ())


def broadcast(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    return out.to(
        out.coordinates[axis] if size == op.array.extents[axis] else 0
        for axis, size in zip(op.attributes["dimensions"], op.operands[0].array.extents, strict=True)
    )


def transpose(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    return out.to(by_axis(dict(zip(op.attributes["dimensions"], out.coordinates, strict=True))))


def reverse(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    return out.to(
        op.array.exprs[axis] - 1 - coordinate if axis in op.attributes["dimensions"] else coordinate
        for axis, coordinate in enumerate(out.coordinates)
    )


def slice_(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    return out.to(
        coordinate * cut.stride + expr_of(cut.start)
        for coordinate, cut in zip(out.coordinates, op.attributes["slice"], strict=True)
    )


def concatenate(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    (axis,) = op.attributes["dimensions"]
    *before, own = (part.array.extents[axis] for part in op.operands[: operand + 1])
    results = list(out.coordinates)
    results[axis] = out.inside(results[axis] - expr_of(sum(before)), own)
    return out.to(results)


def pad(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    if operand == 1:
        return out.to(())
    axes = zip(out.coordinates, op.attributes["padding"], op.operands[0].array.extents, strict=True)
    return out.to([out.inside(at - edge.low, size, edge.interior + 1) for at, edge, size in axes])


def index_read(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    """An op of the planner's own, which carries its map."""
    return out.to(op.attributes["formulas"])


def bitcast_convert(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    """The narrower type has one more axis, the last, over the pieces of a wide element."""
    given = op.operands[0].array
    pieces = [out.each(size) for size in given.extents[op.array.rank :]]
    return out.to([*out.coordinates[: given.rank], *pieces])


def reshape(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    return reshaped(out, op.array, op.operands[0].array)


def bitcast(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    own, other = op.array, op.operands[0].array
    if own.tiles or other.tiles:
        raise op.error(UnsupportedError, "a bitcast of a tiled layout has no indexing map")
    if own.count != other.count and own.size and max(own.size, other.size) % min(own.size, other.size):
        raise op.error(UnsupportedError, "a bitcast that splits elements unevenly has no indexing map")
    return reinterpreted(out, own, other)


def reshaped(at: MapBuilder, own: ArrayShape, other: ArrayShape) -> IndexingMap:
    """From an element of `own` to the element of `other` that is as far along in row-major order."""
    return at.to(_regrouped(at.coordinates, own.extents, other.extents))


def reinterpreted(at: MapBuilder, own: ArrayShape, other: ArrayShape) -> IndexingMap:
    """From an element of `own` to the elements of `other` that share its memory."""
    coordinates = [at.coordinates[axis] for axis in major_to_minor(own)]
    own_sizes, other_sizes = list(physical_dimensions(own)), list(physical_dimensions(other))
    if own.count != other.count and own.size < other.size:
        own_sizes.append(other.size // own.size)
        coordinates.append(at.each(own_sizes[-1]))
    elif own.count != other.count:
        other_sizes.append(own.size // other.size)
    results = _regrouped(coordinates, own_sizes, other_sizes)[: other.rank]
    return at.to(by_axis(dict(zip(major_to_minor(other), results, strict=True))))


def major_to_minor(shape: ArrayShape) -> tuple[int, ...]:
    return shape.minor_to_major[::-1]


def physical_dimensions(shape: ArrayShape) -> tuple[Dimension, ...]:
    return tuple(shape.extents[axis] for axis in major_to_minor(shape))


def _regrouped(
    coordinates: Sequence[Expr], own: Sequence[Dimension], other: Sequence[Dimension]
) -> list[Expr]:
    """Reshapes each shortest run of axes that has one size in both shapes by itself, so that axes
    which the reshape leaves alone never pass through a division."""
    results = [as_expr(0)] * len(other)
    if 0 in own:
        return results
    unread = [axis for axis, size in enumerate(own) if size != 1]
    axes_in = {size: k for k, size in enumerate(accumulate((own[axis] for axis in unread), mul), 1)}
    written: list[int] = []
    written_size: Dimension = 1
    first = 0
    for axis in (axis for axis, size in enumerate(other) if size != 1):
        written.append(axis)
        written_size *= other[axis]
        if written_size in axes_in:
            read, first = unread[first : axes_in[written_size]], axes_in[written_size]
            index = linearize([coordinates[a] for a in read], [expr_of(own[a]) for a in read])
            results_here = delinearize(index, [expr_of(other[a]) for a in written])
            for target, digit in zip(written, results_here, strict=True):
                results[target] = digit
            written = []
    return results
