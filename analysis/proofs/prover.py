"""Decides conjectures within a timeout, and turns each into a claim."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from inbounds.analysis.progress import working
from inbounds.analysis.proofs.model.terms import FALSE, Term
from inbounds.analysis.proofs.obligations.questions import Always, Conjecture, Obligation, Scope, Witness
from inbounds.analysis.proofs.report.claims import Claim
from inbounds.analysis.proofs.report.findings import PROOFS, Finding, Remedy, floors_of
from inbounds.analysis.proofs.solve.answers import Counterexample, Deadline, Effort, Holds, Undecided
from inbounds.analysis.proofs.solve.solver import Limits, Solver
from inbounds.indexing.errors import ArgumentError

__all__ = ["FIXES", "Finding", "Prover", "Remedy"]

FIXES = ("sizes", "widen", "guard")  # the kinds that the prover can guess by itself

_CLAIM_SECONDS = 60.0  # if there is no timeout
_LEMMA_SECONDS = 5.0  # counts of steps end the search for one sooner, unless the machine is very slow
_LEMMA_SHARE = 0.25  # of the time that is left
_POLISH_SECONDS = 4.0
_LEAST_SHARE_SECONDS = 0.25  # less would mostly be spent on starting again
_RETRIES = 2  # at full effort, with the time that other claims have left
_REPLAY_CAPS = (4, 256, 65536)  # on all parameters, for a witness in place of one that does not replay


class Prover:
    """`timeout` is in seconds from now, for all that it is asked. `each` limits some kinds of claim."""

    def __init__(self, timeout: float | None = None, each: Mapping[str, float] | None = None) -> None:
        is_number = isinstance(timeout, int | float) and not isinstance(timeout, bool)
        if timeout is not None and not (is_number and timeout > 0):
            raise ArgumentError(f"the timeout must be a positive number of seconds, not {timeout!r}")
        self.deadline = Deadline(math.inf if timeout is None else timeout)
        self._each, self._most = each or {}, _CLAIM_SECONDS if timeout is None else math.inf
        self._solver, self._proofs = Solver(), PROOFS.get()

    def proves(self, lemma: Always) -> bool:
        """With little effort. False says nothing."""
        seconds = min(_LEMMA_SECONDS, self.deadline.remaining * _LEMMA_SHARE)
        is_proved = isinstance(self._solver.decide(lemma, Effort.BRIEF, Deadline(seconds)), Holds)
        if is_proved:
            self._record(lemma)
        return is_proved

    def is_late(self) -> bool:
        return not self.deadline.remaining

    @property
    def settled(self) -> Callable[[Always], None] | None:
        """During an audit, what to tell of a lemma that was proved elsewhere."""
        return None if self._proofs is None else self._record

    def find(self, scope: Scope, effort: Effort = Effort.BRIEF) -> Witness | Undecided | None:
        """A point of the scope, or None if it has none."""
        answer = self._solver.decide(emptiness := Always(scope, FALSE), effort, self.deadline)
        if not isinstance(answer, Holds):
            return answer.witness if isinstance(answer, Counterexample) else answer
        self._record(emptiness)
        return None

    def decide(
        self, conjectures: Iterable[Conjecture], kernel: str | None = None, seconds: float = math.inf
    ) -> list[Finding]:
        """Their claims, with witnesses as they were found. It takes at most `seconds` of the timeout."""
        findings = [Finding(each, kernel) for each in conjectures]
        self.settle(findings, seconds)
        return findings

    def settle(
        self, findings: Sequence[Finding], seconds: float = math.inf, most: Effort = Effort.FULL
    ) -> None:
        """In rounds of rising effort, with a share of the time for each: a hard one starves no other."""
        deadline = self.deadline.within(seconds)
        with working("proving", len(findings)) as task:
            for effort in [each for each in (*Effort, *[Effort.FULL] * _RETRIES) if each <= most]:
                pending = [each for each in findings if each.is_open]
                for position, finding in enumerate(pending):
                    share = max(deadline.remaining / (len(pending) - position), _LEAST_SHARE_SECONDS)
                    allowed = self._each.get(finding.claim.kind, self._most) - finding.seconds
                    started = time.monotonic()
                    self._advance(finding, effort, deadline.within(min(share, allowed)))
                    finding.seconds += time.monotonic() - started
                    task.done += not finding.is_open

    def polish(
        self,
        finding: Finding,
        shapes: Iterable[Sequence[Term]] = (),
        remedies: Iterable[Remedy] = (),
        fixes: Collection[str] = FIXES,
        seconds: float = math.inf,
    ) -> Claim:
        """Its claim, with the smallest witness and proved fixes. A fix may limit the size of a `shape`."""
        from inbounds.analysis.proofs.report.polish import polished  # `compile` never needs it

        deadline = self.deadline.within(min(seconds, _POLISH_SECONDS))
        return polished(finding, shapes, remedies, fixes, self._solver, deadline)

    def _record(self, proved: Obligation, claim: Claim | None = None) -> None:
        if self._proofs is not None:
            self._proofs.append((proved, claim))

    def _advance(self, finding: Finding, effort: Effort, deadline: Deadline) -> None:
        """Below full effort it goes on past an undecided obligation, since a later one may be refuted."""
        undecided: list[Obligation] = []
        for position, obligation in enumerate(finding.unproved):
            answer = self._solver.decide(obligation, effort, deadline)
            if isinstance(answer, Holds):
                finding.tiers.add(answer.tier)
                self._record(answer.certificate or obligation, finding.claim)
                continue
            doubt = finding.refute(answer) if isinstance(answer, Counterexample) else answer
            if doubt and isinstance(answer, Counterexample) and effort is Effort.BRIEF:
                doubt = None if _refuted_at_small_sizes(finding, obligation, deadline) else doubt
            if doubt and not undecided:
                finding.doubt(obligation, doubt)
            if doubt is None or not doubt.is_final or effort is Effort.FULL:
                finding.unproved = [*undecided, *finding.unproved[position:]]
                finding.is_open = doubt is not None and not doubt.is_final
                return
            undecided.append(obligation)
        finding.unproved = undecided
        if not undecided:
            finding.conclude()


def _refuted_at_small_sizes(finding: Finding, obligation: Obligation, deadline: Deadline) -> bool:
    floors = floors_of(obligation)
    for cap in _REPLAY_CAPS if floors else ():
        answer = Solver(Limits.capped(floors, cap)).decide(obligation, Effort.BRIEF, deadline)
        if isinstance(answer, Counterexample) and finding.refute(answer) is None:
            return True
    return False
