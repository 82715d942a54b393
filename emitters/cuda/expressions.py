"""Indices and operands as C expressions. Every operation runs in the type that the IR names."""

from __future__ import annotations

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters.cuda.names import local_name
from inbounds.emitters.cuda.spelling import constant, integer, type_name

_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "%": 2}
_FUNCTIONS = {"min": "min", "max": "greater"}


def index(node: ir.Index) -> str:
    """An index in its own type."""
    if isinstance(node, int):
        return str(node)
    if isinstance(node, ir.IndexVariable):
        return local_name(node.name)
    if node.operator not in _PRECEDENCE:
        function = _FUNCTIONS[node.operator]
        return f"{function}({typed_index(node.left, node.type)}, {typed_index(node.right, node.type)})"
    level = _PRECEDENCE[node.operator]
    left, right = typed_index(node.left, node.type, level), typed_index(node.right, node.type, level + 1)
    return f"{left} {node.operator} {right}"


def typed_index(node: ir.Index, wanted: ElementType, level: int = 0) -> str:
    """An index in the type `wanted`, in parentheses if it binds less tightly than `level`."""
    if isinstance(node, int):
        return constant(node, wanted) if wanted is ElementType.PRED else integer(node, wanted)
    if node.type is not wanted:
        return f"{type_name(wanted)}({index(node)})"
    is_loose = isinstance(node, ir.IndexOp) and _PRECEDENCE.get(node.operator, level) < level
    return f"({index(node)})" if is_loose else index(node)


def comparison(node: ir.Comparison) -> str:
    return f"{typed_index(node.left, node.type)} {node.operator} {typed_index(node.right, node.type)}"


def operand(node: ir.Operand, lanes: int = 1) -> str:
    """A whole operand. Where several lanes are wanted, a scalar is repeated."""
    if isinstance(node, ir.Constant):
        text = constant(node.value, node.type)
    elif isinstance(node, ir.Lane):
        text = local_name(node.vector.name) + (f"[{node.lane}]" if node.vector.lanes > 1 else "")
    else:
        text = local_name(node.name)
    return f"splat<{lanes}>({text})" if node.lanes < lanes else text


def lane(node: ir.Operand) -> str:
    """The scalar that an operand holds in lane `L`."""
    return operand(node) + ("[L]" if node.lanes > 1 else "")
