"""Keeps in memory the values that compete in a maximum or minimum, if a gradient compares with them.

The gradient finds the winner by equality with the result. Left alone, Inductor may compute a contender again
for that, and round it differently: it skips the rounding to 16 bits. Then nothing wins.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import torch
from torch._functorch.partitioners import must_recompute

from inbounds.torch_backend import operators
from inbounds.torch_backend.accesses import Scatter, as_gather
from inbounds.torch_backend.editing import Editor, forbid_recomputing
from inbounds.torch_backend.layouts import VIEWS
from inbounds.torch_backend.tensors import FxNode, is_tensor, is_view, operator_of

aten = torch.ops.aten
_OURS = (operators.fusion.overloadpacket, operators.stored.overloadpacket)
_WRITERS = (*_OURS, aten.mm, aten.addmm, aten.bmm, aten.convolution)  # whose results always lie in memory
_EXACT_IN_EVERY_TYPE = (0, math.inf, -math.inf)


def store(scatter: Scatter, editor: Editor) -> None:
    """Puts `operators.stored` between each contender and all its users."""
    if scatter.reduce not in ("max", "min"):
        return
    for contender in filter(is_tensor, (scatter.access.table, scatter.updates)):
        if is_compared(contender) and not _is_exact(source := _source(contender)):
            stored = editor.interpose(operators.stored, source, list(source.users))
            if not must_recompute(stored):  # under a checkpoint, the scatter is computed again too
                forbid_recomputing(stored)


def drop_needless_stores(graph: Any) -> None:
    """Those of values that a fusion has come to compute, and so writes anyway."""
    for node in graph.find_nodes(op="call_function", target=operators.stored):
        if _is_exact(_source(node.args[0])):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)


def is_compared(node: FxNode) -> bool:
    """For equality, which a difference in rounding would defeat."""
    return any(
        operator_of(user) is aten.eq or (user.target in VIEWS and is_compared(user)) for user in node.users
    )


def _source(node: FxNode) -> FxNode:
    """The tensor whose elements the node only moves."""
    while node.target in VIEWS or is_view(node) or as_gather(node):
        node = node.args[0]
    return node


def _is_exact(node: FxNode) -> bool:
    """Whether all its users see the same bits."""
    if node.target is aten.full.default:
        return isinstance(node.args[1], int | float) and node.args[1] in _EXACT_IN_EVERY_TYPE
    call = node.args[0] if node.target is operator.getitem else node
    return call.op != "call_function" or operator_of(call) in _WRITERS
