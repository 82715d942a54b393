"""From a question to a claim that a person can act on: the smallest witness, what fails there, and a fix."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from inbounds.analysis.proofs import fixes
from inbounds.analysis.proofs.access import Access, Obligation, Sizes
from inbounds.analysis.proofs.domains import NO_LIMITS, Footprint, Limits, fails_at
from inbounds.analysis.proofs.goals import Goals
from inbounds.analysis.proofs.search import covers, never_collide
from inbounds.analysis.proofs.smallest import smallest
from inbounds.analysis.proofs.verdict import (
    Answer,
    Claim,
    Counterexample,
    Deadline,
    Fix,
    Holds,
    Tier,
    Undecided,
    all_hold,
)
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import Expr

_GUESS_EFFORT = 1.0, Tier.ELIMINATION  # dearer tiers mostly look for witnesses, which a guess does not need


@dataclass(frozen=True, slots=True)
class Prover:
    """Settles claims about one set of sizes, within one deadline."""

    sizes: Sizes
    deadline: Deadline

    def bounds(self, access: Access) -> Claim:
        def guard(deadline: Deadline) -> Fix | None:
            def mends(domain: Domain) -> Answer:
                return Goals(each._replace(domain=domain) for each in access.bounds).hold(deadline)

            return fixes.digit_guard(access, self.sizes, mends, deadline) or fixes.index_guard(
                access, mends, deadline
            )

        return self.ranges("bounds", access.subject, access.bounds, guard)

    def overflow(
        self, subject: str, obligations: Sequence[Obligation], shapes: Iterable[Sequence[Expr]]
    ) -> Claim:
        return self.ranges(
            "overflow", subject, obligations, partial(fixes.widening, obligations, self.sizes), shapes
        )

    def ranges(
        self,
        kind: str,
        subject: str,
        obligations: Sequence[Obligation],
        remedy: Callable[[Deadline], Fix | None] = lambda deadline: None,
        shapes: Iterable[Sequence[Expr]] = (),
    ) -> Claim:
        """One claim for all the obligations, so that its witness is the smallest for any of them."""
        goals = Goals(obligations)
        answer = goals.hold(self.deadline)
        if isinstance(answer, Counterexample) and self.deadline.remaining:
            answer = goals.descended(self._with_sizes(answer), self.sizes.floors)
        conditions = fixes.size_conditions(self.sizes, goals.doubtful, shapes)
        claim = self._settled(kind, subject, answer, goals.hold, conditions, remedy, goals)
        if claim.witness is None:
            return claim
        point = goals.nearest(claim.witness, self.sizes.names)
        span, _, ends, what = next(each for each in goals.doubtful if fails_at(each.domain, each.ends, point))
        value, low, high = (expr.evaluate(point) for expr in ends.exprs)
        reason = f"{fixes.quoted(span)} is {value}, outside the range [{low}, {high}] of {what}"
        return replace(claim, witness=point, reason=reason, value=value, span=span)

    def races(
        self,
        subject: str,
        first: Access,
        second: Access,
        pairs: Sequence[tuple[Footprint, Footprint]],
        can_happen: Callable[[Counterexample], bool] = lambda found: True,
    ) -> Claim:
        """`pairs` hold every way in which the two accesses can run at the same time."""

        def vetted(answer: Answer) -> Answer:
            if isinstance(answer, Counterexample) and not can_happen(answer):
                return Undecided("the only collision that was found cannot happen, but another may")
            return answer

        def ask(deadline: Deadline, limits: Limits = NO_LIMITS) -> Answer:
            return all_hold(vetted(never_collide(one, other, deadline, limits)) for one, other in pairs)

        def guard(deadline: Deadline) -> Fix | None:
            def mends(domain: Domain) -> Answer:
                guarded = [[replace(each, domain=domain) for each in pair] for pair in pairs]
                return all_hold(never_collide(one, other, deadline) for one, other in guarded)

            return fixes.digit_guard(first, self.sizes, mends, deadline) if first is second else None

        claim = self._settled("races", subject, ask(self.deadline), ask, (), guard)
        if claim.witness is None:
            return claim
        element = tuple(index.evaluate(claim.witness) for index in first.footprint.place)
        span = first.index and replace(first.index[0], end=first.index[-1].end)
        return replace(
            claim, reason=f"two threads touch element {list(element)}", element=element, span=span or None
        )

    def coverage(self, subject: str, writes: Sequence[Access], shape: Sequence[Expr]) -> Claim:
        def ask(deadline: Deadline, limits: Limits = NO_LIMITS) -> Answer:
            return covers([write.footprint for write in writes], shape, deadline, limits, self.sizes.domain)

        conditions = fixes.size_conditions(self.sizes, [each for write in writes for each in write.bounds])
        claim = self._settled("coverage", subject, ask(self.deadline), ask, conditions, lambda deadline: None)
        if claim.element is None:
            return claim
        return replace(claim, reason=f"nothing writes element {list(claim.element)}")

    def emptiness(self, subject: str, domain: Domain) -> list[str]:
        """A note if the domain has no point, or may have none."""
        answer = fixes.emptiness(domain, self.deadline)
        if isinstance(answer, Counterexample):
            return []
        state = "is empty" if isinstance(answer, Holds) else "may be empty (no point of it was found)"
        return [f"the domain of {subject} {state}, and an empty domain proves any claim about its points"]

    def _settled(
        self,
        kind: str,
        subject: str,
        answer: Answer,
        ask: fixes.Question,
        conditions: Iterable[fixes.SizeCondition],
        remedy: Callable[[Deadline], Fix | None],
        goals: Goals | None = None,
    ) -> Claim:
        """With `goals`, corners have already guessed the least sizes, and can guess the safe ones."""
        if not isinstance(answer, Counterexample):
            return Claim.answered(kind, subject, answer)
        floors = self.sizes.floors
        confirm = partial(ask, self.deadline.share(*_GUESS_EFFORT)) if goals else None
        found, is_least = smallest(partial(ask, self.deadline), self._with_sizes(answer), floors, confirm)
        found = self._with_sizes(found)
        mended = remedy(self.deadline.share(*_GUESS_EFFORT)) if self.deadline.remaining else None
        caps = fixes.caps(found.point, floors, goals)
        offered = [
            *fixes.safe_sizes(ask, self.sizes, caps, conditions, self.deadline.share(*_GUESS_EFFORT)),
            mended,
        ]
        claim = Claim.answered(kind, subject, found)
        return replace(claim, minimal=is_least if floors else None, fixes=tuple(filter(None, offered)))

    def _with_sizes(self, found: Counterexample) -> Counterexample:
        floors = self.sizes.floors
        return replace(
            found, point={**floors, **found.point}, other=found.other and {**floors, **found.other}
        )
