"""The array functions. Each returns the kind of array that it is given, and takes a `Segments` for ids.

An index that is outside is dropped; with `check_indices` it is an `IndexError`, at the cost of a wait for
the device. `deterministic` asks for the same bits on every run, in derivatives too. `indices_are_sorted` and
`unique_indices` are promises: breaking one may give wrong values, but never a stray access.
"""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral, Number, Real
from typing import Any

from inbounds.arrays import checks, scatters
from inbounds.arrays.kinds import (
    Request,
    as_arrays,
    call,
    call_checked_once,
    cast,
    dtype_of,
    is_from,
    is_jax,
    is_torch,
)
from inbounds.arrays.scatters import Settings, as_rows
from inbounds.arrays.segments import Segments, arrays_of, count_of, flattened, unheld
from inbounds.indexing.errors import ArgumentError

Array = Any
_OTHER_NAMES = {"sum": "add", "prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"}


def segment_sum(
    data: Array, segment_ids: Array, num_segments: int | None = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, *, deterministic: bool = False, check_indices: bool = False,
) -> Array:  # fmt: skip
    """Row `k` is the sum of the rows of `data` whose id is `k`. Without `num_segments`, the ids give it."""
    settings = Settings(indices_are_sorted, unique_indices, deterministic, check_indices)
    return reduce_rows("add", data, segment_ids, count_of(segment_ids, num_segments), settings)


def segment_max(
    data: Array, segment_ids: Array, num_segments: int | None = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, *, deterministic: bool = False, check_indices: bool = False,
) -> Array:  # fmt: skip
    """Like `segment_sum`. An empty segment has the type's least value, and a NaN wins."""
    settings = Settings(indices_are_sorted, unique_indices, deterministic, check_indices)
    return reduce_rows("max", data, segment_ids, count_of(segment_ids, num_segments), settings)


def segment_min(
    data: Array, segment_ids: Array, num_segments: int | None = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, *, deterministic: bool = False, check_indices: bool = False,
) -> Array:  # fmt: skip
    """Like `segment_sum`. An empty segment has the type's greatest value, and a NaN wins."""
    settings = Settings(indices_are_sorted, unique_indices, deterministic, check_indices)
    return reduce_rows("min", data, segment_ids, count_of(segment_ids, num_segments), settings)


def segment_mean(
    data: Array, segment_ids: Array, num_segments: int | None = None, indices_are_sorted: bool = False,
    unique_indices: bool = False, *, deterministic: bool = False, check_indices: bool = False,
) -> Array:  # fmt: skip
    """Like `segment_sum`. An empty segment is 0, and the mean of integers is a float32."""
    settings = Settings(indices_are_sorted, unique_indices, deterministic, check_indices)
    return reduce_rows("mean", data, segment_ids, count_of(segment_ids, num_segments), settings)


def segment_softmax(
    data: Array, segment_ids: Array, num_segments: int | None = None, indices_are_sorted: bool = False, *,
    deterministic: bool = False, check_indices: bool = False,
) -> Array:  # fmt: skip
    """The softmax over the rows of `data` that share an id. A row whose id is outside gives 0."""
    rows = count_of(segment_ids, num_segments)
    data, ids, *sorting = as_arrays(data, *arrays_of(segment_ids))
    if "float" not in dtype_of(data):
        raise ArgumentError(f"a softmax takes floats, but data is {dtype_of(data)}")
    ids, flat = as_rows("data", _ids("segment_ids", ids, rows, check_indices), data)
    options = (1 + len(sorting), bool(indices_are_sorted))
    (shares,) = call(
        "softmax", options, [flat, ids, *sorting], unheld(rows, [ids, *sorting]), bool(deterministic)
    )
    return shares if flat is data else shares.reshape(data.shape)


def gather(
    x: Array, ids: Array, *, indices_are_sorted: bool = False, unique_indices: bool = False,
    deterministic: bool = False, check_indices: bool = False,
) -> Array:  # fmt: skip
    """`x[ids]`, with 0 where an id is outside. The options are for its gradient, which is our scatter."""
    x, plain, *sorting = as_arrays(x, *arrays_of(ids))
    rows = _rows_of(x, ids)
    arrays = [x, flattened(_ids("ids", plain, rows, check_indices)), *sorting]
    options = (1 + len(sorting), bool(indices_are_sorted), bool(unique_indices))
    (taken,) = call("gather", options, arrays, (), bool(deterministic))
    return taken if plain.ndim == 1 else taken.reshape((*plain.shape, *x.shape[1:]))


