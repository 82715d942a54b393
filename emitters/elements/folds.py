"""Rows of the element emitter that fold many elements into one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.sizes import Dimension, expr_of, product
from inbounds.analysis.hlo.types import ElementType, leaves
from inbounds.analysis.kernel import ir
from inbounds.emitters.builder import KernelBuilder, Operands, Point, split
from inbounds.emitters.elements.arithmetic import arithmetic_type, widened
from inbounds.emitters.elements.movement import Read, branch, follow, operand_map
from inbounds.emitters.elements.producers import Producers
from inbounds.indexing.expr import delinearize, linearize

FOLDS = frozenset({"reduce", "reduce-window", "dot", "convolution"})
_PRODUCTS = ("dot", "convolution")
_MOST_LANES_AT_ONCE = 32
_UNROLL = 4


def extents(op: Instruction) -> tuple[Dimension, ...]:
    """The extents of the range variables over which an op folds, major first."""
    operand = 1 if op.opcode in _PRODUCTS else 0
    given = operand_map(op, operand)
    named = {expr_of(extent): extent for extent in op.operands[operand].array.extents}
    counts = (given.domain.ranges[name].high + 1 for name in given.range_variables)
    return tuple(named[count] if count.as_int is None else count.as_int for count in counts)


def accumulator_types(op: Instruction) -> list[ElementType]:
    return [arithmetic_type(leaf.element) for leaf in leaves(op.shape)]


@dataclass(frozen=True)
class Fold:
    """A reduce, reduce-window, dot or convolution, as terms and a way to combine them."""

    e: Producers
    op: Instruction

    @property
    def types(self) -> list[ElementType]:
        return accumulator_types(self.op)

    def initial(self) -> Operands:
        if self.op.opcode in _PRODUCTS:
            return (ir.Constant(self.types[0], 0),)
        return tuple(widened(self.e.b, self.e.at(each, [()])) for each in self.op.operands[len(self.types) :])

    def terms(self, points: Sequence[Point], positions: Sequence[Point]) -> Operands:
        """What each lane's position gives to its point. No lane may lie in padding."""
        inputs = self._inputs(self._reads(points, positions), range(len(points)))
        return (self.e.b.compute("multiply", *inputs),) if self.op.opcode in _PRODUCTS else inputs

    def combine(self, left: Operands, right: Operands) -> Operands:
        b = self.e.b
        if self.op.opcode in _PRODUCTS:
            return (b.compute("add", *left, *right),)
        return tuple(widened(b, each) for each in self.e.apply(self.op.attributes["to_apply"], left + right))

    def results(self, totals: Operands) -> Operands:
        """Accumulators as the op's results: only f16 and bf16 may stay wide."""
        elements = [leaf.element for leaf in leaves(self.op.shape)]
        return tuple(
            a if to.bits == 16 else self.e.b.convert(a, to) for a, to in zip(totals, elements, strict=True)
        )

    def in_order(self, points: Sequence[Point]) -> Operands:
        """One thread folds all the terms of its points, in the order of the reference."""
        b, sizes = self.e.b, extents(self.op)
        totals = self.initial()
        if any(operand.array.is_empty for operand in self.op.operands):
            return self.results(totals)
        count = product(sizes)
        if (
            self.op.opcode == "reduce"
            and isinstance(count, int)
            and count * len(points) <= _MOST_LANES_AT_ONCE
        ):
            # Asking for all the terms at once lets short rows share vector loads.
            positions = [delinearize(k, list(map(expr_of, sizes))) for k in range(count)]
            terms = self.terms(list(points) * len(positions), [p for p in positions for _ in points])
            parts = [split(term, len(points) * len(positions)) for term in terms]
            for first in range(0, len(parts[0]), len(points)):
                totals = self.combine(totals, tuple(b.pack(p[first : first + len(points)]) for p in parts))
            return self.results(totals)
        return self.results(
            nested_fold(b, sizes, totals, len(points), lambda at, sums: self._add(points, at, sums))
        )

    def _add(self, points: Sequence[Point], position: Point, totals: Operands) -> Operands:
        b = self.e.b
        reads = self._reads(points, [position] * len(points))

        def own(lanes: list[int]) -> Operands:
            return tuple(b.pack([split(total, len(points))[lane] for lane in lanes]) for total in totals)

        def added(lanes: list[int]) -> Operands:
            inputs = self._inputs(reads, lanes)
            if self.op.opcode not in _PRODUCTS:
                return self.combine(own(lanes), inputs)
            if self.types[0].is_float:
                return (b.compute("fma", *inputs, *own(lanes), name="sum"),)
            return self.combine(own(lanes), (b.compute("multiply", *inputs),))

        return branch(b, [read.conditions for read in reads[0]], added, own)

    def _reads(self, points: Sequence[Point], positions: Sequence[Point]) -> list[list[Read]]:
        if self.op.opcode in _PRODUCTS:
            return [follow(self.e, self.op, operand, points, positions) for operand in (0, 1)]
        return [follow(self.e, self.op, 0, points, positions)] * len(self.types)

    def _inputs(self, reads: list[list[Read]], lanes: Sequence[int]) -> Operands:
        types = self.types * 2 if self.op.opcode in _PRODUCTS else self.types
        return tuple(
            self.e.b.convert(self.e.at(operand, [own[lane].point for lane in lanes]), element)
            for operand, own, element in zip(self.op.operands, reads, types, strict=False)
        )


