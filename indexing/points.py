"""Finds points of a domain: by trying its edges first, and by asking isl only if that settles nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from inbounds.indexing import isl_bridge
from inbounds.indexing.domain import Domain, Point
from inbounds.indexing.errors import MapError
from inbounds.indexing.expr import Expr
from inbounds.indexing.probes import probes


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
