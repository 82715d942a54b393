"""Finds points of a domain: by trying its edges first, and by asking isl only if that settles nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from random import Random

from inbounds.indexing import isl_bridge
from inbounds.indexing.bounds import is_finite
from inbounds.indexing.domain import Domain
from inbounds.indexing.errors import MapError
from inbounds.indexing.expr import Expr, variable
from inbounds.indexing.isl_bridge import Point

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


def satisfies(point: Point, nonnegative: Iterable[Expr]) -> bool:
    try:
        return all(expr.evaluate(point) >= 0 for expr in nonnegative)
    except MapError:  # a divisor is zero outside the domain
        return False


def find_point(
    domain: Domain, alternatives: Sequence[Sequence[Expr]] = ((),), *, seconds: float
) -> Point | None:
    """What `isl_bridge.find_point` answers, without isl where that is easy."""
    possible = [each for each in alternatives if not any(domain.is_nonnegative(-1 - expr) for expr in each)]
    if domain.known_empty or not possible:
        return None
    point = probe(domain, possible)
    return isl_bridge.find_point(domain, possible, seconds=seconds) if point is None else point


def probe(domain: Domain, alternatives: Sequence[Sequence[Expr]]) -> Point | None:
    """The first of `probes` that `find_point` could return."""
    slacks = [slack for guard in domain.guards for slack in guard.slacks]
    for point in probes(domain, [name for each in alternatives for expr in each for name in expr.variables]):
        if satisfies(point, slacks) and any(satisfies(point, each) for each in alternatives):
            return point
    return None


class _Choices:
    """All low ends, then all high ends, then seeded mixtures of ends and inner values."""

    def __init__(self, attempt: int) -> None:
        self._attempt = attempt
        self._rng = Random(attempt) if attempt > 1 else None

    def between(self, low: int, high: int) -> int:
        if self._rng is None or low >= high:
            return high if self._attempt else low
        return self._rng.choice((low, high, self._rng.randint(low, high), self._rng.randint(low, high)))
