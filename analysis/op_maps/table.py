"""One row per op: from an element of its output to the elements of an operand that it reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.hlo.types import leaves
from inbounds.analysis.op_maps import folds, indirect, movement
from inbounds.analysis.op_maps.builder import MapBuilder
from inbounds.indexing.errors import UnsupportedError
from inbounds.indexing.map import IndexingMap

RULES: Mapping[str, Callable[[MapBuilder, Instruction, int], IndexingMap]] = {
    **dict.fromkeys([*ELEMENTWISE, "copy", "map"], movement.elementwise),
    "bitcast": movement.bitcast,
    "bitcast-convert": movement.bitcast_convert,
    "broadcast": movement.broadcast,
    "concatenate": movement.concatenate,
    "index-read": movement.index_read,
    "pad": movement.pad,
    "reshape": movement.reshape,
    "reverse": movement.reverse,
    "slice": movement.slice_,
    "transpose": movement.transpose,
    "convolution": folds.convolution,
    "dot": folds.dot,
    "reduce": folds.reduce,
    "reduce-window": folds.reduce_window,
    "select-and-scatter": folds.select_and_scatter,
    "dynamic-slice": indirect.dynamic_slice,
    "dynamic-update-slice": indirect.dynamic_update_slice,
    "gather": indirect.gather,
    "scatter": indirect.scatter,
    "sort-ids": indirect.sort_ids,
    "count-below": indirect.count_below,
    "with-offsets": indirect.with_offsets,
}


def operand_map(instruction: Instruction, operand: int) -> IndexingMap:
    """The logical map from a plain op's output to one operand, as written: nothing is simplified or folded.

    Operands that are read together have the same range variables. All outputs of a variadic op share the map.
    """
    rule = RULES.get(instruction.opcode)
    if rule is None:
        raise instruction.error(UnsupportedError, f"{instruction.opcode} has no indexing map")
    given = [extent for each in instruction.operands if each.array.is_named for extent in each.array.extents]
    return rule(MapBuilder(leaves(instruction.shape)[0].extents, given), instruction, operand)
