"""Operations, blocks and types. The parser knows no operation by name, so it reads those of any release."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Location(NamedTuple):
    file: str
    line: int
    column: int


@dataclass(frozen=True, slots=True)
class Type:
    """A scalar, or a tile of them.

    `element` is "i32", "f16", "ptr", "tensordesc" and so on. The last two have a `pointee`, which is a tile
    for a block pointer and a descriptor.
    """

    element: str
    shape: tuple[int, ...] = ()
    pointee: Type | None = None

    @property
    def is_integer(self) -> bool:
        return re.fullmatch(r"[su]?i\d+", self.element) is not None

    @property
    def is_float(self) -> bool:
        return re.match(r"b?f\d", self.element) is not None

    @property
    def bits(self) -> int:
        """Of one element. A pointer has 64."""
        digits = re.search(r"\d+", self.element)
        return int(digits[0]) if digits else 64

    @property
    def bytes(self) -> int:
        return -(-self.bits // 8)


class Value(NamedTuple):
    name: str
    type: Type


@dataclass(frozen=True, slots=True, eq=False)
class Operation:
    name: str
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attributes: Mapping[str, str]  # as they are printed; one without a value has the empty text
    regions: tuple[Region, ...] = ()
    successors: tuple[str, ...] = ()
    location: Location | None = None

    def integer(self, attribute: str) -> int:
        """Of `3 : i32`, `true` or `dense<3> : tensor<8xi32>`."""
        text = self.attributes[attribute].removeprefix("dense<").partition(":")[0].strip("> ")
        return int(text == "true") if text in ("true", "false") else int(text)

    def integers(self, attribute: str) -> tuple[int, ...]:
        """Of `array<i32: 1, 0>`. An attribute that is left out has none."""
        return tuple(map(int, re.findall(r"-?\d+", self.attributes.get(attribute, "").partition(":")[2])))

    def symbol(self, attribute: str) -> str:
        return self.attributes[attribute].removeprefix("@").strip('"')

    def walk(self) -> Iterator[Operation]:
        yield self
        for region in self.regions:
            for block in region:
                for operation in block.operations:
                    yield from operation.walk()


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    label: str
    arguments: tuple[Value, ...]
    operations: tuple[Operation, ...]


Region = tuple[Block, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Module:
    functions: Mapping[str, Operation]
    entry: Operation
