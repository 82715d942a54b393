"""Shape rules of the ops that fold many elements into one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from inbounds.analysis.hlo.limits import MAX_ELEMENTS
from inbounds.analysis.hlo.module import ConvolutionLabels, WindowDimension
from inbounds.analysis.hlo.rules.draft import (
    OPTIONAL,
    REQUIRED,
    Draft,
    Rule,
    braced,
    counted,
    one_or_tuple,
    others,
    scalar,
)
from inbounds.analysis.hlo.sizes import Dimension, Symbolic, is_at_most, known_factor
from inbounds.analysis.hlo.types import ArrayShape, ElementType, Kind, Shape, TupleShape, leaves
from inbounds.indexing.errors import LimitError

# A product's result may be of its operands' kind, or of a later one.
_KIND_ORDER = {Kind.PRED: 0, Kind.SIGNED: 1, Kind.UNSIGNED: 1, Kind.FLOAT: 2, Kind.COMPLEX: 3}


def _folded_inputs(op: Draft) -> list[ArrayShape]:
    """The N inputs of a variadic fold, checked against its N initial values and its combiner."""
    arrays = op.arrays(at_least=2)
    count, odd = divmod(len(arrays), 2)
    if odd:
        raise op.error(f"takes N arrays and N initial values, not {len(arrays)} operands")
    inputs = arrays[:count]
    op.require_same_dimensions(inputs)
    for array, initial in zip(inputs, arrays[count:], strict=True):
        op.require_shape("its initial value", initial, scalar(array.element))
    op.require_combiner("to_apply", inputs)
    return inputs


def _window_counts(op: Draft, sizes: Sequence[Dimension]) -> tuple[Dimension, ...]:
    """How many places the window takes along each dimension."""
    counts: list[Dimension] = []
    window: WindowDimension
    for window, size in zip(op.one_each("window", len(sizes)), sizes, strict=True):
        if min(window.size, window.stride, window.base_dilation, window.window_dilation) < 1:
            raise op.error("needs a window whose sizes, strides and dilations are at least 1")
        dilated = (size - 1) * window.base_dilation + 1 if size else 0
        reach = (window.size - 1) * window.window_dilation + 1
        if max(0 if isinstance(dilated, Symbolic) else dilated, reach) > MAX_ELEMENTS:
            raise LimitError(f"the dilation is past the limit of {MAX_ELEMENTS:,} elements", op.span, op.name)
        count = (window.pad_low + dilated + window.pad_high - reach) // window.stride + 1
        counts.append(count if is_at_most(0, count) else 0)
    return tuple(counts)


def _reduce(op: Draft) -> Shape:
    inputs = _folded_inputs(op)
    kept = others(inputs[0].extents, op.axes("dimensions", inputs[0].rank))
    return one_or_tuple([ArrayShape(array.element, kept) for array in inputs])


def _reduce_window(op: Draft) -> Shape:
    inputs = _folded_inputs(op)
    if any(window.reversed for window in op["window"]):
        raise op.error("cannot reverse its window")
    counts = _window_counts(op, inputs[0].extents)
    return one_or_tuple([ArrayShape(array.element, counts) for array in inputs])


def _select_and_scatter(op: Draft) -> Shape:
    operand, source, initial = op.arrays()
    element = scalar(operand.element)
    if any(w != WindowDimension(w.size, w.stride, w.pad_low, w.pad_high) for w in op["window"]):
        raise op.error("cannot dilate or reverse its window")
    op.require_shape("its source", source, ArrayShape(operand.element, _window_counts(op, operand.extents)))
    op.require_shape("its initial value", initial, element)
    op.require_callable(op["select"], [element, element], scalar(ElementType.PRED))
    op.require_combiner("scatter", [operand])
    return operand


def _scan(op: Draft) -> Shape:
    arrays, count, body = op.arrays(), op["num_carries"], op["to_apply"]
    if not 0 <= count <= len(arrays):
        raise op.error(f"has num_carries={count}, but {counted(len(arrays), 'operand')}")
    if len(op["dimensions"]) != 1:
        raise op.error(f"runs along one dimension, not {len(op['dimensions'])}")
    inputs, carries, (axis,) = arrays[: len(arrays) - count], arrays[len(arrays) - count :], op["dimensions"]
    # Without inputs, only the declared outputs say how long the scan is.
    declared = () if inputs else leaves(op.declared_shape())
    scanned = inputs or declared[: max(0, len(declared) - count)]
    for array in scanned:
        op.axes("dimensions", array.rank)
    if len({array.extents[axis] for array in scanned}) != 1:
        raise op.error(f"needs inputs or outputs that have one length along dimension {axis}")
    slices = [ArrayShape(array.element, others(array.extents, [axis])) for array in inputs]
    made = op.require_callable(body, [*slices, *carries])
    parts = leaves(made)
    if len(parts) < count or (isinstance(made, TupleShape) and made.depth > 1):
        raise op.error(
            f"needs {body.name} to give its outputs and {counted(count, 'carry array')}, not {made}"
        )
    outputs = []
    for part in parts[: len(parts) - count]:
        op.axes("dimensions", part.rank + 1)
        extents = (*part.extents[:axis], scanned[0].extents[axis], *part.extents[axis:])
        outputs.append(ArrayShape(part.element, extents))
    for part, carry in zip(parts[len(outputs) :], carries, strict=True):
        op.require_shape(f"a carry from {body.name}", part, carry)
    return TupleShape((*outputs, *carries)) if isinstance(made, TupleShape) else [*outputs, *carries][0]


def _product_element(op: Draft, lhs: ArrayShape, rhs: ArrayShape) -> ElementType:
    wider = max(lhs.element, rhs.element, key=lambda element: (_KIND_ORDER[element.kind], element.bits))
    result = wider if op.declared is None else op.declared_array().element
    if _KIND_ORDER[result.kind] < _KIND_ORDER[wider.kind]:
        raise op.error(f"of {lhs.element} and {rhs.element} cannot give {result}")
    return result


def _dot(op: Draft) -> Shape:
    lhs, rhs = op.arrays()
    paired, free = [], []
    for side, array in ("lhs", lhs), ("rhs", rhs):
        names = f"{side}_batch_dims", f"{side}_contracting_dims"
        groups = [op.axes(name, array.rank) for name in names]
        op.require_disjoint(*names)
        paired.append([tuple(array.extents[axis] for axis in axes) for axes in groups])
        free.append(others(array.extents, *groups))
    for role, left, right in zip(("batch", "contracting"), *paired, strict=True):
        if left != right:
            raise op.error(f"has {role} dimensions of sizes {braced(left)} and {braced(right)}")
    return ArrayShape(_product_element(op, lhs, rhs), paired[0][0] + free[0] + free[1])


def _convolution(op: Draft) -> Shape:
    lhs, rhs = op.arrays()
    labels: ConvolutionLabels = op["dim_labels"]
    rank = len(labels.input_spatial) + 2
    if (lhs.rank, rhs.rank) != (rank, rank):
        raise op.error(f"has dim_labels for rank {rank}, but its operands are {lhs} and {rhs}")
    counts = _window_counts(op, [lhs.extents[axis] for axis in labels.input_spatial])
    kernel = [rhs.dimensions[axis] for axis in labels.kernel_spatial]
    if kernel != [window.size for window in op["window"]]:
        raise op.error(f"needs a window of its kernel's sizes, {braced(kernel)}")

    feature_groups, batch_groups = op["feature_group_count"], op["batch_group_count"]
    if min(feature_groups, batch_groups) != 1:
        raise op.error("needs positive group counts, at most one of them above 1")
    batch, features = lhs.extents[labels.input_batch], lhs.extents[labels.input_feature]
    expected = rhs.dimensions[labels.kernel_input_feature] * feature_groups
    if features != expected:
        raise op.error(f"has {features} input features, but its kernel and groups take {expected}")
    output_features = rhs.dimensions[labels.kernel_output_feature]
    if known_factor(batch) % batch_groups or output_features % (feature_groups * batch_groups):
        raise op.error("needs a batch and output features that its group counts divide")

    axes = labels.output_batch, labels.output_feature, *labels.output_spatial
    sizes = dict(zip(axes, (batch // batch_groups, output_features, *counts), strict=True))
    return ArrayShape(_product_element(op, lhs, rhs), tuple(sizes[axis] for axis in range(rank)))


_PRECISION = {"operand_precision": OPTIONAL, "algorithm": OPTIONAL}
_DOT_AXES = "lhs_batch_dims", "lhs_contracting_dims", "rhs_batch_dims", "rhs_contracting_dims"
_SCAN_FLAGS = {"is_reverse": False, "is_associative": False}
_GROUPS = {"feature_group_count": 1, "batch_group_count": 1}

RULES: Mapping[str, Rule] = {
    "reduce": Rule(_reduce, None, {"dimensions": REQUIRED, "to_apply": REQUIRED}),
    "reduce-window": Rule(_reduce_window, None, {"window": (), "to_apply": REQUIRED}),
    "select-and-scatter": Rule(
        _select_and_scatter, 3, {"window": (), "select": REQUIRED, "scatter": REQUIRED}
    ),
    "scan": Rule(
        _scan, None, {**dict.fromkeys(("dimensions", "num_carries", "to_apply"), REQUIRED), **_SCAN_FLAGS}
    ),
    "dot": Rule(_dot, 2, {**dict.fromkeys(_DOT_AXES, ()), **_PRECISION}),
    "convolution": Rule(_convolution, 2, {"window": (), "dim_labels": REQUIRED, **_GROUPS, **_PRECISION}),
}
