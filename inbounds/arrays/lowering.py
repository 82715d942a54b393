"""A graph as an HLO module. Its fixed sizes become constants, and the others named sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from inbounds.analysis.hlo import segments
from inbounds.analysis.hlo.build import filled, make
from inbounds.analysis.hlo.module import Computation, Instruction, Module, Slice
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.hlo.sizes import Dimension, size
from inbounds.analysis.hlo.types import ArrayShape, ElementType, Kind
from inbounds.arrays import graph
from inbounds.arrays.graph import Axes, Axis, Graph, Lookup, Node, Scatter, axes_in_memory
from inbounds.indexing.errors import UnsupportedError

_COMBINERS = {"add": "add", "mul": "multiply", "min": "minimum", "max": "maximum", "set": None, "last": None}


def lowered(program: Graph, constants: Mapping[str, int], *, use_prepared: bool = True) -> Module:
    """The sizes in `constants` get those values. The result is a tuple."""
    lowering = _Lowering(program.inputs, constants, use_prepared)
    for each in program.nodes:
        lowering.of(each)
    root = make("tuple", [lowering.along(*output) for output in program.outputs], "results")
    return Module.from_entry("arrays", Computation.from_root("main", root, lowering.parameters))


class _Lowering:
    """A node's instruction has the node's own axes."""

    def __init__(self, inputs: Sequence[Node], constants: Mapping[str, int], use_prepared: bool) -> None:
        self._constants, self._use_prepared = constants, use_prepared
        self._done: dict[Node, Instruction] = {}
        self._sorts: dict[tuple[Sequence[Node], Axis], tuple[Instruction, Instruction]] = {}
        self.parameters = []
        for number, each in enumerate(inputs):
            shape = self._shape(each.type, axes_in_memory(each))
            self.parameters.append(make("parameter", [], f"input{number}", shape, number=number))
            self._done[each] = self._arranged(self.parameters[-1], axes_in_memory(each), each.axes)

    def of(self, node: Node) -> Instruction:
        if node not in self._done:
            self._done[node] = _RULES.get(node.op, _Lowering._elementwise)(self, node)
        return self._done[node]

    def along(self, node: Node, axes: Sequence[Axis]) -> Instruction:
        return self._arranged(self.of(node), node.axes, axes)

    def _arranged(self, value: Instruction, have: Axes, want: Sequence[Axis]) -> Instruction:
        order = tuple(axis for axis in want if axis in have)
        if order != have:
            value = make("transpose", [value], dimensions=[have.index(axis) for axis in order])
        if len(order) < len(want):
            shape = self._shape(value.array.element, want)
            value = make("broadcast", [value], shape=shape, dimensions=[want.index(axis) for axis in order])
        return value

    def _length(self, axis: Axis) -> Dimension:
        return (self._constants[axis.size] if axis.size in self._constants else size(axis.size)) + axis.extra

    def _shape(self, element: ElementType, axes: Sequence[Axis]) -> ArrayShape:
        return ArrayShape(element, tuple(map(self._length, axes)))

    def _elementwise(self, node: Node) -> Instruction:
        operands = [self.along(each, node.axes) for each in node.operands]
        attributes = {"direction": node.attribute} if node.op == "compare" else {}
        return make(node.op, operands, shape=self._shape(node.type, node.axes), **attributes)

    def _first(self, node: Node) -> Instruction:
        return self.along(node.operands[0], node.axes)

    def _constant(self, node: Node) -> Instruction:
        return filled(self._shape(node.type, ()), node.attribute, "constant")

    def _iota(self, node: Node) -> Instruction:
        return make("iota", shape=self._shape(node.type, node.axes), iota_dimension=0)

    def _length_as_data(self, node: Node) -> Instruction:
        scalar, count = self._shape(node.type, ()), self._length(node.attribute)
        if isinstance(count, int):
            return filled(scalar, count, "length")
        measured = filled(ArrayShape(ElementType.PRED, (count,)), False)
        return make("convert", [make("get-dimension-size", [measured], dimensions=[0])], "length", scalar)

    def _sum(self, node: Node) -> Instruction:
        axes = sorted({*node.axes, *node.attribute})
        operands = [self.along(node.operands[0], axes), filled(self._shape(node.type, ()), 0)]
        over = [axes.index(axis) for axis in node.attribute]
        return make("reduce", operands, dimensions=over, to_apply=_combiner("add", node.type))

    def _component(self, node: Node) -> Instruction:
        (ids,), (axis, number) = node.operands, node.attribute
        ends = [
            Slice(number, number + 1) if each == axis else Slice(0, self._length(each)) for each in ids.axes
        ]
        return make(
            "reshape", [make("slice", [self.of(ids)], slice=ends)], shape=self._shape(ids.type, node.axes)
        )

    def _inside(self, node: Node) -> Instruction:
        (ids,), lookup = node.operands, node.attribute
        is_narrow = ids.type.bits < 32 or (ids.type.bits == 32 and ids.type.kind is Kind.SIGNED)
        element, windows = ElementType.S32 if is_narrow else ElementType.S64, dict(lookup.windows)
        holds = graph.constant(True, ElementType.PRED)
        for number, target in enumerate(lookup.targets):
            start = (graph.component(ids, lookup.components, number) if lookup.components else ids).to(
                element
            )
            last = graph.length(target, element) - (
                graph.length(windows[target], element) if target in windows else 1
            )
            fits = graph.compare(start, "GE", 0) & graph.compare(start, "LE", last)
            holds = holds & fits if number else fits
        return self.along(holds, node.axes)

    def _gather(self, node: Node) -> Instruction:
        (array, ids), lookup = node.operands, node.attribute
        return self.of(graph.where(graph.inside(ids, lookup), graph.take(array, ids, lookup), 0))

    def _take(self, node: Node) -> Instruction:
        (array, ids), lookup = node.operands, node.attribute
        whole = sorted({*array.axes, *lookup.array_axes})
        if any(self._length(axis) == 0 for axis in whole):
            return filled(self._shape(node.type, node.axes), 0)
        numbers = _Numbers(whole, sorted(graph.id_axes(ids, lookup)), lookup)
        taken = make(
            "gather", [self.along(array, whole), self.along(ids, numbers.id_axes)],
            offset_dims=numbers.window, collapsed_slice_dims=numbers.collapsed,
            start_index_map=numbers.index_map, operand_batching_dims=numbers.array_batch,
            start_indices_batching_dims=numbers.id_batch, index_vector_dim=numbers.vector,
            slice_sizes=[self._length(a) if a else 1 for a in numbers.spans],
        )  # fmt: skip
        return self._arranged(taken, numbers.slice_axes, node.axes)

    def _scatter(self, node: Node) -> Instruction:
        how: Scatter = node.attribute
        (operand, ids, updates), lookup = node.operands, how.lookup
        numbers = _Numbers(node.axes, sorted({*graph.id_axes(ids, lookup), *how.over}), lookup)
        indices, is_sorted = self.along(ids, numbers.id_axes), lookup.is_sorted and not numbers.id_batch
        if self._use_prepared and _is_prepared_for(ids, how):
            _, offsets, *sorting = ids.operands
            indices, is_sorted = segments.with_offsets(self.of((sorting or [ids])[0]), self.of(offsets)), True
            if sorting:
                updates = _reordered(updates, sorting[1], how.over[0])
        return make(
            "scatter", [self.along(operand, node.axes), indices, self.along(updates, numbers.slice_axes)],
            update_window_dims=numbers.window, inserted_window_dims=numbers.collapsed,
            scatter_dims_to_operand_dims=numbers.index_map, input_batching_dims=numbers.array_batch,
            scatter_indices_batching_dims=numbers.id_batch, index_vector_dim=numbers.vector,
            indices_are_sorted=is_sorted, unique_indices=lookup.is_unique,
            to_apply=_combiner(_COMBINERS[how.reduce], node.type),
        )  # fmt: skip

    def _vector(self, node: Node) -> Instruction:
        if len(node.operands[0].axes) != 1:
            raise UnsupportedError("Segments cannot be made inside vmap; pass the ids themselves")
        return self.of(node.operands[0])

    def _sorted(self, node: Node) -> Instruction:
        key, values = (node.operands, node.attribute), map(self.of, node.operands[1:])
        if key not in self._sorts:
            self._sorts[key] = segments.sort_ids(self._vector(node), self._length(node.attribute), *values)
        return self._sorts[key][node.op == "order"]

    def _offsets(self, node: Node) -> Instruction:
        return segments.offsets_of(self._vector(node), self._length(node.attribute._replace(extra=0)))

    def _ids_of(self, node: Node) -> Instruction:
        return segments.ids_of(self._vector(node), self._length(node.attribute))


_RULES: Mapping[str, Callable[[_Lowering, Node], Instruction]] = {
    **dict.fromkeys(("prepared", "frozen", "only-where", "softmax"), _Lowering._first),
    **dict.fromkeys(("sorted", "order"), _Lowering._sorted),
    "constant": _Lowering._constant,
    "iota": _Lowering._iota,
    "length": _Lowering._length_as_data,
    "sum": _Lowering._sum,
    "component": _Lowering._component,
    "inside": _Lowering._inside,
    "gather": _Lowering._gather,
    "take": _Lowering._take,
    "scatter": _Lowering._scatter,
    "offsets": _Lowering._offsets,
    "ids-of": _Lowering._ids_of,
}


class _Numbers:
    """The dimension numbers that HLO's gather and scatter share, from the axes of the array and the ids."""

    def __init__(self, array: Sequence[Axis], ids: Sequence[Axis], lookup: Lookup) -> None:
        windows = dict(lookup.windows)
        batch = [axis for axis in array if axis in ids and axis not in lookup.array_axes]
        collapsed = [axis for axis in array if axis in lookup.array_axes and axis not in windows]
        # For each axis of the array, the window's axis along it.
        self.spans = [
            None if axis in batch or axis in collapsed else windows.get(axis, axis) for axis in array
        ]
        window = [axis for axis in self.spans if axis]
        self.id_axes = [*ids, lookup.components] if lookup.components else list(ids)
        self.slice_axes = tuple(sorted([*ids, *window]))
        self.window = [self.slice_axes.index(axis) for axis in window]
        self.collapsed = [array.index(axis) for axis in collapsed]
        self.index_map = [array.index(axis) for axis in lookup.targets]
        self.array_batch = [array.index(axis) for axis in batch]
        self.id_batch = [ids.index(axis) for axis in batch]
        self.vector = len(ids)


