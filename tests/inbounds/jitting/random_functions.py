"""Seeded JAX functions that mix ops which we take with ops that XLA keeps, inside every kind of nesting.

A step maps a table of floats to another of its shape, given the ids. Steps are smooth and bounded, so two
compilers' roundings stay close, and every choice among values is made by the ids alone.
"""

import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def scatter_add(rng):
    mode = rng.choice(["drop", "clip"])
    return lambda x, ids: jnp.zeros_like(x).at[ids].add(jnp.sin(x)[ids[::-1] % len(x)], mode=mode) / 4


def scatter_in_place(rng):
    kind = rng.choice(["add", "subtract", "min", "max"])

    def step(x, ids):
        updates = jnp.cos(x[ids % len(x)] + jnp.arange(len(ids))[:, None] / 7)  # no two are equal
        return getattr(x.at[ids], kind)(updates) / 2

    return step


def overwrite(rng):
    return lambda x, ids: x.at[jnp.argsort(ids[: len(x)])[:3]].set(x[:3] * 2, unique_indices=True) + x


def scatter_columns(rng):
    return lambda x, ids: x.at[:, ids[:4] % x.shape[1]].add(x[:, :1] * x[:, 1:2])


def chained_scatters(rng):
    return lambda x, ids: x.at[ids[:5]].add(x[:5]).at[ids[5:9]].add(-x[1:5]) / 2


def gather(rng):
    return lambda x, ids: x + x.at[ids[: len(x)]].get(mode="fill", fill_value=0.5) / 2


def search(rng):
    return lambda x, ids: (
        x * jnp.cos(jnp.argmax(ids[: len(x), None] * jnp.arange(1024) % 1031, axis=1))[:, None]
    )


def running_sum(rng):
    reverse = rng.random() < 0.5

    def step(x, ids):
        long = jnp.tile(x.ravel(), 100) / 100  # or XLA would keep it
        return x + lax.cumsum(long, 0, reverse)[::100].reshape(x.shape) / 8

    return step


def softmax(rng):
    return lambda x, ids: jax.nn.softmax(x) - x


def norm(rng):
    return lambda x, ids: jax.nn.standardize(x, epsilon=0.5) * x[::-1]


def label_logit(rng):
    return lambda x, ids: x - jnp.take_along_axis(x, ids[: len(x), None] % x.shape[1], 1) / 2


def max_pool(rng):
    def step(x, ids):
        apart = x / 8 + (ids[0] + jnp.arange(len(x))[:, None]) % 2  # so that rounding picks no winner
        return lax.reduce_window(apart, -jnp.inf, lax.max, (2, 1), (1, 1), "SAME") - x

    return step


def sort(rng):
    return lambda x, ids: lax.sort([jnp.broadcast_to(ids[: len(x), None], x.shape), x], 0, True)[1]


def solve(rng):
    return lambda x, ids: jnp.linalg.solve(3 * jnp.eye(len(x)) + x @ x.T, x)


def fourier(rng):
    return lambda x, ids: jnp.fft.fft(x).real / 4


def noise(rng):
    seed = rng.randrange(100)
    return lambda x, ids: x * jax.random.uniform(jax.random.fold_in(jax.random.key(seed), ids[0]), x.shape)


LEAVES = [
    *(scatter_add, scatter_add, scatter_in_place, scatter_in_place, overwrite, scatter_columns),
    *(chained_scatters, gather, search, running_sum, softmax, sort, solve, fourier, noise),
    *(norm, label_logit, max_pool),
]


def in_scan(inner, other):
    def step(x, ids):
        last, each = lax.scan(lambda x, k: (y := inner(x, ids + k), y.mean()), x, jnp.arange(2))
        return last + each.sum()

    return step


def in_cond(inner, other):
    return lambda x, ids: lax.cond(ids[1] % 2 == 0, inner, other, x, ids)


def in_while(inner, other):
    def step(x, ids):
        def body(state):
            return state[0] + 1, inner(state[1], ids)

        return lax.while_loop(lambda state: state[0] < ids[2] % 3, body, (0, x))[1]

    return step


def in_custom_vjp(inner, other):
    """Its gradient is no derivative at all, so a compiler that ignored the rule would be found out."""
    step = jax.custom_vjp(inner)
    step.defvjp(lambda x, ids: (inner(x, ids), ids), lambda ids, cotangent: (other(cotangent, ids), None))
    return step


def in_remat(inner, other):
    return jax.checkpoint(inner)


def in_jit(inner, other):
    return jax.jit(inner)


def side_by_side(inner, other):
    return lambda x, ids: inner(x, ids) * other(x, ids)


# JAX has no reverse mode for `while`, and no forward mode for `custom_vjp`.
NESTINGS = {
    "reverse": [in_scan, in_cond, in_remat, in_jit, side_by_side, in_custom_vjp],
    "forward": [in_scan, in_cond, in_remat, in_jit, side_by_side, in_while, in_while],
}


def random_function(seed, mode):
    """A function of a table and ids, and such arguments. Some ids lie outside the table."""
    rng = random.Random(seed)

    def sequence(depth, length):
        steps = [
            rng.choice(NESTINGS[mode])(sequence(depth - 1, 2), sequence(0, 1))
            if depth and rng.random() < 0.6
            else rng.choice(LEAVES)(rng)
            for _ in range(length)
        ]

        def run(x, ids):
            for step in steps:
                x = jnp.tanh(step(x, ids))
            return x

        return run

    rows, data = rng.randint(6, 12), np.random.default_rng(rng.getrandbits(32))
    table = data.standard_normal((rows, rng.randint(2, 9)), np.float32)
    return sequence(2, 2), table, data.integers(-2, rows + 2, rng.randint(12, 40), np.int32)


def derivative(function, mode):
    """The function's value and its derivative."""
    if mode == "forward":
        return lambda x, ids: jax.jvp(lambda x: function(x, ids), (x,), (jnp.cos(x),))
    return jax.value_and_grad(lambda x, ids: jnp.sin(function(x, ids)).sum())
