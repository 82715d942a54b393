"""An extreme, and a total over the updates that equal it, in one pass.

The gradient of a maximum counts each row's ties, and an argmax takes the least of their places. Written as
two scatters, the second reads all the updates again. As one scatter of pairs, the combiner is associative: it
keeps the extreme, and drops the total of a side that lost.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

from inbounds.analysis.hlo.build import filled, make, parts_of
from inbounds.analysis.hlo.module import Computation, Instruction
from inbounds.analysis.hlo.sizes import expected
from inbounds.analysis.hlo.types import ArrayShape, ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters.builder import KernelBuilder, Operands
from inbounds.emitters.elements.arithmetic import scalar
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.fusion.flatten import Graph, replaced
from inbounds.emitters.fusion.merges import Replacement
from inbounds.emitters.fusion.spelling import computation_key
from inbounds.emitters.scatter.combiner import Monoid, monoid_of, monoid_on

# Pairs have no atomic, so they are sorted, which pays only for so many updates, in rows of so many bytes.
_FEWEST_UPDATES, _NARROWEST_ROW = 1 << 24, 128
_EXTREMES = ("maximum", "minimum")
# What a scatter's dimension numbers are called in the gather that reads the same windows.
_AS_GATHER = {
    "update_window_dims": "offset_dims",
    "inserted_window_dims": "collapsed_slice_dims",
    "scatter_dims_to_operand_dims": "start_index_map",
    "input_batching_dims": "operand_batching_dims",
    "scatter_indices_batching_dims": "start_indices_batching_dims",
    "index_vector_dim": "index_vector_dim",
}


class AmongWinners(NamedTuple):
    """The combiner of pairs. Nothing ties with an extreme that is NaN."""

    extreme: Monoid
    total: Monoid
    element: ElementType  # of the extreme, to which floats are rounded before they are compared

    @property
    def identities(self) -> Operands:
        return self.extreme.identity, ir.Constant(self.total.type, _nothing(self.total))

    def combine(self, b: KernelBuilder, left: Operands, right: Operands) -> Operands:
        types = self.extreme.type, self.total.type
        pairs = [b.convert(each, t) for side in (left, right) for each, t in zip(side, types, strict=True)]
        compared = self.element if self.element.is_float else self.extreme.type
        return Elements(b, {}).apply(_combiner(self, compared, self.total.type), pairs)


def among_winners_of(computation: Computation) -> AmongWinners | None:
    """The last two ops give a guess, and the whole text is then checked."""
    results = computation.root.operands if computation.root.opcode == "tuple" else ()
    if len(results) != 2 or results[0].opcode not in _EXTREMES:
        return None
    extreme, total = (monoid_on(each.opcode, each.array.element) for each in results)
    if not extreme or not total or total.opcode == "multiply":
        return None
    guess = AmongWinners(extreme, total, results[0].array.element)
    written = _combiner(guess, *(each.array.element for each in results))
    return guess if computation_key(written) == computation_key(computation) else None


def in_one_pass(graph: Graph) -> Graph:
    """The graph, with each such two scatters as one, where that pays."""
    if graph.given_roots:  # the input has chosen its own fusions
        return graph
    replacements: dict[Instruction, Replacement] = {}
    follows_a_scatter: set[Instruction] = set()
    for node in graph.nodes:
        if node.opcode == "scatter" or not follows_a_scatter.isdisjoint(node.operands):
            follows_a_scatter.add(node)
        # Values that need no scatter cannot make the merged ones wait for each other.
        if (found := _match(node)) and follows_a_scatter.isdisjoint(found.sources):
            pair = found.extreme, node
            if all(each not in replacements and each not in graph.opaque for each in pair):
                replacements |= _as_one(found, node)
    return replaced(graph, replacements) if replacements else graph


class _Match(NamedTuple):
    extreme: Instruction  # the first scatter
    values: Instruction  # that the second totals, for the updates that win
    combiner: AmongWinners
    sources: Sequence[Instruction]  # of the values, besides the first scatter's operands


def _match(second: Instruction) -> _Match | None:
    if not (total := _monoid_of_scatter(second)) or total.opcode == "multiply":
        return None
    start, indices, updates = second.operands
    if updates.opcode == "convert" and total.opcode == "add":
        (wins,), values = updates.operands, filled(updates.array, 1)
    elif updates.opcode == "select" and total.type.is_integer and _is_nothing(updates.operands[2], total):
        wins, values, _ = updates.operands
    else:
        return None
    if not _is_equality(wins) or not _is_nothing(start, total):
        return None
    sources = updates.operands[1:]
    contenders, won = sorted(wins.operands, key=lambda each: _gathered_scatter(each) is not None)
    first = _gathered_scatter(won)
    if not first or not (extreme := _monoid_of_scatter(first)) or extreme.opcode not in _EXTREMES:
        return None
    if _replaces_nans(first.operands[2], contenders):  # a NaN wins nothing, even if its stand-in does
        contenders = first.operands[2]
        values = make("select", [contenders.operands[0], values, filled(values.array, _nothing(total))])
    has_same_windows = (
        first.operands[1:] == (indices, contenders)
        and won.operands[1] is indices
        and first.array.extents == second.array.extents
        and all(
            first.attributes[a] == second.attributes[a] == won.attributes[b] for a, b in _AS_GATHER.items()
        )
    )
    combiner = AmongWinners(extreme, total, first.array.element)
    return _Match(first, values, combiner, sources) if has_same_windows and _pays(first) else None


def _monoid_of_scatter(op: Instruction) -> Monoid | None:
    if op.opcode != "scatter" or len(op.operands) != 3 or op.array.element.bits < 16:
        return None
    return None if op.array.element.is_complex else monoid_of(op.attributes["to_apply"])


def _gathered_scatter(op: Instruction) -> Instruction | None:
    return op.operands[0] if op.opcode == "gather" and op.operands[0].opcode == "scatter" else None


def _is_equality(op: Instruction) -> bool:
    given = op.attributes
    return op.opcode == "compare" and given["direction"] == "EQ" and not given["total_order"]


def _replaces_nans(op: Instruction, array: Instruction) -> bool:
    if op.opcode != "select" or op.operands[1] is not array:
        return False
    return _is_equality(op.operands[0]) and op.operands[0].operands == (array, array)


def _nothing(total: Monoid) -> complex:
    """The total of no winners. A count of none is +0."""
    return total.identity.value + 0


def _is_nothing(op: Instruction, total: Monoid) -> bool:
    constant = scalar(op.operands[0]) if op.opcode == "broadcast" else None
    return constant is not None and repr(constant.value) == repr(_nothing(total))


def _pays(scatter: Instruction) -> bool:
    updates, result = scatter.operands[2].array, scatter.array
    return (
        updates.expected_size >= _FEWEST_UPDATES
        and updates.rank - 1 in scatter.attributes["update_window_dims"]
        and updates.extents[-1] == result.extents[-1]
        and expected(result.extents[-1]) * result.element.bytes >= _NARROWEST_ROW
    )


def _as_one(found: _Match, second: Instruction) -> dict[Instruction, Replacement]:
    first = found.extreme
    start, indices, contenders = first.operands
    attributes = {
        **first.attributes,
        "to_apply": _combiner(found.combiner, first.array.element, second.array.element),
    }

    @cache
    def merged(*given: Instruction) -> list[Instruction]:
        return parts_of(make("scatter", given, first.name, None, first.span, **attributes))

    def part(number: int, given: Sequence[Instruction]) -> Instruction:
        return merged(*given)[number]

    operands = [start, second.operands[0], indices, contenders, found.values]
    return {op: Replacement(operands, partial(part, number)) for number, op in enumerate((first, second))}


@cache
def _combiner(how: AmongWinners, of_extreme: ElementType, of_total: ElementType) -> Computation:
    shapes = [ArrayShape(element, ()) for element in (of_extreme, of_total)]
    parameters = [make("parameter", shape=shape, number=k) for k, shape in enumerate(shapes * 2)]
    best = make(how.extreme.opcode, parameters[::2], "best")
    nothing = filled(shapes[1], _nothing(how.total))

    def share(extreme: Instruction, total: Instruction) -> Instruction:
        ties = make("compare", [extreme, best], "ties", direction="EQ")
        return make("select", [ties, total, nothing], "share")

    total = make(how.total.opcode, [share(*parameters[:2]), share(*parameters[2:])], "total")
    return Computation.from_root("among_winners", make("tuple", [best, total]), parameters)
