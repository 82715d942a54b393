"""What is known of a combiner's algebra, which decides in what orders its terms may be combined."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import product
from typing import Any

from inbounds.analysis.hlo.module import Instruction

_SYMMETRIC = frozenset({"add", "multiply", "maximum", "minimum", "and", "or", "xor"})
_MIRRORED = {"EQ": "EQ", "NE": "NE", "LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE"}


def commutes(
    parameters: Sequence[Instruction], nodes: Sequence[Instruction], results: Sequence[Instruction]
) -> bool:
    """Whether a combiner is written the same with its two sides exchanged. `nodes` come operands first."""
    numbers: dict[Hashable, int] = {}

    def numbered(arguments: Sequence[Instruction]) -> list[int]:
        """Equal expressions get equal numbers."""
        known = {node: -k for k, node in enumerate(arguments, 1)}
        for node in nodes:
            if node not in known:
                spelling = _spelling(node, tuple(known[operand] for operand in node.operands))
                known[node] = numbers.setdefault(spelling, len(numbers))
        return [known[result] for result in results]

    count = len(results)
    return numbered(parameters) == numbered([*parameters[count:], *parameters[:count]])


def _spelling(node: Instruction, operands: tuple[int, ...]) -> Hashable:
    if not operands or any(key not in ("direction", "total_order") for key in node.attributes):
        return node, operands
    if node.opcode == "compare":
        direction = node.attributes["direction"]
        ways = frozenset({(direction, operands), (_MIRRORED[direction], operands[::-1])})
        return ways, node.attributes["total_order"]
    # Of two complex numbers that a NaN leaves unordered, a maximum takes the second.
    is_partial = node.opcode in ("maximum", "minimum") and node.array.element.is_complex
    is_symmetric = node.opcode in _SYMMETRIC and not is_partial
    return node.opcode, node.shape, tuple(sorted(operands)) if is_symmetric else operands


def _extreme(choose: Callable[..., float]) -> Callable[[float, float], float]:
    def apply(x: float, y: float) -> float:
        return math.nan if x != x or y != y else choose(x, y, key=lambda v: (v, math.copysign(1, v)))

    return apply


_ON_FLAGS: Mapping[str, Callable[..., Any]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.not_,
}
_ON_VALUES: Mapping[str, Callable[..., Any]] = {"maximum": _extreme(max), "minimum": _extreme(min)}
_FLAG = -1  # in place of the number of the input that a value comes from

_Pair = tuple[float, ...]


def is_ordered_by_position(
    parameters: Sequence[Instruction], nodes: Sequence[Instruction], results: Sequence[Instruction],
    position: int, is_value_used: bool,
) -> bool:  # fmt: skip
    """Whether a combiner of a value and a position, as in argmax, gives the result of the right order in any
    order, provided that the pair with the earlier position is always passed first.

    If it only compares and selects, it sees nothing but how its inputs are ordered. Then trying every order
    of three terms shows whether passing them that way is associative; that it commutes is plain.
    """
    element = parameters[1 - position].array.element
    if len(results) != 2 or element.is_complex or not _only_compares(parameters, nodes, results):
        return False

    def combined(left: _Pair, right: _Pair) -> _Pair:
        known: dict[Instruction, Any] = dict(zip(parameters, left + right, strict=True))
        for node in nodes:
            if node not in known:
                known[node] = _operation(node)(*(known[operand] for operand in node.operands))
        return tuple(known[result] for result in results)

    def sorted_first(left: _Pair, right: _Pair) -> _Pair:
        return combined(left, right) if left[position] < right[position] else combined(right, left)

    def observed(pair: _Pair) -> Hashable:
        value = pair[1 - position]
        return pair[position], (repr(value), math.copysign(1, value)) if is_value_used else repr(value + 0.0)

    values = [1.0, 2.0, 3.0]
    if element.is_float:
        values += [0.0, -0.0, math.nan, -math.nan]
    for chosen in product(values, repeat=3):
        x, y, z = ((float(k), value)[:: -1 if position else 1] for k, value in enumerate(chosen))
        ways = [sorted_first(sorted_first(a, b), c) for a, b, c in ((x, y, z), (x, z, y), (y, z, x))]
        if len(set(map(observed, ways))) > 1:
            return False
    return True


def _operation(node: Instruction) -> Callable[..., Any]:
    if node.opcode == "compare":
        relation: Callable[..., Any] = getattr(operator, node.attributes["direction"].lower())
        return relation
    if node.opcode == "select":
        return lambda flag, first, second: first if flag else second
    return {**_ON_FLAGS, **_ON_VALUES}[node.opcode]


def _only_compares(
    parameters: Sequence[Instruction], nodes: Sequence[Instruction], results: Sequence[Instruction]
) -> bool:
    """Whether each input's elements are only compared with each other, and chosen between."""
    origin = {parameter: number % len(results) for number, parameter in enumerate(parameters)}
    for node in (node for node in nodes if node not in origin):
        given = [origin[operand] for operand in node.operands]
        if node.opcode == "select" and given[0] == _FLAG:
            given = given[1:]
        elif node.opcode in _ON_FLAGS:
            given.append(_FLAG)
        elif node.opcode not in ("compare", *_ON_VALUES) or node.attributes.get("total_order"):
            return False
        if len(set(given)) != 1 or (node.opcode in _ON_VALUES and given[0] == _FLAG):
            return False
        origin[node] = _FLAG if node.opcode == "compare" else given[0]
    return [origin[result] for result in results] == list(range(len(results)))
