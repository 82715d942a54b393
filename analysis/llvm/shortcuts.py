"""Turns `a && b` and `a || b` in a loop's condition into plain branches, as they already are in an `if`."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from inbounds.analysis.llvm import ir


def with_direct_branches(function: ir.Function) -> ir.Function:
    """clang joins the two ways in a block that has only a phi and a branch on it. Both now skip it."""
    blocks = dict(function.blocks)
    uses = Counter(
        operand.name
        for block in blocks.values()
        for instruction in (*block.instructions, block.terminator)
        for operand in instruction.operands
        if isinstance(operand, ir.Register)
    )
    for label in reversed(list(blocks)):  # the outer operator first, which exposes the inner one
        join, branch = blocks[label], blocks[label].terminator
        if len(join.instructions) != 1 or (phi := join.instructions[0]).opcode != "phi" or not phi.result:
            continue
        is_tested = branch.opcode == "br" and branch.operands == (ir.Register(phi.type, phi.result),)
        if not is_tested or uses[phi.result] > 1 or any(_has_phi(blocks[each]) for each in branch.labels):
            continue
        for value, source in zip(phi.operands, phi.labels, strict=True):
            if source not in blocks or source == label:
                continue
            jump = blocks[source].terminator
            if isinstance(value, ir.Constant) and value.value in (0, 1):
                target = branch.labels[0 if value.value else 1]
                jump = replace(jump, labels=tuple(target if each == label else each for each in jump.labels))
            elif jump.labels == (label,):
                jump = replace(branch, operands=(value,))
            blocks[source] = replace(blocks[source], terminator=jump)
    return replace(function, blocks=blocks)


def _has_phi(block: ir.Block) -> bool:
    return any(instruction.opcode == "phi" for instruction in block.instructions)
