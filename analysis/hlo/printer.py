"""From a module to HLO text, which both `parse_hlo` and XLA read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from inbounds.analysis.hlo.module import Computation, Instruction, Module
from inbounds.analysis.hlo.opcodes import is_opaque
from inbounds.analysis.hlo.text.attributes import CALLEE_LISTS, CALLEES, SYNTAX, VERBATIM
from inbounds.analysis.hlo.text.literals import write_literal
from inbounds.analysis.hlo.types import ElementType

_Named = TypeVar("_Named", Instruction, Computation)

# XLA requires most attributes even when they are empty. These are left out when they have no effect.
_UNWRITTEN: Mapping[str, Any] = {
    **dict.fromkeys(("operand_batching_dims", "start_indices_batching_dims"), ()),
    **dict.fromkeys(("input_batching_dims", "scatter_indices_batching_dims"), ()),
    **dict.fromkeys(("lhs_batch_dims", "rhs_batch_dims", "window", "padding"), ()),
    **dict.fromkeys(("indices_are_sorted", "unique_indices", "total_order"), False),
    **dict.fromkeys(("is_reverse", "is_associative"), False),
    **dict.fromkeys(("feature_group_count", "batch_group_count"), 1),
}


def print_hlo(module: Module) -> str:
    """The module as text, with names made unique and cut down to the characters that XLA allows."""
    callees = _unique_names(module.computations)
    blocks = [f"HloModule {_identifier(module.name)}\n"]
    for computation in module.computations:
        names = _unique_names(computation.instructions)
        lines = [f"{'ENTRY ' if computation is module.entry else ''}{callees[computation]} {{"]
        for instruction in computation.instructions:
            head = f"{'ROOT ' if instruction is computation.root else ''}{names[instruction]}"
            application = f"{instruction.opcode}({_arguments(instruction, names)})"
            tail = "".join(f", {key}={text}" for key, text in _attributes(instruction, callees))
            lines.append(f"  {head} = {instruction.shape} {application}{tail}")
        blocks.append("\n".join([*lines, "}\n"]))
    return "\n".join(blocks)


def _identifier(name: str) -> str:
    return re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_.\-]", "_", name)


def _unique_names(nodes: Sequence[_Named]) -> dict[_Named, str]:
    names: dict[_Named, str] = {}
    taken: set[str] = set()
    for position, node in enumerate(nodes):
        name = _identifier(node.name)
        while name in taken:
            name += f".{position}"
        taken.add(name)
        names[node] = f"%{name}"
    return names


def _arguments(instruction: Instruction, names: Mapping[Instruction, str]) -> str:
    if instruction.opcode == "parameter":
        return str(instruction.attributes["number"])
    if instruction.opcode == "constant":
        return write_literal(instruction.attributes["literal"], instruction.array.element)
    return ", ".join(names[operand] for operand in instruction.operands)


def _attributes(instruction: Instruction, callees: Mapping[Computation, str]) -> Iterator[tuple[str, str]]:
    if instruction.opcode in ("parameter", "constant"):
        return
    for key, value in instruction.attributes.items():
        if key in _UNWRITTEN and value == _UNWRITTEN[key]:
            continue
        if key in CALLEES:
            yield key, callees[value]
        elif instruction.opcode == "conditional" and key == "branch_computations" and _is_if(instruction):
            yield from zip(
                ("true_computation", "false_computation"), map(callees.__getitem__, value), strict=True
            )
        elif key in CALLEE_LISTS:
            yield key, f"{{{', '.join(callees[callee] for callee in value)}}}"
        elif instruction.opcode == "compare" and key == "total_order":
            yield "type", "TOTALORDER"
        else:
            yield key, (VERBATIM if is_opaque(instruction) else SYNTAX[key]).write(value)


def _is_if(conditional: Instruction) -> bool:
    return conditional.operands[0].array.element is ElementType.PRED