def aggregate(
    x: Array, source: Array, target: Array, num_segments: int | None = None, weights: Array | None = None,
    reduce: str = "sum", *, indices_are_sorted: bool = False, deterministic: bool = False,
    check_indices: bool = False,
) -> Array:  # fmt: skip
    """Row `t` combines `weights[e] * x[source[e]]` over the edges whose `target[e]` is `t`.

    `reduce` is sum, mean, max or min. A row with no edges is 0, and an edge with an end outside is dropped.
    An edge may have a weight for each of a row's leading axes, such as heads. The promise is about targets.
    """
    reduce, rows = _reduce(reduce, ("add", "mean", "max", "min")), count_of(target, num_segments)
    split = len(arrays_of(source))
    x, weights, *ends = as_arrays(x, weights, *arrays_of(source), *arrays_of(target))
    sources, targets = list(ends[:split]), list(ends[split:])
    if sources[0].ndim != 1 or sources[0].shape != targets[0].shape:
        shapes = f"{list(sources[0].shape)} and {list(targets[0].shape)}"
        raise ArgumentError(f"source and target must be vectors of one length, but their shapes are {shapes}")
    sources[0] = _ids("source", sources[0], _rows_of(x, source), check_indices)
    targets[0] = _ids("target", targets[0], rows, check_indices)
    arrays = [x] if weights is None else [x, _weights(weights, x, sources[0].shape[0])]
    options = (reduce, weights is not None, len(sources), len(targets), bool(indices_are_sorted))
    return call(
        "aggregate", options, [*arrays, *sources, *targets], unheld(rows, targets), bool(deterministic)
    )[0]


def bincount(
    x: Array, weights: Array | None = None, minlength: int = 0, *, length: int | None = None,
    indices_are_sorted: bool = False, unique_indices: bool = False, deterministic: bool = False,
    check_indices: bool = False,
) -> Array:  # fmt: skip
    """How often each integer occurs, or the sum of its weights. `jax.jit` needs a `length`."""
    rows = count_of(x, length, checks.length("minlength", minlength))
    settings = Settings(indices_are_sorted, unique_indices, deterministic, check_indices)
    ids, weights = as_arrays(arrays_of(x)[0], weights)
    widest = "int32" if is_jax(ids) else "int64"
    if weights is None:
        return cast(reduce_rows("add", None, x, rows, settings, "int32", "x"), widest)
    if weights.shape != ids.shape:
        raise ArgumentError(f"the weights have shape {list(weights.shape)}, but x has {list(ids.shape)}")
    narrow = ["bool", "int8", "int16"]
    if widest == "int64":
        narrow.append("int32")
    dtype = widest if dtype_of(weights).removeprefix("u") in narrow else dtype_of(weights)
    return reduce_rows("add", weights, x, rows, settings, dtype, "x")


def index_add(
    input: Array, dim: int, index: Array, source: Array, *, alpha: float = 1,
    indices_are_sorted: bool = False, unique_indices: bool = False, deterministic: bool = False,
    check_indices: bool = False,
) -> Array:  # fmt: skip
    """`input`, with `alpha` times slice `k` of `source` added to its slice `index[k]` along `dim`."""
    settings = Settings(indices_are_sorted, unique_indices, deterministic, check_indices)
    return _index_add(input, dim, index, source, alpha, settings, in_place=False)


def index_add_(
    input: Array, dim: int, index: Array, source: Array, *, alpha: float = 1,
    indices_are_sorted: bool = False, unique_indices: bool = False, deterministic: bool = False,
    check_indices: bool = False,
) -> Array:  # fmt: skip
    """`index_add` in place. It returns `input`; JAX's is deleted, and a new array gets its memory."""
    settings = Settings(indices_are_sorted, unique_indices, deterministic, check_indices)
    return _index_add(input, dim, index, source, alpha, settings, in_place=True)


