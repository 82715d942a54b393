"""CUDA's limits on a launch, and the values of the parameters that the other claims are about."""

from __future__ import annotations

from collections.abc import Iterator

from inbounds.analysis.kernel.device import MAX_BLOCKS, MAX_THREADS
from inbounds.analysis.proofs.model.kernel import Kernel
from inbounds.analysis.proofs.model.terms import (
    Term,
    all_of,
    any_of,
    as_condition,
    conjuncts,
    constant,
    equal,
    negation,
    variable,
    within,
)
from inbounds.analysis.proofs.obligations.questions import Always, Range, Scope

_MOST_BLOCKS = MAX_BLOCKS, 65535, 65535
_MOST_THREADS = MAX_THREADS, MAX_THREADS, 64


def _limits(kernel: Kernel) -> Iterator[tuple[str, Range]]:
    def limit(value: Term, low: int, high: int) -> Range:
        return Range(value, constant(low), constant(high))

    for axis, count, most in zip("xyz", kernel.grid, _MOST_BLOCKS, strict=True):
        yield f"a grid's {axis}", limit(count, 1, most)
    for axis, count, most in zip("xyz", kernel.block, _MOST_THREADS, strict=True):
        yield f"a block's {axis}", limit(count, 1, most)
    x, y, z = kernel.block
    yield "threads in a block", limit(x * y * z, 1, kernel.max_threads)
    yield "a block's shared bytes", limit(kernel.shared_bytes, 0, kernel.device.shared_bytes)


def parameter_scope(kernel: Kernel) -> Scope:
    ranges = [
        Range(variable(name), *[None if end is None else constant(end) for end in ends])
        for name, *ends in kernel.parameters
    ]
    return Scope(tuple(ranges), conjuncts(all_of(*[each.condition for each in kernel.preconditions])))


def launch(kernel: Kernel) -> Iterator[Always]:
    scope = parameter_scope(kernel)
    if kernel.may_be_empty:
        scope = scope.where(*conjuncts(all_of(*[negation(equal(count, 0)) for count in kernel.grid])))
    for what, limits in _limits(kernel):
        yield Always(scope, within(*limits), kernel.spans.get(limits.variable, kernel.span), limits, what)


def launched_scope(kernel: Kernel) -> Scope:
    """Where the claim on the launch holds."""
    scope = parameter_scope(kernel)
    if not kernel.assumes_launch:
        return scope
    facts = [within(*limits) for _, limits in _limits(kernel)]
    if kernel.may_be_empty:  # then the limits of a launch that is skipped must exclude nothing
        is_empty = negation(all_of(*[count >= 1 for count in kernel.grid]))
        facts = [any_of(is_empty, fact) for fact in facts]
    return Scope(scope.ranges, conjuncts(all_of(*scope.facts, *facts)))


def host_scope(kernel: Kernel, is_running: bool = True) -> Scope:
    """Where the kernel's requirements hold too, and unless said otherwise, where it has a block."""
    scope = parameter_scope(kernel) if is_running else launched_scope(kernel)
    facts = [within(*limits) for _, limits in _limits(kernel) if is_running and kernel.assumes_launch]
    facts += [as_condition(each.condition) for each in kernel.requirements]
    return Scope(scope.ranges, conjuncts(all_of(*scope.facts, *facts)))
