"""Times composing and simplifying chains of random reshapes and transposes, beside sympy and isl."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise

import sympy
from peers import LIMIT_SECONDS, timed

from inbounds import IndexingMap
from inbounds.indexing import delinearize, linearize

CHAINS = 21
Step = tuple[
    list[int], list[int], list[int]
]  # a shape, what it is reshaped to, and the order of that one's axes


def chain(seed: int, length: int) -> list[Step]:
    """Over about 10^8 elements."""
    rng = random.Random(seed)
    primes = rng.choices([2, 3, 4, 5, 7, 8, 11], [3, 1, 1, 1, 1, 1, 1], k=13)

    def some_shape() -> list[int]:
        rng.shuffle(primes)
        cuts = sorted(rng.sample(range(1, len(primes)), rng.randint(1, 3)))
        return [math.prod(primes[start:stop]) for start, stop in pairwise([0, *cuts, len(primes)])]

    steps, shape = [], some_shape()
    for _ in range(length):
        target = some_shape()
        order = rng.sample(range(len(target)), len(target))
        steps.append((shape, target, order))
        shape = [target[axis] for axis in order]
    return steps


def as_maps(steps: Sequence[Step]) -> list[IndexingMap]:
    def reshape(source: list[int], target: list[int]) -> IndexingMap:
        return IndexingMap.from_function(lambda *at: delinearize(linearize(at, source), target), source)

    def transpose(source: list[int], order: list[int]) -> IndexingMap:
        return IndexingMap.from_function(lambda *at: [at[axis] for axis in order], source)

    return [
        each
        for source, target, order in steps
        for each in (reshape(source, target), transpose(target, order))
    ]


def with_inbounds(steps: Sequence[Step]) -> Callable[[], object]:
    maps = as_maps(steps)
    return lambda: bool(reduce(IndexingMap.then, maps).simplify())


def with_isl(steps: Sequence[Step]) -> Callable[[], object]:
    """isl's counterpart of a simplified map is an expression for each result."""
    maps = [each.to_isl() for each in as_maps(steps)]
    return lambda: bool(reduce(lambda a, b: a.apply_range(b), maps).coalesce().as_pw_multi_aff())


def with_sympy(steps: Sequence[Step]) -> Callable[[], object]:
    def call() -> object:
        point = sympy.symbols(f"d:{len(steps[0][0])}", integer=True, nonnegative=True)
        for source, target, order in steps:
            flat = sum(at * math.prod(source[axis + 1 :]) for axis, at in enumerate(point))
            point = [flat // math.prod(target[axis + 1 :]) % target[axis] for axis in order]
        return bool([sympy.simplify(at) for at in point])

    return call


def main() -> None:
    tools = {"inbounds": with_inbounds, "isl": with_isl, "`sympy.simplify`": with_sympy}
    for prepare in tools.values():
        prepare(chain(-1, 1))()
    print(f"Median milliseconds of {CHAINS} chains, and how many were stopped at {LIMIT_SECONDS:g} s.\n")
    print("| Steps |", " | ".join(tools), "|\n|--:|--:|--:|--:|")
    for length in (4, 8):
        cells = []
        for name, prepare in tools.items():
            warm_up = prepare(chain(-2, 8 if name == "inbounds" else 1))
            runs = [timed(partial(prepare, chain(seed, length)), warm_up) for seed in range(CHAINS)]
            stopped = sum(answer is None for _, answer in runs)
            cells.append(
                f"{statistics.median(seconds for seconds, _ in runs) * 1e3:,.1f}"
                + f" ({stopped})" * bool(stopped)
            )
        print(f"| {length} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
