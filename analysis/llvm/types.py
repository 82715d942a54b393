"""LLVM's types, and how they lie in the memory of a 64-bit NVIDIA GPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

POINTER_BITS = 64


@dataclass(frozen=True)
class Scalar:
    kind: Literal["integer", "float", "pointer", "void"]  # a label or metadata is void: it has no bits
    bits: int

    @cached_property
    def bytes(self) -> int:
        return (self.bits + 7) // 8

    @cached_property
    def alignment(self) -> int:
        return _power_of_two_above(self.bytes)

    @cached_property
    def stride(self) -> int:
        return _rounded_up(self.bytes, self.alignment)


@dataclass(frozen=True)
class Array:
    """An array, or a vector, which is aligned to its whole size."""

    element: Type
    count: int
    is_vector: bool = False

    @cached_property
    def bytes(self) -> int:
        return self.count * self.element.stride

    @cached_property
    def alignment(self) -> int:
        return _power_of_two_above(self.bytes) if self.is_vector else self.element.alignment

    @cached_property
    def stride(self) -> int:
        return _rounded_up(self.bytes, self.alignment)


@dataclass(frozen=True)
class Struct:
    fields: tuple[Type, ...]
    packed: bool = False

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        offsets, end = [], 0
        for field in self.fields:
            offsets.append(end if self.packed else _rounded_up(end, field.alignment))
            end = offsets[-1] + field.stride
        return tuple(offsets)

    @cached_property
    def alignment(self) -> int:
        return 1 if self.packed else max((field.alignment for field in self.fields), default=1)

    @cached_property
    def bytes(self) -> int:
        return _rounded_up(self.offsets[-1] + self.fields[-1].stride, self.alignment) if self.fields else 0

    @property
    def stride(self) -> int:
        return self.bytes


Type = Scalar | Array | Struct

VOID = Scalar("void", 0)
POINTER = Scalar("pointer", POINTER_BITS)


def integer(bits: int) -> Scalar:
    return Scalar("integer", bits)


def members(aggregate: Array | Struct) -> Iterator[tuple[int, Type]]:
    """The offset and type of each direct member."""
    if isinstance(aggregate, Struct):
        return zip(aggregate.offsets, aggregate.fields, strict=True)
    return ((index * aggregate.element.stride, aggregate.element) for index in range(aggregate.count))


def innermost(type: Type) -> Type:
    """What an array of any rank is an array of."""
    while isinstance(type, Array):
        type = type.element
    return type


def _power_of_two_above(size: int) -> int:
    return 1 << max(0, size - 1).bit_length()


def _rounded_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment
