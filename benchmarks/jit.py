"""Times JAX functions under `inbounds.jit`, beside `jax.jit`, on a GPU. Both may use TF32.

usage: python benchmarks/jit.py [NAME ...]
There is a case for each kind of op that `inbounds.jit` takes, and two that mix those with XLA's.
"""

from __future__ import annotations

import sys
from functools import partial
from typing import Any

import numpy as np
from timing import Table, jax, machine, time_jax

import inbounds

jnp = jax.numpy
rng = np.random.default_rng(0)
_TOLERANCE = 0.02  # of the result's norm, which covers bf16


def normal(*shape: int, dtype: str = "float32") -> Any:
    return jnp.asarray(rng.standard_normal(shape, np.float32), dtype)


def integers(limit: int, *shape: int, dtype: str = "int32") -> Any:
    return jnp.asarray(rng.integers(0, limit, shape), dtype)


def norm_loss(x: Any, scale: Any, cotangent: Any) -> Any:
    return (jax.nn.standardize(x) * scale * cotangent).sum()


def pool_loss(images: Any) -> Any:
    return jax.lax.reduce_window(images, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME").sum()


def quantized_product(x: Any, weights: Any, scales: Any) -> Any:
    return x @ (weights.astype(x.dtype) * scales).reshape(x.shape[1], -1)


def message_passing_loss(weights: Any, x: Any, source: Any, target: Any) -> Any:
    def layer(x: Any, matrix: Any) -> tuple[Any, None]:
        return jnp.tanh(jax.ops.segment_sum(x[source], target, len(x)) @ matrix / 32), None

    return jax.lax.scan(layer, x, weights)[0].mean()


def commonest(values: Any) -> Any:
    return jax.lax.top_k(jnp.bincount((values * 16 + 128).astype("int32"), length=256), 8)[0]


CASES = {
    "cumsum_columns": lambda: (partial(jnp.cumsum, axis=0), normal(8192, 2048)),
    "row_argmax": lambda: (partial(jnp.argmax, axis=1), normal(2048, 50257)),
    "short_softmax": lambda: (jax.nn.softmax, normal(1 << 20, 16)),
    "norm_gradient": lambda: (
        jax.grad(norm_loss, (0, 1)),
        normal(16384, 2048),
        normal(2048),
        normal(16384, 2048),
    ),
    "pool_gradient": lambda: (jax.grad(pool_loss), normal(32, 112, 112, 64)),
    "quantized_product": lambda: (
        quantized_product,
        normal(16, 4096, dtype="bfloat16"),
        integers(8, 32, 128, 8192, dtype="int8"),
        normal(32, 1, 8192, dtype="bfloat16"),
    ),
    "message_passing": lambda: (
        jax.grad(message_passing_loss),
        normal(3, 64, 64, dtype="bfloat16"),
        normal(100_000, 64, dtype="bfloat16"),
        *(integers(100_000, 1_000_000) for _ in range(2)),
    ),
    "commonest_values": lambda: (commonest, normal(1 << 24)),
}


def main() -> None:
    jax.config.update("jax_default_matmul_precision", "tensorfloat32")
    print(machine())
    table = Table()
    for name in sys.argv[1:] or CASES:
        function, *arrays = CASES[name]()
        calls = {
            "xla": partial(jax.jit(function), *arrays),
            "inbounds": partial(inbounds.jit(function), *arrays),
        }
        for want, have in zip(*(jax.tree.leaves(call()) for call in calls.values()), strict=True):
            error, size = (jnp.linalg.norm(each.astype("float32")) for each in (have - want, want))
            assert error <= _TOLERANCE * size, f"{name} differs from XLA's result by {error / size:.1e}"
        table.add("jit", name, {tool: time_jax(call) for tool, call in calls.items()})
    table.summarize()


if __name__ == "__main__":
    main()
