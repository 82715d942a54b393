"""Whether a domain has a point. Every claim comes down to that once its structure has been used."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property

from inbounds.analysis.proofs import isl
from inbounds.analysis.proofs.domains import Limits, extended, holds_at, names_in
from inbounds.analysis.proofs.elimination import MAX_COLUMNS, LinearSystem
from inbounds.analysis.proofs.enumeration import Sample, box_of, is_small
from inbounds.analysis.proofs.hypotheses import Hypotheses
from inbounds.analysis.proofs.instances import by_instances
from inbounds.analysis.proofs.omega import OutOfSteps
from inbounds.analysis.proofs.polynomials import are_linear, divide
from inbounds.analysis.proofs.verdict import (
    Answer,
    Counterexample,
    Deadline,
    Holds,
    Point,
    Tier,
    Undecided,
    all_hold,
)
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import Expr, Extremum, Minimum, Product, atoms_of

NONLINEAR = Undecided("names multiply or divide each other, and neither a proof nor a witness was found")

_QUICK_STEPS = 3000
_PATIENT_STEPS = 15000
_NONLINEAR_SECONDS = 1.0  # isl splits on the values of factors, which need not end
_MAX_STRIDES = 2
_MAX_EXTREMA = 5  # each doubles the cases


def find_point(domain: Domain, deadline: Deadline, last: Tier = Tier.ISL) -> Answer:
    """`Holds` if the domain is empty, or one of its points. No tier dearer than `last` is tried."""
    if domain.known_empty:
        return Holds(Tier.INTERVALS)
    search = _Search(domain, deadline, last)
    return first_answer(
        [
            (Tier.ELIMINATION, lambda: search.eliminate(_QUICK_STEPS)),
            (Tier.ENUMERATION, lambda: search.sample() if is_small(search.box) else None),
            (Tier.STRUCTURE, search.contradict),
            (Tier.PROBING, search.sample),
            (Tier.PROBING, search.instantiate),
            (Tier.PROBING, search.split_extremum),
            (Tier.PROBING, lambda: search.eliminate(_PATIENT_STEPS)),
            (Tier.ISL_RELAXED, lambda: isl.relaxation_is_empty(domain, deadline)),
            (Tier.ISL, search.ask_isl),
        ],
        deadline,
        last,
    )


def is_nonnegative(domain: Domain, expr: Expr, deadline: Deadline, last: Tier = Tier.ISL) -> Answer:
    """A counterexample gives a value to the domain's names and to those of `expr`."""
    deadline.check()
    if domain.is_nonnegative(expr):
        return Holds(Tier.INTERVALS)
    if (corner := domain.corners.refuting(expr)) is not None:
        return Counterexample(corner, Tier.PROBING)
    if _holds_by_rows(domain, expr, deadline):
        return Holds(Tier.ELIMINATION)
    return find_point(domain.with_guard(expr, None, -1), deadline, last)


def _holds_by_rows(domain: Domain, expr: Expr, deadline: Deadline) -> bool:
    """`rows * n + rest` is at least 0 if `rows >= k` and `rest >= -k * n`, which are of lower degree."""

    def holds(part: Expr) -> bool:
        deadline.check()
        if domain.corners.refuting(part) is not None:
            return False
        if not are_linear([part]):
            return _holds_by_rows(domain, part, deadline)
        negated = _Search(domain.with_guard(part, None, -1), deadline, Tier.ELIMINATION)
        return isinstance(negated.eliminate(_QUICK_STEPS), Holds)

    factors = Counter(
        factor for atom, _ in expr.terms if isinstance(atom, Product) for factor in atom.operands
    )
    for stride, _ in factors.most_common(_MAX_STRIDES):
        rows, rest = divide(expr, stride)
        if domain.bounds(stride).low >= 0 and any(
            holds(rest + stride * k) and holds(rows - k) for k in (1, 0)
        ):
            return True
    return False


