"""The claims that keep a value in a range at one place: bounds and alignment."""

from __future__ import annotations

import math
from collections.abc import Iterator

from inbounds.analysis.proofs.model.machine import Site
from inbounds.analysis.proofs.model.terms import FALSE, ZERO, Term, constant, equal, within
from inbounds.analysis.proofs.obligations.linear import as_sum, known_factor, quotient
from inbounds.analysis.proofs.obligations.paths import Path
from inbounds.analysis.proofs.obligations.questions import Always, Range
from inbounds.analysis.proofs.obligations.trace import Accessed, Event, Trace
from inbounds.indexing.errors import Span


def asked(
    trace: Trace,
    path: Path,
    goal: Term,
    event: Event,
    span: Span | None = None,
    limits: Range | None = None,
    what: str = "",
    site: Site | None = None,
) -> Iterator[Always]:
    """The obligation, unless intervals settle it. It is first asked where a witness is likely to be real."""
    if not trace.is_evident(path, goal):
        scope, hints = path.mentioning(goal).scope, [hint for each in path.iterations for hint in each.hints]
        for each in [scope.where(*hints)] * bool(hints) + [scope]:
            yield Always(each, goal, span or event.statement.span, limits, what, site, event)


def bounds(trace: Trace, event: Accessed) -> Iterator[Always]:
    access, buffer, offset, point = event.statement, event.buffer, event.offset, event.coordinates

    def inside(value: Term, high: Term, what: str, span: Span | None = None) -> Iterator[Always]:
        if not trace.settled and trace.intervals.fits(value, ZERO, high):
            return iter(())
        return asked(
            trace, event.path, within(value, ZERO, high), event, span, Range(value, ZERO, high), what
        )

    if buffer.is_read_only and access.effect.writes:
        yield from asked(trace, event.path, FALSE, event, what=f"{buffer.name} may only be read")
    for axis, (coordinate, extent) in enumerate(zip(point or (), buffer.shape, strict=point is not None)):
        span = access.coordinate_spans[axis] if access.coordinate_spans else None
        yield from inside(coordinate, extent - 1, f"axis {axis}", span)
    if offset is None:
        return
    unit = math.gcd(known_factor(offset), access.width, buffer.element_bytes)
    what = f"the {'elements' if unit == buffer.element_bytes else f'{unit}-byte units'} of {buffer.name}"
    start, scale = quotient(offset, unit), buffer.element_bytes // unit
    # An element that is on every axis is inside, and so is an aligned group, if such groups fill the buffer.
    group = access.width // buffer.element_bytes if access.width % buffer.element_bytes == 0 else 0
    is_whole = group and known_factor(offset) % access.width == known_factor(buffer.length) % group == 0
    if point is None or buffer.strides is not None or not is_whole:
        yield from inside(start, buffer.length * scale - access.width // unit, what)
    if (
        point is not None
        and start is not (position := buffer.position(point) * scale)
        and as_sum(start - position)
    ):
        limits = Range(start, position, position)
        yield from asked(trace, event.path, equal(start, position), event, None, limits, "its coordinates")


def alignment(trace: Trace, event: Accessed) -> Iterator[Always]:
    needed, buffer = event.statement.alignment, event.buffer
    if buffer.alignment % needed:
        what = f"{buffer.name} is only known to start on a multiple of {buffer.alignment} bytes"
        yield from asked(trace, event.path, FALSE, event, what=what)
    elif event.offset is not None and known_factor(event.offset) % needed:
        unit = math.gcd(known_factor(event.offset), needed)
        excess = quotient(event.offset, unit) % constant(needed // unit)
        limits, what = Range(excess * unit, ZERO, ZERO), f"an address modulo {needed}"
        yield from asked(trace, event.path, equal(excess, 0), event, None, limits, what)
