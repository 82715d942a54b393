"""Decides conjectures within a timeout, and turns each into a claim."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from types import MappingProxyType
from typing import NamedTuple

from inbounds.analysis.progress import working
from inbounds.analysis.proofs.model.terms import FALSE, Term
from inbounds.analysis.proofs.obligations.questions import Always, Conjecture, Obligation, Scope, Witness
from inbounds.analysis.proofs.report import audit, smallest
from inbounds.analysis.proofs.report.claims import Claim, Fix, Verdict
from inbounds.analysis.proofs.report.fixes import Mender
from inbounds.analysis.proofs.solve.answers import (
    Answer,
    Counterexample,
    Deadline,
    Effort,
    Holds,
    OutOfTime,
    Tier,
    Undecided,
    all_hold,
)
from inbounds.analysis.proofs.solve.context import outermost
from inbounds.analysis.proofs.solve.solver import Limits, Solver
from inbounds.indexing.errors import ArgumentError, InboundsError

FIXES = ("sizes", "widen", "guard")  # the kinds that the prover can guess by itself

_CLAIM_SECONDS = 60.0
_LEMMA_SECONDS = 1.0  # counts of steps end the search for one sooner, unless the machine is very slow
_POLISH_SECONDS = 3.0  # for the smallest witness, and again for the fixes
_LEAST_SHARE_SECONDS = 0.25  # less would mostly be spent on starting again
_RETRIES = 2  # at full effort, with the time that other claims have left
_REPLAY_CAPS = (4, 256, 65536)  # on all parameters, for a witness in place of one that does not replay


class Remedy(NamedTuple):
    """A front end's guess at a fix. It is offered if all that `conjectures` gives, with it made, are proved."""

    kind: str
    description: str
    conjectures: Callable[[], Iterable[Conjecture]]


@dataclass(eq=False)
class Finding:
    """A conjecture, and how far it has been decided."""

    conjecture: Conjecture
    claim: Claim
    unproved: list[Obligation]
    found: Counterexample | None = None
    tiers: set[Tier] = field(default_factory=set)
    is_open: bool = True  # whether more effort or more time may change the claim
    has_reason: bool = False  # for being unknown, other than the timeout
    seconds: float = 0.0


