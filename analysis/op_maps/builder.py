"""Writes a map one variable and one guard at a time, with XLA's names: d0, s0 and rt0."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from inbounds.analysis.hlo.sizes import Dimension, domain_of, expr_of
from inbounds.indexing.expr import Expr, ExprLike, as_expr, variable
from inbounds.indexing.map import IndexingMap, RuntimeSource


class MapBuilder:
    """A map under construction, whose dimensions are the coordinates of a tensor of `shape`."""

    def __init__(self, shape: Sequence[Dimension], others: Iterable[Dimension] = ()) -> None:
        """The sizes of `shape` and of `others` get their ranges."""
        self._domain = domain_of([*shape, *others])
        self._dimensions: list[str] = []
        self._range_variables: list[str] = []
        self._runtime_variables: list[str] = []
        self._sources: dict[str, RuntimeSource] = {}
        self.coordinates = tuple(self._declare(self._dimensions, "d", size) for size in shape)

    def each(self, count: Dimension) -> Expr:
        """A new range variable that takes every value from 0 to `count - 1`."""
        return self._declare(self._range_variables, "s", count)

    def offset(
        self, last: Dimension, operand: int | str, element: Iterable[Expr] = (), *, clamped: bool = True
    ) -> Expr:
        """A new runtime variable from 0 to `last`, read from an element of an operand."""
        made = self._declare(self._runtime_variables, "rt", last + 1)
        source = RuntimeSource(
            operand, tuple(element), (0, last) if clamped and isinstance(last, int) else None
        )
        self._sources[self._runtime_variables[-1]] = source
        return made

    def inside(self, position: Expr, count: Dimension, step: int = 1) -> Expr:
        """Which of `count` elements, laid `step` apart from 0, is at `position`. Guards that one is."""
        last = expr_of((count - 1) * step)
        if min(self._domain.bounds(slack).low for slack in (position, last - position)) < 0:
            self._domain = self._domain.with_guard(position, 0, last)
        if step == 1:
            return position
        self._domain = self._domain.with_guard(position % step, 0, 0)
        return position // step

    def to(self, results: Iterable[ExprLike]) -> IndexingMap:
        return IndexingMap(
            tuple(self._dimensions),
            tuple(map(as_expr, results)),
            self._domain,
            tuple(self._range_variables),
            tuple(self._runtime_variables),
            dict(self._sources),
        )

    def _declare(self, names: list[str], prefix: str, count: Dimension) -> Expr:
        names.append(f"{prefix}{len(names)}")
        self._domain = self._domain.with_variable(names[-1], 0, expr_of(count) - 1)
        return variable(names[-1])


def by_axis(placed: dict[int, Expr]) -> list[Expr]:
    """Coordinates that were worked out in any order, in the order of their axes."""
    return [placed[axis] for axis in range(len(placed))]


def other_axes(rank: int, *taken: Iterable[int]) -> list[int]:
    return sorted(set(range(rank)).difference(*taken))
