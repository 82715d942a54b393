"""Adds nodes to an FX graph, with the annotations that PyTorch's later passes read."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate, map_arg
from torch.fx.passes.shape_prop import _extract_tensor_metadata
from torch.utils.checkpoint import CheckpointPolicy

from inbounds.analysis.hlo.module import post_order
from inbounds.torch_backend import tensors
from inbounds.torch_backend.arithmetic import is_elementwise
from inbounds.torch_backend.layouts import VIEWS
from inbounds.torch_backend.tensors import FxNode, Size, fake, formula, is_tensor, shape

aten = torch.ops.aten

# What a new node takes over from the op that it stands for: its source line, its pass, and its checkpointing.
_INHERITED = (
    "stack_trace",
    "original_aten",
    "from_node",
    "partitioner_tag",
    "recompute",
    "ac_graph_id",
    "custom",
)
_MOVEMENTS = VIEWS | {aten.select.int, aten.slice.Tensor, aten.cat.default}


class Editor:
    """New nodes go before `anchor`."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.anchor: FxNode = None
        self._sizes: dict[object, FxNode] = {}
        self._numbers: dict[FxNode, int] = {}
        self._spellings: dict[object, int] = {}

    def call(self, target: Any, /, *args: Any, **kwargs: Any) -> FxNode:
        args, kwargs = map_aggregate((args, kwargs), self._argument)
        with self.graph.inserting_before(self.anchor):
            node = self.graph.call_function(target, args, dict(kwargs))
        node.meta.update(
            {key: self.anchor.meta[key] for key in _INHERITED if key in self.anchor.meta}, is_added=True
        )
        if node.meta.get("partitioner_tag") == "is_backward":
            # Otherwise a sort that only the gradients need may be run in both passes, to save less between
            # them.
            node.meta["partitioner_tag"] = "must_be_in_backward"
        with fake(self.anchor).fake_mode:
            node.meta["val"] = target(*map_arg(args, fake), **map_arg(kwargs, fake))
        if is_tensor(node):
            node.meta["tensor_meta"] = _extract_tensor_metadata(fake(node))
        return node

    def interpose(self, target: Any, node: FxNode, users: Sequence[FxNode]) -> FxNode:
        """Makes these users read `target(node)`, which belongs to the same pass and checkpoint as `node`."""
        self.anchor = node
        between = self.call(target, node)
        (self.graph.find_nodes(op="placeholder")[-1] if node.op == "placeholder" else node).append(between)
        for user in users:
            user.replace_input_with(node, between)
        return between

    def parts(self, node: FxNode) -> list[FxNode]:
        return [self.call(operator.getitem, node, number) for number in range(len(fake(node)))]

    def reshaped(self, node: FxNode, sizes: Sequence[Size]) -> FxNode:
        """Only the grouping of dimensions may differ."""
        return (
            node
            if len(sizes) == len(shape(node)) and all(map(tensors.guard_equal, sizes, shape(node)))
            else self.call(aten.reshape.default, node, list(sizes))
        )

    def replace_anchor(self, result: FxNode) -> None:
        """Removes it, and what only it needed."""
        result = self.reshaped(result, shape(self.anchor))
        if not tensors.is_row_major(self.anchor):
            order = tensors.dim_order(self.anchor)
            laid_out = self.call(aten.permute.default, result, order)
            laid_out = self.call(aten.clone.default, laid_out, memory_format=torch.contiguous_format)
            result = self.call(aten.permute.default, laid_out, [*map(order.index, range(len(order)))])
        self.anchor.replace_all_uses_with(result)
        unused = [self.anchor]
        while unused:
            node = unused.pop()
            inputs = node.all_input_nodes
            self.graph.erase_node(node)
            unused += [each for each in inputs if not each.users and is_tensor(each) and not each.is_impure()]

    def read_sizes_early(self) -> None:
        """Reads each size from the first node that has it, so that no tensor is kept for its size."""
        for node in self.graph.find_nodes(op="call_function", target=aten.sym_size.int):
            if isinstance(fake(node), torch.SymInt) and (earliest := self._argument(fake(node))) is not node:
                node.replace_all_uses_with(earliest)
                self.graph.erase_node(node)

    def number(self, node: FxNode) -> int:
        """Equal for nodes that compute the same tensor in the same way, as every layer's `edges[1]` does."""

        def spelled_inputs(each: FxNode) -> list[FxNode]:
            return (
                list(filter(is_tensor, each.all_input_nodes))
                if each not in self._numbers and _is_plain(each)
                else []
            )

        def spelled(argument: FxNode) -> object:
            return (
                ("tensor", self._numbers[argument])
                if is_tensor(argument)
                else ("size", formula(fake(argument)))
            )

        for each in post_order([node], spelled_inputs):
            if each not in self._numbers:
                spelling = (
                    repr((each.target, map_arg((each.args, each.kwargs), spelled)))
                    if _is_plain(each)
                    else each
                )
                self._numbers[each] = self._spellings.setdefault(spelling, len(self._spellings))
        return self._numbers[node]

    def _argument(self, value: Any) -> Any:
        if not isinstance(value, torch.SymInt):
            return value
        if tensors.is_static(value):
            return int(formula(value))
        if formula(value) not in self._sizes:
            self._sizes[formula(value)] = self._first_with(value)
        return self._sizes[formula(value)]

    def _first_with(self, size: Size) -> FxNode:
        # The forward pass must not come to depend on a gradient.
        for node in sorted(self.graph.nodes, key=tensors.is_gradient_input):
            if isinstance(fake(node), torch.SymInt) and formula(fake(node)) == formula(size):
                return node
            if is_tensor(node) and formula(size) in (formulas := list(map(formula, shape(node)))):
                with self.graph.inserting_before(max(node.next, self._first_op())):
                    read = self.graph.call_function(aten.sym_size.int, (node, formulas.index(formula(size))))
                read.meta["val"] = size
                return read
        raise AssertionError(f"no tensor has the size {size}")

    def _first_op(self) -> FxNode:
        return next(node for node in self.graph.nodes if node.op != "placeholder")


def forbid_recomputing(node: FxNode) -> None:
    """If the backward pass needs it, it or a value that is computed from it is saved."""
    node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _is_plain(node: FxNode) -> bool:
    return node.target in _MOVEMENTS or is_elementwise(node)
