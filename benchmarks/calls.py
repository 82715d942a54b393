"""Times the array functions as a PyTorch user calls them, beside the other ways to do each job, on a GPU.

usage: python benchmarks/calls.py [NAME_OR_GROUP ...]
Calls are queued back to back, so a small one's time is the host's. It needs PyTorch Geometric.
"""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import timing  # isort: skip
import numpy as np
import torch
import workloads
from torch_geometric import utils

import inbounds

Calls = dict[str, timing.Call]
_TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 2e-2}
_STEPS_OF_A_SIZE = 100  # two sizes then make more pairs than inbounds remembers calls


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=dtype)


def ids(count: int, limit: int, skew: float = 0, seed: int = 0) -> torch.Tensor:
    drawn = workloads.zipf(np.random.default_rng(seed), count, limit, float(skew))
    return torch.as_tensor(drawn, device="cuda").long()


def eager_and_compiled(function: Callable[..., Any], *tensors: torch.Tensor) -> Calls:
    compiled = torch.compile(function, dynamic=False)
    return {"eager": partial(function, *tensors), "inductor": partial(compiled, *tensors)}


def sums(
    count: int, rows: int, *width: int, skew: float = 0, is_sorted: bool = False,
    dtype: torch.dtype = torch.float32, deterministic: bool = False,
) -> Calls:  # fmt: skip
    index, data = ids(count, rows, skew), normal(count, *width, dtype=dtype)
    if is_sorted:
        index = index.sort().values
    calls: Calls = {"embedding": partial(workloads.embedding_backward, rows, index, data)}
    if is_sorted:
        calls["segment_reduce"] = partial(workloads.segment_reduce, rows, index, data)
    if not deterministic:
        calls["scatter_add"] = partial(workloads.scatter_add, rows, index, data)
        calls["index_add"] = lambda: data.new_zeros(rows, *width).index_add_(0, index, data)
    ours = partial(inbounds.segment_sum, data, index, rows, is_sorted, deterministic=deterministic)
    return calls | {"inbounds": ours}


def changing_sums(count: int, rows: int, width: int) -> Calls:
    """No call has the sizes of a recent one, as in training on minibatches."""
    index, data = ids(count, rows), normal(count, width)
    batches = [
        (data[: count - less], index[: count - less], rows + more)
        for less in range(_STEPS_OF_A_SIZE)
        for more in range(_STEPS_OF_A_SIZE)
    ]

    def in_turn(function: Callable[..., Any]) -> timing.Call:
        turns = itertools.cycle(batches)
        return lambda: function(*next(turns))

    def index_add(data: Any, index: Any, rows: int) -> Any:
        return data.new_zeros(rows, width).index_add_(0, index, data)

    return {"index_add": in_turn(index_add), "inbounds": in_turn(inbounds.segment_sum)}


def table_update(count: int, rows: int, width: int) -> Calls:
    index, data, ours = ids(count, rows, 1), normal(count, width), normal(rows, width)
    first, second = ours.clone(), ours.clone()
    return {
        "index_add": lambda: first.index_add_(0, index, data),
        "scatter_add": lambda: second.scatter_add_(0, workloads.spread(index, data), data),
        "inbounds": lambda: inbounds.index_add_(ours, 0, index, data),
    }


def graph(nodes: int, edges: int, width: int) -> tuple[torch.Tensor, ...]:
    """Features, sources, targets and weights."""
    return normal(nodes, width), ids(edges, nodes, seed=1), ids(edges, nodes, 0.6), normal(edges)


def messages(nodes: int, edges: int, width: int) -> Calls:
    def plain(x: Any, source: Any, target: Any, weights: Any) -> Any:
        return workloads.scatter_add(nodes, target, x[source] * weights[:, None])

    x, source, target, weights = graph(nodes, edges, width)
    ours = partial(inbounds.aggregate, x, source, target, nodes, weights)
    return eager_and_compiled(plain, x, source, target, weights) | {"inbounds": ours}


