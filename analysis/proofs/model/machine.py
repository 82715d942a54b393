"""Machine arithmetic, built from terms. A machine integer is the number that it stands for in its type."""

from __future__ import annotations

from dataclasses import dataclass

from inbounds.analysis.proofs.model.terms import (
    Op,
    Term,
    TermLike,
    as_number,
    build,
    power_of_two,
    select,
)
from inbounds.indexing.errors import Span


@dataclass(frozen=True, slots=True)
class IntType:
    bits: int
    is_signed: bool = True

    @property
    def low(self) -> int:
        return -(1 << self.bits - 1) if self.is_signed else 0

    @property
    def high(self) -> int:
        return self.low + (1 << self.bits) - 1

    @property
    def bytes(self) -> int:
        return -(-self.bits // 8)

    def __str__(self) -> str:
        return f"{'s' if self.is_signed else 'u'}{self.bits}"


S32, U32, S64, U64 = IntType(32), IntType(32, False), IntType(64), IntType(64, False)


@dataclass(frozen=True, slots=True)
class Site:
    """An operation in the source that can overflow."""

    what: str  # the name of the range that it must stay in, such as "s32" or "a divisor"
    span: Span | None = None
    note: object = None  # the front end's own, and hashable: for instance, what a fix would cast


def checked(value: TermLike, subject: TermLike, low: TermLike, high: TermLike, site: Site) -> Term:
    """`value`, with the claim of overflow that `subject` lies in [`low`, `high`].

    The claim counts only where the value reaches an address, a predicate, a branch, the ends of a loop, or a
    `Use`. It follows variables and loops, the arm that a `select` takes, an access's predicate, shuffles,
    and shared and local memory.
    """
    value, subject, low, high = map(as_number, (value, subject, low, high))
    if subject.op is low.op is high.op is Op.CONSTANT and low.label <= subject.label <= high.label:
        return value
    return build(Op.CHECKED, value, subject, low, high, label=site)


def exact(value: TermLike, type: IntType, span: Span | None = None, note: object = None) -> Term:
    """A result that is claimed to fit its type: signed arithmetic in C, and all of Triton's."""
    return checked(value, value, type.low, type.high, Site(str(type), span, note))


def wrap(value: TermLike, type: IntType) -> Term:
    """A result that wraps, which is no fault: unsigned arithmetic and conversions in C."""
    value = as_number(value)
    if value.op is Op.WRAP:
        inner, low, high = value.operands
        if type.low <= low.label and high.label <= type.high:
            return value
        if (high.label - low.label + 1) % (1 << type.bits) == 0:
            value = inner
    return build(Op.WRAP, value, type.low, type.high)


def nonzero(divisor: TermLike, span: Span | None = None) -> Term:
    """A divisor, with the claim of overflow that it is not 0."""
    divisor = as_number(divisor)
    return checked(divisor, select(divisor, 1, 0), 1, 1, Site("a divisor", span))


def truncating_divide(dividend: TermLike, divisor: TermLike) -> Term:
    """C's `/`. Pass the divisor through `nonzero`, and the result through `exact`, for the least over -1."""
    x, y = as_number(dividend), as_number(divisor)
    return select(y >= 0, select(x >= 0, x // y, -(-x // y)), select(x >= 0, -(x // -y), -x // -y))


def truncating_remainder(dividend: TermLike, divisor: TermLike) -> Term:
    """C's `%`, which takes the dividend's sign."""
    x, y = as_number(dividend), as_number(divisor)
    magnitude = select(y >= 0, y, -y)
    return select(x >= 0, x % magnitude, -(-x % magnitude))


def shift_left(value: TermLike, count: TermLike, type: IntType, span: Span | None = None) -> Term:
    """With the claim that `count` is less than the width. Pass the result through `exact` or `wrap`."""
    return as_number(value) * _shift_factor(count, type, span)


def shift_right(value: TermLike, count: TermLike, type: IntType, span: Span | None = None) -> Term:
    """It keeps the sign. For a logical shift, `wrap` the value to an unsigned type first."""
    return as_number(value) // _shift_factor(count, type, span)


def _shift_factor(count: TermLike, type: IntType, span: Span | None) -> Term:
    return power_of_two(checked(count, count, 0, type.bits - 1, Site("a shift's count", span)))
