"""Claims for all sizes, with their witnesses and fixes, against enumeration at small sizes."""

import ast
import itertools
import random
import re

import numpy as np
import pytest

import inbounds
from tests.indexing import oracle
from tests.seeds import IS_THOROUGH, seeds

SMALL = list(itertools.product(range(1, 7), repeat=2))


def tiled(rng):
    """A tiled copy of M by N elements and its shape: right, or wrong in a detail or two."""

    def mostly(usual, *others):
        return usual if rng.random() < 0.87 else rng.choice(others)

    lanes, turns = rng.choice((2, 3)), rng.choice((1, 2))
    row = f"y * {mostly(2 * turns, 1, 3)} + k * {mostly(2, 1)} + t / {mostly(lanes, 2, 4)}"
    column = f"x * {lanes} + {mostly(f't mod {lanes}', 't mod 2', 't mod 4', f't / {lanes} mod 2', 'k')}"
    lines = [
        f"y in [0, (M - {mostly(1, 2)}) / {2 * turns}]",
        f"x in [{mostly(0, 1, -1)}, (N - {mostly(1, lanes)}) / {lanes}]",
        f"t in [{mostly(0, 1)}, {mostly(2 * lanes - 1, 2, 4, 11)}]",
        f"k in [0, {turns - 1}]",
        mostly(f"{row} in [0, M - {mostly(1, 0, 2)}]", "k in [0, 1]"),
        mostly(f"{column} in [{mostly(0, 1)}, N - {mostly(1, 0, 2)}]", "k in [0, 1]", "t mod 2 in [0, 0]"),
        *mostly([], ["N - M in [-1, 9]"], ["x + y in [0, 2]"]),
    ]
    results, shape = rng.choice(
        [
            (f"({row}) * {mostly('N', 'M', '(N + 1)', '(N - 2)')} + {column}", "M * N"),
            (f"({column}) * {mostly('M', 'N')} + {row}", "M * N"),
            (f"{row}, {column}", "M, N"),
        ]
    )
    return f"(y, x, t)[k] -> ({results}), domain: {', '.join(lines)}", shape


def at_sizes(text, M, N):
    return re.sub(r"\bN\b", str(N), re.sub(r"\bM\b", str(M), text))


def overflows(text):
    given, points = oracle.read(text), oracle.grid(text, margin=0)
    inside, _ = oracle.evaluate(text, points)
    for result in given.results:
        for node in ast.walk(ast.parse(oracle.python(result))):
            if isinstance(node, ast.BinOp):
                values = np.broadcast_to(eval(ast.unparse(node), {}, points), inside.shape)[inside]
                if ((values < -(2**31)) | (values >= 2**31)).any():
                    return True
    return False


def holds(kind, text, shape, M, N):
    if kind == "coverage" and "N - M in" in text and not -1 <= N - M <= 9:
        return True  # a guard on the sizes alone is an assumption
    text = at_sizes(text, M, N)
    if kind == "overflow":
        return not overflows(text)
    pairs = oracle.relation(text)
    results = {result for _, result in pairs}
    elements = set(itertools.product(*[range(eval(extent)) for extent in at_sizes(shape, M, N).split(",")]))
    truths = {
        "bounds": results <= elements,
        "races": len(results) == len(pairs),
        "coverage": elements <= results,
    }
    return truths[kind]


def mended(text, description):
    """The map under a fix, and the small sizes that the fix allows."""
    guards = re.findall(r"`(.*?)`", description) if description.startswith("add") else []
    conditions = [f"{name} % {k} == 0" for name, k in re.findall(r"(\w) is a multiple of (\d+)", description)]
    conditions += [
        f"{name} <= {cap}" for name, cap in re.findall(r"(?<!`)\b([MN]) in \[\d+, (\d+)\]", description)
    ]
    conditions += re.findall(r"require (.* [<>]= \w+)", description)
    assert guards or conditions, description
    allowed = [(M, N) for M, N in SMALL if all(eval(each, {"M": M, "N": N}) for each in conditions)]
    return ", ".join([text, *guards]), allowed


def check(kind, text, shape):
    (claim,) = inbounds.prove(text, shape, check=kind, timeout=600).claims
    is_true = all(holds(kind, text, shape, M, N) for M, N in SMALL)
    assert claim.verdict != "unknown" or (is_true and IS_THOROUGH), claim.reason
    if claim.verdict == "proved":
        assert is_true
    if claim.verdict != "refuted" or max(M := claim.witness["M"], N := claim.witness["N"]) > 40:
        return
    assert not holds(kind, text, shape, M, N)
    if claim.minimal:
        lower = [*[(m, N) for m in range(1, M)], *[(M, n) for n in range(1, N)]]
        assert all(holds(kind, text, shape, *sizes) for sizes in lower)
    for fix in claim.fixes:
        if fix.kind != "widen":
            guarded, allowed = mended(text, fix.description)
            assert all(holds(kind, guarded, shape, *sizes) for sizes in allowed), fix


