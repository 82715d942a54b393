"""An HLO-to-HLO pass that turns each scatter into a loop over its windows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from inbounds.analysis.hlo.build import make
from inbounds.analysis.hlo.module import Attributes, Computation, Instruction, Module, Slice
from inbounds.analysis.hlo.rules.draft import others, scalar
from inbounds.analysis.hlo.sums import converted, widen_sums
from inbounds.analysis.hlo.types import ArrayShape, ElementType, Shape, leaves
from inbounds.indexing.errors import LimitError

MAX_INDICES = 2**31 - 1  # the loop's counter is an s32


def expand_scatters(module: Module) -> Module:
    """The module with every scatter replaced by a loop that applies one window at a time, in order."""
    rewritten: dict[Computation, Computation] = {}
    for computation in module.computations:
        changed: dict[Instruction, Instruction] = {}
        for old in computation.instructions:
            new = _relinked(old, changed, rewritten)
            if new.opcode == "scatter":
                new = expand_scatter(new)
            if new is not old:
                changed[old] = new
        if changed:
            root = changed.get(computation.root, computation.root)
            rewritten[computation] = Computation.from_root(computation.name, root, computation.parameters)
    return Module.from_entry(module.name, rewritten.get(module.entry, module.entry))


def _relinked(
    old: Instruction, changed: Mapping[Instruction, Instruction], rewritten: Mapping[Computation, Computation]
) -> Instruction:
    def relink(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(relink, value))
        return rewritten.get(value, value) if isinstance(value, Computation) else value

    operands = tuple(changed.get(operand, operand) for operand in old.operands)
    if not any(callee in rewritten for callee in old.called):
        return old if operands == old.operands else replace(old, operands=operands)
    attributes = {name: relink(value) for name, value in old.attributes.items()}
    if old.opcode == "fusion":  # which cannot hold a loop
        return make("call", operands, old.name, old.shape, old.span, to_apply=attributes["calls"])
    return replace(old, operands=operands, attributes=Attributes(attributes))


def expand_scatter(scatter: Instruction) -> Instruction:
    """An instruction of the same shape and value, which reads the scatter's operands and has no scatter."""
    count = len(scatter.operands) // 2
    operands, updates = scatter.operands[:count], scatter.operands[count + 1 :]
    results: Sequence[Instruction] = operands
    if updates[0].array.size and operands[0].array.size:
        results = _loop(scatter, operands, updates)
    results = [_as_shape(result, shape) for result, shape in zip(results, leaves(scatter.shape), strict=True)]
    return make("tuple", results, scatter.name, scatter.shape, scatter.span) if count > 1 else results[0]


def _loop(
    scatter: Instruction, operands: Sequence[Instruction], updates: Sequence[Instruction]
) -> list[Instruction]:
    """The loop's state is its counter, the index table, the accumulators, and the updates as rows."""
    window_axes, sizes = scatter.attributes["update_window_dims"], updates[0].array.dimensions
    batch = others(sizes, window_axes)
    trips = math.prod(batch)
    if trips > MAX_INDICES:
        raise scatter.error(LimitError, f"{trips:,} indices are past the expander's limit of {MAX_INDICES:,}")
    window = [sizes[axis] for axis in window_axes]
    for axis in sorted(
        scatter.attributes["inserted_window_dims"] + scatter.attributes["input_batching_dims"]
    ):
        window.insert(axis, 1)

    combiner = widen_sums(scatter.attributes["to_apply"])
    elements = [leaf.element for leaf in leaves(combiner.root.shape)]
    accumulators = map(converted, operands, elements)
    rows = [_as_rows(update, window_axes) for update in updates]
    initial = make("tuple", [_integer(0), _index_table(scatter, batch), *accumulators, *rows])
    condition = _condition(f"{scatter.name}.condition", initial.shape, trips)
    body = _body(scatter, initial.shape, tuple(window), combiner)
    loop = make("while", [initial], f"{scatter.name}.loop", span=scatter.span, condition=condition, body=body)
    return [_part(loop, 2 + k) for k in range(len(operands))]


