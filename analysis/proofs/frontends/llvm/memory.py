"""Loads, stores and copies. In global and shared memory they are accesses; in locals, changes of state."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from inbounds.analysis.llvm import types
from inbounds.analysis.proofs.frontends.llvm import cells, integers
from inbounds.analysis.proofs.frontends.llvm.draft import Draft, member_types
from inbounds.analysis.proofs.frontends.llvm.pointers import LOCAL_ALIGNMENT, Pointers
from inbounds.analysis.proofs.frontends.llvm.values import (
    Aggregate,
    Aim,
    Cell,
    Cells,
    Local,
    Memory,
    NotModelled,
    Null,
    Pointer,
    State,
    Undeclared,
    Unknown,
    Value,
    Word,
    aggregate,
)
from inbounds.analysis.proofs.model.buffers import Buffer, Space
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.statements import Access, Effect, Part, Require, Unmodelled
from inbounds.analysis.proofs.model.terms import TRUE, all_of, constant, equal, negation

MOST_PLACES = 64  # that a variable index may choose among in a local, if its value is to be followed
MOST_FOLLOWED_BYTES = 1024  # of a copy or a fill whose values are followed

Layout = Sequence[tuple[int, int]]  # the offset and the size of each scalar that is moved


class Memories:
    """All memory, as the thread sees it at the point that is being translated."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.pointers = Pointers(draft)
        self.state: State = {}

    # Typed values

    def load(self, pointer: Pointer, type: types.Type, alignment: int, effect: Effect = Effect.READ) -> Value:
        layout = [(offset, scalar.bytes) for offset, scalar in _scalars(type)]
        found = self.read(pointer, type.bytes, layout, alignment, effect)
        return self.typed(found, type)

    def store(
        self, pointer: Pointer, value: Value, type: types.Type, alignment: int, effect: Effect = Effect.WRITE
    ) -> None:
        self.write(pointer, type.bytes, self.untyped(value, type), alignment, effect)

    def typed(self, found: Cells, type: types.Type, offset: int = 0) -> Value:
        """The value of this type that these bytes hold."""
        if not isinstance(type, types.Scalar):
            member_types(type)
            return Aggregate(tuple(self.typed(found, each, offset + at) for at, each in types.members(type)))
        if type.kind == "void":
            raise NotModelled("a load of no bytes")
        value = cells.read(self.pointers, found, offset, type.bytes)
        if type.kind == "pointer":
            return value  # a word stays one until it is used, since a union may be copied as a pointer
        value = self.pointers.as_word(value)
        return value if value.bits == type.bits else integers.resized(self.draft, value, type.bits)

    def untyped(self, value: Value, type: types.Type, offset: int = 0) -> Cells:
        if isinstance(type, types.Scalar):
            if isinstance(value, Word) and value.bits % 8:
                value = Word(self.draft.unsigned(value), 8 * type.bytes)
            return {offset: Cell(type.bytes, value)}
        found: Cells = {}
        for (at, each), member in zip(types.members(type), aggregate(value), strict=False):
            found |= self.untyped(member, each, offset + at)
        return found

    # Bytes

    def copy(self, target: Pointer, source: Pointer, size: int, alignments: tuple[int, int]) -> None:
        (aim, *others) = source.aims
        if isinstance(aim.region, Local) and not others and self._is_inside(aim, size):
            found = cells.window(self.pointers, self._cells(aim.region), aim.offset.label, size)
        else:
            unit = min(
                aim.region.word.bytes if isinstance(aim.region, Memory) else self._unit(aim), size & -size
            )
            layout = [(start, unit) for start in range(0, size, unit)] if size <= MOST_FOLLOWED_BYTES else []
            found = self.read(source, size, layout, alignments[1], Effect.READ)
        self.write(target, size, found, alignments[0])

    def fill(self, target: Pointer, byte: Word, size: int, alignment: int) -> None:
        unit = min(4, size & -size)
        cell = Cell(unit, Word(self.draft.unsigned(byte) * int.from_bytes(b"\1" * unit), 8 * unit))
        found = dict.fromkeys(range(0, size, unit), cell) if size <= MOST_FOLLOWED_BYTES else {}
        self.write(target, size, found, alignment)

    def write(
        self, pointer: Pointer, size: int, found: Cells, alignment: int, effect: Effect = Effect.WRITE
    ) -> None:
        for aim in pointer.aims:
            if isinstance(aim.region, Local):
                self._write_local(aim, aim.region, size, found, alignment)
            elif isinstance(aim.region, Memory):
                kept = {at: cell.value for at, cell in found.items() if isinstance(cell.value, Word)}
                parts = [self._part(value, aim.region, at) for at, value in kept.items()]
                self._access(aim, aim.region.buffer, effect, size, alignment, parts)
            else:
                self._touch_nothing(aim)

    def update(
        self, pointer: Pointer, type: types.Type, alignment: int, effect: Effect = Effect.ATOMIC_UPDATE
    ) -> Value:
        """An atomic operation. It gives the old value."""
        self.write(pointer, type.bytes, {}, alignment, effect)
        return self.draft.anything(type, "the result of an atomic operation")

    def forget(self, values: Sequence[Value]) -> None:
        """Something that we do not follow may have written any local that these values lead to."""
        waiting = list(values)
        while waiting:
            value = waiting.pop()
            if isinstance(value, Aggregate):
                waiting += value.members
                continue
            for region in [value.origin] if isinstance(value, Word) else [aim.region for aim in value.aims]:
                if isinstance(region, Local):
                    waiting += [cell.value for cell in self.state.get(region, {}).values()]
                    self.state[region] = {}

    def read(self, pointer: Pointer, size: int, layout: Layout, alignment: int, effect: Effect) -> Cells:
        results: list[list[Value]] = []
        for aim in pointer.aims:
            if isinstance(aim.region, Local):
                results.append(self._read_local(aim, aim.region, size, layout, alignment))
            elif isinstance(aim.region, Memory):
                results.append(self._read_memory(aim, aim.region, size, layout, alignment, effect))
            else:
                self._touch_nothing(aim)
                results.append(
                    [self.draft.havoc(8 * bytes, "a load that is not modelled") for _, bytes in layout]
                )
        values = results[-1]
        for aim, result in zip(pointer.aims[:-1], results, strict=False):
            values = [self.pointers.chosen(aim.when, *pair) for pair in zip(result, values, strict=True)]
        return {at: Cell(bytes, value) for (at, bytes), value in zip(layout, values, strict=True)}

    def _touch_nothing(self, aim: Aim) -> None:
        draft = self.draft
        if isinstance(aim.region, Undeclared):
            raise draft.host.missing_extent(aim.region.argument)
        if isinstance(aim.region, Null):
            subject, failure = "an access through a pointer that may be null", "the pointer is null"
            draft.emit(Require("bounds", negation(aim.when), subject, failure, span=draft.locate()))
        elif isinstance(aim.region, Unknown):
            with draft.only_if(aim.when):
                draft.emit(Unmodelled(f"an access through {aim.region.what}", span=draft.locate()))

    # Global and shared memory

    def _read_memory(
        self, aim: Aim, memory: Memory, size: int, layout: Layout, alignment: int, effect: Effect
    ) -> list[Value]:
        parts = []
        for at, bytes in layout:
            type = IntType(8 * bytes, memory.word.is_signed)
            parts.append(Part(self.draft.variable(memory.buffer.name, type.low, type.high), type, at))
        self._access(aim, memory.buffer, effect, size, alignment, parts)
        return [Word(part.value, part.type.bits) for part in parts]

    def _part(self, value: Word, memory: Memory, at: int) -> Part:
        type = IntType(value.bits, memory.word.is_signed)
        return Part(self.draft.number(value, type), type, at)

    def _access(
        self, aim: Aim, buffer: Buffer, effect: Effect, size: int, alignment: int, parts: Sequence[Part] = ()
    ) -> None:
        draft, span = self.draft, self.draft.locate()
        # If the kernel takes the address, it may have found it better aligned than the contract promises.
        if alignment > buffer.alignment and aim.region in self.pointers.addresses:
            is_aligned = equal((self.pointers.start(aim.region) + aim.offset) % alignment, 0)
            subject = f"the {effect} of {buffer.name} is aligned to {alignment} bytes"
            with draft.only_if(aim.when):
                draft.emit(Require("alignment", is_aligned, subject, "the address is misaligned", span=span))
            alignment = 1
        draft.emit(Access(buffer, effect, aim.offset, size, aim.when, (), tuple(parts), alignment, span=span))

    # Locals

    def _cells(self, local: Local) -> Cells:
        return local.constants or self.state.get(local, {})

    def _unit(self, aim: Aim) -> int:
        """The size of the scalars that a local holds."""
        known = self._cells(aim.region) if isinstance(aim.region, Local) else {}
        return min((cell.bytes & -cell.bytes for cell in known.values()), default=4)

    @staticmethod
    def _is_inside(aim: Aim, size: int) -> bool:
        offset = aim.offset.value
        return isinstance(aim.region, Local) and offset is not None and 0 <= offset <= aim.region.bytes - size

    def _places(self, aim: Aim, local: Local, effect: Effect, size: int, alignment: int) -> range | None:
        """Claims that a variable index is in bounds. Gives its possible offsets, unless they are many."""
        local.buffer = local.buffer or _buffer_of(local)
        natural = min(size & -size, LOCAL_ALIGNMENT)
        self._access(aim, local.buffer, effect, size, min(alignment, natural))
        step = self.draft.known_bits.granule(aim.offset, natural)
        return range(0, local.bytes - size + 1, step) if local.bytes <= step * MOST_PLACES else None

    def _read_local(self, aim: Aim, local: Local, size: int, layout: Layout, alignment: int) -> list[Value]:
        def at(place: int, known: Cells) -> list[Value]:
            return [cells.read(self.pointers, known, place + start, bytes) for start, bytes in layout]

        known = self._cells(local)
        if self._is_inside(aim, size):
            return at(aim.offset.label, known)
        places = self._places(aim, local, Effect.READ, size, alignment)
        if not places or not known:
            return at(0, {})
        values = at(places[-1], known)
        for place in places[:-1]:
            pairs = zip(at(place, known), values, strict=True)
            values = [self.pointers.chosen(equal(aim.offset, place), *pair) for pair in pairs]
        return values

    def _write_local(self, aim: Aim, local: Local, size: int, found: Cells, alignment: int) -> None:
        known = self._cells(local)
        if self._is_inside(aim, size) and local.constants is None:
            if aim.when is TRUE:
                self.state[local] = cells.written(self.pointers, known, aim.offset.label, size, found)
                return
            choices = [(aim.offset.label, aim.when)]
        elif places := self._places(aim, local, Effect.WRITE, size, alignment):
            choices = [(place, all_of(aim.when, equal(aim.offset, place))) for place in places]
        else:
            known, choices = {}, []
        for place, when in choices:
            mixed = {}
            for start, (bytes, new) in found.items():
                old = cells.read(self.pointers, known, place + start, bytes)
                mixed[start] = Cell(bytes, self.pointers.chosen(when, new, old))
            known = cells.written(self.pointers, known, place, size, mixed)
        self.state[local] = known


def _buffer_of(local: Local) -> Buffer:
    """In the elements of its declaration, if it is an array."""
    type = local.variable.type if local.variable else None
    element = math.gcd(type.inner.bytes, local.bytes) if type and type.kind == "array" else 1
    shape, is_table = (constant(local.bytes // max(1, element)),), local.constants is not None
    return Buffer(
        local.name, shape, max(1, element), Space.LOCAL, None, LOCAL_ALIGNMENT, is_read_only=is_table
    )


def _scalars(type: types.Type, offset: int = 0) -> Iterator[tuple[int, types.Scalar]]:
    if isinstance(type, types.Scalar):
        yield offset, type
        return
    member_types(type)  # which refuses a huge one
    if isinstance(type, types.Array) and type.is_vector and type.element == types.integer(1):
        raise NotModelled("a vector of bits in memory")
    for at, member in types.members(type):
        yield from _scalars(member, offset + at)
