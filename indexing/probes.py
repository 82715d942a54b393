"""A few points at the edges of a domain's ranges."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from random import Random

from inbounds.indexing.bounds import is_finite
from inbounds.indexing.domain import Domain, Point
from inbounds.indexing.errors import MapError
from inbounds.indexing.expr import variable

_PROBES = 24
_LARGEST_PROBED_SIZE = 12


def probes(domain: Domain, more_names: Iterable[str] = ()) -> Iterator[Point]:
    """A few points of the ranges, always the same ones, corners first. The guards may fail at them."""
    sizes = sorted(domain.names.union(more_names) - domain.ranges.keys())
    for attempt in range(_PROBES):
        rng = _Choices(attempt)
        point = {}
        for name in sizes:
            low, high = domain.bounds(variable(name))
            point[name] = rng.between(low, min(high, low + _LARGEST_PROBED_SIZE))
        try:
            for name, (first, last) in domain.ranges.items():
                low, high = domain.bounds(variable(name))
                low = max(low, first.evaluate(point)) if first.terms else low
                high = min(high, last.evaluate(point)) if last.terms else high
                if low > high or not (is_finite(low) and is_finite(high)):
                    break
                point[name] = rng.between(low, high)
            else:
                yield point
        except MapError:
            continue


class _Choices:
    """All low ends, then all high ends, then seeded mixtures of ends and inner values."""

    def __init__(self, attempt: int) -> None:
        self._attempt = attempt
        self._rng = Random(attempt) if attempt > 1 else None

    def between(self, low: int, high: int) -> int:
        if self._rng is None or low >= high:
            return high if self._attempt else low
        return self._rng.choice((low, high, self._rng.randint(low, high), self._rng.randint(low, high)))
