"""A second opinion on every proof: z3, on the obligations' terms as written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple

from inbounds.analysis.progress import tracked
from inbounds.analysis.proofs.model.terms import Op
from inbounds.analysis.proofs.obligations.questions import Always, Covered, Exclusive, Obligation
from inbounds.analysis.proofs.report.text import printable
from inbounds.analysis.proofs.solve import races, smt
from inbounds.analysis.proofs.solve.answers import Counterexample, Deadline, Holds, OutOfTime
from inbounds.analysis.proofs.solve.smtlib import Script
from inbounds.analysis.proofs.verdict import Audit, Claim, Report, Verdict

# For each obligation. The count of steps decides, unless the machine is very slow.
_STEPS, _SECONDS = 3_000_000, 10.0


class Proof(NamedTuple):
    """An obligation that was taken as proved, and the claim that it belongs to. A lemma belongs to none."""

    obligation: Obligation
    claim: Claim | None

    @property
    def kind(self) -> str:
        return self.claim.kind if self.claim else "lemma"

    @property
    def subject(self) -> str:
        return self.claim.subject if self.claim else "a fact that other claims rest on"

    @property
    def kernel(self) -> str | None:
        return self.claim.kernel if self.claim else None


# Provers add to this list while an audit is under way, whichever front end made them.
PROOFS: ContextVar[list[Proof] | None] = ContextVar("proofs", default=None)


def audited(
    prove: Callable[[], Report], checks: bool = True, save: Callable[[str, str], object] | None = None
) -> Report:
    """What `prove` reports, unless z3 disagrees. `save` is given a name and a script for each obligation."""
    token = PROOFS.set(proofs := [])
    try:
        report = prove()
    finally:
        PROOFS.reset(token)
    counts, claims = Counter[str](), list(report.claims)
    for count, (question, proof) in enumerate(tracked(dict(_distinct(proofs)).values(), "auditing"), 1):
        if save:
            title = printable(
                f"{proof.kind}: {proof.subject}" + (f" in {proof.kernel}" if proof.kernel else "")
            )
            save(
                f"{count:05}-{proof.kind}.smt2",
                f"; {title}\n; unsat confirms it\n{Script(question).text}(check-sat)\n",
            )
        answer = _second_opinion(question) if checks else None
        counts[type(answer).__name__] += 1
        if isinstance(answer, Counterexample):
            claims = _withdrawn(claims, proof, answer)
    audit = Audit(counts["Holds"], counts["NoneType"], counts["Counterexample"])
    return replace(report, claims=tuple(claims), audit=audit) if checks else report


def _distinct(proofs: list[Proof]) -> Iterator[tuple[object, tuple[Always | Covered, Proof]]]:
    for proof in proofs:
        whole = proof.obligation
        parts = (
            [whole.pair(*pair) for pair in races.pairs(whole)] if isinstance(whole, Exclusive) else [whole]
        )
        for part in parts:
            key = (part.scope.ranges, part.scope.facts, part.goal) if isinstance(part, Always) else part
            yield (key, proof.kernel), (part, proof)


def _second_opinion(question: Always | Covered) -> Holds | Counterexample | None:
    try:
        return smt.as_written(question, _STEPS, Deadline(_SECONDS))
    except OutOfTime:
        return None


def _withdrawn(claims: list[Claim], proof: Proof, found: Counterexample) -> list[Claim]:
    """A front end may have merged or renamed claims, so all of that kind in the kernel lose their proof."""
    point = ", ".join(f"{term} = {value}" for term, value in found.witness.items() if term.op is Op.VARIABLE)
    reason = f"z3 finds that a proved obligation fails at {point}. That is a bug in inbounds."
    doubt = "the audit disagrees with a proof that it may rest on"
    kept = [
        replace(claim, verdict=Verdict.UNKNOWN, tier=None, reason=doubt)
        if claim.verdict is Verdict.PROVED
        and (proof.claim is None or (claim.kind, claim.kernel) == (proof.kind, proof.kernel))
        else claim
        for claim in claims
    ]
    return [*kept, Claim("audit", proof.subject, Verdict.UNKNOWN, reason=reason, kernel=proof.kernel)]
