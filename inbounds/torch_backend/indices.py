"""Checks each index tensor once, and sorts it once, for all the fusions of both passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from inbounds.analysis.hlo.types import ElementType
from inbounds.arrays import graph
from inbounds.arrays.graph import Axis, Graph, Lookup, Node, Output, compare, where
from inbounds.torch_backend import operators, tensors
from inbounds.torch_backend.editing import Editor
from inbounds.torch_backend.frames import Ids
from inbounds.torch_backend.tensors import FxNode, Size, shape

_ENTRIES, _ROWS = Axis((0,), "entries"), Axis((0,), "rows")
_S32, _S64 = ElementType.S32, ElementType.S64


class Sorting(NamedTuple):
    ids: FxNode  # in rising order
    order: FxNode  # the position that each came from
    offsets: FxNode  # where each row starts among them


class Indices:
    """Every tensor that it gives is a vector of int32."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._rows: dict[int, list[Size]] = {}
        self._unsigned: set[Hashable] = set()
        self._made: dict[Hashable, list[FxNode]] = {}

    def expect(self, ids: Ids) -> None:
        """Notes a use that will be checked. If it refuses negative indices, the others need not wrap them."""
        if ids.is_checked and not ids.wraps:
            self._unsigned.add(self._identity(ids))

    def key(self, ids: Ids) -> Hashable:
        """Equal for uses that share their checked and sorted tensors."""
        identity = self._identity(ids)
        return (
            (identity, False, True) if identity in self._unsigned else (identity, ids.wraps, ids.is_checked)
        )

    def checked(self, ids: Ids) -> FxNode:
        """With negative indices counted from the end, where PyTorch does that."""
        is_unsigned = self._identity(ids) in self._unsigned
        wraps, is_checked = ids.wraps and not is_unsigned, ids.is_checked or is_unsigned

        def make() -> list[FxNode]:
            given = graph.parameter(0, [_ENTRIES], tensors.element(ids.tensor))
            rows, places = graph.length(_ROWS, _S64), given.to(_S64)
            if wraps:
                places = where(compare(places, "LT", 0), places + rows, places)
            results = [places.to(_S32)]
            if is_checked:
                is_outside = compare(places, "LT", 0) | compare(places, "GE", rows)
                results.append(compare(graph.total(is_outside.to(_S64), [_ENTRIES]), "EQ", 0))
            operator = operators.checked_ids if is_checked else operators.fusion
            return self._call(operator, {given: ids.tensor}, results, ids.rows)

        return self._once(("checked", self.key(ids)), make)[0]

    def sorted(self, ids: Ids) -> Sorting:
        def make() -> list[FxNode]:
            given = graph.parameter(0, [_ENTRIES], _S32)
            rising, order = graph.sorted_ids(given, _ROWS)
            results = [rising, order, graph.offsets(rising, _ROWS)]
            return self._call(operators.fusion, {given: self.checked(ids)}, results, ids.rows)

        return Sorting(*self._once(("sorted", self.key(ids)), make))

    def in_order(self, ids: Ids, sorting: Sorting) -> FxNode:
        """Checked ids in another index's order, so that a kernel reads them one after another."""

        def make() -> list[FxNode]:
            given, order = (graph.parameter(number, [_ENTRIES], _S32) for number in range(2))
            inputs = {given: self.checked(ids), order: sorting.order}
            return self._call(
                operators.fusion, inputs, [graph.take(given, order, Lookup((_ENTRIES,)))], ids.rows
            )

        return self._once((sorting, self.key(ids)), make)[0]

    def _identity(self, ids: Ids) -> Hashable:
        """A graph often has several symbols for one number of rows."""
        number = self._editor.number(ids.tensor)
        known = self._rows.setdefault(number, [])
        for place, rows in enumerate(known):
            if tensors.guard_equal(rows, ids.rows):
                return number, place
        known.append(ids.rows)
        return number, len(known) - 1

    def _once(self, key: Hashable, make: Callable[[], list[FxNode]]) -> list[FxNode]:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _call(
        self, operator: object, inputs: dict[Node, FxNode], results: Sequence[Node], rows: Size
    ) -> list[FxNode]:
        program = Graph(tuple(inputs), tuple(Output(each, each.axes) for each in results))
        vectors = [
            each if len(shape(each)) == 1 else self._editor.reshaped(each, [-1]) for each in inputs.values()
        ]
        sizes = {_ENTRIES.size: math.prod(shape(vectors[0])), _ROWS.size: rows}
        return self._editor.parts(self._editor.call(operator, *operators.arguments(program, vectors, sizes)))
