"""Ops that fold many elements into one. Their range variables run in the order of the fold."""

from __future__ import annotations

from inbounds.analysis.hlo.module import Instruction, WindowDimension
from inbounds.analysis.hlo.sizes import Dimension, expr_of
from inbounds.analysis.op_maps.builder import MapBuilder, by_axis, other_axes
from inbounds.indexing.expr import Expr
from inbounds.indexing.map import IndexingMap


def reduce(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    if _is_initial_value(op, operand):
        return out.to(())
    kept = iter(out.coordinates)
    sizes, folded = op.operands[operand].array.extents, op.attributes["dimensions"]
    return out.to([out.each(size) if axis in folded else next(kept) for axis, size in enumerate(sizes)])


def reduce_window(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    if _is_initial_value(op, operand):
        return out.to(())
    axes = zip(out.coordinates, op.attributes["window"], op.operands[operand].array.extents, strict=True)
    return out.to([_under_window(out, at, out.each(window.size), window, size) for at, window, size in axes])


def select_and_scatter(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    """An output element gets the source of each window over it, if it beats the window's other elements."""
    if operand == 2:
        return out.to(())
    windows, source = op.attributes["window"], op.operands[1].array
    covering = []
    for at, window, count in zip(out.coordinates, windows, source.extents, strict=True):
        tap = window.size - 1 - out.each(window.size)  # so that the windows come in rising order
        start = at * window.base_dilation + window.pad_low - tap * window.window_dilation
        covering.append(out.inside(start, count, window.stride))
    if operand == 1:
        return out.to(covering)
    axes = zip(covering, windows, op.array.extents, strict=True)
    return out.to([_under_window(out, at, out.each(window.size), window, size) for at, window, size in axes])


def dot(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    side, shape = ("lhs", "rhs")[operand], op.operands[operand].array
    batch, contracting = op.attributes[f"{side}_batch_dims"], op.attributes[f"{side}_contracting_dims"]
    free = other_axes(shape.rank, batch, contracting)
    first_free = len(batch) if operand == 0 else op.array.rank - len(free)
    placed = dict(zip(batch, out.coordinates, strict=False))
    placed |= zip(free, out.coordinates[first_free:], strict=False)
    placed |= {axis: out.each(shape.extents[axis]) for axis in contracting}
    return out.to(by_axis(placed))


def convolution(out: MapBuilder, op: Instruction, operand: int) -> IndexingMap:
    labels, windows = op.attributes["dim_labels"], op.attributes["window"]
    image, kernel = op.operands[0].array.extents, op.operands[1].array.dimensions
    group_features = kernel[labels.kernel_input_feature]
    taps = [out.each(window.size) for window in windows]
    feature, output_feature = out.each(group_features), out.coordinates[labels.output_feature]
    if operand == 1:
        placed = {labels.kernel_input_feature: feature, labels.kernel_output_feature: output_feature}
        for axis, tap, window in zip(labels.kernel_spatial, taps, windows, strict=True):
            placed[axis] = window.size - 1 - tap if window.reversed else tap
        return out.to(by_axis(placed))

    def group(count: int) -> Expr | int:
        return 0 if count == 1 else output_feature // max(1, kernel[labels.kernel_output_feature] // count)

    batch, group_batch = out.coordinates[labels.output_batch], op.array.extents[labels.output_batch]
    placed = {
        labels.input_batch: group(op.attributes["batch_group_count"]) * expr_of(group_batch) + batch,
        labels.input_feature: group(op.attributes["feature_group_count"]) * group_features + feature,
    }
    for axis, at, tap, window in zip(labels.input_spatial, labels.output_spatial, taps, windows, strict=True):
        placed[axis] = _under_window(out, out.coordinates[at], tap, window, image[axis])
    return out.to(by_axis(placed))


def _is_initial_value(op: Instruction, operand: int) -> bool:
    return operand >= len(op.operands) // 2


def _under_window(out: MapBuilder, at: Expr, tap: Expr, window: WindowDimension, size: Dimension) -> Expr:
    """The element under a tap of window number `at`. Guards against padding and holes."""
    position = at * window.stride + tap * window.window_dilation - window.pad_low
    return out.inside(position, size, window.base_dilation)
