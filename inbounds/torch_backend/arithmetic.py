"""PyTorch's element-wise operators, with its rules for types, as nodes of a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch

from inbounds.analysis.hlo.types import ElementType
from inbounds.arrays import graph
from inbounds.arrays.graph import Node, compare, elementwise
from inbounds.torch_backend import tensors
from inbounds.torch_backend.tensors import ELEMENT_TYPES, FxNode, arguments, fake, is_tensor, operator_of

aten, prims = torch.ops.aten, torch.ops.prims


def widened(element: ElementType) -> ElementType:
    """The type in which PyTorch computes on such elements."""
    return ElementType.F32 if element in (ElementType.F16, ElementType.BF16) else element


def _of_result(node: FxNode) -> Any:
    return fake(node).dtype


def _of_operands(node: FxNode) -> Any:
    return torch.result_type(*(fake(each) if is_tensor(each) else each for each in node.args))


class _Rule(NamedTuple):
    operands: tuple[str, ...]  # the names of the arguments
    value: Callable[..., Node]
    applies: Callable[[FxNode], bool] = lambda _: True
    common_type: Callable[[FxNode], Any] = _of_result  # to which the operands are converted
    widens: bool = True


def _gives_floats(node: FxNode) -> bool:
    return bool(fake(node).is_floating_point())


def _gives_numbers(node: FxNode) -> bool:
    return fake(node).dtype is not torch.bool


def _converts_exactly(node: FxNode) -> bool:
    """A float that is too large for an integer type has no one right conversion."""
    return _gives_floats(node) or not _gives_numbers(node) or not _gives_floats(node.args[0])


def _scaled(value: Node, alpha: Node) -> Node:
    return value if alpha.op == "constant" and alpha.attribute == 1 else value * alpha


def _power(base: Node, exponent: Node) -> Node:
    """PyTorch has these cases too, and they differ from `pow` at -0 and -inf."""
    match exponent.attribute if exponent.op == "constant" else None:
        case 2:
            return base * base
        case 0.5:
            return elementwise("sqrt", base)
        case -0.5:
            return elementwise("rsqrt", base)
    return elementwise("power", base, exponent)


def _comparison(direction: str) -> _Rule:
    def has_plain_operands(node: FxNode) -> bool:
        return all(is_tensor(each) or isinstance(each, int | float) for each in node.args)

    return _Rule(_TWO, lambda a, b: compare(a, direction, b), has_plain_operands, _of_operands, widens=False)


def _same(value: Node) -> Node:
    return value


_ONE, _TWO = ("self",), ("self", "other")
_FUNCTIONS = {
    aten.exp: "exponential", aten.expm1: "exponential-minus-one", aten.log: "log", aten.log1p: "log-plus-one",
    aten.sqrt: "sqrt", aten.rsqrt: "rsqrt", aten.sigmoid: "logistic", aten.tanh: "tanh", aten.erf: "erf",
    aten.sin: "sine", aten.cos: "cosine", aten.abs: "abs", aten.floor: "floor", aten.ceil: "ceil",
}  # fmt: skip
_OPCODES = {
    aten.mul: ("multiply", _TWO), aten.maximum: ("maximum", _TWO), aten.minimum: ("minimum", _TWO),
    aten.clamp_min: ("maximum", ("self", "min")), aten.clamp_max: ("minimum", ("self", "max")),
    aten.bitwise_and: ("and", _TWO), aten.bitwise_or: ("or", _TWO), aten.bitwise_xor: ("xor", _TWO),
    aten.logical_and: ("and", _TWO), aten.logical_or: ("or", _TWO), aten.logical_xor: ("xor", _TWO),
    aten.bitwise_not: ("not", _ONE), aten.logical_not: ("not", _ONE), aten.neg: ("negate", _ONE),
}  # fmt: skip
_RULES: Mapping[Any, _Rule] = {
    **{op: _Rule(_ONE, partial(elementwise, opcode), _gives_floats) for op, opcode in _FUNCTIONS.items()},
    **{op: _Rule(names, partial(elementwise, opcode)) for op, (opcode, names) in _OPCODES.items()},
    **{getattr(aten, name): _comparison(name.upper()) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    aten.add: _Rule((*_TWO, "alpha"), lambda a, b, alpha: a + _scaled(b, alpha), _gives_numbers),
    aten.sub: _Rule((*_TWO, "alpha"), lambda a, b, alpha: a - _scaled(b, alpha), _gives_numbers),
    aten.div: _Rule(_TWO, Node.__truediv__, lambda node: not arguments(node).get("rounding_mode")),
    aten.reciprocal: _Rule(_ONE, partial(elementwise, "divide", 1)),
    aten.pow: _Rule(("self", "exponent"), _power, _gives_floats),
    aten.relu: _Rule(_ONE, lambda value: elementwise("maximum", value, 0)),
    aten.where: _Rule(("condition", *_TWO), graph.where, widens=False),
    aten.full: _Rule(("fill_value",), _same, widens=False),
    aten.scalar_tensor: _Rule(("s",), _same, widens=False),
    prims.convert_element_type: _Rule(("a",), _same, _converts_exactly, widens=False),
}


def is_elementwise(node: FxNode) -> bool:
    """Whether `computed` can translate the node."""
    rule = _RULES.get(operator_of(node))
    if rule is None or not is_tensor(node) or fake(node).dtype not in ELEMENT_TYPES or not rule.applies(node):
        return False
    given, common = arguments(node), rule.common_type(node)
    return all(
        fake(each).dtype in ELEMENT_TYPES and fake(each).device == fake(node).device
        if is_tensor(each)
        else tensors.is_element_of(each, common)
        for each in map(given.get, rule.operands)
    )


def computed(node: FxNode, value_of: Callable[[FxNode], Node]) -> Node:
    rule, given = _RULES[operator_of(node)], arguments(node)
    common = ELEMENT_TYPES[rule.common_type(node)]
    working = widened(common) if rule.widens else common

    def operand(name: str) -> Node:
        if not is_tensor(given[name]):
            return graph.constant(given[name], working)
        return value_of(given[name]) if name == "condition" else value_of(given[name]).to(common).to(working)

    return rule.value(*map(operand, rule.operands)).to(tensors.element(node))
