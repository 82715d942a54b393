"""What an `Assume` adds to a question about races.

It says that different keys have disjoint boxes. So two accesses that each stay in their own box, and meet,
have the same key: the key can be taken as one more coordinate of the place.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from inbounds.analysis.kernel import ir
from inbounds.analysis.proofs.kernel.dependence import Dependence
from inbounds.analysis.proofs.kernel.scope import Scope
from inbounds.analysis.proofs.kernel.trace import Touch, Trace
from inbounds.analysis.proofs.verdict import Deadline, Point
from inbounds.indexing.expr import Expr, variable


class Keyed(NamedTuple):
    """How one access stays in a promised box."""

    reason: str
    axes: tuple[int, ...]  # for each axis of the box, which of the access's positions it bounds
    key: tuple[Expr, ...]
    fixed: frozenset[str]  # the runtime variables of the box that the key determines


def keyed(touch: Touch, trace: Trace, dependence: Dependence, deadline: Deadline) -> Keyed | None:
    """The latest promise in whose box an access provably lies."""
    scope = touch.scope
    for promise in reversed(scope.promises):
        positions = _positions(touch)
        axes = [
            next((k for k, ends in positions.items() if _lies_in(scope, ends, start, extent)), None)
            for start, extent in zip(promise.starts, promise.extents, strict=True)
        ]
        if None not in axes:
            key = tuple(map(scope.expanded, promise.key))
            names = {name for start in promise.starts for name in scope.expanded(start).variables}
            fixed = [n for n in names if n in trace.runtime and dependence.is_function_of(n, key, deadline)]
            return Keyed(promise.reason, tuple(k for k in axes if k is not None), key, frozenset(fixed))
    return None


def further_coordinates(sides: Sequence[Keyed | None]) -> list[tuple[Expr, ...]] | None:
    """For each of some accesses, what is equal wherever two of them meet; None if they share no promise."""
    known = [side for side in sides if side]
    if len(known) < len(sides) or len({(side.reason, side.axes, len(side.key)) for side in known}) != 1:
        return None
    has_one_key = len({side.key for side in known}) == 1
    fixed = sorted(frozenset.intersection(*[side.fixed for side in known])) if has_one_key else []
    return [(*side.key, *map(variable, fixed)) for side in known]


def broken_by(first: Scope, point: Point, second: Scope, other: Point) -> str | None:
    """The reason of a promise that rules out this pair of points, if there is one. A key has only one box."""
    for one, two in itertools.product(first.promises, second.promises):
        (key, box), (other_key, other_box) = _evaluated(one, point), _evaluated(two, other)
        overlap = all(
            max(a.start, b.start) < min(a.stop, b.stop) for a, b in zip(box, other_box, strict=False)
        )
        if one.reason == two.reason and (overlap if key != other_key else box != other_box):
            return one.reason
    return None


def _evaluated(promise: ir.Assume, point: Point) -> tuple[list[int], list[range]]:
    key, starts, extents = (
        [expr.evaluate(point) for expr in part] for part in (promise.key, promise.starts, promise.extents)
    )
    return key, [range(start, start + extent) for start, extent in zip(starts, extents, strict=True)]


def _positions(touch: Touch) -> dict[int, tuple[Expr, Expr]]:
    """The first and last value, over the lanes, of each coordinate and (as -1) of the offset."""
    spread, ends = touch.lanes - 1, [(each, each) for each in touch.coordinates]
    if ends and spread:
        ends[-1] = ends[-1][0], ends[-1][0] + spread
        if not touch.scope.implies(touch.buffer.shape[-1] - 1 - ends[-1][1]):
            ends = []  # the vector may run on into the next row
    return dict(enumerate(ends)) | {-1: (touch.offset, touch.offset + spread)}


def _lies_in(scope: Scope, ends: tuple[Expr, Expr], start: Expr, extent: Expr) -> bool:
    return scope.implies(ends[0] - start) and scope.implies(start + extent - 1 - ends[1])
