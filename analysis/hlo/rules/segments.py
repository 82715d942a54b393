"""Shape rules of the ops on sorted ids, which `analysis.hlo.segments` describes."""

from __future__ import annotations

from collections.abc import Mapping

from inbounds.analysis.hlo.rules.draft import REQUIRED, Draft, Rule
from inbounds.analysis.hlo.sizes import MAX_SIZE, Dimension, is_at_most, largest, sizes_of
from inbounds.analysis.hlo.types import ArrayShape, ElementType, Shape, TupleShape

_POSITION = ElementType.S32


def _integers(op: Draft) -> list[ArrayShape]:
    arrays = op.arrays()
    for array in arrays:
        if array.rank != 1 or not array.element.is_integer:
            raise op.error(f"works on vectors of integers, not on {array}")
        _require_countable(op, array.extents[0])
    return arrays


def _require_countable(op: Draft, count: Dimension) -> None:
    """A size with no range yet is checked again when it has one."""
    is_unbounded = any(each.high == MAX_SIZE for each in sizes_of([count]))
    if not is_at_most(0, count) or (not is_unbounded and largest(count) > _POSITION.limits[1] + 1):
        raise op.error(f"cannot count to {count} in {_POSITION}")


def _sort_ids(op: Draft) -> Shape:
    if len(op.operands) not in (1, 2):
        raise op.error(f"takes ids and perhaps values, not {len(op.operands)} operands")
    ids, *values = _integers(op)
    if any((each.element, each.extents) != (_POSITION, ids.extents) for each in values):
        raise op.error(f"needs a value of {_POSITION} for each id, not {values[0]}")
    _require_countable(op, op["segments"] + 1)
    return TupleShape((ArrayShape(_POSITION, ids.extents),) * 2)


RULES: Mapping[str, Rule] = {
    "sort-ids": Rule(_sort_ids, None, {"segments": REQUIRED}),
    "count-below": Rule(lambda op: ArrayShape(_POSITION, _integers(op)[1].extents), 2),
    "with-offsets": Rule(lambda op: _integers(op)[0], 2),
}
