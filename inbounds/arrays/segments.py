"""Ids that are sorted once, for many calls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from inbounds.arrays import checks
from inbounds.arrays.kinds import as_arrays, call, is_from, is_torch
from inbounds.indexing.errors import ArgumentError

Array = Any


class Segments:
    """Stands wherever ids and their number do. No scatter through it sorts again, nor does a gradient.

    It keeps `ids` without a copy, so do not change them. Under JAX it is a pytree.
    """

    def __init__(self, ids: Array, num_segments: int | None = None, indices_are_sorted: bool = False) -> None:
        self.num_segments = count_of(ids, num_segments)
        (self.ids,) = as_arrays(ids)
        flat = flattened(checks.integers("ids", self.ids))
        options, sizes = (bool(indices_are_sorted),), (self.num_segments,)
        self._sorting = tuple(call("sort", options, [flat], sizes)) if _gains_by_sorting(flat) else ()

    @staticmethod
    def from_offsets(offsets: Array, length: int | None = None) -> Segments:
        """Segment `k` has the rows from `offsets[k]` up to `offsets[k + 1]`, as in a CSR matrix.

        `length` is the number of rows. Without it, the call waits for the last offset.
        """
        count = checks.largest(offsets, "offsets") if length is None else checks.length("length", length)
        (offsets,) = as_arrays(offsets)
        if checks.integers("offsets", offsets).ndim != 1 or offsets.shape[0] == 0:
            raise ArgumentError(
                f"offsets must be a vector of one or more, not of shape {list(offsets.shape)}"
            )
        return Segments._unflatten(
            offsets.shape[0] - 1, call("from_offsets", (), [offsets], (max(0, count),))
        )

    def __repr__(self) -> str:
        return f"<Segments: ids of shape {list(self.ids.shape)}, in {self.num_segments} segments>"

    def _flatten(self) -> tuple[Sequence[Array], int]:
        return (self.ids, *self._sorting), self.num_segments

    @staticmethod
    def _unflatten(num_segments: int, arrays: Sequence[Array]) -> Segments:
        made = object.__new__(Segments)
        made.num_segments, made.ids, made._sorting = num_segments, arrays[0], tuple(arrays[1:])
        return made


def _gains_by_sorting(ids: Array) -> bool:
    """The host's scatters take ids in any order. A JAX array may be moved to a GPU later."""
    return not (ids.is_cpu if is_torch(ids) else is_from("numpy", "ndarray", ids))


def arrays_of(ids: Array | Segments) -> Sequence[Array]:
    """The ids, and after them whatever else a `Segments` holds."""
    return ids._flatten()[0] if isinstance(ids, Segments) else (ids,)


def count_of(ids: Array | Segments, given: int | None, least: int = 0) -> int:
    """The number of segments: that of a `Segments`, or the one given, or else one past the largest id."""
    if isinstance(ids, Segments):
        if given is not None and given != ids.num_segments:
            raise ArgumentError(f"the Segments has {ids.num_segments} segments, but the call has {given}")
        if least > ids.num_segments:
            raise ArgumentError(f"the Segments has {ids.num_segments} segments, but minlength is {least}")
        return ids.num_segments
    if given is not None:
        return checks.length("the number of segments", given)
    return max(least, checks.largest(ids, "ids") + 1)


def unheld(rows: int, arrays: Sequence[Array]) -> tuple[int, ...]:
    """The sizes that a call with these `arrays_of` must be given: a `Segments` has it in a shape."""
    return (rows,) if len(arrays) == 1 else ()


def flattened(ids: Array) -> Array:
    return ids if ids.ndim == 1 else ids.reshape(math.prod(ids.shape))
