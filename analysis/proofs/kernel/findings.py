"""Many small questions become a few claims: each failure alone, and all that holds together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from inbounds.analysis.proofs.verdict import Answer, Claim, Counterexample, Holds, Tier, Verdict

_MOST_FAILURES = 3  # of one kind in one kernel: unrolled code repeats each mistake


class Finding(NamedTuple):
    answer: Answer
    subject: str = ""  # this and the next two are read only if the answer is not `Holds`
    reason: str = ""
    value: int | None = None
    assumptions: tuple[str, ...] = ()


HOLDS = Finding(Holds(Tier.INTERVALS))


def checked(holds: bool, subject: str, reason: str) -> Finding:
    """A finding that needs no search, and so has no variables to give a witness."""
    return HOLDS if holds else Finding(Counterexample({}, Tier.INTERVALS), subject, reason)


def claims(kind: str, subject: str, findings: Iterable[Finding]) -> Iterator[Claim]:
    """One proved claim about `subject`, or else the first few failures. Nothing, if nothing is to prove."""
    tiers: set[Tier] = set()
    assumptions: dict[str, None] = {}
    failures: dict[str, Claim] = {}
    for finding in findings:
        if isinstance(finding.answer, Holds):
            tiers.add(finding.answer.tier)
            assumptions.update(dict.fromkeys(finding.assumptions))
            continue
        claim = Claim.answered(kind, finding.subject, finding.answer)
        known = failures.get(finding.subject)
        if known is None or (known.verdict, claim.verdict) == (Verdict.UNKNOWN, Verdict.REFUTED):
            failures[finding.subject] = replace(
                claim, reason=claim.reason or finding.reason, value=finding.value
            )
        if len(failures) == _MOST_FAILURES:
            break
    yield from failures.values()
    if tiers and not failures:
        yield Claim(kind, subject, Verdict.PROVED, Tier.dearest(tiers), assumptions=tuple(assumptions))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")
