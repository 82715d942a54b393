"""An instruction before it is verified, and the checks that shape rules share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, TypeVar

from inbounds.analysis.hlo.module import Computation, Instruction
from inbounds.analysis.hlo.sizes import Dimension
from inbounds.analysis.hlo.types import ArrayShape, ElementType, Kind, Shape, TupleShape, compatible
from inbounds.indexing.errors import ShapeError, Span

_Extent = TypeVar("_Extent", bound=Dimension)

# In place of an attribute's default.
REQUIRED: Final = object()
OPTIONAL: Final = object()


class Rule(NamedTuple):
    infer: Callable[[Draft], Shape]
    arity: int | None  # None: `infer` checks the number of operands
    attributes: Mapping[str, Any] = {}  # every attribute that the op takes, with its default


@dataclass(slots=True)
class Draft:
    name: str
    opcode: str
    declared: Shape | None
    operands: tuple[Instruction, ...]
    attributes: dict[str, Any]
    span: Span | None

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def error(self, complaint: str) -> ShapeError:
        return ShapeError(f"{self.opcode} {complaint}", self.span, self.name)

    def declared_shape(self) -> Shape:
        if self.declared is None:
            raise self.error("needs its result shape written out")
        return self.declared

    def declared_array(self) -> ArrayShape:
        return self._array(self.declared_shape(), "its result")

    def arrays(self, at_least: int = 0) -> list[ArrayShape]:
        """The operands' shapes, none of which may be a tuple or a token."""
        if len(self.operands) < at_least:
            raise self.error(f"takes at least {counted(at_least, 'operand')}, not {len(self.operands)}")
        return [self._array(operand.shape, operand.name) for operand in self.operands]

    def _array(self, shape: Shape, subject: str) -> ArrayShape:
        if not isinstance(shape, ArrayShape) or shape.element.kind is Kind.OTHER:
            raise self.error(f"works on arrays, but {subject} is {shape}")
        return shape

    def axes(self, attribute: str, rank: int, *, ascending: bool = False) -> tuple[int, ...]:
        """An attribute that lists distinct dimensions of an array of the given rank."""
        axes: tuple[int, ...] = self[attribute]
        if not all(0 <= axis < rank for axis in axes):
            raise self.error(f"has {attribute}={braced(axes)}, out of range for rank {rank}")
        if len(set(axes)) != len(axes):
            raise self.error(f"has {attribute}={braced(axes)}, which repeats a dimension")
        if ascending and list(axes) != sorted(axes):
            raise self.error(f"has {attribute}={braced(axes)}, which is not sorted")
        return axes

    def one_each(self, attribute: str, count: Dimension, each: str = "dimension") -> tuple[Any, ...]:
        entries: tuple[Any, ...] = self[attribute]
        if len(entries) != count:
            raise self.error(f"needs one entry of {attribute} for each {each}: {count}, not {len(entries)}")
        return entries

    def require_disjoint(self, first: str, second: str) -> None:
        if shared := set(self[first]) & set(self[second]):
            raise self.error(f"has dimension {min(shared)} in both {first} and {second}")

    def require_shape(self, subject: str, actual: Shape, expected: Shape) -> None:
        if not compatible(actual, expected):
            raise self.error(f"needs {subject} to be {expected}, not {actual}")

    def require_same_dimensions(self, arrays: Sequence[ArrayShape]) -> None:
        for other in arrays[1:]:
            if other.extents != arrays[0].extents:
                raise self.error(f"needs operands of equal dimensions, not {arrays[0]} and {other}")

    def require_callable(
        self, callee: Computation, arguments: Sequence[Shape], result: Shape | None = None
    ) -> Shape:
        """Check a call's arguments, and its result if that is given. Returns the callee's result."""
        if len(callee.parameters) != len(arguments):
            passed = counted(len(arguments), "argument")
            raise self.error(f"passes {passed} to {callee.name}, which takes {len(callee.parameters)}")
        for number, (parameter, argument) in enumerate(zip(callee.parameters, arguments, strict=True)):
            self.require_shape(f"parameter {number} of {callee.name}", parameter.shape, argument)
        if result is not None:
            self.require_shape(f"the result of {callee.name}", callee.root.shape, result)
        return callee.root.shape

    def require_combiner(self, attribute: str, arrays: Sequence[ArrayShape]) -> None:
        """A combiner takes one scalar of each array twice over, and returns one of each."""
        scalars = [scalar(array.element) for array in arrays]
        self.require_callable(self[attribute], scalars * 2, one_or_tuple(scalars))


def scalar(element: ElementType) -> ArrayShape:
    return ArrayShape(element, ())


def one_or_tuple(arrays: Sequence[ArrayShape]) -> Shape:
    """The result of a variadic op."""
    return arrays[0] if len(arrays) == 1 else TupleShape(tuple(arrays))


def others(dimensions: Sequence[_Extent], *removed: Sequence[int]) -> tuple[_Extent, ...]:
    """The sizes of the dimensions that are in none of the lists `removed`."""
    return tuple(size for axis, size in enumerate(dimensions) if not any(axis in axes for axes in removed))


def braced(numbers: Sequence[Dimension]) -> str:
    return f"{{{','.join(map(str, numbers))}}}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
