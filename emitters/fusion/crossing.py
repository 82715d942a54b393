"""Lets a reduction down the columns of an array share the pass of one along its rows.

The rows' kernel takes them in bands, and totals each band's columns on the way. What is left of the column
reduction folds those partial results. The gradient of a layer norm has this shape.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from inbounds.analysis.hlo.build import make
from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.types import ArrayShape, leaves
from inbounds.emitters.elements import folds
from inbounds.emitters.fusion.costs import byte_size
from inbounds.emitters.fusion.dots import TiledDot
from inbounds.emitters.fusion.flatten import Graph, commutes
from inbounds.emitters.fusion.fold_shape import FoldShape
from inbounds.emitters.fusion.group import Crossing, Group, Kind
from inbounds.emitters.fusion.partition import partition

_LONGEST_ROW = 8192  # so that the columns' totals stay in registers
# A higher band leaves fewer partial results, but fewer bands to fill the GPU.
_LOWEST_BAND, _HIGHEST_BAND = 8, 64
_PARTIAL_RESULTS = 1 << 21  # between those limits, a band's height is chosen to leave about this many
_FEWEST_ELEMENTS = 1 << 23  # in a smaller array, a second pass finds them in the cache


def groups_of(graph: Graph, dots: Sequence[TiledDot]) -> list[Group]:
    """The graph's partition, in which reductions cross wherever that saves traffic.

    A column reduction's terms are first asked for as if they were results. If the planner then computes them
    in a kernel of rows, it has checked that each needs only its own row's totals.
    """
    apart = partition(graph, dots)
    wanted = list(_candidates(apart))
    while wanted:
        terms = [term for op in wanted for term in _terms(op)]
        groups = partition(_delayed(graph, wanted), dots, stored=terms)
        crossed = []
        for op in wanted:
            if _cross(graph, groups, op):
                crossed.append(op)
        if crossed == wanted:
            return min(apart, groups, key=_traffic)
        wanted = crossed
    return apart


def _candidates(groups: Sequence[Group]) -> Iterator[Instruction]:
    """Column reductions of an array that a kernel of rows reads or writes."""
    reductions, touching = [each for each in groups if each.kind is Kind.REDUCTION], defaultdict(list)
    for group in reductions:
        for node in (*group.inputs, *group.roots):
            touching[node].append(group)
    for down in reductions:
        op = down.folds[0]
        large = (node for node in down.inputs if node.array.count == op.operands[0].array.count)
        if any(_is_transposed_fold(op, along) for node in large for along in touching[node]):
            yield op


def _is_transposed_fold(op: Instruction, along: Group) -> bool:
    """Whether an op folds the columns of an array whose rows a group keeps."""
    if along.kind is not Kind.REDUCTION or op.opcode != "reduce" or op.operands[0].array.is_named:
        return False
    rows, array = FoldShape.shared_by_threads(along.folds[0]), op.operands[0].array
    folded = [axis in op.attributes["dimensions"] for axis, size in enumerate(array.extents) if size != 1]
    columns = leaves(op.shape)[0].size
    return (
        rows is not None
        and rows.keeps_rows
        and (rows.rows, rows.columns) == (array.size // columns, columns)
        and folded == sorted(folded, reverse=True)
        and folded[0] != folded[-1]
        and columns <= _LONGEST_ROW
        and array.size >= _FEWEST_ELEMENTS
        and commutes(op.attributes["to_apply"])
    )


def _terms(op: Instruction) -> tuple[Instruction, ...]:
    return op.operands[: len(op.operands) // 2]


def _delayed(graph: Graph, ops: Collection[Instruction]) -> Graph:
    """With some ops, and all that follows from them, last."""
    later = set(ops)
    for node in graph.nodes:
        if not later.isdisjoint(node.operands):
            later.add(node)
    return replace(graph, nodes=tuple(sorted(graph.nodes, key=later.__contains__)))


def _cross(graph: Graph, groups: Sequence[Group], op: Instruction) -> bool:
    """Moves the start of a column reduction into an earlier group that has all its terms, if one does."""
    down, terms = next(group for group in groups if op in group.members), _terms(op)
    hosts = (
        group
        for group in groups[: groups.index(down)]
        if not group.crossing
        and _is_transposed_fold(op, group)
        and all(each in group.roots or each in group.inputs for each in terms)
    )
    if down.folds != [op] or not (along := next(hosts, None)):
        return False
    size, columns = terms[0].array.size, leaves(op.shape)[0].size
    height = max(_LOWEST_BAND, min(_HIGHEST_BAND, size // _PARTIAL_RESULTS))
    shape = -(-size // columns // height), columns
    partials = [
        make("parameter", [], "partial", ArrayShape(each, shape), number=0)
        for each in folds.accumulator_types(op)
    ]
    along.crossing = down.crossing = Crossing(op, height, partials)
    still_read = {operand for member in down.members if member is not op for operand in member.operands}
    down.inputs = dict.fromkeys([*partials, *(x for x in down.inputs if x not in terms or x in still_read)])
    needed = {*graph.results, *(node for group in groups for node in group.inputs)}
    along.roots = [*(root for root in along.roots if root not in terms or root in needed), *partials]
    return True


def _traffic(groups: Sequence[Group]) -> int:
    return sum(byte_size(node) for group in groups for node in (*group.inputs, *group.roots))
