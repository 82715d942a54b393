"""A map as a relation between dimensions and results: equality, exact ranges, and isl's form of it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from inbounds.indexing import isl_bridge, points
from inbounds.indexing.bounds import Bounds
from inbounds.indexing.domain import Domain, Guard, Point
from inbounds.indexing.errors import ArgumentError, MapError
from inbounds.indexing.expr import Expr, substitute_all, variable
from inbounds.indexing.form import MapForm
from inbounds.indexing.simplification import simplified


class Difference(NamedTuple):
    """One map gives `result` at `point`, and the other does not."""

    point: dict[str, int]  # the first map's dimensions, and the sizes
    result: tuple[int, ...]
    in_first: bool


class _Graph(NamedTuple):
    """A map whose variables are named by position, with names that no size can have."""

    domain: Domain
    results: tuple[Expr, ...]
    inner: int

    @classmethod
    def of(cls, m: MapForm) -> _Graph:
        inner = m.range_variables + m.runtime_variables
        names = dict(
            zip(m.dimensions + inner, _numbered("d", m.dimensions) + _numbered("s", inner), strict=True)
        )
        values = {old: variable(new) for old, new in names.items()}
        ranges = {
            names.get(name, name): (low.substitute(values), high.substitute(values))
            for name, (low, high) in m.domain.ranges.items()
        }
        domain = Domain(ranges, [guard.substitute(values) for guard in m.domain.guards])
        return cls(domain, substitute_all(m.results, values), len(inner))


def difference(first: MapForm, second: MapForm, seconds: float) -> Difference | None:
    if not isinstance(second, type(first)):
        raise ArgumentError(f"expected an IndexingMap to compare with, got {type(second).__name__}")
    ours, theirs = (f"{len(m.dimensions)} dimensions and {len(m.results)} results" for m in (first, second))
    if ours != theirs:
        if all(points.find_point(m.domain, seconds=seconds) is None for m in (first, second)):
            return None  # KNOWN EMPTY has no ranks
        raise MapError(f"cannot compare a map of {ours} with this one, of {theirs}", second.head)
    if clash := set(first.dimensions) & set(second.sizes):
        raise MapError(
            f"cannot compare: {min(clash)} is a dimension of one map and a size of the other", first.head
        )
    deadline = time.monotonic() + seconds
    sizes = sorted({*first.sizes, *second.sizes})
    dimensions = _numbered("d", first.dimensions)
    graphs = [_Graph.of(simplified(m, drop=True, seconds=0)) for m in (first, second)]
    for in_first, (graph, other) in ((True, graphs), (False, graphs[::-1])):
        if found := _only_in(graph, other, [*dimensions, *sizes], deadline):
            at, result = found
            point = {name: at[key] for name, key in zip(first.dimensions, dimensions, strict=True)}
            return Difference(point | {size: at[size] for size in sizes}, result, in_first)
    return None


def result_ranges(m: MapForm, seconds: float) -> tuple[Bounds, ...]:
    deadline = time.monotonic() + seconds
    m = simplified(m, seconds=0)
    if points.find_point(m.domain, seconds=seconds) is None:
        raise MapError("an empty map's results have no range")

    def greatest(expr: Expr) -> Any:
        high = m.domain.bounds(expr).high
        if type(high) is int and points.probe(m.domain, [[expr - high]]) is not None:
            return high
        return isl_bridge.greatest(m.domain, expr, seconds=deadline - time.monotonic())

    return tuple(Bounds(-greatest(-result), greatest(result)) for result in m.results)


def to_isl(m: MapForm, seconds: float) -> Any:
    return isl_bridge.to_map(
        (m.domain, m.results), m.sizes + m.runtime_variables, m.dimensions, seconds=seconds
    )


def _only_in(
    graph: _Graph, other: _Graph, shared: list[str], deadline: float
) -> tuple[Point, tuple[int, ...]] | None:
    """A point and a result that `graph` relates and `other` does not."""
    if other.inner <= graph.inner:  # give the other's inner variables the values of ours
        point = _mismatch(graph, other, deadline)
        if point is None:
            return None
        if not other.inner:
            point = dict.fromkeys(shared, 1) | point
            return point, tuple(result.evaluate(point) for result in graph.results)
    return isl_bridge.find_unmatched(graph[:2], [other[:2]], shared, seconds=deadline - time.monotonic())


def _mismatch(graph: _Graph, other: _Graph, deadline: float) -> Point | None:
    """A point of `graph` that is outside `other`, or at which the results differ."""
    domain = graph.domain
    outside = [guard for guard in other.domain.conditions if guard not in domain.conditions]
    unequal = [Guard.of(a - b, 0, 0) for a, b in zip(graph.results, other.results, strict=True)]
    for guards, rewrite in ((outside, lambda slack: slack), (unequal, domain.simplify)):
        broken = [[-1 - rewrite(slack)] for guard in guards for slack in guard.slacks]
        if (point := points.find_point(domain, broken, seconds=deadline - time.monotonic())) is not None:
            return point
    return None


def _numbered(stem: str, names: Sequence[str]) -> list[str]:
    return [f"#{stem}{k}" for k in range(len(names))]
