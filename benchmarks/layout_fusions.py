"""Seeded random chains of the ops that only move elements, on arrays of odd sizes."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

Shape = tuple[int, ...]
DTYPES = ("uint8", "float16", "float32", "float64")


class Step(NamedTuple):
    text: str
    apply: Callable[..., Any]
    others: tuple[Shape, ...] = ()  # the further inputs that it takes


@dataclass(frozen=True)
class Fusion:
    dtype: str
    shape: Shape
    steps: tuple[Step, ...]

    @property
    def shapes(self) -> list[Shape]:
        return [self.shape, *(shape for step in self.steps for shape in step.others)]

    def __call__(self, x: Any, *others: Any) -> Any:
        remaining = iter(others)
        for step in self.steps:
            x = step.apply(x, *(next(remaining) for _ in step.others))
        return x

    def __str__(self) -> str:
        return " ".join([f"{self.dtype}{list(self.shape)}", *(step.text for step in self.steps)]).replace(
            ", ", ","
        )


def random_fusion(seed: int, input_bytes: int = 128 << 20) -> Fusion:
    """One to four ops on an array of rank 2 to 6. Half of the ops drawn are transposes."""
    rng = random.Random(seed)
    dtype = rng.choice(DTYPES)
    first = shape = _shape(rng, rng.randint(2, 6), input_bytes // jnp.dtype(dtype).itemsize)
    steps = []
    ops = rng.choices(
        (_transpose, *_OTHER_OPS), (len(_OTHER_OPS), *[1] * len(_OTHER_OPS)), k=rng.randint(1, 4)
    )
    for make, _ in itertools.groupby(ops):  # two transposes in a row are only one
        steps.append(make(rng, shape))
        arrays = (jax.ShapeDtypeStruct(each, "uint8") for each in (shape, *steps[-1].others))
        shape = jax.eval_shape(steps[-1].apply, *arrays).shape
    return Fusion(dtype, first, tuple(steps))


def _shape(rng: random.Random, rank: int, elements: int) -> Shape:
    """Three sizes in four are odd. They range from 2 to most of the array."""
    weights = [rng.uniform(0.15, 1) for _ in range(rank)]
    sizes: list[int] = []
    for axis in range(rank):
        size = max(2, round((elements / math.prod(sizes)) ** (weights[axis] / sum(weights[axis:]))))
        sizes.append(size | 1 if rng.random() < 0.75 else size + size % 2)
    return tuple(sizes)


def _transpose(rng: random.Random, shape: Shape) -> Step:
    order = list(range(len(shape)))
    while order == sorted(order):
        rng.shuffle(order)
    return Step(f"transpose{order}", lambda x: x.transpose(order))


def _reverse(rng: random.Random, shape: Shape) -> Step:
    axes = sorted(rng.sample(range(len(shape)), rng.randint(1, 2)))
    return Step(f"reverse{axes}", lambda x: jnp.flip(x, axes))


def _slice(rng: random.Random, shape: Shape) -> Step:
    axis = rng.randrange(len(shape))
    start, cut = (rng.randint(0, shape[axis] // 4) for _ in range(2))
    stop, stride = shape[axis] - cut, 1 if start + cut and rng.random() < 0.7 else 2
    return Step(
        f"slice({axis},{start}:{stop}:{stride})", lambda x: jax.lax.slice_in_dim(x, start, stop, stride, axis)
    )


def _pad(rng: random.Random, shape: Shape) -> Step:
    axes = rng.sample(range(len(shape)), rng.randint(1, 2))
    edges = [(rng.randint(0, 3), rng.randint(1, 3)) if axis in axes else (0, 0) for axis in range(len(shape))]
    return Step("pad(" + "x".join(f"{low}_{high}" for low, high in edges) + ")", lambda x: jnp.pad(x, edges))


def _roll(rng: random.Random, shape: Shape) -> Step:
    axis = rng.randrange(len(shape))
    shift = rng.randint(1, max(1, shape[axis] - 1))
    return Step(f"roll({axis},{shift})", lambda x: jnp.roll(x, shift, axis))


def _concatenate(rng: random.Random, shape: Shape) -> Step:
    axis = rng.randrange(len(shape))
    other = (*shape[:axis], rng.randint(1, shape[axis]), *shape[axis + 1 :])
    return Step(f"concatenate({axis},{other[axis]})", lambda x, y: jnp.concatenate([x, y], axis), (other,))


def _regroup(rng: random.Random, shape: Shape) -> Step:
    """Exchanges two neighbouring sizes by a reshape, and the two axes by a transpose."""
    axis = rng.randrange(len(shape) - 1)
    sizes = (*shape[:axis], shape[axis + 1], shape[axis], *shape[axis + 2 :])
    return Step(f"regroup({axis})", lambda x: x.reshape(sizes).swapaxes(axis, axis + 1))


def _add_broadcast(rng: random.Random, shape: Shape) -> Step:
    axis = rng.randrange(len(shape))
    other = tuple(size if each == axis else 1 for each, size in enumerate(shape))
    return Step(f"add_along({axis})", jnp.add, (other,))


_OTHER_OPS = (_reverse, _slice, _pad, _roll, _concatenate, _regroup, _add_broadcast)
