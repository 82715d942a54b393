"""Keeps the backward pass from reading an input that the forward pass has overwritten.

PyTorch computes a value again in the backward pass wherever that saves memory, even from such an input.
Whether it does depends on the sizes of all the tensors nearby, which our fusions change.
"""

from __future__ import annotations

from typing import Any

import torch

from inbounds.torch_backend import tensors
from inbounds.torch_backend.editing import Editor, forbid_recomputing
from inbounds.torch_backend.tensors import FxNode, is_tensor, operator_of

aten = torch.ops.aten


def keep_old_values(graph: Any) -> None:
    """In the joint graph, makes all that read such an input read a copy."""
    inputs = graph.find_nodes(op="placeholder")
    if any(map(tensors.is_gradient_input, inputs)):
        for each in filter(_is_overwritten_in_forward, inputs):
            _read_from_copy(each, Editor(graph))


def drop_unsaved_copies(module: Any) -> None:
    """From the forward graph, once PyTorch has chosen what the backward pass gets."""
    for copy in module.graph.find_nodes(op="call_function", target=aten.clone.default):
        if copy.meta.get("holds_old_values") and not _is_saved(copy):
            copy.replace_all_uses_with(copy.args[0])
            module.graph.erase_node(copy)
            module.recompile()


def _is_saved(node: FxNode) -> bool:
    return any(user.op == "output" or (tensors.is_view(user) and _is_saved(user)) for user in node.users)


def _is_overwritten_in_forward(node: FxNode) -> bool:
    """An input that needs a gradient is overwritten after the graph has run, from one of its outputs."""
    outputs = node.graph.output_node().meta.get("desc", ())
    if node.meta.get("desc") in filter(None, (getattr(each, "mutated_input", None) for each in outputs)):
        return True
    writes = (user for user in node.users if tensors.overwrites(user, node))
    return any("backward" not in each.meta.get("partitioner_tag", "") for each in writes)


def _read_from_copy(node: FxNode, editor: Editor) -> None:
    users = [user for user in node.users if not user.is_impure()]
    for view in users:
        if _needs_strides(view) and tensors.is_view(view):
            _read_from_copy(view, editor)
    if is_tensor(node) and (readers := [user for user in users if not _needs_strides(user)]):
        copy = editor.interpose(aten.clone.default, node, readers)
        copy.meta["holds_old_values"] = True
        forbid_recomputing(copy)


def _needs_strides(node: FxNode) -> bool:
    """Whether it depends on how its operand lies in memory, which a copy may not keep."""
    if operator_of(node) in (aten.as_strided, aten.as_strided_scatter, aten.sym_stride):
        return True
    return tensors.is_view(node) and any(map(_needs_strides, node.users))
