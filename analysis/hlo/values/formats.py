"""Number formats: conversions between element types, and their bit patterns."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from inbounds.analysis.hlo.types import ElementType, Kind

Array = NDArray[Any]


def is_narrow_float(element: ElementType) -> bool:
    return element.is_float and element.bits < 32


def lifted(array: Array, element: ElementType) -> Array:
    """The same values in a type that NumPy computes on natively: f32, or an integer of at least a byte."""
    if is_narrow_float(element):
        return array.astype(np.float32)
    if element.bits < 8:
        return array.astype(np.int8 if element.kind is Kind.SIGNED else np.uint8)
    return array


def stored(values: Array, element: ElementType) -> Array:
    """Native values as `element`. Integers wrap, and floats round once, to nearest even."""
    values = np.asarray(values)
    if element.bits < 8:
        return from_bits(values.astype(np.uint8), element)
    if is_narrow_float(element) and values.dtype != np.float32:
        values = _rounded_to_odd(values)
    return values.astype(element.dtype, copy=False)


def convert(array: Array, source: ElementType, target: ElementType) -> Array:
    if source is target:
        return array
    values = lifted(array, source)
    if source.is_complex and not target.is_complex:
        values = values.real
    if values.dtype.kind == "f" and target.is_integer:
        values = _saturated(values, target)
    return stored(values, target)


def _saturated(values: Array, target: ElementType) -> Array:
    """Floats cut toward zero and clamped to an integer type. NaN gives 0."""
    low, high = target.limits
    wide = np.int64 if low else np.uint64
    values = values.astype(np.float64)
    too_high = values >= float(high + 1)
    inside = np.where(too_high | np.isnan(values), 0, np.maximum(values, low))
    return np.where(too_high, wide(high), inside.astype(wide))


def _rounded_to_odd(values: Array) -> Array:
    """As f32, with the last bit set where bits were lost: rounding that again equals rounding once."""
    if values.dtype.kind in "iu" and values.itemsize == 8:
        # The same trick first brings 64-bit integers within the 53 bits of an f64.
        sticky = np.where(values & 0x7FF, (values >> 11 | 1) << 11, values)
        values = np.where(np.abs(values.astype(np.float64)) < 2**53, values, sticky)
    exact = values.astype(np.float64)
    nearest = exact.astype(np.float32)
    toward_zero = np.where(np.abs(nearest) > np.abs(exact), np.nextafter(nearest, np.float32(0)), nearest)
    inexact = np.abs(toward_zero) < np.abs(exact)
    return np.asarray(toward_zero.view(np.uint32) | inexact).view(np.float32)


def to_bits(array: Array, element: ElementType) -> Array:
    """Each element's bit pattern, as an unsigned integer."""
    bits = array.view(f"u{element.bytes}")
    return np.asarray(bits & (1 << element.bits) - 1) if element.bits < 8 else bits


def from_bits(bits: Array, element: ElementType) -> Array:
    """The elements whose patterns are the low bits of some integers."""
    unsigned = np.asarray(bits).astype(f"u{element.bytes}", copy=False)
    return to_bits(unsigned, element).view(element.dtype)


def reinterpreted(array: Array, source: ElementType, target: ElementType) -> Array:
    """The same little-endian bits. A change of width adds or consumes a last dimension."""
    if source is target:
        return array
    bits = to_bits(array, source)
    narrower, wider = sorted((source, target), key=lambda element: element.bits)
    shifts = np.arange(0, wider.bits, narrower.bits, dtype=f"u{wider.bytes}")
    if source.bits > target.bits:
        bits = bits[..., None] >> shifts
    elif source.bits < target.bits:
        bits = np.bitwise_or.reduce(bits.astype(shifts.dtype) << shifts, axis=-1)
    return from_bits(bits, target)


def total_order_keys(array: Array, element: ElementType) -> Array:
    """Integers that order floats as -NaN < -inf < -0 < +0 < inf < NaN."""
    signed = array.view(f"i{element.bytes}")
    return np.where(signed < 0, signed ^ np.iinfo(signed.dtype).max, signed)


def reduce_precision(array: Array, element: ElementType, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round the mantissa to nearest even; then overflow to infinity, and flush subnormals to zero."""
    if element.bits < 16:
        as_f16 = convert(array, element, ElementType.F16)
        reduced = reduce_precision(as_f16, ElementType.F16, exponent_bits, mantissa_bits)
        return convert(reduced, ElementType.F16, element)
    own_mantissa = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}[element.value]
    own_exponent = element.bits - 1 - own_mantissa
    bits = to_bits(array, element)
    sign = bits & 1 << element.bits - 1
    magnitude = bits ^ sign
    infinity = (1 << own_exponent) - 1 << own_mantissa
    is_nan = magnitude > infinity
    if (dropped := own_mantissa - mantissa_bits) > 0:
        magnitude = (magnitude + (magnitude >> dropped & 1) + ((1 << dropped - 1) - 1)) >> dropped << dropped
    if exponent_bits < own_exponent:
        exponent = (magnitude >> own_mantissa).astype(np.int64) - ((1 << own_exponent - 1) - 1)
        bias = (1 << exponent_bits - 1) - 1
        magnitude = np.where(exponent > bias, infinity, np.where(exponent <= -bias, 0, magnitude))
    return from_bits(np.where(is_nan, bits, sign | magnitude), element)
