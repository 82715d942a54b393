"""Pointers, block pointers and tensor descriptors, and the accesses through them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inbounds.analysis.proofs.frontends.ttir.builder import Builder, NotModelled, Rule, Rules, integer, signed
from inbounds.analysis.proofs.frontends.ttir.values import Integer, Pointer, Value, Window, lanes, positions
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.statements import Access, Barrier, Effect, Part
from inbounds.analysis.proofs.model.terms import TRUE, ZERO, Term, all_of, as_condition, equal, select
from inbounds.analysis.ttir.ir import Operation, Type


def _pointer(value: Value) -> Pointer:
    if not isinstance(value, Pointer):
        raise NotModelled
    return value


def _window(value: Value) -> Window:
    if not isinstance(value, Window):
        raise NotModelled
    return value


def _pointee(operation: Operation) -> Type:
    """What the first operand points to."""
    if (pointee := operation.operands[0].type.pointee) is None:
        raise NotModelled
    return pointee


def _signed(operation: Operation, operands: list[Value], first: int) -> tuple[Term, ...]:
    return tuple(signed(operation, operands, place) for place in range(first, len(operands)))


def _add(_: Builder, operation: Operation, operands: list[Value]) -> Value:
    pointer = _pointer(operands[0])
    return replace(
        pointer, offset=pointer.offset + signed(operation, operands, 1) * _pointee(operation).bytes
    )


def _describe(_: Builder, operation: Operation, operands: list[Value]) -> Value:
    """The operands are the base, the shape, the strides and, for a block pointer, the starts."""
    numbers = _signed(operation, operands, 1)
    rank = len(numbers) // (3 if operation.name == "tt.make_tensor_ptr" else 2)
    return Window(_pointer(operands[0]), numbers[:rank], numbers[rank : 2 * rank], numbers[2 * rank :])


def _advance(_: Builder, operation: Operation, operands: list[Value]) -> Value:
    window, steps = _window(operands[0]), _signed(operation, operands, 1)
    return replace(
        window, starts=tuple(start + step for start, step in zip(window.starts, steps, strict=True))
    )


def _at(window: Window, index: Sequence[Term], checked: Sequence[int], width: int) -> tuple[Pointer, Term]:
    """The pointer to an element, and the mask. Only the `checked` axes have one."""
    offset = sum((at * stride for at, stride in zip(index, window.strides, strict=True)), ZERO)
    mask = all_of(*[all_of(index[axis] >= 0, index[axis] < window.shape[axis]) for axis in checked])
    return replace(window.base, offset=window.base.offset + offset * width), mask


def _in_block(starts: Sequence[Term], shape: tuple[int, ...]) -> list[Term]:
    return [start + lane for start, lane in zip(starts, positions(shape), strict=True)]


def _access(
    builder: Builder,
    operands: list[Value],
    effect: Effect,
    pointer: Pointer,
    mask: Term,
    type: Type,
    stored: Value | None = None,
    name: str = "loaded",
) -> Value:
    """Emits the access of a tile of `type`, and returns what it reads. Masked lanes hold anything."""
    if pointer.buffers is None:
        raise NotModelled("an access through a pointer that was made from an integer")
    is_unsigned = any(
        each in builder.unsigned and each.element_bytes == type.bytes for each in pointer.buffers
    )
    kind = IntType(8 * type.bytes, not is_unsigned)
    follows = tuple(frozenset().union(*[each.follows for each in operands]))
    accesses, result = [], None
    for buffer in pointer.buffers:
        is_chosen = (
            TRUE if len(pointer.buffers) == 1 else equal(pointer.choice, builder.buffers.index(buffer))
        )
        parts = []
        if effect.overwrites and isinstance(stored, Integer):
            parts = [Part(stored.read_as(replace(kind, bits=type.bits)), kind)]
        elif not effect.overwrites and type.is_integer:
            parts = [Part(builder.variable(name, type.shape), kind)]
            result = parts[0].value if result is None else select(is_chosen, parts[0].value, result)
        predicate = all_of(mask, is_chosen)
        accesses.append(
            Access(
                buffer,
                effect,
                pointer.offset,
                type.bytes,
                predicate,
                lanes(type.shape),
                tuple(parts),
                follows=follows,
                span=builder.span,
            )
        )
        builder.emit(accesses[-1])
    if result is None:
        value = (
            Value()
            if stored is not None and effect is Effect.WRITE
            else builder.anything("what is read", type, is_free=True)
        )
    else:
        value = Integer(as_condition(result) if type.bits == 1 else result, kind.is_signed)
    return replace(value, reads=frozenset(accesses))


def _addressed(operation: Operation, operands: list[Value], mask_place: int) -> tuple[Pointer, Term]:
    if isinstance(window := operands[0], Window):
        block = _pointee(operation)
        return _at(
            window, _in_block(window.starts, block.shape), operation.integers("boundaryCheck"), block.bytes
        )
    return _pointer(operands[0]), integer(operands[mask_place]).term if mask_place < len(operands) else TRUE


def _padded(loaded: Value, mask: Term, other: Value, type: Type) -> Value:
    if not isinstance(loaded, Integer):
        return loaded
    padding = (
        integer(other).term
        if type.bits == 1
        else integer(other).read_as(IntType(type.bits, loaded.is_signed))
    )
    return replace(loaded, term=select(mask, loaded.term, padding))


def _load(builder: Builder, operation: Operation, operands: list[Value]) -> Value:
    (pointer, mask), (name, type) = _addressed(operation, operands, 1), operation.results[0]
    effect = Effect.ATOMIC_READ if operation.name == "tt.atomic_load" else Effect.READ
    loaded = _access(builder, operands, effect, pointer, mask, type, name=name)
    if "padding" in operation.attributes:
        return _padded(loaded, mask, Integer(ZERO), type)
    if len(operands) > 2:
        return _padded(loaded, mask, operands[2], type)
    return loaded if mask is TRUE else _padded(loaded, mask, builder.anything("undefined", type, True), type)


def _store(builder: Builder, operation: Operation, operands: list[Value]) -> list[Value]:
    pointer, mask = _addressed(operation, operands, 2)
    effect = Effect.ATOMIC_WRITE if operation.name == "tt.atomic_store" else Effect.WRITE
    _access(builder, operands, effect, pointer, mask, operation.operands[1].type, operands[1])
    return []


def _update(builder: Builder, operation: Operation, operands: list[Value]) -> Value:
    is_swap = operation.name == "tt.atomic_cas"
    pointer, mask = _addressed(operation, operands, len(operands) if is_swap else 2)
    name, type = operation.results[0]
    return _access(builder, operands, Effect.ATOMIC_UPDATE, pointer, mask, type, name=name)


def _through_descriptor(effect: Effect, by_rows: bool = False) -> Rule:
    """The hardware masks every axis. `by_rows`, the first index is a tile of row numbers."""

    def rule(builder: Builder, operation: Operation, operands: list[Value]) -> Value | list[Value]:
        window, is_read = _window(operands[0]), effect is Effect.READ
        data = len(operands) - 1 if by_rows else 1
        type = operation.results[0].type if is_read else operation.operands[data].type
        starts = [signed(operation, operands, at) for at in range(1, len(operands)) if is_read or at != data]
        index = _in_block(starts, type.shape)
        if by_rows:
            index[0] = starts[0]
        pointer, mask = _at(window, index, range(len(index)), type.bytes)
        loaded = _access(builder, operands, effect, pointer, mask, type, None if is_read else operands[data])
        return _padded(loaded, mask, Integer(ZERO), type) if is_read else []

    return rule


def _barrier(builder: Builder, _: Operation, __: list[Value]) -> list[Value]:
    builder.emit(Barrier(span=builder.span))
    return []


RULES: Rules = {
    "tt.addptr": _add,
    "tt.make_tensor_ptr": _describe,
    "tt.make_tensor_descriptor": _describe,
    "tt.advance": _advance,
    "tt.load": _load,
    "tt.store": _store,
    "tt.atomic_load": _load,
    "tt.atomic_store": _store,
    "tt.atomic_rmw": _update,
    "tt.atomic_cas": _update,
    "tt.descriptor_load": _through_descriptor(Effect.READ),
    "tt.descriptor_store": _through_descriptor(Effect.WRITE),
    "tt.descriptor_reduce": _through_descriptor(Effect.ATOMIC_UPDATE),
    "tt.descriptor_gather": _through_descriptor(Effect.READ, by_rows=True),
    "tt.descriptor_scatter": _through_descriptor(Effect.WRITE, by_rows=True),
    "gpu.barrier": _barrier,
    "ttg.barrier": _barrier,
}