class Prover:
    """`timeout` is in seconds from now, for all that it is asked. `each` has a limit for some kinds of claim."""

    def __init__(
        self, timeout: float | None = None, each: Mapping[str, float] = MappingProxyType({})
    ) -> None:
        if timeout is not None and (
            isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0
        ):
            raise ArgumentError(f"the timeout must be a positive number of seconds, not {timeout!r}")
        self.deadline = Deadline(math.inf if timeout is None else timeout)
        self._each, self._most = each, _CLAIM_SECONDS if timeout is None else math.inf
        self._solver, self._proofs = Solver(), audit.PROOFS.get()

    def proves(self, lemma: Always) -> bool:
        """With little effort. False says nothing."""
        answer = self._solver.decide(lemma, Effort.BRIEF, self.deadline.within(_LEMMA_SECONDS))
        if isinstance(answer, Holds):
            self._record(lemma)
        return isinstance(answer, Holds)

    @property
    def settled(self) -> Callable[[Always], None] | None:
        """During an audit, what to tell of a lemma that was proved elsewhere."""
        return None if self._proofs is None else self._record

    def find(self, scope: Scope, effort: Effort = Effort.BRIEF) -> Witness | Undecided | None:
        """A point of the scope, or None if it has none."""
        answer = self._solver.decide(Always(scope, FALSE), effort, self.deadline)
        if isinstance(answer, Holds):
            return self._record(Always(scope, FALSE))
        return answer.witness if isinstance(answer, Counterexample) else answer

    def decide(
        self, conjectures: Iterable[Conjecture], kernel: str | None = None, seconds: float = math.inf
    ) -> list[Finding]:
        """Their claims, with witnesses as they were found. It takes at most `seconds` of the timeout."""
        findings = [self.begun(each, kernel) for each in conjectures]
        self.settle(findings, seconds)
        return findings

    @staticmethod
    def begun(conjecture: Conjecture, kernel: str | None) -> Finding:
        claim = Claim(conjecture.kind, conjecture.subject, Verdict.UNKNOWN, reason="the timeout passed")
        stated = {"assumptions": conjecture.assumptions, "premises": conjecture.premises}
        return Finding(
            conjecture,
            replace(claim, kernel=kernel, span=conjecture.span, **stated),
            [*conjecture.obligations],
        )  # type: ignore[arg-type]

    def settle(
        self, findings: Sequence[Finding], seconds: float = math.inf, most: Effort = Effort.FULL
    ) -> None:
        """In rounds of rising effort, with a share of the time for each, so that a hard one starves no other."""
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
        """A refuted claim with its smallest witness and proved fixes. A fix may limit the size of a `shape`."""
        if finding.found is None:
            return finding.claim
        whole = self.deadline.within(min(seconds, 2 * _POLISH_SECONDS))
        deadline = whole.within(whole.remaining / 2)
        doubtful = [
            each
            for each in finding.unproved
            if not isinstance(each, Always)
            or each is finding.found.obligation
            or not isinstance(self._solver.decide(each, Effort.QUICK, deadline), Holds)
        ]

        def ask(limits: Limits, effort: Effort) -> Answer:
            solver = Solver(limits)
            return all_hold(solver.decide(each, effort, deadline) for each in doubtful)

        floors = _floors(finding.found)
        try:
            ranged = [each for each in doubtful if isinstance(each, Always)]
            descent = smallest.Descent(
                [p for o in ranged for p in self._solver.problems(o)], floors
            )
            found = balanced = descent.lowered(finding.found, floors) or smallest.lowered_together(
                ask, finding.found, floors
            )
            for each in reversed(floors) if len(floors) > 1 else ():
                found = descent.lowered(found, [each]) or found
        except (InboundsError, OutOfTime):
            found = balanced = finding.found
        found, is_least = smallest.smallest(ask, found, floors)
        found = smallest.nearest(found, floors)
        if isinstance(claim := _refuted(finding, found), str):
            claim, found, is_least = finding.claim, finding.found, False
        finding.found = found
        mender = Mender(doubtful, found, floors, self._solver, whole)
        offered = [Fix(each.kind, each.description) for each in remedies if self._mends(each, whole)]
        try:
            if "sizes" in fixes and floors:
                offered += mender.sizes(shapes, max(balanced.witness[each] for each in floors) - 1)
            if "widen" in fixes and claim.kind == "overflow":
                offered += mender.widening()
            if "guard" in fixes and claim.kind == "bounds":
                offered += mender.guards()
        except (InboundsError, OutOfTime):
            pass  # a guess grew past a limit, and the claim does without it
        if finding.conjecture.unknown is not None:
            offered = []  # the obligations are not the whole claim
        return replace(claim, minimal=is_least if floors else None, fixes=tuple(offered))

    def _record(self, proved: Obligation, claim: Claim | None = None) -> None:
        if self._proofs is not None:
            self._proofs.append(audit.Proof(proved, claim))

    def _mends(self, remedy: Remedy, deadline: Deadline) -> bool:
        return deadline.remaining > 0 and all(
            each.unknown is None
            and all(
                isinstance(self._solver.decide(o, Effort.BRIEF, deadline), Holds) for o in each.obligations
            )
            for each in remedy.conjectures()
        )

    def _advance(self, finding: Finding, effort: Effort, deadline: Deadline) -> None:
        undecided: list[tuple[Obligation, Undecided]] = []
        for position, obligation in enumerate(finding.unproved):
            answer = self._solver.decide(obligation, effort, deadline)
            if isinstance(answer, Holds):
                finding.tiers.add(answer.tier)
                self._record(answer.certificate or obligation, finding.claim)
                continue
            if isinstance(answer, Counterexample):
                answer = self._replayed(finding, obligation, answer, effort, deadline)
            if answer is None or not answer.is_final or effort is Effort.FULL:
                finding.unproved = [*[each for each, _ in undecided], *finding.unproved[position:]]
                finding.is_open = answer is not None and not answer.is_final
                if answer is not None and (answer.is_final or not finding.has_reason):
                    _doubt(finding, obligation, answer)
                return
            undecided.append((obligation, answer))
        finding.unproved = [each for each, _ in undecided]
        if undecided:
            return _doubt(finding, *undecided[0])
        finding.is_open, reason = False, finding.conjecture.unknown
        verdict, tier = (Verdict.UNKNOWN, None) if reason else (Verdict.PROVED, Tier.dearest(finding.tiers))
        finding.claim = replace(
            finding.claim, verdict=verdict, tier=tier, reason=reason, span=finding.conjecture.span
        )

    @staticmethod
    def _replayed(
        finding: Finding, obligation: Obligation, found: Counterexample, effort: Effort, deadline: Deadline
    ) -> Undecided | None:
        """None if the finding is now refuted."""
        floors, reason = _floors(found), ""
        smaller = (
            Solver(Limits({each: (None, max(cap, floor)) for each, floor in floors.items()})).decide(
                obligation, Effort.BRIEF, deadline
            )
            for cap in _REPLAY_CAPS
            if effort is Effort.BRIEF and floors
        )
        for each in chain([found], smaller):
            if isinstance(each, Counterexample):
                if isinstance(claim := _refuted(finding, each), Claim):
                    finding.claim, finding.found = claim, each
                    return None
                reason = reason or claim
        return Undecided(reason)


def _doubt(finding: Finding, obligation: Obligation, answer: Undecided) -> None:
    span = getattr(obligation, "span", None) or finding.conjecture.span
    finding.claim, finding.has_reason = (
        replace(finding.claim, reason=answer.reason, span=span),
        answer.is_final,
    )


def _refuted(finding: Finding, found: Counterexample) -> Claim | str:
    """The claim as a witness refutes it, or else why that is not real."""
    failure = finding.conjecture.replay(found.obligation, found.witness)
    if isinstance(failure, str):
        return failure
    reason, point, other, element, value = failure
    span = getattr(found.obligation, "span", None) or finding.conjecture.span
    claim = replace(finding.claim, verdict=Verdict.REFUTED, tier=found.tier, reason=reason, span=span)
    return replace(claim, witness=point, other=other, element=element, value=value)


def _floors(found: Counterexample) -> dict[Term, int]:
    """Each parameter, and the least value that is worth trying: one that is negative is not any simpler."""
    ranges = outermost(found.obligation.scope).ranges
    return {variable: max(0, (low is not None and low.value) or 0) for variable, low, _ in ranges}
