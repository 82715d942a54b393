"""What an FX node says of its tensor: type, sizes and strides. A size may be a symbol."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols, statically_known_true

from inbounds.analysis.hlo.types import ElementType
from inbounds.torch_backend import selections

FxNode = Any
Size = Any  # an int or a torch.SymInt

ELEMENT_TYPES: Mapping[Any, ElementType] = {
    torch.bool: ElementType.PRED,
    torch.uint8: ElementType.U8,
    torch.int8: ElementType.S8,
    torch.int16: ElementType.S16,
    torch.int32: ElementType.S32,
    torch.int64: ElementType.S64,
    torch.float16: ElementType.F16,
    torch.bfloat16: ElementType.BF16,
    torch.float32: ElementType.F32,
    torch.float64: ElementType.F64,
}
_GUESSED_SIZE = 1 << 20  # of a size that depends on data and has no estimate, such as `ids.max() + 1`


def fake(node: FxNode) -> Any:
    """The tensor without data that stands for the node's value, or whatever else the node gives."""
    return node.meta.get("val")


def is_tensor(argument: object) -> bool:
    return isinstance(argument, torch.fx.Node) and isinstance(fake(argument), torch.Tensor)


def shape(node: FxNode) -> tuple[Size, ...]:
    return tuple(fake(node).shape)


def element(node: FxNode) -> ElementType:
    return ELEMENT_TYPES[fake(node).dtype]


def operator_of(node: FxNode) -> Any:
    """The ATen operator that the node calls, whichever overload; None for any other node."""
    return getattr(node.target, "overloadpacket", None)


def written_operator(node: FxNode) -> Any:
    """The operator that the node is a part of, as it was before PyTorch decomposed it."""
    return getattr(node.meta.get("original_aten"), "overloadpacket", operator_of(node))


def arguments(node: FxNode) -> dict[str, Any]:
    """An ATen call's arguments by name, with their defaults."""
    formals = node.target._schema.arguments
    given = {formal.name: value for formal, value in zip(formals, node.args, strict=False)}
    return {formal.name: formal.default_value for formal in formals} | given | dict(node.kwargs)


def writes_to(node: FxNode) -> list[FxNode]:
    """The `copy_` ops into an input. Each pass that mutates it has one, at its end."""
    return [
        user for user in node.users if user.target is torch.ops.aten.copy_.default and user.args[0] is node
    ]


def is_overwritten_afterwards(node: FxNode) -> bool:
    """Whether it is a mutated input that needs a gradient. PyTorch writes it after the graph has run."""
    outputs = node.graph.output_node().meta.get("desc", ()) if node.op == "placeholder" else ()
    return node.meta.get("desc") in [each.mutated_input for each in outputs if hasattr(each, "mutated_input")]


def is_gradient_input(node: FxNode) -> bool:
    return node.op == "placeholder" and "tangents" in node.name


def is_backward(node: FxNode) -> bool:
    """Whether it belongs to the backward pass of a joint graph."""
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def is_view(node: FxNode) -> bool:
    """Whether it shares the memory of its first operand."""
    call = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(call.target, "is_view", False))


def viewed_tensor(node: FxNode) -> FxNode:
    """The node that owns its memory."""
    while is_view(node):
        node = node.args[0]
    return node


def formula(size: Size) -> Any:
    """Equal for sizes that are written alike. Comparing the sizes themselves would add a guard."""
    return size.node.expr if isinstance(size, torch.SymInt) else size


def is_static(size: Size) -> bool:
    return not getattr(formula(size), "free_symbols", None)


def known_equal(left: Size, right: Size) -> bool:
    return bool(statically_known_true(left == right))


def known_alike(left: Sequence[Size], right: Sequence[Size]) -> bool:
    return len(left) == len(right) and all(map(known_equal, left, right))


def expected(size: Size) -> int:
    """The size in the call that is being compiled, or an estimate if it depends on data."""
    if not isinstance(size := selections.estimated(size), torch.SymInt):
        return int(size)
    return _GUESSED_SIZE if size.node.hint is None else int(size.node.hint)


def guard_at_most(size: Size, limit: Size) -> bool:
    """Whether it is so in this call. If it is, PyTorch compiles again for a call in which it is not."""
    if has_free_unbacked_symbols(size - limit):
        return bool(statically_known_true(size <= limit))
    return expected(size) <= expected(limit) and bool(size <= limit)


def guard_equal(left: Size, right: Size) -> bool:
    # A guard of equality would replace one symbol with the other, in a graph that still uses both.
    return expected(left) == expected(right) and guard_at_most(left, right) and guard_at_most(right, left)


def expected_bytes(node: FxNode) -> int:
    return math.prod(map(expected, shape(node))) * int(fake(node).dtype.itemsize)


def is_row_major(node: FxNode) -> bool:
    sizes = shape(node)
    return all(
        known_equal(size, 1) or known_equal(fake(node).stride(dim), math.prod(sizes[dim + 1 :]))
        for dim, size in enumerate(sizes)
    )


def dim_order(node: FxNode) -> list[int]:
    """The dimensions of a dense tensor, from the largest stride to the smallest."""

    def typical(stride: Size) -> int:
        if isinstance(stride, torch.SymInt) and stride.node.hint is None:
            return int(formula(stride).subs(dict.fromkeys(formula(stride).free_symbols, _GUESSED_SIZE)))
        return expected(stride)

    return sorted(range(len(shape(node))), key=lambda dim: -typical(fake(node).stride(dim)))


def is_element_of(number: object, dtype: Any) -> bool:
    """Whether it is a constant that the type holds, but for a float's rounding."""
    if not isinstance(number, int | float):
        return False
    if dtype.is_floating_point:
        return not math.isfinite(number) or abs(number) <= float(torch.finfo(dtype).max)
    low, high = (0, 1) if dtype is torch.bool else ELEMENT_TYPES[dtype].limits
    return low <= number <= high and number == int(number)
