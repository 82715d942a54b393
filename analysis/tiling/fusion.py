"""A dot with the producers and consumers that can be computed on its tiles."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from inbounds.analysis.hlo.module import Instruction, post_order
from inbounds.analysis.tiling.consumers import fuse_consumers
from inbounds.analysis.tiling.dataflow import Dataflow
from inbounds.analysis.tiling.producers import Producers, Surroundings, Tile
from inbounds.analysis.tiling.properties import DotProperties, MajorParts, Scope
from inbounds.analysis.tiling.spec import IterationSpec


class Decision(NamedTuple):
    scope: Scope
    instruction: Instruction
    refusal: str | None  # None if it is fused


@dataclass(frozen=True, slots=True)
class DotFusion:
    """A graph of tiles that ends in `root`, the one value that is stored."""

    properties: DotProperties
    dot: Tile  # its operands are the tiles of lhs and rhs
    root: Tile
    tiles: tuple[Tile, ...]  # operands first
    major_parts: MajorParts
    decisions: tuple[Decision, ...]  # on the fused ops, and on those next to them

    @property
    def reads(self) -> tuple[Tile, ...]:
        """The tiles that are loaded. An instruction that is read in two ways has two."""
        return tuple(tile for tile in self.tiles if not tile.fused)

    @property
    def fused(self) -> frozenset[Instruction]:
        """The instructions that the fusion computes. A producer among them may have users outside as well."""
        return frozenset(tile.instruction for tile in self.tiles if tile.fused)

    @property
    def consumers(self) -> frozenset[Instruction]:
        """The fused instructions that depend on the dot. No other kernel computes them."""
        dependent = {self.dot}
        for tile in self.tiles:
            if not dependent.isdisjoint(tile.operands):
                dependent.add(tile)
        return frozenset(tile.instruction for tile in dependent - {self.dot})


def fuse_dot(
    dot: Instruction,
    instructions: Sequence[Instruction] | Dataflow,
    outside: Collection[Instruction] = (),
    *,
    results: Collection[Instruction] = (),
    split_k: int = 1,
    weigh_traffic: bool = True,
) -> DotFusion:
    """Decide which of `instructions`, given operands first, fuse with `dot`. None of `outside` does.

    `results` are needed in memory even if all their users fuse, and so is whatever has no user. Without
    `weigh_traffic`, everything fuses that can, as suits a fusion that is already formed. For many dots
    among the same instructions, pass one `Dataflow` of them.
    """
    properties = DotProperties.of(dot, split_k)
    flow = instructions if isinstance(instructions, Dataflow) else Dataflow(instructions)
    around = Surroundings(properties, flow, outside, results, weigh_traffic)

    parts, operands = properties.initial_parts, []
    for scope in ("lhs", "rhs"):
        value, order = properties.tensor(scope), properties.initial_order(scope)
        choice = Producers(around, scope).choose(dot, value, order, parts)
        parts = choice.parts
        operands.append(choice.tile)
    product = Tile("output", dot, IterationSpec.of(properties.initial_order("output")), True, tuple(operands))
    epilogue = fuse_consumers(around, product, parts)

    tiles = post_order([product, epilogue.root], lambda tile: tile.operands)
    decisions = [Decision(t.scope, t.instruction, t.refusal) for t in tiles if t.fused or t.refusal]
    decisions += [Decision("output", user, refusal) for user, refusal in epilogue.refusals.items()]
    return DotFusion(
        properties, product, epilogue.root, tiles, epilogue.parts, tuple(dict.fromkeys(decisions))
    )
