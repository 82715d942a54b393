"""Rows of the element emitter that move elements. Where they read is told by the op's indexing map."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate
from typing import NamedTuple

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.kernel import ir
from inbounds.analysis.op_maps import table
from inbounds.emitters.builder import Condition, KernelBuilder, Operands, Point, at_most, below, split
from inbounds.emitters.elements.producers import Producers
from inbounds.indexing.expr import Expr, as_expr, substitute_all

operand_map = lru_cache(maxsize=4096)(table.operand_map)
_REARRANGING = ("broadcast", "reshape", "transpose", "reverse", "slice", "bitcast", "bitcast-convert")
_NEVER = Condition(as_expr(-1))


class Read(NamedTuple):
    """An operand's element, which is read only where the conditions hold."""

    point: Point
    conditions: list[Condition]


def follow(
    e: Producers, op: Instruction, operand: int, points: Sequence[Point], positions: Sequence[Point] = ()
) -> list[Read]:
    """Applies the op's map to each lane's point, and to its position among the range variables."""
    given, b = operand_map(op, operand), e.b
    names = given.dimensions + given.range_variables
    lanes = [
        dict(zip(names, point + position, strict=True))
        for point, position in zip(points, positions or [()] * len(points), strict=True)
    ]
    for name in given.runtime_variables:
        source, ends = given.sources[name], given.domain.ranges[name]
        wanted = [substitute_all(source.coordinates, values) for values in lanes]
        distinct = list(dict.fromkeys(wanted))  # lanes that share a start must share its variable
        loaded = split(e.at(op.operands[int(source.operand)], distinct), len(distinct))
        starts = {
            at: b.clamped(start, ends.high, "start") for at, start in zip(distinct, loaded, strict=True)
        }
        for values, at in zip(lanes, wanted, strict=True):
            values[name] = starts[at]

    def read(values: dict[str, Expr]) -> Read:
        conditions = [_NEVER] if op.operands[operand].array.is_empty else []
        for guard in given.domain.guards:
            guarded = guard.expr.substitute(values)
            conditions += [] if guard.low is None else [at_most(guard.low, guarded)]
            conditions += [] if guard.high is None else [at_most(guarded, guard.high)]
        return Read(tuple(map(b.simplify, substitute_all(given.results, values))), conditions)

    return [read(values) for values in lanes]


def rearranged(op: Instruction, point: Point) -> Point | None:
    """The one element that an op moves to a point, if it always moves one, from a place known in advance."""
    if op.opcode not in _REARRANGING or (given := operand_map(op, 0)).range_variables:
        return None
    return substitute_all(given.results, dict(zip(given.dimensions, point, strict=True)))


def branch(
    b: KernelBuilder, conditions: Sequence[Sequence[Condition]],
    then: Callable[[list[int]], Operands], otherwise: Callable[[list[int]], Operands],
) -> Operands:  # fmt: skip
    """Chooses per lane. Lanes with the same test share one `if`, whose arms are told their lanes."""
    groups: defaultdict[tuple[Condition, ...] | None, list[int]] = defaultdict(list)
    for lane, own in enumerate(conditions):
        groups[b.undecided(own)].append(lane)
    by_lane: dict[int, Operands] = {}
    for tests, lanes in groups.items():
        results = b.choose(
            [_NEVER] if tests is None else tests, partial(then, lanes), partial(otherwise, lanes)
        )
        if len(groups) == 1:
            return results
        by_lane.update(
            zip(lanes, zip(*(split(each, len(lanes)) for each in results), strict=True), strict=True)
        )
    return tuple(b.pack(parts) for parts in zip(*(by_lane[lane] for lane in sorted(by_lane)), strict=True))


def moved(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    return e.at(op.operands[0], [read.point for read in follow(e, op, 0, points)])


def get_tuple_element(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    index: int = op.attributes["index"]
    return e.all_at(op.operands[0], points)[index]


def pad(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    return _overlay(e, op, 0, points, lambda _: e.at(op.operands[1], [()]))


def dynamic_update_slice(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    return _overlay(e, op, 1, points, lambda lanes: e.at(op.operands[0], [points[lane] for lane in lanes]))


def concatenate(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    """Finds the operand by bisection: each test is one comparison, so both of its arms learn a fact."""
    (axis,) = op.attributes["dimensions"]
    parts = [operand for operand in op.operands if not operand.array.is_empty]
    starts = list(accumulate((part.array.exprs[axis] for part in parts), initial=as_expr(0)))

    def among(first: int, stop: int, wanted: Sequence[Point]) -> Operands:
        if stop - first == 1:
            shifted = [(*p[:axis], p[axis] - starts[first], *p[axis + 1 :]) for p in wanted]
            return (e.at(parts[first], [tuple(map(e.b.simplify, point)) for point in shifted]),)
        middle = (first + stop) // 2
        return branch(
            e.b,
            [[below(point[axis], starts[middle])] for point in wanted],
            lambda lanes: among(first, middle, [wanted[lane] for lane in lanes]),
            lambda lanes: among(middle, stop, [wanted[lane] for lane in lanes]),
        )

    return among(0, len(parts), points)[0]


def _overlay(
    e: Producers,
    op: Instruction,
    operand: int,
    points: Sequence[Point],
    background: Callable[[list[int]], ir.Operand],
) -> ir.Operand:
    reads = follow(e, op, operand, points)
    return branch(
        e.b,
        [read.conditions for read in reads],
        lambda lanes: (e.at(op.operands[operand], [reads[lane].point for lane in lanes]),),
        lambda lanes: (background(lanes),),
    )[0]
