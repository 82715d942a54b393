"""Small programs over arrays whose axes have names, so that one program serves all sizes.

An operand that lacks an axis is broadcast along it. So a batch is only one more axis on some of the inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from inbounds.analysis.hlo.module import post_order
from inbounds.analysis.hlo.types import ElementType
from inbounds.indexing.errors import ArgumentError


class Axis(NamedTuple):
    """Axes lie in the order of their positions. Those of one `size` are equally long, but for `extra`."""

    position: tuple[int, ...]
    size: str
    is_fixed: bool = False  # each length is compiled apart, as vector accesses need
    extra: int = 0


Axes = tuple[Axis, ...]


class Lookup(NamedTuple):
    """How ids pick a window of an array. A window that is even partly outside is dropped, or read as 0."""

    targets: Axes  # the array's axis that each component of an id counts along
    components: Axis | None = None  # the ids' axis that holds those, if they have one
    windows: tuple[tuple[Axis, Axis], ...] = ()  # an axis of the array, and the window's at the same position
    is_sorted: bool = False
    is_unique: bool = False
    at_start: Axes = ()  # axes of the array of which only the first element is picked

    @property
    def array_axes(self) -> set[Axis]:
        return {*self.targets, *self.at_start, *(whole for whole, _ in self.windows)}

    @property
    def window_axes(self) -> set[Axis]:
        return {part for _, part in self.windows}


class Scatter(NamedTuple):
    lookup: Lookup
    reduce: str  # "add", "mul", "min", "max", "set", or "last", whose derivative follows the update that won
    over: Axes  # the ids' axes that are combined. Their other axes stay in the result.


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An array. Equal nodes are one object. An `op` with no function here is HLO's element-wise op."""

    op: str
    operands: tuple[Node, ...]
    type: ElementType
    attribute: Any
    axes: Axes

    def __add__(self, other: Node | complex) -> Node:
        return elementwise("add", self, other)

    def __sub__(self, other: Node | complex) -> Node:
        return elementwise("subtract", self, other)

    def __mul__(self, other: Node | complex) -> Node:
        return elementwise("multiply", self, other)

    def __truediv__(self, other: Node | complex) -> Node:
        return elementwise("divide", self, other)

    def __and__(self, other: Node) -> Node:
        return elementwise("and", self, other)

    def __or__(self, other: Node) -> Node:
        return elementwise("or", self, other)

    def __neg__(self) -> Node:
        return elementwise("negate", self)

    def to(self, element: ElementType) -> Node:
        return self if element is self.type else node("convert", [self], element)


def _union(operands: Iterable[Node]) -> set[Axis]:
    return {axis for each in operands for axis in each.axes}


def id_axes(ids: Node, lookup: Lookup) -> set[Axis]:
    return set(ids.axes) - {lookup.components}


def _gather_axes(operands: Sequence[Node], lookup: Lookup) -> set[Axis]:
    array, ids = operands
    return set(array.axes) - lookup.array_axes | id_axes(ids, lookup) | lookup.window_axes


def _scatter_axes(operands: Sequence[Node], how: Scatter) -> set[Axis]:
    operand, ids, updates = operands
    carried = (id_axes(ids, how.lookup) | set(updates.axes)) - set(how.over) - how.lookup.window_axes
    return set(operand.axes) | how.lookup.array_axes | carried


_AXES: Mapping[str, Callable[[Sequence[Node], Any], Iterable[Axis]]] = {
    "parameter": lambda _, attribute: attribute[1],
    "iota": lambda _, axis: [axis],
    "sum": lambda operands, over: _union(operands) - set(over),
    "gather": _gather_axes,
    "take": _gather_axes,
    "component": lambda operands, attribute: _union(operands) - {attribute[0]},
    "inside": lambda operands, lookup: id_axes(operands[0], lookup),
    "scatter": _scatter_axes,
    "prepared": lambda operands, _: operands[0].axes,
    "offsets": lambda _, axis: [axis],
    "ids-of": lambda _, axis: [axis],
}
_NODES: WeakValueDictionary[object, Node] = WeakValueDictionary()


def node(op: str, operands: Sequence[Node], element: ElementType, attribute: Any = None) -> Node:
    axes = _AXES[op](operands, attribute) if op in _AXES else _union(operands)
    made = Node(op, tuple(operands), element, attribute, tuple(sorted(axes)))
    return _NODES.setdefault((op, made.operands, element, repr(attribute)), made)


def parameter(number: int, axes: Sequence[Axis], element: ElementType) -> Node:
    """An input, whose axes lie in memory in the order given."""
    return node("parameter", [], element, (number, tuple(axes)))


def constant(value: complex, element: ElementType) -> Node:
    return node("constant", [], element, value)


def iota(axis: Axis, element: ElementType) -> Node:
    return node("iota", [], element, axis)


def length(axis: Axis, element: ElementType) -> Node:
    return node("length", [], element, axis)


def _alike(*operands: Node | complex) -> list[Node]:
    element = next(each.type for each in operands if isinstance(each, Node))
    return [each if isinstance(each, Node) else constant(each, element) for each in operands]


def elementwise(opcode: str, *operands: Node | complex) -> Node:
    """An op of HLO whose result has its operands' type."""
    nodes = _alike(*operands)
    return node(opcode, nodes, nodes[0].type)


