"""Which consumers of a dot fuse: the longest run of them that leaves one value to store."""

from __future__ import annotations

from typing import NamedTuple

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.tiling.order import DimensionOrder, Refusal
from inbounds.analysis.tiling.producers import MAX_TRACED, Producers, Surroundings, Tile
from inbounds.analysis.tiling.propagation import toward_operands, toward_result
from inbounds.analysis.tiling.properties import MajorParts, combined
from inbounds.analysis.tiling.spec import IterationSpec


class Epilogue(NamedTuple):
    root: Tile
    parts: MajorParts
    refusals: dict[Instruction, str]  # for each user of the root


def fuse_consumers(around: Surroundings, dot: Tile, parts: MajorParts) -> Epilogue:
    """Take what depends on the dot in order. Wherever all earlier values are used up, the fusion may end."""
    taken = {dot.instruction: (dot, around.properties.initial_order("output"))}
    unused = {dot.instruction: set(around.flow.users(dot.instruction))}
    sides = Producers(around, "output")
    root, root_parts = dot, parts
    reasons: dict[Instruction, str] = {}
    for op in around.flow.dependents(dot.instruction):
        try:
            around.check_allowed(op)
            if len(taken) > MAX_TRACED:
                raise Refusal(f"more than {MAX_TRACED} ops lie between it and the dot")
            tile, order, parts = _consumer(op, taken, sides, parts)
        except Refusal as refusal:
            reasons[op] = str(refusal)
            break
        for operand in unused.keys() & op.operands:
            unused[operand].discard(op)
            if not unused[operand] and operand not in around.results:
                del unused[operand]
        taken[op], unused[op] = (tile, order), set(around.flow.users(op))
        if len(unused) == 1:
            try:
                root_parts = combined(parts, around.properties.required_parts("output", op, tile.spec))
                root, reasons = tile, {}
            except Refusal as refusal:
                reasons[op] = str(refusal)
    blame = "".join(f", since {op.name} is refused" for op in list(reasons)[:1])
    shared = f"the fusion would have to store two values{blame}"
    order = taken[root.instruction][1]
    users = around.flow.users(root.instruction)
    return Epilogue(
        root, root_parts, {op: reasons.get(op) or _own_fault(op, order) or shared for op in users}
    )


def _own_fault(op: Instruction, order: DimensionOrder) -> str | None:
    try:
        toward_result(op, order)
    except Refusal as refusal:
        return str(refusal)
    return None


def _consumer(
    op: Instruction,
    taken: dict[Instruction, tuple[Tile, DimensionOrder]],
    sides: Producers,
    parts: MajorParts,
) -> tuple[Tile, DimensionOrder, MajorParts]:
    order, *others = (toward_result(op, taken[operand][1]) for operand in op.operands if operand in taken)
    spec = IterationSpec.of(order)
    if not all(spec.is_physically_equivalent(IterationSpec.of(other)) for other in others):
        raise Refusal("it combines different elements of the dot's result, which lie in different tiles")
    operands = []
    for operand, needed in zip(op.operands, toward_operands(op, order), strict=True):
        if operand in taken:
            operands.append(taken[operand][0])
        else:
            side = sides.choose(op, operand, needed, parts)
            parts = combined(parts, side.parts)
            operands.append(side.tile)
    return Tile("output", op, spec, True, tuple(operands)), order, parts
