"""Shape rules of the ops that move elements by amounts that the text fixes."""

from __future__ import annotations

from collections.abc import Mapping

from inbounds.analysis.hlo.rules.draft import OPTIONAL, REQUIRED, Draft, Rule, others, scalar
from inbounds.analysis.hlo.sizes import Dimension, ceiling, is_at_most
from inbounds.analysis.hlo.types import ArrayShape, ElementType, Kind, Shape


def _broadcast(op: Draft) -> Shape:
    (operand,), result = op.arrays(), op.declared_array()
    op.one_each("dimensions", operand.rank, "dimension of its operand")
    kept = tuple(result.extents[axis] for axis in op.axes("dimensions", result.rank))
    op.require_shape("its operand", operand, ArrayShape(result.element, kept))
    return result


def _reshape(op: Draft) -> Shape:
    (operand,), result = op.arrays(), op.declared_array()
    op.attributes.pop("inferred_dimension", None)  # matters only for dynamic shapes
    if operand.count != result.count:
        raise op.error(f"cannot turn the {operand.count} elements of {operand} into {result}")
    return ArrayShape(operand.element, result.extents)


def _transpose(op: Draft) -> Shape:
    (operand,) = op.arrays()
    op.one_each("dimensions", operand.rank)
    order = op.axes("dimensions", operand.rank)
    return ArrayShape(operand.element, tuple(operand.extents[axis] for axis in order))


def _reverse(op: Draft) -> Shape:
    (operand,) = op.arrays()
    op.axes("dimensions", operand.rank)
    return operand


def _slice(op: Draft) -> Shape:
    (operand,) = op.arrays()
    slices = op.one_each("slice", operand.rank)
    for (start, limit, stride), size in zip(slices, operand.extents, strict=True):
        if stride < 1 or not all(map(is_at_most, (0, start, limit), (start, limit, size))):
            raise op.error(f"cannot take [{start}:{limit}:{stride}] of a dimension of size {size}")
    return ArrayShape(operand.element, tuple(ceiling(limit - start, step) for start, limit, step in slices))


def _pad(op: Draft) -> Shape:
    operand, value = op.arrays()
    op.require_shape("its padding value", value, scalar(operand.element))
    sizes: list[Dimension] = []
    paddings = op.one_each("padding", operand.rank)
    for (low, high, interior), size in zip(paddings, operand.extents, strict=True):
        sizes.append(low + size + (size - 1 if size else 0) * interior + high)
        if interior < 0 or not is_at_most(0, sizes[-1]):
            raise op.error(f"cannot apply {low}_{high}_{interior} to a dimension of size {size}")
    return ArrayShape(operand.element, tuple(sizes))


def _concatenate(op: Draft) -> Shape:
    first, *_ = arrays = op.arrays(at_least=1)
    axes = op.axes("dimensions", first.rank)
    if len(axes) != 1:
        raise op.error(f"joins along one dimension, not {len(axes)}")
    common = first.element, first.rank, others(first.extents, axes)
    for other in arrays:
        if (other.element, other.rank, others(other.extents, axes)) != common:
            raise op.error(f"cannot join {first} and {other} along dimension {axes[0]}")
    sizes = list(first.extents)
    sizes[axes[0]] = sum(array.extents[axes[0]] for array in arrays)
    return ArrayShape(first.element, tuple(sizes))


def _require_reinterpretable(op: Draft, source: ElementType, target: ElementType) -> None:
    if source is not target and {source.kind, target.kind} & {Kind.PRED, Kind.COMPLEX}:
        raise op.error(f"cannot read {source} as {target}")


def _bitcast(op: Draft) -> Shape:
    (operand,), result = op.arrays(), op.declared_array()
    _require_reinterpretable(op, operand.element, result.element)
    if operand.count * operand.element.bits != result.count * result.element.bits:
        raise op.error(f"cannot read {operand} as {result}, which has another number of bits")
    return result


def _bitcast_convert(op: Draft) -> Shape:
    (operand,), target = op.arrays(), op.declared_array().element
    source = operand.element
    _require_reinterpretable(op, source, target)
    ratio, remainder = divmod(max(source.bits, target.bits), min(source.bits, target.bits))
    if remainder:
        raise op.error(f"cannot read {source} as {target}")
    if source.bits >= target.bits:
        return ArrayShape(target, operand.extents + ((ratio,) if ratio > 1 else ()))
    if operand.extents[-1:] != (ratio,):
        raise op.error(f"to {target} needs a last dimension of size {ratio}, not {operand}")
    return ArrayShape(target, operand.extents[:-1])


def _dimension_size(op: Draft) -> Shape:
    (operand,) = op.arrays()
    if len(op.axes("dimensions", operand.rank)) != 1:
        raise op.error("takes one dimension")
    is_wide = op.declared is not None and op.declared_array().element is ElementType.S64
    return scalar(ElementType.S64 if is_wide else ElementType.S32)


RULES: Mapping[str, Rule] = {
    "broadcast": Rule(_broadcast, 1, {"dimensions": ()}),
    "reshape": Rule(_reshape, 1, {"inferred_dimension": OPTIONAL}),
    "transpose": Rule(_transpose, 1, {"dimensions": REQUIRED}),
    "reverse": Rule(_reverse, 1, {"dimensions": REQUIRED}),
    "slice": Rule(_slice, 1, {"slice": REQUIRED}),
    "pad": Rule(_pad, 2, {"padding": ()}),
    "concatenate": Rule(_concatenate, None, {"dimensions": REQUIRED}),
    "get-dimension-size": Rule(_dimension_size, 1, {"dimensions": REQUIRED}),
    "bitcast": Rule(_bitcast, 1),
    "bitcast-convert": Rule(_bitcast_convert, 1),
}
