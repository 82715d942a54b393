"""Values of the element-wise ops. Operands may have any shapes that broadcast, so combiners run on arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.values import formats, integers
from inbounds.analysis.hlo.values.formats import Array

_Function = Callable[..., Any]

_DIRECTIONS = {
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}


def _complex(real: Array, imaginary: Array) -> Array:
    shape = np.broadcast_shapes(real.shape, imaginary.shape)
    result = np.empty(shape, np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result


def _ordered(relation: _Function, x: Array, y: Array) -> Any:
    """Complex numbers compare by their real parts, and then by their imaginary parts."""
    if x.dtype.kind != "c":
        return relation(x, y)
    return np.where(x.real == y.real, relation(x.imag, y.imag), relation(x.real, y.real))


def _extreme(relation: _Function, x: Array, y: Array) -> Array:
    """The operand that stands in `relation` to the other. NaN wins, and -0 is less than +0."""
    first_wins = _ordered(relation, x, y)
    if x.dtype.kind == "f":
        first_wins = first_wins | np.isnan(x) | (x == y) & relation(np.signbit(y), np.signbit(x))
    return np.where(first_wins, x, y)


_maximum = partial(_extreme, operator.gt)
_minimum = partial(_extreme, operator.lt)


def _sign(x: Array) -> Array:
    if x.dtype.kind == "c":
        return np.where(x == 0, 0, _complex(x.real / np.abs(x), x.imag / np.abs(x)))
    return np.where(x == 0, x, np.sign(x))


def _round_away_from_zero(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _log_plus_one(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.log1p(x)
    # NumPy's complex log1p loses the real part of small arguments.
    small = _complex(np.log1p(x.real * (2 + x.real) + x.imag**2) / 2, np.arctan2(x.imag, 1 + x.real))
    return np.where(np.abs(x) < 0.5, small, np.log1p(x))


def _acosh(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.arccosh(x)
    # C17 gives acosh(0 + NaN i) a quarter turn, which NumPy 2.0 does not.
    turned = _complex(x.imag, np.copysign(np.full_like(x.imag, math.pi / 2), x.imag))
    return np.where((x.real == 0) & np.isnan(x.imag), turned, np.arccosh(x))


def _exp2(x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.exp2(x)
    # NumPy's complex exp2 is inexact even for whole powers.
    return np.where(x.imag == 0, _complex(np.exp2(x.real), x.imag), np.exp2(x))


def _atan2(y: Array, x: Array) -> Any:
    if x.dtype.kind != "c":
        return np.arctan2(y, x)
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y))


# These are exact, or round correctly, in the operands' native type.
_NATIVE: Mapping[str, _Function] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "negate": np.negative,
    "abs": np.abs,
    "sign": _sign,
    "maximum": _maximum,
    "minimum": _minimum,
    "clamp": lambda low, x, high: _minimum(_maximum(x, low), high),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "floor": np.floor,
    "ceil": np.ceil,
    "round-nearest-even": np.rint,
    "round-nearest-afz": _round_away_from_zero,
    "is-finite": np.isfinite,
    "real": np.real,
    "imag": np.imag,
    "complex": _complex,
}

# These are computed in f64 or c128, and rounded once.
_PRECISE: Mapping[str, _Function] = {
    "divide": np.divide,
    "remainder": np.fmod,
    "power": np.power,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "cbrt": np.cbrt,
    "exponential": np.exp,
    "exponential-minus-one": np.expm1,
    "exp2": _exp2,
    "log": np.log,
    "log2": np.log2,
    "log-plus-one": _log_plus_one,
    "logistic": lambda x: np.where(x.real < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x))),
    "erf": lambda x: np.fromiter(map(math.erf, x.flat), float, x.size).reshape(x.shape),
    "sine": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan2": _atan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": _acosh,
    "atanh": np.arctanh,
}
_ON_INTEGERS: Mapping[str, _Function] = {
    "divide": integers.divide,
    "remainder": integers.remainder,
    "power": integers.power,
}

# These also take the width of the type, which may be less than a byte.
_BITWISE: Mapping[str, _Function] = {
    "mulhi": integers.multiply_high,
    "shift-left": integers.shift_left,
    "shift-right-logical": integers.shift_right_logical,
    "shift-right-arithmetic": integers.shift_right_arithmetic,
    "popcnt": integers.population_count,
    "count-leading-zeros": integers.count_leading_zeros,
}


def _native(function: _Function, op: Instruction, *operands: Array) -> Array:
    element = op.operands[0].array.element
    return formats.stored(function(*(formats.lifted(x, element) for x in operands)), op.array.element)


def _precise(function: _Function, op: Instruction, *operands: Array) -> Array:
    element = op.array.element
    if element.is_integer:
        return _native(_ON_INTEGERS[op.opcode], op, *operands)
    widest = np.complex128 if element.is_complex else np.float64
    return formats.stored(function(*(x.astype(widest, copy=False) for x in operands)), element)


def _bitwise(function: _Function, op: Instruction, *operands: Array) -> Array:
    return _native(partial(function, width=op.array.element.bits), op, *operands)


def _fused_multiply_add(op: Instruction, *operands: Array) -> Array:
    """`a * b + c`, rounded once."""
    a, b, c = np.broadcast_arrays(*(x.astype(np.float64) for x in operands))
    if op.array.element.bits == 64:
        return np.array(list(map(_exact_fma, a.flat, b.flat, c.flat)), np.float64).reshape(a.shape)
    # The product is exact in f64. A sum that is not gets an odd last bit, so that it rounds as the exact one.
    product = a * b
    total = product + c
    virtual = total - product
    lost = (product - (total - virtual)) + (c - virtual)
    is_nudged = (np.abs(lost) > 0) & (np.asarray(total).view(np.int64) % 2 == 0)
    return formats.stored(np.where(is_nudged, np.nextafter(total, lost * np.inf), total), op.array.element)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _compare(op: Instruction, x: Array, y: Array) -> Array:
    element = op.operands[0].array.element
    key = formats.total_order_keys if op.attributes["total_order"] else formats.lifted
    return np.asarray(_ordered(_DIRECTIONS[op.attributes["direction"]], key(x, element), key(y, element)))


VALUES: Mapping[str, _Function] = {
    **{opcode: partial(_native, function) for opcode, function in _NATIVE.items()},
    **{opcode: partial(_precise, function) for opcode, function in _PRECISE.items()},
    **{opcode: partial(_bitwise, function) for opcode, function in _BITWISE.items()},
    "compare": _compare,
    "fma": _fused_multiply_add,
    "select": lambda op, predicate, x, y: np.where(predicate, x, y),
    "copy": lambda op, x: x,
    "convert": lambda op, x: formats.convert(x, op.operands[0].array.element, op.array.element),
    "reduce-precision": lambda op, x: formats.reduce_precision(
        x, op.array.element, op.attributes["exponent_bits"], op.attributes["mantissa_bits"]
    ),
}
