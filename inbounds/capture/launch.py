"""A launch of a Triton kernel as plain data, whose terms mention the sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from inbounds.analysis.proofs.model.buffers import Buffer, Promise
from inbounds.analysis.proofs.model.terms import ZERO, Term, evaluate
from inbounds.indexing.errors import Span


@dataclass(frozen=True, slots=True)
class Tensor:
    dtype: Any  # torch's, or Triton's for a tensor that is reinterpreted
    element_bytes: int
    shape: tuple[Term, ...]
    strides: tuple[Term, ...]
    order: tuple[int, ...] | None  # if it has no gaps, the axes that have a stride, from major to minor
    start: Term = ZERO  # elements from the start of its storage
    storage: int = 0  # the tensors of one launch that may overlap have one number
    input: str | None = None  # the wrapper's argument that its elements come from
    promise: Promise | None = None
    must_be_filled: bool = False

    def buffer(self, name: str) -> Buffer:
        shape, strides = self.shape, None if self.order is not None else self.strides
        if self.order is not None:
            shape = tuple(self.shape[axis] for axis in self.order)
        return Buffer(
            name,
            shape,
            self.element_bytes,
            strides=strides,
            alignment=self.element_bytes,
            is_filled=self.must_be_filled,
            promise=self.promise,
            storage=f"storage {self.storage}",
            start=self.start * self.element_bytes,
        )

    @property
    def bytes(self) -> Term:
        return self.buffer("").length * self.element_bytes


@dataclass(frozen=True, slots=True)
class Descriptor:
    base: Tensor
    shape: tuple[Term, ...]
    strides: tuple[Term, ...]
    block_shape: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Float:
    """Its value reaches a kernel's code only as a constexpr. `expression` is sympy's."""

    expression: Any = None


@dataclass(frozen=True, slots=True)
class Constant:
    """What Triton compiles into the kernel."""

    value: Any
    kind: type  # or else True, 1 and 1.0 would be one constant


@dataclass(frozen=True, slots=True)
class Group:
    """A tuple, or a named tuple."""

    items: tuple[Argument, ...]
    kind: type = tuple

    @property
    def is_constant(self) -> bool:
        return all(
            isinstance(each, Constant) or (isinstance(each, Group) and each.is_constant)
            for each in self.items
        )

    @property
    def value(self) -> tuple[Any, ...]:
        """If it is constant."""
        return self.build([each.value for each in self.items if isinstance(each, Constant | Group)])

    def build(self, items: list[Any]) -> tuple[Any, ...]:
        return tuple(items) if self.kind is tuple else self.kind(*items)


Argument = Tensor | Descriptor | Term | Float | Constant | Group


@dataclass(frozen=True, slots=True)
class Launch:
    kernel: Any  # a JITFunction
    arguments: tuple[Argument, ...]  # one for each of its parameters
    grid: tuple[Term, Term, Term]
    known: Term  # which sizes are positive, and which is 0
    span: Span | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        return str(self.kernel.__name__)

    def leaves(self) -> Iterator[tuple[str, Any, Argument]]:
        """Each argument that is no tuple, after its name and the kernel's parameter that it goes to."""

        def flattened(name: str, argument: Argument) -> Iterator[tuple[str, Argument]]:
            if isinstance(argument, Group):
                for place, item in enumerate(argument.items):
                    yield from flattened(f"{name}[{place}]", item)
            else:
                yield name, argument

        for parameter, argument in zip(self.kernel.params, self.arguments, strict=True):
            for name, leaf in flattened(parameter.name, argument):
                yield name, parameter, leaf

    def tensors(self) -> dict[str, Tensor]:
        found = {name: leaf.base if isinstance(leaf, Descriptor) else leaf for name, _, leaf in self.leaves()}
        return {name: leaf for name, leaf in found.items() if isinstance(leaf, Tensor)}

    def outline(self, values: Mapping[Term, int]) -> tuple[object, ...]:
        """What does not depend on whether the sizes were symbols."""

        def number(term: Term) -> int:
            return evaluate(term, values)

        def plain(leaf: Argument) -> object:
            tensor = leaf.base if isinstance(leaf, Descriptor) else leaf
            if isinstance(tensor, Tensor):
                return tensor.dtype, tuple(map(number, tensor.shape))
            if isinstance(leaf, Constant) and not isinstance(leaf.value, float):
                return leaf.value
            return number(leaf) if isinstance(leaf, Term) else None

        return self.kernel, tuple(map(number, self.grid)), *[plain(leaf) for _, _, leaf in self.leaves()]

    def with_leaves(self, change: Callable[[str, Argument], Argument]) -> Launch:
        changed = iter([change(name, leaf) for name, _, leaf in self.leaves()])

        def rebuilt(argument: Argument) -> Argument:
            if isinstance(argument, Group):
                return Group(tuple(map(rebuilt, argument.items)), argument.kind)
            return next(changed)

        return replace(self, arguments=tuple(map(rebuilt, self.arguments)))

    def with_tensors(self, change: Callable[[str, Tensor], Tensor]) -> Launch:
        def changed(name: str, leaf: Argument) -> Argument:
            if isinstance(leaf, Descriptor):
                return replace(leaf, base=change(name, leaf.base))
            return change(name, leaf) if isinstance(leaf, Tensor) else leaf

        return self.with_leaves(changed)

    def with_terms(self, change: Callable[[Term], Term]) -> Launch:
        def each(terms: tuple[Term, ...]) -> Any:
            return tuple(map(change, terms))

        def changed(name: str, leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return replace(
                    leaf, shape=each(leaf.shape), strides=each(leaf.strides), start=change(leaf.start)
                )
            if isinstance(leaf, Descriptor):
                base = changed(name, leaf.base)
                return replace(leaf, base=base, shape=each(leaf.shape), strides=each(leaf.strides))
            return change(leaf) if isinstance(leaf, Term) else leaf

        return replace(self.with_leaves(changed), grid=each(self.grid))


@dataclass(frozen=True, slots=True)
class Step:
    """One `kernel[grid](...)` of a run: a launch for each configuration that an autotuner might choose."""

    launches: tuple[Launch, ...]
    condition: Term  # the path's guards so far
    storages: tuple[int, ...]  # what the run calls each of the launches' storages
    # For each of those, the run's storages whose contents its promise rests on.
    sources: tuple[frozenset[int], ...]
    blank: frozenset[int]  # the launches' storages that torch has allocated, and has not written
