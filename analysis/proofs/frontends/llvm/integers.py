"""LLVM's integer instructions. Those marked `nsw` are C's signed ones, whose overflow is a fault."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping

from inbounds.analysis.proofs.frontends.llvm.draft import Draft
from inbounds.analysis.proofs.frontends.llvm.values import NotModelled, Word
from inbounds.analysis.proofs.model import machine
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.terms import (
    Term,
    all_of,
    any_of,
    as_condition,
    as_number,
    equal,
    negation,
    select,
)

_RING: Mapping[str, Callable[[Term, Term], Term]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
}
_BITWISE: Mapping[str, Callable[[Term, Term], Term]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
}
_LOGICAL: Mapping[str, Callable[[Term, Term], Term]] = {
    "and": all_of,
    "or": any_of,
    "xor": lambda x, y: select(y, negation(x), x),
}
ORDERS: Mapping[str, Callable[[Term, Term], Term]] = {
    "eq": equal,
    "ne": lambda x, y: negation(equal(x, y)),
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def binary(draft: Draft, opcode: str, left: Word, right: Word, is_signed: bool = False) -> Word:
    """`is_signed` says that a sum, a difference or a product must not overflow."""
    if left.bits == 1 and opcode in _LOGICAL:
        return Word(_LOGICAL[opcode](left.term, right.term), 1)
    origin = None
    if opcode in _RING and is_signed:
        term = _exact(draft, _RING[opcode](draft.integer(left, True), draft.integer(right, True)), left.bits)
    elif opcode in _RING:
        term = _RING[opcode](as_number(left.term), as_number(right.term))
    elif opcode == "xor" and right.term.value == -1:
        term = -1 - left.term
    elif opcode in _BITWISE and right.term.value == (-1 if opcode == "and" else 0):
        term = left.term
    elif opcode in _BITWISE:
        term = _BITWISE[opcode](left.term, right.term)
    elif opcode in ("shl", "lshr", "ashr"):
        term = _shift(draft, opcode, left, right, is_signed)
    else:
        term = _division(draft, opcode, left, right)
    if opcode in ("and", "lshr") and right.term.value is not None:
        term = draft.known_bits.folded(term, draft.integer_type(left.bits, is_signed).bits)
    if opcode in ("add", "sub", "and", "or", "xor") and not (left.origin and right.origin):
        origin = left.origin or right.origin
    return resized(draft, Word(term, left.bits, origin), left.bits)


def resized(draft: Draft, value: Word, bits: int) -> Word:
    """The low `bits` of a term. A constant is kept in its signed form, so that it cannot grow without end."""
    term = as_number(value.term)
    if bits == 1:
        return Word(as_condition(draft.ranges.wrap(term, IntType(1, is_signed=False))), 1)
    if term.value is not None:
        term = machine.wrap(term, IntType(bits))
    return Word(term, bits, value.origin)


def extended(draft: Draft, value: Word, bits: int, is_signed: bool) -> Word:
    return Word(draft.integer(value, is_signed), bits, value.origin)


def compared(draft: Draft, predicate: str, left: Word, right: Word) -> Term:
    if predicate[-2:] not in ORDERS:
        raise NotModelled(f"the comparison {predicate}")
    if predicate in ORDERS:  # either reading will do, so take the one that wraps fewer operands
        wraps = {
            is_signed: sum(
                each.term.value is None and not draft.ranges.fits(each.term, IntType(each.bits, is_signed))
                for each in (left, right)
            )
            for is_signed in (True, False)
        }
        is_signed = wraps[True] < wraps[False]
    else:
        is_signed = predicate.startswith("s")
    return ORDERS[predicate[-2:]](draft.integer(left, is_signed), draft.integer(right, is_signed))


def _exact(draft: Draft, term: Term, bits: int) -> Term:
    type = draft.integer_type(bits, is_signed=True)
    if term.value is not None and draft.ranges.fits(term, type):
        return term
    return machine.exact(term, type, draft.locate())


def _shift(draft: Draft, opcode: str, left: Word, right: Word, is_signed: bool) -> Term:
    type, count = IntType(left.bits), draft.signed(right)
    span = None if count.value is not None and 0 <= count.value < left.bits else draft.locate()
    if opcode != "shl":
        return machine.shift_right(draft.integer(left, opcode == "ashr"), count, type, span)
    if is_signed:
        return _exact(draft, machine.shift_left(draft.integer(left, True), count, type, span), left.bits)
    return machine.shift_left(left.term, count, type, span)


def _division(draft: Draft, opcode: str, left: Word, right: Word) -> Term:
    type, ranges = draft.integer_type(left.bits, opcode.startswith("s")), draft.ranges
    dividend, divisor = draft.integer(left, type.is_signed), draft.integer(right, type.is_signed)
    low, high = ranges.of(divisor)
    if low <= 0 <= high:
        divisor = machine.nonzero(divisor, draft.locate())
    if opcode.endswith("rem"):
        # C defines `%` only where it defines `/`.
        if low <= -1 <= high and ranges.of(dividend)[0] <= type.low:
            site = machine.Site(str(type), draft.locate())
            dividend = machine.checked(
                dividend, ranges.quotient(dividend, divisor), type.low, type.high, site
            )
        return ranges.remainder(dividend, divisor)
    quotient = ranges.quotient(dividend, divisor)
    return (
        _exact(draft, quotient, left.bits)
        if low <= -1 <= high and not ranges.fits(quotient, type)
        else quotient
    )
