"""The report on some kernels, whichever front end made them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from inbounds.analysis.progress import tracked
from inbounds.analysis.proofs.model.buffers import Space
from inbounds.analysis.proofs.model.kernel import Kernel
from inbounds.analysis.proofs.obligations.conjectures import PREMISES, conjectures
from inbounds.analysis.proofs.obligations.launch import parameter_scope
from inbounds.analysis.proofs.obligations.questions import Conjecture
from inbounds.analysis.proofs.prover import FIXES, Finding, Prover, Remedy
from inbounds.analysis.proofs.report import notes
from inbounds.analysis.proofs.verdict import Claim, Report, Verdict


class Change(NamedTuple):
    """A front end's guess at a fix: what to do, and the kernel once that is done."""

    kind: str
    description: str
    kernel: Kernel


def prove_kernels(
    kernels: Sequence[Kernel],
    checks: Collection[str],
    prover: Prover,
    *,
    counts_premises: bool = True,
    fixes: Collection[str] = FIXES,
    changes: Callable[[Kernel, Finding], Iterable[Change]] = lambda kernel, finding: (),
) -> Report:
    """The claims of the kinds in `checks`. With `counts_premises`, also their premises that are in doubt.

    `fixes` has the kinds that the prover is to guess itself. `changes` gives others for a refuted claim.
    """
    kinds = with_premises(checks) if counts_premises else checks
    found = [
        (kernel, Finding(conjecture, kernel.name))
        for kernel in tracked(kernels, "reading kernels")
        for conjecture in conjectures(kernel, kinds, prover.proves, prover.settled, prover.is_late)
    ]
    prover.settle([finding for _, finding in found])
    refuted = sum(finding.found is not None for _, finding in found)
    claims: list[Claim] = []
    for kernel, finding in found:
        claim = finding.claim
        if claim.verdict is Verdict.REFUTED:
            shapes = [buffer.shape for buffer in kernel.buffers if buffer.space is Space.GLOBAL]
            remedies = (
                Remedy(
                    each.kind, each.description, partial(same_claim, each.kernel, finding.conjecture, prover)
                )
                for each in changes(kernel, finding)
            )
            claim = prover.polish(finding, shapes, remedies, fixes, prover.deadline.remaining / refuted)
            refuted -= 1
        if claim.kind in checks or claim.verdict is not Verdict.PROVED:
            claims.append(claim)
    parameters = [each for kernel in kernels for each in parameter_scope(kernel).ranges]
    return Report(tuple(claims), notes.described(parameters))


def with_premises(checks: Collection[str]) -> list[str]:
    """Those kinds, and all that a claim of one of them can rest on."""
    kinds = list(checks)
    for kind in kinds:
        granted = () if kind == "launch" else ("launch", "arguments")
        kinds += [each for each in (*granted, *PREMISES.get(kind, ())) if each not in kinds]
    return kinds


def same_claim(changed: Kernel, conjecture: Conjecture, prover: Prover) -> Iterator[Conjecture]:
    """A conjecture's counterparts in a changed kernel. If it has none by name, all of its kind."""
    kindred = [*conjectures(changed, [conjecture.kind], prover.proves, None, prover.is_late)]
    named = [each for each in kindred if each.subject == conjecture.subject or each.unknown]
    yield from named if any(each.subject == conjecture.subject for each in named) else kindred
