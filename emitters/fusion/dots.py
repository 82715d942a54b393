"""Which dots get kernels of tiles, and what is fused with each. `analysis.tiling` makes the decisions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from inbounds.analysis.hlo.module import Instruction, post_order
from inbounds.analysis.hlo.types import ElementType, leaves
from inbounds.analysis.kernel.device import Device, is_passed_over
from inbounds.emitters.elements.arithmetic import scalar
from inbounds.emitters.fusion.flatten import Graph
from inbounds.emitters.fusion.group import Group, Kind

if TYPE_CHECKING:
    from inbounds.analysis.tiling import DotFusion

_F16, _BF16, _F32 = ElementType.F16, ElementType.BF16, ElementType.F32
_OLDEST_FOR_INTEGERS = 80


class TiledDot(NamedTuple):
    dot: Instruction
    root: Instruction
    members: list[Instruction]  # operands first
    reads: list[Instruction]


class DotAxes(NamedTuple):
    """The axes of one operand, by their roles."""

    batch: tuple[int, ...]
    free: tuple[int, ...]
    contracted: tuple[int, ...]
    extents: tuple[int, ...]

    @classmethod
    def of(cls, dot: Instruction, operand: int) -> DotAxes:
        side, extents = ("lhs", "rhs")[operand], dot.operands[operand].array.dimensions
        batch, contracted = (
            tuple(dot.attributes[f"{side}_{role}_dims"]) for role in ("batch", "contracting")
        )
        return cls(
            batch, tuple(a for a in range(len(extents)) if a not in batch + contracted), contracted, extents
        )

    def sizes(self, axes: tuple[int, ...]) -> list[int]:
        return [self.extents[axis] for axis in axes]

    def count(self, axes: tuple[int, ...]) -> int:
        return math.prod(self.sizes(axes))


def factor_type(dot: Instruction) -> ElementType | None:
    """The type in which tensor cores get the operands. It holds them exactly, unless the HLO allows less."""
    types, result = {operand.array.element for operand in dot.operands}, dot.array.element
    if types == {ElementType.S8} and result is ElementType.S32:
        return ElementType.S8
    if result not in (_F16, _BF16, _F32) or not all(each.is_float and each.bits <= 32 for each in types):
        return None
    wide = {each for each in types if each.bits > 8} or {_F16}
    asked = {"dot_bf16_bf16_f32": _BF16, "dot_f16_f16_f32": _F16}.get(dot.attributes.get("algorithm", ""))
    return asked or (wide.pop() if len(wide) == 1 else _F32)


def decisions(graph: Graph, device: Device) -> Iterator[tuple[Instruction, DotFusion | str]]:
    """Each dot with its fusion, or with the reason why it gets no tiles."""
    dots = [node for node in graph.nodes if node.opcode == "dot"]
    if not dots:
        return
    # Most programs have no dot, and should not wait for these.
    from inbounds.analysis.tiling import Dataflow, fuse_dot
    from inbounds.emitters.triton.operations import can_print

    flow, stored = Dataflow(graph.nodes), {*graph.results, *graph.given_roots}
    outside = {node for node in graph.nodes if node in graph.opaque or _is_named(node) or not can_print(node)}
    for dot in dots:
        if reason := graph.opaque.get(dot) or _obstacle(dot, device):
            yield dot, reason
            continue
        fusion = fuse_dot(dot, flow, outside, results=stored)
        yield dot, fusion
        outside |= fusion.consumers
        stored.update(_tiled(fusion).reads)


def fusions(graph: Graph, device: Device) -> list[TiledDot]:
    return [_tiled(fusion) for _, fusion in decisions(graph, device) if not isinstance(fusion, str)]


def why_plain(group: Group, device: Device, triton: bool) -> Iterator[str]:
    for node in group.members:
        if node.opcode == "dot" and group.kind is not Kind.DOT:
            cause = _obstacle(node, device) if triton else "tiles need the cuda backend and the triton extra"
            yield f"{node.name} runs as a plain reduction: {cause}"


def _is_named(node: Instruction) -> bool:
    arrays = (leaf for each in (node, *node.operands) for leaf in leaves(each.shape))
    return node.opcode in ("get-dimension-size", "index-value") or any(array.is_named for array in arrays)


def _obstacle(dot: Instruction, device: Device) -> str | None:
    if _is_named(dot):
        return "tiles need constant dimensions"
    lhs, rhs = DotAxes.of(dot, 0), DotAxes.of(dot, 1)
    if not dot.array.size or min(lhs.count(lhs.free), rhs.count(rhs.free), lhs.count(lhs.contracted)) < 2:
        return "it is not a product of two matrices"
    if is_passed_over(device):  # on some, such as sm_88, Triton aborts the process
        return f"Triton is not known to compile for {device.arch}"
    if factor_type(dot) is ElementType.S8 and device.capability < _OLDEST_FOR_INTEGERS:
        return f"Triton cannot multiply integers on {device.arch}"
    return None if factor_type(dot) else "tensor cores do not take its types"


def _tiled(fusion: DotFusion) -> TiledDot:
    loaded = {tile.instruction for tile in fusion.reads}
    loaded -= {node for node in loaded if scalar(node) or _unpacks(node)}
    root = fusion.root.instruction
    nodes = post_order(
        [root], lambda node: () if node in loaded or node.opcode == "parameter" else node.operands
    )
    reads = [node for node in nodes if node in loaded or node.opcode == "parameter"]
    return TiledDot(fusion.dot.instruction, root, [node for node in nodes if node not in reads], reads)


def _unpacks(node: Instruction) -> bool:
    """Whether it takes narrow elements out of an input's bytes, which only maps can follow."""
    while node.opcode in ("reshape", "slice", "transpose"):
        node = node.operands[0]
    is_unpacking = node.opcode == "bitcast-convert" and node.array.element.bits < 8
    return is_unpacking and node.operands[0].opcode == "parameter"
