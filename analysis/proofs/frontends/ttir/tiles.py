"""Operations that move elements between lanes, or combine them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from inbounds.analysis.proofs.frontends.ttir.arithmetic import opaque
from inbounds.analysis.proofs.frontends.ttir.builder import (
    Builder,
    NotModelled,
    Rules,
    either,
    integer,
    signed,
)
from inbounds.analysis.proofs.frontends.ttir.values import Integer, Pointer, Value, WholeFloat, positions
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.statements import Access, Unmodelled, statements
from inbounds.analysis.proofs.model.terms import (
    ONE,
    ZERO,
    Op,
    Term,
    any_of,
    constant,
    equal,
    select,
    substitute,
    within,
)
from inbounds.analysis.ttir.ir import Operation, Type

_LONGEST_UNROLLED = 16  # elements of a reduction that is written out, and so is exact

Some = TypeVar("Some", bound=Value)


def element(value: Some, shape: tuple[int, ...], index: Sequence[Term]) -> Some:
    moves = {lane: at for lane, at in zip(positions(shape), index, strict=True) if lane not in (ZERO, at)}
    return value.mapped(lambda term: substitute(term, moves)) if moves else value


def _shapes(operation: Operation) -> tuple[tuple[int, ...], tuple[Term, ...]]:
    """The first operand's shape, and the first result's lanes."""
    return operation.operands[0].type.shape, positions(operation.results[0].type.shape)


def _spread(_: Builder, __: Operation, operands: list[Value]) -> Value:
    value = operands[0]
    return replace(value, is_constexpr=False) if isinstance(value, Integer) else value


def _range(_: Builder, operation: Operation, __: list[Value]) -> Value:
    return Integer(positions(operation.results[0].type.shape)[0] + operation.integer("start"))


def _expand(_: Builder, operation: Operation, operands: list[Value]) -> Value:
    (shape, at), axis = _shapes(operation), operation.integer("axis")
    return element(operands[0], shape, at[:axis] + at[axis + 1 :])


def _transpose(_: Builder, operation: Operation, operands: list[Value]) -> Value:
    (shape, at), order = _shapes(operation), operation.integers("order")
    return element(operands[0], shape, [at[order.index(axis)] for axis in range(len(shape))])


def _reshape(builder: Builder, operation: Operation, operands: list[Value]) -> Value:
    (shape, at), result = _shapes(operation), operation.results[0].type.shape
    if shape == result or not operands[0].terms:
        return operands[0]
    flat = ZERO
    for lane, extent in zip(at, result, strict=True):
        flat = flat * extent + lane
    if "allow_reorder" in operation.attributes:
        flat = builder.havoc("the order of a reshaped tile", result, 0, math.prod(shape) - 1)
    index = [flat // math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return element(
        operands[0],
        shape,
        [*index[:1], *[digit % extent for digit, extent in zip(index[1:], shape[1:], strict=True)]],
    )


def _chosen(condition: Term, then: Value, otherwise: Value, type: Type) -> Value:
    if isinstance(then, WholeFloat):
        then = Value()
    elif isinstance(then, Pointer) and isinstance(otherwise, Pointer):
        then = either(then, otherwise)
    elif isinstance(then, Integer) and isinstance(otherwise, Integer) and type.bits > 1:
        otherwise = Integer(otherwise.read_as(IntType(type.bits, then.is_signed)), is_wide=otherwise.is_wide)
        then = Integer(then.term, then.is_signed, any_of(then.is_wide, otherwise.is_wide))
    others = iter(otherwise.terms)
    chosen = then.mapped(lambda term: select(condition, term, next(others)))
    return replace(chosen, is_free=then.is_free or otherwise.is_free)


def _select(_: Builder, operation: Operation, operands: list[Value]) -> Value:
    return _chosen(integer(operands[0]).term, operands[1], operands[2], operation.results[0].type)


def _join(_: Builder, operation: Operation, operands: list[Value]) -> Value:
    return _chosen(equal(_shapes(operation)[1][-1], 0), operands[0], operands[1], operation.results[0].type)


def _split(_: Builder, operation: Operation, operands: list[Value]) -> list[Value]:
    shape, at = _shapes(operation)
    return [element(operands[0], shape, (*at, half)) for half in (ZERO, ONE)]


def _gather(builder: Builder, operation: Operation, operands: list[Value]) -> Value:
    (shape, at), axis, type = _shapes(operation), operation.integer("axis"), operation.results[0].type
    index = signed(operation, operands, 1)
    inside = element(operands[0], shape, (*at[:axis], index, *at[axis + 1 :]))
    return _chosen(
        within(index, 0, shape[axis] - 1), inside, builder.anything("an element outside a tile", type), type
    )


def _is_one_of(term: Term, choices: tuple[Term, Term]) -> bool:
    if term in choices:
        return True
    return term.op in (Op.MIN, Op.MAX, Op.SELECT) and all(
        _is_one_of(each, choices) for each in term.operands[-2:]
    )


def _reduce(builder: Builder, operation: Operation, operands: list[Value]) -> list[Value]:
    """A reduction or a scan. Each result is exact, or one of the elements, or a count, or anything."""
    (shape, at), axis = _shapes(operation), operation.integer("axis")
    extent, is_scan = shape[axis], operation.name == "tt.scan"

    def along(value: Value, index: Term) -> Value:
        return element(value, shape, (*at[:axis], index, *at[axis + is_scan :]))

    def combined(lefts: list[Value], rights: list[Value]) -> list[Value]:
        return builder.run(builder, operation.regions[0], [*lefts, *rights])

    # The combiner is tried on scalars. What it assigns has no lanes, so then it cannot be written out.
    with builder.nested():
        scalars = [replace(each.type, shape=()) for each in operation.operands]
        lefts, rights = ([builder.anything("an operand", each) for each in scalars] for _ in "lr")
    with builder.nested() as effects:
        samples = combined(lefts, rights)
    if any(isinstance(each, Access | Unmodelled) for each in statements(tuple(effects))):
        raise NotModelled("a combiner that touches memory")
    if extent <= _LONGEST_UNROLLED and not is_scan and not effects and any(each.terms for each in operands):
        total = [along(each, ZERO) for each in operands]
        for index in range(1, extent):
            total = combined(total, [along(each, constant(index)) for each in operands])
        return total

    results = opaque(builder, operation, operands)
    what, result_shape = f"the result of `{operation.name}`", operation.results[0].type.shape
    is_free = any(each.is_free for each in operands)
    for place, (value, sample) in enumerate(zip(operands, samples, strict=True)):
        if not isinstance(value, Integer):
            continue
        x, y, term = integer(lefts[place]).term, integer(rights[place]).term, integer(sample).term
        if _is_one_of(term, (x, y)):
            results[place] = along(value, builder.havoc(what, result_shape, 0, extent - 1, is_free))
        elif term.op is Op.CHECKED and term.operands[0] is x + y and value.term.op is Op.SELECT:
            condition, then, otherwise = value.term.operands
            if (then, otherwise) == (ONE, ZERO) and extent <= IntType(scalars[place].bits).high:
                results[place] = Integer(builder.havoc(what, result_shape, 0, extent))
            elif (
                otherwise is ZERO
                and not is_scan
                and (lane := _only_lane(condition, positions(shape)[axis])) is not None
            ):
                lane = integer(along(Integer(lane), ZERO)).term
                picked = integer(along(replace(value, term=then), lane))
                results[place] = replace(picked, term=select(within(lane, 0, extent - 1), picked.term, 0))
    return results


def _only_lane(condition: Term, lane: Term) -> Term | None:
    """The `i` of `lane == i`: a sum under that mask is how a kernel picks one element of a tile."""
    if condition.op is Op.EQUAL and lane in condition.operands:
        other = condition.operands[condition.operands[0] is lane]
        return None if lane.label in other.variables else other
    return None


# Each element of their results depends on the same lane alone.
LANEWISE: Rules = {"tt.make_range": _range, "arith.select": _select}
RULES: Rules = {
    "tt.splat": _spread,
    "tt.unsplat": _spread,
    "tt.broadcast": _spread,
    "tt.expand_dims": _expand,
    "tt.trans": _transpose,
    "tt.reshape": _reshape,
    "tt.join": _join,
    "tt.split": _split,
    "tt.gather": _gather,
    "tt.reduce": _reduce,
    "tt.scan": _reduce,
    **dict.fromkeys(["tt.cat", "tt.dot", "tt.dot_scaled", "tt.histogram"], opaque),
}
