"""`x & y`, in terms of arithmetic. The other bit operations follow from it."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Sequence
from typing import Self, TypeVar

from inbounds.analysis.proofs.model.terms import Term
from inbounds.indexing.bounds import INFINITY, UNBOUNDED, Bounds, is_finite
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import ZERO, Atom, Expr, minimum
from inbounds.indexing.interning import Interned

_MOST_SPELLED_BITS = 32
_ATOMS = Interned()
_Number = TypeVar("_Number", Term, Expr)


class BitAnd(Atom):
    """Of two expressions, neither of which is a number."""

    __slots__ = ()
    rank = 7

    def __new__(cls, x: Expr, y: Expr) -> Self:
        atom: Self = _ATOMS.find((x, y)) or _ATOMS.keep((x, y), cls._operation(x, y))
        atom.is_nonlinear = True
        return atom

    compute = staticmethod(operator.and_)
    build = staticmethod(lambda x, y: bit_and(x, y))

    def bounds_from(self, operands: Sequence[Bounds]) -> Bounds:
        highs = [high for low, high in operands if low >= 0]
        return Bounds(0, min(*highs, INFINITY)) if highs else UNBOUNDED

    def inequalities(self, domain: Domain) -> Iterator[Expr]:
        """It is at most an operand that is not negative, and `x | y` has no more bits than they have."""
        yield from (each - self.expr for each in self.operands if domain.bounds(each).low >= 0)
        x, y = self.operands
        if (either := _possible_bits(x, domain) | _possible_bits(y, domain)) >= 0:
            yield self.expr - x - y + either

    def spelled(self, domain: Domain) -> Expr | None:
        """Its value, a bit at a time, unless there are too many."""
        x, y = self.operands
        both = _possible_bits(x, domain) & _possible_bits(y, domain)
        if both < 0 or both.bit_count() > _MOST_SPELLED_BITS:
            return None
        weights = [1 << place for place in range(both.bit_length()) if both >> place & 1]
        return sum((minimum(x // weight % 2, y // weight % 2) * weight for weight in weights), ZERO)


def bit_and(x: Expr, y: Expr) -> Expr:
    if x.terms and y.terms:
        return x if x is y else BitAnd(x, y).expr
    return masked(x, y.constant) if x.terms else masked(y, x.constant)


def masked(x: _Number, mask: int) -> _Number:
    """`x & mask`, as a sum over the mask's runs of ones."""
    if mask < 0:
        return x - masked(x, ~mask)
    runs = [(1 << run.start(), 1 << len(run[0])) for run in re.finditer("1+", f"{mask:b}"[::-1])]
    return sum((x // weight % count * weight for weight, count in runs), x * 0)


def _possible_bits(x: Expr, domain: Domain) -> int:
    (low, high), step = domain.bounds(x), domain.known_factor(x)
    allowed: int = (1 << high.bit_length()) - 1 if low >= 0 and is_finite(high) else -1
    return allowed & -(step & -step)
