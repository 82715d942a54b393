"""A conjecture on its way to becoming a claim."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple

from inbounds.analysis.proofs.model.terms import Term
from inbounds.analysis.proofs.obligations.questions import Conjecture, Exclusive, Obligation
from inbounds.analysis.proofs.report.claims import Claim, Verdict
from inbounds.analysis.proofs.solve.answers import Counterexample, Tier, Undecided
from inbounds.analysis.proofs.solve.context import outermost
from inbounds.indexing.errors import Span

# Each obligation that was taken as proved, and its claim; a lemma has none. Provers add to this list while an
# audit is under way, whichever front end made them.
PROOFS: ContextVar[list[tuple[Obligation, Claim | None]] | None] = ContextVar("proofs", default=None)


class Remedy(NamedTuple):
    """A front end's guess at a fix. It is offered if all the conjectures of the changed kernel are proved."""

    kind: str
    description: str
    conjectures: Callable[[], Iterable[Conjecture]]


class Finding:
    def __init__(self, conjecture: Conjecture, kernel: str | None) -> None:
        self.conjecture = conjecture
        self.claim = Claim(
            conjecture.kind,
            conjecture.subject,
            Verdict.UNKNOWN,
            reason="the timeout passed",
            assumptions=conjecture.assumptions,
            kernel=kernel,
            span=conjecture.span,
            premises=conjecture.premises,
        )
        self.unproved = list(conjecture.obligations)
        self.found: Counterexample | None = None
        self.tiers: set[Tier] = set()
        self.is_open = True  # whether more effort or more time may change the claim
        self.seconds = 0.0
        self._has_reason = False  # for being unknown, other than the timeout

    def conclude(self) -> None:
        """All its obligations hold."""
        self.is_open, reason = False, self.conjecture.unknown
        verdict, tier = (Verdict.UNKNOWN, None) if reason else (Verdict.PROVED, Tier.dearest(self.tiers))
        self.claim = replace(self.claim, verdict=verdict, tier=tier, reason=reason, span=self.conjecture.span)

    def doubt(self, obligation: Obligation, answer: Undecided) -> None:
        if answer.is_final or not self._has_reason:
            self._has_reason = answer.is_final
            self.claim = replace(self.claim, reason=answer.reason, span=self._span(obligation))

    def refute(self, found: Counterexample) -> Undecided | None:
        """Replays a witness. If it is not real, this says why, and the finding stays as it was."""
        failure = self.conjecture.replay(found.obligation, found.witness)
        if isinstance(failure, str):
            return Undecided(failure)
        self.found, self.is_open = found, False
        self.claim = replace(
            self.claim,
            verdict=Verdict.REFUTED,
            tier=found.tier,
            span=self._span(found.obligation),
            reason=failure.reason,
            witness=failure.point,
            other=failure.other,
            element=failure.element,
            value=failure.value,
        )
        return None

    def _span(self, obligation: Obligation) -> Span | None:
        return (None if isinstance(obligation, Exclusive) else obligation.span) or self.conjecture.span


def floors_of(obligation: Obligation) -> dict[Term, int]:
    """Each parameter, and the least value that is worth trying: one that is negative is not any simpler."""
    ranges = outermost(obligation.scope).ranges
    return {variable: max(0, (low is not None and low.value) or 0) for variable, low, _ in ranges}
