"""A second opinion on every proof: z3, on the obligations' terms as written."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from inbounds.analysis.progress import tracked
from inbounds.analysis.proofs.model.terms import Op
from inbounds.analysis.proofs.obligations.questions import Always, Covered, Exclusive, Obligation
from inbounds.analysis.proofs.report.findings import PROOFS
from inbounds.analysis.proofs.report.text import printable
from inbounds.analysis.proofs.solve import races, smt
from inbounds.analysis.proofs.solve.answers import Counterexample, Deadline, Holds, OutOfTime
from inbounds.analysis.proofs.solve.smtlib import Script
from inbounds.analysis.proofs.verdict import Audit, Claim, Report, Verdict

# For each obligation. The count of steps decides, unless the machine is very slow.
_STEPS, _SECONDS = 2_000_000, 5.0
_LEMMA = Claim("lemma", "a fact that other claims rest on", Verdict.PROVED)


def audited(
    prove: Callable[[], Report], checks: bool = True, save: Callable[[str, str], object] | None = None
) -> Report:
    """What `prove` reports, unless z3 disagrees. `save` is given a name and a script for each obligation."""
    proofs: list[tuple[Obligation, Claim | None]] = []
    token = PROOFS.set(proofs)
    try:
        report = prove()
    finally:
        PROOFS.reset(token)
    questions = _questions(proofs)
    if save:
        for count, (question, claim) in enumerate(questions, 1):
            title = printable(
                f"{claim.kind}: {claim.subject}" + (f" in {claim.kernel}" if claim.kernel else "")
            )
            script = f"; {title}\n; unsat confirms it\n{Script(question).text}(check-sat)\n"
            save(f"{count:05}-{claim.kind}.smt2", script)
    if not checks:
        return report
    answers = [(_second_opinion(question), claim) for question, claim in tracked(questions, "auditing")]
    disputed = [(answer, claim) for answer, claim in answers if isinstance(answer, Counterexample)]
    confirmed = sum(isinstance(answer, Holds) for answer, _ in answers)
    claims = [
        _withdrawn(each) if any(_may_rest_on(each, c) for _, c in disputed) else each
        for each in report.claims
    ]
    claims += [_dispute(found, claim) for found, claim in disputed]
    audit = Audit(confirmed, len(answers) - confirmed - len(disputed), len(disputed))
    return replace(report, claims=tuple(claims), audit=audit)


def _questions(proofs: Iterable[tuple[Obligation, Claim | None]]) -> list[tuple[Always | Covered, Claim]]:
    """Races as two copies of the thread. A question that one kernel asks twice counts once."""
    found: dict[object, tuple[Always | Covered, Claim]] = {}
    for whole, claim in proofs:
        parts = (
            [whole.pair(*pair) for pair in races.pairs(whole)] if isinstance(whole, Exclusive) else [whole]
        )
        for part in parts:
            key = (part.scope.ranges, part.scope.facts, part.goal) if isinstance(part, Always) else part
            found[key, claim and (claim.kind, claim.kernel)] = part, claim or _LEMMA
    return list(found.values())


def _second_opinion(question: Always | Covered) -> Holds | Counterexample | None:
    try:
        return smt.as_written(question, _STEPS, Deadline(_SECONDS))
    except OutOfTime:
        return None


def _may_rest_on(claim: Claim, disputed: Claim) -> bool:
    """A front end may merge claims, so this goes by their kind and kernel."""
    is_kindred = claim.kind == disputed.kind and claim.kernel in (disputed.kernel, None)
    return claim.verdict is Verdict.PROVED and (disputed is _LEMMA or is_kindred)


def _withdrawn(claim: Claim) -> Claim:
    reason = "the audit disagrees with a proof that it may rest on"
    return replace(claim, verdict=Verdict.UNKNOWN, tier=None, reason=reason)


def _dispute(found: Counterexample, claim: Claim) -> Claim:
    point = ", ".join(f"{term} = {value}" for term, value in found.witness.items() if term.op is Op.VARIABLE)
    reason = f"z3 finds that a proved obligation fails at {point}. That is a bug in inbounds."
    return Claim(
        "audit", f"{claim.kind}: {claim.subject}", Verdict.UNKNOWN, reason=reason, kernel=claim.kernel
    )
