"""Trains a small graph network in PyTorch, deterministically, with changing numbers of edges."""

import argparse
import os
import statistics
import time
from collections.abc import Callable

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # PyTorch's deterministic mode asks for it

import torch

import inbounds
from inbounds.runtime import cache

DEVICE, WIDTH = "cuda" if torch.cuda.is_available() else "cpu", 64
Sum = Callable[[torch.Tensor, torch.Tensor, int], torch.Tensor]


def with_index_add(data: torch.Tensor, ids: torch.Tensor, count: int) -> torch.Tensor:
    return data.new_zeros(count, WIDTH).index_add_(0, ids, data)


def graph(nodes: int, step: int) -> tuple[torch.Tensor, ...]:
    """Features of the edges, and their ends. A few nodes have most of the edges."""
    torch.manual_seed(step)
    edges = nodes * 20 + step * 37
    sources = torch.randint(nodes, (edges,), device=DEVICE)
    targets = (torch.rand(edges, device=DEVICE) ** 4 * nodes).long()
    return torch.randn(edges, WIDTH, device=DEVICE), sources, targets


def train(segment_sum: Sum, nodes: int, steps: int) -> tuple[list[torch.Tensor], list[torch.Tensor], float]:
    """The first step's gradients, the last weights, and the median seconds of a step."""
    torch.manual_seed(0)
    layers = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(2)).to(DEVICE)
    optimizer, first, seconds = torch.optim.SGD(layers.parameters(), 0.1), [], []
    for step in range(steps):
        features, sources, targets = graph(nodes, step)
        getattr(torch, DEVICE).synchronize()
        start = time.perf_counter()
        state = layers[0](segment_sum(features, targets, nodes)).tanh()
        state = layers[1](segment_sum(state[sources] * features, targets, nodes)).tanh()
        loss = (state - 0.5).square().mean()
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

train(inbounds.segment_sum, options.nodes, 1)
after_warm_up = compiled()
gradients, weights, ours = train(inbounds.segment_sum, options.nodes, options.steps)
_, again, _ = train(inbounds.segment_sum, options.nodes, options.steps)
expected, _, theirs = train(with_index_add, options.nodes, options.steps)

torch.testing.assert_close(gradients, expected, rtol=1e-3, atol=1e-5)
assert all(map(torch.equal, weights, again)) and compiled() == after_warm_up
print("The gradients match index_add_, two runs give identical weights, and nothing recompiled.")
print(
    f"A step on {DEVICE} takes {ours * 1e3:.2f} ms, and {theirs * 1e3:.2f} ms with deterministic index_add_."
)
