"""Graphs made from graphs: the tangent, the transpose of a linear one, and a batch.

Reverse mode is the transpose of the tangent. Each result is an ordinary graph, so they nest to any order.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from inbounds.analysis.hlo.types import ElementType
from inbounds.arrays import graph
from inbounds.arrays.graph import (
    Axis,
    Graph,
    Node,
    Output,
    Scatter,
    axes_in_memory,
    compare,
    gather,
    parameter,
    scatter,
    total,
    where,
)
from inbounds.indexing.errors import UnsupportedError


class Derived(NamedTuple):
    """A graph that takes only the arrays that it needs, and their numbers among those that it was offered."""

    graph: Graph
    taken: tuple[int, ...]


def is_differentiable(element: ElementType) -> bool:
    return element.is_float or element.is_complex


def tangent(primal: Graph, perturbed: Sequence[bool]) -> Derived:
    """It is offered the inputs, the outputs, and the tangents of the perturbed inputs."""
    offered = _Offered(primal.inputs)
    outputs = [offered.add(axes, each.type) for each, axes in primal.outputs]
    tangents = {
        each: offered.add(axes_in_memory(each), each.type)
        for each, is_perturbed in zip(primal.inputs, perturbed, strict=True)
        if is_perturbed
    }
    for each in primal.nodes:
        given = [tangents.get(operand) for operand in each.operands]
        if any(given) and is_differentiable(each.type) and (found := _TANGENTS[each.op](each, *given)):
            tangents[each] = found
    results = [tangents.get(each) or graph.constant(0, each.type) for each, _ in primal.outputs]
    # An output is read back, not computed again.
    known = {
        each: saved
        for (each, _), saved in zip(primal.outputs, outputs, strict=True)
        if each.operands and each.axes == saved.axes
    }
    extremes = (each for each in primal.nodes if is_extreme(each) and is_differentiable(each.type))
    known |= {_sharers(each): known[ties(each)] for each in extremes if ties(each) in known}
    results = graph.rewritten(results, known)
    return offered.derived(
        [Output(each, old.axes) for each, old in zip(results, primal.outputs, strict=True)]
    )


def transpose(linear: Graph, is_linear: Sequence[bool]) -> Derived:
    """It is offered the inputs and the outputs' cotangents, and gives the linear inputs' cotangents."""
    variables = [each for each, flag in zip(linear.inputs, is_linear, strict=True) if flag]
    varying = set(variables)
    for each in linear.nodes:
        if varying.intersection(each.operands):
            varying.add(each)
    offered = _Offered(linear.inputs)
    cotangents: dict[Node, Node] = {}

    def contribute(to: Node, share: Node, axes: Sequence[Axis]) -> None:
        share = total(share, set(axes) - set(to.axes))
        cotangents[to] = cotangents[to] + share if to in cotangents else share

    for each, axes in linear.outputs:
        contribute(each, offered.add(axes, each.type), axes)
    for each in reversed(linear.nodes):
        if each in varying and each in cotangents and each.operands:
            flags = [operand in varying for operand in each.operands]
            for number, share, seen in _TRANSPOSES.get(each.op, _refuse)(each, cotangents[each], *flags):
                if flags[number]:
                    contribute(each.operands[number], share, seen)
    return offered.derived(
        [
            Output(cotangents.get(each) or graph.constant(0, each.type), axes_in_memory(each))
            for each in variables
        ]
    )


def batch(single: Graph, is_batched: Sequence[bool]) -> Graph:
    """Those inputs, and all the outputs, gain a first axis."""
    depth = 1 - min([0, *(axis.position[0] for axis in single.axes)])
    axis = Axis((-depth,), f"batch{depth}")
    wider = {
        each: parameter(each.attribute[0], (axis, *axes_in_memory(each)), each.type)
        for each, flag in zip(single.inputs, is_batched, strict=True)
        if flag
    }
    results = graph.rewritten([each.node for each in single.outputs], wider)
    outputs = [Output(each, (axis, *old.axes)) for each, old in zip(results, single.outputs, strict=True)]
    return Graph(tuple(wider.get(each, each) for each in single.inputs), tuple(outputs))


class _Offered:
    def __init__(self, inputs: Sequence[Node]) -> None:
        self._inputs = list(inputs)

    def add(self, axes: Sequence[Axis], element: ElementType) -> Node:
        number = 1 + max([-1, *(each.attribute[0] for each in self._inputs)])
        self._inputs.append(parameter(number, axes, element))
        return self._inputs[-1]

    def derived(self, outputs: Sequence[Output]) -> Derived:
        used = set(Graph((), tuple(outputs)).nodes)
        # One input stays in any case, to say where the call runs.
        taken = tuple(number for number, each in enumerate(self._inputs) if each in used) or (0,)
        return Derived(Graph(tuple(self._inputs[number] for number in taken), tuple(outputs)), taken)


# Tangents. None stands for zero.


def _sum_of(*terms: Node | None) -> Node | None:
    present = list(filter(None, terms))
    return reduce(add, present) if present else None


def _same_op(result: Node, of_first: Node | None, *_: Node | None) -> Node | None:
    """For an op that is linear in its first operand."""
    return of_first and graph.node(result.op, [of_first, *result.operands[1:]], result.type, result.attribute)


def _of_quotient(result: Node, of_top: Node | None, of_bottom: Node | None) -> Node | None:
    numerator = _sum_of(of_top, of_bottom and -(of_bottom * result))
    return numerator and numerator / result.operands[1]


def _of_scatter(result: Node, of_operand: Node | None, _: None, of_updates: Node | None) -> Node | None:
    how: Scatter = result.attribute
    operand, ids, updates = result.operands
    zero, adding = graph.constant(0, result.type), how._replace(reduce="add")
    if how.reduce == "add" and not of_updates:
        return of_operand
    if how.reduce in ("add", "set", "last"):
        return scatter(of_operand or zero, ids, of_updates or zero, how)
    if how.reduce == "mul":  # of factors that are not zero: see `product`
        of_factors = of_updates and scatter(0, ids, of_updates / updates, adding) * result
        return _sum_of(of_operand and of_operand * scatter(1, ids, updates, how), of_factors)
    # Equal extremes share.
    count, is_nan = _sharers(result), compare(result, "NE", result)
    shares = where(is_nan, math.nan, graph.elementwise("maximum", count, 1))
    kept = where(compare(operand, "EQ", result) | is_nan, of_operand, 0) if of_operand else zero
    summed = scatter(kept, ids, where(_wins(result), of_updates, 0), adding) if of_updates else kept
    return (summed.to(count.type) / shares).to(result.type)


def is_extreme(node: Node) -> bool:
    return node.op == "scatter" and node.attribute.reduce in ("min", "max")


def ties(extreme: Node) -> Node:
    """How many terms equal an extreme. The pass that finds the extreme can count them."""
    return _count(extreme, compare(extreme.operands[2], "EQ", _won(extreme)))


def _sharers(extreme: Node) -> Node:
    """The `ties`, counted from the flags that the derivative needs anyway.

    They differ only for an extreme that is NaN, whose derivative is NaN whatever the count.
    """
    return _count(extreme, _wins(extreme))


def _count(extreme: Node, flags: Node) -> Node:
    """An operand that is a constant only stands for an empty row."""
    operand, ids, _ = extreme.operands
    wide = ElementType.F64 if extreme.type is ElementType.F64 else ElementType.F32
    start = 0 if operand.op == "constant" else compare(operand, "EQ", extreme).to(wide)
    return scatter(start, ids, flags.to(wide), extreme.attribute._replace(reduce="add"))


def _wins(extreme: Node) -> Node:
    return compare(extreme.operands[2], "EQ", won := _won(extreme)) | compare(won, "NE", won)


def _won(extreme: Node) -> Node:
    """For each update, the extreme of its row."""
    return graph.take(extreme, extreme.operands[1], extreme.attribute.lookup)


def _of_softmax(result: Node, _: None, of_scores: Node, __: None) -> Node:
    how, ids = result.attribute, result.operands[2]
    weighted = result * graph.only_where(of_scores, graph.inside(ids, how.lookup))
    mean = gather(scatter(0, ids, weighted, how), ids, how.lookup)
    return where(graph.inside(ids, how.lookup), weighted - result * mean, 0)


_TANGENTS: Mapping[str, Callable[..., Node | None]] = {
    **dict.fromkeys(("convert", "negate", "sum", "gather", "take"), _same_op),
    "add": lambda _, left, right: _sum_of(left, right),
    "subtract": lambda _, left, right: _sum_of(left, right and -right),
    "multiply": lambda r, left, right: _sum_of(
        left and left * r.operands[1], right and r.operands[0] * right
    ),
    "divide": _of_quotient,
    "select": lambda r, _, then, otherwise: where(r.operands[0], then or 0, otherwise or 0),
    "only-where": lambda r, given, _: where(r.operands[1], given, 0),
    "frozen": lambda *_: None,
    "scatter": _of_scatter,
    "softmax": _of_softmax,
}


def product(operand: Node, ids: Node, factors: Node, how: Scatter, order: int) -> Node:
    """A scatter that multiplies, in a form whose derivatives are right up to `order` where factors are zero.

    The product of a row's k zeros is their k-th elementary symmetric polynomial, which Newton's identities
    give from sums of powers. With more zeros than `order`, every derivative is zero.
    """
    is_zero, adding = compare(factors, "EQ", 0), how._replace(reduce="add")
    zeros, count = where(is_zero, factors, 0), scatter(0, ids, is_zero.to(ElementType.S32), adding)
    power, power_sums, polynomials = zeros, [], [graph.constant(1, factors.type)]
    of_zeros = where(compare(count, "EQ", 0), polynomials[0], 0)
    for k in range(1, order + 1):
        power_sums.append(scatter(0, ids, power, adding) * (-1) ** (k - 1))
        terms = (a * b for a, b in zip(reversed(polynomials), power_sums, strict=True))
        polynomials.append(reduce(add, terms) / k)
        power, of_zeros = power * zeros, where(compare(count, "EQ", k), polynomials[k], of_zeros)
    return scatter(operand, ids, where(is_zero, 1, factors), how) * of_zeros


# Transposes. A rule gives an operand's number, its cotangent, and the axes that the op saw the operand with.

_Shares = Iterator[tuple[int, Node, Sequence[Axis]]]


def _refuse(result: Node, *_: object) -> _Shares:
    name = result.attribute.reduce if result.op == "scatter" else result.op
    raise UnsupportedError(f"only a linear function has a transpose, and this one has a {name}")


def _elementwise(shares: Callable[..., Sequence[Node | None]]) -> Callable[..., _Shares]:
    """`shares` takes the cotangent and the operands, and gives None for one in which the op is not linear."""

    def rule(result: Node, cotangent: Node, *varies: bool) -> _Shares:
        if result.op == "multiply" and all(varies):
            _refuse(result)
        for number, share in enumerate(shares(cotangent, *result.operands)):
            if varies[number]:
                yield number, share or next(_refuse(result))[1], result.axes

    return rule


def _from_gather(result: Node, cotangent: Node, *_: bool) -> _Shares:
    (array, ids), lookup = result.operands, result.attribute
    over = graph.id_axes(ids, lookup) - (set(array.axes) - lookup.array_axes)
    if len(over) > 1 or any(axis.position[0] < 0 for axis in over):
        # A promise is about one entry of a batch, and not about all of them together.
        lookup = lookup._replace(is_sorted=False, is_unique=False)
    how = Scatter(lookup, "add", tuple(sorted(over)))
    yield 0, scatter(0, ids, cotangent, how), [*array.axes, *lookup.array_axes]


def _from_scatter(result: Node, cotangent: Node, *_: bool) -> _Shares:
    how: Scatter = result.attribute
    ids, lookup = result.operands[1], how.lookup
    if how.reduce not in ("add", "set", "last"):
        _refuse(result)
    taken = gather(cotangent, ids, lookup)
    if how.reduce == "last":
        rank = graph.constant(0, ElementType.S64)
        for axis in how.over:
            rank = rank * graph.length(axis, rank.type) + graph.iota(axis, rank.type)
        winner = graph.take(scatter(-1, ids, rank, how._replace(reduce="max")), ids, lookup)
        taken = where(compare(rank, "EQ", winner), taken, 0)
    zero = graph.constant(0, result.type)
    yield 0, cotangent if how.reduce == "add" else scatter(cotangent, ids, zero, how), result.axes
    yield 2, taken, [*gather(result, ids, lookup).axes, *how.over]


def _from_sum(result: Node, cotangent: Node, _: bool) -> _Shares:
    yield 0, cotangent, result.attribute


_TRANSPOSES: Mapping[str, Callable[..., _Shares]] = {
    "add": _elementwise(lambda c, *_: [c, c]),
    "subtract": _elementwise(lambda c, *_: [c, -c]),
    "negate": _elementwise(lambda c, _: [-c]),
    "convert": _elementwise(lambda c, source: [c.to(source.type)]),
    "multiply": _elementwise(lambda c, left, right: [c * right, left * c]),
    "divide": _elementwise(lambda c, _, bottom: [c / bottom, None]),
    "select": _elementwise(lambda c, condition, *_: [None, where(condition, c, 0), where(condition, 0, c)]),
    "only-where": _elementwise(lambda c, _, condition: [where(condition, c, 0), None]),
    "sum": _from_sum,
    "gather": _from_gather,
    "take": _from_gather,
    "scatter": _from_scatter,
}
