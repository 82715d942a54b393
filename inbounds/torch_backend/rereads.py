"""Marks each input that the backward pass reads only because of our fusions, so that a copy is saved.

A fusion may gather an input's rows again, or read an index through a copy that the user made. Eager PyTorch
does not save such an input, so the caller is free to overwrite it before the backward pass.
`mutations.copy_endangered_outputs` makes the copies, once PyTorch has chosen what to save.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._functorch.partitioners import must_recompute

from inbounds.analysis.hlo.module import post_order
from inbounds.torch_backend import tensors
from inbounds.torch_backend.tensors import FxNode, fake, is_tensor, is_view

_REREAD = "inbounds_reread"  # a key of an input's `meta`, which the partitioner keeps


@contextmanager
def marking(graph: Any) -> Iterator[None]:
    """Marks the inputs of a joint graph that its backward pass comes to read meanwhile."""
    before = _read_in_backward(graph)
    yield
    for each in _read_in_backward(graph) - before:
        each.meta[_REREAD] = True


def lies_in_marked_input(node: FxNode) -> bool:
    return _REREAD in tensors.viewed_tensor(node).meta


def _read_in_backward(graph: Any) -> set[FxNode]:
    """The inputs whose elements the backward pass reads."""
    backward: set[FxNode] = set()
    for node in reversed(graph.nodes):
        # An op of the forward pass moves there if nothing else needs it.
        if tensors.is_backward(node) or (node.users and backward.issuperset(node.users)):
            backward.add(node)
    repeated = post_order(backward, lambda node: list(filter(_is_repeated, node.all_input_nodes)))
    readers = (node for node in repeated if not is_view(node) and not isinstance(fake(node), torch.SymInt))
    operands = (each for node in readers for each in node.all_input_nodes if is_tensor(each))
    return {each for each in map(tensors.viewed_tensor, operands) if each.op == "placeholder"}


def _is_repeated(node: FxNode) -> bool:
    """Whether it is a view or an op of a checkpoint, which the backward pass repeats if it needs them."""
    return is_view(node) or bool(must_recompute(node))
