"""Sums along gathered rows, such as `(x[source] * y[target]).sum(-1)`.

They are the scores of attention over a graph, and the gradient of any weights that a scatter's rows have.
"""

from __future__ import annotations

from dataclasses import dataclass

import torch

from inbounds.torch_backend import regions, tensors
from inbounds.torch_backend.accesses import as_gather
from inbounds.torch_backend.frames import Frame
from inbounds.torch_backend.layouts import flat
from inbounds.torch_backend.tensors import FxNode, arguments, fake, shape


@dataclass(frozen=True)
class RowSum:
    terms: FxNode
    first_dim: int  # it sums over this one and all that follow
    frames: tuple[Frame, ...]  # of the gathers whose rows it sums along; there is at least one
    inputs: set[FxNode]  # that it would read from memory


def as_row_sum(node: FxNode) -> RowSum | None:
    if node.target is not torch.ops.aten.sum.dim_IntList or not fake(node).is_floating_point():
        return None
    terms, dims = node.args[0], arguments(node)["dim"]
    if not dims or not shape(terms) or fake(terms).dtype is not fake(node).dtype:
        return None
    first = len(shape(terms)) - len(dims)
    if any(dim % len(shape(terms)) < first for dim in dims):
        return None
    feeders = regions.feeders([node])
    gathers = filter(None, map(as_gather, sorted(feeders)))
    frames = [Frame(each) for each in gathers if tensors.known_alike(each.space, shape(terms))]
    along_rows = tuple(each for each in frames if _is_within_a_row(each, first))
    return RowSum(terms, first, along_rows, regions.inputs({node, *feeders})) if along_rows else None


def _is_within_a_row(frame: Frame, first_dim: int) -> bool:
    summed = set(flat(frame.space[first_dim:]))
    return bool(summed) and summed <= set(frame.row)
