"""PyTorch's many gathers and scatters, read into one form.

Each visits the points of a *space*: a gather's result, or a scatter's updates. For each dimension of the
*table*, a point's coordinate there is read from an index tensor, or is one of the point's own.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from inbounds.torch_backend import tensors
from inbounds.torch_backend.tensors import FxNode, Size, arguments, fake, is_tensor, operator_of, shape

aten = torch.ops.aten

_REDUCTIONS = {
    None: "set", "add": "add", "sum": "add", "multiply": "mul", "prod": "mul",
    "amin": "min", "amax": "max", "mean": "mean",
}  # fmt: skip


class Unsupported(Exception):
    """Says why an op has no such form."""


class Empty(Unsupported):
    """The op has no elements to move."""


@dataclass(frozen=True)
class Index:
    """The coordinate is read from a tensor, which is broadcast to these dimensions of the space."""

    tensor: FxNode
    dims: tuple[int, ...]
    wraps: bool  # a negative index counts from the end
    is_checked: bool = True  # an index outside is an error


@dataclass(frozen=True)
class Own:
    """The coordinate is the point's own along a dimension of the space."""

    dim: int
    is_whole: bool = True  # if not, the table may be longer


@dataclass(frozen=True)
class Access:
    table: FxNode
    space: tuple[Size, ...]
    coordinates: tuple[Index | Own, ...]

    @property
    def indices(self) -> dict[int, Index]:
        """By dimension of the table."""
        return {dim: each for dim, each in enumerate(self.coordinates) if isinstance(each, Index)}


@dataclass(frozen=True)
class Scatter:
    access: Access
    updates: FxNode | float
    reduce: str  # "set", "add", "mul", "min", "max" or "mean"
    includes_table: bool = True  # if not, an element that is updated loses its old value
    has_spare_updates: bool = False  # the updates are larger than the space, and only their corner counts
    scale: float = 1
    mask: FxNode | None = None  # updates count only where it holds


