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
from inbounds.torch_backend.tensors import FxNode, expected_bytes, is_tensor, is_view, operator_of

aten = torch.ops.aten
_OURS = (operators.fusion.overloadpacket, operators.stored.overloadpacket)
_WRITERS = (*_OURS, aten.mm, aten.addmm, aten.bmm, aten.convolution)  # whose results always lie in memory
_EXACT_IN_EVERY_TYPE = (0, math.inf, -math.inf)


def store(node: FxNode, scatter: Scatter, editor: Editor) -> None:
    """Puts `operators.stored` between each contender of the node's scatter and all its users."""
    if scatter.reduce not in ("max", "min"):
        return
    for contender in filter(is_tensor, (scatter.access.table, scatter.updates)):
        if is_compared(contender) and not _is_exact((sources := _sources(contender))[-1]):
            # Storing any of them fixes the rounding, so take the smallest; of equals, the earliest.
            source = min(reversed(sources), key=expected_bytes)
            stored = editor.interpose(operators.stored, source, list(source.users))
            if not (must_recompute(stored) and _is_computed_again(node)):
                forbid_recomputing(stored)


def drop_needless_stores(graph: Any) -> None:
    """Removes `operators.stored` where a fusion now computes the value, and so writes it anyway."""
    for node in graph.find_nodes(op="call_function", target=operators.stored):
        if _is_exact(_sources(node.args[0])[-1]):
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)


def is_compared(node: FxNode) -> bool:
    """Whether a user tests it for equality, which a difference in rounding would defeat."""
    return any(
        operator_of(user) is aten.eq or (user.target in VIEWS and is_compared(user)) for user in node.users
    )


def _is_computed_again(node: FxNode) -> bool:
    """Under a checkpoint it is, except that PyTorch saves a result that a later checkpoint reads."""
    if not must_recompute(node) or node.meta.get("has_backward_hook"):
        return False
    own = node.meta.get("ac_graph_id", math.inf)
    return not any(must_recompute(user) and user.meta.get("ac_graph_id", -1) > own for user in node.users)


def _sources(node: FxNode) -> list[FxNode]:
    """The gathers that only move its elements, and last the tensor that those come from."""
    gathers = []
    while node.target in VIEWS or is_view(node) or as_gather(node):
        if as_gather(node):
            gathers.append(node)
        node = node.args[0]
    return [*gathers, node]


def _is_exact(node: FxNode) -> bool:
    """Whether all its users see the same bits."""
    if node.target is aten.full.default:
        return isinstance(node.args[1], int | float) and node.args[1] in _EXACT_IN_EVERY_TYPE
    call = node.args[0] if node.target is operator.getitem else node
    return call.op != "call_function" or operator_of(call) in _WRITERS