def _index_table(scatter: Instruction, batch: tuple[int, ...]) -> Instruction:
    """One row for each window: its index vector, and then its position along each batching dimension."""
    indices, vector_axis = (
        scatter.operands[len(scatter.operands) // 2],
        scatter.attributes["index_vector_dim"],
    )
    # A u64 of 2^63 or more turns negative here, and so stays outside.
    table = _as_rows(converted(indices, ElementType.S64), [vector_axis][: indices.array.rank - vector_axis])
    positions = [
        _as_rows(
            make(
                "iota", shape=ArrayShape(ElementType.S64, batch), iota_dimension=axis - (axis > vector_axis)
            ),
            (),
        )
        for axis in scatter.attributes["scatter_indices_batching_dims"]
    ]
    return make("concatenate", [table, *positions], dimensions=(1,)) if positions else table


def _condition(name: str, shape: Shape, trips: int) -> Computation:
    state = make("parameter", name="state", shape=shape, number=0)
    more = make("compare", [_part(state, 0), _integer(trips)], "more", direction="LT")
    return Computation.from_root(name, more, [state])


def _body(scatter: Instruction, shape: Shape, window: tuple[int, ...], combiner: Computation) -> Computation:
    state = make("parameter", name="state", shape=shape, number=0)
    step, table, *arrays = (_part(state, k) for k in range(len(leaves(shape))))
    accumulators, rows = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
    starts, inside = _window_start(scatter, table, step, window)

    # A window that is outside gets clamped by the slices, and is written back as it was.
    current = [
        make("dynamic-slice", [x, *starts], "current", dynamic_slice_sizes=window) for x in accumulators
    ]
    incoming = [
        converted(_reshaped(_row(x, step), window), old.array.element)
        for x, old in zip(rows, current, strict=True)
    ]
    mask = make("broadcast", [inside], shape=ArrayShape(ElementType.PRED, window))
    updated = []
    for k, accumulator in enumerate(accumulators):
        combined = make("map", [*current, *incoming], "combined", to_apply=_one_result(combiner, k))
        kept = make("select", [mask, combined, current[k]])
        updated.append(make("dynamic-update-slice", [accumulator, kept, *starts]))
    root = make("tuple", [make("add", [step, _integer(1)], "next"), table, *updated, *rows])
    return Computation.from_root(f"{scatter.name}.body", root, [state])


def _window_start(
    scatter: Instruction, table: Instruction, step: Instruction, window: tuple[int, ...]
) -> tuple[list[Instruction], Instruction]:
    """Where this step's window starts along each dimension, and whether all of it is inside."""
    zero, row = _integer(0, ElementType.S64), _row(table, step)
    starts, inside = [zero] * len(window), _integer(1, ElementType.PRED)
    indexed = scatter.attributes["scatter_dims_to_operand_dims"] + scatter.attributes["input_batching_dims"]
    for column, axis in enumerate(indexed):
        starts[axis] = _reshaped(make("slice", [row], slice=(Slice(0, 1), Slice(column, column + 1))), ())
        last = _integer(scatter.operands[0].array.dimensions[axis] - window[axis], ElementType.S64)
        for direction, bound in ("GE", zero), ("LE", last):
            holds = make("compare", [starts[axis], bound], direction=direction)
            inside = make("and", [inside, holds], "inside")
    return starts, inside


def _one_result(combiner: Computation, index: int) -> Computation:
    """`map` takes a computation of one result."""
    if isinstance(combiner.root.shape, ArrayShape):
        return combiner
    parameters = [replace(parameter) for parameter in combiner.parameters]
    root = _part(make("call", parameters, to_apply=combiner), index)
    return Computation.from_root(f"{combiner.name}.{index}", root, parameters)


def _as_rows(array: Instruction, column_axes: Sequence[int]) -> Instruction:
    """A matrix whose columns run over `column_axes`, and whose rows run over the other dimensions."""
    sizes = array.array.dimensions
    row_axes = [axis for axis in range(len(sizes)) if axis not in column_axes]
    order = [*row_axes, *column_axes]
    if order != sorted(order):
        array = make("transpose", [array], dimensions=order)
    return _reshaped(
        array, tuple(math.prod(sizes[axis] for axis in axes) for axes in (row_axes, column_axes))
    )


def _row(matrix: Instruction, index: Instruction) -> Instruction:
    return make(
        "dynamic-slice", [matrix, index, _integer(0)], dynamic_slice_sizes=(1, matrix.array.dimensions[1])
    )


def _reshaped(array: Instruction, dimensions: tuple[int, ...]) -> Instruction:
    if array.array.dimensions == dimensions:
        return array
    return make("reshape", [array], shape=ArrayShape(array.array.element, dimensions))


def _as_shape(array: Instruction, shape: ArrayShape) -> Instruction:
    """`array` with the type and the layout of `shape`."""
    if array.shape == shape:
        return array
    return make("copy" if array.array.element is shape.element else "convert", [array], shape=shape)


def _part(value: Instruction, index: int) -> Instruction:
    return make("get-tuple-element", [value], index=index)


def _integer(value: int, element: ElementType = ElementType.S32) -> Instruction:
    import numpy as np

    return make("constant", shape=scalar(element), literal=np.array(value, element.dtype))
