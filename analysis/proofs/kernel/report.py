"""Every claim about a kernel or a plan, and the gate that `compile` puts them through."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import H100, Device
from inbounds.analysis.kernel.plan import Plan
from inbounds.analysis.proofs.kernel import launches, ranges
from inbounds.analysis.proofs.kernel.convergence import convergence
from inbounds.analysis.proofs.kernel.coverage import coverage
from inbounds.analysis.proofs.kernel.dependence import Dependence
from inbounds.analysis.proofs.kernel.findings import Finding, claims, counted
from inbounds.analysis.proofs.kernel.races import races
from inbounds.analysis.proofs.kernel.trace import Trace, trace
from inbounds.analysis.proofs.verdict import Claim, Deadline, Holds, Opaque, OutOfTime, Report, Verdict
from inbounds.indexing.errors import InboundsError, ProofError

KERNEL_SECONDS = 30.0
_MEMORY_SAFETY = ("bounds", "overflow", "arguments")


def prove_kernel(kernel: ir.Kernel, device: Device = H100, *, timeout: float = KERNEL_SECONDS) -> Report:
    """Every claim about one kernel, for all its sizes and whatever memory holds."""
    return Report(tuple(_kernel_claims(kernel, device, Deadline(timeout))), _described(kernel.sizes))


def prove_plan(plan: Plan, *, timeout: float | None = None) -> Report:
    """Every claim about a plan's kernels and their arguments.

    `timeout` is in seconds for the whole plan. Without one, each kernel has `KERNEL_SECONDS`.
    """
    whole = None if timeout is None else Deadline(timeout)
    found = [
        claim
        for kernel in plan.kernels
        for claim in _kernel_claims(kernel, plan.device, whole or Deadline(KERNEL_SECONDS))
    ]
    subject = "every buffer fits its allocation, and none that is written is an input or overlaps another"
    found += claims("arguments", subject, launches.arguments(plan, whole or Deadline(KERNEL_SECONDS)))
    opaque = tuple(Opaque(step.instruction, step.opcode) for step in plan.opaque)
    return Report(tuple(found), _described(plan.sizes), opaque=opaque)


def require_safe(plan: Plan) -> Report:
    """The plan's report. Raises `ProofError` if a claim is refuted, or memory safety is unknown."""
    report = prove_plan(plan)
    fatal = [
        claim
        for claim in report.claims
        if claim.verdict is Verdict.REFUTED or (claim.verdict is Verdict.UNKNOWN and claim.kind in _MEMORY_SAFETY)
    ]
    if fatal:
        details = replace(report, claims=tuple(fatal), opaque=())
        raise ProofError(f"{plan.name} is not proved safe, which is a bug in inbounds:\n{details}")
    return report


def _kernel_claims(kernel: ir.Kernel, device: Device, deadline: Deadline) -> list[Claim]:
    found: list[Claim] = []
    try:
        found += claims("launch", _launch_text(kernel), launches.limits(kernel, device, deadline))
        for claim in _traced_claims(trace(kernel), deadline):
            found.append(claim)  # noqa: PERF402
    except (InboundsError, OutOfTime) as error:
        found.append(Claim("bounds", "the whole kernel", Verdict.UNKNOWN, reason=str(error)))
    return [replace(claim, kernel=kernel.name) for claim in found]


def _traced_claims(traced: Trace, deadline: Deadline) -> Iterator[Claim]:
    touches, dependence = traced.touches, Dependence(traced)
    vectors = [touch for touch in touches if touch.lanes > 1]
    misplaced: set[ir.Buffer] = set()

    def bounds() -> Iterator[Finding]:
        for touch in touches:
            for finding in ranges.bounds(touch, deadline) if touch.buffer not in misplaced else ():
                yield finding
                if not isinstance(finding.answer, Holds):
                    misplaced.add(touch.buffer)

    buffers = len({touch.buffer for touch in touches})
    written = ", ".join(dict.fromkeys(touch.buffer.name for touch in touches if touch.writes))
    yield from claims("bounds", f"{counted(len(touches), 'access')} to {counted(buffers, 'buffer')}", [*bounds()])
    yield from claims("overflow", "all index arithmetic", ranges.overflow(traced, deadline))
    alignment = (ranges.alignment(touch, deadline) for touch in vectors)
    yield from claims("alignment", counted(len(vectors), "vector access"), alignment)
    collectives = " and ".join(dict.fromkeys(f"{each.name}s" for each in traced.collectives))
    yield from claims("convergence", collectives, convergence(traced, dependence, deadline))
    yield from claims("races", written, races(traced, dependence, misplaced, deadline))
    yield from claims("coverage", ", ".join(b.name for b in traced.kernel.fills), coverage(traced, deadline))


def _launch_text(kernel: ir.Kernel) -> str:
    shared = f", {kernel.shared_bytes} bytes of shared memory" if kernel.shared_bytes else ""
    blocks = counted(kernel.grid.constant, "block") if not kernel.grid.terms else f"{kernel.grid} blocks"
    return f"{blocks} of {counted(kernel.threads, 'thread')}{shared}"


def _described(sizes: Sequence[ir.Size]) -> dict[str, str]:
    return {size.variable.name: f"in [{size.low}, {size.high}]" for size in sizes}
