"""Sums of gathered rows, such as `(x[source] * y[target]).sum(-1)`.

Along each row, they are the scores of attention over a graph, and the gradient of any weights that a
scatter's rows have. Across all the rows, they are the gradient of a parameter that every edge shares.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from inbounds.arrays.graph import Axes
from inbounds.torch_backend import regions, tensors
from inbounds.torch_backend.accesses import as_gather
from inbounds.torch_backend.frames import Frame
from inbounds.torch_backend.layouts import flat
from inbounds.torch_backend.tensors import FxNode, arguments, fake, shape


@dataclass(frozen=True)
class GatheredSum:
    terms: FxNode
    dims: frozenset[int]
    frames: tuple[Frame, ...]  # of the gathers whose rows it sums; there is at least one
    inputs: set[FxNode]  # that it would read from memory

    @property
    def is_across_rows(self) -> bool:
        return _is_across_rows(self.frames[0], self.dims)


def as_sum(node: FxNode) -> GatheredSum | None:
    if node.target is not torch.ops.aten.sum.dim_IntList or not fake(node).is_floating_point():
        return None
    terms, given = node.args[0], arguments(node)["dim"]
    if not given or not shape(terms) or fake(terms).dtype is not fake(node).dtype:
        return None
    dims, feeders = frozenset(dim % len(shape(terms)) for dim in given), regions.feeders([node])
    gathers = filter(None, map(as_gather, sorted(feeders)))
    frames = [Frame(each) for each in gathers if tensors.known_alike(each.space, shape(terms))]
    for is_of_kind in _is_along_rows, _is_across_rows:
        if found := tuple(each for each in frames if is_of_kind(each, dims)):
            return GatheredSum(terms, dims, found, regions.inputs({node, *feeders}))
    return None


def summed_axes(frame: Frame, dims: Iterable[int]) -> Axes:
    return flat(tuple(frame.space[dim] for dim in sorted(dims)))


def _is_along_rows(frame: Frame, dims: frozenset[int]) -> bool:
    """Whether it sums the end of each row."""
    summed = summed_axes(frame, dims)
    return bool(summed) and summed == frame.row[-len(summed) :]


def _is_across_rows(frame: Frame, dims: frozenset[int]) -> bool:
    """Whether it sums all the rows into one."""
    summed = set(summed_axes(frame, dims))
    return bool(summed and frame.row) and summed == set(flat(frame.space)) - set(frame.row)
