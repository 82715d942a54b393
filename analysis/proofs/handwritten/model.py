"""What a kernel file says, once it is read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from inbounds.analysis.proofs.access import Access, Obligation, Sizes
from inbounds.indexing.expr import Expr

AXES = "xyz"
BLOCK_NAMES = tuple(f"block_{axis}" for axis in AXES)
THREAD_NAMES = tuple(f"thread_{axis}" for axis in AXES)


class Buffer(NamedTuple):
    name: str
    shape: tuple[Expr, ...]
    is_shared: bool
    is_filled: bool


@dataclass(frozen=True, slots=True, eq=False)
class Loaded:
    """A variable whose value is read from memory."""

    name: str
    buffer: Buffer
    address: tuple[Expr, ...]
    is_distinct: bool  # no two elements hold one value
    assumptions: tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Touch:
    """A read, a write or an atomic."""

    action: str
    buffer: Buffer
    access: Access
    phase: Expr  # how many barriers its block has passed
    loads: tuple[Loaded, ...]  # those that decide whether, when or where it happens
    values: Mapping[str, Expr]  # of the names in scope


@dataclass(frozen=True, slots=True)
class Kernel:
    name: str | None
    sizes: Sizes
    required: tuple[str, ...]  # of the sizes, in the file's words
    launch: tuple[Obligation, ...]
    blocks: tuple[Expr, ...]  # a block's coordinates, and below a thread's in it
    threads: tuple[Expr, ...]
    buffers: tuple[Buffer, ...]
    touches: tuple[Touch, ...]
    arithmetic: tuple[Obligation, ...]
    loads: tuple[Loaded, ...]
