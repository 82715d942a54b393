"""Every claim about a kernel or a plan of ours, and the gate that `compile` puts them through."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import H100, Device
from inbounds.analysis.kernel.plan import Plan
from inbounds.analysis.progress import tracked
from inbounds.analysis.proofs.frontends.kernel_ir import model_of
from inbounds.analysis.proofs.frontends.plan_arguments import arguments, sizes_of
from inbounds.analysis.proofs.kernels import prove_kernels, with_premises
from inbounds.analysis.proofs.obligations.conjectures import KINDS
from inbounds.analysis.proofs.prover import Prover
from inbounds.analysis.proofs.report import notes
from inbounds.analysis.proofs.verdict import Claim, Opaque, Report, Verdict
from inbounds.indexing.errors import InboundsError, ProofError

CHECKS = KINDS

_MEMORY_SAFETY = ("launch", "overflow", "bounds", "alignment", "arguments")
_OPTIONAL_SECONDS = 3.0  # what `compile` spends on a claim that it can do without


def prove_kernel(kernel: ir.Kernel, device: Device = H100, *, timeout: float | None = None) -> Report:
    """Every claim about one kernel, for all its sizes and whatever memory holds."""
    return _kernel_report(kernel, device, CHECKS, Prover(timeout))


def prove_plan(plan: Plan, *, checks: Collection[str] = CHECKS, timeout: float | None = None) -> Report:
    """The claims about a plan's kernels and their arguments. `timeout` is in seconds for them all.

    A claim that is not among `checks` is reported only if it is in doubt and one of those rests on it.
    """
    return _plan_report(plan, checks, Prover(timeout))


def require_safe(plan: Plan) -> None:
    """Raises `ProofError` if a claim is refuted, or if memory safety is unknown."""
    optional = {kind: _OPTIONAL_SECONDS for kind in CHECKS if kind not in _MEMORY_SAFETY}
    report = _plan_report(plan, CHECKS, Prover(each=optional))
    fatal = tuple(
        claim
        for claim in _in_doubt(report.claims)
        if claim.verdict is Verdict.REFUTED or claim.kind in _MEMORY_SAFETY
    )
    if fatal:
        details = replace(report, claims=fatal, opaque=())
        raise ProofError(f"{plan.name} is not proved safe, which is a bug in inbounds:\n{details}")


def _plan_report(plan: Plan, checks: Collection[str], prover: Prover) -> Report:
    kernels = tracked(plan.kernels, "proving")
    claims = [claim for each in kernels for claim in _kernel_report(each, plan.device, checks, prover).claims]
    if "arguments" in with_premises(checks):
        found = [each.claim for each in prover.decide([arguments(plan)])]
        claims += found if "arguments" in checks else _in_doubt(found)
    opaque = tuple(Opaque(step.instruction, step.opcode) for step in plan.opaque)
    return Report(tuple(claims), notes.described(sizes_of(plan).ranges), opaque=opaque)


def _kernel_report(kernel: ir.Kernel, device: Device, checks: Collection[str], prover: Prover) -> Report:
    try:
        model = model_of(kernel, device)
    except InboundsError as error:
        return Report(
            (Claim("bounds", "the whole kernel", Verdict.UNKNOWN, reason=str(error), kernel=kernel.name),)
        )
    report = prove_kernels([model], checks, prover, fixes=())
    return replace(report, claims=tuple(_hedged(report.claims)))


def _hedged(claims: Sequence[Claim]) -> Sequence[Claim]:
    """A proof from a premise that is in doubt proves nothing. Doubt spreads by one premise in each round."""

    def hedged(claim: Claim, doubtful: Collection[str]) -> Claim:
        premise = next((kind for kind in claim.premises if kind in doubtful), None)
        if premise is None or claim.verdict is not Verdict.PROVED:
            return claim
        return replace(
            claim, verdict=Verdict.UNKNOWN, tier=None, reason=f"it holds if the claim on {premise} does"
        )

    for _ in KINDS:
        doubtful = {claim.kind for claim in _in_doubt(claims)}
        claims = [hedged(claim, doubtful) for claim in claims]
    return claims


def _in_doubt(claims: Iterable[Claim]) -> list[Claim]:
    return [claim for claim in claims if claim.verdict is not Verdict.PROVED]
