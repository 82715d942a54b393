"""Turns a computation into a graph of arrays: calls and fusions are inlined, and tuples are gone."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from inbounds.analysis.hlo import algebra, scans
from inbounds.analysis.hlo.build import make
from inbounds.analysis.hlo.module import Computation, Instruction, post_order
from inbounds.analysis.hlo.opcodes import obstacle
from inbounds.analysis.hlo.types import ArrayShape, ElementType, Shape, TupleShape, leaves
from inbounds.emitters.fusion import pools, rewrites
from inbounds.emitters.fusion.merges import MERGES, Replacements
from inbounds.emitters.fusion.spelling import attributes_key

CONTROL_FLOW = ("while", "conditional")
_FORWARDS = ("copy", "opt-barrier")
_STRUCTURAL = (
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "call",
    "fusion",
    *_FORWARDS,
    *CONTROL_FLOW,
)

_Tree = Instruction | tuple["_Tree", ...]


@dataclass(frozen=True)
class Graph:
    """Every operand is an array. An op with several results has a flat tuple shape, and its `parts`."""

    parameters: tuple[Instruction, ...]
    results: tuple[Instruction, ...]
    nodes: tuple[Instruction, ...]  # operands first
    parts: Mapping[Instruction, tuple[Instruction, ...]]  # one get-tuple-element per result
    opaque: Mapping[Instruction, str]  # why each has no kernel
    given_fusion: Mapping[Instruction, str]  # the fusion of the input that a node came from
    given_roots: frozenset[Instruction]

    def outputs(self, node: Instruction) -> tuple[Instruction, ...]:
        return self.parts.get(node, (node,))


@lru_cache(maxsize=256)
def flatten(computation: Computation, is_entry: bool = False) -> Graph:
    """An entry's packed parameters and results become arrays of bytes."""
    flattener = _Flattener()
    parameters: list[Instruction] = []
    arguments: list[_Tree] = []
    for given in computation.parameters:
        arrays = []
        for shape in leaves(given.shape):
            packed = is_entry and rewrites.is_packed(shape)
            stored = rewrites.packed_shape(shape) if packed else shape
            parameters.append(Instruction(given.name, "parameter", stored, (), {}, given.span))
            arrays.append(rewrites.unpacked(parameters[-1], shape) if packed else parameters[-1])
        arguments.append(_nested(given.shape, iter(arrays)))
    arrays = _flat(flattener.inline(computation, arguments, None))
    results = tuple(
        rewrites.packed(array) if is_entry and rewrites.is_packed(shape) else array
        for array, shape in zip(arrays, leaves(computation.root.shape), strict=True)
    )
    graph = _graph(parameters, results, flattener.opaque)
    if flattener.given_roots:  # the input has chosen its own fusions
        return replace(
            graph, given_fusion=flattener.given_fusion, given_roots=frozenset(flattener.given_roots)
        )
    for merge in MERGES:
        replacements = merge(graph.nodes, set(graph.results))
        if replacements and graph.opaque.keys().isdisjoint(replacements):
            graph = replaced(graph, replacements)
    return graph


@lru_cache(maxsize=256)
def commutes(combiner: Computation) -> bool:
    graph = flatten(combiner)
    return algebra.commutes(graph.parameters, graph.nodes, graph.results)


def _graph(
    parameters: Sequence[Instruction], results: Sequence[Instruction], opaque: Mapping[Instruction, str]
) -> Graph:
    nodes = post_order([*parameters, *opaque, *results], lambda node: node.operands)
    used = {(n.operands[0], n.attributes["index"]): n for n in nodes if n.opcode == "get-tuple-element"}
    parts = {
        node: tuple(used.get((node, k), part) for k, part in enumerate(_parts(node)))
        for node in nodes
        if isinstance(node.shape, TupleShape)
    }
    return Graph(tuple(parameters), tuple(results), nodes, parts, opaque, {}, frozenset())


def replaced(graph: Graph, replacements: Replacements) -> Graph:
    """A replacement for an op with several results may be a `tuple` of them."""

    def operands_of(node: Instruction) -> Sequence[Instruction]:
        return replacements[node].operands if node in replacements else node.operands

    new: dict[Instruction, Instruction] = {}
    for node in post_order([*graph.opaque, *graph.results], operands_of):
        operands = tuple(new[operand] for operand in operands_of(node))
        if node in replacements:
            new[node] = replacements[node].make(operands)
        elif node.opcode == "get-tuple-element" and operands[0].opcode == "tuple":
            new[node] = operands[0].operands[node.attributes["index"]]
        else:
            new[node] = node if operands == node.operands else replace(node, operands=operands)
    opaque = {new[node]: reason for node, reason in graph.opaque.items()}
    return _graph(graph.parameters, [new[result] for result in graph.results], opaque)


def _parts(node: Instruction) -> tuple[Instruction, ...]:
    return tuple(
        Instruction(node.name, "get-tuple-element", part, (node,), {"index": index}, node.span)
        for index, part in enumerate(leaves(node.shape))
    )


def invariants(body: Computation) -> list[bool]:
    """For each array of a loop's state, whether the body hands it on unchanged."""
    graph = flatten(body)
    return [before is after for before, after in zip(graph.parameters, graph.results, strict=True)]


