"""The array functions. Each returns the kind of array that it is given, and drops indices that are outside.

`deterministic` asks for the same bits on every run. `indices_are_sorted` and `unique_indices` are promises:
breaking one may give wrong values, but never a stray access.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from inbounds.arrays import form
from inbounds.arrays.form import DimensionNumbers, Form
from inbounds.indexing.errors import ArgumentError
from inbounds.runtime.frameworks import NUMPY, framework_of

Array = Any
_OTHER_NAMES = {"sum": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def segment_sum(
    data: Array, segment_ids: Array, num_segments: int | None = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, *, deterministic: bool = False,
) -> Array:  # fmt: skip
    """Row `k` is the sum of the rows of `data` whose id is `k`. Without `num_segments`, the ids give it."""
    return _segments(
        "add",
        data,
        segment_ids,
        _count(segment_ids, num_segments),
        (indices_are_sorted, unique_indices, deterministic),
    )


def segment_max(
    data: Array, segment_ids: Array, num_segments: int | None = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, *, deterministic: bool = False,
) -> Array:  # fmt: skip
    """Like `segment_sum`. An empty segment has the type's least value, and a NaN wins."""
    return _segments(
        "max",
        data,
        segment_ids,
        _count(segment_ids, num_segments),
        (indices_are_sorted, unique_indices, deterministic),
    )


def segment_min(
    data: Array, segment_ids: Array, num_segments: int | None = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, *, deterministic: bool = False,
) -> Array:  # fmt: skip
    """Like `segment_sum`. An empty segment has the type's greatest value, and a NaN wins."""
    return _segments(
        "min",
        data,
        segment_ids,
        _count(segment_ids, num_segments),
        (indices_are_sorted, unique_indices, deterministic),
    )


def segment_mean(
    data: Array, segment_ids: Array, num_segments: int | None = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, *, deterministic: bool = False,
) -> Array:  # fmt: skip
    """Like `segment_sum`. An empty segment is 0, and the mean of integers is a float32."""
    count = _count(segment_ids, num_segments)
    data, ids = _as_arrays(data, segment_ids)
    given = _dtype(data)
    wide = given if given in ("float64", "complex64", "complex128") else "float32"
    flags = (indices_are_sorted, unique_indices, deterministic)
    sums = _segments("add", data, ids, count, flags, wide)
    counts = _segments("add", None, ids, count, flags, "int32")
    means = sums / _cast(counts + (counts == 0), wide).reshape(sums.shape[0], *[1] * (sums.ndim - 1))
    return _cast(means, given if "float" in given else wide)


def bincount(
    x: Array, weights: Array | None = None, minlength: int = 0, *, length: int | None = None,
    indices_are_sorted: bool = False, unique_indices: bool = False, deterministic: bool = False,
) -> Array:  # fmt: skip
    """How often each integer occurs, or the sum of its weights. `jax.jit` needs a `length`."""
    count = _count(x, length, _length("minlength", minlength))
    x, weights = _as_arrays(x, weights)
    if weights is not None and tuple(weights.shape) != tuple(x.shape):
        raise ArgumentError(f"the weights have shape {list(weights.shape)}, but x has {list(x.shape)}")
    flags, is_jax = (indices_are_sorted, unique_indices, deterministic), _is_from("jax", "Array", x)
    if weights is None:
        counts = _segments("add", None, x, count, flags, "int32")
        return counts if is_jax else _cast(counts, "int64")
    given = _dtype(weights)
    is_narrow_integer = given.removeprefix("u") in ("bool", "int8", "int16", *["int32"] * (not is_jax))
    return _segments(
        "add", weights, x, count, flags, ("int32" if is_jax else "int64") if is_narrow_integer else given
    )