def sorted_messages(nodes: int, edges: int, width: int) -> Calls:
    """The graph is fixed, so both tools sort it beforehand."""
    x, source, target, weights = graph(nodes, edges, width)
    target, order = target.sort()
    source, weights = source[order], weights[order]
    offsets = torch.searchsorted(target, torch.arange(nodes + 1, device="cuda"))
    matrix = torch.sparse_csr_tensor(offsets.int(), source.int(), weights, (nodes, nodes))
    ours = partial(inbounds.aggregate, x, source, inbounds.Segments(target, nodes), weights=weights)
    return {"cusparse": lambda: matrix @ x, "inbounds": ours}


def softmax(nodes: int, edges: int, heads: int) -> Calls:
    scores, target = normal(edges, heads), ids(edges, nodes, 0.7)
    ours = partial(inbounds.segment_softmax, scores, target, nodes)
    return eager_and_compiled(partial(utils.softmax, num_nodes=nodes), scores, target) | {"inbounds": ours}


def pool_and_gradient(reduce: str, count: int, rows: int, width: int) -> Calls:
    data, index, gradient = normal(count, width).requires_grad_(), ids(count, rows, 0.6), normal(rows, width)
    forwards = eager_and_compiled(partial(utils.scatter, dim=0, dim_size=rows, reduce=reduce), data, index)
    forwards["inbounds"] = partial(getattr(inbounds, f"segment_{reduce}"), data, index, rows)

    def both_passes(forward: timing.Call) -> torch.Tensor:
        return torch.autograd.grad(forward(), data, gradient)[0]

    return {tool: partial(both_passes, forward) for tool, forward in forwards.items()}


SMALL = {
    "molecules": partial(sums, 4700, 2300, 128),
    "pool_graphs": partial(sums, 3300, 128, 300, is_sorted=True),
    "catalysts": partial(sums, 60_000, 1200, 256, is_sorted=True),
    "sampled_subgraph": partial(sums, 250_000, 40_000, 100),
    "forces": partial(sums, 2 << 20, 50_000, 3),
    "table_update": partial(table_update, 65_536, 4 << 20, 128),
}
LARGE = {
    "mesh_edges": partial(sums, 1_200_000, 200_000, 128, dtype=torch.bfloat16),
    "word_gradient": partial(sums, 131_072, 50_257, 768, skew=1),
    "wide_word_gradient": partial(sums, 8192, 128_256, 2048, skew=1, dtype=torch.bfloat16),
    "sorted_rows": partial(sums, 4 << 20, 200_000, 64, skew=0.8, is_sorted=True),
    "centroids": partial(sums, 4 << 20, 256, 32),
    "voxels": partial(sums, 3 << 20, 300_000, 16),
    "degrees": partial(sums, 8 << 20, 1 << 20, skew=0.7),
}
GRAPHS = {"citations": (170_000, 2_300_000, 128), "forum": (233_000, 23_000_000, 64)}


def jobs() -> Iterator[tuple[str, str, Callable[[], Calls]]]:
    """Each job's group and name, and what makes its calls."""
    yield from (("small", name, make) for name, make in SMALL.items())
    yield "changing", "molecules", partial(changing_sums, 4700, 2300, 128)
    yield "changing", "sampled_subgraph", partial(changing_sums, 250_000, 40_000, 100)
    yield from (("large", name, make) for name, make in LARGE.items())
    for name, make in {"molecules": SMALL["molecules"], **LARGE}.items():
        yield "deterministic", name, partial(make, deterministic=True)
    yield from (("graph", name, partial(messages, *sizes)) for name, sizes in GRAPHS.items())
    yield "graph", "edge_softmax", partial(softmax, 170_000, 2_300_000, 8)
    yield from (("prepared", name, partial(sorted_messages, *sizes)) for name, sizes in GRAPHS.items())
    for reduce in ("sum", "mean", "max"):
        yield "gradient", f"pool_{reduce}", partial(pool_and_gradient, reduce, 1 << 20, 50_000, 64)


def main() -> None:
    print(timing.machine())
    table = timing.Table()
    for group, name, make in jobs():
        if sys.argv[1:] and not {group, name} & set(sys.argv[1:]):
            continue
        torch.compiler.reset()
        calls = make()
        have, want = calls["inbounds"](), next(iter(calls.values()))()
        error = timing.relative_error(have, want)
        assert error <= _TOLERANCES[have.dtype], f"{name}: relative error {error:.1e}"
        table.add(group, name, {tool: timing.time_torch(call) for tool, call in calls.items()})
    table.summarize()


if __name__ == "__main__":
    main()
