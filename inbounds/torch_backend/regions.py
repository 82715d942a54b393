"""Which ops join a scatter in its fusion: those that follow it, and those that feed it or them."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from functools import cache

from inbounds.torch_backend import tensors
from inbounds.torch_backend.accesses import as_gather
from inbounds.torch_backend.arithmetic import is_elementwise
from inbounds.torch_backend.contenders import is_compared
from inbounds.torch_backend.layouts import RESHAPES, VIEWS, Layout, Sizes
from inbounds.torch_backend.tensors import FxNode, expected_bytes, is_tensor, shape

_MOST_OPS = 64  # on either side of the scatter, which bounds the time to compile and prove it
_ID_BYTES = 4


def followers(scatter: FxNode, layout: Layout, sizes: Sizes) -> dict[FxNode, Layout]:
    """The scatter and the ops after it, with their layouts. Only the last is used by any other op."""
    members, closed = {scatter: layout}, 1
    waiting = set(scatter.users)
    while waiting and len(members) <= _MOST_OPS:
        node = min(waiting)
        if (own := _layout_after(node, members, sizes)) is None:
            break
        members[node] = own
        waiting.remove(node)
        if not waiting and node.target not in VIEWS:
            closed = len(members)
        waiting.update(node.users)
    return dict(list(members.items())[:closed])


def _layout_after(node: FxNode, members: dict[FxNode, Layout], sizes: Sizes) -> Layout | None:
    first, *others = (each for each in node.all_input_nodes if each in members)
    if node.target in RESHAPES:
        return sizes.reshaped(members[first], shape(node))
    if not is_elementwise(node) or any(members[each] != members[first] for each in others):
        return None
    return members[first] if tensors.known_alike(shape(node), shape(first)) else None


def feeders(members: Collection[FxNode]) -> set[FxNode]:
    """The gathers and element-wise ops before the members that the fusion should compute.

    One that has other users too is computed twice, perhaps once in each pass. That must read less than
    reading its result would.
    """
    private = set(members)
    candidates: set[FxNode] = set()
    waiting = {each for node in members for each in _tensor_inputs(node)} - private
    while waiting and len(candidates) < _MOST_OPS:
        waiting.remove(node := max(waiting))
        is_gather = as_gather(node) is not None
        if is_gather or node.target in VIEWS or is_elementwise(node):
            candidates.add(node)
            if private.issuperset(node.users):
                private.add(node)
            if not is_gather:  # its table is read many times, so it is computed beforehand
                waiting.update(_tensor_inputs(node))

    @cache
    def bytes_if_fused(node: FxNode) -> int:
        if access := as_gather(node):
            ids = sum(
                math.prod(map(tensors.expected, shape(_base(i.tensor)))) for i in access.indices.values()
            )
            return min(expected_bytes(access.table), expected_bytes(node)) + ids * _ID_BYTES
        return sum(bytes_if_fused(e) if is_fused(e) else expected_bytes(e) for e in _tensor_inputs(node))

    def is_fused(node: FxNode) -> bool:
        if node not in candidates or node in private or node.target in VIEWS:
            return node in candidates
        # Computed again, arithmetic may round differently, which matters if it is compared for equality.
        is_repeatable = not (is_elementwise(node) and is_compared(node))
        return is_repeatable and bytes_if_fused(node) < expected_bytes(node)

    return {node for node in candidates if node.target not in VIEWS and is_fused(node)}


def inputs(fused: Collection[FxNode]) -> set[FxNode]:
    """The tensors that a fusion of these ops reads, with their views taken off."""
    return {_base(each) for node in fused for each in _tensor_inputs(node)}.difference(fused)


def _tensor_inputs(node: FxNode) -> Iterable[FxNode]:
    return filter(is_tensor, node.all_input_nodes)


def _base(node: FxNode) -> FxNode:
    while node.target in VIEWS:
        node = node.args[0]
    return node