def compare(left: Node | complex, direction: str, right: Node | complex) -> Node:
    return node("compare", _alike(left, right), ElementType.PRED, direction)


def where(condition: Node, then: Node | complex, otherwise: Node | complex) -> Node:
    arms = _alike(then, otherwise)
    return node("select", [condition, *arms], arms[0].type)


def total(array: Node, over: Iterable[Axis]) -> Node:
    axes = tuple(sorted(over))
    return node("sum", [array], array.type, axes) if axes else array


def gather(array: Node, ids: Node, lookup: Lookup) -> Node:
    """An axis that the array and the ids share, and that the ids do not count along, is a batch."""
    return node("gather", [array, ids], array.type, lookup)


def take(array: Node, ids: Node, lookup: Lookup) -> Node:
    """A `gather` whose value is left open where an id is outside."""
    return node("take", [array, ids], array.type, lookup)


def component(array: Node, axis: Axis, number: int) -> Node:
    return node("component", [array], array.type, (axis, number))


def inside(ids: Node, lookup: Lookup) -> Node:
    return node("inside", [ids], ElementType.PRED, lookup)


def scatter(operand: Node | complex, ids: Node, updates: Node, how: Scatter) -> Node:
    start, updates = _alike(operand, updates)
    return node("scatter", [start, ids, updates], updates.type, how)


def sorted_ids(ids: Node, rows: Axis, *values: Node) -> tuple[Node, Node]:
    """A vector of ids in rising order, with those outside last; and each one's position, or its value."""
    rising, order = (node(op, [ids, *values], ElementType.S32, rows) for op in ("sorted", "order"))
    return rising, order


def offsets(rising_ids: Node, rows: Axis) -> Node:
    """Where each row starts among the ids, and then where the last one ends."""
    return node("offsets", [rising_ids], ElementType.S32, rows._replace(extra=1))


def ids_of(row_offsets: Node, edges: Axis) -> Node:
    return node("ids-of", [row_offsets], ElementType.S32, edges)


def prepared(ids: Node, row_offsets: Node, *sorting: Node) -> Node:
    """The ids, for scatters that need not sort. Unless they rise already, `sorting` is their `sorted_ids`."""
    return node("prepared", [ids, row_offsets, *sorting], ids.type)


def frozen(array: Node) -> Node:
    """The array, with no derivative."""
    return node("frozen", [array], array.type)


def only_where(array: Node, condition: Node) -> Node:
    """The array, which nothing uses where the condition fails. Its derivative is 0 there, and never NaN."""
    return node("only-where", [array, condition], array.type)


def rewritten(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    new = dict(replacements)
    for old in post_order(roots, lambda each: () if each in replacements else each.operands):
        if old not in new:
            new[old] = node(old.op, [new[each] for each in old.operands], old.type, old.attribute)
    return [new[each] for each in roots]


class Output(NamedTuple):
    node: Node
    axes: Axes  # as they lie in memory


def axes_in_memory(an_input: Node) -> Axes:
    axes: Axes = an_input.attribute[1]
    return axes


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Node, ...]  # each a `parameter`, and no two of one number
    outputs: tuple[Output, ...]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """All that the outputs need, with operands first."""
        return post_order([each.node for each in self.outputs], lambda each: each.operands)

    @cached_property
    def axes(self) -> Axes:
        found = _union((*self.inputs, *self.nodes)) | {axis for each in self.outputs for axis in each.axes}
        for each in self.nodes:
            found.update(_axes_in(each.attribute))
        return tuple(sorted(found))

    @cached_property
    def unbound(self) -> tuple[str, ...]:
        """The sizes that no input's shape gives, which a call passes in this order."""
        return tuple(sorted({axis.size for axis in self.axes} - {axis.size for axis in _union(self.inputs)}))

    @cached_property
    def updated_input(self) -> int | None:
        """The input that the first output is a scatter into, and so could be computed in."""
        result, axes = self.outputs[0]
        start = result.operands[0] if result.op == "scatter" else None
        return self.inputs.index(start) if start in self.inputs and axes_in_memory(start) == axes else None

    def sizes(self, shapes: Iterable[Sequence[Any]], given: Sequence[Any]) -> dict[str, Any]:
        """Every size's value, in a call on inputs of these shapes. A framework's symbols pass through."""
        values = dict(zip(self.unbound, given, strict=True))
        for each, shape in zip(self.inputs, shapes, strict=True):
            for axis, extent in zip(axes_in_memory(each), shape, strict=True):
                if axis.size not in values:
                    values[axis.size] = extent - axis.extra
                elif values[axis.size] != extent - axis.extra:
                    raise ArgumentError(f"{axis.size} is both {values[axis.size]} and {extent}")
        return values

    def given(self, sizes: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple([sizes[name] for name in self.unbound])

    def output_shapes(self, sizes: Mapping[str, Any]) -> list[tuple[Any, ...]]:
        return [tuple([sizes[axis.size] + axis.extra for axis in each.axes]) for each in self.outputs]


def _axes_in(attribute: object) -> Iterable[Axis]:
    if isinstance(attribute, Axis):
        return [attribute]
    return [axis for part in attribute for axis in _axes_in(part)] if isinstance(attribute, tuple) else []
