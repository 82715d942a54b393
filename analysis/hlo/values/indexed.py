"""Values of gather and scatter."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.hlo.values import formats
from inbounds.analysis.hlo.values.folding import Apply, Fold
from inbounds.analysis.hlo.values.formats import Array

_ELEMENTS_AT_ONCE = 1 << 20


def _window_starts(op: Instruction, indices: Array, index_map: str, batching: tuple[str, str]) -> Array:
    """One row for each index vector, in row-major order: where its window starts in the operand."""
    vector_axis = op.attributes["index_vector_dim"]
    values = _as_s64(indices, op.operands[len(op.operands) // 2].array.element)
    vectors = np.moveaxis(values, vector_axis, -1) if vector_axis < values.ndim else values[..., None]
    batch = vectors.shape[:-1]
    starts = np.zeros((*batch, op.operands[0].array.rank), np.int64)
    starts[..., list(op.attributes[index_map])] = vectors
    positions = np.indices(batch, sparse=True)
    for axis, partner in zip(*(op.attributes[name] for name in batching), strict=True):
        starts[..., axis] = positions[partner - (partner > vector_axis)]
    return starts.reshape(math.prod(batch), starts.shape[-1])


def _places(starts: Array, window: Sequence[int], shape: Sequence[int]) -> Iterator[tuple[slice, Array]]:
    """The row-major positions of the windows' elements, one row for each window, some rows at a time."""
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)
    offsets = np.zeros(1, np.int64)
    for size, stride in zip(window, strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(size) * stride).reshape(-1)
    count = max(1, _ELEMENTS_AT_ONCE // offsets.size)
    for first in range(0, len(starts), count):
        rows = slice(first, first + count)
        yield rows, np.add.outer(starts[rows] @ strides, offsets)


def _batch_first(rank: int, window_axes: tuple[int, ...]) -> list[int]:
    return [*(axis for axis in range(rank) if axis not in window_axes), *window_axes]


def gather(op: Instruction, operand: Array, indices: Array) -> Array:
    if not op.array.size:
        return np.empty(op.array.dimensions, operand.dtype)
    window = op.attributes["slice_sizes"]
    starts = _window_starts(
        op, indices, "start_index_map", ("operand_batching_dims", "start_indices_batching_dims")
    )
    starts = np.clip(starts, 0, np.subtract(operand.shape, window).astype(np.int64))
    flat, slices = operand.reshape(-1), np.empty((len(starts), math.prod(window)), operand.dtype)
    for rows, places in _places(starts, window, operand.shape):
        slices[rows] = flat[places]
    order = _batch_first(op.array.rank, op.attributes["offset_dims"])
    return slices.reshape([op.array.dimensions[axis] for axis in order]).transpose(np.argsort(order))


def scatter(apply: Apply, op: Instruction, *arrays: Array) -> Any:
    """Applies windows in the row-major order of their index vectors."""
    count = len(arrays) // 2
    operands, indices, updates = arrays[:count], arrays[count], arrays[count + 1 :]
    if not updates[0].size:
        return operands if count > 1 else operands[0]
    shape, window_axes = operands[0].shape, op.attributes["update_window_dims"]
    window = [updates[0].shape[axis] for axis in window_axes]
    for axis in sorted(op.attributes["inserted_window_dims"] + op.attributes["input_batching_dims"]):
        window.insert(axis, 1)

    batching = "input_batching_dims", "scatter_indices_batching_dims"
    starts = _window_starts(op, indices, "scatter_dims_to_operand_dims", batching)
    inside = np.flatnonzero(((starts >= 0) & (starts <= np.subtract(shape, window))).all(axis=1))
    order = _batch_first(updates[0].ndim, window_axes)
    windows = [update.transpose(order).reshape(len(starts), -1) for update in updates]
    fold = Fold(apply, op.attributes["to_apply"], operands, shape)
    for rows, places in _places(starts[inside], window, shape):
        fold.add_at(places.reshape(-1), [values[inside[rows]].reshape(-1) for values in windows])
    return fold.result()


def sort_ids(op: Instruction, ids: Array, carried: Array | None = None) -> tuple[Array, Array]:
    count, values = op.attributes["segments"], _as_s64(ids, op.operands[0].array.element)
    keys = np.where((values >= 0) & (values < count), values, count).astype(np.int32)
    order = np.argsort(keys, kind="stable")
    return keys[order], order.astype(np.int32) if carried is None else carried[order]


def count_below(op: Instruction, *arrays: Array) -> Array:
    ordered, bounds = (_as_s64(x, each.array.element) for x, each in zip(arrays, op.operands, strict=True))
    return np.searchsorted(ordered, bounds).astype(np.int32)


def _as_s64(indices: Array, element: ElementType) -> Array:
    """A u64 that is too large saturates, and so stays outside."""
    values = formats.lifted(indices, element)
    if element is ElementType.U64:
        values = np.minimum(values, np.iinfo(np.int64).max)
    return values.astype(np.int64)
