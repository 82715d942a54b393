"""Composes op maps along every path through tuples, fusions and calls, in either direction.

Each array keeps the distinct maps that reach it, so the work follows the number of those, not of the paths.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from inbounds.analysis.hlo.module import Computation, Instruction
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.hlo.types import ArrayShape, TupleShape, leaves
from inbounds.analysis.op_maps.converse import converse
from inbounds.analysis.op_maps.distinct import MapSet
from inbounds.analysis.op_maps.offsets import with_known_offsets
from inbounds.analysis.op_maps.table import operand_map
from inbounds.indexing.errors import LimitError
from inbounds.indexing.map import IndexingMap

MAX_MAPS = 4096  # distinct maps that reach one array

_CALLS = frozenset({"call", "fusion"})
_ROUTERS = frozenset({"tuple", "get-tuple-element", "opt-barrier", "copy"})


class Port(NamedTuple):
    """One array of an op: of an operand, or of the result if `operand` is None. Tuples are flattened."""

    operand: int | None
    leaf: int

    def holder(self, op: Instruction) -> Instruction:
        return op if self.operand is None else op.operands[self.operand]

    def shape(self, op: Instruction) -> ArrayShape:
        return leaves(self.holder(op).shape)[self.leaf]


Hop = tuple[Port, IndexingMap | None]  # None stands for the identity, which needs no composing


class Walk:
    """One query: from operands to results if `forward`, and otherwise from results to operands."""

    def __init__(self, *, forward: bool) -> None:
        self._forward = forward
        self._summaries: dict[tuple[Computation, Port], list[tuple[Port, IndexingMap]]] = {}

    def across(self, op: Instruction, start: Port, *, enclosed: bool = False) -> Iterator[Hop]:
        """The maps from one array of `op` to those on its other side. It is `enclosed` inside a call."""
        if op.opcode in _CALLS:
            key = (op.called[0], start)
            if key not in self._summaries:
                self._summaries[key] = self._through(op.called[0], start)
            for end, step in self._summaries[key]:
                yield end, with_known_offsets(step, op, enclosed=True) if enclosed else step
        elif op.opcode in _ROUTERS:
            for result, source in _routes(op):
                if start in (result, source):
                    yield (result if self._forward else source), None
        else:
            yield from self._across_plain(op, start, enclosed=enclosed)

    def _across_plain(self, op: Instruction, start: Port, *, enclosed: bool) -> Iterator[Hop]:
        for operand in range(len(op.operands)) if start.operand is None else [start.operand]:
            step = None
            if op.opcode not in ELEMENTWISE or op.operands[operand].array.rank != op.array.rank:
                written = operand_map(op, operand)
                if written.domain.known_empty:
                    continue
                if self._forward:
                    written = converse(written, op, operand)
                step = with_known_offsets(written, op, enclosed=enclosed)
            if self._forward:
                yield from ((Port(None, leaf), step) for leaf in range(len(leaves(op.shape))))
            else:
                yield Port(operand, 0), step

    def _through(self, body: Computation, start: Port) -> list[tuple[Port, IndexingMap]]:
        reached: dict[Instruction, dict[int, MapSet]] = defaultdict(lambda: defaultdict(MapSet))
        first = body.root if start.operand is None else body.parameters[start.operand]
        reached[first][start.leaf].add(IndexingMap.identity(leaves(first.shape)[start.leaf].dimensions))
        for op in body.instructions if self._forward else reversed(body.instructions):
            for port, arrived in self._arrivals(op, reached):
                for end, step in self.across(op, port, enclosed=True):
                    onward = reached[end.holder(op)][end.leaf]
                    onward.extend(arrived, step)
                    if len(onward) > MAX_MAPS:
                        raise op.error(
                            LimitError, f"more than {MAX_MAPS} different maps lead through this op"
                        )
        ends = [(None, body.root)] if self._forward else list(enumerate(body.parameters))
        return [
            (Port(operand, leaf), found)
            for operand, holder in ends
            for leaf, maps in sorted(reached[holder].items())
            for found in maps.distinct()
        ]

    def _arrivals(
        self, op: Instruction, reached: dict[Instruction, dict[int, MapSet]]
    ) -> list[tuple[Port, MapSet]]:
        holders = list(enumerate(op.operands)) if self._forward else [(None, op)]
        return [
            (Port(operand, leaf), maps)
            for operand, holder in holders
            for leaf, maps in reached[holder].items()
            if maps
        ]


def _routes(op: Instruction) -> Iterator[tuple[Port, Port]]:
    """Each array of the result, with the operand's array that it is."""
    skipped, whole = 0, op.operands[0].shape if op.operands else None
    if op.opcode == "get-tuple-element" and isinstance(whole, TupleShape):
        skipped = sum(len(leaves(part)) for part in whole.parts[: op.attributes["index"]])
    sources = chain.from_iterable(
        [Port(number, leaf) for leaf in range(skipped, len(leaves(operand.shape)))]
        for number, operand in enumerate(op.operands)
    )
    return zip((Port(None, leaf) for leaf in range(len(leaves(op.shape)))), sources, strict=False)
