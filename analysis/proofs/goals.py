"""Many range questions as one: which of them matter, and a guess at the least sizes at which one fails."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from inbounds.analysis.proofs.access import Obligation
from inbounds.analysis.proofs.domains import NO_LIMITS, Limits, fails_at
from inbounds.analysis.proofs.search import always_within
from inbounds.analysis.proofs.verdict import Answer, Counterexample, Deadline, Point, all_hold
from inbounds.indexing.corners import last_nonnegative
from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.expr import ZERO, Expr

_MOST_COMPARED = 8  # keeps the cost linear in the number of obligations


class Goals:
    """Obligations, restated as expressions that are to be at least 0, each on its domain.

    One that intervals show to be no less than another is left out: a sum that fits covers its parts.
    """

    def __init__(self, obligations: Iterable[Obligation]) -> None:
        self.doubtful = [each for each in obligations if not each.is_plain]
        self._goals: list[tuple[Domain, Expr]] = []
        for each in reversed(self.doubtful):
            for slack in each.ends.slacks:
                self._add(each.domain, slack)

    def hold(self, deadline: Deadline, limits: Limits = NO_LIMITS) -> Answer:
        return all_hold(
            always_within(domain, goal, 0, None, deadline, limits) for domain, goal in self._goals
        )

    def descended(self, found: Counterexample, floors: Mapping[str, int]) -> Counterexample:
        """A counterexample at the least sizes at which a corner fails. Smaller ones may fail elsewhere."""
        sizes = {name: found.point[name] for name in floors}
        if not sizes or self._worst(sizes)[0] < 0:
            return found
        # All go down together first, since a guard that ties them would stop each one alone.
        high = [name for name in floors if sizes[name] > floors[name]]
        for names in [high] * (len(high) > 1) + [[name] for name in reversed(high)]:
            sizes = self._descended(sizes, {name: floors[name] for name in names})
        point = self._worst(sizes)[1]
        return Counterexample(point, found.tier) if self._failing(point) else found

    def passing_cap(self, floors: Mapping[str, int], most: int) -> int:
        """The greatest value, up to `most`, at which the corners pass if every size has it; or 0."""

        def margin(value: int) -> int:
            return -1 - self._worst(dict.fromkeys(floors, value))[0]

        least = max(floors.values())
        return last_nonnegative(margin, least, most) if least <= most and margin(least) >= 0 else 0

    def nearest(self, point: Point, sizes: Sequence[str]) -> Point:
        """A failure at the same sizes, where the index has only just left its range."""
        for domain, goal in self._failing(point)[:1]:
            if self._failing(lowered := domain.corners.lowered(point, sizes, goal)):
                return lowered
        return point

    def _descended(self, sizes: dict[str, int], floors: Mapping[str, int]) -> dict[str, int]:
        """The last sizes at which a corner fails, on the straight line from `sizes` to `floors`."""
        length = max(1, *[sizes[name] - floor for name, floor in floors.items()])

        def along(step: int) -> dict[str, int]:
            return sizes | {name: low + (sizes[name] - low) * step // length for name, low in floors.items()}

        return along(last_nonnegative(lambda step: self._worst(along(step))[0], length, 0))

    def _failing(self, point: Point) -> list[tuple[Domain, Expr]]:
        return [
            (domain, goal) for domain, goal in self._goals if fails_at(domain, Guard(goal, ZERO, None), point)
        ]

    def _add(self, domain: Domain, goal: Expr) -> None:
        if domain.bounds(goal).low >= 0:
            return
        recent = self._goals[-_MOST_COMPARED:]
        if not any(_follows((domain, goal), kept) for kept in recent):
            self._goals[-_MOST_COMPARED:] = [kept for kept in recent if not _follows(kept, (domain, goal))]
            self._goals.append((domain, goal))

    def _worst(self, sizes: Mapping[str, int]) -> tuple[int, Point]:
        """By how much the worst corner at these sizes fails, less 1, and that corner."""
        failures = [
            (-1 - corner.of(goal), corner.point)
            for domain, goal in self._goals
            for corner in domain.corners.at(sizes, goal)
        ]
        return max(failures, key=lambda failure: failure[0], default=(-1, {}))


def _follows(weaker: tuple[Domain, Expr], stronger: tuple[Domain, Expr]) -> bool:
    (part, goal), (whole, known) = weaker, stronger
    is_inside = part is whole or (part.ranges == whole.ranges and set(whole.guards) <= set(part.guards))
    if not is_inside:
        return False
    excess, ends = goal - known, part.facts.atom_bounds
    return bool(sum([k * ends(atom)[k < 0] for atom, k in excess.terms]) >= -excess.constant)
