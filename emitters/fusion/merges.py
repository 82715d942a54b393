"""Rewrites of a flat graph that let several ops share one pass over their input.

Each gives, for some nodes, the nodes that its replacement is made from and a function that makes it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from inbounds.analysis.hlo import algebra
from inbounds.analysis.hlo.build import filled, make, parts_of
from inbounds.analysis.hlo.module import Computation, Instruction
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.hlo.rules.draft import scalar
from inbounds.analysis.hlo.types import ArrayShape, ElementType, leaves
from inbounds.emitters.fusion.fold_shape import FoldShape
from inbounds.emitters.fusion.spelling import attributes_key

_MOST_SIBLING_ARRAYS = 8  # a thread holds a vector of totals for each
_MOST_SOURCES = 16
_LONGEST_CHAIN = 16
_FUSED = ELEMENTWISE | {"reshape", "broadcast", "transpose", "slice", "reverse", "pad", "concatenate"}


class Replacement(NamedTuple):
    operands: Sequence[Instruction]
    make: Callable[[Sequence[Instruction]], Instruction]  # from what those operands have become


Replacements = Mapping[Instruction, Replacement]


def one_pass_variances(nodes: Sequence[Instruction], kept: Container[Instruction]) -> Replacements:
    """A sum of `(x - m)^2` has to wait for the mean `m`, and so reads `x` again. But it equals the squared
    deviations from x's own mean, plus `n * (mean - m)^2`, and those can be totalled along with the sum.
    No term is negative, so nothing cancels."""
    found, follows_a_pass = {}, set[Instruction]()
    for node in nodes:
        if _takes_a_pass(node) or not follows_a_pass.isdisjoint(node.operands):
            follows_a_pass.add(node)
        if not _takes_a_pass(node) or _single_op(node.attributes["to_apply"]) != "add":
            continue
        square, initial = node.operands
        if (
            square.opcode != "multiply"
            or len(set(square.operands)) > 1
            or square.operands[0].opcode != "subtract"
        ):
            continue
        x, spread = square.operands[0].operands
        axes = tuple(axis for axis in range(x.array.rank) if axis not in node.attributes["dimensions"])
        is_centre = spread.opcode == "broadcast" and spread.attributes["dimensions"] == axes
        if is_centre and spread in follows_a_pass and x.array.element in (ElementType.F32, ElementType.F64):
            found[node] = Replacement([x, spread.operands[0], initial], partial(_squared_deviations, node))
    return found


def _squared_deviations(op: Instruction, operands: Sequence[Instruction]) -> Instruction:
    x, centre, initial = operands
    terms = [filled(x.array, 1), x, filled(x.array, 0), *[filled(initial.array, 0)] * 3]
    moments = make(
        "reduce", terms, op.name, dimensions=op.attributes["dimensions"], to_apply=_moments(x.array.element)
    )
    count, total, squares = (make("get-tuple-element", [moments], op.name, index=k) for k in range(3))
    gap = make("subtract", [make("divide", [total, count]), centre])
    moved = make("add", [squares, make("multiply", [count, make("multiply", [gap, gap])])])
    return make(
        "add",
        [make("broadcast", [initial], shape=ArrayShape(x.array.element, op.array.extents)), moved],
        op.name,
    )


@cache
def _moments(element: ElementType) -> Computation:
    """Joins counts, sums and squared deviations, as Youngs and Cramer do. It is written symmetrically, so
    that it is known to commute."""
    parameters = [make("parameter", shape=scalar(element), number=k) for k in range(6)]
    (left_count, left_sum, _), (right_count, right_sum, _) = parameters[:3], parameters[3:]
    count, total, squares = (make("add", parameters[k::3]) for k in range(3))
    crossed = [make("multiply", pair) for pair in ((left_sum, right_count), (right_sum, left_count))]
    gap = make("subtract", [make("maximum", crossed), make("minimum", crossed)], "gap")
    counts = make("multiply", [make("multiply", [left_count, right_count]), count])
    one = filled(scalar(element), 1)
    # The initial value has a count of 0, and then the gap is 0 too.
    weight = make("divide", [one, make("maximum", [counts, one])], "weight")
    between = make("multiply", [gap, make("multiply", [gap, weight])])
    return Computation.from_root(
        "moments", make("tuple", [count, total, make("add", [squares, between])]), parameters
    )


def sibling_reductions(nodes: Sequence[Instruction], kept: Container[Instruction]) -> Replacements:
    """Reductions along the same axes of the same large array become one, unless one needs the other."""
    sources: dict[Instruction, frozenset[Instruction]] = {}
    needs: dict[Instruction, int] = {}  # a bit for each group that must run before a node
    groups: list[list[Instruction]] = []
    by_source: defaultdict[Hashable, list[int]] = defaultdict(list)
    group_bit: dict[Instruction, int] = {}

    def all_needs(mask: int) -> int:
        """A group needs what any of its members does, and groups grow after their users have been seen."""
        pending = mask
        while pending:
            number = pending.bit_length() - 1
            pending ^= 1 << number
            for member in groups[number]:
                pending, mask = pending | needs[member] & ~mask, mask | needs[member]
        return mask

    for node in nodes:
        read = (
            frozenset().union(*(sources[each] for each in node.operands)) if node.opcode in _FUSED else None
        )
        sources[node] = read if read is not None and len(read) <= _MOST_SOURCES else frozenset({node})
        needs[node] = 0
        for operand in node.operands:
            needs[node] |= needs[operand] | group_bit.get(operand, 0)
        if not _takes_a_pass(node) or not _commutes(node.attributes["to_apply"]):
            continue
        shape = node.operands[0].array
        large = {
            each for x in node.operands for each in sources[x] if leaves(each.shape)[0].count == shape.count
        }
        keys = [(each, shape.extents, frozenset(node.attributes["dimensions"])) for each in large]
        candidates = sorted({number for key in keys for number in by_source[key]})
        earlier = all_needs(needs[node]) if candidates else 0
        roomy = (k for k in candidates if _arrays([*groups[k], node]) <= _MOST_SIBLING_ARRAYS)
        number = next((k for k in roomy if not earlier >> k & 1), len(groups))
        if number == len(groups):
            groups.append([])
        groups[number].append(node)
        group_bit[node] = 1 << number
        for key in keys:
            by_source[key].append(number)
    return {node: each for group in groups if len(group) > 1 for node, each in _as_one(group).items()}


def _as_one(group: Sequence[Instruction]) -> Replacements:
    halves = [(op.operands[: len(op.operands) // 2], op.operands[len(op.operands) // 2 :]) for op in group]
    operands = [each for side in (0, 1) for half in halves for each in half[side]]
    types = [each.array.element for each in operands]
    parameters = [make("parameter", shape=scalar(element), number=k) for k, element in enumerate(types)]
    places, results, count = {}, list[Instruction](), len(operands) // 2
    for op in group:
        places[op] = own = range(len(results), len(results) + _arrays([op]))
        sides = [parameters[start + k] for start in (0, count) for k in own]
        results += parts_of(make("call", sides, to_apply=op.attributes["to_apply"]))
    combiner = Computation.from_root("siblings", make("tuple", results), parameters)

    @cache
    def merged(*given: Instruction) -> list[Instruction]:
        axes = group[0].attributes["dimensions"]
        return parts_of(make("reduce", given, group[0].name, dimensions=axes, to_apply=combiner))

    def share_of(op: Instruction, given: Sequence[Instruction]) -> Instruction:
        own = [merged(*given)[k] for k in places[op]]
        return own[0] if len(own) == 1 else make("tuple", own)

    return {op: Replacement(operands, partial(share_of, op)) for op in group}


def scatter_chains(nodes: Sequence[Instruction], kept: Container[Instruction]) -> Replacements:
    """Scatters of one form, each into the result of the one before, become one. Their updates are
    interleaved, since those at one place often share inputs and land close together."""
    users = Counter(operand for node in nodes for operand in node.operands)
    chains: dict[Instruction, list[Instruction]] = {}
    for node in filter(_is_plain_scatter, nodes):
        before = chains.get(node.operands[0], [])
        joins = 0 < len(before) < _LONGEST_CHAIN and users[before[-1]] == 1 and before[-1] not in kept
        chains[node] = (
            [*chains.pop(before[-1]), node] if joins and _form(before[-1]) == _form(node) else [node]
        )
    return {
        last: Replacement(
            [chain[0].operands[0], *(op.operands[k] for k in (1, 2) for op in chain)],
            partial(_interleaved, last),
        )
        for last, chain in chains.items()
        if len(chain) > 1
    }


def _interleaved(op: Instruction, operands: Sequence[Instruction]) -> Instruction:
    target, count, axis = operands[0], len(operands) // 2, op.attributes["index_vector_dim"]

    def stacked(arrays: Sequence[Instruction]) -> Instruction:
        shape = arrays[0].array
        thin = ArrayShape(shape.element, (*shape.extents[:axis], 1, *shape.extents[axis:]))
        return make("concatenate", [make("reshape", [x], x.name, thin) for x in arrays], dimensions=(axis,))

    moved = {
        "index_vector_dim": axis + 1,
        "update_window_dims": [k + 1 for k in op.attributes["update_window_dims"]],
    }
    arrays = [target, stacked(operands[1 : 1 + count]), stacked(operands[1 + count :])]
    return make("scatter", arrays, op.name, None, op.span, **{**op.attributes, **moved})


def _is_plain_scatter(op: Instruction) -> bool:
    """Whether it takes its updates in any order, promises nothing, and has its batch axes first."""
    if op.opcode != "scatter" or len(op.operands) != 3:
        return False
    given, (_, indices, updates) = op.attributes, op.operands
    axis, is_promised = given["index_vector_dim"], given["unique_indices"] or given["indices_are_sorted"]
    is_in_order = axis >= indices.array.rank - 1 and given["update_window_dims"] == tuple(
        range(axis, updates.array.rank)
    )
    return is_in_order and not is_promised and _single_op(given["to_apply"]) in ("add", "maximum", "minimum")


def _form(scatter: Instruction) -> Hashable:
    arrays = (each.array for each in scatter.operands)
    return attributes_key(scatter), tuple((each.element, each.extents) for each in arrays)


def _takes_a_pass(op: Instruction) -> bool:
    """Whether a reduction is a kernel of its own. Those that keep their rows share kernels as they are."""
    shape = FoldShape.shared_by_threads(op) if op.opcode == "reduce" else None
    return shape is not None and not shape.keeps_rows


def _single_op(combiner: Computation) -> str | None:
    root = combiner.root
    return root.opcode if len(root.operands) == 2 and set(root.operands) == set(combiner.parameters) else None


def _commutes(combiner: Computation) -> bool:
    results = combiner.root.operands if combiner.root.opcode == "tuple" else (combiner.root,)
    return 2 * len(results) == len(combiner.parameters) and algebra.commutes(
        combiner.parameters, combiner.instructions, results
    )


def _arrays(ops: Sequence[Instruction]) -> int:
    return sum(len(leaves(op.shape)) for op in ops)


MERGES = (one_pass_variances, sibling_reductions, scatter_chains)
