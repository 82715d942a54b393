"""What a user wrote, ready to be proved: an access to a buffer, and the arithmetic that computes it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from inbounds.analysis.proofs.domains import Footprint
from inbounds.indexing.bounds import is_finite
from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.errors import Span
from inbounds.indexing.expr import Expr, as_expr, variable
from inbounds.indexing.syntax import DIVISIONS, Node

INDEX_TYPES = {"s32": (-(2**31), 2**31 - 1), "u32": (0, 2**32 - 1), "s64": (-(2**63), 2**63 - 1)}

_PASSES_ON = frozenset({"number", "name", "min", "max"})  # these make no new value


class Obligation(NamedTuple):
    """The value of some text, which must stay within `ends` all over `domain`."""

    span: Span
    domain: Domain
    ends: Guard
    what: str  # the name of the range, for messages

    @classmethod
    def fits(cls, span: Span, value: Expr, domain: Domain, index_type: str) -> Obligation:
        return cls(span, domain, Guard(value, *map(as_expr, INDEX_TYPES[index_type])), index_type)

    @property
    def is_plain(self) -> bool:
        """Whether intervals alone show that it holds."""
        limits = self.ends.limits
        return self.domain.known_empty or bool(limits and self.domain.bounds(self.ends.expr).within(limits))


@dataclass(frozen=True, slots=True)
class Sizes:
    """What a claim is about all values of."""

    names: tuple[str, ...]
    domain: Domain

    @property
    def floors(self) -> dict[str, int]:
        lows = {name: self.domain.bounds(variable(name)).low for name in self.names}
        return {name: low if is_finite(low) else 1 for name, low in lows.items()}

    @property
    def described(self) -> dict[str, str]:
        ranges = self.domain.ranges
        return {
            name: f"in [{ranges[name].low}, {ranges[name].high}]" if name in ranges else ">= 1"
            for name in self.names
        }


@dataclass(frozen=True, slots=True)
class Access:
    """The elements of one buffer that the points of a footprint touch."""

    subject: str
    footprint: Footprint
    index: tuple[Span, ...]  # the text of each coordinate
    shape: tuple[Expr, ...]  # empty if no claim needs it

    @property
    def bounds(self) -> list[Obligation]:
        axes = enumerate(zip(self.index, self.footprint.place, self.shape, strict=False))
        return [
            Obligation(span, self.footprint.domain, Guard.of(value, 0, extent - 1), f"axis {axis}")
            for axis, (span, value, extent) in axes
        ]


def operations(roots: Iterable[Node], domain: Domain, index_type: str) -> Iterator[Obligation]:
    """Each operation as it is written, operands first. A negative literal is a number like any other."""
    for root in roots:
        for node in root.walk():
            is_literal = node.operator == "neg" and node.operands[0].operator == "number"
            if node.operator not in _PASSES_ON and not is_literal:
                yield Obligation.fits(node.span, node.value, domain, index_type)


def guard_operations(
    box: Domain, guards: Mapping[tuple[Node, ...], Guard], index_type: str
) -> Iterator[Obligation]:
    """A guard is computed on the whole box, unless it divides by what only an earlier one keeps from zero."""
    for position, roots in enumerate(guards):
        divisors = [
            node.operands[1].value for root in roots for node in root.walk() if node.operator in DIVISIONS
        ]
        is_total = all(box.is_nonnegative(each - 1) or box.is_nonnegative(-each - 1) for each in divisors)
        earlier = [*box.guards, *islice(guards.values(), position)]
        yield from operations(roots, box if is_total else Domain(box.ranges, earlier), index_type)
