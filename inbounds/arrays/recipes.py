"""The graph of each array function, and the recipes that name graphs.

A recipe is nested tuples of strings, numbers and booleans, which PyTorch and JAX can carry as a constant.
Exported programs store it as JSON, so its meaning, and the arrays that its graph takes, must never change.

    (function, options, ((dtype, rank), ...))
    ("tangent" | "transpose" | "batch", recipe, a flag for each input)

A `counting` recipe has the second form too, but is never stored.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from inbounds.analysis.hlo.types import ElementType
from inbounds.arrays import derivatives, graph
from inbounds.arrays.derivatives import Derived
from inbounds.arrays.graph import (
    Axis,
    Graph,
    Lookup,
    Node,
    Output,
    Scatter,
    compare,
    only_where,
    scatter,
    where,
)
from inbounds.indexing.errors import ArgumentError
from inbounds.runtime.frameworks import element_type

Recipe = tuple[Any, ...]

_ROWS, _SOURCES, _EDGES = Axis((0,), "rows"), Axis((0,), "sources"), Axis((0,), "edges")


def graph_of(recipe: Recipe) -> Graph:
    return derived(recipe).graph


@lru_cache(maxsize=4096)
def derived(recipe: Recipe, order: int = 0) -> Derived:
    """`order` says how many derivatives of the graph will be taken."""
    name, *parts = recipe
    if name in _FUNCTIONS:
        inputs = _Inputs(parts[1], order)
        outputs = _FUNCTIONS[name](inputs, *parts[0])
        return Derived(Graph(tuple(inputs.nodes), tuple(outputs)), ())
    inner, flags = parts
    if name == "tangent":
        return derivatives.tangent(derived(inner, order + 1).graph, flags)
    if name == "transpose":
        return derivatives.transpose(derived(inner, order).graph, flags)
    if name == "batch":
        return Derived(derivatives.batch(derived(inner, order).graph, flags), ())
    if name == "counting":
        plain, counts = derived(inner, order).graph, counts_of(inner, flags)
        return Derived(Graph(plain.inputs, (*plain.outputs, *counts)), ())
    raise ArgumentError(f"the program uses {name!r}, which a later release of inbounds must have written")


def counts_of(recipe: Recipe, perturbed: Sequence[bool]) -> list[Output]:
    """The counts that a function's tangent needs, and that cost least beside the function itself.

    A `counting` recipe has them as further outputs, which its derivatives then read.
    """
    primal = graph_of(recipe)
    offered = [Output(count, count.axes) for count in filter(None, map(_count_in, primal.nodes))]
    taken = derivatives.tangent(Graph(primal.inputs, (*primal.outputs, *offered)), perturbed).taken
    first = len(primal.inputs) + len(primal.outputs)
    return [each for number, each in enumerate(offered, first) if number in taken]


def _count_in(node: Node) -> Node | None:
    """A scatter of integers, as a mean has, or the ties of an extreme in a new array."""
    if node.op == "scatter" and node.type.is_integer:
        return node
    is_new_extreme = derivatives.is_extreme(node) and node.operands[0].op == "constant"
    return derivatives.ties(node) if is_new_extreme else None


def identity(reduce: str, element: ElementType) -> float:
    if reduce in ("min", "max"):
        return (-math.inf, math.inf)[reduce == "min"] if element.is_float else element.limits[reduce == "min"]
    return int(reduce == "mul")


class _Inputs:
    """Hands out a function's inputs in order."""

    def __init__(self, types: Sequence[tuple[str, int]], order: int) -> None:
        self._types, self.order = types, order
        self.nodes: list[Node] = []

    def rank(self, ahead: int = 0) -> int:
        return self._types[len(self.nodes) + ahead][1]

    def next(self, *axes: Axis) -> Node:
        number = len(self.nodes)
        self.nodes.append(graph.parameter(number, axes, element_type(self._types[number][0])))
        return self.nodes[-1]

    def ids(self, count: int, rows: Axis, *axes: Axis) -> Node:
        """Ids come as one array, or with more of them as a `Segments` holds them."""
        ids = self.next(*axes)
        if count == 1:
            return ids
        return graph.prepared(
            ids, self.next(rows._replace(extra=1)), *(self.next(*axes) for _ in range(count - 2))
        )


def _widths(rank: int) -> list[Axis]:
    """The axes of a row."""
    return [Axis((k,), f"width{k}", is_fixed=True) for k in range(1, rank)]


def _wide(element: ElementType) -> ElementType:
    return element if element is ElementType.F64 or element.is_complex else ElementType.F32


