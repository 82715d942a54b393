"""Shape rules of the ops that take their indices from data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from inbounds.analysis.hlo.rules.draft import REQUIRED, Draft, Rule, braced, counted, one_or_tuple, others
from inbounds.analysis.hlo.sizes import Dimension, is_at_most
from inbounds.analysis.hlo.types import ArrayShape, Shape


class _Spelling(NamedTuple):
    """What gather and scatter each call the dimension numbers that they share."""

    window: str
    collapsed: str
    index_map: str
    operand_batching: str
    indices_batching: str


_GATHER = _Spelling(
    "offset_dims",
    "collapsed_slice_dims",
    "start_index_map",
    "operand_batching_dims",
    "start_indices_batching_dims",
)
_SCATTER = _Spelling(
    "update_window_dims",
    "inserted_window_dims",
    "scatter_dims_to_operand_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
)


def _require_offsets(op: Draft, offsets: Sequence[ArrayShape], operand: ArrayShape) -> None:
    if len(offsets) != operand.rank:
        raise op.error(f"needs {counted(operand.rank, 'scalar offset')} into {operand}, not {len(offsets)}")
    for offset in offsets:
        if offset.rank or not offset.element.is_integer:
            raise op.error(f"needs offsets that are integer scalars, not {offset}")


def _require_fit(op: Draft, window: Sequence[Dimension], limits: Sequence[Dimension]) -> None:
    fits = all(is_at_most(0, a) and is_at_most(a, b) for a, b in zip(window, limits, strict=False))
    if len(window) != len(limits) or not fits:
        raise op.error(f"has a window of {braced(window)}, which does not fit in {braced(limits)}")


def _dynamic_slice(op: Draft) -> Shape:
    operand, *offsets = op.arrays(at_least=1)
    _require_offsets(op, offsets, operand)
    _require_fit(op, op["dynamic_slice_sizes"], operand.extents)
    return ArrayShape(operand.element, op["dynamic_slice_sizes"])


def _dynamic_update_slice(op: Draft) -> Shape:
    operand, update, *offsets = op.arrays(at_least=2)
    _require_offsets(op, offsets, operand)
    _require_fit(op, update.extents, operand.extents)
    op.require_shape("its update", update, ArrayShape(operand.element, update.extents))
    return operand


def _index_batch(
    op: Draft, names: _Spelling, operand: ArrayShape, indices: ArrayShape
) -> tuple[Dimension, ...]:
    """Check the dimension numbers, and return the dimensions over which index vectors are laid out."""
    if not indices.element.is_integer:
        raise op.error(f"needs integer indices, not {indices}")
    vector_axis = op["index_vector_dim"]
    if not 0 <= vector_axis <= indices.rank:
        raise op.error(f"has index_vector_dim={vector_axis}, out of range for {indices}")
    op.one_each(names.index_map, (*indices.extents, 1)[vector_axis], "component of an index")
    op.axes(names.index_map, operand.rank)
    collapsed = op.axes(names.collapsed, operand.rank, ascending=True)
    batching = op.axes(names.operand_batching, operand.rank)
    op.require_disjoint(names.operand_batching, names.collapsed)
    op.require_disjoint(names.operand_batching, names.index_map)

    op.one_each(names.indices_batching, len(batching), f"of {names.operand_batching}")
    for axis, partner in zip(batching, op.axes(names.indices_batching, indices.rank), strict=True):
        if partner == vector_axis or operand.extents[axis] != indices.extents[partner]:
            raise op.error(f"cannot batch dimension {axis} of {operand} with {partner} of {indices}")

    batch = others(indices.extents, [vector_axis])
    window_rank = operand.rank - len(collapsed) - len(batching)
    op.one_each(names.window, window_rank, "dimension of a window")
    op.axes(names.window, len(batch) + window_rank, ascending=True)
    return batch


def _interleaved(
    batch: Sequence[Dimension], window: Sequence[Dimension], window_axes: Sequence[int]
) -> tuple[Dimension, ...]:
    sizes = list(batch)
    for axis, size in zip(window_axes, window, strict=True):
        sizes.insert(axis, size)
    return tuple(sizes)


def _gather(op: Draft) -> Shape:
    operand, indices = op.arrays()
    batch, sizes = _index_batch(op, _GATHER, operand, indices), op["slice_sizes"]
    _require_fit(op, sizes, operand.extents)
    dropped = op["collapsed_slice_dims"] + op["operand_batching_dims"]
    result = ArrayShape(operand.element, _interleaved(batch, others(sizes, dropped), op["offset_dims"]))
    for axis in dropped:
        if sizes[axis] != 1 and not (sizes[axis] == 0 and result.is_empty):
            raise op.error(f"drops dimension {axis} of its slices, whose size is {sizes[axis]} and not 1")
    return result


def _scatter(op: Draft) -> Shape:
    arrays = op.arrays(at_least=3)
    count = len(arrays) // 2
    if len(arrays) % 2 == 0:
        raise op.error(f"takes N arrays, the indices and N updates, not {len(arrays)} operands")
    operands, indices, updates = arrays[:count], arrays[count], arrays[count + 1 :]
    op.require_same_dimensions(operands)
    batch, window_axes = _index_batch(op, _SCATTER, operands[0], indices), op["update_window_dims"]
    if updates[0].rank != len(batch) + len(window_axes):
        raise op.error(f"needs updates of rank {len(batch) + len(window_axes)}, not {updates[0]}")
    window = [updates[0].extents[axis] for axis in window_axes]
    room = others(operands[0].extents, op["inserted_window_dims"], op["input_batching_dims"])
    _require_fit(op, window, room)
    sizes = _interleaved(batch, window, window_axes)
    for operand, update in zip(operands, updates, strict=True):
        op.require_shape("its updates", update, ArrayShape(operand.element, sizes))
    op.require_combiner("to_apply", operands)
    return one_or_tuple(operands)


_SHARED = {"index_vector_dim": REQUIRED, "indices_are_sorted": False}

RULES: Mapping[str, Rule] = {
    "dynamic-slice": Rule(_dynamic_slice, None, {"dynamic_slice_sizes": REQUIRED}),
    "dynamic-update-slice": Rule(_dynamic_update_slice, None),
    "gather": Rule(_gather, 2, {**dict.fromkeys(_GATHER, ()), **_SHARED, "slice_sizes": REQUIRED}),
    "scatter": Rule(
        _scatter,
        None,
        {**dict.fromkeys(_SCATTER, ()), **_SHARED, "unique_indices": False, "to_apply": REQUIRED},
    ),
}
