"""The functions of the torch-scatter package, with its signatures and values, on our kernels.

Write `from inbounds import torch_scatter`. An index that is outside is dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from inbounds.arrays import checks, functions, scatters
from inbounds.arrays.kinds import call
from inbounds.arrays.torch_autograd import is_transforming
from inbounds.indexing.errors import ArgumentError
from inbounds.runtime.autograd import may_need_derivatives

__all__ = [
    "gather_coo",
    "gather_csr",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]

Tensor = Any
_STD_EPSILON = 1e-6  # the package adds this to each count


class _BadValue(ArgumentError, ValueError):
    """The package raises `ValueError` for these."""


class _Groups:
    """Which group each element of an array of `shape` is in, along one axis."""

    def __init__(
        self, shape: tuple[int, ...], index: Tensor, dim: int, count: int | None, is_sorted: bool = False
    ) -> None:
        if not -len(shape) <= dim < len(shape):
            raise ArgumentError(f"there is no axis {dim} in an array of shape {list(shape)}")
        self.axis, self._settings = dim % len(shape), scatters.Settings(indices_are_sorted=is_sorted)
        self.count = checks.largest(index, "index") + 1 if count is None else checks.length("dim_size", count)
        # A vector lies along the axis. Any other index starts at the first axis.
        padded = [*[1] * (self.axis if index.ndim == 1 else 0), *checks.integers("index", index).shape]
        padded += [1] * (len(shape) - len(padded))
        if len(padded) > len(shape) or any(
            n not in (1, whole) for n, whole in zip(padded, shape, strict=True)
        ):
            raise ArgumentError(f"index has shape {list(index.shape)}, which does not fit {list(shape)}")
        self._given, self._padded, self._shape = index, padded, shape
        self.vector = index if self.axis == 0 and index.shape == shape[:1] else None

    @property
    def _index(self) -> Tensor:
        """The index with the array's rank, and with the array's length along the axis."""
        padded, axis = self._padded, self.axis
        return self._given.reshape(padded).expand([*padded[:axis], self._shape[axis], *padded[axis + 1 :]])

    def combined(
        self, src: Tensor, reduce: str, start: Tensor | None = None, in_place: bool = False
    ) -> Tensor:
        if start is None and self.vector is not None:
            return functions.reduce_rows(reduce, src, self.vector, self.count, self._settings)
        self._check_start(start, src)
        return scatters.along_axis(
            start, self.axis, self._index, src, self.count, reduce, self._settings, in_place
        )

    def _check_start(self, start: Tensor | None, src: Tensor) -> None:
        shape = (*self._shape[: self.axis], self.count, *self._shape[self.axis + 1 :])
        if start is not None and (start.shape != shape or start.dtype != src.dtype):
            wanted, found = f"{src.dtype} {list(shape)}", f"{start.dtype} {list(start.shape)}"
            raise ArgumentError(f"out must be {wanted}, but is {found}")

    def sizes(self) -> Tensor:
        """The number of elements in each group, in a shape that broadcasts to a result's."""
        return self.combined(torch.ones_like(self._index, dtype=torch.int32), "add")

    def spread(self, result: Tensor) -> Tensor:
        """Each element's group's value, or 0 if it has no group."""
        if self.vector is not None:
            return functions.gather(result, self.vector)
        no_group = result.new_zeros((*result.shape[: self.axis], 1, *result.shape[self.axis + 1 :]))
        places = torch.where(self.has_group(), self._index, self.count).long()
        return torch.cat([result, no_group], self.axis).gather(self.axis, places.expand(self._shape))

    def has_group(self) -> Tensor:
        return (self._index >= 0) & (self._index < self.count)

    def mean(self, src: Tensor, out: Tensor | None, rounding: str) -> Tensor:
        if out is None and src.is_floating_point():
            return self.combined(src, "mean")
        total = self.combined(src, "add", out, in_place=out is not None)
        is_exact = src.is_floating_point() or src.is_complex()
        return total.div_(self.sizes().clamp(min=1), rounding_mode=None if is_exact else rounding)

    def extreme(self, src: Tensor, reduce: str, out: Tensor | None, needs_places: bool = True) -> Any:
        """The values, and where each first occurs. NaN never wins, and only that place gets the gradient."""
        if src.dtype is torch.bool or src.is_complex():
            raise ArgumentError(f"src holds {src.dtype}, which has no {reduce}")
        limits = (torch.finfo if src.is_floating_point() else torch.iinfo)(src.dtype)
        worst, better = (limits.min, torch.gt) if reduce == "max" else (limits.max, torch.lt)
        is_tracked = src.is_floating_point() and (may_need_derivatives([src]) or is_transforming())
        best, *first = self._winners(src, reduce, out, needs_places or is_tracked)
        has_winner, length = better(best, worst if out is None else out), src.shape[self.axis]
        places = torch.where(has_winner, first[0], length) if first else None
        if places is not None and is_tracked:
            # An empty src has no place to read, but still gets its gradient.
            best = src.gather(self.axis, places.clamp(max=length - 1)) if length else best + src.sum()
        values = torch.where(has_winner, best, self._without_winner(src, worst) if out is None else out)
        return _stored(values, out), places

    def _winners(self, src: Tensor, reduce: str, start: Tensor | None, has_places: bool) -> Sequence[Tensor]:
        """Each group's extreme, and with `has_places` the first position that has it."""
        self._check_start(start, src)
        index, axes = scatters.without_repeats(self._index, self.axis, src.shape)
        options = (reduce, self.axis, axes, start is not None, has_places, self._settings.indices_are_sorted)
        if start is None:
            return call("winners", options, [src.detach(), index], (self.count,))
        return call("winners", options, [src.detach(), index, start.detach()])

    def _without_winner(self, src: Tensor, limit: float) -> Tensor:
        """The extreme of a group in which nothing beats the type's limit."""
        return 0

    def reduced(self, src: Tensor, reduce: str, out: Tensor | None, rounding: str) -> Tensor:
        if reduce in ("sum", "add"):
            return self.combined(src, "add", out, in_place=out is not None)
        if reduce == "mul":
            return _stored(self.combined(src, "mul", None if out is None else out.clone()), out)
        if reduce == "mean":
            return self.mean(src, out, rounding)
        if reduce in ("min", "max"):
            return self.extreme(src, reduce, out, needs_places=False)[0]
        raise _BadValue(f"unknown reduce {reduce!r}; choose from sum, add, mul, mean, min, max")

    def highest(self, src: Tensor, start: Tensor | None = None) -> Tensor:
        """A number to subtract before `exp`, so that it does not overflow."""
        if not src.is_floating_point():
            raise _BadValue(f"src must hold floats, not {src.dtype}")
        return self.combined(src.detach(), "max", start).nan_to_num(0, 0, 0)