def scatter(
    operand: Array = None, indices: Array = None, updates: Array = None, dimension_numbers: Any = None,
    reduce: str = "set", *, indices_are_sorted: bool = False, unique_indices: bool = False,
    deterministic: bool = False, check_indices: bool = False, input: Array = None, dim: int | None = None,
    index: Array = None, src: Array = None, value: complex | None = None,
) -> Array:  # fmt: skip
    """A copy of `operand` with updates combined into it: `reduce` is set, add, mul, min or max.

    It takes `jax.lax.scatter`'s arguments; without dimension numbers, the indices name rows. It also takes
    those of `torch.scatter`, `(input, dim, index, src)`, by position or by name.
    """
    settings = Settings(indices_are_sorted, unique_indices, deterministic, check_indices)
    reduce, operand = _reduce(reduce, ("set", "add", "mul", "min", "max")), _one_of("operand", operand, input)
    has_source = dimension_numbers is not None or src is not None or value is not None
    if dim is not None or (isinstance(indices, Integral) and has_source):
        dim, index = _one_of("dim", indices, dim), _one_of("index", updates, index)
        return _like_torch(
            operand, dim, index, _one_of("src", dimension_numbers, src, value), reduce, settings
        )
    operand, updates, *ids = as_arrays(
        operand, _one_of("updates", updates), *arrays_of(_one_of("indices", indices))
    )
    _require_alike(operand, updates)
    checks.integers("indices", ids[0])
    if isinstance(indices, Segments) and dimension_numbers is not None:
        raise ArgumentError("a Segments names rows, so it takes no dimension numbers")
    if dimension_numbers is None:
        _rows_of(operand, indices)
        ids[0], updates = as_rows("updates", ids[0], updates)
        dimension_numbers = (range(1, updates.ndim), [0], [0])
    return scatters.general(
        operand, ids, updates, operand.shape, dtype_of(operand), dimension_numbers, reduce, settings
    )


def reduce_rows(
    reduce: str, data: Array | None, segment_ids: Array, rows: int, settings: Settings,
    dtype: str | None = None, name: str = "segment_ids",
) -> Array:  # fmt: skip
    """What `segment_sum` and its kin share. `name` is what an error calls the ids."""
    if settings.check_indices:
        segment_ids = _checked(name, segment_ids, rows, data)
    return call_checked_once(_into_rows, (data, segment_ids), reduce, rows, settings, dtype, name)


def _into_rows(
    data: Array | None, segment_ids: Array, reduce: str, rows: int, settings: Settings, dtype: str | None,
    name: str,
) -> Request:  # fmt: skip
    data, ids, *sorting = as_arrays(data, *arrays_of(segment_ids))
    if data is None and dtype is None:
        raise ArgumentError("data must be an array, not None")
    ids, data = as_rows("data", checks.integers(name, ids), data)
    return scatters.into_slices(
        None, 0, (ids, *sorting), data, rows, reduce, dtype or dtype_of(data), settings
    )


def _index_add(
    input: Array, dim: int, index: Array, source: Array, alpha: float, settings: Settings, *, in_place: bool
) -> Array:
    if settings.check_indices:
        (table, _) = as_arrays(input, source)
        index = _checked("index", index, table.shape[checks.axis_of(dim, table)], table)
    if not isinstance(alpha, (int, float)) or alpha != 1:
        source = _scaled(as_arrays(input, source, *arrays_of(index))[1], alpha)
    return call_checked_once(_into_slices, (input, source, index), dim, settings, in_place)


def _scaled(source: Array, alpha: float) -> Array:
    dtype = dtype_of(source)
    if isinstance(alpha, complex) and "complex" not in dtype:
        raise ArgumentError(f"alpha is {alpha}, but the source holds {dtype}")
    if "int" in dtype and isinstance(alpha, Real):
        if alpha != int(alpha):
            raise ArgumentError(f"alpha is {alpha}, but the source holds integers")
        # NumPy multiplies by no number that the array's type lacks.
        return source * int(alpha) if alpha >= 0 else -(source * -int(alpha))
    return cast(source * alpha, dtype)


def _into_slices(
    input: Array, source: Array, index: Array, dim: int, settings: Settings, in_place: bool
) -> Request:
    target, source, ids, *sorting = as_arrays(input, source, *arrays_of(index))
    if in_place and target is not input and not is_jax(input) and getattr(target, "base", None) is not input:
        raise ArgumentError(
            f"input is updated in place, so it must be like the others, not {type(input).__name__}"
        )
    if (
        in_place
        and is_jax(input)
        and any(each is input for each in (source, ids))
        and not is_from("jax.core", "Tracer", input)
    ):
        raise ArgumentError("the array to update in place overlaps another argument; pass a copy of that")
    axis = checks.axis_of(dim, target)
    rows = count_of(index, target.shape[axis])
    wanted = (*target.shape[:axis], ids.shape[0] if ids.ndim else 1, *target.shape[axis + 1 :])
    if ids.ndim > 1 or source.shape != wanted:
        shapes = f"index has shape {list(ids.shape)} and source {list(source.shape)}"
        raise ArgumentError(f"index must be a vector and source of shape {list(wanted)}, but {shapes}")
    dtype, ids = _require_alike(target, source), flattened(checks.integers("index", ids))
    return scatters.into_slices(target, axis, (ids, *sorting), source, rows, "add", dtype, settings, in_place)


