"""Pointers as numbers: conversions, comparisons and choices."""

from __future__ import annotations

from inbounds.analysis.llvm.types import POINTER_BITS
from inbounds.analysis.proofs.frontends.llvm import integers
from inbounds.analysis.proofs.frontends.llvm.draft import Draft
from inbounds.analysis.proofs.frontends.llvm.values import (
    NULL,
    Aggregate,
    Aim,
    Local,
    Memory,
    Null,
    Pointer,
    Region,
    Undeclared,
    Unknown,
    Value,
    Word,
    aggregate,
    word,
)
from inbounds.analysis.proofs.model.buffers import Space
from inbounds.analysis.proofs.model.kernel import Precondition
from inbounds.analysis.proofs.model.terms import (
    FALSE,
    TRUE,
    ZERO,
    Term,
    all_of,
    any_of,
    as_condition,
    equal,
    negation,
    select,
)

LOCAL_ALIGNMENT = 16  # locals live in registers where they can, so the compiler is free to align them
_HIGHEST_ADDRESS = {Space.GLOBAL: 1 << 57, Space.SHARED: 1 << 24, Space.LOCAL: 1 << 24}


class Pointers:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.addresses: dict[Region, Term] = {}  # a parameter for each region whose address the kernel takes

    def start(self, region: Region) -> Term:
        host = self.draft.host
        if isinstance(region, Undeclared):
            raise host.missing_extent(region.argument)
        if isinstance(region, Null):
            return ZERO
        if isinstance(region, Unknown):
            return self.draft.havoc(POINTER_BITS, region.what).term
        if region not in self.addresses:
            if isinstance(region, Local):
                name, space, alignment = region.name, Space.LOCAL, LOCAL_ALIGNMENT
            else:
                name, space, alignment = region.buffer.name, region.buffer.space, region.buffer.alignment
            self.addresses[region] = host.new_parameter(f"{name}.address", alignment, _HIGHEST_ADDRESS[space])
            host.preconditions.append(Precondition(equal(self.addresses[region] % alignment, 0)))
        return self.addresses[region]

    def as_word(self, value: Value) -> Word:
        if not isinstance(value, Pointer):
            return word(value)
        *others, last = value.aims
        address = self.start(last.region) + last.offset
        for aim in others:
            address = select(aim.when, self.start(aim.region) + aim.offset, address)
        regions = [aim.region for aim in value.aims if isinstance(aim.region, Local | Memory)]
        return Word(address, POINTER_BITS, regions[0] if len(regions) == 1 else None)

    def as_pointer(self, value: Value) -> Pointer:
        """An address of 32 bits is one of shared memory, as assembly takes them."""
        if isinstance(value, Pointer):
            return value
        term, bits, origin = word(value)
        if origin:
            return Pointer.to(origin, self.draft.signed(Word(term - self.start(origin), bits)))
        return Pointer.to(
            NULL if term is ZERO else Unknown("a pointer that is loaded from memory, or made from an integer")
        )

    def compared(self, predicate: str, left: Pointer, right: Pointer) -> Term:
        return any_of(
            *[all_of(a.when, b.when, self._compared(predicate, a, b)) for a in left.aims for b in right.aims]
        )

    def _compared(self, predicate: str, a: Aim, b: Aim) -> Term:
        are_known = all(isinstance(aim.region, Local | Memory | Null) for aim in (a, b))
        if are_known and a.region is b.region and a.region is not NULL and predicate[-2:] in integers.ORDERS:
            return integers.ORDERS[predicate[-2:]](a.offset, b.offset)
        is_other_object = a.region is not b.region and all(
            aim.offset is ZERO for aim in (a, b) if aim.region is NULL
        )
        if are_known and is_other_object and predicate in ("eq", "ne"):
            return FALSE if predicate == "eq" else TRUE
        x, y = (Word(self.start(aim.region) + aim.offset, POINTER_BITS) for aim in (a, b))
        return integers.compared(self.draft, predicate, x, y)

    def chosen(self, condition: Term, then: Value, otherwise: Value) -> Value:
        if condition is TRUE or condition is FALSE or then == otherwise:
            return otherwise if condition is FALSE else then
        if isinstance(then, Aggregate):
            pairs = zip(then.members, aggregate(otherwise), strict=False)
            return Aggregate(tuple(self.chosen(condition, *pair) for pair in pairs))
        if isinstance(then, Word) and isinstance(otherwise, Word):
            term = select(condition, then.term, otherwise.term)
            origin = then.origin if then.origin is otherwise.origin else None
            return Word(as_condition(term) if then.bits == 1 else term, then.bits, origin)
        first, second = (
            {aim.region: aim for aim in self.as_pointer(each).aims} for each in (then, otherwise)
        )
        aims = []
        for region in first | second:
            a, b = first.get(region), second.get(region)
            when = any_of(
                all_of(condition, a.when if a else FALSE), all_of(negation(condition), b.when if b else FALSE)
            )
            offsets = [aim.offset for aim in (a, b) if aim]
            aims.append(Aim(region, select(condition, offsets[0], offsets[-1]), when))
        return Pointer(tuple(aims)) if len(aims) > 1 else Pointer.to(aims[0].region, aims[0].offset)