def _by_tensors(table: FxNode, indices: Sequence[FxNode | None], *, wraps: bool, is_checked: bool) -> Access:
    """`table[indices]`, by NumPy's rules."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if any(fake(index).dtype not in (torch.int32, torch.int64) for index in given.values()):
        raise Unsupported("its index is a mask")
    picked = torch.broadcast_shapes(*map(shape, given.values()))
    others = [dim for dim in range(len(shape(table))) if dim not in given]
    first = min(given) if max(given) - min(given) < len(given) else 0
    kept = [shape(table)[dim] for dim in others]
    coordinates: dict[int, Index | Own] = {
        dim: Own(k if k < first else k + len(picked)) for k, dim in enumerate(others)
    }
    dims = tuple(range(first, first + len(picked)))
    coordinates |= {dim: Index(index, dims, wraps, is_checked) for dim, index in given.items()}
    return Access(
        table,
        (*kept[:first], *picked, *kept[first:]),
        tuple(map(coordinates.__getitem__, sorted(coordinates))),
    )


def refuses_negatives(node: FxNode) -> bool:
    """Whether the op that the user wrote does, although it was compiled into one that counts from the end."""
    return tensors.written_operator(node) in (
        aten.index_add,
        aten.index_select,
        aten.index_copy,
        aten.index_reduce,
    )


def _indexed(node: FxNode) -> Access:
    given = arguments(node)
    is_checked = operator_of(node) in (aten.index, aten.index_put)
    return _by_tensors(
        given["self"], given["indices"], wraps=not refuses_negatives(node), is_checked=is_checked
    )


def _along(node: FxNode) -> Access:
    """As `torch.gather` and `torch.scatter` index."""
    given = arguments(node)
    table, space = given["self"], shape(given["index"])
    if not space or len(space) != len(shape(table)):
        raise Unsupported("its tensors have no dimension")
    coordinates = [
        Index(given["index"], tuple(range(len(space))), wraps=False)
        if dim == given["dim"] % len(space)
        else Own(dim, tensors.guard_equal(size, space[dim]))
        for dim, size in enumerate(shape(table))
    ]
    return Access(table, space, tuple(coordinates))


def _embedding(node: FxNode) -> Access:
    return _by_tensors(node.args[0], [node.args[1]], wraps=False, is_checked=True)


def _index_put(node: FxNode) -> Scatter:
    given = arguments(node)
    reduce = "add" if given.get("accumulate", True) else "set"
    values = given["values"]
    if _is_cpu_constant(values) and not fake(node).is_cpu:
        values = arguments(values)["fill_value"]
    return Scatter(_indexed(node), values, reduce, mask=given.get("mask"))


def _is_cpu_constant(node: FxNode) -> bool:
    """The number in `x[i] = 1` becomes such a tensor, wherever `x` is."""
    return operator_of(node) is aten.full and not shape(node) and fake(node).is_cpu


def _scatter(node: FxNode) -> Scatter:
    given, access = arguments(node), _along(node)
    updates = given.get("src", given.get("value"))
    reduce = "add" if operator_of(node) is aten.scatter_add else _REDUCTIONS[given.get("reduce")]
    has_spare = is_tensor(updates) and not all(map(tensors.guard_equal, shape(updates), access.space))
    return Scatter(access, updates, reduce, given.get("include_self", True), has_spare)


def _slices(node: FxNode) -> Scatter:
    """As `index_add` and `index_reduce` index."""
    given = arguments(node)
    table, index = given["self"], given["index"]
    if not shape(table) or len(shape(index)) != 1:
        raise Unsupported("its tensors have no dimension")
    indices = [*[None] * (given["dim"] % len(shape(table))), index]
    access = _by_tensors(table, indices, wraps=False, is_checked=True)
    scatter = Scatter(access, given["source"], _REDUCTIONS[given.get("reduce", "add")])
    return replace(scatter, includes_table=given.get("include_self", True), scale=given.get("alpha", 1))


def _whole_kernel(_: FxNode) -> Scatter:
    raise Unsupported("PyTorch has a kernel of its own for it")


_GATHERS: Mapping[Any, Callable[[FxNode], Access]] = {
    aten.index: _indexed,
    aten._unsafe_index: _indexed,
    aten.gather: _along,
    aten.embedding: _embedding,
}
_SCATTERS: Mapping[Any, Callable[[FxNode], Scatter]] = {
    **dict.fromkeys(
        (aten.index_put, aten._unsafe_index_put, aten._unsafe_masked_index_put_accumulate), _index_put
    ),
    **dict.fromkeys((aten.scatter, aten.scatter_add, aten.scatter_reduce), _scatter),
    **dict.fromkeys((aten.index_add, aten.index_reduce), _slices),
    **dict.fromkeys(
        (aten.put, aten._embedding_bag_backward, aten._embedding_bag_dense_backward), _whole_kernel
    ),
}

MOST_ROWS = 2**31 - 1  # checked indices are kept as int32


def _require_runnable(node: FxNode, access: Access, *operands: object) -> None:
    """`operands` are what it reads besides its table and indices."""
    indices = (index.tensor for index in access.indices.values())
    inputs = [fake(each) for each in (access.table, *indices, *operands) if is_tensor(each)]
    if fake(node).device.type not in ("cpu", "cuda"):
        raise Unsupported(f"it runs on {fake(node).device.type}")
    if any(each.device != fake(node).device for each in inputs):
        raise Unsupported("its tensors are on several devices")
    for each in inputs:
        if each.dtype not in tensors.ELEMENT_TYPES:
            raise Unsupported(f"it has elements of type {each.dtype}")
    if any(tensors.known_equal(size, 0) for size in (*access.space, *shape(access.table))):
        raise Empty
    for size in (shape(access.table)[dim] for dim in access.indices):
        if tensors.expected(size) > MOST_ROWS:
            raise Unsupported(f"it indexes a dimension longer than {MOST_ROWS:,}")
        tensors.guard_at_most(size, MOST_ROWS)


def is_scatter(node: FxNode) -> bool:
    return operator_of(node) in _SCATTERS


def as_scatter(node: FxNode) -> Scatter:
    scatter = _SCATTERS[operator_of(node)](node)
    _require_runnable(node, scatter.access, scatter.updates, scatter.mask)
    if not is_tensor(scatter.updates) and not tensors.is_element_of(scatter.updates, fake(node).dtype):
        raise Unsupported("its value is no constant of the tensor's type")
    if not isinstance(scatter.scale, int | float):
        raise Unsupported("its alpha is not a constant")
    if scatter.reduce == "mean" and not fake(node).is_floating_point():
        raise Unsupported("it takes a mean of integers")
    return scatter


def as_gather(node: FxNode) -> Access | None:
    if operator_of(node) not in _GATHERS:
        return None
    try:
        access = _GATHERS[operator_of(node)](node)
        _require_runnable(node, access)
    except Unsupported:
        return None
    return access