def nested_fold(
    b: KernelBuilder, sizes: Sequence[Dimension], initial: Operands, lanes: int,
    turn: Callable[[Point, Operands], Operands], outer: Point = (),
) -> Operands:  # fmt: skip
    """Folds over every position in a box, in row-major order."""
    if len(outer) == len(sizes):
        return turn(outer, initial)
    innermost = product(sizes[len(outer) + 1 :]) == 1
    return b.fold(
        expr_of(sizes[len(outer)]),
        "k",
        initial,
        lambda k, totals: nested_fold(b, sizes, totals, lanes, turn, (*outer, k)),
        lanes,
        _UNROLL if innermost else 1,
    )


def select_and_scatter(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    return e.b.pack([_scattered_to(e, op, point) for point in points])


def _scattered_to(e: Producers, op: Instruction, point: Point) -> ir.Operand:
    """Visits each window over the point, and takes its source if the point is the one that it selects."""
    b, (operand, source, initial) = e.b, op.operands
    taps = [window.size for window in op.attributes["window"]]
    nothing = ir.Constant(ElementType.S64, -1)

    def place(at: Point) -> ir.Operand:
        return b.from_index(linearize(at, operand.array.exprs), ElementType.S64)

    def challenge(cover: Point, tap: Point, best: Operands) -> Operands:
        (read,) = follow(e, op, 0, [point], [cover + tap])

        def compared() -> Operands:
            rival = (widened(b, e.at(operand, [read.point])), place(read.point))
            (stays,) = e.apply(op.attributes["select"], (best[0], rival[0]))
            stays = b.compute("and", stays, b.compare("NE", best[1], nothing))
            return tuple(b.compute("select", stays, old, new) for old, new in zip(best, rival, strict=True))

        return b.choose(read.conditions, compared, lambda: best)

    def visit(cover: Point, total: Operands) -> Operands:
        (read,) = follow(e, op, 1, [point], [cover])

        def taken() -> Operands:
            none = (ir.Constant(arithmetic_type(operand.array.element), 0), nothing)
            _, winner = nested_fold(b, taps, none, 1, lambda tap, best: challenge(cover, tap, best))
            return b.choose(
                b.compare("EQ", winner, place(point)),
                lambda: e.apply(op.attributes["scatter"], (*total, e.at(source, [read.point]))),
                lambda: total,
            )

        return b.choose(read.conditions, taken, lambda: total)

    return nested_fold(b, taps, (widened(b, e.at(initial, [()])),), 1, visit)[0]
