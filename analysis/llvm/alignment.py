"""Gives an access through a cast pointer the alignment of its own type, as nvcc does.

For `*(float4*)&tile[i]`, clang keeps the 4 bytes that it knows of `tile`, and would move four floats.
nvcc moves 16 bytes at once, which faults unless they are aligned. The IR has no casts, but its types tell.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from inbounds.analysis.kernel.ir import WIDEST_ACCESS
from inbounds.analysis.llvm import ir, types
from inbounds.analysis.llvm.module import Module


class _Pointee(NamedTuple):
    type: types.Type
    is_declared: bool  # it is part of a variable or of a member, whose declaration clang trusts
    is_cast: bool


def with_natural_alignments(module: Module, function: ir.Function) -> ir.Function:
    definitions = {each.result: each for block in function.blocks.values() for each in block.instructions}

    def pointee(operand: ir.Operand) -> _Pointee | None:
        """None for a pointer that was loaded or passed: there clang itself goes by the type."""
        if isinstance(operand, ir.Symbol):
            variable = module.variable(operand.name)
            return _Pointee(variable.type, True, False) if variable else None
        source = definitions.get(operand.name) if isinstance(operand, ir.Register) else operand
        if not isinstance(source, ir.Instruction):
            return None
        if source.opcode == "alloca":
            return _Pointee(source.subject, True, False)
        if source.opcode == "addrspacecast":
            return pointee(source.operands[0])
        return _stepped(source, pointee(source.operands[0])) if source.opcode == "getelementptr" else None

    def raised(each: ir.Instruction) -> ir.Instruction:
        if each.opcode in ("load", "store"):
            type = each.type if each.opcode == "load" else each.operands[0].type
            place = pointee(each.operands[-1])
            if place and place.is_declared and (place.is_cast or type not in _leading(place.type)):
                return replace(each, alignment=max(each.alignment, min(type.alignment, WIDEST_ACCESS)))
        elif each.alignments and (size := _copied_bytes(each)):
            are_cast = {side: _is_cast(pointee(each.operands[side]), size) for side in (1, 2)}
            if any(are_cast.values()):
                # The copy's type is not in the IR, but a side that is not cast is aligned for it.
                limits = [each.alignments[side] for side, is_cast in are_cast.items() if not is_cast]
                natural = min(size & -size, WIDEST_ACCESS, *limits) if limits or size.bit_count() == 1 else 1
                return replace(
                    each, alignments={side: max(each.alignments[side], natural) for side in (1, 2)}
                )
        return each

    blocks = {
        label: replace(block, instructions=tuple(map(raised, block.instructions)))
        for label, block in function.blocks.items()
    }
    return replace(function, blocks=blocks)


def _stepped(step: ir.Instruction, base: _Pointee | None) -> _Pointee | None:
    is_declared = bool(base and base.is_declared)
    is_cast = bool(base and is_declared and (base.is_cast or step.subject not in _leading(base.type)))
    type = step.subject
    for index in step.operands[2:]:
        if isinstance(type, types.Array):
            type = type.element
        elif (
            isinstance(type, types.Struct)
            and isinstance(index, ir.Constant)
            and index.value in range(len(type.fields))
        ):
            type, is_declared = type.fields[index.value], True  # type: ignore[index]
        else:
            return None
    return _Pointee(type, is_declared, is_cast)


def _leading(type: types.Type) -> Iterator[types.Type]:
    """The type, and those of the members that start where it does."""
    yield type
    if isinstance(type, types.Array):
        yield from _leading(type.element)
    elif isinstance(type, types.Struct) and type.fields:
        yield from _leading(type.fields[0])


def _copied_bytes(call: ir.Instruction) -> int:
    """Of the assignment of a struct; 0 for any other call."""
    match call.operands:
        case (ir.Symbol(name=name), _, _, ir.Constant(value=int(size)), *_) if name.startswith(
            "llvm.memcpy."
        ):
            return max(0, size)
    return 0


def _is_cast(place: _Pointee | None, size: int) -> bool:
    if not place or not place.is_declared:
        return False
    return place.is_cast or all(
        each.bytes != size or not isinstance(each, types.Struct) for each in _leading(place.type)
    )
