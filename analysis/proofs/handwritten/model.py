"""What a kernel file says, once it is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from inbounds.analysis.proofs.access import Access, Obligation, Sizes
from inbounds.indexing.errors import Span
from inbounds.indexing.expr import Expr, ceildiv, maximum


class Buffer(NamedTuple):
    name: str
    shape: tuple[Expr, ...]
    is_shared: bool
    is_filled: bool


class Loop(NamedTuple):
    """`for (value = start; value < stop; value += step)`, whose turns are counted from 0."""

    name: str
    start: Expr
    stop: Expr
    step: Expr
    turn: Expr

    @property
    def value(self) -> Expr:
        return self.start + self.turn * self.step

    @property
    def turns(self) -> Expr:
        return maximum(ceildiv(self.stop - self.start, self.step), 0)


@dataclass(frozen=True, slots=True, eq=False)
class Touch:
    """A read, a write or an atomic."""

    action: str
    buffer: Buffer
    access: Access
    loops: tuple[Loop, ...]  # outermost first
    names: frozenset[str]  # all that it depends on


@dataclass(frozen=True, slots=True, eq=False)
class Barrier:
    loops: tuple[Loop, ...]
    span: Span


Step = Touch | Barrier


@dataclass(frozen=True, slots=True)
class Kernel:
    name: str | None
    sizes: Sizes
    required: tuple[str, ...]  # of the sizes, in the file's words
    launch: tuple[Obligation, ...]
    buffers: tuple[Buffer, ...]
    steps: tuple[Step, ...]
    names: Mapping[str, object]
