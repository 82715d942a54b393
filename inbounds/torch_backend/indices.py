"""Checks each index tensor once, and sorts it once, for all the fusions of both passes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
from torch._functorch.partitioners import must_recompute

from inbounds.analysis.hlo.types import ElementType
from inbounds.arrays import graph
from inbounds.arrays.graph import Axis, Graph, Lookup, Node, Output
from inbounds.torch_backend import operators, tensors
from inbounds.torch_backend.editing import Editor, forbid_recomputing
from inbounds.torch_backend.frames import Ids
from inbounds.torch_backend.tensors import FxNode, Size, fake, shape

aten, prims = torch.ops.aten, torch.ops.prims
_ENTRIES, _ROWS = Axis((0,), "entries"), Axis((0,), "rows")


class Sorting(NamedTuple):
    ids: FxNode  # in rising order
    order: FxNode  # the position that each came from


class _Reordering(NamedTuple):
    """Another index of the fusion that first needs a sorting, and that index in the sorting's order."""

    sorting: Sorting
    given: FxNode
    result: FxNode


class _Key(NamedTuple):
    """Equal for uses that share their checked and sorted tensors."""

    identity: Hashable
    wraps: bool
    is_checked: bool


class Indices:
    """Every tensor that it gives is a vector of int32."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._rows: dict[int, list[Size]] = {}
        self._never_negative: set[Hashable] = set()
        self._made: dict[Hashable, list[FxNode]] = {}
        self._sorted_from: dict[Sorting, Ids] = {}
        self._first_users: dict[Sorting, FxNode] = {}
        self._reorderings: list[_Reordering] = []

    def expect(self, ids: Ids) -> None:
        """Notes a use that will be checked. If it refuses negative indices, the others need not wrap them."""
        if ids.is_checked and not ids.wraps:
            self._never_negative.add(self._identity(ids))

    def key(self, ids: Ids) -> _Key:
        identity = self._identity(ids)
        if identity in self._never_negative:
            return _Key(identity, wraps=False, is_checked=True)
        return _Key(identity, ids.wraps, ids.is_checked)

    def checked(self, ids: Ids) -> FxNode:
        """With negative indices counted from the end, where PyTorch does that.

        They are looked up in `arange(rows)`. Inductor makes that one kernel that reads only the ids and has
        its usual assertion, and often joins it to the kernel that computes them.
        """
        key, call = self.key(ids), self._editor.call

        def make() -> list[FxNode]:
            _keep_as_computed(ids.tensor)
            given = (
                ids.tensor if len(shape(ids.tensor)) == 1 else call(aten.reshape.default, ids.tensor, [-1])
            )
            if not key.is_checked:
                from_end = call(aten.add.Tensor, given, ids.rows)
                wrapped = call(aten.where.self, call(aten.lt.Scalar, given, 0), from_end, given)
                return [call(prims.convert_element_type.default, wrapped, torch.int32)]
            settings = {"dtype": torch.int32, "device": fake(given).device, "requires_grad": False}
            rows = call(prims.iota.default, ids.rows, start=0, step=1, **settings)
            return [
                call(
                    aten.index.Tensor, rows, [given if key.wraps else _without_negatives(given, self._editor)]
                )
            ]

        return self._once(("checked", key), make)[0]

    def sorted(self, ids: Ids) -> Sorting:
        def make() -> list[FxNode]:
            given = graph.parameter(0, [_ENTRIES], ElementType.S32)
            return self._call({given: self.checked(ids)}, graph.sorted_ids(given, _ROWS), ids.rows)

        sorting = Sorting(*self._once(("sorted", self.key(ids)), make))
        self._made[sorting, self.key(ids)] = [sorting.ids]  # they are `in_order` already
        self._sorted_from.setdefault(sorting, ids)
        self._first_users.setdefault(sorting, self._editor.anchor)
        return sorting

    def in_order(self, ids: Ids, sorting: Sorting) -> FxNode:
        """Checked ids in a sorting's order, so that a kernel reads them one after another."""

        def make() -> list[FxNode]:
            given, order = (graph.parameter(number, [_ENTRIES], ElementType.S32) for number in range(2))
            inputs = {given: self.checked(ids), order: sorting.order}
            made = self._call(inputs, [graph.take(given, order, Lookup((_ENTRIES,)))], ids.rows)
            if self._first_users[sorting] is self._editor.anchor:  # a later index may depend on the sort
                self._reorderings.append(_Reordering(sorting, self.checked(ids), *made))
            return made

        return self._once((sorting, self.key(ids)), make)[0]

    def sort_along(self) -> None:
        """Where an order only serves to reorder one index, that index is sorted in place of the positions.

        PyTorch's later passes remove the calls that this leaves unused.
        """
        ids, values = (graph.parameter(number, [_ENTRIES], ElementType.S32) for number in range(2))
        for sorting, given, result in self._reorderings:
            if len(sorting.order.users) == 1:
                self._editor.anchor, keys = result, self._sorted_from[sorting]
                inputs = {ids: self.checked(keys), values: given}
                made = self._call(inputs, graph.sorted_ids(ids, _ROWS, values), keys.rows)
                for old, new in zip((sorting.ids, result), made, strict=True):
                    self._editor.anchor = old
                    self._editor.replace_anchor(new)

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

    def _call(self, inputs: dict[Node, FxNode], results: Sequence[Node], rows: Size) -> list[FxNode]:
        program = Graph(tuple(inputs), tuple(Output(each, each.axes) for each in results))
        vectors = list(inputs.values())
        sizes = {_ENTRIES.size: shape(vectors[0])[0], _ROWS.size: rows}
        return self._editor.parts(
            self._editor.call(operators.fusion, *operators.arguments(program, vectors, sizes))
        )


def keep_negatives_outside(index_put: FxNode, editor: Editor) -> None:
    """Makes a scatter that Inductor keeps fail on a negative index, as the `index_add` behind it would."""
    editor.anchor = index_put
    for index in filter(None, index_put.args[1]):
        _keep_as_computed(index)
    index_put.update_arg(1, [index and _without_negatives(index, editor) for index in index_put.args[1]])


def _keep_as_computed(index: FxNode) -> None:
    """Eager PyTorch saves it, so the caller may change what it came from before the backward pass."""
    index = tensors.viewed_tensor(index)
    if index.op == "call_function" and not must_recompute(index):
        forbid_recomputing(index)


def _without_negatives(index: FxNode, editor: Editor) -> FxNode:
    """Each becomes an index that is past any end."""
    dtype, device = fake(index).dtype, fake(index).device
    outside = editor.call(aten.full.default, [], torch.iinfo(dtype).max, dtype=dtype, device=device)
    return editor.call(aten.where.self, editor.call(aten.lt.Scalar, index, 0), outside, index)
