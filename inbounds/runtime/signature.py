"""What a program takes and gives, and the checks of a call against that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

from inbounds.analysis.hlo.module import Module
from inbounds.analysis.hlo.sizes import sizes_of
from inbounds.analysis.hlo.types import ArrayShape, ElementType, TupleShape, leaves
from inbounds.analysis.kernel.ir import IndexVariable, Size
from inbounds.analysis.kernel.plan import Array, Tree, arrays
from inbounds.indexing.errors import ArgumentError
from inbounds.indexing.expr import Expr, Variable

Sizes = Mapping[str, int]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Signature:
    parameters: tuple[Tree, ...]
    result: Tree
    sizes: tuple[Size, ...] = ()

    @staticmethod
    def of(module: Module) -> Signature:
        """Its arrays lie in no allocation, and a named size may be anything."""
        entry = module.entry
        parameters = tuple(_tree(each.name, each.shape) for each in entry.parameters)
        shapes = (
            leaf for each in module.computations for op in each.instructions for leaf in leaves(op.shape)
        )
        named = sorted(sizes_of(extent for shape in shapes if shape.is_named for extent in shape.extents))
        sizes = tuple(Size(IndexVariable(each.name, ElementType.S64), each.low, each.high) for each in named)
        return Signature(parameters, _tree(entry.root.name, entry.root.shape), sizes)

    @cached_property
    def inputs(self) -> tuple[Array, ...]:
        return tuple(arrays(self.parameters))

    @cached_property
    def outputs(self) -> tuple[Array, ...]:
        return tuple(arrays(self.result))

    @cached_property
    def has_whole_bytes(self) -> bool:
        """Frameworks store narrower types in ways of their own, so those go through NumPy."""
        return all(array.type.bits >= 8 for array in self.inputs + self.outputs)

    def flatten(self, arguments: Sequence[Any]) -> list[Any]:
        """One argument for each input. A tuple parameter may be given as a tuple or as its arrays."""
        flat = list(flattened(arguments))
        if len(flat) != len(self.inputs):
            wanted = ", ".join(map(described, self.inputs))
            raise ArgumentError(
                f"the program takes {len(self.inputs)} arrays ({wanted}), but got {len(flat)}"
            )
        return flat

    def nest(self, outputs: Sequence[Any]) -> Any:
        """The outputs in the shape of the result."""
        return outputs[0] if isinstance(self.result, Array) else nested(self.result, iter(outputs))

    def sizes_of(self, shapes: Sequence[Shape], given: Sizes) -> Sizes:
        """The sizes of a call with inputs of these shapes, which are checked."""
        sizes = dict(given)
        for array, shape in zip(self.inputs, shapes, strict=True):
            for extent, length in zip(array.shape, shape, strict=False):
                if isinstance(extent.as_atom, Variable):
                    sizes.setdefault(extent.as_atom.name, length)
        for number, (array, shape) in enumerate(zip(self.inputs, shapes, strict=True)):
            if len(shape) != len(array.shape):
                raise mismatch(number, array, f"shape {list(shape)}")
        sizes = self._checked(sizes)
        for number, (array, shape) in enumerate(zip(self.inputs, shapes, strict=True)):
            if shape != shape_of(array, sizes):
                values = "".join(f", and {name} is {value}" for name, value in sizes.items())
                raise mismatch(number, array, f"shape {list(shape)}{values}")
        return sizes

    def _checked(self, sizes: Sizes) -> dict[str, int]:
        """The proofs hold only for sizes in their ranges."""
        ranges = {size.variable.name: size for size in self.sizes}
        for name in sizes.keys() - ranges.keys():
            raise ArgumentError(f"the program has no size named {name!r}")
        for name, size in ranges.items():
            if name not in sizes:
                raise ArgumentError(f"no array gives the size {name}; pass sizes={{{name!r}: ...}}")
            if not isinstance(sizes[name], Integral) or not size.low <= sizes[name] <= size.high:
                raise ArgumentError(
                    f"the size {name} must be in [{size.low}, {size.high}], but is {sizes[name]!r}"
                )
        return {name: int(sizes[name]) for name in ranges}


def _tree(name: str, shape: ArrayShape | TupleShape) -> Tree:
    if isinstance(shape, ArrayShape):
        return Array(name, -1, shape.element, shape.exprs)
    return tuple(_tree(name, part) for part in shape.parts)


def value_of(expr: Expr, sizes: Sizes) -> int:
    if isinstance(atom := expr.as_atom, Variable):
        return sizes[atom.name]
    return expr.evaluate(sizes) if expr.as_int is None else expr.as_int


def shape_of(array: Array, sizes: Sizes) -> Shape:
    return tuple([value_of(extent, sizes) for extent in array.shape])


def described(array: Array) -> str:
    return f"{array.type}[{','.join(map(str, array.shape))}]"


def mismatch(number: int, array: Array, found: str) -> ArgumentError:
    return ArgumentError(f"argument {number} ({array.name}) must be {described(array)}, but has {found}")


def flattened(arguments: Sequence[Any]) -> Iterator[Any]:
    for argument in arguments:
        yield from flattened(argument) if isinstance(argument, tuple) else (argument,)


def nested(trees: tuple[Tree, ...], outputs: Iterator[Any]) -> tuple[Any, ...]:
    return tuple([next(outputs) if isinstance(tree, Array) else nested(tree, outputs) for tree in trees])