@pytest.mark.parametrize("seed", seeds(16, 1000))
def test_tiles_for_all_sizes(seed):
    text, shape = tiled(random.Random(seed))
    for kind in ("bounds", "races", "coverage"):
        check(kind, text, shape)


@pytest.mark.parametrize("seed", seeds(10, 500))
def test_overflow_for_all_sizes(seed):
    """The strides are so long that small sizes overflow, sometimes only in a part of the sum."""
    rng = random.Random(seed)
    text, _ = tiled(rng)
    index = oracle.read(text).results[0].replace("%", "mod")
    scaled = (
        f"({index}) * {2**31 // rng.randint(3, 30)} {rng.choice('+-')} {rng.choice('xyt')} * {2**31 // 9}"
    )
    check("overflow", re.sub(r"-> .*, domain", f"-> ({scaled}), domain", text), "M * N")


@pytest.mark.parametrize("seed", seeds(40, 3000))
def test_coverage_of_tiles_at_given_sizes(seed):
    rng = random.Random(seed)
    (text, shape), sizes = tiled(rng), (rng.randint(1, 12), rng.randint(1, 12))
    text = text.split(", N - M")[0]
    report = inbounds.prove(at_sizes(text, *sizes), at_sizes(shape, *sizes), check="coverage")
    assert report.verdict == ("proved" if holds("coverage", text, shape, *sizes) else "refuted")


@pytest.mark.parametrize(
    ("text", "least"),
    [
        ("(i, s) -> (i * 4 + s * n * 4), domain: i in [0, n - 1], s in [0, 5 / (n * 4)]", 2**29 + 1),
        ("(i, j) -> (j * n + i), domain: i in [0, n - 1], j in [0, i], n mod 2 in [0, 0]", 46342),
    ],
)
def test_a_large_witness_is_proved_to_be_the_least(text, least):
    (claim,) = inbounds.prove(text, check="overflow").claims
    assert (claim.witness["n"], claim.minimal) == (least, True)


def test_several_sizes_get_the_greatest_cap_that_is_safe():
    (claim,) = inbounds.prove(
        "(i, j) -> (i * m + j), domain: i in [0, m - 1], j in [0, n - 1]", check="overflow"
    ).claims
    assert claim.fixes[0].description == "keep m in [1, 46340] and n in [1, 46340]"


def test_sizes_that_a_guard_ties_together_are_lowered_together():
    text = "(i, j) -> (i * n + j), domain: i in [0, m - 1], j in [0, n - 1], n - m in [0, 0]"
    (claim,) = inbounds.prove(text, check="overflow").claims
    assert (claim.witness["m"], claim.witness["n"], claim.minimal) == (46341, 46341, True)


@pytest.mark.parametrize(("last", "verdict"), [("(N - 2) / 2", "proved"), ("(N - 1) / 2", "refuted")])
def test_a_flattened_index_is_in_bounds_if_its_row_and_column_are(last, verdict):
    text = (
        "(y, x, t)[k] -> ((x * 2 + t mod 2) * M + y * 4 + k * 2 + t / 4), domain: y in [0, (M - 1) / 4],"
        f" x in [0, {last}], t in [0, 3], k in [0, 1], y * 4 + k * 2 + t / 4 in [0, M - 2]"
    )
    assert inbounds.prove(text, "M * N", check="bounds").verdict == verdict


FLAT = (
    "(b, t) -> ({index}), domain: b in [0, ({total}) ceildiv 256 - 1], t in [0, 255], I in [0, {total} - 1]"
)


@pytest.mark.parametrize(
    ("index", "total"),
    [
        ("(I - I / n * n) * m + I / n", "m * n"),
        ("I / n * n + n - 1 - I mod n", "m * n"),
        ("I / n * n + (I mod n + s) mod n", "m * n"),
        ("((I / d / h / s * h + I / d mod h) * s + I / d / h mod s) * d + I mod d", "n * s * h * d"),
    ],
)
def test_a_permutation_of_a_flat_index_fills_its_shape_and_no_more(index, total):
    text = FLAT.format(index=index, total=total).replace("I", "(b * 256 + t)")
    assert inbounds.prove(text, total, check=["bounds", "races", "coverage"], timeout=600)
    assert inbounds.prove(text, f"{total} + 1", check="coverage", timeout=600).verdict == "refuted"


@pytest.mark.parametrize("start", ["B * n / g", "B * (n / g) + min(B, n mod g)", "min(n, B * (n ceildiv g))"])
def test_uneven_parts_fill_their_whole(start):
    first, following = start.replace("B", "b"), start.replace("B", "(b + 1)")
    text = f"(b, j) -> ({first} + j), domain: b in [0, g - 1], j in [0, {following} - ({first}) - 1]"
    assert inbounds.prove(text, "n", check=["bounds", "races", "coverage"], timeout=600)
    assert inbounds.prove(text, "n + 1", check="coverage", timeout=600).verdict == "refuted"
