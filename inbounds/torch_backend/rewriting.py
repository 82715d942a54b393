"""Replaces the scatters and gathered sums of an FX graph, and the ops around them, with fusions.

It runs on the joint graph of the forward and backward passes, before PyTorch parts them and chooses what to
save. So the passes share each sort, and a gathered tensor that both need is gathered twice instead of being
stored.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Container, Hashable
from contextlib import suppress
from typing import Any

import torch
from torch._higher_order_ops.auto_functionalize import auto_functionalized
from torch._inductor.pattern_matcher import stable_topological_sort

from inbounds.arrays.graph import Graph
from inbounds.torch_backend import choice, contenders, mutations, operators, regions, rereads, selections
from inbounds.torch_backend.accesses import (
    Empty,
    Scatter,
    Unsupported,
    as_scatter,
    is_scatter,
    refuses_negatives,
)
from inbounds.torch_backend.editing import Editor
from inbounds.torch_backend.frames import Frame
from inbounds.torch_backend.indices import Indices, Sorting, keep_negatives_outside
from inbounds.torch_backend.report import Report
from inbounds.torch_backend.sums import GatheredSum, as_sum
from inbounds.torch_backend.tensors import FxNode, writes_to
from inbounds.torch_backend.translation import Translation


def rewrite(graph: Any, report: Report, *, takes_all: bool, obstacle: str | None = None) -> None:
    """With `takes_all`, a scatter is left only if it cannot be translated, or an `obstacle` bars them all."""
    if not any(map(is_scatter, graph.nodes)):
        return
    stable_topological_sort(graph)
    graph.eliminate_dead_code()
    with rereads.marking(graph), selections.estimating(graph):
        _take_scatters(graph, report, takes_all, obstacle)
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.index_put.default):
            if refuses_negatives(node):
                keep_negatives_outside(node, Editor(graph))
        contenders.drop_needless_stores(graph)
        stable_topological_sort(graph)
    mutations.mark_overwritten_inputs(graph)


def _take_scatters(graph: Any, report: Report, takes_all: bool, obstacle: str | None) -> None:
    deterministic = torch.are_deterministic_algorithms_enabled()
    for node in list(filter(is_scatter, graph.nodes)):
        with suppress(Unsupported):
            contenders.store(node, as_scatter(node), Editor(graph))
    taken: dict[FxNode, tuple[Scatter, Frame]] = {}
    for node in filter(is_scatter, graph.nodes):
        try:
            scatter = as_scatter(node)
        except Empty:  # as in a batch with no edges, which even `strict` must accept
            continue
        except Unsupported as reason:
            report.leave(node, str(reason))
            continue
        frame = Frame(scatter.access)
        if why := obstacle or (
            not takes_all and choice.why_left(scatter, frame, deterministic=deterministic)
        ):
            report.leave(node, why)
        else:
            taken[node] = scatter, frame
    if taken:
        found = {node: summed for node in graph.nodes if (summed := as_sum(node))}
        sums = {node: each for node, each in found.items() if takes_all or choice.gains_by_fusing(each)}
        _Rewriting(graph, report).take(taken, sums, deterministic)


class _Rewriting:
    def __init__(self, graph: Any, report: Report) -> None:
        self._report, self._editor = report, Editor(graph)
        self._indices = Indices(self._editor)
        # The graph's inputs that it mutates, and the results of scatters that update those in place.
        self._targets = set(filter(writes_to, graph.find_nodes(op="placeholder")))

    def take(
        self,
        scatters: dict[FxNode, tuple[Scatter, Frame]],
        sums: dict[FxNode, GatheredSum],
        deterministic: bool,
    ) -> None:
        self._editor.read_sizes_early()
        for _, frame in scatters.values():
            for ids in frame.ids.values():
                self._indices.expect(ids)
        keys: dict[FxNode, Hashable] = {
            node: key
            for node, (scatter, frame) in scatters.items()
            if (key := self._sort_key(frame))
            and choice.gains_from_sorting(scatter, frame, deterministic=deterministic)
        }
        sorts = set(keys.values())
        # A sum asks for no sort of its own, but shares a scatter's.
        ordered = filter(None, (self._sorted_frame(summed, sorts) for summed in sums.values()))
        uses = Counter([*keys.values(), *map(self._sort_key, ordered)])
        for node in sorted([*scatters, *sums]):
            if node in sums:
                self._fuse_sum(node, sorts)
            else:
                # A scatter that has its index to itself is free to choose a schedule that needs no sort.
                self._fuse_scatter(node, shares_sort=node in keys and uses[keys[node]] > 1)
        self._indices.sort_along()

    def _sort_key(self, frame: Frame) -> Hashable:
        """Equal for frames that can share a sort, and None for one whose index cannot be sorted."""
        return frame.vector_of_ids and self._indices.key(frame.vector_of_ids)

    def _sorting(self, frame: Frame | None) -> Sorting | None:
        return self._indices.sorted(frame.vector_of_ids) if frame and frame.vector_of_ids else None

    def _sorted_frame(self, summed: GatheredSum, sorts: Container[Hashable]) -> Frame | None:
        """That of a gather whose index a scatter sorts. In that order, each of its rows is read once."""
        return next((each for each in summed.frames if self._sort_key(each) in sorts), None)

    def _fuse_sum(self, node: FxNode, sorts: Container[Hashable]) -> None:
        if not (summed := as_sum(node)):  # an earlier fusion has taken its terms
            return
        self._editor.anchor = node
        ordered = self._sorted_frame(summed, sorts)
        frame, sorting = ordered or summed.frames[0], self._sorting(ordered)
        translation = Translation(frame, regions.feeders([node]), self._editor, self._indices, sorting)
        program, inputs = translation.total(summed)
        self._report.take([*translation.ops, node])
        self._editor.replace_anchor(self._call(program, inputs, frame))

    def _fuse_scatter(self, node: FxNode, *, shares_sort: bool) -> None:
        scatter = as_scatter(node)  # again, since earlier fusions have replaced some of its inputs
        frame, editor = Frame(scatter.access), self._editor
        in_place = scatter.access.table in self._targets
        members = {node: frame.table} if in_place else regions.followers(node, frame.table, frame.sizes)
        fused = {*members, *regions.feeders(members)}
        editor.anchor = next(reversed(members))
        sorting = self._sorting(frame) if shares_sort else None
        translation = Translation(frame, fused, editor, self._indices, sorting)
        program, inputs = translation.fusion(scatter, members)
        self._report.take(translation.ops)
        if in_place and program.updated_input == 0:
            result = self._update(program, inputs, frame, scatter.access.table)
        else:
            result = self._call(program, inputs, frame)
        editor.replace_anchor(result)

    def _call(self, program: Graph, inputs: list[FxNode], frame: Frame) -> FxNode:
        arguments = operators.arguments(program, inputs, frame.sizes.values)
        (result,) = self._editor.parts(self._editor.call(operators.fusion, *arguments))
        return result

    def _update(self, program: Graph, inputs: list[FxNode], frame: Frame, table: FxNode) -> FxNode:
        """Inductor drops the copy that this form implies, unless something still needs the old values."""
        text, (_, *others), sizes = operators.arguments(program, inputs, frame.sizes.values)
        call = self._editor.call(
            auto_functionalized, operators.update, graph=text, target=table, others=others, sizes=sizes
        )
        self._targets.add(result := self._editor.call(operator.getitem, call, 1))
        return result
