"""Checks of the array functions' arguments, with errors in the caller's terms."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from inbounds.arrays.kinds import as_arrays, cast, dtype_of, is_from, is_jax, is_torch
from inbounds.indexing.errors import ArgumentError
from inbounds.runtime.frameworks import framework_of

Array = Any


class OutsideError(ArgumentError, IndexError):
    """An index that is outside, where the caller asked for that to be an error."""


def integers(name: str, array: Array) -> Array:
    if array is None:
        raise ArgumentError(f"{name} must be an array, not None")
    if "int" not in dtype_of(array):
        raise ArgumentError(f"{name}: indices must be integers, not {dtype_of(array)}")
    return array


def axis_of(dim: int, array: Array) -> int:
    if not _is_whole(dim) or not -array.ndim <= dim < array.ndim:
        raise ArgumentError(f"there is no axis {dim} in an array of shape {list(array.shape)}")
    return int(dim % array.ndim)


def length(what: str, value: int) -> int:
    if not _is_whole(value) or value < 0:
        raise ArgumentError(f"{what} must be a whole number that is not negative, but is {value}")
    # A symbolic integer of PyTorch's must stay one.
    return value if isinstance(value, int) or not hasattr(value, "dtype") else int(value)


def _is_whole(value: object) -> bool:
    return isinstance(value, int) or (hasattr(value, "__index__") and not isinstance(value, float))


def largest(array: Array, what: str) -> int:
    """Its largest value, or -1 if it has none. It waits for the device."""
    if is_from("jax.core", "Tracer", array):
        raise ArgumentError(
            f"under jax.jit the {what} have no values yet, so the result's length must be given"
        )
    with sys.modules["jax"].ensure_compile_time_eval() if is_jax(array) else nullcontext():
        (array,) = as_arrays(array)
        return int(integers(what, array).max()) if all(array.shape) else -1


def checked_ids(ids: Array, limits: Sequence[int], name: str) -> Array:
    """The ids, once `require_inside` has passed them. In a traced function, that is when it runs."""
    if is_torch(ids):
        from inbounds.arrays import torch_ops

        return torch_ops.checked_ids(ids, limits, name)
    if is_jax(ids):
        from inbounds.arrays import jax_ops

        return jax_ops.on_values(partial(require_inside, limits=limits, name=name), ids)
    return require_inside(ids, limits, name)


def require_inside(ids: Array, limits: Sequence[int], name: str) -> Array:
    """With several limits, the last axis of the ids has a component for each."""
    # PyTorch has no minimum of its wider unsigned types.
    signed = cast(ids, "int64") if is_torch(ids) and "uint" in dtype_of(ids) else ids
    parts = [signed] if len(limits) == 1 else [signed[..., number] for number in range(len(limits))]
    ranges = zip(parts, limits, strict=True)
    if 0 in ids.shape or all(int(part.min()) >= 0 and int(part.max()) < limit for part, limit in ranges):
        return ids
    import numpy as np

    values = framework_of(ids).to_numpy(ids)
    bounds = np.broadcast_to(np.array(limits).squeeze(), values.shape)
    place = tuple(np.argwhere((values < 0) | (values >= bounds))[0].tolist())
    raise OutsideError(f"{name}{list(place) or ''} is {values[place]}, which is outside [0, {bounds[place]})")
