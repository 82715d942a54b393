"""Trains a small graph network under `jax.jit`, deterministically, with changing numbers of edges.

JAX compiles for each shape, so the edges are padded to one length with an id that is dropped.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

os.environ.setdefault("XLA_FLAGS", "--xla_gpu_deterministic_ops=true")  # for the rest of the step

import jax
import jax.numpy as jnp
import numpy as np

import inbounds

WIDTH = 64
Sum = Callable[[jax.Array, jax.Array, int], jax.Array]
ours: Sum = partial(inbounds.segment_sum, deterministic=True)


def graph(nodes: int, step: int) -> tuple[jax.Array, ...]:
    """Features of the edges, and their ends. A few nodes have most of the edges."""
    room, keys = nodes * 20, jax.random.split(jax.random.key(step), 3)
    is_edge = jnp.arange(room) < room - 37 * step
    targets = (jax.random.uniform(keys[0], [room]) ** 4 * nodes).astype(int)
    sources = jax.random.randint(keys[1], [room], 0, nodes)
    return jax.random.normal(keys[2], (room, WIDTH)), sources, jnp.where(is_edge, targets, -1)


def loss(
    weights: jax.Array, segment_sum: Sum, nodes: int, features: Any, sources: Any, targets: Any
) -> jax.Array:
    sent = segment_sum(features, sources, nodes) @ weights[0]
    received = segment_sum(jnp.tanh(features @ weights[1]), targets, nodes)
    return jnp.square(jnp.tanh(sent + received / 20) - 0.5).mean()


gradient = jax.jit(jax.grad(loss), static_argnums=(1, 2))


def timed(call: Callable[[], Any], calls: int = 1) -> float:
    start = time.perf_counter()
    jax.block_until_ready([call() for _ in range(calls)])
    return (time.perf_counter() - start) / calls


def train(segment_sum: Sum, nodes: int, steps: int) -> tuple[jax.Array, jax.Array, float]:
    """The first step's gradient, the last weights, and the median seconds of a step."""
    weights, gradients, seconds = jax.random.normal(jax.random.key(0), (2, WIDTH, WIDTH)) / 30, [], []
    for step in range(steps):
        call = partial(gradient, weights, segment_sum, nodes, *jax.block_until_ready(graph(nodes, step)))
        gradients.append(call().block_until_ready())
        seconds.append(timed(call))
        weights -= 0.1 * gradients[-1]
    return gradients[0], weights, statistics.median(seconds)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--nodes", type=int, default=50_000 if jax.default_backend() == "gpu" else 1000)
parser.add_argument("--steps", type=int, default=10)
options = parser.parse_args()

first, weights, seconds = train(ours, options.nodes, options.steps)
assert np.array_equal(weights, train(ours, options.nodes, options.steps)[1]) and gradient._cache_size() == 1
expected, _, theirs = train(jax.ops.segment_sum, options.nodes, 3)
np.testing.assert_allclose(first, expected, rtol=1e-2, atol=1e-5)
print("The gradients match jax.ops.segment_sum, two runs give identical weights, and nothing recompiled.")
print(f"A step takes {seconds * 1e3:.2f} ms, and {theirs * 1e3:.2f} ms with deterministic XLA.")

features, _, targets = graph(options.nodes, 0)
for place, function in (("outside", ours), ("inside", jax.jit(ours, static_argnums=2))):
    median = statistics.median(
        timed(partial(function, features, targets, options.nodes), 20) for _ in range(7)
    )
    print(f"segment_sum takes {median * 1e6:.0f} microseconds {place} jax.jit.")
