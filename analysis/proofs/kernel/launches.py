"""What the kernels' proofs take for granted of a launch: CUDA's limits, and arguments that exist."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from inbounds.analysis.kernel import ir, plan, walk
from inbounds.analysis.kernel.device import KIB, MAX_ARGUMENT_BYTES, MAX_BLOCKS, MAX_THREADS, Device
from inbounds.analysis.proofs.kernel.findings import HOLDS, Finding, checked
from inbounds.analysis.proofs.kernel.ranges import within
from inbounds.analysis.proofs.kernel.scope import Scope
from inbounds.analysis.proofs.verdict import Deadline
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import ZERO, Expr, as_expr, maximum, minimum

_MAX_LOCAL_BYTES = 512 * KIB
_POINTER_BYTES = 8
_WORD = 4


def limits(kernel: ir.Kernel, device: Device, deadline: Deadline) -> Iterator[Finding]:
    local = sum(_bytes(each).constant for each in kernel.scratch if each.space is ir.Space.LOCAL)
    arguments = _POINTER_BYTES * (len(kernel.parameters) + len(kernel.sizes))
    needs = {
        "the number of blocks": (kernel.grid, 1, MAX_BLOCKS),
        "the number of threads": (as_expr(kernel.threads), 1, MAX_THREADS),
        "the shared memory in bytes": (as_expr(kernel.shared_bytes), 0, device.shared_bytes),
        "the local memory in bytes": (as_expr(local), 0, _MAX_LOCAL_BYTES),
        "the size of the arguments in bytes": (as_expr(arguments), 0, MAX_ARGUMENT_BYTES),
    }
    scope = _over_sizes(kernel.sizes)
    return (within(scope, *need, deadline, role, role) for role, need in needs.items())


class _Use(NamedTuple):
    """The bytes that one step reads or writes."""

    name: str
    place: plan.Place
    bytes: Expr
    is_written: bool = False
    alignment: int = 1


def arguments(program: plan.Plan, deadline: Deadline) -> Iterator[Finding]:
    """Only our own allocations may be written. They are padded to a word and arguments start on one, so a
    compare-and-swap of a narrow element stays clear of everything else."""
    scope = _over_sizes(program.sizes)
    for array in plan.arrays((*program.parameters, program.result)):
        count = ir.Buffer(array.name, array.type, array.shape).size
        size = (count * array.type.bits + 7) // 8 if array.packed else count * array.type.bytes
        yield from _fits(program, scope, _Use(array.name, plan.Place(array.allocation, ZERO), size), deadline)
    for step in plan.all_steps(program.steps):
        if isinstance(step, plan.Launch):
            kernel = program.kernels[step.kernel]
            yield from _signature(program, kernel, step)
        uses = _uses(program, step)
        for use in uses:
            yield from _fits(program, scope, use, deadline)
        for one, other in itertools.combinations(uses, 2):
            if one.place.allocation == other.place.allocation and (one.is_written or other.is_written):
                yield _are_apart(scope, one, other, deadline)


def _signature(program: plan.Plan, kernel: ir.Kernel, launch: plan.Launch) -> Iterator[Finding]:
    given, wanted = len(launch.arguments), len(kernel.parameters)
    yield checked(given == wanted, kernel.name, f"it takes {wanted} buffers, and is given {given}")
    allowed = {size.variable.name: size for size in program.sizes}
    for size in kernel.sizes:
        outer = allowed.get(size.variable.name)
        is_covered = outer is not None and size.low <= outer.low and outer.high <= size.high
        yield checked(is_covered, kernel.name, f"it is not proved for every {size.variable.name} of the plan")


def _uses(program: plan.Plan, step: plan.Step) -> list[_Use]:
    match step:
        case plan.Launch():
            kernel = program.kernels[step.kernel]
            written = walk.written(kernel)
            return [
                _Use(
                    f"{buffer.name} of {kernel.name}",
                    place,
                    _bytes(buffer),
                    buffer in written,
                    ir.WIDEST_ACCESS,
                )
                for buffer, place in zip(kernel.parameters, step.arguments, strict=False)
            ]
        case plan.Copy(source, target, size):
            return [_Use("a copy's source", source, size), _Use("a copy's target", target, size, True)]
        case plan.While():
            return [_Use("a loop's flag", step.flag, as_expr(1))]
        case plan.Branch():
            return [_Use("a branch's selector", step.selector, as_expr(_WORD))]
    return []


def _fits(program: plan.Plan, scope: Scope, use: _Use, deadline: Deadline) -> Iterator[Finding]:
    number, start = use.place.allocation, use.place.offset
    if not 0 <= number < len(program.allocations):
        yield checked(False, use.name, f"there is no allocation {number}")
        return
    allocation = program.allocations[number]
    is_read_only = allocation.kind in ("parameter", "constant")
    yield checked(not (use.is_written and is_read_only), use.name, f"it writes to a {allocation.kind}")
    yield within(scope, start, 0, allocation.bytes - use.bytes, deadline, "its first byte", use.name)
    yield within(scope, start % use.alignment, 0, 0, deadline, "its misalignment", use.name)


def _are_apart(scope: Scope, one: _Use, other: _Use, deadline: Deadline) -> Finding:
    first, second = one.place.offset, other.place.offset
    if scope.implies(second - first - one.bytes) or scope.implies(first - second - other.bytes):
        return HOLDS
    overlap = maximum(minimum(first + one.bytes, second + other.bytes) - maximum(first, second), 0)
    return within(scope, overlap, 0, 0, deadline, "their overlap in bytes", f"{one.name} and {other.name}")


def _over_sizes(sizes: Sequence[ir.Size]) -> Scope:
    return Scope(Domain({size.variable.name: (size.low, size.high) for size in sizes}), {})


def _bytes(buffer: ir.Buffer) -> Expr:
    return buffer.size * buffer.type.bytes