def index_add(
    input: Array, dim: int, index: Array, source: Array, *, alpha: float = 1,
    indices_are_sorted: bool = False,
    unique_indices: bool = False, deterministic: bool = False,
) -> Array:  # fmt: skip
    """`input`, with `alpha` times slice `k` of `source` added to its slice `index[k]` along `dim`."""
    input, index, source = _as_arrays(input, index, source)
    axis = _axis(dim, input)
    wanted = (*input.shape[:axis], index.shape[0] if index.ndim else 1, *input.shape[axis + 1 :])
    if index.ndim > 1 or tuple(source.shape) != wanted:
        shapes = f"index has shape {list(index.shape)} and source {list(source.shape)}"
        raise ArgumentError(f"index must be a vector and source of shape {list(wanted)}, but {shapes}")
    numbers = DimensionNumbers([k for k in range(input.ndim) if k != axis], [axis], [axis])
    if isinstance(alpha, float) and not alpha.is_integer() and "int" in _dtype(source):
        raise ArgumentError(f"alpha is {alpha}, but the source holds integers")
    if not isinstance(alpha, int | float) or alpha != 1:
        source = _cast(source * alpha, _dtype(source))
    return scatter(
        input, index if index.ndim else index[None], source, numbers, reduce="add",
        indices_are_sorted=indices_are_sorted, unique_indices=unique_indices, deterministic=deterministic,
    )  # fmt: skip


def scatter(
    operand: Array, indices: Array, updates: Array, dimension_numbers: Any = None, *, reduce: str = "set",
    indices_are_sorted: bool = False, unique_indices: bool = False, deterministic: bool = False,
) -> Array:  # fmt: skip
    """A copy of `operand` with updates combined into it: `reduce` is set, add, mul, min or max.

    It takes `jax.lax.scatter`'s arguments; without dimension numbers, the indices name rows. If the second
    argument is an integer, it takes those of `torch.scatter`: `(input, dim, index, src)`.
    """
    flags = (indices_are_sorted, unique_indices, deterministic)
    if isinstance(indices, int) and dimension_numbers is not None:
        return _along_axis(indices, reduce, flags, *_as_arrays(operand, updates, dimension_numbers))
    operand, indices, updates = _as_arrays(operand, indices, updates)
    if dimension_numbers is None:
        indices, updates = _as_rows(indices, updates)
        dimension_numbers = DimensionNumbers(range(1, updates.ndim), [0], [0])
    return _into(operand, indices, updates, dimension_numbers, reduce, flags)


def _into(
    operand: Array, indices: Array, updates: Array, numbers: Any, reduce: str, flags: Sequence[bool]
) -> Array:
    if _dtype(updates) != _dtype(operand):
        raise ArgumentError(f"the updates are {_dtype(updates)}, but what they update is {_dtype(operand)}")
    reduce = _OTHER_NAMES.get(reduce, reduce)
    if reduce not in form.OPCODES:
        raise ArgumentError(f"unknown reduce {reduce!r}; choose from {', '.join(form.OPCODES)}")
    return _scatter(tuple(operand.shape), _dtype(operand), numbers, reduce, flags, operand, indices, updates)


def _along_axis(
    dim: int, reduce: str, flags: Sequence[bool], input: Array, index: Array, src: Array
) -> Array:
    axis = _axis(dim, input)
    others = [k for k in range(input.ndim) if k != axis]
    if not index.ndim == src.ndim == input.ndim or any(index.shape[k] > input.shape[k] for k in others):
        raise ArgumentError(f"index has shape {list(index.shape)}, which does not fit {list(input.shape)}")
    ends = [slice(size) for size in index.shape]
    corner = input[(*ends[:axis], slice(None), *ends[axis + 1 :])]
    numbers = DimensionNumbers([], [axis], [axis], others, others)
    result = _into(corner, index, src[tuple(ends)], numbers, reduce, flags)
    if tuple(corner.shape) == tuple(input.shape):
        return result
    return _into(
        input, index.reshape(-1)[:0], result, (range(input.ndim), [], []), "set", (False, True, False)
    )


def _as_rows(ids: Array, data: Array | None) -> tuple[Array, Array]:
    """With one axis for all those of the ids."""
    if data is not None and tuple(data.shape[: ids.ndim]) != tuple(ids.shape):
        raise ArgumentError(
            f"the data's shape {list(data.shape)} must start with the indices', {list(ids.shape)}"
        )
    if ids.ndim == 1:
        return ids, data
    flat = ids.reshape(-1)
    return flat, data if data is None else data.reshape(flat.shape[0], *data.shape[ids.ndim :])


