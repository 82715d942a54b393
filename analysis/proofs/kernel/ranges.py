"""The claims that keep one expression in one range: bounds, overflow and alignment.

None of them reads an `Assume`, or anything of a runtime variable but its type.
"""

from __future__ import annotations

from collections.abc import Iterator

from inbounds.analysis.kernel import ir
from inbounds.analysis.proofs.kernel.findings import HOLDS, Finding, checked
from inbounds.analysis.proofs.kernel.scope import Scope
from inbounds.analysis.proofs.kernel.trace import Touch, Trace
from inbounds.analysis.proofs.verdict import Counterexample, Deadline, Holds
from inbounds.indexing.expr import ZERO, Expr, ExprLike, as_expr, linearize


def overflow(trace: Trace, deadline: Deadline) -> Iterator[Finding]:
    for scope, expr, low, high, role in dict.fromkeys(trace.limits):
        least, most = scope.domain.bounds(expr)
        yield HOLDS if low <= least and most <= high else within(scope, expr, low, high, deadline, role)


def bounds(trace: Trace, deadline: Deadline) -> Iterator[Finding]:
    return (finding for touch in trace.touches for finding in _stays_inside(touch, deadline))


def alignment(trace: Trace, deadline: Deadline) -> Iterator[Finding]:
    return (_is_aligned(touch, deadline) for touch in trace.touches if touch.lanes > 1)


def _stays_inside(touch: Touch, deadline: Deadline) -> Iterator[Finding]:
    """The offset is what runs. The coordinates keep a read of the next row from passing as inside."""
    buffer, scope = touch.buffer, touch.scope
    subject = describe(touch)
    yield within(scope, touch.offset, 0, buffer.size - touch.lanes, deadline, "the offset", subject)
    for axis, (coordinate, extent) in enumerate(zip(touch.coordinates, buffer.shape, strict=True)):
        yield within(scope, coordinate, 0, extent - 1, deadline, f"coordinate {axis}", subject)
    flat = linearize(touch.coordinates, buffer.shape)
    if flat is not touch.offset and (simple := scope.domain.simplify(flat)) is not touch.offset:
        gap = touch.offset - flat
        if scope.domain.simplify(scope.domain.simplify(touch.offset) - simple) is not ZERO:
            yield within(scope, gap, 0, 0, deadline, "the offset less its coordinates' position", subject)


def _is_aligned(touch: Touch, deadline: Deadline) -> Finding:
    width, subject = touch.statement.access.bytes, describe(touch)
    if width > ir.WIDEST_ACCESS or width & (width - 1):
        return checked(False, subject, f"no instruction moves {width} bytes")
    if touch.scope.domain.known_factor(touch.offset) % touch.lanes == 0:
        return HOLDS
    return within(touch.scope, touch.offset % touch.lanes, 0, 0, deadline, "the misalignment", subject)


def within(
    scope: Scope, expr: Expr, low: ExprLike, high: ExprLike, deadline: Deadline, role: str, subject: str = ""
) -> Finding:
    ends = [end.constant if isinstance(end, Expr) and not end.terms else end for end in (low, high)]
    answer = scope.always_within(expr, ends[0], ends[1], deadline)
    if isinstance(answer, Holds):
        return Finding(answer)
    subject = subject or f"{expr}, {role}"
    if not isinstance(answer, Counterexample):
        return Finding(answer, subject)
    value, least, most = (as_expr(each).evaluate(answer.point) for each in (expr, low, high))
    return Finding(answer, subject, f"{role}, {expr}, is {value}: outside [{least}, {most}]", value)


def describe(touch: Touch) -> str:
    return f"{touch.kind} {'to' if touch.writes else 'from'} {touch.buffer.name}"
