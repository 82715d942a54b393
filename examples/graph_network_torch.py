"""Trains a small graph network in PyTorch, deterministically, on minibatches that all differ in size."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # PyTorch's deterministic mode asks for it

import torch

import inbounds
from inbounds.runtime import cache

DEVICE, WIDTH, WARM_UP_STEPS = "cuda" if torch.cuda.is_available() else "cpu", 64, 3
Tensor = torch.Tensor


class Batch(NamedTuple):
    features: Tensor  # of the nodes
    sources: Tensor  # of the edges
    targets: Tensor
    weights: Tensor
    graph_of_node: Tensor
    graphs: int


def minibatch(typical_nodes: int, step: int) -> Batch:
    """A few nodes have most of the edges."""
    torch.manual_seed(step)
    nodes, edges, graphs = (
        round(n * (1 + float(torch.rand(())) / 5)) for n in (typical_nodes, 20 * typical_nodes, 32)
    )
    with torch.device(DEVICE):
        targets, members = (torch.rand(edges) ** 4 * nodes).long(), torch.randint(graphs, (nodes,)).sort()[0]
        return Batch(
            torch.randn(nodes, WIDTH),
            torch.randint(nodes, (edges,)),
            targets,
            torch.rand(edges),
            members,
            graphs,
        )


def with_inbounds(layers: torch.nn.ModuleList, batch: Batch) -> Tensor:
    # Each end of the edges is sorted once, for both layers and their gradients.
    state = batch.features
    sources, targets = (inbounds.Segments(ids, len(state)) for ids in (batch.sources, batch.targets))
    for layer in layers:
        state = inbounds.aggregate(layer(state), sources, targets, weights=batch.weights).tanh()
    return inbounds.segment_sum(state, batch.graph_of_node, batch.graphs, indices_are_sorted=True)


def with_index_add(layers: torch.nn.ModuleList, batch: Batch) -> Tensor:
    state = batch.features
    for layer in layers:
        messages = layer(state)[batch.sources] * batch.weights[:, None]
        state = torch.zeros_like(state).index_add_(0, batch.targets, messages).tanh()
    return state.new_zeros(batch.graphs, WIDTH).index_add_(0, batch.graph_of_node, state)


def train(
    model: Callable[[torch.nn.ModuleList, Batch], Tensor], nodes: int, steps: int
) -> tuple[list[Tensor], list[Tensor], float]:
    """The first step's gradients, the last weights, and the median seconds of a step."""
    torch.manual_seed(0)
    layers = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(2)).to(DEVICE)
    optimizer, first, seconds = torch.optim.SGD(layers.parameters(), 0.1), [], []
    for step in range(steps):
        batch = minibatch(nodes, step)
        getattr(torch, DEVICE).synchronize()
        start = time.perf_counter()
        loss = (model(layers, batch) * batch.graphs / len(batch.features) - 0.5).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        seconds.append(time.perf_counter() - start)
        first = first or [each.grad.clone() for each in layers.parameters()]
    return first, list(layers.parameters()), statistics.median(seconds)


def compiled() -> set[str]:
    return {path.name for path in cache.folder().glob("*/*")}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nodes", type=int, default=50_000 if DEVICE == "cuda" else 1000)
parser.add_argument("--steps", type=int, default=20)
options = parser.parse_args()
torch.use_deterministic_algorithms(True)  # inbounds follows this

train(with_inbounds, options.nodes, WARM_UP_STEPS)
after_warm_up = compiled()
gradients, weights, ours = train(with_inbounds, options.nodes, options.steps)
_, again, _ = train(with_inbounds, options.nodes, options.steps)
expected, _, theirs = train(with_index_add, options.nodes, options.steps)

torch.testing.assert_close(gradients, expected, rtol=1e-3, atol=1e-4)
assert all(map(torch.equal, weights, again)) and compiled() == after_warm_up
print("The gradients match index_add_, two runs give identical weights, and nothing recompiled.")
print(
    f"A step on {DEVICE} takes {ours * 1e3:.2f} ms, and {theirs * 1e3:.2f} ms with deterministic index_add_."
)
