"""What the row and column schedules share: where terms come from, and in what order they may be combined."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache

from inbounds.analysis.hlo import algebra
from inbounds.analysis.hlo.module import Computation, Instruction
from inbounds.analysis.hlo.sizes import Dimension, Symbolic, expected, expr_of, largest, product
from inbounds.analysis.hlo.types import ElementType, leaves
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import KernelBuilder, Operands, Point
from inbounds.emitters.elements import folds
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.fusion.flatten import commutes, flatten
from inbounds.emitters.schedules.job import Job
from inbounds.emitters.schedules.share import Share
from inbounds.indexing.expr import Expr, delinearize


class Order(Enum):
    """How threads may divide a fold's terms."""

    ANY = auto()  # the combiner commutes
    BY_POSITION = auto()  # each total carries a term's position, which tells which of two comes first
    CONSECUTIVE = auto()  # each thread takes a run of terms, and only neighbours are combined


def order_of(job: Job, op: Instruction) -> Order:
    if op.opcode != "reduce" or commutes(op.attributes["to_apply"]):
        return Order.ANY
    position = _position_input(op)
    if position is None:
        return Order.CONSECUTIVE
    read = [*job.outputs, *(operand for member in job.group.members for operand in member.operands)]
    used = {node.attributes["index"] for node in read if node.operands == (op,)}
    is_ordered = _is_ordered_by_position(op.attributes["to_apply"], position, 1 - position in used)
    return Order.BY_POSITION if is_ordered else Order.CONSECUTIVE


@lru_cache(maxsize=256)
def _is_ordered_by_position(combiner: Computation, position: int, is_value_used: bool) -> bool:
    graph = flatten(combiner)
    return algebra.is_ordered_by_position(
        graph.parameters, graph.nodes, graph.results, position, is_value_used
    )


def _position_input(op: Instruction) -> int | None:
    """Which of a reduction's two inputs counts its terms, if one does."""
    if len(leaves(op.shape)) != 2 or len(op.attributes["dimensions"]) != 1:
        return None
    for number, node in enumerate(op.operands[:2]):
        (axis,) = op.attributes["dimensions"]
        while node.opcode == "broadcast" and axis in node.attributes["dimensions"]:
            node, axis = node.operands[0], node.attributes["dimensions"].index(axis)
        counts = node.opcode == "iota" and node.attributes["iota_dimension"] == axis
        element = node.array.element
        if counts and element.is_integer and largest(node.array.extents[axis]) - 1 <= element.limits[1]:
            return number
    return None


class Totals:
    """Partial results of a fold, as threads pass them to each other.

    If the number of terms is named, a thread may have none. Then a last value says whether it has any.
    """

    def __init__(self, e: Elements, op: Instruction, order: Order) -> None:
        self.b, self.op, self.order, self.fold = e.b, op, order, folds.Fold(e, op)
        self.is_flagged = isinstance(product(folds.extents(op)), Symbolic)

    def of_member(self, own: Operands, share: Share) -> Operands:
        return (*own, self.b.holds(share.has_items)) if self.is_flagged else own

    def combine(self, left: Operands, right: Operands) -> Operands:
        if not self.is_flagged:
            return self._joined(left, right)
        b, joined = self.b, self._joined(left[:-1], right[:-1])
        values = (
            b.select(right[-1], b.select(left[-1], both, second), first)
            for both, first, second in zip(joined, left, right, strict=False)
        )
        return (*values, b.compute("or", left[-1], right[-1]))

    def results(self, total: Operands) -> Operands:
        """The op's results, from the total of all its terms."""
        values = total[: len(self.fold.types)]
        return self.fold.results(self.fold.combine(self.fold.initial(), values))

    def buffers(self, job: Job, *shape: Dimension) -> list[ir.Buffer]:
        types = self.fold.types + [ElementType.PRED] * self.is_flagged
        return [job.names.buffer("partial", element, *map(expr_of, shape)) for element in types]

    def _joined(self, left: Operands, right: Operands) -> Operands:
        if self.order is not Order.BY_POSITION:
            return self.fold.combine(left, right)
        b, position = self.b, _position_input(self.op)
        assert position is not None
        is_earlier = b.compare("LT", left[position], right[position])
        first = tuple(b.select(is_earlier, own, other) for own, other in zip(left, right, strict=True))
        second = tuple(b.select(is_earlier, other, own) for own, other in zip(left, right, strict=True))
        return self.fold.combine(first, second)


def point_at(b: KernelBuilder, index: Expr, extents: Sequence[Dimension]) -> Point:
    return tuple(map(b.simplify, delinearize(index, list(map(expr_of, extents)))))


def terms_at(e: Elements, op: Instruction, rows: Sequence[Expr], columns: Sequence[Expr]) -> Operands:
    """The terms of a fold in each lane's row and column."""
    points = {row: point_at(e.b, row, leaves(op.shape)[0].extents) for row in dict.fromkeys(rows)}
    positions = {column: point_at(e.b, column, folds.extents(op)) for column in dict.fromkeys(columns)}
    return folds.Fold(e, op).terms([points[row] for row in rows], [positions[column] for column in columns])


def widest_streamed(job: Job, size: Dimension) -> int:
    """The lanes that suit the arrays of which a fold of `size` terms reads or writes a good part."""
    buffers = {**job.inputs, **job.outputs}
    streamed = [buffer for node, buffer in buffers.items() if 2 * node.array.expected_size > expected(size)]
    return memory.widest_lanes(*(streamed or buffers.values()))
