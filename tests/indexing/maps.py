"""Seeded map text. With `wide`, some ranges reach or straddle 2^63; otherwise they can be enumerated."""

import math

from inbounds import IndexingMap, MapError

DIVISORS = (2, 2, 3, 4, 4, 5, 6, 8, 12, 16, -2, -3, -7)
FACTORS = (-4, -3, -2, -1, -1, 1, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 12)
SIZE_DIVISORS = (
    "n",
    "n",
    "m",
    "(m * n)",
    "(2 * n)",
    "(n + 1)",
    "((n + 1) * (m + 1))",
    "(-n)",
    "(n * n)",
    "2",
    "3",
)
WIDE = (
    (0, 2**63 - 1),
    (-(2**63), 2**63 - 1),
    (2**63 - 9, 2**63 + 9),
    (-(2**63) - 3, -(2**63) + 40),
    (-(2**63), -1),
)


def expression(rng, names, depth, divisors=DIVISORS, factors=FACTORS):
    if depth <= 0:
        return rng.choice(names)
    x, y = (expression(rng, names, depth - less, divisors, factors) for less in (1, rng.randint(1, 3)))
    n, m, k, c = rng.choice(divisors), rng.choice(divisors), rng.choice(factors), rng.randint(-9, 9)
    extremum = rng.choice(("min", "max"))
    return rng.choice(
        3 * [f"({x} / {n})", f"({x} mod {n})", f"({x} * {k} + {y})"]
        + [
            f"({x} * {k} + {c})",
            f"({x} * {n} + {y} mod {n})",
            f"{extremum}({x}, {y})",
            f"{extremum}({x}, {c})",
        ]
        + [
            rng.choice(
                [
                    f"({x} - {x} mod {n})",
                    f"({x} - {x} / {n} * {n})",
                    f"({x} / {n} * {n} + {x} mod {n})",
                    f"({x} / {n} mod {m} * {n} + {x} mod {n})",
                    f"({x} mod ({n} * {m}) - {x} mod {n})",
                    f"({x} mod ({n} * {m}) / {n})",
                    f"({x} / {n} * {n})",
                    f"{extremum}({extremum}({x}, {c}) + {k}, {y})",
                ]
            )
        ]
        * 2
    )


def _range(rng, wide):
    if wide and rng.random() < 0.6:
        return rng.choice(WIDE)
    low = rng.choice((0, 0, 0, -7, -12, 3))
    return low, low + rng.choice((0, 1, 1, 2, 3, 3, 5, 7, 11, 15, 23))


def _guard(rng, subject):
    n, low = rng.choice((2, 3, 4, 6)), rng.randint(-6, 3)
    if rng.random() < 0.35:
        return f"{subject} mod {n} in [{low % n}, {low % n}]"
    return f"{subject} in [{low}, {low + rng.choice((0, 3, 7, 15, 30))}]"


def _text(names, results, conditions):
    return f"({', '.join(names)}) -> ({', '.join(results)}), domain: {', '.join(conditions)}"


def _box(ranges):
    return [f"{name} in [{low}, {high}]" for name, (low, high) in ranges.items()]


def nested(rng, wide=False):
    ranges = {f"d{k}": _range(rng, wide) for k in range(rng.randint(1, 3))}
    names = list(ranges)
    results = [expression(rng, names, rng.randint(1, 3 if wide else 4)) for _ in range(rng.randint(1, 2))]
    return _text(names, results, _box(ranges))


def guarded(rng, wide=False):
    """The results are built on what the guards speak of."""
    ranges = {f"d{k}": _range(rng, wide) for k in range(rng.randint(1, 3))}
    names = list(ranges)
    subjects = [expression(rng, names, rng.randint(0, 2)) for _ in range(rng.randint(1, 2))]
    guards = [_guard(rng, rng.choice(subjects)) for _ in range(rng.randint(1, 3))]
    results = [expression(rng, names + 2 * subjects, rng.randint(0, 2)) for _ in range(2)]
    return _text(names, results, _box(ranges) + guards)


def digits(rng, wide=False):
    """Reshapes, transposes, reversals and shifts, one after another."""
    factors = [rng.choice((2, 2, 3, 4, 5)) for _ in range(4)]
    if wide:
        factors.append(2**63 // math.prod(factors))

    def some_shape():
        rng.shuffle(factors)
        cuts = sorted(rng.sample(range(1, len(factors)), rng.randint(0, 2)))
        return [math.prod(factors[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)]

    axes = [(f"d{k}", size) for k, size in enumerate(some_shape())]
    ranges = {name: (0, size - 1) for name, size in axes}
    for _ in range(rng.randint(1, 2 if wide else 3)):
        flat = "0"
        for at, size in rng.sample(axes, len(axes)):
            flat = f"({flat} * {size} + {at if rng.random() < 0.8 else f'({size - 1} - {at})'})"
        flat = flat if rng.random() < 0.8 else f"({flat} + {rng.randint(-9, 9)})"
        shape = some_shape()
        axes = [(f"({flat} / {math.prod(shape[k + 1 :])} mod {size})", size) for k, size in enumerate(shape)]
    low = rng.randint(0, 3) * rng.choice(factors)
    guards = [f"{flat} in [{low}, {low + rng.randint(1, 4) * rng.choice(factors) - 1}]"] * (
        rng.random() < 0.3
    )
    return _text(list(ranges), [at for at, _ in axes], _box(ranges) + guards)


def sized(rng, wide=False):
    """Ranges, strides and divisors over the sizes m and n. Sizes are wide by themselves."""
    ends = ("n - 1", "n - 1", "m - 1", "m * n - 1", "n", "m", "2 * n - 1", "n - 2", "3")
    ranges = {name: (rng.choice((0, 0, 0, 0, 1, -2, "-n")), rng.choice(ends)) for name in ("i", "j")}
    if rng.random() < 0.15:
        ranges["j"] = (0, "i")
    names, divisors = ["i", "j"], (*SIZE_DIVISORS, "(j + 5)", "(max(j, 0) + 1)")
    strided = [f"(i * {rng.choice(SIZE_DIVISORS)} + j)", f"(i * ({ranges['j'][1]} + 1) + j)"]
    leaves, factors = [*names, *strided, *strided, "n"], (*SIZE_DIVISORS, "-1", "1")
    results = [expression(rng, leaves, rng.randint(1, 2), divisors, factors) for _ in range(2)]
    guards = [
        f"{expression(rng, leaves, rng.randint(0, 1), divisors, factors)}"
        f" in [{rng.randint(0, 1)}, {rng.choice(ends)}]"
        for _ in range(rng.choice((0, 0, 1, 2)))
    ]
    bounded = [
        f"{size} in [{rng.randint(1, 2)}, {2**40 if wide else 4}]" for size in "mn" if rng.random() < 0.3
    ]
    return _text(names, results, _box(ranges) + bounded + guards)


FAMILIES = (nested, guarded, digits, sized)


def parsed(text):
    """None for the few that divide by what may be zero. Any other refusal is a failure."""
    try:
        return IndexingMap.parse(text)
    except MapError as error:
        if not error.message.startswith("division by"):
            raise
    return None
