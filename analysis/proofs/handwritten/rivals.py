"""The ways in which two accesses of a kernel file can run at the same time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from inbounds.analysis.proofs.domains import Footprint
from inbounds.analysis.proofs.handwritten.model import Kernel, Loaded, Touch
from inbounds.analysis.proofs.verdict import Counterexample, Point
from inbounds.indexing.expr import Expr, variable


def pairs(kernel: Kernel, first: Touch, second: Touch) -> list[tuple[Footprint, Footprint]]:
    """If no pair collides, there is no race."""
    loads = [load for load in first.loads if load in second.loads and _is_steady(kernel, load)]
    sides = (
        [case for each in _placed(kernel, touch) for case in _by_loads(each, loads)]
        for touch in (first, second)
    )
    return list(zip(*sides, strict=True))


def can_happen(kernel: Kernel, first: Touch, second: Touch, found: Counterexample) -> bool:
    """Whether a collision is between two threads, and memory could hold what both have read."""
    sides = ((first, found.point), (second, found.other or {}))
    threads = {_values((*kernel.blocks, *kernel.threads), point) for _, point in sides}
    reads = [
        (load, _values(load.address, point), point[load.name])
        for touch, point in sides
        for load in touch.loads
        if _is_steady(kernel, load)
    ]
    return len(threads) == 2 and not any(
        value != other_value if address == other_address else load.is_distinct and value == other_value
        for load, address, value in reads
        for other, other_address, other_value in reads
        if other.buffer is load.buffer
    )


def _placed(kernel: Kernel, touch: Touch) -> Iterator[Footprint]:
    """In one block between the same two barriers; and for global memory, in two blocks."""
    footprint = touch.access.footprint
    block = frozenset().union(*[each.variables for each in kernel.blocks])
    yield Footprint(
        footprint.domain, kernel.threads, (*footprint.place, touch.phase), footprint.shared | block
    )
    if not touch.buffer.is_shared:
        yield replace(footprint, owner=kernel.blocks)


def _by_loads(footprint: Footprint, loads: Sequence[Loaded]) -> Iterator[Footprint]:
    """Either both threads read the same elements, and so the same values, or one of the reads differs."""
    addresses = [each for load in loads for each in load.address]
    shared = footprint.shared.union(load.name for load in loads)
    yield replace(footprint, place=(*footprint.place, *addresses), shared=shared)
    for load in loads:
        yield replace(footprint, owner=(variable(load.name),) if load.is_distinct else load.address)


def _is_steady(kernel: Kernel, load: Loaded) -> bool:
    """Whether one element has one value for all threads."""
    changes = any(touch.buffer is load.buffer and touch.action != "read" for touch in kernel.touches)
    return not changes and not load.buffer.is_shared


def _values(exprs: Sequence[Expr], point: Point) -> tuple[int, ...]:
    return tuple(expr.evaluate(point) for expr in exprs)
