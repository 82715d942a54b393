"""What one run knows of each storage: where its elements come from, and whether any has been written."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise
from typing import Any

import torch
from torch.utils import _pytree as pytree

from inbounds.analysis.proofs.model.buffers import Promise
from inbounds.analysis.proofs.model.terms import ONE, Term, as_number, constant, maximum, minimum, within
from inbounds.capture.expressions import canonical
from inbounds.capture.launch import Tensor
from inbounds.capture.symbols import Symbols
from inbounds.indexing.errors import Span

_UNINITIALISED = frozenset(
    {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
)
_SOME_ELEMENTS = re.compile("index|scatter|masked|put|diag|tri[lu]")  # ops in place that write only those
# Each element of the result is one of the first operand's. The first two also keep their order.
_COPIES = ("clone", "_to_copy")
_SELECTIONS = (*_COPIES, "index", "index_select", "gather", "flip", "repeat", "roll", "masked_select")


@dataclass
class Storage:
    number: int
    owner: Any  # keeps the storage alive, so that no other takes its address
    input: str | None = None
    promise: Promise | None = None
    sources: frozenset[int] = frozenset()
    allocated_at: Span | None = None  # if it is not initialised
    is_initialised: bool = False  # since then, by one of torch's ops
    is_partly_written: bool = False  # before that, by one of torch's ops
    is_launched: bool = False  # a kernel has had it, and may have written it
    scalars: dict[Term, Any] = field(default_factory=dict)  # what `item` gave, by offset


class Memory:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self.storages: dict[int, Storage] = {}

    def of(self, tensor: Any) -> Storage:
        storage = tensor.untyped_storage()
        return self.storages.setdefault(storage._cdata, Storage(len(self.storages), storage))

    def describe(self, tensor: Any) -> Tensor:
        term, storage = self._symbols.term, self.of(tensor)
        shape, strides = tuple(map(term, tensor.shape)), tuple(map(term, tensor.stride()))
        start, order = term(tensor.storage_offset()), _dense_order(shape, strides)
        promise = storage.promise if _is_integer(tensor) else None
        return Tensor(
            tensor.dtype,
            tensor.element_size(),
            shape,
            strides,
            order,
            start,
            storage.number,
            storage.input,
            promise,
        )

    def is_whole(self, tensor: Tensor) -> bool:
        """Whether a tensor has every element of its storage."""
        size = self._symbols.term(self.numbered(tensor.storage).owner.nbytes())
        return tensor.order is not None and canonical(tensor.bytes) == canonical(size)

    def numbered(self, number: int) -> Storage:
        return list(self.storages.values())[number]

    def record(
        self,
        op: Any,
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        result: Any,
        span: Callable[[], Span | None],
    ) -> None:
        """Notes what one of torch's ops did."""
        name, schema = op.overloadpacket.__name__, op._schema
        given = {**{each.name: value for each, value in zip(schema.arguments, args, strict=False)}, **kwargs}
        if schema.is_mutable:
            written = [
                given.get(each.name)
                for each in schema.arguments
                if each.alias_info and each.alias_info.is_write
            ]
            for tensor in [each for each in pytree.tree_leaves(written) if isinstance(each, torch.Tensor)]:
                storage = self.of(tensor)
                storage.promise, storage.input = None, None
                storage.scalars.clear()
                if storage.allocated_at and not storage.is_initialised:
                    storage.is_initialised = not _SOME_ELEMENTS.search(name) and self.is_whole(
                        self.describe(tensor)
                    )
                    storage.is_partly_written |= not storage.is_initialised
            return
        last = result[-1] if isinstance(result, tuple) and result else result
        if not isinstance(last, torch.Tensor) or last.layout is not torch.strided:
            return
        if op.is_view:
            if name == "view" and last.dtype != args[0].dtype:
                self.of(last).promise = None  # its bytes now stand for other numbers
        elif name in _UNINITIALISED:
            self.of(last).allocated_at = span()
        elif _is_integer(last) and name in _SELECTIONS and self._holds_all(last, args[0]):
            self._copy(args[0], last, keeps_order=name in _COPIES)
        elif _is_integer(last) and name in _RANGES:
            self.of(last).promise = self._computed(name, given, last)

    def record_literal(self, tensor: Any, numbers: Sequence[Any]) -> None:
        storage = self.of(tensor)
        storage.promise = None
        if _is_integer(tensor) and numbers and all(isinstance(each, int | torch.SymInt) for each in numbers):
            terms = [as_number(self._symbols.term(each)) for each in numbers]
            is_sorted = all(self._symbols.decide(x <= y) for x, y in pairwise(terms))
            ends = (terms[0], terms[-1]) if is_sorted else (reduce(minimum, terms), reduce(maximum, terms))
            if self._fit(ends, tensor):
                storage.promise = Promise("`torch.tensor` holds what it is given", *ends, is_sorted)
                storage.scalars = {constant(at): each for at, each in enumerate(numbers)}

    def _fit(self, ends: Iterable[Term], tensor: Any) -> bool:
        limits = torch.iinfo(tensor.dtype)
        return all(self._symbols.decide(within(end, limits.min, limits.max)) for end in ends)

    def _holds_all(self, target: Any, source: Any) -> bool:
        """Whether a cast changes no element, as far as the source's type and its promise tell."""
        if source.dtype == target.dtype:  # which may be a packed one that has no `iinfo`
            return True
        if not _is_integer(source):
            return False
        given, wanted = torch.iinfo(source.dtype), torch.iinfo(target.dtype)
        promise = self.of(source).promise or Promise("")
        ends = [promise.low] * (given.min < wanted.min) + [promise.high] * (given.max > wanted.max)
        known = [end for end in ends if end is not None]
        return len(known) == len(ends) and self._fit(known, target)

    def _copy(self, source: Any, target: Any, keeps_order: bool) -> None:
        old, new = self.of(source), self.of(target)
        new.input, new.promise, new.sources = old.input, old.promise, old.sources | {old.number}
        new.is_launched = old.is_launched
        is_same_layout = keeps_order and self.describe(source).strides == self.describe(target).strides
        if old.promise is not None and not is_same_layout:
            new.promise = replace(old.promise, is_sorted=False, is_distinct=False)

    def _computed(self, name: str, given: Mapping[str, Any], result: Any) -> Promise | None:
        def term(value: Any) -> Term | None:
            return self._symbols.term(value) if isinstance(value, int | torch.SymInt) else None

        low, high = (term(end) for end in _RANGES[name](given))
        ends = [end for end in (low, high) if end is not None]
        if not ends or not self._fit(ends, result):
            return None
        is_count = name == "arange" and term(given.get("step", 1)) is ONE
        if name == "arange" and not is_count:
            return None
        if name == "clamp" and low is not None and high is not None:
            low = minimum(low, high)
        is_permutation = name == "randperm" or (name in ("sort", "topk") and result.dim() == 1)
        description = f"`torch.{name}` gives what its documentation says"
        return Promise(description, low, high, is_count, is_count or is_permutation)


def _is_integer(tensor: Any) -> bool:
    return not (tensor.dtype.is_floating_point or tensor.dtype.is_complex or tensor.dtype is torch.bool)


def _positions(given: Mapping[str, Any], axis: int | None) -> tuple[Any, Any]:
    tensor = given["self"]
    return 0, (tensor.numel() if axis is None or not tensor.dim() else tensor.shape[axis]) - 1


# The least and greatest element of an op's last result, from its arguments by name.
_RANGES: Mapping[str, Callable[[Mapping[str, Any]], tuple[Any, Any]]] = {
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros"], lambda given: (0, 0)),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], lambda given: (1, 1)),
    **dict.fromkeys(["full", "full_like", "new_full"], lambda given: (given["fill_value"],) * 2),
    **dict.fromkeys(["sort", "topk"], lambda given: _positions(given, given.get("dim", -1))),
    **dict.fromkeys(["argmax", "argmin"], lambda given: _positions(given, given.get("dim"))),
    "arange": lambda given: (given.get("start", 0), given["end"] - 1),
    "randint": lambda given: (given.get("low", 0), given["high"] - 1),
    "randperm": lambda given: (0, given["n"] - 1),
    "clamp": lambda given: (given.get("min"), given.get("max")),
}


def _dense_order(shape: tuple[Term, ...], strides: tuple[Term, ...]) -> tuple[int, ...] | None:
    """The axes from major to minor, if the tensor has neither gaps nor repeats at any size."""
    left = [axis for axis, extent in enumerate(shape) if extent is not ONE]
    order, room = [axis for axis, extent in enumerate(shape) if extent is ONE], ONE
    while left:
        axis = next((axis for axis in left if canonical(strides[axis]) == canonical(room)), None)
        if axis is None:
            return None
        left.remove(axis)
        order.insert(0, axis)
        room *= shape[axis]
    return tuple(order)
