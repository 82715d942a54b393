"""What each dimension of a dot is for, and what its tensors must agree on when one is split."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.op_maps.builder import other_axes
from inbounds.analysis.tiling.order import DimensionOrder, Piece, Refusal
from inbounds.analysis.tiling.spec import IterationSpec
from inbounds.indexing.errors import ArgumentError, UnsupportedError

Scope = Literal["lhs", "rhs", "output"]

_FREE = ("M", "N")


class Loop(NamedTuple):
    """One of the dot's loops. M and N are lhs's and rhs's non-contracting dimensions; K is contracting."""

    role: Literal["batch", "M", "N", "K"]
    number: int

    def __str__(self) -> str:
        return f"{self.role}{self.number or ''}"


# For each split loop, how many runs it is split into. A tile lies within one run, in every tensor at once.
MajorParts = Mapping[Loop, int]


@dataclass(frozen=True, slots=True)
class DotProperties:
    """The loop that each dimension of the dot's three tensors stands for.

    With `split_k` above 1, the batch dimension just before the contracting one is the major part of K.
    """

    dot: Instruction
    loops: Mapping[Scope, tuple[Loop, ...]]
    split_k: int

    @classmethod
    def of(cls, dot: Instruction, split_k: int = 1) -> DotProperties:
        if dot.opcode != "dot":
            raise dot.error(ArgumentError, f"expected a dot, but this is a {dot.opcode}")
        if not all(each.array.rank and each.array.size for each in (dot, *dot.operands)):
            raise dot.error(
                UnsupportedError, "a dot with a scalar or an empty operand or result has no tiles"
            )
        lhs, rhs = _operand_loops(dot, "lhs"), _operand_loops(dot, "rhs")
        output = (*sorted(p for p in lhs if p.role == "batch"), *(p for p in lhs + rhs if p.role in _FREE))
        if split_k != 1:
            _check_split_k(dot, split_k)
        return cls(dot, {"lhs": lhs, "rhs": rhs, "output": output}, split_k)

    def tensor(self, scope: Scope) -> Instruction:
        return {"lhs": self.dot.operands[0], "rhs": self.dot.operands[1], "output": self.dot}[scope]

    def noncontracting(self, scope: Scope) -> tuple[int, ...]:
        return tuple(axis for axis, loop in enumerate(self.loops[scope]) if loop.role in _FREE)

    def splittable(self, scope: Scope) -> tuple[int, ...]:
        """The dimensions that tiles span. Each may lie in two fragments, and a batch in any number."""
        return tuple(axis for axis, loop in enumerate(self.loops[scope]) if loop.role != "batch")

    def noncontracting_size(self, scope: Scope) -> int:
        return math.prod(self.tensor(scope).array.dimensions[axis] for axis in self.noncontracting(scope))

    @property
    def initial_parts(self) -> MajorParts:
        return {Loop("K", 0): self.split_k} if self.split_k > 1 else {}

    def initial_order(self, scope: Scope) -> DimensionOrder:
        """The order of the dot's own operand or result."""
        shape = self.tensor(scope).array
        sizes = list(shape.dimensions)
        axes = [[Piece.whole(axis, size)] for axis, size in enumerate(sizes)]
        if self.split_k > 1 and scope != "output":
            k = self.loops[scope].index(Loop("K", 0))
            axes[k - 1] = [Piece.whole(k, self.split_k, weight=sizes[k])]
            sizes[k - 1 : k + 1] = 1, self.split_k * sizes[k]
        return DimensionOrder(tuple(sizes), shape, ()).with_axes(shape, axes)

    def required_parts(self, scope: Scope, tensor: Instruction, spec: IterationSpec) -> MajorParts:
        """What it takes for every tile of a tensor in memory to be one strided block."""
        parts = {}
        for axis in self.splittable(scope):
            loop = self.loops[scope][axis]
            walked = [
                fragment for fragment in spec.dimensions[axis] if fragment.extent > 1 and fragment.stride
            ]
            if len(walked) > 2:
                raise Refusal(
                    f"{loop} would lie in {len(walked)} fragments of {tensor.name}, and a tile allows 2; "
                    f"keep more of the axes that form {loop} together"
                )
            if len(walked) == 2:
                parts[loop] = spec.sizes[axis] // walked[1].weight
        return parts


def combined(*requirements: MajorParts) -> MajorParts:
    parts: dict[Loop, int] = {}
    for loop, runs in (item for each in requirements for item in each.items()):
        if parts.setdefault(loop, runs) != runs:
            raise Refusal(
                f"{loop} would be split into both {parts[loop]} and {runs} runs; split it alike everywhere"
            )
    return parts


def _operand_loops(dot: Instruction, side: Literal["lhs", "rhs"]) -> tuple[Loop, ...]:
    batch, contracting = dot.attributes[f"{side}_batch_dims"], dot.attributes[f"{side}_contracting_dims"]
    free = other_axes(dot.operands[side == "rhs"].array.rank, batch, contracting)
    loops = {axis: Loop("batch", number) for number, axis in enumerate(batch)}
    loops |= {axis: Loop("K", number) for number, axis in enumerate(contracting)}
    loops |= {axis: Loop("M" if side == "lhs" else "N", number) for number, axis in enumerate(free)}
    return tuple(loops[axis] for axis in sorted(loops))


def _check_split_k(dot: Instruction, split_k: int) -> None:
    for side, operand in zip(("lhs", "rhs"), dot.operands, strict=True):
        batch, contracting = dot.attributes[f"{side}_batch_dims"], dot.attributes[f"{side}_contracting_dims"]
        if not batch or contracting != (batch[0] + 1,) or operand.array.dimensions[batch[0]] != split_k:
            raise dot.error(
                ArgumentError,
                f"for split-K by {split_k}, the first batch dimension of {side} must have that size "
                "and come just before its one contracting dimension",
            )
