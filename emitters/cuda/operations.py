"""The C expression of every element-wise op and of every conversion."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from inbounds.analysis.hlo.types import ElementType, Kind
from inbounds.emitters.cuda.spelling import type_name

# In a template, {0}, {1} and {2} are operands, which need no parentheses and may be repeated. {T} is the
# operands' type, and {f} the C library's suffix for it.
_EVERY_KIND = {"copy": "{0}", "select": "{0} ? {1} : {2}"}
_ORDERED = {
    "maximum": "greater({0}, {1})",
    "minimum": "lesser({0}, {1})",
    "clamp": "lesser(greater({1}, {0}), {2})",
}
_FIELD = {"negate": "-{0}", "add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}"}
_PRED = {
    **_ORDERED,
    "not": "!{0}",
    "and": "{0} && {1}",
    "or": "{0} || {1}",
    "xor": "{0} != {1}",
    "add": "{0} || {1}",
    "multiply": "{0} && {1}",
}
_INTEGER = {
    **_ORDERED,
    "not": "{T}(~{0})",
    "and": "{T}({0} & {1})",
    "or": "{T}({0} | {1})",
    "xor": "{T}({0} ^ {1})",
    "sign": "{T}(({0} > 0) - ({0} < 0))",
    "abs": "wrapping_abs({0})",
    "negate": "wrapping_negate({0})",
    "add": "wrapping_add({0}, {1})",
    "subtract": "wrapping_subtract({0}, {1})",
    "multiply": "wrapping_multiply({0}, {1})",
    "mulhi": "multiply_high({0}, {1})",
    "divide": "integer_divide({0}, {1})",
    "remainder": "integer_remainder({0}, {1})",
    "power": "integer_power({0}, {1})",
    "shift-left": "shift_left({0}, {1})",
    "shift-right-logical": "shift_right_logical({0}, {1})",
    "shift-right-arithmetic": "shift_right_arithmetic({0}, {1})",
    "count-leading-zeros": "count_leading_zeros({0})",
    "popcnt": "population_count({0})",
}
_ANALYTIC = {
    "exponential": "exp",
    "exponential-minus-one": "expm1",
    "log-plus-one": "log1p",
    "sine": "sin",
    "cosine": "cos",
    **{name: name for name in ("exp2", "log", "log2", "sqrt", "rsqrt", "tan", "sinh", "cosh", "tanh")},
    **{name: name for name in ("asin", "acos", "asinh", "acosh", "atanh")},
}
_FLOAT = {
    **_FIELD,
    **{opcode: name + "{f}({0})" for opcode, name in _ANALYTIC.items()},
    **{name: name + "{f}({0})" for name in ("cbrt", "ceil", "erf", "floor")},
    "abs": "fabs{f}({0})",
    "round-nearest-afz": "round{f}({0})",
    "round-nearest-even": "rint{f}({0})",
    "logistic": "1 / (1 + exp{f}(-{0}))",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "is-finite": "fabs{f}({0}) < infinity<{T}>()",
    "reduce-precision": "reduce_precision<{exponent_bits}, {mantissa_bits}>({0})",
    "real": "{0}",
    "imag": "0",
    "complex": "Complex<{T}>{{{0}, {1}}}",
    "divide": "{0} / {1}",
    "remainder": "fmod{f}({0}, {1})",
    "power": "pow{f}({0}, {1})",
    "atan2": "atan2{f}({0}, {1})",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
    "clamp": "minimum(maximum({1}, {0}), {2})",
    "coarse-tanh": "coarse_tanh({0})",
    "fma-to-odd": "fma_to_odd({0}, {1}, {2})",
    "fma": "fma{f}({0}, {1}, {2})",
}
_COMPLEX = {**_ORDERED, **_FIELD, "real": "{0}.re", "imag": "{0}.im", "abs": "hypot{f}({0}.re, {0}.im)"}
_TEMPLATES = {
    Kind.PRED: _EVERY_KIND | _PRED,
    Kind.SIGNED: _EVERY_KIND | _INTEGER,
    Kind.UNSIGNED: _EVERY_KIND | _INTEGER,
    Kind.FLOAT: _EVERY_KIND | _FLOAT,
    Kind.COMPLEX: _EVERY_KIND | _COMPLEX,
}
_ON_C128 = _ANALYTIC | {name: name for name in ("sign", "logistic", "divide", "power", "atan2")}
DIRECTIONS = {"EQ": "==", "NE": "!=", "LT": "<", "LE": "<=", "GT": ">", "GE": ">="}

TEMPLATE_TEXT = " ".join(template.replace("{f}", "f") + template for template in _FLOAT.values())


def is_narrow_float(element: ElementType) -> bool:
    return element.is_float and element.bits < 32


def operation(
    opcode: str,
    operands: Sequence[str],
    element: ElementType,
    result: ElementType,
    attributes: Mapping[str, object],
) -> str:
    """One op on scalars. `element` is the type of the last operand."""
    if opcode == "convert":
        return conversion(operands[0], element, result)
    if opcode == "bitcast-convert":
        return _bitcast(operands[0], result)
    assert opcode in _EVERY_KIND or not is_narrow_float(element), f"{opcode} on {element} was not widened"
    if opcode == "compare":
        if attributes.get("total_order") and element.is_float:
            operands = [f"total_order({operand})" for operand in operands]
        return f" {DIRECTIONS[str(attributes['direction'])]} ".join(operands)
    if element.is_complex and opcode in _ON_C128:
        widened = ", ".join(conversion(operand, element, ElementType.C128) for operand in operands)
        return conversion(f"complex_{_ON_C128[opcode]}({widened})", ElementType.C128, result)
    suffix = "f" if element.component is ElementType.F32 else ""
    return _TEMPLATES[element.kind][opcode].format(*operands, T=type_name(element), f=suffix, **attributes)


def conversion(value: str, source: ElementType, target: ElementType) -> str:
    if source is target:
        return value
    if source.is_complex:
        if target.is_complex:
            return f"to_{target}({value})"
        return conversion(f"{value}.re", source.component, target)
    if target.is_complex:
        return f"{target}{{{conversion(value, source, target.component)}, 0}}"
    if is_narrow_float(source):
        return conversion(f"from_{source}({value})", ElementType.F32, target)
    if is_narrow_float(target):
        return f"to_{target}({before_narrowing(value, source)})"
    if target is ElementType.PRED:
        return f"{value} != 0"
    if source.is_float and target.is_integer:
        return f"to_integer<{target}>({value})"
    return f"{target}({value})"


def before_narrowing(value: str, source: ElementType) -> str:
    """An f32 that rounds to any narrower float as the value itself does."""
    if source.is_complex:
        return before_narrowing(f"{value}.re", source.component)
    exact = source.bits < 32 or source is ElementType.F32
    return conversion(value, source, ElementType.F32) if exact else f"round_to_odd({value})"


def _bitcast(value: str, target: ElementType) -> str:
    if target is ElementType.PRED:
        return f"bitcast<u8>({value}) != 0"
    return f"bitcast<{target}>({value})"
