"""Keeps a graph's results, and what it saves for the backward pass, out of the inputs that it overwrites.

PyTorch may save such an input and compute from it later. Inductor may update it in place, and return the same
memory as a result. Either way the values then change unseen. Whether that happens depends on the sizes of all
the tensors nearby, which our fusions change.
"""

from __future__ import annotations

import operator
from itertools import starmap, zip_longest
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import (
    IntermediateBaseAOTOutput,
    PlainAOTOutput,
    SubclassGetAttrAOTOutput,
)
from torch._functorch._aot_autograd.schemas import OutputType
from torch._inductor.fx_passes.post_grad import noop_registry

from inbounds.torch_backend import operators, rereads, tensors
from inbounds.torch_backend.editing import Editor, forbid_recomputing
from inbounds.torch_backend.layouts import VIEWS
from inbounds.torch_backend.tensors import FxNode, fake, is_backward, is_tensor, is_view, shape

_OVERWRITTEN = "inbounds_overwritten"  # a key of an input's `meta`, which the partitioner keeps


def mark_overwritten_inputs(graph: Any) -> None:
    """Notes them in the joint graph, before PyTorch partitions it into the forward and backward graphs."""
    inputs = graph.find_nodes(op="placeholder")
    # PyTorch tags the writes of an inference graph as the backward pass's, too.
    has_backward = any(map(tensors.is_gradient_input, inputs))
    for each in inputs:
        writes = tensors.writes_to(each)
        in_backward = has_backward and any(map(is_backward, writes))
        in_forward = any(not (has_backward and is_backward(write)) for write in writes)
        if in_forward and in_backward:  # the backward pass needs the input itself, to write it
            readers = [user for user in each.users if not user.is_impure()]
            forbid_recomputing(Editor(graph).interpose(operators.stored, each, readers))
        elif in_forward or tensors.is_overwritten_afterwards(each):
            each.meta[_OVERWRITTEN] = True
            _save_what_is_read(each)


def copy_endangered_outputs(module: Any) -> None:
    """In a partitioned graph, copies the outputs that a later write to an input could change.

    The write may be the graph's own, or the caller's to an input that `rereads` has marked.
    """
    graph, output = module.graph, module.graph.output_node()
    endangered: set[FxNode] = set()
    for node in graph.nodes:
        if node.meta.get(_OVERWRITTEN) or not endangered.isdisjoint(_may_lie_in(node)):
            endangered.add(node)

    def protected(result: Any, description: Any) -> Any:
        if is_tensor(result) and (
            (result in endangered and _needs_own_memory(description))
            or (_is_saved(description) and rereads.lies_in_marked_input(result))
        ):
            return Editor(graph).interpose(operators.stored, result, users=[])
        return result

    results = tuple(starmap(protected, zip_longest(output.args[0], output.meta.get("desc", ()))))
    if results != tuple(output.args[0]):
        output.update_arg(0, results)
        module.recompile()


def _save_what_is_read(node: FxNode) -> None:
    """PyTorch takes a module's buffer to be free to save, but a copy of a large one is not."""
    for user in node.users:
        if is_view(user):
            _save_what_is_read(user)
        elif is_tensor(user) and not is_backward(user) and not user.is_impure():
            forbid_recomputing(user)


def _may_lie_in(node: FxNode) -> list[FxNode]:
    """The operands that the node is a view of, or that Inductor may update in place to make it."""
    if node.target is operator.getitem or isinstance(node.target, torch._ops.HigherOrderOperator):
        return list(node.all_input_nodes)
    is_droppable = node.target in noop_registry  # Inductor may drop it, as it does a cast to the same type
    if is_droppable and (alike := [each for each in node.all_input_nodes if _has_type_of(each, node)]):
        return alike
    first = node.args[0] if node.args else None
    if not is_tensor(first) or tensors.operator_of(node) is None:
        return []
    is_update = is_tensor(node) and tensors.known_alike(shape(node), shape(first))
    may_share = is_view(node) or node.target in VIEWS  # VIEWS has `clone`, which Inductor may drop
    return [first] if may_share or (is_update and torch.Tag.pointwise not in node.target.tags) else []


def _has_type_of(operand: FxNode, node: FxNode) -> bool:
    """Whether it has the node's shape and dtype, and so could stand in for it."""
    return (
        is_tensor(operand)
        and fake(operand).dtype is fake(node).dtype
        and tensors.known_alike(shape(operand), shape(node))
    )


def _needs_own_memory(output: Any) -> bool:
    """Whether the caller or the backward pass keeps it. PyTorch rebuilds or consumes the other outputs."""
    if isinstance(output, SubclassGetAttrAOTOutput):
        return _needs_own_memory(output.base)
    if isinstance(output, IntermediateBaseAOTOutput):  # the caller gets views of it
        return True
    if isinstance(output, PlainAOTOutput):
        kind = torch._guards.TracingContext.get().fw_metadata.output_info[output.idx].output_type
        return kind in (OutputType.non_alias, OutputType.unsafe_view_alias)
    return _is_saved(output)


def _is_saved(output: Any) -> bool:
    return type(output).__name__.startswith("SavedForBackwards")  # there are several, by release
