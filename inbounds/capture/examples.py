"""The example arguments, generalised: which axes share a symbol, and how each tensor is laid out."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from inbounds.analysis.proofs.model import terms
from inbounds.analysis.proofs.model.kernel import Precondition
from inbounds.analysis.proofs.model.terms import ONE, ZERO, Op, Term, constant
from inbounds.capture.launch import Tensor
from inbounds.capture.notation import Example, parse_promise, parse_term
from inbounds.capture.symbols import MAX_BYTES, Symbols
from inbounds.indexing.errors import ArgumentError

_FIRST_VARYING_SIZE = 2  # an example's axis of 0 or 1 is usually meant: a scalar, or one that broadcasts


@dataclass(frozen=True)
class Call:
    """A function and its example arguments."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]

    def unwrapped(self) -> Call:
        """Tensors that a `partial` holds are arguments too."""
        if not isinstance(self.function, functools.partial):
            return self
        inner = self.function
        return Call(
            inner.func, (*inner.args, *self.arguments), {**inner.keywords, **self.keywords}
        ).unwrapped()

    def argument_names(self) -> list[str]:
        owner: Any = getattr(self.function, "__self__", None)
        function, skipped = self.function, 0
        if torch.autograd.Function in getattr(owner, "__mro__", ()):
            takes_context = owner.setup_context is torch.autograd.Function.setup_context
            function, skipped = owner.forward, int(takes_context)
        elif isinstance(function, torch.nn.Module):
            function = function.forward
        try:
            parameters = list(inspect.signature(getattr(function, "_init_fn", function)).parameters.values())
        except (TypeError, ValueError):
            parameters = []
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD][skipped:]
        return [names[at] if at < len(names) else f"argument{at}" for at in range(len(self.arguments))]


