"""The three questions that every claim is made of: ranges, collisions and coverage.

Each is about all sizes. A counterexample is replayed against the question as it was asked, whichever tier
found it. `limits` narrows the sizes, which is how `smallest` lowers them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from inbounds.analysis.proofs.coverage import find_gap
from inbounds.analysis.proofs.domains import NO_LIMITS, Footprint, Limits, holds_at, names_in, values_at
from inbounds.analysis.proofs.points import is_nonnegative
from inbounds.analysis.proofs.races import find_collision
from inbounds.analysis.proofs.verdict import (
    Answer,
    Counterexample,
    Deadline,
    OutOfTime,
    Undecided,
    all_hold,
)
from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.errors import LimitError, MapError
from inbounds.indexing.expr import ExprLike, as_expr


def always_within(
    domain: Domain,
    expr: ExprLike,
    low: ExprLike | None,
    high: ExprLike | None,
    deadline: Deadline,
    limits: Limits = NO_LIMITS,
) -> Answer:
    """Whether `low <= expr <= high` on the whole domain. An end of None is open."""
    claim = Guard.of(expr, low, high)

    def search() -> Answer:
        narrowed = limits.domain(domain)
        return all_hold(is_nonnegative(narrowed, slack, deadline) for slack in limits.exprs(claim.slacks))

    def replays(found: Counterexample) -> bool:
        return holds_at(domain, found.point) and not claim.holds(found.point)

    return _answer(search, replays, limits, names_in(domain, *claim.exprs))


def never_collide(
    first: Footprint, second: Footprint, deadline: Deadline, limits: Limits = NO_LIMITS
) -> Answer:
    """Whether points with different owners never have equal places. They agree on sizes and shared names."""

    def search() -> Answer:
        one = limits.footprint(first)
        return find_collision(one, one if second == first else limits.footprint(second), deadline)

    def replays(found: Counterexample) -> bool:
        point, other = found.point, found.other or {}
        return (
            holds_at(first.domain, point)
            and holds_at(second.domain, other)
            and all(point[name] == other[name] for name in sizes)
            and values_at(first.place, point) == values_at(second.place, other)
            and values_at(first.owner, point) != values_at(second.owner, other)
        )

    sizes = [*first.sizes, *second.sizes]
    return _answer(search, replays, limits, sizes)


def covers(
    footprints: Sequence[Footprint],
    shape: Sequence[ExprLike],
    deadline: Deadline,
    limits: Limits = NO_LIMITS,
    given: Domain | None = None,
) -> Answer:
    """Whether every element of `shape` is some footprint's place, for all sizes and shared names.

    Those values are the points of `given`: by default, the ranges of the shared names, which must then be the
    same in every footprint. A footprint's guard on the sizes only switches that footprint off.
    """
    extents = tuple(map(as_expr, shape))
    if given is None:
        given = Domain(
            {name: ends for f in footprints for name, ends in f.domain.ranges.items() if name in f.shared}
        )

    def search() -> Answer:
        narrowed = [limits.footprint(footprint) for footprint in footprints]
        return find_gap(narrowed, limits.exprs(extents), limits.domain(given), deadline)

    def replays(found: Counterexample) -> bool:
        """That nothing writes the element is no one point's property: `coverage` proves it."""
        inside = zip(found.element or (), values_at(extents, found.point), strict=True)
        return holds_at(given, found.point) and all(0 <= index < extent for index, extent in inside)

    sizes = [*names_in(given, *extents), *[name for footprint in footprints for name in footprint.sizes]]
    return _answer(search, replays, limits, sizes)


def _answer(
    search: Callable[[], Answer], replays: Callable[[Counterexample], bool], limits: Limits, names: list[str]
) -> Answer:
    try:
        found = limits.completed(search())
        if not isinstance(found, Counterexample):
            return found
        idle = dict.fromkeys(names, 1)  # a size that cancels out of the question may have any value
        other = None if found.other is None else {**idle, **found.other}
        found = Counterexample({**idle, **found.point}, found.tier, other, found.element)
        return found if replays(found) else Undecided(f"a witness from {found.tier} did not replay")
    except OutOfTime as stop:
        return Undecided(str(stop))
    except (LimitError, MapError) as error:
        return Undecided(error.message)