def _combined(start: Node | None, ids: Node, updates: Node, how: Scatter, order: int) -> Node:
    if updates.type.is_complex and how.reduce in ("min", "max"):
        raise ArgumentError(f"complex numbers have no {how.reduce}")
    start = start or graph.constant(identity(how.reduce, updates.type), updates.type)
    if how.reduce == "mul" and order:
        return derivatives.product(start, ids, updates, how, order)
    return scatter(start, ids, updates, how)


def _mean(ids: Node, updates: Node, counted: Node, how: Scatter) -> Node:
    adding, wide = how._replace(reduce="add"), _wide(updates.type)
    count = graph.elementwise("maximum", scatter(0, ids, counted.to(ElementType.S32), adding), 1)
    mean = scatter(0, ids, updates.to(wide), adding) / count.to(wide)
    return mean.to(updates.type if updates.type.is_float else wide)


def _scatter(
    inputs: _Inputs, numbers: Sequence[Sequence[int]], partial: Sequence[int], reduce: str, dtype: str,
    has_operand: bool, has_updates: bool, id_arrays: int, is_sorted: bool, is_unique: bool,
) -> list[Output]:  # fmt: skip
    """`jax.lax.scatter`. Along the `partial` axes of the result, a window is shorter than the result."""
    window_dims, inserted, indexed, operand_batch, id_batch = numbers
    rank = len(window_dims) + len(inserted) + len(operand_batch)
    spanned = [k for k in range(rank) if k not in inserted and k not in operand_batch]
    # What lies after the last indexed axis is a row, whose length decides the kernel.
    fixed = {*partial, *set(spanned).intersection(indexed), *range(max(indexed, default=0) + 1, rank)}
    whole = [Axis((k + 1,), f"axis{k}", k in fixed) for k in range(rank)]
    windows = {whole[k]: Axis((k + 1,), f"window{k}", True) for k in spanned if k in partial or k in indexed}

    id_rank = inputs.rank(has_operand + has_updates)
    update_rank = inputs.rank(has_operand) if has_updates else id_rank
    updated: list[Axis] = []
    batch: list[Axis] = []
    for dim in range(update_rank):
        if dim in window_dims:
            axis = whole[spanned[window_dims.index(dim)]]
            updated.append(windows.get(axis, axis))
            continue
        if len(batch) in id_batch:
            batch.append(whole[operand_batch[id_batch.index(len(batch))]])
        else:
            batch.append(Axis((updated[-1].position[0] if updated else 0, dim), f"edges{dim}"))
        updated.append(batch[-1])
    components = [Axis((rank + 1,), "components", True)] * (id_rank > len(batch))

    element = element_type(dtype)
    start = inputs.next(*whole) if has_operand else None
    updates = inputs.next(*updated) if has_updates else graph.constant(1, element)
    ids = inputs.ids(id_arrays, whole[indexed[0]] if indexed else _ROWS, *batch, *components)
    targets = tuple(whole[k] for k in indexed)
    at_start = tuple(whole[k] for k in inserted if k not in indexed)
    lookup = Lookup(
        targets, next(iter(components), None), tuple(windows.items()), is_sorted, is_unique, at_start
    )
    how = Scatter(lookup, reduce, tuple(axis for axis in batch if axis not in whole))
    if reduce == "mean":
        return [Output(_mean(ids, updates, graph.constant(True, ElementType.PRED), how), tuple(whole))]
    return [Output(_combined(start, ids, updates.to(element), how, inputs.order), tuple(whole))]


def _gather(inputs: _Inputs, id_arrays: int, is_sorted: bool, is_unique: bool) -> list[Output]:
    widths = _widths(inputs.rank())
    array, ids = inputs.next(_ROWS, *widths), inputs.ids(id_arrays, _ROWS, _EDGES)
    lookup = Lookup((_ROWS,), is_sorted=is_sorted, is_unique=is_unique)
    return [Output(graph.gather(array, ids, lookup), (_EDGES, *widths))]


