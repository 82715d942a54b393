"""A scatter or a gathered sum, and the ops around it, as a graph with named axes.

Names pass from that op back to its inputs, so a view costs nothing, and an index that was expanded along
a row is seen to pick whole rows.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence

import torch

from inbounds.analysis.hlo.types import ElementType
from inbounds.arrays import graph
from inbounds.arrays.graph import Axes, Axis, Graph, Lookup, Node, Output, compare, where
from inbounds.arrays.recipes import identity
from inbounds.torch_backend import arithmetic, tensors
from inbounds.torch_backend.accesses import Access, Own, Scatter, as_gather
from inbounds.torch_backend.editing import Editor
from inbounds.torch_backend.frames import Frame, Ids, ids_of, is_looked_up
from inbounds.torch_backend.indices import Indices, Sorting
from inbounds.torch_backend.layouts import Layout, broadcast_from, flat
from inbounds.torch_backend.sums import GatheredSum, summed_axes
from inbounds.torch_backend.tensors import FxNode, is_tensor, shape

_S32 = ElementType.S32
_LAST = 1 << 16  # a position after that of any dimension


class Translation:
    """Builds one fusion. With a `sorting`, it visits the entries in that order."""

    def __init__(
        self,
        frame: Frame,
        fused: Collection[FxNode],
        editor: Editor,
        indices: Indices,
        sorting: Sorting | None,
    ) -> None:
        self._frame, self._sizes, self._fused = frame, frame.sizes, fused
        self._editor, self._indices, self._sorting = editor, indices, sorting
        self._inputs: dict[tuple[FxNode, Axes], Node] = {}
        self._values: dict[tuple[FxNode, Layout], Node] = {}
        self._serial = itertools.count()

    @property
    def ops(self) -> list[FxNode]:
        """Those that the fusion computes."""
        return sorted({node for node, _ in self._values})

    def fusion(self, scatter: Scatter, members: Mapping[FxNode, Layout]) -> tuple[Graph, list[FxNode]]:
        """The graph of the last member, and its inputs. The first member is the scatter."""
        first, last = min(members), max(members)
        self._values[first, broadcast_from(members[first], shape(first))] = self._scatter(scatter)
        return self._program(self._value(last, members[last]), flat(self._frame.table))

    def total(self, summed: GatheredSum) -> tuple[Graph, list[FxNode]]:
        """Its graph, and the graph's inputs."""
        space, over = self._frame.space, summed_axes(self._frame, summed.dims)
        terms = self._value(summed.terms, space)
        axes = tuple(axis for axis in flat(space) if axis not in over)
        sums = graph.total(terms.to(arithmetic.widened(terms.type)), over).to(terms.type)
        if self._sorting and not summed.is_across_rows:  # each sum goes back to where its entry was
            (entries,) = self._frame.entries
            places = entries._replace(position=(*entries.position, _LAST))
            how = graph.Scatter(Lookup((places,), is_unique=True), "set", (entries,))
            sums = graph.scatter(0, self._parameter(self._sorting.order, (entries,)), sums, how)
            axes = tuple(places if axis == entries else axis for axis in axes)
        return self._program(sums, axes)

    def _program(self, result: Node, axes: Axes) -> tuple[Graph, list[FxNode]]:
        program = Graph(tuple(self._inputs.values()), (Output(result, axes),))
        return program, [self._editor.reshaped(node, self._sizes.of(own)) for node, own in self._inputs]

    def _scatter(self, scatter: Scatter) -> Node:
        frame, table = self._frame, scatter.access.table
        start = self._value(table, frame.table)
        updates = self._updates(scatter, start.type)
        if self._sorting:
            (dim,) = frame.ids
            (rows,) = frame.table[dim]
            ids, lookup = self._parameter(self._sorting.ids, frame.entries), Lookup((rows,), is_sorted=True)
        else:
            ids, lookup = self._lookup(scatter.access, frame.table, frame.space, frame.ids)
        how = graph.Scatter(lookup, "add" if scatter.reduce == "mean" else scatter.reduce, frame.entries)
        count = graph.scatter(0, ids, graph.constant(1, _S32), how._replace(reduce="add"))
        neutral = graph.constant(identity(how.reduce, start.type), start.type)
        if not scatter.includes_table and (start.op, start.attribute) != (neutral.op, neutral.attribute):
            start = where(compare(count, "GT", 0), neutral, start)
        if scatter.reduce != "mean":
            return graph.scatter(start, ids, updates, how)
        wide = arithmetic.widened(start.type)
        count = count + 1 if scatter.includes_table else graph.elementwise("maximum", count, 1)
        return (graph.scatter(start.to(wide), ids, updates.to(wide), how) / count.to(wide)).to(start.type)

    def _updates(self, scatter: Scatter, element: ElementType) -> Node:
        source, space = scatter.updates, self._frame.space
        if scatter.has_spare_updates:
            for dim, size in enumerate(scatter.access.space):
                source = self._editor.call(torch.ops.aten.slice.Tensor, source, dim, 0, size)
        is_number = not isinstance(source, torch.fx.Node)
        updates = graph.constant(source, element) if is_number else self._value(source, space).to(element)
        if scatter.scale != 1:
            updates = (updates.to(arithmetic.widened(element)) * scatter.scale).to(element)
        return where(self._value(scatter.mask, space), updates, 0) if is_tensor(scatter.mask) else updates

    def _value(self, node: FxNode, layout: Layout) -> Node:
        """The node's tensor, broadcast to the layout."""
        node, layout = self._sizes.viewed(node, layout)
        if (node, layout) not in self._values:
            if node not in self._fused:
                return self._read(node, layout)
            access = as_gather(node)
            self._values[node, layout] = (
                self._gather(access, layout)
                if access
                else arithmetic.computed(node, lambda operand: self._value(operand, layout))
            )
        return self._values[node, layout]

    def _gather(self, access: Access, space: Layout) -> Node:
        table: Layout = ()
        for coordinate, size in zip(access.coordinates, shape(access.table), strict=True):
            if isinstance(coordinate, Own) and coordinate.is_whole:
                table += (space[coordinate.dim],)
            else:
                before = flat(table)[-1].position if flat(table) else (-2,)
                table += ((self._sizes.axis(size, (*before, -1, next(self._serial))),),)
        ids, lookup = self._lookup(access, table, space, ids_of(access, space, self._sizes))
        return graph.take(self._read(*self._sizes.viewed(access.table, table)), ids, lookup)

    def _lookup(
        self, access: Access, table: Layout, space: Layout, ids: Mapping[int, Ids]
    ) -> tuple[Node, Lookup]:
        """One array of all the coordinates that the table does not share with the space."""
        dims = [dim for dim, each in enumerate(access.coordinates) if is_looked_up(each)]
        first, *others = (
            self._position(space[each.dim])
            if isinstance(each := access.coordinates[dim], Own)
            else self._ids(ids[dim])
            for dim in dims
        )
        components = self._sizes.axis(len(dims), (_LAST,)) if others else None
        for number, other in enumerate(others, 1):
            assert components
            first = where(compare(graph.iota(components, _S32), "EQ", number), other, first)
        return first, Lookup(tuple(table[dim][0] for dim in dims), components)

    def _position(self, axes: Sequence[Axis]) -> Node:
        """The coordinate along a dimension."""
        position = graph.constant(0, _S32)
        for axis in axes:
            position = position * graph.length(axis, _S32) + self._in_order(graph.iota(axis, _S32))
        return position

    def _ids(self, ids: Ids) -> Node:
        axes = flat(ids.layout)
        if self._sorting and axes == self._frame.entries:
            return self._parameter(self._indices.in_order(ids, self._sorting), axes)
        return self._in_order(self._parameter(self._indices.checked(ids), axes))

    def _read(self, node: FxNode, layout: Layout) -> Node:
        return self._in_order(self._parameter(node, flat(layout)))

    def _in_order(self, array: Node) -> Node:
        entries = self._frame.entries
        if not self._sorting or entries[0] not in array.axes:
            return array
        return graph.take(array, self._parameter(self._sorting.order, entries), Lookup(entries))

    def _parameter(self, node: FxNode, axes: Axes) -> Node:
        fresh = graph.parameter(len(self._inputs), axes, tensors.element(node))
        return self._inputs.setdefault((node, axes), fresh)
