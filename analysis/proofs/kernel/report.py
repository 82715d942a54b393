"""Every claim about a kernel or a plan, and the gate that `compile` puts them through."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import H100, Device
from inbounds.analysis.kernel.plan import Plan
from inbounds.analysis.progress import tracked
from inbounds.analysis.proofs.kernel import launches, ranges
from inbounds.analysis.proofs.kernel.convergence import convergence
from inbounds.analysis.proofs.kernel.coverage import coverage
from inbounds.analysis.proofs.kernel.dependence import Dependence
from inbounds.analysis.proofs.kernel.findings import Finding, claims, counted
from inbounds.analysis.proofs.kernel.races import races
from inbounds.analysis.proofs.kernel.trace import Trace, trace
from inbounds.analysis.proofs.verdict import Claim, Deadline, Opaque, OutOfTime, Report, Verdict
from inbounds.indexing.errors import InboundsError, ProofError

CHECKS = ("launch", "overflow", "bounds", "alignment", "convergence", "races", "coverage", "arguments")

_MEMORY_SAFETY = ("launch", "overflow", "bounds", "alignment", "arguments")
_SECONDS = 60.0  # for each claim about each kernel, unless there is a timeout for them all
_OPTIONAL_SECONDS = 3.0  # what `compile` spends on a claim that it can do without
# The claims that each one's proof takes for granted.
_PREMISES = {
    "bounds": ("overflow",),
    "alignment": ("overflow",),
    "convergence": ("overflow", "bounds", "races"),
    "races": ("overflow", "bounds", "convergence"),
    "coverage": ("overflow", "convergence"),
}

_Clock = Callable[[str], Deadline]  # the deadline for a kind of claim that is about to be tried


def prove_kernel(kernel: ir.Kernel, device: Device = H100, *, timeout: float | None = None) -> Report:
    """Every claim about one kernel, for all its sizes and whatever memory holds."""
    return Report(tuple(_kernel_claims(kernel, device, _clock(timeout))), _described(kernel.sizes))


def prove_plan(plan: Plan, *, checks: Collection[str] = CHECKS, timeout: float | None = None) -> Report:
    """The claims about a plan's kernels and their arguments. `timeout` is in seconds for them all.

    A claim that is not among `checks` is reported only if it is in doubt and one of those rests on it.
    """
    report = _plan_report(plan, _clock(timeout))
    premises = {premise for check in checks for premise in _PREMISES.get(check, ())}
    chosen = (c for c in report.claims if c.kind in checks or (c.kind in premises and _is_in_doubt(c)))
    return replace(report, claims=tuple(chosen))


def require_safe(plan: Plan) -> None:
    """Raises `ProofError` if a claim is refuted, or if memory safety is unknown."""
    report = _plan_report(
        plan, lambda kind: Deadline(_SECONDS if kind in _MEMORY_SAFETY else _OPTIONAL_SECONDS)
    )
    fatal = tuple(
        claim
        for claim in report.claims
        if claim.verdict is Verdict.REFUTED or (_is_in_doubt(claim) and claim.kind in _MEMORY_SAFETY)
    )
    if fatal:
        details = replace(report, claims=fatal, opaque=())
        raise ProofError(f"{plan.name} is not proved safe, which is a bug in inbounds:\n{details}")


def _clock(timeout: float | None) -> _Clock:
    whole = None if timeout is None else Deadline(timeout)
    return lambda _: whole or Deadline(_SECONDS)


def _plan_report(plan: Plan, clock: _Clock) -> Report:
    kernels = tracked(plan.kernels, "proving")
    found = [claim for kernel in kernels for claim in _kernel_claims(kernel, plan.device, clock)]
    subject = "every buffer fits its allocation, and none that is written is an input or overlaps another"
    found += claims("arguments", subject, launches.arguments(plan, clock("arguments")))
    opaque = tuple(Opaque(step.instruction, step.opcode) for step in plan.opaque)
    return Report(tuple(found), _described(plan.sizes), opaque=opaque)


def _kernel_claims(kernel: ir.Kernel, device: Device, clock: _Clock) -> list[Claim]:
    found = [*claims("launch", _launch_text(kernel), launches.limits(kernel, device, clock("launch")))]
    try:
        traced = trace(kernel)
    except InboundsError as error:
        found.append(Claim("bounds", "the whole kernel", Verdict.UNKNOWN, reason=str(error)))
    else:
        found += _traced_claims(traced, clock)
    for _ in _PREMISES:  # doubt spreads by one premise in each round
        doubtful = {claim.kind for claim in found if _is_in_doubt(claim)}
        found = [_hedged(claim, doubtful) for claim in found]
    return [replace(claim, kernel=kernel.name) for claim in found]


def _traced_claims(traced: Trace, clock: _Clock) -> Iterator[Claim]:
    touches, dependence = traced.touches, Dependence(traced)
    buffers = len({touch.buffer for touch in touches})
    vectors = sum(touch.lanes > 1 for touch in touches)
    collectives = " and ".join(dict.fromkeys(f"{each.name}s" for each in traced.collectives))
    written = ", ".join(dict.fromkeys(touch.buffer.name for touch in touches if touch.writes))
    questions: dict[str, tuple[str, Callable[[Trace, Deadline], Iterator[Finding]]]] = {
        "overflow": ("all index arithmetic", ranges.overflow),
        "bounds": (f"{counted(len(touches), 'access')} to {counted(buffers, 'buffer')}", ranges.bounds),
        "alignment": (counted(vectors, "vector access"), ranges.alignment),
        "convergence": (collectives, partial(convergence, dependence)),
        "races": (written, partial(races, dependence)),
        "coverage": (", ".join(buffer.name for buffer in traced.kernel.fills), coverage),
    }
    for kind, (subject, ask) in questions.items():
        try:
            yield from claims(kind, subject, ask(traced, clock(kind)))
        except (InboundsError, OutOfTime) as error:
            yield Claim(kind, subject, Verdict.UNKNOWN, reason=str(error))


def _hedged(claim: Claim, doubtful: Collection[str]) -> Claim:
    """A proof from a premise that is in doubt proves nothing."""
    premise = next((kind for kind in _PREMISES.get(claim.kind, ()) if kind in doubtful), None)
    if premise is None or _is_in_doubt(claim):
        return claim
    reason = f"it holds if the claim on {premise} does"
    return Claim(claim.kind, claim.subject, Verdict.UNKNOWN, reason=reason)


def _is_in_doubt(claim: Claim) -> bool:
    return claim.verdict is not Verdict.PROVED


def _launch_text(kernel: ir.Kernel) -> str:
    shared = f", {kernel.shared_bytes} bytes of shared memory" if kernel.shared_bytes else ""
    blocks = counted(kernel.grid.constant, "block") if not kernel.grid.terms else f"{kernel.grid} blocks"
    return f"{blocks} of {counted(kernel.threads, 'thread')}{shared}"


def _described(sizes: Sequence[ir.Size]) -> dict[str, str]:
    return {size.variable.name: f"in [{size.low}, {size.high}]" for size in sizes}
