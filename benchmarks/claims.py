"""Seeded claims about maps: launches, tiles, layouts and random expressions, right and subtly wrong."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from typing import NamedTuple


class Claim(NamedTuple):
    kind: str
    map: str
    shape: str


def _launch(rng: random.Random, m: str, n: str) -> tuple[str, str]:
    threads, lanes = rng.choice((64, 256)), rng.choice((1, 4))
    index = f"(b * {threads} + t) * {lanes} + v"
    blocks = f"({n}) {rng.choice(('ceildiv', 'ceildiv', '/'))} {threads * lanes}"
    box = f"b in [0, {blocks} - 1], t in [0, {threads - 1}], v in [0, {lanes - 1}]"
    return f"(b, t)[v] -> ({index}), domain: {box}, {index} in [0, {n} - {rng.choice((1, 1, 0))}]", n


def _tiles(rng: random.Random, m: str, n: str) -> tuple[str, str]:
    row, column = "y * 32 + t / 32 + 8 * k", "x * 32 + t mod 32"
    box = f"y in [0, {m} ceildiv 32 - 1], x in [0, {n} ceildiv 32 - 1], t in [0, 255], k in [0, 3]"
    guards = [f"{row} in [0, {m} - 1]", f"{column} in [0, {n} - 1]"][: rng.choice((1, 2, 2))]
    return f"(y, x, t)[k] -> (({row}) * {n} + {column}), domain: {', '.join([box, *guards])}", f"{m} * {n}"


def _rows(rng: random.Random, m: str, n: str) -> tuple[str, str]:
    return (
        f"(i, j) -> (i * {rng.choice((n, n, m))} + j), domain: i in [0, {m} - 1], j in [0, {n} - 1]",
        f"{m} * {n}",
    )


def _layout(rng: random.Random, m: str, n: str) -> tuple[str, str]:
    """Reshapes and transposes of a flat index, one after another."""
    factors = [int(m), int(n), *rng.choices((2, 3, 4, 5), k=2)]
    index, size = "i", math.prod(factors)
    for _ in range(rng.randint(2, 3)):
        rng.shuffle(factors)
        minor = math.prod(factors[: rng.randint(1, 3)])
        index = f"({index} mod {minor} * {size // minor - (rng.random() < 0.1)} + {index} / {minor})"
    return f"(i) -> ({index}), domain: i in [0, {size - 1}]", str(size)


def _random(rng: random.Random, m: str, n: str) -> tuple[str, str]:
    def expression(depth: int) -> str:
        if not depth:
            return rng.choice("ij")
        x, k = expression(depth - 1), rng.choice((2, 3, 4, 7, 16))
        return rng.choice((f"({x} / {k})", f"({x} mod {k * 5})", f"({x} * {k} + {expression(depth - 1)})"))

    box = f"i in [0, {m} - 1], j in [0, {n} - 1]"
    return f"(i, j) -> ({expression(3)}, {expression(2)}), domain: {box}", f"{m}, {n}"


def claims(seed: int = 0, repeats: int = 4) -> Iterator[tuple[str, Claim]]:
    """Each with its scale: "small", "real" for real tensors' sizes, or "sizes" for all sizes."""
    rng = random.Random(seed)
    for scale, (low, high) in {"small": (5, 40), "real": (3000, 60_000), "sizes": (0, 0)}.items():
        families = (_launch, _tiles, _rows) + (_layout, _random) * (scale != "sizes")
        for family in families * repeats:
            text, shape = family(rng, *(str(rng.randint(low, high)) if high else name for name in "mn"))
            yield from (
                (scale, Claim(kind, text, shape)) for kind in ("bounds", "races", "coverage", "overflow")
            )
