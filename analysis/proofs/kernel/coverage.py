"""The claim that a kernel stores to every element of the buffers that it says it fills."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from inbounds.analysis.kernel import ir
from inbounds.analysis.proofs.domains import Footprint
from inbounds.analysis.proofs.kernel.findings import Finding
from inbounds.analysis.proofs.kernel.patches import Patch, patch_of, rolled
from inbounds.analysis.proofs.kernel.scope import MAX_CASES
from inbounds.analysis.proofs.kernel.trace import Trace
from inbounds.analysis.proofs.search import covers
from inbounds.analysis.proofs.verdict import Answer, Counterexample, Deadline, Undecided
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import Expr, delinearize


def coverage(trace: Trace, deadline: Deadline) -> Iterator[Finding]:
    answers: dict[
        tuple[Expr, tuple[Patch, ...]], Answer
    ] = {}  # outputs of one kernel are often written alike
    for buffer in trace.kernel.fills:
        stores = [t for t in trace.touches if t.buffer is buffer and isinstance(t.statement, ir.Store)]
        patches = rolled(patch_of(touch, trace.runtime) for touch in stores)
        question = (buffer.size, tuple(patches))
        if question not in answers:
            answers[question] = _covered(trace, buffer.size, patches, deadline)
        answer = answers[question]
        if isinstance(answer, Counterexample) and answer.element:
            element = delinearize(answer.element[0], buffer.shape)
            answer = replace(answer, element=tuple(each.evaluate(answer.point) for each in element))
        yield Finding(answer, buffer.name, "no thread stores to this element")


def _covered(trace: Trace, size: Expr, patches: list[Patch], deadline: Deadline) -> Answer:
    """Only stores that happen whatever memory holds can count."""
    if any(patch.region.case_count > MAX_CASES for patch in patches):
        return Undecided(f"the enclosing `else` branches make more than {MAX_CASES} cases")
    footprints = [
        Footprint(domain, (), (patch.offset,), trace.sizes)
        for patch in patches
        for domain in patch.unrolled.parts(patch.offset)
    ]
    certain = [each for each in footprints if each.domain.names.isdisjoint(trace.runtime)]
    sizes = Domain({each.variable.name: (each.low, each.high) for each in trace.kernel.sizes})
    answer = covers(certain, (size,), deadline, given=sizes)
    if isinstance(answer, Counterexample) and len(certain) < len(footprints):
        return Undecided("data decides whether, or where, some of the stores happen")
    return answer
