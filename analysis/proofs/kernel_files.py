"""Every claim about a kernel file, and the notes that go with them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from inbounds.analysis.proofs.frontends.kernel_file.reader import read_kernel
from inbounds.analysis.proofs.frontends.kernel_file.steps import ROUNDS_AS_C, UNREACHED
from inbounds.analysis.proofs.kernels import prove_kernels
from inbounds.analysis.proofs.maps import HOST_ARITHMETIC
from inbounds.analysis.proofs.model.kernel import Kernel
from inbounds.analysis.proofs.model.statements import Require, statements
from inbounds.analysis.proofs.model.terms import FALSE, negation
from inbounds.analysis.proofs.obligations.conjectures import conjectures
from inbounds.analysis.proofs.obligations.questions import Always, Scope
from inbounds.analysis.proofs.prover import Prover
from inbounds.analysis.proofs.report import notes
from inbounds.analysis.proofs.verdict import Report
from inbounds.indexing.errors import Source

CHECKS = ("launch", "bounds", "overflow", "races", "coverage")


def prove_kernel_file(source: Source, checks: Collection[str], timeout: float) -> Report:
    prover, kernel = Prover(timeout), read_kernel(source)
    report = prove_kernels([kernel], checks, prover, counts_premises=False)
    found = _notes(kernel, prover) + [HOST_ARITHMETIC] * ("overflow" in checks)
    claims = tuple(replace(claim, kernel=kernel.name or None) for claim in report.claims)
    return replace(report, claims=claims, notes=(*report.notes, *found))


def _notes(kernel: Kernel, prover: Prover) -> list[str]:
    """From the `Require` statements that make no claims. That time ran out says nothing of them."""
    asked = [
        *conjectures(
            kernel, [UNREACHED, ROUNDS_AS_C], prover.proves, None, lambda: not prover.deadline.remaining
        )
    ]
    if any(each.unknown for each in asked):
        return []
    failures = {
        (each.kind, each.span): obligation.scope.where(negation(obligation.goal))
        for each in asked
        for obligation in each.obligations
        if isinstance(obligation, Always)
    }
    found, divisions = [], []
    for each in statements(kernel.body):
        if isinstance(each, Require) and each.span:
            scope = failures.get((each.kind, each.span), Scope(facts=(FALSE,)))
            if each.kind == UNREACHED:
                found += notes.emptiness(each.subject, scope, prover.find)
            else:
                divisions.append((each.span, scope))
    return found + notes.negative_operands(divisions, prover.find)