def _like_torch(input: Array, dim: int, index: Array, src: Array, reduce: str, settings: Settings) -> Array:
    if isinstance(src, Number):
        input, index = as_arrays(input, index)
        if is_torch(input):
            src = input.new_full(index.shape, src)
        else:
            src = as_arrays(input, src)[1].astype(input.dtype).repeat(index.size).reshape(index.shape)
    input, index, src = as_arrays(input, index, src)
    axis = checks.axis_of(dim, input)
    dtype = _require_alike(input, src)
    if index.ndim != input.ndim or any(
        index.shape[k] > input.shape[k] for k in range(input.ndim) if k != axis
    ):
        raise ArgumentError(f"index has shape {list(index.shape)}, which does not fit {list(input.shape)}")
    if index.ndim != src.ndim or any(index.shape[k] > src.shape[k] for k in range(src.ndim)):
        raise ArgumentError(
            f"index has shape {list(index.shape)}, which does not fit src's {list(src.shape)}"
        )
    index = _ids("index", index, input.shape[axis], settings.check_indices)
    ends = [slice(size) for size in index.shape]
    corner = input[(*ends[:axis], slice(None), *ends[axis + 1 :])]
    result = scatters.along_axis(corner, axis, index, src[tuple(ends)], input.shape[axis], reduce, settings)
    if corner.shape == input.shape:
        return result
    at_origin, whole = (flattened(index)[:0],), (range(input.ndim), (), ())
    return scatters.general(
        input, at_origin, result, input.shape, dtype, whole, "set", Settings(unique_indices=True)
    )


def _ids(name: str, ids: Array, rows: int, is_checked: bool) -> Array:
    checks.integers(name, ids)
    return checks.checked_ids(ids, [rows], name) if is_checked else ids


def _checked(name: str, ids: Array, rows: int, like: Array | None) -> Array:
    """Ids or a `Segments`, none of which is outside."""
    _, plain, *sorting = as_arrays(like, *arrays_of(ids))
    plain = _ids(name, plain, rows, is_checked=True)
    return Segments._unflatten(ids.num_segments, (plain, *sorting)) if sorting else plain


def _rows_of(table: Array, ids: Array) -> int:
    if table.ndim == 0:
        raise ArgumentError("an array that is indexed must have an axis")
    return count_of(ids, table.shape[0])


def _weights(weights: Array, x: Array, edges: int) -> Array:
    """Without the last axes of length 1, which only made them broadcast."""
    while weights.ndim > 1 and weights.shape[-1] == 1:
        weights = weights[..., 0]
    if not 0 < weights.ndim <= x.ndim or weights.shape != (edges, *x.shape[1 : weights.ndim]):
        raise ArgumentError(f"the weights' shape {list(weights.shape)} must start {[edges, *x.shape[1:]]}")
    for kind in "complex", "float":
        if kind in dtype_of(x):
            break
        if kind in dtype_of(weights):
            raise ArgumentError(f"the weights are {dtype_of(weights)}, which x's {dtype_of(x)} cannot hold")
    return weights


def _reduce(name: str, known: Sequence[str]) -> str:
    if _OTHER_NAMES.get(name, name) not in known:
        raise ArgumentError(f"unknown reduce {name!r}; choose from {', '.join(known)}")
    return _OTHER_NAMES.get(name, name)


def _require_alike(operand: Array, updates: Array) -> str:
    if updates.dtype != operand.dtype:
        raise ArgumentError(
            f"the updates are {dtype_of(updates)}, but what they update is {dtype_of(operand)}"
        )
    return dtype_of(operand)


def _one_of(name: str, *candidates: Any) -> Any:
    """An argument that has several spellings."""
    given = [each for each in candidates if each is not None]
    if len(given) != 1:
        raise ArgumentError(f"scatter needs its {name} once, but got it {len(given)} times")
    return given[0]
