"""What a register or a local variable holds, and what a pointer can point into."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from inbounds.analysis.llvm.debug import SourceVariable
from inbounds.analysis.proofs.frontends.contract.signature import Argument
from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.terms import TRUE, ZERO, Term


class NotModelled(Exception):
    """Something whose effect on memory we do not know. The argument names it."""


@dataclass(eq=False)
class Local:
    """Memory whose contents the front end follows: a thread's variable, or a table of constants.

    A register that is used outside its own block is one too, so that paths merge it as they do variables.
    """

    name: str
    bytes: int
    variable: SourceVariable | None = None
    constants: Cells | None = field(default=None, repr=False)
    buffer: Buffer | None = None  # made once an index is no constant, for the claim of bounds


@dataclass(eq=False)
class Memory:
    """Global or shared memory. `word` is the type in which to load its contents, if nothing else says."""

    buffer: Buffer
    word: IntType


@dataclass(frozen=True)
class Unknown:
    """Memory that we know nothing of."""

    what: str


@dataclass(frozen=True)
class Undeclared:
    """What a struct's pointer points to, if the contract does not say. To use it is an error."""

    argument: Argument


@dataclass(frozen=True)
class Null:
    pass


Region = Local | Memory | Unknown | Undeclared | Null
NULL = Null()


class Word(NamedTuple):
    """An integer, or a float's bits. `term` equals it modulo 2**bits, and is a condition if `bits` is 1.

    A word that was computed from a pointer remembers the pointer's region, as its `origin`.
    """

    term: Term
    bits: int
    origin: Region | None = None


class Aim(NamedTuple):
    """Where a pointer points `when` a condition holds."""

    region: Region
    offset: Term = ZERO  # in bytes
    when: Term = TRUE


@dataclass(frozen=True, slots=True)
class Pointer:
    """Exactly one of its aims holds, and no two have one region."""

    aims: tuple[Aim, ...]

    @staticmethod
    def to(region: Region, offset: Term = ZERO) -> Pointer:
        return Pointer((Aim(region, offset),))

    def moved(self, distance: Term | int) -> Pointer:
        return Pointer(tuple([Aim(region, offset + distance, when) for region, offset, when in self.aims]))


@dataclass(frozen=True, slots=True)
class Aggregate:
    """A struct, an array or a vector."""

    members: tuple[Value, ...]


Value = Word | Pointer | Aggregate


class Cell(NamedTuple):
    bytes: int
    value: Value


# The cells of a local, by their offsets. They do not overlap, and a byte in none holds anything.
# A store makes a new dictionary, so that states can share the old one.
Cells = dict[int, Cell]
State = dict[Local, Cells]


def word(value: Value) -> Word:
    if not isinstance(value, Word):
        raise NotModelled("an operation on a value of an unexpected type")
    return value


def aggregate(value: Value) -> tuple[Value, ...]:
    if not isinstance(value, Aggregate):
        raise NotModelled("an operation on a value of an unexpected type")
    return value.members