class Inputs:
    """The arguments for all sizes. Those of `fixed` stay as they are in the example."""

    def __init__(self, call: Call, symbols: Symbols, fixed: Collection[int] = ()) -> None:
        self.call, self._symbols, self._fixed = call, symbols, fixed
        self.sizes: dict[str, Term] = {}  # under every name that the user may call them by
        self.example: dict[Term, int] = {}
        self.tensors: dict[str, Tensor] = {}
        self.integers: dict[str, Term] = {}
        self.preconditions: list[Precondition] = []
        self.assumptions: list[str] = []
        self._by_example: dict[int, Term] = {}
        self._storages: dict[object, int] = {}

        self._names = call.argument_names()
        named = {**dict(zip(self._names, call.arguments, strict=True)), **call.keywords}
        found, self._structure = pytree.tree_flatten_with_path(named, lambda each: isinstance(each, Example))
        self.leaves = {path[0].key + pytree.keystr(path[1:]): leaf for path, leaf in found}
        examples = {name: leaf for name, leaf in self.leaves.items() if isinstance(leaf, Example)}
        for each in examples.values():
            self._declare_named(each)
        for name, leaf in self.leaves.items():
            if isinstance(leaf, torch.Tensor):
                self.tensors[name] = self._generalised(name, leaf)
            elif name in examples:
                self._add_example(name, leaf)
        self._list_assumptions()

    def filled(self, made: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments and keywords, with what is `made` in place of each example."""
        named = self._structure.unflatten([made.get(name, leaf) for name, leaf in self.leaves.items()])
        return [named.pop(name) for name in self._names], named

    def assume(self, relations: Iterable[str]) -> None:
        for text in relations:
            condition = parse_term(text, self.sizes)
            if not condition.is_condition:
                raise ArgumentError(
                    f"an assumption is a condition, such as 'n % 16 == 0', and {text!r} is none"
                )
            if not terms.evaluate(condition, self.example):
                raise ArgumentError(f"the example does not meet the assumption {text!r}")
            self.preconditions.append(Precondition(condition, " ".join(text.split())))

    def promise(self, name: str, text: str) -> None:
        tensor, promise = self.tensors[name], parse_promise(name, text, self.sizes)
        if tensor.dtype.is_floating_point or tensor.dtype.is_complex:
            raise ArgumentError(f"a promise is about integers, and `{name}` holds {tensor.dtype}")
        if tensor.order is None:
            promise = replace(
                promise, description=f"{promise.description}, as does what lies between its elements"
            )
        self.tensors[name] = replace(tensor, promise=promise)

    def sizes_of_views(self) -> set[int]:
        """Of tensors that start at different places in one storage. At other sizes they might overlap."""
        return {
            size
            for name, tensor in self.tensors.items()
            if any(
                each.storage == tensor.storage and each.start is not tensor.start
                for each in self.tensors.values()
            )
            for size in (*self.leaves[name].shape, *self.leaves[name].stride())
        }

    def _declare(self, name: str, example: int) -> Term:
        self.sizes[name] = symbol = self._symbols.declare(name)
        self.example[symbol] = example
        return symbol

    def _declare_named(self, example: Example) -> None:
        for axis in example.axes:
            if axis.example is None:
                continue
            if axis.text not in self.sizes:
                self._by_example.setdefault(axis.example, self._declare(axis.text, axis.example))
            elif (earlier := self.example[self.sizes[axis.text]]) != axis.example:
                raise ArgumentError(f"{axis.text} is given as both {earlier} and {axis.example}")

    def _unnamed(self, name: str, example: int) -> Term:
        if example < _FIRST_VARYING_SIZE or example in self._fixed:
            return constant(example)
        if example not in self._by_example:
            self._by_example[example] = self._declare(name, example)
        return self._by_example[example]

    def _add_example(self, name: str, example: Example) -> None:
        shape = [parse_term(axis.text, self.sizes) for axis in example.axes]
        if example.element_type is None:
            self.integers[name] = shape[0]
            return
        for axis, extent in enumerate(shape):
            if terms.evaluate(extent, self.example) < 0:
                raise ArgumentError(
                    f"`{name}` has an axis of {terms.evaluate(extent, self.example)} elements"
                )
            if extent.value is not None:
                shape[axis] = self._unnamed(f"{name}.shape[{axis}]", extent.value)
            elif extent.op is not Op.VARIABLE:
                self.preconditions.append(Precondition(extent >= 0))
        dtype, order = getattr(torch, example.element_type), tuple(range(len(shape)))
        strides = [_product(shape[axis + 1 :]) for axis in order]
        storage = self._storages.setdefault(name, len(self._storages))
        self.tensors[name] = Tensor(
            dtype, dtype.itemsize, tuple(shape), tuple(strides), order, ZERO, storage, name
        )

    def _generalised(self, name: str, tensor: Any) -> Tensor:
        if tensor.layout is not torch.strided or tensor.is_nested:
            raise ArgumentError(
                f"`{name}` is not a strided tensor: pass its parts, and build it in a function"
            )
        shape = [self._unnamed(f"{name}.shape[{axis}]", size) for axis, size in enumerate(tensor.shape)]
        strides = [ZERO] * len(shape)
        stepping = [axis for axis in range(len(shape)) if tensor.stride(axis)]
        order = sorted(stepping, key=lambda axis: (-tensor.stride(axis), tensor.shape[axis] == 1))
        inner, is_dense = ONE, True  # `inner` is the room that the axes so far take
        for axis in reversed(order):
            stride, room = tensor.stride(axis), terms.evaluate(inner, self.example)
            if stride == room or tensor.shape[axis] == 1:
                strides[axis] = inner
            elif stride in self._fixed or stride < room:
                strides[axis], is_dense = constant(stride), False
                if stride > room:
                    self.preconditions.append(Precondition(inner <= stride))
            else:
                strides[axis], is_dense = self._declare(f"{name}.stride({axis})", stride), False
                gaps = strides[axis] >= inner
                self.preconditions.append(
                    Precondition(gaps, f"{name}.stride({axis}) leaves room for the inner axes")
                )
            inner = strides[axis] * terms.maximum(ONE, shape[axis])
        storage = self._storages.setdefault(tensor.untyped_storage()._cdata, len(self._storages))
        dense_order = tuple(order) if is_dense and len(order) == len(shape) else None
        start = constant(tensor.storage_offset())
        return Tensor(
            tensor.dtype,
            tensor.element_size(),
            tuple(shape),
            tuple(strides),
            dense_order,
            start,
            storage,
            name,
        )

    def _list_assumptions(self) -> None:
        shared: dict[Term, list[str]] = {}
        for name, tensor in self.tensors.items():
            self.preconditions.append(Precondition(tensor.bytes <= MAX_BYTES))
            if terms.evaluate(tensor.bytes, self.example) > MAX_BYTES:
                raise ArgumentError(f"the example for `{name}` is larger than {MAX_BYTES >> 30} GiB")
            is_named = isinstance(self.leaves[name], Example)
            for axis, extent in enumerate(tensor.shape):
                self.sizes[label := f"{name}.shape[{axis}]"] = extent
                self.sizes[f"{name}.shape[{axis - len(tensor.shape)}]"] = extent
                if not is_named or self.leaves[name].axes[axis].text.isdigit():
                    shared.setdefault(extent, []).append(label)
            self.sizes[f"{name}.numel()"] = functools.reduce(Term.__mul__, tensor.shape, ONE)
        for extent, labels in shared.items():
            if len(sides := list(dict.fromkeys([*labels, str(extent)]))) > 1:
                self.assumptions.append(f"{' == '.join(sides)}, as in the example")


def _product(extents: Sequence[Term]) -> Term:
    """A contiguous stride. torch counts an empty axis as 1 there."""
    return functools.reduce(Term.__mul__, [terms.maximum(ONE, extent) for extent in extents], ONE)