class _Ranges(_Groups):
    """Groups that offsets give. The package makes an extreme 0 only if the range is empty."""

    def _without_winner(self, src: Tensor, limit: float) -> Tensor:
        return torch.where(self.sizes() > 0, src.new_full((), limit), 0)


def _stored(values: Tensor, out: Tensor | None) -> Tensor:
    return values if out is None else out.copy_(values)


def _groups(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, is_sorted: bool = False
) -> _Groups:
    return _Groups(src.shape, index, dim, dim_size if out is None else out.shape[dim], is_sorted)


def scatter(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:  # fmt: skip
    """Combines the elements of `src` that share an index along `dim`, into `out` if there is one."""
    return _groups(src, index, dim, out, dim_size).reduced(src, reduce, out, "floor")


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return scatter(src, index, dim, out, dim_size, "sum")


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return scatter(src, index, dim, out, dim_size, "mul")


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return scatter(src, index, dim, out, dim_size, "mean")


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Any:
    """The minima and their places. An empty group gives 0, at the place just past the end."""
    return _groups(src, index, dim, out, dim_size).extreme(src, "min", out)


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Any:
    """Like `scatter_min`."""
    return _groups(src, index, dim, out, dim_size).extreme(src, "max", out)


def scatter_std(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:  # fmt: skip
    groups = _groups(src, index, dim, out, dim_size)
    sizes = groups.sizes().clamp(min=1).to(src.dtype)
    deviations = src - groups.spread(groups.combined(src, "add") / sizes)
    squares = groups.reduced(deviations.square(), "sum", out, "floor")
    return (squares / ((sizes - int(unbiased)).clamp(min=1) + _STD_EPSILON)).sqrt()


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    groups = _groups(src, index, dim, None, dim_size)
    if groups.vector is not None and src.is_floating_point():
        return functions.segment_softmax(src, groups.vector, groups.count)
    powers = (src - groups.spread(groups.highest(src))).exp()
    return torch.where(groups.has_group(), powers / groups.spread(groups.combined(powers, "add")), 0)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    groups = _groups(src, index, dim, None, dim_size)
    shifted = src - groups.spread(groups.highest(src))
    return shifted - groups.spread((groups.combined(shifted.exp(), "add") + eps).log())


def scatter_logsumexp(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:  # fmt: skip
    """What `out` holds is one more term. A group with no term above minus infinity gives 0."""
    groups = _groups(src, index, dim, out, dim_size)
    shift = groups.highest(src, None if out is None else out.detach())
    powers = (src - groups.spread(shift)).exp()
    total = groups.combined(powers, "add", None if out is None else (out - shift).exp())
    is_empty = total == 0
    return _stored(torch.where(is_empty, 0, (total + eps + is_empty).log() + shift), out)


def _coo(src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None) -> _Groups:
    return _groups(src, index, index.ndim - 1, out, dim_size, is_sorted=True)


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """`scatter` along the last axis of an index that is sorted along it."""
    return _coo(src, index, out, dim_size).reduced(src, reduce, out, "trunc")


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return segment_coo(src, index, out, dim_size, "sum")


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    return segment_coo(src, index, out, dim_size, "mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Any:
    return _coo(src, index, out, dim_size).extreme(src, "min", out)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Any:
    return _coo(src, index, out, dim_size).extreme(src, "max", out)


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Each element of the index takes its group's slice of `src`."""
    axis = checks.axis_of(index.ndim - 1, src)
    shape = (*src.shape[:axis], index.shape[-1], *src.shape[axis + 1 :])
    return _stored(_Groups(shape, index, axis, src.shape[axis]).spread(src), out)


def _index_of(indptr: Tensor, length: int) -> Tensor:
    """The group of each of `length` positions, which is outside for one that the offsets leave out."""
    positions = torch.arange(length, dtype=checks.integers("indptr", indptr).dtype, device=indptr.device)
    return torch.searchsorted(indptr.contiguous(), positions.repeat(*indptr.shape[:-1], 1), right=True) - 1


def _csr(src: Tensor, indptr: Tensor) -> _Groups:
    axis = checks.axis_of(indptr.ndim - 1, src)
    return _Ranges(src.shape, _index_of(indptr, src.shape[axis]), axis, max(indptr.shape[-1] - 1, 0), True)


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """Combines the elements between each two offsets along the last axis of `indptr`. It overwrites `out`."""
    return _stored(_csr(src, indptr).reduced(src, reduce, None, "trunc"), out)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return segment_csr(src, indptr, out, "sum")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    return segment_csr(src, indptr, out, "mean")


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Any:
    values, places = _csr(src, indptr).extreme(src, "min", None)
    return _stored(values, out), places


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Any:
    values, places = _csr(src, indptr).extreme(src, "max", None)
    return _stored(values, out), places


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeats each slice of `src` between its two offsets. Without `out`, it waits for the last of them."""
    length = max(0, checks.largest(indptr, "indptr")) if out is None else out.shape[indptr.ndim - 1]
    index, axis = _index_of(indptr, length), checks.axis_of(indptr.ndim - 1, src)
    groups = _Groups((*src.shape[:axis], length, *src.shape[axis + 1 :]), index, axis, src.shape[axis])
    values = groups.spread(src)
    return values if out is None else out.copy_(torch.where(groups.has_group(), values, out))


scatter_add, segment_add_coo, segment_add_csr = scatter_sum, segment_sum_coo, segment_sum_csr
