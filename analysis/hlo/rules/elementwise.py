"""Shape rules of the element-wise ops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from inbounds.analysis.hlo.opcodes import SIGNATURES
from inbounds.analysis.hlo.rules.draft import OPTIONAL, REQUIRED, Draft, Rule, scalar
from inbounds.analysis.hlo.types import ArrayShape, ElementType, Kind, Shape

_DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE")
_COMPARISON_TYPES = {
    Kind.PRED: ("UNSIGNED",),
    Kind.UNSIGNED: ("UNSIGNED",),
    Kind.SIGNED: ("SIGNED",),
    Kind.FLOAT: ("FLOAT", "TOTALORDER"),
    Kind.COMPLEX: ("FLOAT",),
}
_COMPLEX_OF = {ElementType.F32: ElementType.C64, ElementType.F64: ElementType.C128}


def _common(op: Draft, arrays: Sequence[ArrayShape]) -> ArrayShape:
    """The one shape of `arrays`, whose type the op must accept."""
    first = arrays[0]
    for other in arrays[1:]:
        if other.element is not first.element or other.extents != first.extents:
            raise op.error(f"needs operands of one shape, not {first} and {other}")
    if first.element.kind not in SIGNATURES[op.opcode].kinds:
        raise op.error(f"is not defined for {first.element}")
    return first


def _retyped(shape: ArrayShape, element: ElementType) -> ArrayShape:
    return shape if element is shape.element else ArrayShape(element, shape.extents, shape.minor_to_major)


def _same(op: Draft) -> ArrayShape:
    return _common(op, op.arrays())


def _component(op: Draft) -> Shape:
    operand = _same(op)
    return _retyped(operand, operand.element.component)


def _predicate(op: Draft) -> Shape:
    return _retyped(_same(op), ElementType.PRED)


def _convert(op: Draft) -> Shape:
    return _retyped(_same(op), op.declared_array().element)


def _complex(op: Draft) -> Shape:
    operand = _same(op)
    if operand.element not in _COMPLEX_OF:
        raise op.error(f"is not defined for {operand.element}")
    return _retyped(operand, _COMPLEX_OF[operand.element])


def _compare(op: Draft) -> Shape:
    operand = _same(op)
    if op["direction"] not in _DIRECTIONS:
        raise op.error(f"has direction={op['direction']}, which is none of {', '.join(_DIRECTIONS)}")
    types = _COMPARISON_TYPES[operand.element.kind]
    written_type, order = op.attributes.pop("type", types[0]), op.attributes.pop("order", "PARTIAL")
    if written_type not in types:
        raise op.error(f"cannot have type={written_type} on {operand.element}")
    if order not in ("PARTIAL", "TOTAL"):
        raise op.error(f"has order={order}, which is neither PARTIAL nor TOTAL")
    is_total = op["total_order"] or written_type == "TOTALORDER" or order == "TOTAL"
    op.attributes["total_order"] = is_total and operand.element.is_float
    return _retyped(operand, ElementType.PRED)


def _require_scalar_or(op: Draft, subject: str, actual: ArrayShape, full: ArrayShape) -> None:
    op.require_shape(subject, actual, full if actual.rank else scalar(full.element))


def _select(op: Draft) -> Shape:
    predicate, *arms = op.arrays()
    result = _common(op, arms)
    _require_scalar_or(op, "its predicate", predicate, _retyped(result, ElementType.PRED))
    return result


def _clamp(op: Draft) -> Shape:
    low, operand, high = op.arrays()
    _require_scalar_or(op, "its lower bound", low, operand)
    _require_scalar_or(op, "its upper bound", high, operand)
    return operand


def _reduce_precision(op: Draft) -> Shape:
    if op["exponent_bits"] < 1 or op["mantissa_bits"] < 0:
        raise op.error("needs exponent_bits of at least 1 and mantissa_bits of at least 0")
    return _same(op)


RULES: Mapping[str, Rule] = {
    **{opcode: Rule(_same, signature.arity) for opcode, signature in SIGNATURES.items()},
    "abs": Rule(_component, 1),
    "real": Rule(_component, 1),
    "imag": Rule(_component, 1),
    "is-finite": Rule(_predicate, 1),
    "convert": Rule(_convert, 1),
    "copy": Rule(lambda op: op.operands[0].shape, 1),
    "reduce-precision": Rule(_reduce_precision, 1, {"exponent_bits": REQUIRED, "mantissa_bits": REQUIRED}),
    "complex": Rule(_complex, 2),
    "compare": Rule(
        _compare, 2, {"direction": REQUIRED, "total_order": False, "type": OPTIONAL, "order": OPTIONAL}
    ),
    "select": Rule(_select, 3),
    "clamp": Rule(_clamp, 3),
}
