"""Recipes for gather and scatter, with every kind of dimension numbers."""

import math
from typing import NamedTuple

import numpy as np

from tests.analysis.hlo.generator import combiners, data
from tests.analysis.hlo.generator.movement import part_of
from tests.analysis.hlo.generator.scope import Node


class Windows(NamedTuple):
    """The dimension numbers that gather and scatter share, and their indices."""

    sizes: list  # of a window, along each of the operand's dimensions
    collapsed: list
    batching: list
    indices_batching: list
    index_map: list
    vector_axis: int
    window_axes: list
    laid_out: list  # the dimensions of the gather's result, or of the scatter's updates
    indices: Node
    is_sorted: bool
    is_disjoint: bool


def random_windows(scope, dimensions):
    axes = range(len(dimensions))
    batching = scope.some_of(axes, 0.4) if scope.chance(0.3) else []
    free = [axis for axis in axes if axis not in batching]
    collapsed = scope.some_of(free)
    index_map = scope.shuffled(scope.some_of(free, 0.75))
    sizes = [1 if axis in batching + collapsed else part_of(scope, dimensions[axis]) for axis in axes]

    batch_axes = scope.shuffled([*batching, *[None] * scope.between(0 if batching else scope.chance(0.9), 2)])
    extra = iter(scope.dimensions(batch_axes.count(None)))
    batch = [next(extra) if axis is None else dimensions[axis] for axis in batch_axes]
    window = [sizes[axis] for axis in free if axis not in collapsed]
    window_axes = sorted(scope.shuffled(range(len(batch) + len(window)))[: len(window)])
    laid_out = list(batch)
    for axis, size in zip(window_axes, window, strict=True):
        laid_out.insert(axis, size)

    element = scope.element(lambda element: element.is_integer)
    scope.shape(element, laid_out)
    last_starts = [dimensions[axis] - sizes[axis] for axis in index_map]
    vectors = data.index_values(scope.rng, element, [math.prod(batch)], last_starts, scope.one_of([0, 0.25]))
    rows = vectors.tolist()
    is_sorted = index_map == sorted(index_map) and not batching and scope.chance(0.3)
    if is_sorted:
        vectors = vectors[sorted(range(len(rows)), key=rows.__getitem__)]
    vectors = vectors.reshape(*batch, len(index_map))
    vector_axis = scope.between(0, len(batch))
    if len(index_map) == 1 and scope.chance(0.4):
        vector_axis, vectors = len(batch), vectors[..., 0]
    else:
        vectors = np.moveaxis(vectors, -1, vector_axis).copy()

    is_disjoint = len(rows) < 100 and _are_disjoint(rows, [sizes[axis] for axis in index_map])
    if scope.chance(0.2):  # indices that the program computes
        indices, is_sorted, is_disjoint = scope.operand(element, vectors.shape), False, False
    else:
        indices = scope.new(element, vectors)
    partners = [k + (k >= vector_axis) for k in map(batch_axes.index, batching)]
    numbers = sizes, collapsed, batching, partners, index_map, vector_axis, window_axes
    return Windows(*numbers, laid_out, indices, is_sorted, is_disjoint)


def _are_disjoint(rows, sizes):
    return all(
        any(abs(a - b) >= max(size, 1) for a, b, size in zip(row, earlier, sizes, strict=True))
        for k, row in enumerate(rows)
        for earlier in rows[:k]
    )


def gather(scope):
    x = scope.operand(suits=lambda node: node.rank and node.value.size)
    windows = random_windows(scope, x.dimensions)
    return scope.emit(
        "gather",
        [x, windows.indices],
        offset_dims=windows.window_axes,
        collapsed_slice_dims=windows.collapsed,
        start_index_map=windows.index_map,
        operand_batching_dims=windows.batching,
        start_indices_batching_dims=windows.indices_batching,
        index_vector_dim=windows.vector_axis,
        slice_sizes=windows.sizes,
        indices_are_sorted=windows.is_sorted,
    )


def scatter(scope):
    dimensions = scope.dimensions()
    windows = random_windows(scope, dimensions)
    combiner = combiners.random_combiner(scope, combiners.for_scatter)
    if (windows.is_disjoint or scope.options.deterministic) and scope.chance(0.4):
        combiner = combiner._replace(kinds=["overwrite"] * len(combiner.kinds))
    count = math.prod(size for axis, size in enumerate(windows.laid_out) if axis not in windows.window_axes)
    operands = combiner.operands(scope, dimensions, 1)
    updates = combiner.operands(scope, windows.laid_out, count)
    return scope.emit(
        "scatter",
        [*operands, windows.indices, *updates],
        update_window_dims=windows.window_axes,
        inserted_window_dims=windows.collapsed,
        scatter_dims_to_operand_dims=windows.index_map,
        input_batching_dims=windows.batching,
        scatter_indices_batching_dims=windows.indices_batching,
        index_vector_dim=windows.vector_axis,
        indices_are_sorted=windows.is_sorted,
        unique_indices=windows.is_disjoint and scope.chance(0.6),
        to_apply=combiner.computation(),
    )


RECIPES = {gather: 3, scatter: 5}
