"""Integer ops whose corner cases NumPy settles differently from XLA. Arguments are native integers."""

from __future__ import annotations

import numpy as np

from inbounds.analysis.hlo.values.formats import Array


def divide(x: Array, y: Array) -> Array:
    """Rounds toward zero. Division by zero gives all ones, and the least value over -1 gives itself."""
    divisor = np.where(y == 0, 1, y)
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, divisor)) // divisor)


def remainder(x: Array, y: Array) -> Array:
    return np.where(y == 0, x, np.fmod(x, np.where(y == 0, 1, y)))


def power(x: Array, y: Array) -> Array:
    """Wraps. A negative exponent gives 0, unless the base is 1 or -1."""
    reciprocal = np.where((x == 1) | (x == -1), np.where(y & 1, x, 1), 0)
    return np.where(y < 0, reciprocal, np.power(x, np.maximum(y, 0)))


def multiply_high(x: Array, y: Array, width: int) -> Array:
    """The upper `width` bits of the product."""
    return np.asarray(np.asarray(x, object) * np.asarray(y, object) >> width, object).astype(x.dtype)


def _unsigned(x: Array, width: int) -> Array:
    return np.asarray(x.astype(f"u{x.itemsize}") & (1 << width) - 1)


def shift_left(x: Array, y: Array, width: int) -> Array:
    amount = _unsigned(y, width)
    return np.where(amount < width, _unsigned(x, width) << amount % width, 0)


def shift_right_logical(x: Array, y: Array, width: int) -> Array:
    amount = _unsigned(y, width)
    return np.where(amount < width, _unsigned(x, width) >> amount % width, 0)


def shift_right_arithmetic(x: Array, y: Array, width: int) -> Array:
    """Copies the top bit, whether or not the type is signed."""
    is_negative = _unsigned(x, width) >> width - 1
    return np.where(is_negative, ~shift_right_logical(~x, y, width), shift_right_logical(x, y, width))


def population_count(x: Array, width: int) -> Array:
    return np.asarray(np.bitwise_count(_unsigned(x, width)))


def count_leading_zeros(x: Array, width: int) -> Array:
    smeared = _unsigned(x, width)
    for step in range(width.bit_length() - 1):
        smeared = smeared | smeared >> (1 << step)
    return np.asarray(width - np.bitwise_count(smeared))
