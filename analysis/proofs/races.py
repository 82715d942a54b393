"""Whether two threads can touch one element."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from inbounds.analysis.proofs.digits import place_determines_owner
from inbounds.analysis.proofs.domains import Footprint, Limits, extended, holds_at, primed, values_at, where
from inbounds.analysis.proofs.enumeration import Sample, box_of, is_small
from inbounds.analysis.proofs.hypotheses import Hypotheses
from inbounds.analysis.proofs.instances import by_instances
from inbounds.analysis.proofs.points import find_point, first_answer
from inbounds.analysis.proofs.polynomials import are_linear, divide, strides
from inbounds.analysis.proofs.verdict import Answer, Counterexample, Deadline, Holds, Point, Tier, all_hold
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import ONE, ZERO, Expr, Variable, replace_atoms, variable


def find_collision(first: Footprint, second: Footprint, deadline: Deadline, last: Tier = Tier.ISL) -> Answer:
    pair = _Pair(first, second, deadline, last)
    return first_answer(
        [
            (Tier.INTERVALS, pair.are_apart),
            (Tier.STRUCTURE, pair.undo_digits),
            (Tier.STRUCTURE, pair.step_aside),
            (Tier.ENUMERATION, lambda: pair.sample() if is_small(pair.box) else None),
            (Tier.ELIMINATION, lambda: pair.instantiate(briefly=True)),
            (Tier.ELIMINATION, lambda: pair.solve(Tier.ELIMINATION)),
            (Tier.PROBING, pair.sample),
            (Tier.PROBING, pair.instantiate),
            (Tier.ISL_RELAXED, lambda: pair.solve(last)),
        ],
        deadline,
        last,
    )


class _Pair:
    def __init__(self, first: Footprint, second: Footprint, deadline: Deadline, last: Tier) -> None:
        self._first, self._second, self._deadline, self._last = first, second, deadline, last
        self._renaming = primed(second)
        self._private = frozenset(first.private).union(*[each.variables for each in self._renaming.values()])

    @cached_property
    def box(self) -> dict[str, range] | None:
        """Only for a footprint against itself, since then one sample serves for both points."""
        first = self._first
        return box_of(first.domain, *first.place, *first.owner) if first == self._second else None

    @cached_property
    def _joint(self) -> Domain:
        return extended(self._first.domain, self._second.domain, self._renaming)

    @cached_property
    def _gaps(self) -> list[Expr]:
        """The first place less the second."""
        return self._differences(self._first.place, self._second.place)

    @cached_property
    def _is_linear(self) -> bool:
        both = self._first, self._second
        return are_linear([expr for each in both for expr in (*each.domain.inequalities, *each.place)])

    @cached_property
    def _meeting(self) -> Domain:
        """The pairs of points with equal places."""
        return where(self._joint, [(digit, 0) for gap in self._gaps for digit in self._digits(gap)])

    def are_apart(self) -> Answer | None:
        one, other = self._first.domain, self._second.domain
        ends = [
            (one.bounds(a), other.bounds(b))
            for a, b in zip(self._first.place, self._second.place, strict=True)
        ]
        if one.known_empty or other.known_empty or any(a.high < b.low or b.high < a.low for a, b in ends):
            return Holds(Tier.INTERVALS)
        return None

    def undo_digits(self) -> Answer | None:
        return (
            Holds(Tier.STRUCTURE)
            if place_determines_owner(self._first, self._second, self._deadline)
            else None
        )

    def step_aside(self) -> Answer | None:
        """Most collisions are of neighbours: the lowest point, and those with one variable 1 higher."""
        first = self._first
        lowest = first.domain.corners.refuting(-ONE) if first == self._second else None
        if lowest is None:
            return None
        start = dict.fromkeys(first.sizes, 1) | {**lowest}
        seen: dict[tuple[int, ...], Point] = {}
        for point in (start, *[start | {name: start[name] + 1} for name in first.private]):
            self._deadline.check()
            if holds_at(first.domain, point):
                other = seen.setdefault(values_at(first.place, point), point)
                if values_at(first.owner, other) != values_at(first.owner, point):
                    return Counterexample(other, Tier.PROBING, point)
        return None

    def sample(self) -> Answer | None:
        if self.box is None:
            return None
        first = self._first
        place = [*first.place, *map(variable, first.sizes)]
        sample = Sample(first.domain, self.box, [*place, *first.owner], self._deadline)
        tier = Tier.ENUMERATION if sample.is_whole else Tier.PROBING
        rows = sample.collision(len(place)) if first.owner else None
        if rows is None:
            return Holds(tier) if sample.is_whole else None
        return Counterexample(sample.point(rows[0]), tier, sample.point(rows[1]))

    def instantiate(self, briefly: bool = False) -> Answer | None:
        def ask(limits: Limits, last: Tier) -> Answer:
            return find_collision(
                limits.footprint(self._first), limits.footprint(self._second), self._deadline, last
            )

        sizes = list(dict.fromkeys([*self._first.sizes, *self._second.sizes]))
        return (
            None
            if self._is_linear or not sizes
            else by_instances(ask, self._joint, self._gaps, self._last, sizes, briefly=briefly)
        )

    def solve(self, last: Tier) -> Answer:
        answer = all_hold(find_point(case, self._deadline, last) for case in self._cases())
        if not isinstance(answer, Counterexample):
            return answer
        first, second = self._first, self._second
        both = {name: answer.point.get(name, 1) for name in (*first.sizes, *second.sizes)}
        point = {name: answer.point[name] for name in first.private}
        other = {name: self._renaming[Variable(name)].evaluate(answer.point) for name in second.private}
        return Counterexample(both | point, answer.tier, both | other)

    def _cases(self) -> Iterator[Domain]:
        """The ways for owners to differ: by the first coordinate that does, and its direction."""
        domain = self._meeting
        for change in self._differences(self._first.owner, self._second.owner):
            if domain.known_empty:
                return
            yield domain.with_guard(change, 1, None)
            if self._first != self._second:
                yield domain.with_guard(change, None, -1)
            domain = domain.with_guard(change, 0, 0)

    def _digits(self, gap: Expr) -> list[Expr]:
        """Expressions that are all 0 just where `gap` is: `high * n + low` with `|low| < n` needs both."""
        if self._is_linear:
            return [gap]
        hypotheses = Hypotheses(self._joint, self._deadline)
        digits, pending = [], [gap]
        for expr in pending:
            for stride in strides(expr, lambda atom: self._private.isdisjoint(atom.variables)):
                high, low = divide(expr, stride)
                size = None if high is ZERO or not stride.terms else hypotheses.positive(stride)
                if size and hypotheses.imply(size - 1 - low) and hypotheses.imply(size - 1 + low):
                    pending += [high, low]
                    break
            else:
                digits.append(expr)
        return digits

    def _differences(self, mine: tuple[Expr, ...], theirs: tuple[Expr, ...]) -> list[Expr]:
        return [a - b for a, b in zip(mine, replace_atoms(theirs, self._renaming), strict=True)]
