"""How types, constants and comments are written in C."""

from __future__ import annotations

import math
import re
import struct

from inbounds.analysis.hlo.types import ElementType

_SUFFIXES = {ElementType.U32: "u", ElementType.S32: "", ElementType.S64: "ll", ElementType.U64: "ull"}
_MANTISSA_BITS = {ElementType.F16: 10, ElementType.BF16: 7, ElementType.F8E4M3FN: 3, ElementType.F8E5M2: 2}


def type_name(element: ElementType, lanes: int = 1) -> str:
    scalar = "bool" if element is ElementType.PRED else element.value
    return scalar if lanes == 1 else f"Vec<{scalar}, {lanes}>"


def stored_type(element: ElementType) -> ElementType:
    """A pred is stored as a byte: C++ trusts a `bool` to be 0 or 1, and memory may hold anything."""
    return ElementType.U8 if element is ElementType.PRED else element


def comment(text: str) -> list[str]:
    """Lines of comment that no text can end or splice: ASCII, with no backslash or trigraph at the end."""
    lines = (
        re.sub(r"[^ -~]", lambda found: ascii(found[0])[1:-1], line).rstrip() for line in text.split("\n")
    )
    return [f"// {line}{'.' if line.endswith(('??/', chr(92))) else ''}".rstrip() for line in lines]


def integer(value: int, element: ElementType) -> str:
    """A literal of this type. It may start with a minus sign."""
    low, high = element.limits
    if element in _SUFFIXES and low <= value <= high:
        suffix = _SUFFIXES[element]
        return f"({value + 1}{suffix} - 1)" if value == low < 0 else f"{value}{suffix}"
    return f"{element}({value})" if abs(value) < 2**63 else f"{element}({value % 2**64}ull)"


def constant(value: bool | int | float | complex, element: ElementType) -> str:
    """A literal of this type that can stand as any operator's operand."""
    if element is ElementType.PRED:
        return "true" if value else "false"
    if element.is_complex:
        parts = (_float(part, element.component) for part in (complex(value).real, complex(value).imag))
        return f"({element}{{{', '.join(parts)}}})"
    assert not isinstance(value, complex)
    if element in _MANTISSA_BITS:
        return f"{element}{{{_narrow_bits(float(value), element):#x}}}"
    text = integer(int(value), element) if element.is_integer else _float(float(value), element)
    return f"({text})" if text.startswith("-") else text


def _float(value: float, element: ElementType) -> str:
    single = element is ElementType.F32
    if math.isinf(value):
        return f"{'-' if value < 0 else ''}infinity<{element}>()"
    if math.isnan(value):
        bits = int.from_bytes(struct.pack(">f" if single else ">d", value))
        return f"bitcast<{element}>({bits:#x}{'u' if single else 'ull'})"
    if not single:
        return repr(value)
    short = float(f"{value:.6g}")
    digits = short if struct.pack("f", short) == struct.pack("f", value) else float(f"{value:.9g}")
    return f"{digits!r}f"


def _narrow_bits(value: float, element: ElementType) -> int:
    mantissa = _MANTISSA_BITS[element]
    sign = (math.copysign(1, value) < 0) << element.bits - 1
    all_ones = (1 << element.bits - 1) - 1
    if math.isnan(value):
        return sign | all_ones
    if math.isinf(value):
        return sign | all_ones >> mantissa << mantissa
    lowest = 2 - (1 << element.bits - mantissa - 2)  # the exponent of the subnormals
    exponent = max(math.frexp(value)[1] - 1, lowest) if value else lowest
    return sign | (exponent - lowest << mantissa) + round(math.ldexp(abs(value), mantissa - exponent))
