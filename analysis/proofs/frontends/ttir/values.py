"""What a value of TTIR stands for. The terms of a tile mention the lanes of its shape."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple, Self

from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.machine import IntType, wrap
from inbounds.analysis.proofs.model.statements import Access, Lane
from inbounds.analysis.proofs.model.terms import (
    FALSE,
    ZERO,
    Term,
    as_number,
    constant,
    select,
    variable,
)
from inbounds.indexing.errors import Span

ORIGINS = "origins"  # the file of a location whose line is a place in the list of origins


class Origin(NamedTuple):
    """What the Python source says of an operation, and TTIR does not."""

    span: Span | None = None  # None inside Triton's own functions
    is_expression: bool = True  # or else the operation belongs to a statement, such as an assignment
    unsigned_bits: int = 0  # the width of the expression's type, if that is unsigned
    operand: Span | None = None  # the part whose cast to 64 bits would widen the operation


def positions(shape: tuple[int, ...]) -> tuple[Term, ...]:
    """The lane of each axis. Equal tiles have the same ones, and a broadcast changes no term."""
    return tuple(
        ZERO if extent == 1 else variable(f"lane{axis}_of_{extent}") for axis, extent in enumerate(shape)
    )


@lru_cache(maxsize=1024)
def lanes(shape: tuple[int, ...]) -> tuple[Lane, ...]:
    pairs = zip(positions(shape), shape, strict=True)
    return tuple(Lane(lane, constant(extent)) for lane, extent in pairs if extent > 1)


@dataclass(frozen=True, slots=True, kw_only=True)
class Value:
    """By itself, data that is not modelled, such as a float."""

    is_free: bool = False  # it comes from loaded floats, so a witness may choose it
    # The loads that it depends on: in its own lane only, and through an operation that mixes lanes.
    reads: frozenset[Access] = field(default=frozenset(), compare=False)
    follows: frozenset[Access] = field(default=frozenset(), compare=False)

    def mapped(self, change: Callable[[Term], Term]) -> Self:
        """With each of its terms changed, in a fixed order."""
        return self

    @property
    def terms(self) -> list[Term]:
        found: list[Term] = []

        def note(term: Term) -> Term:
            found.append(term)
            return term

        self.mapped(note)
        return found


@dataclass(frozen=True, slots=True)
class Integer(Value):
    """TTIR's integers have no sign, so this says which reading `term` is. For one bit it is a condition.

    Triton passes an argument in 64 bits once its value needs them, and compiles the kernel again. `is_wide`
    is the condition on the sizes under which this value, of 32 bits here, has 64 in that kernel.
    """

    term: Term
    is_signed: bool = True
    is_wide: Term = FALSE
    is_constexpr: bool = False  # Python computes it, exactly, when the kernel is compiled

    def mapped(self, change: Callable[[Term], Term]) -> Self:
        return replace(self, term=change(self.term))

    def read_as(self, kind: IntType) -> Term:
        if kind.bits == 1:
            return -as_number(self.term) if kind.is_signed else as_number(self.term)
        if kind.is_signed == self.is_signed:
            return self.term
        return select(self.is_wide, wrap(self.term, IntType(64, kind.is_signed)), wrap(self.term, kind))


@dataclass(frozen=True, slots=True)
class WholeFloat(Value):
    """A float that is known to be this small integer, as in `tl.log2(float(BLOCK))`."""

    number: int


@dataclass(frozen=True, slots=True)
class Pointer(Value):
    """`offset` bytes into the kernel's buffer number `choice`, which is one of `buffers`.

    Without `buffers`, it was made from an integer, and may point anywhere.
    """

    buffers: tuple[Buffer, ...] | None
    offset: Term = ZERO
    choice: Term = ZERO

    def mapped(self, change: Callable[[Term], Term]) -> Self:
        return replace(self, offset=change(self.offset), choice=change(self.choice))


@dataclass(frozen=True, slots=True)
class Window(Value):
    """A block pointer or a tensor descriptor: a block at `starts` of an array that the kernel describes."""

    base: Pointer
    shape: tuple[Term, ...]
    strides: tuple[Term, ...]
    starts: tuple[Term, ...] = ()

    def mapped(self, change: Callable[[Term], Term]) -> Self:
        base = self.base.mapped(change)
        shape, strides, starts = (
            tuple(map(change, each)) for each in (self.shape, self.strides, self.starts)
        )
        return replace(self, base=base, shape=shape, strides=strides, starts=starts)
