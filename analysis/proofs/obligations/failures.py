"""A failed obligation, in words."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from inbounds.analysis.proofs.model.terms import evaluate
from inbounds.analysis.proofs.obligations.questions import Always, Failure, Obligation, Witness
from inbounds.analysis.proofs.obligations.trace import Accessed


def replay_on_host(obligation: Obligation, witness: Witness) -> Failure | str:
    """For an obligation about the parameters alone, which has nothing to run."""
    assert isinstance(obligation, Always)
    point = {name.label: witness[name] for name, *_ in obligation.scope.ranges if name in witness}
    limits = [evaluate(each, witness) for each in obligation.limits or () if each is not None]
    return range_failure(obligation, limits, point)


def range_failure(obligation: Always, limits: Sequence[int], point: Mapping[str, int]) -> Failure:
    if not limits or not obligation.limits:
        return Failure(obligation.what, point)
    (value, low, high), origin, span = limits, obligation.origin, obligation.span
    subject = f"`{obligation.limits.variable if span is None else ' '.join(span.text.split())}`"
    if isinstance(origin, Accessed) and span is origin.statement.span:
        subject = f"the offset into {origin.buffer.name}"
    if obligation.what == "a divisor":
        return Failure(f"{subject} divides by 0", point, value=0)
    reason = f"{subject} is {value}, outside the range [{low}, {high}] of {obligation.what}"
    return Failure(reason, point, value=value)