def first_answer(
    attempts: Iterable[tuple[Tier, Callable[[], Answer | None]]], deadline: Deadline, last: Tier
) -> Answer:
    """The first attempt that decides. Failing that, the last reason that one gave."""
    undecided = NONLINEAR
    for tier, attempt in attempts:
        deadline.check()
        answer = attempt() if tier.is_within(last) and tier.is_within(deadline.last) else None
        if isinstance(answer, Undecided):
            undecided = answer
        elif answer is not None:
            return answer
    return undecided


class _Search:
    def __init__(self, domain: Domain, deadline: Deadline, last: Tier) -> None:
        self._domain, self._deadline, self._last = domain, deadline, last
        self._lines = domain.inequalities
        self._is_linear = are_linear(self._lines)
        self._is_eliminated = False

    @cached_property
    def box(self) -> dict[str, range] | None:
        return box_of(self._domain)

    @cached_property
    def _hypotheses(self) -> Hypotheses:
        return Hypotheses(self._domain, self._deadline)

    def eliminate(self, steps: int) -> Answer | None:
        system = LinearSystem(self._hypotheses)
        if self._is_eliminated or system.width > MAX_COLUMNS:
            return None
        try:
            point = system.solve(steps, self._deadline)
        except OutOfSteps:
            return None
        self._is_eliminated = True
        return Holds(Tier.ELIMINATION) if point is None else self._replayed(point, Tier.ELIMINATION)

    def sample(self) -> Answer | None:
        if self.box is None:
            return None
        sample = Sample(self._domain, self.box, (), self._deadline)
        tier = Tier.ENUMERATION if sample.is_whole else Tier.PROBING
        return (
            self._replayed(sample.point(0), tier)
            if sample.count
            else Holds(tier)
            if sample.is_whole
            else None
        )

    def contradict(self) -> Answer | None:
        """The last guards are the negated claim, so look for a proof that one of them fails."""
        if self._is_linear:
            return None
        doubted = [slack for guard in self._domain.conditions[-2:] for slack in guard.slacks]
        return (
            Holds(Tier.STRUCTURE)
            if any(self._hypotheses.imply(-each - 1) for each in doubted[::-1])
            else None
        )

    def instantiate(self) -> Answer | None:
        def ask(limits: Limits, last: Tier) -> Answer:
            return find_point(limits.domain(self._domain), self._deadline, last)

        answer = None if self._is_linear else by_instances(ask, self._domain, (), self._last)
        return self._replayed(answer.point, answer.tier) if isinstance(answer, Counterexample) else answer

    def split_extremum(self) -> Answer | None:
        extrema = [atom for atom in atoms_of(self._lines) if isinstance(atom, Extremum)]
        if self._is_linear or not 0 < len(extrema) <= _MAX_EXTREMA:
            return None
        atom = extrema[0]
        sign = 1 if isinstance(atom, Minimum) else -1
        cases = (
            extended(Domain({}, [((other - chosen) * sign, 0, None)]), self._domain, {atom: chosen})
            for chosen, other in (atom.operands, atom.operands[::-1])
        )
        answer = all_hold(find_point(case, self._deadline, self._last) for case in cases)
        return self._replayed(answer.point, answer.tier) if isinstance(answer, Counterexample) else answer

    def ask_isl(self) -> Answer | None:
        patience = math.inf if self._is_linear else min(_NONLINEAR_SECONDS, self._deadline.remaining / 2)
        point = isl.sample(self._domain, self._deadline, patience)
        if isinstance(point, Undecided):
            return point if self._is_linear else NONLINEAR
        return Holds(Tier.ISL) if point is None else self._replayed(point, Tier.ISL)

    def _replayed(self, point: Point, tier: Tier) -> Counterexample | None:
        point = {name: point.get(name, 1) for name in names_in(self._domain)}
        return Counterexample(point, tier) if holds_at(self._domain, point) else None
