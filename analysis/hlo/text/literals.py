"""The values of constants. NumPy is imported on first use."""

from __future__ import annotations

import math
import re
from functools import partial
from typing import TYPE_CHECKING, Any

from inbounds.analysis.hlo.module import Deferred
from inbounds.analysis.hlo.text.scanner import Scanner
from inbounds.analysis.hlo.types import ArrayShape, ElementType, Kind
from inbounds.indexing.errors import ShapeError

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ELIDED = re.compile(r"\{\s*+\.\.\.\s*+\}")
_INTEGER = re.compile(r"(?:true|false|-?[0-9]{1,40}+)(?![\w.])")
_REAL = re.compile(
    r"(-?(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|inf|nan))(?:\(0x\w++\))?(?!\w)"
)
_TRUTH = {"false": 0, "true": 1}
_WIDEST: dict[Kind, type | str] = {
    Kind.PRED: bool,
    Kind.UNSIGNED: "uint64",
    Kind.SIGNED: "int64",
    Kind.FLOAT: float,
    Kind.COMPLEX: complex,
}
# The least magnitude that does not round to a finite value.
_OVERFLOWS_FROM = {
    ElementType.F8E4M3FN: math.nextafter(464, math.inf),
    ElementType.F8E5M2: 2**16 - 2**12,
    ElementType.F16: 2**16 - 2**4,
    ElementType.BF16: 2**128 - 2**119,
    ElementType.F32: 2**128 - 2**103,
}


def read_literal(scanner: Scanner, shape: ArrayShape) -> Deferred | None:
    """A read-only array of the given shape, or None where a dump left the values out."""
    if scanner.take(_ELIDED):
        return None
    written = shape.dimensions if scanner.at("{") else ()
    values: list[complex] = []
    _read_values(scanner, shape.element, written, values)
    return Deferred(partial(_as_array, values, written, shape))


def _as_array(values: list[complex], written: tuple[int, ...], shape: ArrayShape) -> NDArray[Any]:
    import numpy as np

    with np.errstate(all="ignore"):
        array = np.array(values, _WIDEST[shape.element.kind]).astype(shape.element.dtype)
    return np.broadcast_to(array.reshape(written), shape.dimensions)


def _read_values(
    scanner: Scanner, element: ElementType, sizes: tuple[int, ...], values: list[complex]
) -> None:
    if not sizes:
        values.append(_read_scalar(scanner, element))
        return
    start, inner = scanner.position, sizes[1:]
    count = len(scanner.listed("{", lambda: _read_values(scanner, element, inner, values)))
    if count != sizes[0]:
        raise scanner.error(f"the shape calls for {sizes[0]} entries here, not {count}", start, ShapeError)


def _read_scalar(scanner: Scanner, element: ElementType) -> complex:
    start = scanner.position
    if element.is_complex:
        parts = scanner.listed("(", lambda: _read_real(scanner, element.component))
        if len(parts) != 2:
            raise scanner.error("a complex number is written (real, imaginary)", start)
        return complex(*parts)
    if element.is_float:
        return _read_real(scanner, element)
    word = scanner.require(_INTEGER, f"a value of type {element}")[0]
    value = _TRUTH[word] if word in _TRUTH else int(word)
    low, high = element.limits
    if not low <= value <= high:
        raise scanner.error(f"{word} does not fit in {element}", start, ShapeError)
    return value


def _read_real(scanner: Scanner, element: ElementType) -> float:
    match = scanner.require(_REAL, "a number")
    value = float(match[1])
    if abs(value) >= _OVERFLOWS_FROM.get(element, math.inf) and "inf" not in match[1]:
        raise scanner.error(f"the number does not fit in {element}", match.start(), ShapeError)
    return value


def write_literal(literal: NDArray[Any] | None, element: ElementType) -> str:
    if literal is None:
        return "{...}"
    if literal.size > 1 and not any(literal.strides):
        literal = literal[(0,) * literal.ndim + (...,)]
    if element.is_float:
        literal = literal.astype(float)
    return _write_values(literal.tolist())


def _write_values(values: list[Any] | complex) -> str:
    if isinstance(values, list):
        return f"{{{', '.join(map(_write_values, values))}}}"
    if isinstance(values, complex):
        return f"({_write_values(values.real)}, {_write_values(values.imag)})"
    if values != values and math.copysign(1, values) < 0:
        return "-nan"
    return repr(values).lower()
