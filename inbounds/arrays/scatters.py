"""The ways to call a scatter, each brought to the form of `jax.lax.scatter`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from inbounds.arrays import checks
from inbounds.arrays.kinds import Request, call, dtype_of, has_lasting_strides, is_jax
from inbounds.arrays.segments import flattened, unheld
from inbounds.indexing.errors import ArgumentError

Array = Any
Numbers = tuple[tuple[int, ...], ...]  # the five fields of `jax.lax.ScatterDimensionNumbers`


class Settings(NamedTuple):
    indices_are_sorted: bool = False
    unique_indices: bool = False
    deterministic: bool = False
    check_indices: bool = False


def as_rows(name: str, ids: Array, data: Array | None) -> tuple[Array, Array]:
    """With one axis for all those of the ids."""
    if data is not None and data.shape[: ids.ndim] != ids.shape:
        raise ArgumentError(
            f"{name}'s shape {list(data.shape)} must start with the indices', {list(ids.shape)}"
        )
    if ids.ndim == 1:
        return ids, data
    flat = flattened(ids)
    return flat, data if data is None else data.reshape(flat.shape[0], *data.shape[ids.ndim :])


def into_slices(
    operand: Array | None, axis: int, ids: Sequence[Array], updates: Array | None, rows: int, reduce: str,
    dtype: str, settings: Settings, in_place: bool = False,
) -> Request:  # fmt: skip
    """Slice `k` of the updates along `axis` goes to slice `ids[0][k]`. The shapes have been checked.

    A missing operand is the identity, and missing updates are 1.
    """
    rank = 1 if updates is None else updates.ndim
    numbers = ((*range(axis), *range(axis + 1, rank)), (axis,), (axis,), (), ())
    given = unheld(rows, ids) if operand is None else ()
    return _request(operand, ids, updates, given, dtype, numbers, (), reduce, settings, in_place)


def along_axis(
    operand: Array | None, axis: int, index: Array, updates: Array, rows: int, reduce: str,
    settings: Settings, in_place: bool = False,
) -> Array:  # fmt: skip
    """Each update goes to where it is, but to its index along `axis`. The index broadcasts to the updates."""
    index, kept = without_repeats(index, axis, updates.shape)
    batch = tuple([k for k in kept if k != axis])
    window = tuple([k for k in range(updates.ndim) if k not in kept])
    numbers = (window, (axis,), (axis,), batch, tuple([kept.index(k) for k in batch]))
    given = (rows,) if operand is None else ()
    dtype = dtype_of(updates)
    request = _request(operand, (index,), updates, given, dtype, numbers, (), reduce, settings, in_place)
    return call(*request)[0]


def without_repeats(index: Array, axis: int, shape: Sequence[int]) -> tuple[Array, tuple[int, ...]]:
    """The index without the axes along which it only repeats to fill `shape`, and the axes that stay.

    `axis` always stays. Along a dropped axis the scatter moves whole slices, which is much faster.
    """
    strides = index.stride() if has_lasting_strides(index) else [1] * index.ndim
    is_same = [k != axis and (index.shape[k] != shape[k] or strides[k] == 0) for k in range(index.ndim)]
    kept = tuple([k for k in range(index.ndim) if not is_same[k]])
    if any(flag and index.shape[k] == 0 for k, flag in enumerate(is_same)):  # it has no slice to take
        return index.sum(tuple([k for k, flag in enumerate(is_same) if flag])), kept
    return index[tuple([0 if flag else slice(None) for flag in is_same])], kept


def general(
    operand: Array | None, ids: Sequence[Array], updates: Array | None, shape: Sequence[int], dtype: str,
    numbers: Any, reduce: str, settings: Settings,
) -> Array:  # fmt: skip
    """`jax.lax.scatter`. An index of one component needs no axis for it."""
    if not isinstance(numbers, tuple) or not 3 <= len(numbers) <= 5 or not all(map(_is_list, numbers)):
        raise ArgumentError(f"dimension numbers are a tuple of 3 to 5 lists of axes, not {numbers!r}")
    axes = (*[tuple([operator.index(axis) for axis in each]) for each in numbers], (), ())[:5]
    update_shape = ids[0].shape if updates is None else updates.shape
    window = _window(tuple(shape), tuple(ids[0].shape), tuple(update_shape), axes)
    if settings.check_indices:
        limits = [shape[k] - window.get(k, 1) + 1 for k in axes[2]]
        ids = (checks.checked_ids(ids[0], limits, "indices"), *ids[1:])
    partial = tuple([k for k, extent in window.items() if k not in axes[2] and extent != shape[k]])
    unbound = [k for k in range(len(shape)) if k in axes[1] or k in axes[2] or k in partial]
    given = tuple([shape[k] for k in sorted(unbound, key=str)]) if operand is None else ()
    return call(*_request(operand, ids, updates, given, dtype, axes, partial, reduce, settings, False))[0]


def _is_list(axes: object) -> bool:
    return axes is not None and not isinstance(axes, (int, float, str))


def _window(
    shape: Sequence[int], ids: Sequence[int], updates: Sequence[int], numbers: Numbers
) -> dict[int, int]:
    """The window's length along each axis of the result that it spans. It checks the dimension numbers."""
    window_dims, inserted, indexed, operand_batch, id_batch = numbers
    batch = [updates[k] for k in range(len(updates)) if k not in window_dims]
    spanned = [k for k in range(len(shape)) if k not in inserted and k not in operand_batch]

    def require(holds: bool, complaint: str) -> None:
        if not holds:
            shapes = f"operand {list(shape)}, indices {list(ids)} and updates {list(updates)}"
            raise ArgumentError(f"with {shapes}, and dimension numbers {numbers}, {complaint}")

    for name, axes, rank in (
        ("update_window_dims", window_dims, len(updates)),
        ("inserted_window_dims and operand_batching_dims", inserted + operand_batch, len(shape)),
        ("scatter_dims_to_operand_dims and operand_batching_dims", indexed + operand_batch, len(shape)),
        ("scatter_indices_batching_dims", id_batch, len(batch)),
    ):
        are_axes = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
        require(are_axes, f"{name} must be distinct axes below {rank}")
    require(list(window_dims) == sorted(window_dims), "update_window_dims must rise")
    require(len(spanned) == len(window_dims), f"a window must have {len(spanned)} axes")
    wanted = [*batch, len(indexed)]
    require(
        list(ids) == wanted or (len(indexed) == 1 and list(ids) == batch), f"the indices must be {wanted}"
    )
    require(
        [shape[k] for k in operand_batch] == [batch[k] for k in id_batch], "the batching axes must be alike"
    )
    window = {axis: updates[dim] for axis, dim in zip(spanned, window_dims, strict=True)}
    require(
        all(extent <= shape[axis] for axis, extent in window.items()), "a window does not fit the operand"
    )
    return window


def _request(
    operand: Array | None, ids: Sequence[Array], updates: Array | None, given: tuple[int, ...], dtype: str,
    numbers: Numbers, partial: tuple[int, ...], reduce: str, settings: Settings, in_place: bool,
) -> Request:  # fmt: skip
    is_sorted, is_unique, deterministic, _ = settings
    if reduce == "set" and not is_unique and is_jax(ids[0]):
        reduce = "last"  # JAX gives the gradient to the update that won, and PyTorch to all of them
    has_operand, has_updates = operand is not None, updates is not None
    options = (
        numbers,
        partial,
        reduce,
        dtype,
        has_operand,
        has_updates,
        len(ids),
        bool(is_sorted),
        bool(is_unique),
    )
    arrays = [each for each in (operand, updates, *ids) if each is not None]
    return Request("scatter", options, arrays, given, bool(deterministic), in_place)
