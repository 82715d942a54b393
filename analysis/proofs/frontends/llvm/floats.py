"""Floats are their bits. Arithmetic on them is not modelled, but comparisons and small whole numbers are."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable

from inbounds.analysis.proofs.frontends.llvm.draft import Draft
from inbounds.analysis.proofs.frontends.llvm.integers import ORDERS
from inbounds.analysis.proofs.frontends.llvm.values import NotModelled, Word
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.terms import (
    FALSE,
    TRUE,
    Term,
    all_of,
    any_of,
    constant,
    negation,
    select,
    within,
)

ARITHMETIC = "a result of floating-point arithmetic"
_FORMATS = {32: "f", 64: "d"}  # half and bfloat have one width, and are not told apart
_PRECISION = {32: 24, 64: 53}


def literal(draft: Draft, value: float, bits: int) -> Word:
    try:
        return Word(constant(int.from_bytes(struct.pack(f">{_FORMATS[bits]}", value), signed=True)), bits)
    except (KeyError, OverflowError):
        return draft.havoc(bits, ARITHMETIC, ())


def negated(value: Word) -> Word:
    return Word(value.term + (1 << value.bits - 1), value.bits)


def magnitude(value: Word) -> Word:
    return Word(value.term % (1 << value.bits - 1), value.bits)


def compared(draft: Draft, predicate: str, left: Word, right: Word) -> Term:
    """Floats are ordered as their signs and magnitudes are. A NaN's magnitude is above infinity's."""
    if predicate in ("true", "false"):
        return TRUE if predicate == "true" else FALSE
    if left.bits not in _FORMATS:
        return draft.havoc(1, ARITHMETIC, (left.term, right.term)).term
    infinity = literal(draft, math.inf, left.bits).term
    x, y = (
        select(bits >= 0, bits, IntType(left.bits).low - bits) for bits in map(draft.signed, (left, right))
    )
    is_ordered = all_of(within(x, -infinity, infinity), within(y, -infinity, infinity))
    if predicate in ("ord", "uno"):
        return is_ordered if predicate == "ord" else negation(is_ordered)
    if predicate[1:] not in ORDERS:
        raise NotModelled(f"the comparison {predicate}")
    holds = ORDERS[predicate[1:]](x, y)
    return all_of(is_ordered, holds) if predicate.startswith("o") else any_of(negation(is_ordered), holds)


def from_integer(draft: Draft, number: Term, bits: int) -> Word:
    if number.value is not None and abs(number.value) <= 1 << _PRECISION.get(bits, 0):
        return literal(draft, float(number.value), bits)
    result = draft.havoc(bits, ARITHMETIC, (number,))
    draft.rounded[result.term] = number
    return result


def to_integer(draft: Draft, value: Word, type: IntType) -> Word:
    result = draft.havoc(type.bits, "a float that is converted to an integer", (value.term,))
    if (number := _rounded_from(draft, value)) is None or type.bits == 1:
        return result
    limit = 1 << _PRECISION[value.bits]
    is_exact = within(number, max(-limit, type.low), min(limit, type.high))
    return Word(select(is_exact, number, result.term), type.bits)


def extreme(draft: Draft, choose: Callable[[Term, Term], Term], left: Word, right: Word) -> Word:
    """Rounding keeps order, so the lesser of two rounded integers is the lesser integer, rounded."""
    x, y = _rounded_from(draft, left), _rounded_from(draft, right)
    if x is None or y is None:
        return draft.havoc(left.bits, ARITHMETIC, (left.term, right.term))
    return from_integer(draft, choose(x, y), left.bits)


def _rounded_from(draft: Draft, value: Word) -> Term | None:
    if value.bits not in _FORMATS:
        return None
    if (bits := draft.unsigned(value).value) is None:
        return draft.rounded.get(value.term)
    (number,) = struct.unpack(f">{_FORMATS[value.bits]}", bits.to_bytes(value.bits // 8))
    return constant(int(number)) if number.is_integer() and (number or not bits) else None  # -0.0 is not 0's
