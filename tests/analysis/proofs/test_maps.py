"""Claims about a user's map, against enumeration."""

import itertools
import random

import pytest

import inbounds
from tests.indexing import maps, oracle
from tests.seeds import seeds

LAUNCH = "(b, t) -> (b * 256 + t), domain: b in [0, n ceildiv 256 - 1], t in [0, 255]"


@pytest.mark.parametrize("seed", seeds(90, 3000))
def test_verdicts_agree_with_enumeration(seed):
    rng = random.Random(seed)
    text = maps.FAMILIES[seed % 3](rng)
    pairs = oracle.relation(text)
    results = {result for _, result in pairs}
    tops = [max((at[axis] for at in results), default=0) for axis in range(len(oracle.read(text).results))]
    shape = [min(60, max(1, top + rng.choice((0, 1, 1)))) for top in tops]
    elements = set(itertools.product(*map(range, shape)))
    truth = {
        "bounds": results <= elements,
        "races": len(results) == len(pairs),
        "coverage": elements <= results,
    }
    claims = inbounds.prove(text, shape, check=truth).claims
    assert {c.kind: c.verdict for c in claims} == {
        k: "proved" if holds else "refuted" for k, holds in truth.items()
    }


def test_the_witness_has_the_smallest_size_and_the_fix_is_proved():
    (claim,) = inbounds.prove(LAUNCH, "n", check="bounds").claims
    assert claim.witness["n"] == 1 and claim.span.text == "b * 256 + t"
    assert "add the guard `b * 256 + t in [0, n - 1]`" in [fix.description for fix in claim.fixes]
    assert inbounds.prove(LAUNCH + ", b * 256 + t in [0, n - 1]", "n", check=["bounds", "races", "coverage"])


def test_overflow_names_the_first_size_and_the_operation():
    text = "(row) -> (row * 4096 + 1), domain: row in [0, n - 1]"
    (claim,) = inbounds.prove(text, check="overflow").claims
    assert (claim.witness["n"], claim.span.text, claim.value) == (2**19 + 1, "row * 4096", 2**31)
    assert {fix.kind for fix in claim.fixes} == {"sizes", "widen"}


@pytest.mark.parametrize("before", ["", "n in [1, 100], "])
@pytest.mark.parametrize(
    ("last", "line", "culprit"),
    [
        (9, "n in [1, i * 1073741824]", "i * 1073741824"),
        (1, "n in [1, i * 1073741824]", None),
        (2**40, "n in [i, 100]", "i"),
    ],
)
def test_a_line_that_bounds_a_size_by_a_variable_is_computed_on_the_whole_box(before, last, line, culprit):
    (claim,) = inbounds.prove(
        f"(i) -> (i), domain: i in [0, {last}], {before}{line}", check="overflow"
    ).claims
    assert (claim.verdict, claim.span and claim.span.text) == ("refuted" if culprit else "proved", culprit)


def test_an_empty_domain_and_a_misspelt_name_are_pointed_out():
    assert "is empty" in inbounds.prove("(i) -> (i), domain: i in [0, 3], i in [5, 6]", [1]).notes[0]
    assert list(inbounds.prove("(row) -> (rwo), domain: row in [0, 3]", [4]).sizes) == ["rwo"]


def test_what_cannot_be_decided_in_time_is_unknown():
    cubes = "(x, y, z) -> (x), domain: x in [1, n], y in [1, n], z in [1, n], x*x*x + y*y*y - z*z*z in [0, 0]"
    report = inbounds.prove(cubes, [1], check="bounds", timeout=0.3)
    assert report.verdict == "unknown" and not report and report.claims[0].reason


TILES = (
    "(y, x, t)[k] -> ((y * 32 + t / 32 + 8 * k) * n + x * 32 + t mod 32), domain: y in [0, m ceildiv 32 - 1],"
    " x in [0, n ceildiv 32 - 1], t in [0, 255], k in [0, 3], y * 32 + t / 32 + 8 * k in [0, m - 1]"
)


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        (TILES + ", x * 32 + t mod 32 in [0, n - 1]", "proved"),
        (TILES + ", x * 32 + t mod 32 in [0, n - 2]", "refuted"),
        (TILES.replace("k in [0, 3]", "k in [0, 2]"), "refuted"),
    ],
)
def test_flattened_tiles_cover_all_sizes(text, verdict):
    assert inbounds.prove(text, "m * n", check="coverage").verdict == verdict


def test_a_gap_in_a_row_is_no_gap_if_the_row_before_fills_it():
    text = "(i, j) -> (i * n + j), domain: i in [-1, m - 1], j in [1, n]"
    assert inbounds.prove(text, "m * n", check="coverage").verdict != "refuted"


def test_a_small_domain_is_enumerated_though_its_box_divides_by_zero():
    text = "(i, j) -> (6 / (i - j) - 1), domain: i in [0, 6], j in [0, 6], i - j in [1, 6]"
    claims = [inbounds.prove(text, extent, check="coverage").claims[0] for extent in (3, 4)]
    assert [(c.verdict, c.tier) for c in claims] == [("proved", "enumeration"), ("refuted", "enumeration")]


def test_fixes_of_flattened_tiles():
    (bounds,) = inbounds.prove(TILES, "m * n", check="bounds").claims
    assert [fix.description for fix in bounds.fixes] == [
        "require that n is a multiple of 32",
        "add the guard `x * 32 + t mod 32 in [0, n - 1]`",
    ]
    rows = "(i, j) -> (i * n + j), domain: i in [0, m - 1], j in [0, n - 1]"
    (overflow,) = inbounds.prove(rows, "m * n", check="overflow").claims
    assert "require m * n <= 2147483648" in [fix.description for fix in overflow.fixes]


def test_digits_that_simplifying_merged_still_determine_their_number():
    step = "(i mod 7184 * 263425 + i / 7184)"
    text = f"(i) -> ({step} mod 10537 * 179600 + {step} / 10537), domain: i in [0, 1892445199]"
    (claim,) = inbounds.prove(text, check="races").claims
    assert (claim.verdict, claim.tier) == ("proved", "structure")


def test_a_guard_may_mention_a_quotient_whose_divisor_has_no_known_sign():
    text = (
        "(y, x, t) -> ((y * 2 + t / 2) * (n - 2) + x * 2 + t mod 2), domain: y in [0, (m - 1) / 2],"
        " x in [0, (n - 1) / 2], t in [0, 3], y * 2 + t / 2 in [0, m - 1], x * 2 + t mod 2 in [0, n]"
    )
    assert inbounds.prove(text, "m * n", check="coverage").verdict == "refuted"
