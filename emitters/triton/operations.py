"""The Triton expression of every element-wise op that may fuse with a dot."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.hlo.types import ArrayShape, ElementType, Kind
from inbounds.emitters.cuda.operations import DIRECTIONS
from inbounds.emitters.triton.spelling import bitcast, cast

# {0}, {1} and {2} are operands. {U} and {S} are the unsigned and the signed type of {bits} bits.
_EVERY_KIND = {"copy": "{0}", "select": "tl.where({0}, {1}, {2})"}
_BITWISE = {"not": "~{0}", "and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}"}
_RING = {"add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}", "abs": "tl.abs({0})"}
_INTEGER = {
    **_BITWISE,
    **_RING,
    "negate": "-{0}",
    "maximum": "tl.maximum({0}, {1})",
    "minimum": "tl.minimum({0}, {1})",
    "clamp": "tl.minimum(tl.maximum({1}, {0}), {2})",
    "divide": "integer_divide({0}, {1})",
    "remainder": "integer_remainder({0}, {1})",
    "shift-left": "tl.where({1}.to({U}) < {bits}, {0} << ({1} & {bits} - 1), 0)",
    "shift-right-logical": (
        "tl.where({1}.to({U}) < {bits}, {0}.to({U}) >> ({1}.to({U}) & {bits} - 1), 0).to({0}.dtype)"
    ),
    "shift-right-arithmetic": "({0}.to({S}) >> tl.minimum({1}.to({U}), {bits} - 1).to({S})).to({0}.dtype)",
}
_LIBDEVICE = {
    "exponential": "exp",
    "exponential-minus-one": "expm1",
    "log-plus-one": "log1p",
    "sine": "sin",
    "cosine": "cos",
    "sqrt": "sqrt_rn",
    "coarse-tanh": "tanh",
    "round-nearest-afz": "round",
    "round-nearest-even": "rint",
    **{
        name: name for name in ("log", "rsqrt", "cbrt", "erf", "ceil", "floor", "tan", "sinh", "cosh", "tanh")
    },
    **{name: name for name in ("exp2", "log2", "asin", "acos", "asinh", "acosh", "atanh")},
}
_MAXIMUM, _MINIMUM = (f"tl.{name}({{0}}, {{1}}, tl.PropagateNan.ALL)" for name in ("maximum", "minimum"))
_FLOAT = {
    **_RING,
    **{opcode: f"libdevice.{name}({{0}})" for opcode, name in _LIBDEVICE.items()},
    "negate": "{0} * -1.0",  # Triton's minus subtracts from 0
    "divide": "libdevice.div_rn({0}, {1})",
    "remainder": "libdevice.fmod({0}, {1})",
    "power": "libdevice.pow({0}, {1})",
    "atan2": "libdevice.atan2({0}, {1})",
    "logistic": "libdevice.rcp_rn(1.0 + libdevice.exp(-{0}))",
    "sign": "tl.where({0} > 0, 1.0, tl.where({0} < 0, -1.0, {0}))",
    "is-finite": 'tl.abs({0}) < float("inf")',
    "maximum": _MAXIMUM,
    "minimum": _MINIMUM,
    "clamp": _MINIMUM.format(_MAXIMUM.format("{1}", "{0}"), "{2}"),
}
_TEMPLATES = {
    Kind.PRED: _EVERY_KIND | _BITWISE,
    Kind.SIGNED: _EVERY_KIND | _INTEGER,
    Kind.UNSIGNED: _EVERY_KIND | _INTEGER,
    Kind.FLOAT: _EVERY_KIND | _FLOAT,
}


def can_print(node: Instruction) -> bool:
    """False for what the tiling analysis may trace, but a kernel of tiles cannot compute."""
    shapes = [each.shape for each in (node, *node.operands)]
    if not all(isinstance(shape, ArrayShape) and shape.element.kind in _TEMPLATES for shape in shapes):
        return False
    if node.opcode not in ELEMENTWISE or node.opcode in ("convert", *_EVERY_KIND):
        return True
    element = node.operands[-1].array.element
    if node.opcode == "compare":
        return not node.attributes.get("total_order")
    return node.opcode in _TEMPLATES[element.kind] and not (element.is_integer and element.bits < 8)


def operation(
    opcode: str,
    operands: Sequence[str],
    element: ElementType,
    result: ElementType,
    attributes: Mapping[str, object],
) -> str:
    """`element` is the type of the last operand."""
    if opcode == "convert":
        return cast(operands[0], element, result)
    if opcode == "bitcast-convert":
        return bitcast(operands[0], result)
    if opcode == "compare":
        return f" {DIRECTIONS[str(attributes['direction'])]} ".join(operands)
    bits = element.bits
    return _TEMPLATES[element.kind][opcode].format(
        *operands, bits=bits, U=f"tl.uint{bits}", S=f"tl.int{bits}"
    )
