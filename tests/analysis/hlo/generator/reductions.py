"""Recipes for the ops that fold many elements into one."""

import math

from inbounds.analysis.hlo.build import make
from inbounds.analysis.hlo.module import Computation, ConvolutionLabels, WindowDimension
from inbounds.analysis.hlo.types import ArrayShape
from tests.analysis.hlo.generator import combiners, data


def _recent_dimensions(scope):
    return scope.pool[-1].dimensions if scope.pool and scope.chance(0.6) else scope.dimensions()


def reduce(scope):
    dimensions, combiner = _recent_dimensions(scope), combiners.random_combiner(scope, combiners.associative)
    axes = scope.shuffled(scope.some_of(range(len(dimensions)), 0.6))
    inputs = combiner.operands(scope, dimensions, math.prod(dimensions[axis] for axis in axes))
    operands = [*inputs, *combiner.identities(scope)]
    return scope.emit("reduce", operands, dimensions=axes, to_apply=combiner.computation())


def _window(scope, sizes, dilations=(1, 1, 1, 2)):
    window = []
    for size in sizes:
        low, high = (scope.one_of([0, 0, 1, 2, -1 if size > 2 else 0]) for _ in range(2))
        extent, stride = scope.between(1, min(size + 1, 3)), scope.one_of([1, 1, 2, 3])
        window.append(
            WindowDimension(extent, stride, low, high, scope.one_of(dilations), scope.one_of(dilations))
        )
    return window


def reduce_window(scope):
    dimensions, combiner = _recent_dimensions(scope), combiners.random_combiner(scope, combiners.associative)
    window = _window(scope, dimensions)
    inputs = combiner.operands(scope, dimensions, math.prod(w.size for w in window))
    operands = [*inputs, *combiner.identities(scope)]
    return scope.emit("reduce-window", operands, window=window, to_apply=combiner.computation())


def select_and_scatter(scope):
    combiner = combiners.random_combiner(scope, combiners.associative, most=1)
    (element,) = combiner.elements
    x = scope.operand(element, suits=lambda node: not (node.has_nan or element.is_complex))
    window = _window(scope, x.dimensions, [1])
    counts = [
        max(0, (w.pad_low + size + w.pad_high - w.size) // w.stride + 1)
        for w, size in zip(window, x.dimensions, strict=True)
    ]
    pair = [make("parameter", shape=ArrayShape(element, ()), number=k) for k in range(2)]
    select = Computation.from_root(
        "select", make("compare", pair, direction=scope.one_of(["GE", "LE"])), pair
    )
    source = combiner.operands(scope, counts, math.prod(w.size for w in window))
    operands = [x, *source, *combiner.identities(scope)]
    return scope.emit(
        "select-and-scatter", operands, window=window, select=select, scatter=combiner.computation()
    )


def _factors(scope, lhs_sizes, rhs_sizes, terms):
    """Two operands whose products add up exactly, and the type of their result."""
    element = scope.element()
    result = element
    if scope.chance(0.3):
        result = scope.element(lambda wider: wider.kind is element.kind and wider.bits >= element.bits)
    if not (element.is_float or element.is_complex):
        return [scope.operand(element, lhs_sizes), scope.operand(element, rhs_sizes)], result
    budget = min(data.exact_range(element), data.exact_range(result)) // 2
    return [
        scope.summable(element, lhs_sizes, terms, budget),
        scope.summable(element, rhs_sizes, 1, 2),
    ], result


def _arranged(scope, *groups):
    """The groups' sizes in a random order, and then the dimensions at which each group ends up."""
    sizes = [size for group in groups for size in group]
    axes = scope.shuffled(range(len(sizes)))
    remaining = iter(axes)
    placed = [tuple(next(remaining) for _ in group) for group in groups]
    return [size for _, size in sorted(zip(axes, sizes, strict=True))], *placed


def dot(scope):
    batch, contracting, rows, columns = (scope.dimensions(scope.one_of([0, 1, 1, 1, 2])) for _ in range(4))
    lhs_sizes, lhs_batch, lhs_contracting, _ = _arranged(scope, batch, contracting, rows)
    rhs_sizes, rhs_batch, rhs_contracting, _ = _arranged(scope, batch, contracting, columns)
    operands, result = _factors(scope, lhs_sizes, rhs_sizes, math.prod(contracting))
    scope.shape(result, batch + rows + columns)
    return scope.emit(
        "dot",
        operands,
        result,
        lhs_batch_dims=lhs_batch,
        lhs_contracting_dims=lhs_contracting,
        rhs_batch_dims=rhs_batch,
        rhs_contracting_dims=rhs_contracting,
    )


def convolution(scope):
    spatial = [scope.between(1, 7) for _ in range(scope.between(0, 2))]
    window = [w._replace(reversed=scope.chance(0.2)) for w in _window(scope, spatial)]
    batch_groups, feature_groups = scope.one_of([(1, 1), (1, 1), (2, 1), (1, 2), (1, 3)])
    batch, inputs, outputs = (scope.between(1, 3) for _ in range(3))
    kernel = [w.size for w in window]
    lhs_sizes, lhs_roles, lhs_spatial = _arranged(
        scope, [batch * batch_groups, inputs * feature_groups], spatial
    )
    rhs_sizes, rhs_roles, rhs_spatial = _arranged(
        scope, [inputs, outputs * batch_groups * feature_groups], kernel
    )
    _, output_roles, output_spatial = _arranged(scope, [1, 1], spatial)
    labels = ConvolutionLabels(
        *lhs_roles, lhs_spatial, *rhs_roles, rhs_spatial, *output_roles, output_spatial
    )
    operands, result = _factors(scope, lhs_sizes, rhs_sizes, inputs * math.prod(kernel))
    groups = {"batch_group_count": batch_groups, "feature_group_count": feature_groups}
    return scope.emit("convolution", operands, result, window=window, dim_labels=labels, **groups)


RECIPES = {reduce: 4, reduce_window: 1.5, select_and_scatter: 1, dot: 2, convolution: 1}
