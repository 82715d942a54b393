"""Every claim about a kernel file."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from inbounds.analysis.proofs.claims import Prover
from inbounds.analysis.proofs.handwritten import rivals
from inbounds.analysis.proofs.handwritten.model import Kernel, Loaded, Touch
from inbounds.analysis.proofs.maps import HOST_ARITHMETIC
from inbounds.analysis.proofs.verdict import Claim, Deadline, Point, Report, Verdict


def prove_kernel(kernel: Kernel, checks: Sequence[str], deadline: Deadline) -> Report:
    prover = Prover(kernel.sizes, deadline)
    claims = [
        replace(claim, kernel=kernel.name, assumptions=(*kernel.required, *claim.assumptions))
        for check in checks
        for claim in _CLAIMS[check](kernel, prover)
    ]
    accesses = [touch.access for touch in kernel.touches]
    notes = [
        note for each in accesses for note in prover.emptiness(f"the {each.subject}", each.footprint.domain)
    ]
    return Report(
        tuple(claims), kernel.sizes.described, (*notes, *[HOST_ARITHMETIC] * ("overflow" in checks))
    )


def _launch(kernel: Kernel, prover: Prover) -> Iterator[Claim]:
    yield prover.ranges("launch", "the grid and the block", kernel.launch)


def _bounds(kernel: Kernel, prover: Prover) -> Iterator[Claim]:
    for touch in kernel.touches:
        claim = _assuming(prover.bounds(touch.access), touch.loads)
        yield replace(claim, witness=_named(claim.witness, touch))


def _overflow(kernel: Kernel, prover: Prover) -> Iterator[Claim]:
    shapes = [buffer.shape for buffer in kernel.buffers]
    yield _assuming(prover.overflow("all index arithmetic", kernel.arithmetic, shapes), kernel.loads)


def _races(kernel: Kernel, prover: Prover) -> Iterator[Claim]:
    for first, second in itertools.combinations_with_replacement(kernel.touches, 2):
        actions = {first.action, second.action}
        if first.buffer is second.buffer and actions not in ({"read"}, {"atomic"}):
            subject = first.access.subject + (f", and {second.access.subject}" if second is not first else "")
            pairs, can_happen = (
                rivals.pairs(kernel, first, second),
                partial(rivals.can_happen, kernel, first, second),
            )
            claim = prover.races(subject, first.access, second.access, pairs, can_happen)
            claim = replace(claim, witness=_named(claim.witness, first), other=_named(claim.other, second))
            yield _assuming(claim, (*first.loads, *second.loads))


def _coverage(kernel: Kernel, prover: Prover) -> Iterator[Claim]:
    for buffer in kernel.buffers:
        if buffer.is_filled:
            writes = [touch for touch in kernel.touches if touch.buffer is buffer and touch.action == "write"]
            certain = [touch.access for touch in writes if not touch.loads]
            claim = prover.coverage(buffer.name, certain, buffer.shape)
            if claim.verdict is Verdict.REFUTED and len(certain) < len(writes):
                reason = "data decides whether, or where, some of the writes happen"
                claim = Claim(claim.kind, claim.subject, Verdict.UNKNOWN, reason=reason)
            yield claim


def _assuming(claim: Claim, loads: Iterable[Loaded]) -> Claim:
    return replace(
        claim, assumptions=tuple(dict.fromkeys(each for load in loads for each in load.assumptions))
    )


def _named(point: Point | None, touch: Touch) -> Point | None:
    """A point in the file's own names."""
    values = touch.values.items()
    return point and {
        name: value.evaluate(point)
        for name, value in values
        if value.terms and value.variables <= point.keys()
    }


_CLAIMS: Mapping[str, Callable[[Kernel, Prover], Iterator[Claim]]] = {
    "launch": _launch,
    "bounds": _bounds,
    "overflow": _overflow,
    "races": _races,
    "coverage": _coverage,
}
CHECKS = tuple(_CLAIMS)