def _is_prepared_for(ids: Node, how: Scatter) -> bool:
    """Not if the ids have gained a batch, or count along another size than they were sorted for."""
    if ids.op != "prepared" or how.lookup.windows or any(len(each.axes) != 1 for each in ids.operands):
        return False
    return how.over == ids.axes and [axis.size for axis in how.lookup.targets] == [
        ids.operands[1].axes[0].size
    ]


def _reordered(array: Node, order: Node, axis: Axis) -> Node:
    """The array with an axis taken in another order. That is done to the operands of gathers and element-wise
    ops, where a kernel can do it once for a whole row."""

    @cache
    def visit(node: Node) -> Node:
        if axis not in node.axes:
            return node
        if node.op in ("take", "gather") and axis not in {
            *node.operands[0].axes,
            *node.attribute.window_axes,
        }:
            return graph.node(node.op, [node.operands[0], visit(node.operands[1])], node.type, node.attribute)
        if node.op in ELEMENTWISE or node.op == "inside":
            return graph.node(node.op, list(map(visit, node.operands)), node.type, node.attribute)
        if (
            node.op in ("frozen", "only-where")
            and axis in node.operands[0].axes
            and node.axes == node.operands[0].axes
        ):
            return visit(node.operands[0])
        return graph.take(node, order, Lookup((axis,)))

    return visit(array)


def _combiner(opcode: str | None, element: ElementType) -> Computation:
    """Without an opcode, the new value replaces the old."""
    scalar = ArrayShape(element, ())
    old, new = (make("parameter", [], name, scalar, number=k) for k, name in enumerate(("old", "new")))
    return Computation.from_root(opcode or "set", make(opcode, [old, new]) if opcode else new, [old, new])
