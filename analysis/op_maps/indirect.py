"""Ops whose windows start at offsets that are read from an operand at run time."""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.sizes import Dimension
from inbounds.analysis.op_maps.builder import MapBuilder, by_axis, other_axes
from inbounds.indexing.expr import Expr, as_expr
from inbounds.indexing.map import IndexingMap


def dynamic_slice(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    if operand > 0:
        return out.to(())
    starts = _window_starts(out, op, op.array.extents, first=1)
    return out.to(at + start for at, start in zip(out.coordinates, starts, strict=True))


def dynamic_update_slice(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    if operand == 0:
        return out.to(out.coordinates)
    if operand > 1:
        return out.to(())
    window = op.operands[1].array.extents
    axes = zip(out.coordinates, _window_starts(out, op, window, first=2), window, strict=True)
    return out.to([out.inside(at - start, size) for at, start, size in axes])


def gather(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    given, sizes = op.attributes, op.operands[0].array.extents
    indices, indexed = op.operands[1], given["start_index_map"]
    batch = [out.coordinates[axis] for axis in other_axes(op.array.rank, given["offset_dims"])]
    row = dict(zip(_row_axes(op, indices), batch, strict=True))
    if operand == 1:
        return out.to(_index_element(op, indices, row, out.each(len(indexed))))
    placed = dict.fromkeys(range(len(sizes)), as_expr(0))
    spanned = other_axes(len(sizes), given["collapsed_slice_dims"], given["operand_batching_dims"])
    placed |= zip(spanned, (out.coordinates[axis] for axis in given["offset_dims"]), strict=True)
    for axis, paired in zip(
        given["operand_batching_dims"], given["start_indices_batching_dims"], strict=True
    ):
        placed[axis] = row[paired]
    for axis in sorted(indexed):
        element = _index_element(op, indices, row, as_expr(indexed.index(axis)))
        placed[axis] += out.offset(sizes[axis] - given["slice_sizes"][axis], 1, element)
    return out.to(by_axis(placed))


def scatter(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    """Range variables run over the rows of indices. A row whose offset is out of range is dropped."""
    given, arity = op.attributes, len(op.operands) // 2
    if operand < arity:
        return out.to(out.coordinates)
    sizes, indices, updates = op.operands[0].array.extents, op.operands[arity], op.operands[-1].array
    indexed, batching = given["scatter_dims_to_operand_dims"], given["input_batching_dims"]
    paired = dict(zip(given["scatter_indices_batching_dims"], batching, strict=True))
    row = {
        axis: out.coordinates[paired[axis]] if axis in paired else out.each(indices.array.extents[axis])
        for axis in _row_axes(op, indices)
    }
    spanned = other_axes(len(sizes), given["inserted_window_dims"], batching)
    update_axis = dict(zip(spanned, given["update_window_dims"], strict=True))
    placed = dict(zip(other_axes(updates.rank, update_axis.values()), row.values(), strict=True))
    for axis in other_axes(len(sizes), batching):
        at, extent = out.coordinates[axis], updates.extents[update_axis[axis]] if axis in spanned else 1
        if axis in indexed:
            if operand == arity:
                continue  # an index decides whether its window lands here, wherever it does land
            element = _index_element(op, indices, row, as_expr(indexed.index(axis)))
            at -= out.offset(sizes[axis] - extent, arity, element, clamped=False)
        within = out.inside(at, extent)
        if axis in spanned:
            placed[update_axis[axis]] = within
    if operand == arity:
        return out.to(_index_element(op, indices, row, out.each(len(indexed))))
    return out.to(by_axis(placed))


def sort_ids(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    return out.to([out.each(op.operands[0].array.extents[0])])


def count_below(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    return out.to(out.coordinates) if operand else sort_ids(out, op, operand)


def with_offsets(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    return out.to([out.each(op.operands[1].array.extents[0])] if operand else out.coordinates)


def _window_starts(out: MapBuilder, op: Instruction, window: Sequence[Dimension], first: int) -> list[Expr]:
    """Offsets come as one scalar per axis, from operand `first` on."""
    slack = [size - extent for size, extent in zip(op.operands[0].array.extents, window, strict=True)]
    return [out.offset(last, first + axis) for axis, last in enumerate(slack)]


def _row_axes(op: Instruction, indices: Instruction) -> list[int]:
    return other_axes(indices.array.rank, [op.attributes["index_vector_dim"]])


def _index_element(
    op: Instruction, indices: Instruction, row: dict[int, Expr], component: Expr
) -> list[Expr]:
    """The index vector's axis may be left out, when it would be the last and of size 1."""
    return by_axis(row | {op.attributes["index_vector_dim"]: component})[: indices.array.rank]