def _aggregate(
    inputs: _Inputs, reduce: str, has_weights: bool, source_arrays: int, target_arrays: int, is_sorted: bool
) -> list[Output]:
    widths = _widths(inputs.rank())
    array = inputs.next(_SOURCES, *widths)
    weights = inputs.next(_EDGES, *widths[: inputs.rank() - 1]) if has_weights else None
    source, target = inputs.ids(source_arrays, _SOURCES, _EDGES), inputs.ids(target_arrays, _ROWS, _EDGES)
    reading, how = Lookup((_SOURCES,)), Scatter(Lookup((_ROWS,), is_sorted=is_sorted), reduce, (_EDGES,))
    has_source = graph.inside(source, reading)
    is_kept = has_source & graph.inside(target, how.lookup)
    messages = only_where(graph.take(array, source, reading), is_kept)
    if weights:
        factors = only_where(weights.to(array.type), is_kept)
        if reduce in ("min", "max") and array.type.is_float:
            # The derivative compares each product with the extreme, so both must be rounded alike.
            messages = (messages.to(_wide(array.type)) * factors.to(_wide(array.type))).to(array.type)
        else:
            messages = messages * factors
    messages = where(has_source, messages, identity(reduce, array.type))
    if reduce == "mean":
        return [Output(_mean(target, messages, has_source, how), (_ROWS, *widths))]
    result = _combined(None, target, messages, how, inputs.order)
    if reduce != "add":
        count = scatter(0, target, has_source.to(ElementType.S32), how._replace(reduce="add"))
        result = where(compare(count, "GT", 0), result, 0)
    return [Output(result, (_ROWS, *widths))]


def _softmax(inputs: _Inputs, id_arrays: int, is_sorted: bool) -> list[Output]:
    widths = _widths(inputs.rank())
    data, ids = inputs.next(_EDGES, *widths), inputs.ids(id_arrays, _ROWS, _EDGES)
    adding = Scatter(Lookup((_ROWS,), is_sorted=is_sorted), "add", (_EDGES,))
    scores = graph.frozen(data)
    highest = scatter(-math.inf, ids, scores, adding._replace(reduce="max"))
    wide = _wide(data.type)
    powers = graph.elementwise(
        "exponential", scores.to(wide) - graph.take(highest, ids, adding.lookup).to(wide)
    )
    shares = powers / graph.take(scatter(0, ids, powers, adding), ids, adding.lookup)
    shares = where(graph.inside(ids, adding.lookup), shares, 0).to(data.type)
    # This op is its first operand, with a derivative that needs only its own value.
    return [Output(graph.node("softmax", [shares, data, ids], data.type, adding), (_EDGES, *widths))]


def _winners(
    inputs: _Inputs, reduce: str, axis: int, id_axes: Sequence[int], has_start: bool, has_places: bool,
    is_sorted: bool,
) -> list[Output]:  # fmt: skip
    """Each group's extreme along an axis, in which NaN takes no part. It has no derivative.

    A place is that of the first element that equals the extreme, or the largest int64 if none does.
    """
    whole = [Axis((k,), f"axis{k}", k > axis) for k in range(inputs.rank())]
    edges = Axis((axis,), "edges")
    updated = [*whole[:axis], edges, *whole[axis + 1 :]]
    data, ids = graph.frozen(inputs.next(*updated)), inputs.next(*(updated[k] for k in id_axes))
    how = Scatter(Lookup((whole[axis],), is_sorted=is_sorted), reduce, (edges,))
    worst = identity(reduce, data.type)
    start = graph.frozen(inputs.next(*whole)) if has_start else worst
    best = scatter(start, ids, where(compare(data, "EQ", data), data, worst), how)
    if not has_places:
        return [Output(best, tuple(whole))]
    position, nowhere = graph.iota(edges, ElementType.S64), identity("min", ElementType.S64)
    candidates = where(compare(data, "EQ", graph.take(best, ids, how.lookup)), position, nowhere)
    first = scatter(nowhere, ids, candidates, how._replace(reduce="min"))
    return [Output(each, tuple(whole)) for each in (best, first)]


def _sort(inputs: _Inputs, is_sorted: bool) -> list[Output]:
    """What a `Segments` holds besides its ids."""
    ids = inputs.next(_EDGES)
    sorting = () if is_sorted else graph.sorted_ids(ids, _ROWS)
    return [Output(each, each.axes) for each in (graph.offsets((*sorting, ids)[0], _ROWS), *sorting)]


def _from_offsets(inputs: _Inputs) -> list[Output]:
    """The ids; and the offsets again, so that they agree with the ids whatever was given."""
    ids = graph.ids_of(inputs.next(_ROWS._replace(extra=1)), _EDGES)
    return [Output(each, each.axes) for each in (ids, graph.offsets(ids, _ROWS))]


_FUNCTIONS: Mapping[str, Callable[..., list[Output]]] = {
    "scatter": _scatter,
    "gather": _gather,
    "aggregate": _aggregate,
    "softmax": _softmax,
    "winners": _winners,
    "sort": _sort,
    "from_offsets": _from_offsets,
}