class _Flattener:
    def __init__(self) -> None:
        self.made: dict[Hashable, tuple[Instruction, ...]] = {}  # so that nothing is computed twice
        self.opaque: dict[Instruction, str] = {}
        self.given_fusion: dict[Instruction, str] = {}
        self.given_roots: set[Instruction] = set()

    def inline(self, computation: Computation, arguments: Sequence[_Tree], fusion: str | None) -> _Tree:
        values = dict(zip(computation.parameters, arguments, strict=True))
        for op in computation.instructions:
            if op.opcode != "parameter":
                values[op] = self._inlined(op, [values[operand] for operand in op.operands], fusion)
        return values[computation.root]

    def _inlined(self, op: Instruction, operands: list[_Tree], fusion: str | None) -> _Tree:
        if op.opcode == "opt-barrier":
            self.made.clear()  # it asks that what follows be computed again
        if op.opcode in _FORWARDS:
            return operands[0]
        if op.opcode == "tuple":
            return tuple(operands)
        if op.opcode == "get-tuple-element":
            assert isinstance(operands[0], tuple)
            part: _Tree = operands[0][op.attributes["index"]]
            return part
        if op.opcode == "fusion" and fusion is None:
            roots = _flat(self.inline(op.called[0], operands, op.name))
            kept = (
                self._kept(root, shape, op.name) for root, shape in zip(roots, leaves(op.shape), strict=True)
            )
            return _nested(op.shape, kept)
        if op.opcode == "get-dimension-size":
            return rewrites.dimension_size(op)
        if op.opcode == "sort-ids" and op.attributes["segments"] == 0:
            return rewrites.sorted_without_segments(op, _flat(tuple(operands[1:])))
        if op.opcode == "scan" and not _why_opaque(op):
            body = flatten(op.called[0])
            on_scalars = scans.on_scalars(op.called[0].name, body.parameters, body.nodes, body.results)
            if not on_scalars or scans.length_of(op) == 0:
                return self.inline(scans.as_loop(op), operands, fusion)
            op = replace(op, attributes={**op.attributes, "to_apply": on_scalars})
        if op.opcode == "reduce-window" and not _why_opaque(op) and (scan := scans.from_window(op)):
            return _nested(op.shape, iter(self._outputs(scan, _flat(tuple(operands)), fusion)))
        if op.opcode == "reduce" and (direct := rewrites.without_fold(op, _flat(tuple(operands)))):
            return direct
        is_pool = op.opcode == "select-and-scatter" and not _why_opaque(op)
        if is_pool and (steps := pools.in_two_steps(op, _flat(tuple(operands)))):
            return steps
        if op.opcode in ("call", "fusion"):
            return self.inline(op.called[0], operands, fusion)
        return _nested(op.shape, iter(self._outputs(op, _flat(tuple(operands)), fusion)))

    def _outputs(
        self, op: Instruction, operands: list[Instruction], fusion: str | None
    ) -> Sequence[Instruction]:
        reason = _why_opaque(op)
        shape = op.shape if isinstance(op.shape, ArrayShape) else TupleShape(leaves(op.shape))
        if op.opcode == "bitcast" and operands[0].shape != op.operands[0].shape:
            # A bitcast reads the layout that its operand was declared with, whatever was inlined there.
            operands = [rewrites.with_layout(operands[0], op.operands[0].array)]
        elif op.opcode == "conditional" and operands[0].array.element is ElementType.PRED:
            operands[0] = make(
                "convert", [make("not", operands[:1])], op.name, ArrayShape(ElementType.S32, ())
            )
        elif op.opcode == "concatenate" and not reason:
            operands = rewrites.narrowed_concatenation(op, operands)
        node = replace(op, shape=shape, operands=tuple(operands))
        if reason:
            self.opaque[node] = reason
        if fusion:
            self.given_fusion[node] = fusion
        outputs = _parts(node) if isinstance(shape, TupleShape) else (node,)
        if not (reason or fusion or op.opcode in CONTROL_FLOW):
            outputs = self.made.setdefault((op.opcode, shape, node.operands, attributes_key(op)), outputs)
        if op.opcode == "while":
            unchanged = invariants(op.attributes["body"])
            return [old if same else new for old, new, same in zip(operands, outputs, unchanged, strict=True)]
        return outputs

    def _kept(self, root: Instruction, shape: ArrayShape, fusion: str) -> Instruction:
        """A fusion's result is stored in the order that its layout asks for."""
        stored = rewrites.in_physical_order(root, shape)
        self.given_roots.add(stored)
        self.given_fusion.setdefault(stored, fusion)
        return rewrites.in_logical_order(stored, shape)


def _why_opaque(op: Instruction) -> str | None:
    if op.opcode in _STRUCTURAL:
        return None
    callees = post_order(op.called, lambda callee: callee.called)
    inside = [each for callee in callees for each in callee.instructions]
    of_other_types = [o for o in op.operands if not all(leaf.element.runnable for leaf in leaves(o.shape))]
    return next(filter(None, map(obstacle, [op, *of_other_types, *inside])), None)


def _flat(tree: _Tree) -> list[Instruction]:
    return [tree] if isinstance(tree, Instruction) else [leaf for part in tree for leaf in _flat(part)]


def _nested(shape: Shape, arrays: Iterator[Instruction]) -> _Tree:
    return (
        next(arrays)
        if isinstance(shape, ArrayShape)
        else tuple(_nested(part, arrays) for part in shape.parts)
    )
