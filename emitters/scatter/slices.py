"""Ways to cut a scatter's table into slices, each of which blocks can keep in shared memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from inbounds.analysis.access_cost import SECTOR_BYTES
from inbounds.analysis.hlo.sizes import Dimension, Symbolic, expected, product
from inbounds.analysis.kernel.device import MAX_THREADS
from inbounds.emitters.scatter.form import Scatter

_MOST_READINGS = 8  # of the entries, by slices that each keep only some of the rows


@dataclass(frozen=True)
class Slices:
    """The table as a grid of equal slices, of which the last rows may lie past its end."""

    down: Dimension  # slices
    across: Dimension
    rows: Dimension  # of a slice
    columns: int
    entries: Dimension  # that a slice has to look at
    is_by_batch: bool = False  # then each slice down has entries of its own, after those of the one above

    @property
    def count(self) -> Dimension:
        return self.down * self.across

    @property
    def readings(self) -> int:
        """How many slices read each update."""
        return 1 if self.is_by_batch else expected(self.down)


def candidates(s: Scatter) -> Iterator[Slices]:
    """The larger slices first.

    A batch's rows get only its own entries, and so cost nothing to keep apart. Nor do columns that lie before
    the rows in memory. Strips of the other columns each read all the indices, and bands of rows read all the
    updates too.
    """
    first_row_axis = min(s.row_axes, default=0)
    inner = product(s.window[axis] for axis in s.column_axes if axis >= first_row_axis)
    if isinstance(inner, Symbolic):
        return
    outer = product(s.window[axis] for axis in s.column_axes if axis < first_row_axis)
    batches, rows, entries = s.by_batch
    whole = Slices(batches, outer, rows, inner, entries, is_by_batch=batches != 1)
    narrowest = -(-SECTOR_BYTES // s.outputs[0].type.bytes)
    yield whole
    for columns in range(min(inner // 2, MAX_THREADS), narrowest - 1, -1):
        if inner % columns == 0:
            yield replace(whole, across=outer * (inner // columns), columns=columns)
    if isinstance(rows, int) and batches == 1:
        for down in range(2, _MOST_READINGS + 1):
            yield replace(whole, down=down, rows=-(-rows // down))
