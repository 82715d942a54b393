"""Applying a combiner to many values, in order, a whole array at a time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from inbounds.analysis.hlo.module import Computation
from inbounds.analysis.hlo.sums import widen_sums
from inbounds.analysis.hlo.values import formats
from inbounds.analysis.hlo.values.formats import Array

# Runs a computation of scalars at every position of equally shaped arrays, and lists its results.
Apply = Callable[[Computation, Sequence[Array]], list[Array]]

_UFUNCS: Mapping[str, np.ufunc] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


class Fold:
    """A combiner, and accumulators for it: one writable array for each of its results."""

    def __init__(
        self, apply: Apply, combiner: Computation, initial: Sequence[Array], shape: Sequence[int]
    ) -> None:
        self._apply = apply
        self._combiner = widen_sums(combiner)
        self._outer = [parameter.array.element for parameter in combiner.parameters[: len(initial)]]
        self._inner = [parameter.array.element for parameter in self._combiner.parameters[: len(initial)]]
        self._ufunc = _as_ufunc(self._combiner)
        self._orders_floats = self._ufunc in (np.maximum, np.minimum) and self._inner[0].is_float
        self._accumulators = [np.broadcast_to(x, shape).copy() for x in self._widened(initial)]

    def _widened(self, arrays: Sequence[Array]) -> list[Array]:
        arrays = list(map(formats.convert, arrays, self._outer, self._inner))
        if not self._ufunc:
            return arrays
        lifted = formats.lifted(arrays[0], self._inner[0])
        return [_with_signs(lifted) if self._orders_floats else lifted]

    def result(self) -> Any:
        """The accumulators as the op's value: an array, or a tuple of several."""
        arrays = [self._accumulators[0].real.copy()] if self._orders_floats else self._accumulators
        if self._ufunc:
            arrays = [formats.stored(arrays[0], self._inner[0])]
        results = tuple(map(formats.convert, arrays, self._inner, self._outer))
        return results if len(results) > 1 else results[0]

    def add_to(self, region: Any, updates: Sequence[Array]) -> None:
        """Combine one update into each accumulator of a region, given as a NumPy index."""
        self._combine(self._accumulators, region, self._widened(updates))

    def _combine(self, accumulators: list[Array], region: Any, updates: list[Array]) -> None:
        arguments = [*(accumulator[region] for accumulator in accumulators), *updates]
        results = [self._ufunc(*arguments)] if self._ufunc else self._apply(self._combiner, arguments)
        for accumulator, result in zip(accumulators, results, strict=True):
            accumulator[region] = result

    def add_along_last_axis(self, updates: Sequence[Array]) -> None:
        """Combine a row of updates into each accumulator."""
        rows = self._widened(updates)
        if self._ufunc in (None, np.subtract):
            for step in range(rows[0].shape[-1]):
                self._combine(self._accumulators, ..., [row[..., step] for row in rows])
        elif rows[0].size:
            # Long f32 sums are done in f64, so that the reference is closer to exact than any backend.
            is_float_sum = self._ufunc is np.add and rows[0].dtype.kind in "fc"
            dtype = np.result_type(rows[0], np.float64) if is_float_sum else rows[0].dtype
            self._combine(self._accumulators, ..., [self._ufunc.reduce(rows[0], axis=-1, dtype=dtype)])

    def add_at(self, places: Array, updates: Sequence[Array]) -> None:
        """Combine updates into the row-major positions `places`, which may repeat."""
        flat = [accumulator.reshape(-1) for accumulator in self._accumulators]
        values = self._widened(updates)
        if self._ufunc:
            self._ufunc.at(flat[0], places, values[0])
            return
        for chosen in _rounds(places):
            self._combine(flat, places[chosen], [value[chosen] for value in values])


def _as_ufunc(combiner: Computation) -> np.ufunc | None:
    """The NumPy function that does what the combiner does to lifted values, if there is one."""
    root, parameters = combiner.root, combiner.parameters
    orders = [parameters] if root.opcode == "subtract" else [parameters, parameters[::-1]]
    if root.opcode not in _UFUNCS or root.operands not in orders:
        return None
    element = root.array.element
    differs = (
        element.is_complex if root.opcode in ("maximum", "minimum") else formats.is_narrow_float(element)
    )
    return None if differs else _UFUNCS[root.opcode]


def _with_signs(floats: Array) -> Array:
    """NumPy's extremes see no order between -0 and +0, but break a tie by the imaginary part."""
    pairs = np.array(floats, np.result_type(floats, np.complex64))
    pairs.imag = np.copysign(1, floats)
    return pairs


def _rounds(places: Array) -> list[Array]:
    """The positions in `places` of every first occurrence, then of every second, and so on."""
    by_place = np.argsort(places, kind="stable")
    ordered = places[by_place]
    occurrence = np.arange(len(places)) - np.searchsorted(ordered, ordered)
    by_round = by_place[np.argsort(occurrence, kind="stable")]
    ends = np.cumsum(np.bincount(occurrence)).tolist()
    return [by_round[start:end] for start, end in itertools.pairwise([0, *ends])]
