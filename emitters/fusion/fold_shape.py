"""Which folds are worth sharing between threads, and in what shape."""

from __future__ import annotations

from dataclasses import dataclass

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.sizes import Dimension, expected, product
from inbounds.analysis.hlo.types import leaves
from inbounds.emitters.elements import folds

_SHORTEST_SHARED_ROW = 16
_SHORTEST_SHARED_COLUMN = 128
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
            worthwhile = expected(columns) >= _SHORTEST_SHARED_ROW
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
