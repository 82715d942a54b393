"""Memory: buffers, their layouts, and what the user promises of their contents."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from inbounds.analysis.proofs.model.terms import ONE, ZERO, Term, all_of, select
from inbounds.indexing.errors import Span


class Space(Enum):
    GLOBAL = "global"
    SHARED = "shared"  # each block has its own
    LOCAL = "local"  # each thread has its own


@dataclass(frozen=True, slots=True)
class Promise:
    """What a buffer's elements are when the kernel starts. It is used only if the kernel writes none."""

    description: str  # claims that rest on it list this
    low: Term | None = None
    high: Term | None = None
    is_sorted: bool = False  # no element is less than one at a lower address
    is_distinct: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """An array, whose terms mention only parameters. Accesses must lie from its first element to its last.

    Buffers overlap only if they name one `storage`. Dynamic shared memory is one buffer of bytes.
    """

    name: str
    shape: tuple[Term, ...]
    element_bytes: int = 1
    space: Space = Space.GLOBAL
    strides: tuple[Term, ...] | None = None  # in elements, and not negative; None is dense and row-major
    alignment: int = 256  # its address is a multiple of this
    is_filled: bool = False  # the claim of coverage: every element is written
    is_read_only: bool = False  # a write is a fault of bounds
    promise: Promise | None = None
    storage: str | None = None
    start: Term = ZERO  # bytes from the start of the storage
    span: Span | None = None
    filled_if: tuple[str, ...] = ()  # what the claim of coverage assumes

    @property
    def memory(self) -> object:
        """Equal for buffers that may overlap."""
        return self if self.storage is None else self.storage

    @property
    def length(self) -> Term:
        """The elements from the first to the last, gaps included."""
        if self.strides is None:
            count = ONE
            for extent in self.shape:
                count *= extent
            return count
        last = self.position([extent - 1 for extent in self.shape])
        return select(all_of(*[extent >= 1 for extent in self.shape]), last + 1, 0)

    def position(self, coordinates: Sequence[Term]) -> Term:
        """How many elements lie between the first and the one at these coordinates."""
        total = ZERO
        for axis, coordinate in enumerate(coordinates):
            if self.strides is None:
                total = total * self.shape[axis] + coordinate
            else:
                total += coordinate * self.strides[axis]
        return total
