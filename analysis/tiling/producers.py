"""Which producers of a tensor fuse: trace its order back as far as it goes, then choose where to stop."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

from inbounds.analysis.hlo.module import Instruction, post_order
from inbounds.analysis.tiling.dataflow import Dataflow
from inbounds.analysis.tiling.order import DimensionOrder, Refusal
from inbounds.analysis.tiling.propagation import toward_operands
from inbounds.analysis.tiling.properties import DotProperties, MajorParts, Scope, combined
from inbounds.analysis.tiling.spec import IterationSpec

MAX_TRACED = 1024  # ops that are looked at per scope
MAX_READS = 8  # arrays that one value's tile is computed from; scalars do not count
NOMINAL_TILE = 128  # an operand is read once per this many rows or columns of the other


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Tile:
    """An instruction's value under one spec: computed from `operands` if fused, and otherwise loaded."""

    scope: Scope
    instruction: Instruction
    spec: IterationSpec
    fused: bool
    operands: tuple[Tile, ...] = ()
    refusal: str | None = None  # why it is not fused; a parameter or a constant array needs no reason

    def __repr__(self) -> str:
        return f"<{self.scope} tile of {self.instruction.name}>"


@dataclass(frozen=True, slots=True)
class Surroundings:
    """What is known of the computation around a dot."""

    properties: DotProperties
    flow: Dataflow
    outside: Collection[Instruction]
    results: Collection[Instruction]
    weigh_traffic: bool

    def check_allowed(self, op: Instruction) -> None:
        if op in self.outside:
            raise Refusal("another kernel computes it")


@dataclass(frozen=True, slots=True)
class Choice:
    """The best way to get a tile, with the loads behind it and what those require."""

    tile: Tile
    reads: frozenset[Tile]
    parts: MajorParts


@dataclass(eq=False)
class _Candidate:
    instruction: Instruction
    order: DimensionOrder
    spec: IterationSpec
    operands: list[_Candidate] = field(default_factory=list)
    refusal: str | None = None


class Producers:
    """The producers of one scope. An instruction that is reached under equivalent specs gives one tile."""

    def __init__(self, around: Surroundings, scope: Scope) -> None:
        self._around, self._scope = around, scope
        self._candidates: dict[tuple[Instruction, IterationSpec], _Candidate] = {}
        self._traced: set[Instruction] = set()
        self._choices: dict[_Candidate, Choice | Refusal] = {}
        other: Scope = "rhs" if scope == "lhs" else "lhs"
        tiles_across = -(-around.properties.noncontracting_size(other) // NOMINAL_TILE)
        self._passes = 1 if scope == "output" else tiles_across

    def choose(
        self, user: Instruction, value: Instruction, order: DimensionOrder, parts: MajorParts
    ) -> Choice:
        """The best way to give a fused `user` a tile of `value`, among those that agree with `parts`."""
        self._traced.add(user)
        top = self._trace(value, order)
        for each in post_order([top], lambda node: () if node in self._choices else node.operands):
            if each not in self._choices:
                try:
                    self._choices[each] = self._best(each, parts)
                except Refusal as refusal:
                    self._choices[each] = refusal
        return self._chosen(top)

    def _trace(self, value: Instruction, order: DimensionOrder) -> _Candidate:
        pending: deque[_Candidate] = deque()

        def reach(instruction: Instruction, order: DimensionOrder) -> _Candidate:
            spec = IterationSpec.of(order)
            new = _Candidate(instruction, order, spec)
            known = self._candidates.setdefault((instruction, spec.essence()), new)
            if known is new and instruction.opcode not in ("parameter", "constant"):
                pending.append(new)
            return known

        top = reach(value, order)
        while pending:
            candidate = pending.popleft()
            op = candidate.instruction
            try:
                self._around.check_allowed(op)
                if len(self._candidates) > MAX_TRACED:
                    raise Refusal(f"more than {MAX_TRACED} ops lie between it and the dot")
                candidate.operands = list(map(reach, op.operands, toward_operands(op, candidate.order)))
                self._traced.add(op)
            except Refusal as refusal:
                candidate.refusal = str(refusal)
        return top

    def _chosen(self, candidate: _Candidate) -> Choice:
        choice = self._choices[candidate]
        if isinstance(choice, Refusal):
            raise choice
        return choice

    def _best(self, candidate: _Candidate, parts: MajorParts) -> Choice:
        op, reason = candidate.instruction, candidate.refusal
        if not candidate.operands:
            inlined = op.opcode == "constant" and not op.array.rank and op not in self._around.outside
            return self._fused(candidate, parts) if inlined else self._loaded(candidate, parts, reason)
        try:
            fused = self._fused(candidate, parts)
        except Refusal as refusal:
            return self._loaded(candidate, parts, str(refusal))
        if self._around.weigh_traffic and (reason := self._excess_traffic(candidate, fused)):
            return self._loaded(candidate, parts, reason)
        return fused

    def _loaded(self, candidate: _Candidate, parts: MajorParts, reason: str | None) -> Choice:
        op, spec = candidate.instruction, candidate.spec
        tile = Tile(self._scope, op, spec, fused=False, refusal=reason)
        needed = self._around.properties.required_parts(self._scope, op, spec)
        return Choice(tile, frozenset([tile]), combined(parts, needed))

    def _fused(self, candidate: _Candidate, parts: MajorParts) -> Choice:
        operands = [self._chosen(operand) for operand in candidate.operands]
        reads = frozenset[Tile]().union(*(operand.reads for operand in operands))
        arrays = sum(read.instruction.array.size > 1 for read in reads)
        if arrays > MAX_READS:
            raise Refusal(f"each tile would load {arrays} arrays, and the limit is {MAX_READS}")
        tile = Tile(self._scope, candidate.instruction, candidate.spec, True, tuple(o.tile for o in operands))
        return Choice(tile, reads, combined(parts, *(operand.parts for operand in operands)))

    def _excess_traffic(self, candidate: _Candidate, fused: Choice) -> str | None:
        op = candidate.instruction
        inputs = sum(_bytes_read(read.instruction, read.spec) for read in fused.reads)
        output = _bytes_read(op, candidate.spec)
        around = self._around
        is_stored_anyway = op in around.results or any(u not in self._traced for u in around.flow.users(op))
        inside = self._passes * inputs
        apart = self._passes * output + (0 if is_stored_anyway else inputs + output)
        if inside <= apart:
            return None
        cause = "other ops need its result anyway" if is_stored_anyway else f"it is read {self._passes} times"
        return (
            f"it would move {inside:,} bytes fused and {apart:,} apart: its inputs outweigh it, and {cause}"
        )


def _bytes_read(tensor: Instruction, spec: IterationSpec) -> int:
    shape = tensor.array
    elements = math.prod(len(f.live) for fragments in spec.dimensions for f in fragments if f.stride)
    return -(-elements * shape.element.bits // 8) if shape.packed else elements * shape.element.bytes
