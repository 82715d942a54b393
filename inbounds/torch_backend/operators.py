"""The operators that stand for fusions in a compiled graph.

Each carries its whole graph as text, because PyTorch caches compiled code on disk and runs it in other
processes.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any
from weakref import WeakSet

import torch

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.progress import working
from inbounds.arrays import graph, running
from inbounds.arrays.graph import Axis, Graph, Lookup, Node, Output, Scatter
from inbounds.arrays.torch_autograd import is_deterministic
from inbounds.cli.progress import shown_on_terminal
from inbounds.runtime.backend import Run
from inbounds.torch_backend.tensors import ELEMENT_TYPES, FxNode, Size

Tensor = Any

_RECORDS = {each.__name__: each for each in (Axis, Lookup, Scatter)}
_DTYPES = {element: dtype for dtype, element in ELEMENT_TYPES.items()}
_KIND = attrgetter("dtype", "shape", "device")
_MOST_GRAPHS = 4096
_HAVE_RUN: WeakSet[Graph] = WeakSet()


def arguments(
    program: Graph, inputs: Sequence[FxNode], sizes: Mapping[str, Size]
) -> tuple[str, list[FxNode], list[Size]]:
    """Those of `fusion`."""
    return _text(program), list(inputs), [sizes[name] for name in _size_names(program)]


def _size_names(program: Graph) -> list[str]:
    return sorted({axis.size for axis in program.axes})


def _text(program: Graph) -> str:
    def encoded(value: Any) -> Any:
        if not isinstance(value, tuple):
            return value
        parts = [encoded(part) for part in value]
        return parts if type(value) is tuple else {type(value).__name__: parts}

    numbers = {node: number for number, node in enumerate(dict.fromkeys((*program.inputs, *program.nodes)))}
    nodes = [
        [n.op, [numbers[each] for each in n.operands], n.type.name, encoded(n.attribute)] for n in numbers
    ]
    outputs = [[numbers[node], encoded(axes)] for node, axes in program.outputs]
    return json.dumps([len(program.inputs), nodes, outputs], separators=(",", ":"))


@lru_cache(maxsize=_MOST_GRAPHS)
def _parsed(text: str) -> tuple[Graph, list[int]]:
    """The graph, and where its unbound sizes are among all of them."""

    def decoded(value: Any) -> Any:
        if isinstance(value, dict):
            ((name, parts),) = value.items()
            return _RECORDS[name](*decoded(parts))
        return tuple(map(decoded, value)) if isinstance(value, list) else value

    count, spelled, outputs = json.loads(text)
    nodes: list[Node] = []
    for op, operands, element, attribute in spelled:
        nodes.append(graph.node(op, [nodes[k] for k in operands], ElementType[element], decoded(attribute)))
    program = Graph(tuple(nodes[:count]), tuple(Output(nodes[k], decoded(axes)) for k, axes in outputs))
    return program, [_size_names(program).index(name) for name in program.unbound]


def run(
    text: str, inputs: Sequence[Tensor], sizes: Sequence[int], donated: tuple[int, ...] = ()
) -> Sequence[Tensor]:
    """What `fusion` does."""
    key = (text, is_deterministic(), donated, *sizes, *map(_KIND, inputs))
    return (running.RUNS.get(key) or running.keep(key, _prepared(text, inputs, sizes, donated)))(inputs)


def _prepared(text: str, inputs: Sequence[Tensor], sizes: Sequence[int], donated: tuple[int, ...]) -> Run:
    program, unbound = _parsed(text)
    arguments = program, inputs, tuple([sizes[k] for k in unbound]), is_deterministic(), donated
    if program in _HAVE_RUN:
        return running.prepared(*arguments)
    _HAVE_RUN.add(program)
    with shown_on_terminal(), working("inbounds: proving and compiling a fusion"):
        return running.prepared(*arguments)


def _update(text: str, target: Tensor, others: Sequence[Tensor], sizes: Sequence[int]) -> None:
    # PyTorch lets the target be written when nothing needs it later, even if this call reads it another way.
    memory = target.untyped_storage().data_ptr()
    others = [each.clone() if each.untyped_storage().data_ptr() == memory else each for each in others]
    if 1 in target.shape:  # the graph may have no axis for such a dimension
        target = target.view(_output_shapes(text, sizes)[0])
    run(text, [target, *others], sizes, donated=(0,))


def _output_shapes(text: str, sizes: Sequence[Size]) -> list[tuple[Size, ...]]:
    program, _ = _parsed(text)
    return program.output_shapes(dict(zip(_size_names(program), sizes, strict=True)))


def _empty_outputs(text: str, inputs: Sequence[Tensor], sizes: Sequence[Size]) -> list[Tensor]:
    pairs = zip(_output_shapes(text, sizes), _parsed(text)[0].outputs, strict=True)
    return [inputs[0].new_empty(shape, dtype=_DTYPES[output.node.type]) for shape, output in pairs]


_library = torch.library.Library("inbounds_backend", "DEF")


def _define(
    name: str, signature: str, real: Any, fake: Any, layout: Any = torch.Tag.needs_contiguous_strides
) -> Any:
    _library.define(name + signature, tags=(layout,))
    _library.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"inbounds_backend::{name}", fake, lib=_library)
    return getattr(torch.ops.inbounds_backend, name).default


fusion = _define("fusion", "(str graph, Tensor[] inputs, SymInt[] sizes) -> Tensor[]", run, _empty_outputs)
# A fusion whose result replaces its first input.
update = _define(
    "update_",
    "(str graph, Tensor(a!) target, Tensor[] others, SymInt[] sizes) -> ()",
    _update,
    lambda *_: None,
)
# A copy that Inductor must write to memory and read from there. It fuses with the op that feeds it.
stored = _define(
    "stored", "(Tensor values) -> Tensor", torch.clone, torch.empty_like, torch.Tag.flexible_layout
)
