"""The claim that a kernel stores to every element of a buffer that it is to fill."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.terms import ZERO, Op, Term, conjuncts, constant, variable, walk
from inbounds.analysis.proofs.obligations.footprints import address, common_unit, rolled, spread
from inbounds.analysis.proofs.obligations.launch import host_scope
from inbounds.analysis.proofs.obligations.linear import known_factor, quotient
from inbounds.analysis.proofs.obligations.paths import Role
from inbounds.analysis.proofs.obligations.questions import Covered, Footprint, Range, Scope
from inbounds.analysis.proofs.obligations.trace import Accessed, Skipped, Trace, applications


class Filling(NamedTuple):
    """The origin of a question of coverage."""

    buffer: Buffer
    coordinates: tuple[Term, ...]  # of the element
    is_whole: bool  # whether the question has every store, or only those that happen whatever memory holds
    can_be_run: bool  # whether the interpreter's run on zeros shows what really happens


def coverage(trace: Trace, buffer: Buffer, events: Sequence[Accessed]) -> Covered:
    """`events` are the accesses to the buffer's memory."""
    stores, host = (
        [each for each in events if each.statement.effect.overwrites],
        host_scope(trace.kernel, False),
    )
    by_axis = all(each.offset is None and each.buffer is buffer for each in stores)
    unit = common_unit(stores, buffer.element_bytes, known_factor(buffer.start))
    axes = [Range(variable(f"#element {axis}"), ZERO, extent - 1) for axis, extent in enumerate(buffer.shape)]
    coordinates = element = tuple(each.variable for each in axes)
    scope = host.over(*axes)
    if not by_axis:
        position = buffer.position(coordinates)
        if buffer.strides is None and (len(axes) < 2 or not any(_has_stride(trace, each) for each in stores)):
            position = variable("#element")
            scope, coordinates = (
                host.over(Range(position, ZERO, buffer.length - 1)),
                _digits(position, buffer),
            )
        element = (quotient(buffer.start, unit) + position * (per := buffer.element_bytes // unit),)
        if per > 1:
            part = Range(variable("#part"), ZERO, constant(per - 1))
            scope, element = scope.over(part), (element[0] + part.variable,)
    writes = []
    for event in stores:
        inner, place = _reached(event, host), event.coordinates or ()
        if not by_axis:
            inner, number = spread(inner, address(event), event.statement.width, unit)
            place = (number,)
        if all(each.is_exact for each in event.path.iterations):
            writes.append(Footprint(inner, place, (), event.statement.span))
    found = rolled(writes, host, allows_cases=True)
    certain = tuple(each for each in found if _is_certain(each))
    is_whole = len(writes) == len(stores) and len(certain) == len(found)
    terms = [term for each in stores for term in (address(each), *each.path.scope.terms)]
    # A kernel file says nothing of what its data is like, and a promise may forbid zeros.
    is_free = not by_axis and not any(each.promise for each in trace.kernel.buffers)
    can_be_run = is_whole or (is_free and not trace.doubt(*terms))
    if trace.all(Skipped):  # it may store to any element
        is_whole = can_be_run = False
    return Covered(scope, element, certain, buffer.span, Filling(buffer, coordinates, is_whole, can_be_run))


def _has_stride(trace: Trace, event: Accessed) -> bool:
    """Whether a parameter multiplies part of its address. If none does, the buffer is best taken as flat."""
    parameters = {each.name for each in trace.kernel.parameters}
    factors = (part.operands for part in walk(address(event)) if part.op is Op.MULTIPLY)
    return any(
        all(each.variables for each in pair) and any(each.variables <= parameters for each in pair)
        for pair in factors
    )


def _reached(event: Accessed, host: Scope) -> Scope:
    """With only the facts that decide whether a thread gets there."""
    steps = [step for step in event.path.since() if step.role is not Role.GIVEN]
    facts = [fact for step in steps for fact in conjuncts(step.fact)]
    return Scope(event.path.scope.ranges, (*host.facts, *facts), host)


def _is_certain(footprint: Footprint) -> bool:
    return next(applications(*footprint.place, *footprint.scope.terms), None) is None


def _digits(position: Term, buffer: Buffer) -> tuple[Term, ...]:
    digits = []
    for extent in reversed(buffer.shape):
        digits.append(position % extent)
        position //= extent
    return tuple(reversed(digits))
