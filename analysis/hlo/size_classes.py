"""Sorts the calls of a module with named sizes into a few classes, each of which gets one plan.

A class gives every size a range. It follows from the call's own sizes, never from earlier calls.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from numbers import Integral
from typing import Any

from inbounds.analysis.hlo.build import filled, make
from inbounds.analysis.hlo.module import Computation, Instruction, Module, Slice
from inbounds.analysis.hlo.sizes import MAX_SIZE, NamedSize, Symbolic, in_ranges, sizes_of
from inbounds.analysis.hlo.types import Shape, TupleShape, leaves
from inbounds.indexing.errors import ArgumentError, ShapeError

SizeClass = tuple[NamedSize, ...]

# Up to here a call costs little more than its launches, so all such calls share two classes.
# In the smaller, a scatter can afford a single kernel whose work is the product of two sizes.
_SMALL_ELEMENTS = 1 << 23
_SMALL_SIZES = 1 << 13, 1 << 16
# Above that, each size is rounded up to a power of 8, which is also where a sort needs another pass.
# One more class ends where counters no longer fit 32 bits.
_HIGH_ENDS = sorted({8**power - 1 for power in range(2, 14)} | {2**31 - 1, MAX_SIZE})
_GENERAL_ELEMENTS = 1 << 36
_LARGEST_FLOOR = 1 << 20


class SizeClasses:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._shapes = {leaf for op in _instructions(module) for leaf in leaves(op.shape) if leaf.is_named}
        extents = [extent for shape in self._shapes for extent in shape.extents]
        extents += (op.attributes["segments"] for op in _instructions(module) if op.opcode == "sort-ids")
        self.names = tuple(sorted(each.name for each in sizes_of(extents)))
        self._small = [min(limit, self._common_limit(_SMALL_ELEMENTS)) - 1 for limit in _SMALL_SIZES]
        self._floor, self._class = cache(self._find_floor), cache(self._make_class)

    def of(self, values: Mapping[str, int]) -> SizeClass:
        """The class of a call. A size that is too small for kernels that take it, such as 0, is fixed."""
        free = given = [_checked(name, values) for name in self.names]
        fixed: tuple[int | None, ...] = (None,) * len(given)
        while free and min(free) < (floor := self._floor(fixed)):
            fixed = tuple(n if n < floor else own for n, own in zip(given, fixed, strict=True))
            free = [n for n in free if n >= floor]
        largest = max(given, default=0)
        for high in self._small:
            if largest <= high:
                return self._class(fixed, (high,) * len(given))
        return self._class(fixed, tuple([_HIGH_ENDS[bisect_left(_HIGH_ENDS, n)] for n in given]))

    @property
    def general(self) -> SizeClass:
        """One class with wide ranges, for when no call is at hand."""
        count, high = len(self.names), min(2**31, self._common_limit(_GENERAL_ELEMENTS)) - 1
        tuned = max(2, self._common_limit(_SMALL_ELEMENTS))
        return tuple(s._replace(expected=tuned) for s in self._class((None,) * count, (high,) * count))

    def _make_class(self, fixed: tuple[int | None, ...], highs: tuple[int, ...]) -> SizeClass:
        low = self._floor(fixed)
        # Three eighths is about the geometric middle of the values that share a power of 8.
        return tuple(
            NamedSize(name, low, max(low, high), max(low, (high + 1) * 3 // 8))
            if own is None
            else NamedSize(name, own, own, own)
            for name, own, high in zip(self.names, fixed, highs, strict=True)
        )

    def _find_floor(self, fixed: tuple[int | None, ...]) -> int:
        """A value of the sizes that are not fixed from which on every op fits and no dimension is 0."""
        pinned = {name: own for name, own in zip(self.names, fixed, strict=True) if own is not None}
        floor = 1
        while True:
            corner = dict.fromkeys(self.names, floor) | pinned
            try:
                with_sizes(self._module, corner)
            except ShapeError:
                if floor >= _LARGEST_FLOOR or len(pinned) == len(self.names):
                    raise
            else:
                ranges = {name: NamedSize(name) for name in self.names} | _exactly(pinned)
                extents = (in_ranges(each, ranges) for shape in self._shapes for each in shape.extents)
                if all(each.expr.evaluate(corner) > 0 for each in extents if isinstance(each, Symbolic)):
                    return floor
            floor *= 2

    def _common_limit(self, elements: int) -> int:
        """The largest power of two that all sizes may be at once, with no array past so many elements."""
        counts, limit = [s.count for s in self._shapes], 2
        named = [count.expr for count in counts if isinstance(count, Symbolic)]
        while limit <= MAX_SIZE and all(
            count.evaluate(dict.fromkeys(self.names, 2 * limit)) <= elements for count in named
        ):
            limit *= 2
        return limit


def with_sizes(module: Module, values: Mapping[str, int]) -> Module:
    """The static module of one call."""
    return in_class(module, _exactly(values).values())


def in_class(module: Module, sizes: Iterable[NamedSize]) -> Module:
    """The module over a class's ranges, verified again."""
    ranges = {each.name: each for each in sizes}
    if not ranges:
        return module
    rebuilt: dict[Computation, Computation] = {}

    def narrowed(value: Any) -> Any:
        match value:
            case Symbolic():
                return in_ranges(value, ranges)
            case Computation():
                return rebuilt[value]
            case Slice():
                return Slice(*map(narrowed, value))
        return tuple(map(narrowed, value)) if type(value) is tuple else value

    for computation in module.computations:
        new: dict[Instruction, Instruction] = {}
        for op in computation.instructions:
            operands, shape = [new[each] for each in op.operands], _in_ranges(op.shape, ranges)
            if op.opcode == "gather" and op.operands[0].array.is_named and operands[0].array.is_empty:
                new[op] = filled(leaves(shape)[0], 0, op.name)  # no place is left to clamp an index to
                continue
            attributes = {name: narrowed(value) for name, value in op.attributes.items()}
            new[op] = make(op.opcode, operands, op.name, shape, op.span, **attributes)
        parameters = [new[each] for each in computation.parameters]
        rebuilt[computation] = Computation.from_root(computation.name, new[computation.root], parameters)
    return Module.from_entry(module.name, rebuilt[module.entry])


def _in_ranges(shape: Shape, ranges: Mapping[str, NamedSize]) -> Shape:
    if isinstance(shape, TupleShape):
        return TupleShape(tuple(_in_ranges(part, ranges) for part in shape.parts))
    for each in sizes_of(shape.extents):
        if each.name not in ranges:
            raise ArgumentError(f"no value is given for the size {each.name}")
    return shape.resized(in_ranges(each, ranges) for each in shape.extents)


def _instructions(module: Module) -> Iterator[Instruction]:
    return (op for each in module.computations for op in each.instructions)


def _exactly(values: Mapping[str, int]) -> dict[str, NamedSize]:
    return {name: NamedSize(name, *[_checked(name, values)] * 3) for name in values}


def _checked(name: str, values: Mapping[str, int]) -> int:
    if name not in values:
        raise ArgumentError(f"no value is given for the size {name}")
    value = values[name]
    if not (type(value) is int or isinstance(value, Integral)) or not 0 <= value <= MAX_SIZE:
        raise ArgumentError(f"the size {name} must be in [0, {MAX_SIZE}], but is {value!r}")
    return int(value)
