"""A kernel's arguments: their names and types in the source, and the values that a contract gives them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from inbounds.analysis.llvm import ir, types
from inbounds.analysis.llvm.debug import SourceType, declarations
from inbounds.analysis.llvm.module import Module
from inbounds.analysis.proofs.frontends.contract.signature import Argument
from inbounds.analysis.proofs.frontends.llvm.places import Places
from inbounds.analysis.proofs.frontends.llvm.symbols import element_of
from inbounds.analysis.proofs.frontends.llvm.thread import Thread
from inbounds.analysis.proofs.frontends.llvm.values import (
    NULL,
    Aim,
    Cell,
    Cells,
    Local,
    Memory,
    Pointer,
    Undeclared,
    Value,
    Word,
)
from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.terms import FALSE, negation
from inbounds.indexing.errors import LimitError, Span, UnsupportedError

MAX_ARGUMENT_BYTES = 32_764  # CUDA's own limit


class Passed(NamedTuple):
    """One parameter of the kernel, and the scalars in it by their offsets."""

    name: str
    parameter: ir.Parameter
    scalars: list[tuple[int, Argument]]

    @property
    def type(self) -> types.Type:
        return self.parameter.by_value or self.parameter.register.type


def signature(module: Module, symbol: str, places: Places) -> list[Passed]:
    function = module.function(symbol)
    declared, found = declarations(module, function), list[Passed]()
    if sum((each.by_value or each.register.type).bytes for each in function.parameters) > MAX_ARGUMENT_BYTES:
        raise LimitError(f"the kernel's arguments are past CUDA's limit of {MAX_ARGUMENT_BYTES:,} bytes")
    for number, parameter in enumerate(function.parameters, start=1):
        if number not in declared:
            raise UnsupportedError(
                "clang gave no debug information for the kernel's arguments; is it `nodebug`?"
            )
        variable, place = declared[number]
        name = variable.name
        if not name or any(name == each.name for each in found):  # the members of a pack have one name
            name = f"{name or 'argument'}{number}"
        span = places.at(place, whole_expression=False)
        passed = Passed(name, parameter, [])
        if variable.type.bytes <= passed.type.bytes:
            passed.scalars.extend(
                (at, _argument(member, type, span)) for at, member, type in _scalars(name, variable.type)
            )
        found.append(passed)
    return found


def _scalars(name: str, type: SourceType) -> Iterator[tuple[int, str, SourceType]]:
    seen = set()
    for member, offset, scalar in type.scalars(name):
        while member in seen:  # a base class may have a member of the same name
            member += "_"
        seen.add(member)
        yield offset, member, scalar


def _argument(name: str, type: SourceType, span: Span | None) -> Argument:
    bits = IntType(8 * type.bytes, type.is_signed)
    if type.kind == "pointer" and type.inner.kind != "function":
        return Argument(name, bits, span, is_integer=False, element=element_of(type.inner))
    # The members of `__half` and its like are a float's bits, under names that C++ reserves.
    is_integer = type.kind in ("signed", "unsigned", "bool", "enum") and ".__" not in name
    choices: tuple[int, ...] = (0, 1) if type.kind == "bool" else ()
    if type.kind == "enum":
        choices = tuple(
            sorted({(each - bits.low) % (1 << bits.bits) + bits.low for each in type.enumerators})
        )
    return Argument(name, bits, span, is_integer, choices)


def values(thread: Thread, passed: list[Passed]) -> list[Value]:
    """Call it once the contract's own terms are built, since it takes for granted that each argument fits."""
    memories: dict[Buffer, Memory] = {}
    host, results = thread.draft.host, list[Value]()
    for each in passed:
        contents: Cells = {}
        for offset, argument in each.scalars:
            if argument.element:
                value: Value = _pointer(thread, argument, memories)
            else:
                value = Word(host.value(argument.name), argument.type.bits)
                host.ranges.declare(host.value(argument.name), *argument.limits)
            contents[offset] = Cell(argument.type.bytes, value)
        if each.parameter.by_value:
            local = Local(each.name, each.type.bytes)
            thread.memory.state[local] = contents
            results.append(Pointer.to(local))
        else:
            results.append(thread.memory.typed(contents, each.type))
    return results


def _pointer(thread: Thread, argument: Argument, memories: dict[Buffer, Memory]) -> Pointer:
    target = thread.draft.host.targets.get(argument.name)
    if target is None:
        return Pointer.to(Undeclared(argument))
    if target.buffer is None:
        return Pointer.to(NULL)
    assert argument.element
    memory = memories.setdefault(target.buffer, Memory(target.buffer, argument.element.word))
    if target.is_null is FALSE:
        return Pointer.to(memory, target.offset)
    return Pointer(
        (Aim(memory, target.offset, negation(target.is_null)), Aim(NULL, target.offset, target.is_null))
    )
