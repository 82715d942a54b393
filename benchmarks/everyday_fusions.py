"""Times seeded everyday JAX functions beside XLA on a GPU, and lists the worst.

They are norms, pools, scans, gathers and scatters, and their gradients, at random shapes and along random
axes. Every op runs on our own kernels. A result that differs from XLA's is not timed.
"""

from __future__ import annotations

import argparse
import math
import statistics
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import timing
import torch

import inbounds

_ELEMENTS = 1 << 25
_BATCH_MICROSECONDS = 3_000
_TOLERANCE = 0.02
_WORST_SHOWN = 10

Rng = np.random.Generator
Function = Callable[[Any, Any], Any]  # of an array, and of ids below the length of one of its axes
Kind = Callable[[Rng, tuple[int, ...], int], tuple[str, Function]]


def _pick(rng: Rng, choices: Mapping[str, Function]) -> tuple[str, Function]:
    name = str(rng.choice(list(choices)))
    return name, choices[name]


def _norm(rng: Rng, shape: tuple[int, ...], axis: int) -> tuple[str, Function]:
    others = tuple(each for each in range(len(shape)) if each != axis)
    return _pick(rng, {
        "layer norm": lambda x, _: jax.nn.standardize(x, axis),
        "batch norm": lambda x, _: (x - x.mean(others, keepdims=True)) / x.std(others, keepdims=True),
        "softmax": lambda x, _: jax.nn.softmax(x, axis) * shape[axis],  # or its gradient is rounding alone
        "rms norm": lambda x, _: x * jax.lax.rsqrt((x * x).mean(axis, keepdims=True) + 1e-5),
    })  # fmt: skip


def _pool(rng: Rng, shape: tuple[int, ...], axis: int) -> tuple[str, Function]:
    size, stride = int(rng.integers(2, 4)), int(rng.integers(1, 3))
    window, strides = ([n if each == axis else 1 for each in range(len(shape))] for n in (size, stride))
    return _pick(rng, {
        f"max pool {size}/{stride}":
            lambda x, _: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, strides, "SAME"),
        f"sum pool {size}/{stride}":
            lambda x, _: jax.lax.reduce_window(x, 0.0, jax.lax.add, window, strides, "SAME"),
    })  # fmt: skip


def _scan(rng: Rng, shape: tuple[int, ...], axis: int) -> tuple[str, Function]:
    return _pick(rng, {
        "cumsum": lambda x, _: x.cumsum(axis),
        "reverse cumsum": lambda x, _: jax.lax.cumsum(x, axis, reverse=True),
        "cummax": lambda x, _: jax.lax.cummax(jax.lax.stop_gradient(x), axis) * x,
    })  # fmt: skip


def _indexed(rng: Rng, shape: tuple[int, ...], axis: int) -> tuple[str, Function]:
    before, fewer = (slice(None),) * axis, int(rng.choice([1, 4, 16]))
    table = tuple(-(-extent // fewer) if each == axis else extent for each, extent in enumerate(shape))
    return _pick(rng, {
        "gather": lambda x, ids: x[*before, ids],
        f"scatter add 1/{fewer}": lambda x, ids: jnp.zeros(table).at[*before, ids // fewer].add(x),
    })  # fmt: skip


_KINDS: tuple[Kind, ...] = _norm, _pool, _scan, _indexed


class Case(NamedTuple):
    name: str
    shape: tuple[int, ...]
    axis: int
    function: Function


def random_case(seed: int, longer: int = 1) -> Case:
    """The axis that it works along is `longer` times as long."""
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(rng.integers(2, 5), 4.0))
    step = int(rng.choice([1, 8, 8]))
    shape = tuple(step * math.ceil(_ELEMENTS**share / step) for share in shares)
    axis = int(rng.integers(len(shape)))
    shape = (*shape[:axis], longer * shape[axis], *shape[axis + 1 :])
    name, function = _KINDS[seed % len(_KINDS)](rng, shape, axis)
    if rng.random() < 0.5:
        return Case(name, shape, axis, function)
    return Case(f"gradient of {name}", shape, axis, jax.grad(lambda x, ids: jnp.sin(function(x, ids)).sum()))


def compile_both(case: Case) -> tuple[Any, inbounds.Program]:
    shapes = (
        jax.ShapeDtypeStruct(case.shape, "float32"),
        jax.ShapeDtypeStruct((case.shape[case.axis],), "int32"),
    )
    lowered = jax.jit(case.function, keep_unused=True).lower(*shapes)
    return lowered.compile(), inbounds.compile(lowered.as_text(), "cuda")


def measure(case: Case, xla: Any, program: inbounds.Program) -> tuple[float, str]:
    """XLA's time over ours, and a row of the table."""
    length = case.shape[case.axis]
    tensors = torch.randn(case.shape, device="cuda"), torch.randint(length, (length,), device="cuda").int()
    arrays = [jax.dlpack.from_dlpack(tensor) for tensor in tensors]
    have, want = program(*tensors), torch.from_dlpack(xla(*arrays))
    if not (have - want).norm() <= _TOLERANCE * want.norm():
        raise SystemExit(f"wrong result: {case[:3]}")
    theirs = timing.time_jax(lambda: xla(*arrays), _BATCH_MICROSECONDS)
    ours = timing.time_torch(lambda: program(*tensors), _BATCH_MICROSECONDS)
    schedules = "+".join(fusion.schedule.split()[0] for fusion in program.plan.fusions)
    what = f"{case.name} of {list(case.shape)} along {case.axis}"
    return theirs / ours, f"{theirs:6.0f} {ours:8.0f} {theirs / ours:6.2f}x  {what}: {schedules}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first function")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--longer", type=int, default=1, help="a factor on the axis that each works along")
    args = parser.parse_args()
    cases = [random_case(seed, args.longer) for seed in range(args.seed, args.seed + args.count)]
    with ThreadPoolExecutor() as pool:
        compiled = list(pool.map(compile_both, cases))
    print(f"{timing.machine()}, microseconds\n   XLA inbounds speedup")
    rows = []
    for case, both in zip(cases, compiled, strict=True):
        rows.append(measure(case, *both))
        print(rows[-1][1], flush=True)
    print("\nThe worst:", *(row for _, row in sorted(rows)[:_WORST_SHOWN]), sep="\n")
    mean = statistics.geometric_mean(speedup for speedup, _ in rows)
    print(f"{mean:.2f}x XLA (geometric mean of {len(rows)}), worst {min(rows)[0]:.2f}x")


if __name__ == "__main__":
    main()
