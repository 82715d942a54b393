"""Random arrays, and what can be said about an array's values."""

import ml_dtypes
import numpy as np

from inbounds.analysis.hlo.types import ElementType

TYPES = tuple(element for element in ElementType if element.runnable)


def widened(array):
    """Any array's values as f64 or c128."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def whole_numbers(rng, element, dimensions, bound):
    """Values of at most `bound` in magnitude, or in the sum of their parts' magnitudes."""
    if element.is_complex:
        real, imaginary = rng.integers(-(bound // 2), bound // 2, (2, *dimensions), endpoint=True)
        return np.asarray(real + 1j * imaginary, element.dtype)
    low, high = (-bound, bound) if element.is_float else element.limits
    return np.asarray(rng.integers(max(low, -bound), min(high, bound), dimensions, endpoint=True)).astype(
        element.dtype
    )


def ordinary_numbers(rng, element, dimensions):
    """Floats or complex numbers near 1 in magnitude that use their whole mantissa."""
    real, imaginary = rng.uniform(0.1, 2, (2, *dimensions)) * rng.choice([-1, 1], (2, *dimensions))
    return np.asarray(real + 1j * imaginary if element.is_complex else real).astype(element.dtype)


def any_values(rng, element, dimensions):
    """Small whole numbers, or the type's whole range with its corner cases. Complex numbers stay ordinary."""
    if rng.random() < 0.45:
        return whole_numbers(rng, element, dimensions, int(rng.choice([2, 4, 9, 70])))
    if element.is_complex:
        return ordinary_numbers(rng, element, dimensions)
    if element.is_float:
        largest = float(ml_dtypes.finfo(element.dtype).max)
        spread = rng.standard_normal(dimensions) * 10.0 ** rng.integers(-1, 3, dimensions)
        corners = [
            0.0,
            -0.0,
            0.5,
            -1.5,
            2.5,
            1,
            -1,
            np.inf,
            -np.inf,
            np.nan,
            largest,
            -largest,
            2.0**31,
            2.0**63,
        ]
    else:
        low, high = element.limits
        wide = np.int64 if low else np.uint64
        spread = rng.integers(low, high, dimensions, wide, endpoint=True)
        corners = np.array([low, high, 0, 1, max(low, -1), min(high, element.bits)], wide)
    is_corner = rng.random(dimensions) < rng.choice([0, 0.3])
    return np.where(is_corner, rng.choice(corners, dimensions), spread).astype(element.dtype)


def index_values(rng, element, dimensions, last_starts, outside):
    """Index vectors along the last axis. A share `outside` of them has a part outside [0, last start]."""
    low, high = element.limits
    wide = np.int64 if low else np.uint64
    vectors = np.empty((*dimensions, len(last_starts)), wide)
    for column, last in enumerate(last_starts):
        inside = rng.integers(0, min(max(last, 0), high), dimensions, wide, endpoint=True)
        # The last two land inside if they are cut to 32 or 16 bits.
        beyond = [last + 1, last + 2, -1, -2, low, high, 2**32, 2**16]
        beyond = np.array([min(max(value, low), high) for value in beyond], wide)
        is_outside = rng.random(dimensions) < outside / len(last_starts)
        vectors[..., column] = np.where(is_outside, rng.choice(beyond, dimensions), inside)
    return vectors.astype(element.dtype)


def exact_range(element):
    """Every whole number up to this is a value of the float or complex type, and of f32."""
    return 2 ** min(24, ml_dtypes.finfo(element.dtype).nmant + 1)


def sums_stay_within(array, terms, budget):
    """Whether the values are whole, and no sum of `terms` of them can exceed `budget` in magnitude."""
    values = widened(array).ravel()
    sizes = np.sort(np.abs(values.real) + np.abs(values.imag))[::-1]
    return bool(np.all(values == np.round(values)) and sizes[: max(terms, 1)].sum() <= budget)


def summable_values(rng, element, dimensions, terms, budget):
    array = whole_numbers(rng, element, dimensions, min(budget, 4))
    while not sums_stay_within(array, terms, budget):
        array = np.where(rng.random(dimensions) < 0.5, array, np.zeros_like(array))
    return array
