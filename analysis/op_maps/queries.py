"""The public questions about one instruction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.types import ArrayShape, leaves
from inbounds.analysis.op_maps.distinct import MapSet
from inbounds.analysis.op_maps.draft import Draft
from inbounds.analysis.op_maps.movement import major_to_minor
from inbounds.analysis.op_maps.walk import Port, Walk
from inbounds.indexing.errors import ArgumentError
from inbounds.indexing.map import IndexingMap


def output_to_input(
    instruction: Instruction, output: int = 0, physical: bool = False
) -> list[list[IndexingMap]]:
    """For each operand, the distinct maps from an element of one output to the elements that it reads.

    Outputs are the arrays of the result, depth first. `physical` orders both sides' axes by their layouts,
    major first. Empty maps are left out.
    """
    _check_number(instruction, "output", output, leaves(instruction.shape))
    found = [MapSet() for _ in instruction.operands]
    for end, step in _maps(instruction, Port(None, output), Walk(forward=False), physical):
        found[end.operand or 0].add(step)
    return [maps.distinct() for maps in found]


def input_to_output(
    instruction: Instruction, operand: int = 0, physical: bool = False
) -> list[list[IndexingMap]]:
    """For each output, the distinct maps from an element of one operand to the elements that read it.

    An operand that is a tuple gives the maps of all its arrays. Otherwise as `output_to_input`.
    """
    _check_number(instruction, "operand", operand, instruction.operands)
    found, walk = [MapSet() for _ in leaves(instruction.shape)], Walk(forward=True)
    for leaf in range(len(leaves(instruction.operands[operand].shape))):
        for end, step in _maps(instruction, Port(operand, leaf), walk, physical):
            found[end.leaf].add(step)
    return [maps.distinct() for maps in found]


def _check_number(instruction: Instruction, what: str, number: int, choices: Sequence[object]) -> None:
    if number not in range(len(choices)):
        message = (
            f"there is no {what} {number!r}: this {instruction.opcode} has {len(choices)}, numbered from 0"
        )
        raise instruction.error(ArgumentError, message)


def _maps(op: Instruction, start: Port, walk: Walk, physical: bool) -> Iterator[tuple[Port, IndexingMap]]:
    for end, step in walk.across(op, start):
        logical = IndexingMap.identity(start.shape(op).dimensions) if step is None else step
        yield end, _in_layout_order(logical, start.shape(op), end.shape(op)) if physical else logical


def _in_layout_order(logical: IndexingMap, start: ArrayShape, end: ArrayShape) -> IndexingMap:
    draft = Draft.of(logical)
    draft.dimensions = [logical.dimensions[axis] for axis in major_to_minor(start)]
    draft.results = [logical.results[axis] for axis in major_to_minor(end)]
    return draft.finished()
