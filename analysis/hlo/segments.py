"""Sorts a scatter's ids once, so that many scatters can use the result.

It takes three ops that XLA does not have:

- `sort-ids(ids), segments=n` gives the ids in rising order and the position that each came from. The sort is
  stable, and ids outside `[0, n)` come last, as `n`. `sort-ids(ids, values)` gives each id's value in place
  of its position.
- `count-below(sorted, bounds)` gives, for each bound, how many of the sorted integers are less.
- `with-offsets(ids, offsets)` is `ids`, with a promise that `offsets[k]` of them are less than `k`.
"""

from __future__ import annotations

from inbounds.analysis.hlo.build import filled, make
from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.sizes import Dimension
from inbounds.analysis.hlo.types import ArrayShape, ElementType


def sort_ids(ids: Instruction, segments: Dimension, *values: Instruction) -> tuple[Instruction, Instruction]:
    """The ids in rising order, and where each came from, or else its value."""
    both = make("sort-ids", [ids, *values], "sort", segments=segments)
    return (
        make("get-tuple-element", [both], "sorted_ids", index=0),
        make("get-tuple-element", [both], "order", index=1),
    )


def offsets_of(sorted_ids: Instruction, segments: Dimension) -> Instruction:
    """Where each segment starts among sorted ids, and then where the last one ends."""
    return make("count-below", [sorted_ids, _counting(segments + 1)], "offsets")


def ids_of(offsets: Instruction, count: Dimension) -> Instruction:
    """The segment of each of `count` positions: -1 before the first, and their number after the last."""
    positions = _counting(count)
    one = filled(positions.array, 1)
    started = make("count-below", [offsets, make("add", [positions, one])], "started")
    return make("subtract", [started, one], "sorted_ids")


def with_offsets(sorted_ids: Instruction, offsets: Instruction) -> Instruction:
    """Indices for a scatter that then neither sorts them nor searches them."""
    return make("with-offsets", [sorted_ids, offsets], "ids")


def _counting(count: Dimension) -> Instruction:
    return make("iota", shape=ArrayShape(ElementType.S32, (count,)), iota_dimension=0)
