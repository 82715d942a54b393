"""What the kernels' proofs take for granted of a plan: that each is given buffers that exist, and are apart.

Our own allocations are padded to a word and arguments start on one, so a compare-and-swap of a narrow element
stays clear of everything else.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from inbounds.analysis.kernel import ir, plan, walk
from inbounds.analysis.proofs.frontends.expressions import term_of
from inbounds.analysis.proofs.model.terms import (
    TRUE,
    Term,
    TermLike,
    any_of,
    as_condition,
    constant,
    equal,
    variable,
    within,
)
from inbounds.analysis.proofs.obligations.failures import replay_on_host
from inbounds.analysis.proofs.obligations.questions import Always, Conjecture, Range, Scope
from inbounds.indexing.expr import ZERO, Expr, as_expr

_SUBJECT = "every buffer fits its allocation, and none that is written is an input or overlaps another"
_WORD = 4

_Condition = tuple[TermLike, str]  # and what it means if that fails


class _Use(NamedTuple):
    """The bytes that one step reads or writes."""

    name: str
    place: plan.Place
    bytes: Expr
    is_written: bool = False
    alignment: int = 1
    needs_padding: bool = False

    @property
    def ends(self) -> tuple[Term, Term]:
        return term_of(self.place.offset), term_of(self.place.offset + self.bytes)


def sizes_of(program: plan.Plan) -> Scope:
    return Scope(
        tuple(Range(variable(s.variable.name), constant(s.low), constant(s.high)) for s in program.sizes)
    )


def arguments(program: plan.Plan) -> Conjecture:
    scope, conditions = sizes_of(program), [(as_condition(c), failure) for c, failure in _conditions(program)]
    obligations = [
        Always(scope, condition, what=failure) for condition, failure in conditions if condition is not TRUE
    ]
    return Conjecture("arguments", _SUBJECT, tuple(obligations), replay_on_host)


def _conditions(program: plan.Plan) -> Iterator[_Condition]:
    for array in plan.arrays((*program.parameters, program.result)):
        count = ir.Buffer(array.name, array.type, array.shape).size
        size = (count * array.type.bits + 7) // 8 if array.packed else count * array.type.bytes
        yield from _fits(program, _Use(array.name, plan.Place(array.allocation, ZERO), size))
    for step in plan.all_steps(program.steps):
        if isinstance(step, plan.Launch):
            yield from _signature(program, program.kernels[step.kernel], step)
        uses = _uses(program, step)
        for use in uses:
            yield from _fits(program, use)
        for one, other in itertools.combinations(uses, 2):
            if one.place.allocation == other.place.allocation and (one.is_written or other.is_written):
                pairs = itertools.product((one.ends, other.ends), repeat=2)  # an empty one overlaps nothing
                yield any_of(*[a[1] <= b[0] for a, b in pairs]), f"{one.name} and {other.name} overlap"


def _signature(program: plan.Plan, kernel: ir.Kernel, launch: plan.Launch) -> Iterator[_Condition]:
    given, wanted = len(launch.arguments), len(kernel.parameters)
    yield given == wanted, f"{kernel.name} takes {wanted} buffers, and is given {given}"
    allowed = {size.variable.name: size for size in program.sizes}
    for size in kernel.sizes:
        outer = allowed.get(size.variable.name)
        is_covered = outer is not None and size.low <= outer.low and outer.high <= size.high
        yield is_covered, f"{kernel.name} is not proved for every {size.variable.name} of the plan"


def _uses(program: plan.Plan, step: plan.Step) -> list[_Use]:
    match step:
        case plan.Launch():
            kernel = program.kernels[step.kernel]
            writes = [each for each in walk.accesses(kernel.body) if not isinstance(each, ir.Load)]
            written = {each.access.buffer for each in writes}
            swapped = {each.access.buffer for each in writes if isinstance(each, ir.CompareAndSwap)}
            return [
                _Use(
                    f"{buffer.name} of {kernel.name}",
                    place,
                    buffer.size * buffer.type.bytes,
                    buffer in written,
                    ir.WIDEST_ACCESS,
                    buffer in swapped and buffer.type.bytes < _WORD,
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


def _fits(program: plan.Plan, use: _Use) -> Iterator[_Condition]:
    number, (start, end) = use.place.allocation, use.ends
    if not 0 <= number < len(program.allocations):
        yield False, f"{use.name} is in allocation {number}, which does not exist"
        return
    kind, size = program.allocations[number].kind, term_of(program.allocations[number].bytes)
    yield not (use.is_written and kind in ("parameter", "constant")), f"{use.name} writes to a {kind}"
    yield not (use.needs_padding and kind == "donated"), f"{use.name} swaps whole words of the caller's array"
    yield within(start, 0, None), f"{use.name} starts before its allocation"
    yield end <= size, f"{use.name} ends after its allocation"
    yield equal(start % use.alignment, 0), f"{use.name} does not start on a multiple of {use.alignment} bytes"
