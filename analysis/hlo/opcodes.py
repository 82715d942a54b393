"""Which ops exist, which element types they take, and what cannot run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from inbounds.analysis.hlo.module import Computation, Instruction, post_order
from inbounds.analysis.hlo.types import Kind, leaves
from inbounds.indexing.errors import UnsupportedError


class Signature(NamedTuple):
    """An element-wise op's number of operands, and the kinds of element that it computes on."""

    arity: int
    kinds: frozenset[Kind]


_FLOAT = frozenset({Kind.FLOAT})
_INEXACT = _FLOAT | {Kind.COMPLEX}
_INTEGER = frozenset({Kind.SIGNED, Kind.UNSIGNED})
_BITS = _INTEGER | {Kind.PRED}
_NUMBER = _INTEGER | _INEXACT
_ANY = _NUMBER | {Kind.PRED}

SIGNATURES: Mapping[str, Signature] = {
    opcode: Signature(arity, kinds)
    for arity, kinds, opcodes in (
        (1, _FLOAT, "cbrt ceil erf floor is-finite reduce-precision round-nearest-afz round-nearest-even"),
        (1, _INEXACT, "exponential exponential-minus-one log log-plus-one logistic rsqrt sqrt real imag"),
        (1, _INEXACT, "exp2 log2"),
        (1, _INEXACT, "sine cosine tan sinh cosh tanh asin acos asinh acosh atanh"),
        (1, _INTEGER, "count-leading-zeros popcnt"),
        (1, _BITS, "not"),
        (1, _NUMBER, "abs negate sign"),
        (1, _ANY, "convert copy"),
        (2, _FLOAT, "complex"),
        (2, _INEXACT, "atan2"),
        (2, _INTEGER, "mulhi shift-left shift-right-arithmetic shift-right-logical"),
        (2, _BITS, "and or xor"),
        (2, _INTEGER | _FLOAT, "remainder"),
        (2, _NUMBER, "subtract divide power"),
        (2, _ANY, "add multiply maximum minimum compare"),
        (3, _FLOAT, "fma"),
        (3, _ANY, "clamp select"),
    )
    for opcode in opcodes.split()
}

# Each result element depends on the operands' elements at the same coordinates. The predicate of
# `select` and the bounds of `clamp` may also be scalars. `copy` also takes a tuple.
ELEMENTWISE = frozenset(SIGNATURES)

# Every op with a shape rule and a value. All others are opaque.
KNOWN = ELEMENTWISE | {
    *("parameter", "constant", "iota", "tuple", "get-tuple-element", "opt-barrier"),
    *("broadcast", "reshape", "transpose", "reverse", "slice", "pad", "concatenate"),
    *("bitcast", "bitcast-convert", "dynamic-slice", "dynamic-update-slice", "gather", "scatter"),
    *("map", "reduce", "reduce-window", "select-and-scatter", "scan", "dot", "convolution"),
    *("call", "fusion", "while", "conditional", "get-dimension-size"),
    *("sort-ids", "count-below", "with-offsets"),
}


def is_opaque(instruction: Instruction) -> bool:
    """Whether the op's meaning is unknown here: a custom-call, a collective, sort, FFT, random bits."""
    return instruction.opcode not in KNOWN


def obstacle(instruction: Instruction) -> str | None:
    """Why no backend can run this instruction, or None. The computations that it calls are not looked at."""
    if is_opaque(instruction):
        target = instruction.attributes.get("custom_call_target")
        return f"the op {instruction.opcode}{f' to {target}' if target else ''} is not supported"
    if instruction.opcode == "constant" and instruction.attributes["literal"] is None:
        return "the constant's values were elided as {...}; dump it with --xla_dump_large_constants"
    for leaf in leaves(instruction.shape):
        if not leaf.element.runnable:
            return f"the element type {leaf.element} is not supported"
    if instruction.opcode == "bitcast" and (instruction.array.tiles or instruction.operands[0].array.tiles):
        return "a bitcast of a tiled layout is not supported"
    return None


def require_runnable(computation: Computation) -> None:
    """Raise an `UnsupportedError` at the first obstacle in a computation or in those that it calls."""
    computations = post_order([computation], _callees_that_run)
    for reached in computations:
        for instruction in reached.instructions:
            if reason := obstacle(instruction):
                span = instruction.span and replace(
                    instruction.span, origin=_origin(instruction, computations)
                )
                raise UnsupportedError(f"cannot run: {reason}", span, instruction.name)


def _origin(instruction: Instruction, callees_first: Iterable[Computation]) -> str | None:
    """JAX gives no line to the ops inside its own functions, such as `sort`, so a caller's serves."""
    home = None
    for computation in callees_first:
        for each in computation.instructions:
            if each is instruction or home in each.called:
                if each.span and each.span.origin:
                    return each.span.origin
                home = computation
                break
    return None


def _callees_that_run(computation: Computation) -> list[Computation]:
    return [callee for user in computation.instructions if not is_opaque(user) for callee in user.called]
