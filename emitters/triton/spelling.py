"""Types, constants and casts as Triton writes them."""

from __future__ import annotations

import math

from inbounds.analysis.hlo.types import ElementType, Kind
from inbounds.analysis.kernel import ir

_F32, _F64, _PRED = ElementType.F32, ElementType.F64, ElementType.PRED
_FLOATS = {ElementType.F16: "float16", ElementType.BF16: "bfloat16", _F32: "float32", _F64: "float64"}
_POINTERS = {"float": "fp", "bfloat": "bf", "int": "i", "uint": "u"}


def type_name(element: ElementType) -> str:
    """In registers. Triton's own fp8 saturates and needs sm_89, so fp8 is held as its bits."""
    if element is _PRED:
        return "tl.int1"
    integer = f"{'' if element.kind is Kind.SIGNED else 'u'}int{max(8, element.bits)}"
    return f"tl.{_FLOATS.get(element, integer)}"


def pointer_type(element: ElementType) -> str:
    """As a kernel's signature names it."""
    name = type_name(ElementType.S8 if element is _PRED else element).removeprefix("tl.")
    family = name.rstrip("0123456789")
    return f"*{_POINTERS[family]}{name.removeprefix(family)}"


def constant(node: ir.Constant, shape: str = "()") -> str:
    """A scalar, or a tensor full of it. Triton loses the sign of a zero, so odd floats go by their bits."""
    element, value = node.type, node.value.real
    if not element.is_float:
        return f"tl.full({shape}, {int(value)}, {type_name(element)})"
    if element in _FLOATS and math.isfinite(value) and (value or math.copysign(1, value) > 0):
        return f"tl.full({shape}, {float(value)!r}, {type_name(element)})"
    import numpy as np

    bits = np.array(value, element.dtype).view(f"u{element.bytes}").item()
    return bitcast(f"tl.full({shape}, {bits:#x}, tl.uint{element.bits})", element)


def bitcast(value: str, target: ElementType) -> str:
    if target.bits < 8:
        return from_storage(f"{value}.to({type_name(target)})", target)
    return f"{value}.to({type_name(target)}, bitcast=True)"


def from_storage(value: str, element: ElementType) -> str:
    """A pred is a byte in memory. An integer under 8 bits has a byte's low bits, and is held extended."""
    if element is _PRED:
        return f"({value} != 0)"
    return f"({value} << {8 - element.bits} >> {8 - element.bits})" if element.bits < 8 else value


def to_storage(value: str, element: ElementType) -> str:
    if element is _PRED:
        return f"{value}.to(tl.int8)"
    return f"{value} & {(1 << element.bits) - 1}" if element.bits < 8 else value


def cast(value: str, source: ElementType, target: ElementType) -> str:
    if source is target:
        return value
    if source.is_float and source.bits < 32:
        wide = f"{value}.to(tl.float32)" if source in _FLOATS else f"from_{source}({value})"
        return cast(wide, _F32, target)
    if target is _PRED:
        return f"({value} != 0)"
    if target.is_float and target.bits < 32:
        if source is ElementType.S8 and target in _FLOATS:  # Triton has a quick way for this
            return f"{value}.to({type_name(target)})"
        is_exact = source.bits < 32 or source is _F32
        wide = cast(value, source, _F32) if is_exact else f"round_to_odd({_as_f64(value, source)})"
        return f"{wide}.to({type_name(target)})" if target in _FLOATS else f"to_{target}({wide})"
    if source.is_float and target.is_integer:
        return f"to_integer({value}, {', '.join(map(str, target.limits))}, {type_name(target)})"
    converted = f"{value}.to({type_name(target)})"
    return from_storage(converted, target) if target.is_integer else converted


def _as_f64(value: str, source: ElementType) -> str:
    """One that rounds to narrower floats as the value does."""
    return cast(f"keep_53_bits({value})" if source.is_integer and source.bits == 64 else value, source, _F64)
