"""The claims of all the variants of a kernel, merged: one for each access and each line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from inbounds.analysis.progress import tracked
from inbounds.analysis.proofs.obligations.conjectures import conjectures
from inbounds.analysis.proofs.obligations.questions import Conjecture
from inbounds.analysis.proofs.prover import Finding, Prover
from inbounds.analysis.proofs.report.claims import Claim, Verdict
from inbounds.analysis.proofs.solve.answers import Deadline, Effort, Tier
from inbounds.capture.gathering import Target
from inbounds.indexing.errors import Span


class Key(NamedTuple):
    """What makes two variants' claims the same claim."""

    kernel: object
    kind: str
    subject: str
    place: object


class Case(NamedTuple):
    """A claim about one variant."""

    target: Target
    finding: Finding


def key_of(target: Target, conjecture: Conjecture) -> Key:
    span: Span | None = conjecture.span
    place = (
        span if conjecture.kind == "bounds" else span and conjecture.kind == "overflow" and span.source.name
    )
    return Key(target.launch.kernel, conjecture.kind, conjecture.subject, place)


class Ledger:
    def __init__(self, prover: Prover, kinds: Collection[str]) -> None:
        self._prover, self._kinds = prover, kinds
        self.cases: defaultdict[Key, list[Case]] = defaultdict(list)
        self.refuted: dict[Key, Case] = {}
        self.unread: list[Target] = []  # those that there was no time for

    def begin(
        self, targets: Sequence[Target], deadline: Deadline, only: Collection[Key] | None = None
    ) -> None:
        """Decides what is easy. A claim that one variant refutes is asked again for a smaller witness."""
        prover = self._prover
        for target in tracked(targets, "reading kernels"):
            found = (
                conjectures(
                    target.kernel, self._kinds, prover.proves, prover.settled, lambda: not deadline.remaining
                )
                if deadline.remaining
                else ()
            )
            keyed = [(key_of(target, each), each) for each in found]
            wanted = [
                pair for pair in keyed if self._is_open(pair[0], target) and (only is None or pair[0] in only)
            ]
            cases = [(key, Case(target, Finding(each, target.kernel.name))) for key, each in wanted]
            prover.settle([case.finding for _, case in cases], deadline.remaining, Effort.BRIEF)
            if not deadline.remaining:
                self.unread.append(target)
                cases = [pair for pair in cases if pair[1].finding.claim.verdict is not Verdict.UNKNOWN]
            for key, case in cases:
                self.cases[key].append(case)
            self._note_refuted(cases)

    def doubted(self) -> list[Target]:
        """Those that leave a claim unknown."""
        open_cases = (case for key, cases in self.cases.items() if key not in self.refuted for case in cases)
        return list(
            {case.target: None for case in open_cases if case.finding.claim.verdict is Verdict.UNKNOWN}
        )

    def forget(self, targets: Collection[Target]) -> None:
        """Their witnesses still stand."""
        for key, cases in list(self.cases.items()):
            cases[:] = [case for case in cases if case.target not in targets or case.finding.found]
            if not cases:
                del self.cases[key]

    def finish(self, deadline: Deadline) -> None:
        """Gives the rest more effort, a variant of each claim at a time, since any one may refute it."""
        tried: set[Finding] = set()
        while deadline.remaining:
            waiting = {
                key: [case for case in cases if case.finding.is_open and case.finding not in tried]
                for key, cases in self.cases.items()
                if key not in self.refuted
            }
            batch = [(key, cases[0]) for key, cases in waiting.items() if cases]
            if not batch:
                return
            share = deadline.remaining * len(batch) / sum(map(len, waiting.values()))
            self._prover.settle([case.finding for _, case in batch], share)
            tried.update(case.finding for _, case in batch)
            self._note_refuted(batch)

    def _note_refuted(self, cases: Iterable[tuple[Key, Case]]) -> None:
        for key, case in cases:
            if case.finding.claim.verdict is Verdict.REFUTED:
                self.refuted[key] = case

    def _is_open(self, key: Key, target: Target) -> bool:
        """An overflow needs about as many bytes in any variant, and the example's has the familiar shapes."""
        if key not in self.refuted:
            return True
        return key.kind not in ("overflow", "launch") and target.rank < self.refuted[key].target.rank

    def claim(self, key: Key) -> Claim:
        if key in self.refuted:
            return self.refuted[key].finding.claim
        claims = [case.finding.claim for case in self.cases[key]]
        if unknown := [each for each in claims if each.verdict is Verdict.UNKNOWN]:
            return unknown[0]
        assumptions = tuple({words: None for each in claims for words in each.assumptions})
        return replace(
            claims[0], tier=Tier.dearest(each.tier for each in claims if each.tier), assumptions=assumptions
        )

    def is_proved(self, key: Key) -> bool:
        """A claim that no variant makes is about an operation that is gone."""
        return not self.unread and (key not in self.cases or self.claim(key).verdict is Verdict.PROVED)
