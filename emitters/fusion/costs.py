"""Estimates of what it costs to compute a node, against what it costs to keep it in memory."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.hlo.sizes import expected, product
from inbounds.analysis.hlo.types import leaves
from inbounds.emitters.elements import folds
from inbounds.emitters.fusion.flatten import Graph

# A GPU runs about this many instructions, and starts a kernel, in the time that these bytes take to move.
_OPERATIONS_PER_BYTE = 8
_BYTES_PER_LAUNCH = 6 << 20
_HIDDEN_OPERATIONS = 8  # per element, behind the memory traffic of any kernel
_SIMPLE = frozenset(
    {
        "add",
        "subtract",
        "multiply",
        "fma",
        "negate",
        "abs",
        "maximum",
        "minimum",
        "compare",
        "select",
        "clamp",
        "convert",
    }
    | {"and", "or", "xor", "not", "shift-left", "shift-right-logical", "shift-right-arithmetic"}
)
_OPERATIONS_IF_NOT_SIMPLE = 12
# The GPU has no exact instruction for these, so each is a long library routine.
_OPERATIONS_OF_ROUTINES = dict.fromkeys(("sine", "cosine", "tan", "atan2", "power"), 40)
_MOST_INPUTS = 32
_CACHE_SPEEDUP = 2
_LARGE = 1e12  # sums over the paths of a graph are capped, since there can be exponentially many


@dataclass(frozen=True, slots=True)
class Cost:
    """Of one element of a node, with all the producers that can be fused."""

    operations: float
    nodes: float
    inputs: frozenset[Instruction]


def byte_size(node: Instruction) -> int:
    return sum(leaf.expected_size * leaf.element.bytes for leaf in leaves(node.shape))


def reads_per_element(node: Instruction, operand: int) -> float:
    """How many elements of an operand one element of the result needs, on average."""
    if node.opcode in ("concatenate", "pad", "dynamic-update-slice"):
        return min(1, node.operands[operand].array.expected_size / max(1, node.array.expected_size))
    if node.opcode == "select-and-scatter":
        return float(math.prod(window.size for window in node.attributes["window"]) ** (2 - operand))
    if node.opcode in folds.FOLDS and node.operands[operand].array.rank:
        return expected(product(folds.extents(node)))
    if node.opcode == "count-below" and operand == 0:
        return node.operands[0].array.expected_size.bit_length()
    return 1


def estimate(graph: Graph, stored: Container[Instruction]) -> dict[Instruction, Cost]:
    """The cost of each node, given those that are sure to be read from memory."""
    costs: dict[Instruction, Cost] = {}
    for node in graph.nodes:
        operations = nodes = 0.0
        inputs: set[Instruction] = set()
        for operand, number in {operand: number for number, operand in enumerate(node.operands)}.items():
            cost = Cost(0, 0, frozenset({operand})) if operand in stored else costs[operand]
            reads = 1 if node in graph.opaque else reads_per_element(node, number)
            if node.opcode == "broadcast":  # an operand that is dear to repeat will be stored
                operations += cost.operations * operand.array.expected_size / max(1, node.array.expected_size)
            else:
                operations += reads * (cost.operations + (reads > 1))
            nodes += cost.nodes
            inputs |= cost.inputs if len(inputs) < _MOST_INPUTS else set()
        if node.opcode in ELEMENTWISE:
            usual = 1 if node.opcode in _SIMPLE else _OPERATIONS_IF_NOT_SIMPLE
            operations += _OPERATIONS_OF_ROUTINES.get(node.opcode, usual)
        costs[node] = Cost(min(operations, _LARGE), min(nodes + 1, _LARGE), frozenset(inputs))
    return costs


def bytes_to_recompute(node: Instruction, cost: Cost, evaluations: float, kernels: int) -> float:
    """What fusing a node into all its users adds to computing it once, as bytes moved."""
    repeats = max(0, evaluations - leaves(node.shape)[0].expected_size)
    arithmetic = repeats * max(0, cost.operations - _HIDDEN_OPERATIONS) / _OPERATIONS_PER_BYTE
    return arithmetic + (kernels - 1) * sum(map(byte_size, cost.inputs))


def bytes_to_gather_again(node: Instruction, cost: Cost, evaluations: float) -> float:
    """A gather that fuses a node fetches from each of its large inputs, in place of from one array."""
    array = node.array
    fetched = sum(each.array.element.bytes for each in cost.inputs if each.array.count == array.count)
    return evaluations * max(0, fetched - array.element.bytes) / _CACHE_SPEEDUP


def bytes_to_store(node: Instruction, kernels: int) -> float:
    return _BYTES_PER_LAUNCH + (1 + kernels) * byte_size(node)