def _count(ids: Array, given: int | None, least: int = 0) -> tuple[int, int]:
    """The number of segments, and how many to compute, so that changing data seldom recompiles."""
    if given is not None:
        return (_length("the number of segments", given),) * 2
    if _is_from("jax.core", "Tracer", ids):
        raise ArgumentError("under jax.jit the ids have no values yet, so the result's length must be given")
    with sys.modules["jax"].ensure_compile_time_eval() if _is_from("jax", "Array", ids) else nullcontext():
        (ids,) = _as_arrays(ids)
        rows = max(least, int(ids.max()) + 1 if all(ids.shape) else 0)
    return rows, 1 << max(0, rows - 1).bit_length()


def _segments(
    reduce: str, data: Array | None, ids: Array, count: tuple[int, int], flags: Sequence[bool],
    dtype: str | None = None,
) -> Array:  # fmt: skip
    data, ids = _as_arrays(data, ids)
    (ids, data), (rows, room) = _as_rows(ids, data), count
    shape = (room, *(() if data is None else data.shape[1:]))
    numbers = DimensionNumbers(range(1, len(shape)), [0], [0])
    result = _scatter(shape, dtype or _dtype(data), numbers, reduce, flags, None, ids, data)
    return result if rows == room else result[:rows]


def _scatter(
    shape: tuple[int, ...],
    dtype: str,
    numbers: Any,
    reduce: str,
    flags: Sequence[bool],
    *arrays: Array | None,
) -> Array:
    if not isinstance(numbers, tuple):
        raise ArgumentError(f"dimension numbers are a tuple of lists of axes, not {type(numbers).__name__}")
    axes = DimensionNumbers(*[tuple([operator.index(axis) for axis in each]) for each in numbers])
    whole = Form(shape, dtype, axes, reduce, bool(flags[0]), bool(flags[1]), bool(flags[2]))
    if _is_from("torch", "Tensor", arrays[1]):
        from inbounds.arrays import torch_ops

        return torch_ops.scatter(whole, *arrays)
    if _is_from("jax", "Array", arrays[1]):
        from inbounds.arrays import jax_ops

        return jax_ops.scatter(whole, *arrays)
    operand, indices, updates = arrays
    return form.run(
        whole, operand, indices, updates, "cuda" if _is_from("cupy", "ndarray", indices) else "host"
    )


def _as_arrays(*arrays: Array | None) -> list[Array]:
    """Lists and NumPy's arrays become the kind that the others are."""
    for each in arrays:
        if each is not None and _is_from("torch", "Tensor", each):
            convert, device = sys.modules["torch"].as_tensor, each.device
            return [
                a if a is None or _is_from("torch", "Tensor", a) else convert(a, device=device)
                for a in arrays
            ]
    home = next((each for each in arrays if framework_of(each) is not NUMPY), None)
    import numpy as np

    is_jax = _is_from("jax", "Array", home)
    namespace = np if home is None else sys.modules["jax.numpy" if is_jax else "cupy"]

    def converted(array: Array) -> Array:
        if is_jax and framework_of(array) is NUMPY and (array := np.asarray(array)).dtype.kind in "iu":
            limits = np.iinfo(sys.modules["jax"].dtypes.canonicalize_dtype(array.dtype))
            array = array.clip(limits.min, limits.max)  # JAX would wrap an index that is far outside
        return namespace.asarray(array)

    return [a if a is None or (home is not None and type(a) is type(home)) else converted(a) for a in arrays]


def _is_from(module: str, name: str, array: object) -> bool:
    return module in sys.modules and isinstance(array, getattr(sys.modules[module], name))


def _dtype(array: Array) -> str:
    return (
        str(array.dtype).replace("torch.", "")
        if _is_from("torch", "Tensor", array)
        else str(array.dtype.name)
    )


def _cast(array: Array, dtype: str) -> Array:
    if _dtype(array) == dtype:
        return array
    return (
        array.to(getattr(sys.modules["torch"], dtype))
        if _is_from("torch", "Tensor", array)
        else array.astype(dtype)
    )


def _axis(dim: int, array: Array) -> int:
    if not -array.ndim <= dim < array.ndim:
        raise ArgumentError(f"there is no axis {dim} in an array of shape {list(array.shape)}")
    return int(dim % array.ndim)


def _length(what: str, value: int) -> int:
    if isinstance(value, float) or value < 0:
        raise ArgumentError(f"{what} must be a whole number that is not negative, but is {value}")
    return int(value) if hasattr(value, "dtype") else value  # torch.compile's symbolic integers stay
