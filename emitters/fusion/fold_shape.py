"""Which folds are worth sharing between threads, and in what shape."""

from __future__ import annotations

from dataclasses import dataclass

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.hlo.sizes import Dimension, expected, product
from inbounds.analysis.hlo.types import leaves
from inbounds.emitters.elements import folds

_SHORTEST_SHARED_ROW = 16
_SHORTEST_STORED_ROW = 8  # one thread takes such a row, but reads it once for all the folds over it
_SHORTEST_SHARED_COLUMN = 128
_DEEPEST_LOOK = 8
_RESULTS_THAT_FILL_A_GPU = 1 << 19
_LONGEST_ROW_FOR_FEW_BLOCKS = 1 << 16
_FEW_BLOCKS = 128


@dataclass(frozen=True, slots=True)
class FoldShape:
    """A fold with `rows` results, each of `columns` terms."""

    rows: Dimension
    columns: Dimension
    along_minor: bool  # neighbouring terms of one result are neighbours in memory
    trailing: bool  # the operand is the rows, one after another

    @classmethod
    def shared_by_threads(cls, op: Instruction) -> FoldShape | None:
        """None if one thread per result does as well."""
        if op.opcode not in ("reduce", "dot"):
            return None
        rows, columns = leaves(op.shape)[0].count, product(folds.extents(op))
        along_minor = trailing = False
        if op.opcode == "reduce":
            sizes = op.operands[0].array.extents
            folded = [axis in op.attributes["dimensions"] for axis, size in enumerate(sizes) if size != 1]
            along_minor, trailing = folded[-1:] == [True], folded == sorted(folded)
        elif op.operands[1].array.count == columns:  # a matrix times a vector
            along_minor = op.operands[0].array.rank - 1 in op.attributes["lhs_contracting_dims"]
        if along_minor:
            is_stored = op.opcode == "reduce" and trailing and _is_not_spread(op.operands[0])
            worthwhile = expected(columns) >= (_SHORTEST_STORED_ROW if is_stored else _SHORTEST_SHARED_ROW)
        else:
            worthwhile = (
                expected(columns) >= _SHORTEST_SHARED_COLUMN and expected(rows) < _RESULTS_THAT_FILL_A_GPU
            )
        return cls(rows, columns, along_minor, trailing and along_minor) if worthwhile and rows else None

    @property
    def is_one_block_per_row(self) -> bool:
        """Whether whole rows give the GPU enough to do, so that none is split between blocks."""
        rows, columns = expected(self.rows), expected(self.columns)
        return self.along_minor and (rows >= _FEW_BLOCKS or columns <= _LONGEST_ROW_FOR_FEW_BLOCKS)

    @property
    def keeps_rows(self) -> bool:
        """Whether the threads of a row can go on to use its result on the row's elements."""
        return self.trailing and self.is_one_block_per_row


def _is_not_spread(node: Instruction) -> bool:
    """Whether an array is computed from one as large as itself. One that only broadcasts make, as with
    distances between all pairs, may be far too large to store even after a short fold."""
    layer = {node}
    for _ in range(_DEEPEST_LOOK):
        if any(each.opcode not in ELEMENTWISE | {"broadcast", "iota", "constant"} for each in layer):
            return True
        layer = {x for each in layer if each.opcode in ELEMENTWISE for x in each.operands if x.array.rank}
    return False
