"""Every rule against enumeration, and against z3 where ranges reach 2^63."""

import random
from collections import Counter

import pytest

from inbounds import IndexingMap
from inbounds.indexing.guards import GUARD_RULES
from inbounds.indexing.rules import division, extrema, sizes, sums
from tests.indexing import maps, oracle, smt
from tests.seeds import IS_THOROUGH

RULES = {
    rule.__name__
    for table in (
        *division.RULES.values(), extrema.EXTREMUM_RULES, sizes.SIZE_RULES,
        sizes.SIZE_SUM_RULES, GUARD_RULES, *sums.SUM_RULES.values(),
    )
    for rule in table
}  # fmt: skip


def simplified(count, wide):
    for seed in range(count * (10 if IS_THOROUGH else 1)):
        text = maps.FAMILIES[seed % len(maps.FAMILIES)](random.Random(seed), wide)
        if (given := maps.parsed(text)) is None:
            continue
        result, rules = given.simplify_with_rules()
        assert str(IndexingMap.parse(str(result))) == str(result)
        yield text, result, rules


def test_every_rule_agrees_with_enumeration():
    used = Counter()
    for text, result, rules in simplified(1600, wide=False):
        oracle.assert_same(text, str(result))
        used.update(rules)
    assert RULES - used.keys() == set()


def test_every_rule_agrees_with_z3_on_wide_ranges():
    used = Counter()
    for text, result, rules in simplified(1200, wide=True):
        if smt.proves_same(text, str(result), m=3, n=2**31 + 1):
            used.update(rules)
    assert RULES - used.keys() == set()


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("(i) -> (6 * (i / 12) + (i mod 12) / 2), domain: i in [-99, 999]", "i / 2"),
        ("(i, j) -> ((i * n + j) / n), domain: i in [0, m - 1], j in [0, n - 1]", "i"),
        ("(t) -> ((4 * (t mod 8)) mod 64), domain: t in [0, 99]", "(t mod 8) * 4"),
        ("(i) -> (i / 8 * 8 + i mod 8), domain: i in [-99, 99]", "i"),
    ],
)
def test_simplest_forms(given, wanted):
    assert [str(result) for result in IndexingMap.parse(given).simplify().results] == [wanted]


@pytest.mark.parametrize(
    "text",
    [
        "(a, b) -> ((a / 3 + b / 3) / 6), domain: a in [0, 40], b in [0, 40]",
        "(a) -> ((a / 2) / -7, -a mod 2), domain: a in [-30, 30]",
        "(a, b) -> (a, b), domain: a in [-3, 5], b in [4, 7], a * 4 + b in [0, 15]",
        "(a) -> (a), domain: a in [-5, 5], a mod 3 in [1, 1]",
    ],
)
def test_rewrites_that_are_easy_to_get_wrong(text):
    oracle.assert_same(text, str(IndexingMap.parse(text).simplify()))


@pytest.mark.parametrize(
    ("guards", "ranged"),
    [
        ("n in [0, m - 1]", {"n"}),
        ("i + m in [3, 5], n in [m, 2 * m]", {"n"}),
        ("n in [1, m], m in [2, n]", {"n"}),
        ("n in [1, i]", set()),
        ("n in [1, m * n - 1]", set()),
    ],
)
def test_a_guard_over_sizes_becomes_a_range(guards, ranged):
    given = IndexingMap.parse("(i) -> (i + m + n), domain: i in [0, 3]").restrict(guards)
    result = given.simplify()
    assert result.domain.ranges.keys() - {"i"} == ranged
    assert str(IndexingMap.parse(str(result))) == str(result)
    oracle.assert_same(str(given), str(result))


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("(i) -> (i * (n * n + 3 * n + 2) / (n * n + 2 * n + 1)), domain: i in [0, 9]", "sympy_cancel"),
        (
            "(i, j) -> (i), domain: i in [0, 99], j in [0, 99],"
            " 6 * i - 6 * j in [-1, 0], 4 * i + 5 * j in [38, 38]",
            "isl_empty",
        ),
        (
            "(i, j) -> (i), domain: i in [0, 99], j in [0, 99],"
            " 4 * i + 5 * j in [26, 56], 7 * i - 6 * j in [6, 6]",
            "isl_implied_guard",
        ),
    ],
)
def test_sympy_and_isl_do_what_the_rules_cannot(text, rule):
    result, rules = IndexingMap.parse(text).simplify_with_rules()
    assert rule in rules
    oracle.assert_same(text, str(result))


def test_variables_are_dropped_and_rescaled_only_on_request():
    text = "(d)[s, u] -> (d + s), domain: d in [0, 3], s in [0, 9], u in [0, 5], s mod 3 in [0, 0]"
    m = IndexingMap.parse(text)
    lean = m.simplify(drop_unused=True, rescale=True)
    assert m.simplify().range_variables == ("s", "u")
    assert str(lean) == "(d)[s] -> (s * 3 + d), domain: d in [0, 3], s in [0, 3]"
    assert oracle.relation(str(lean)) == oracle.relation(text)


@pytest.mark.parametrize(
    ("text", "bounds"),
    [
        ("(i) -> (i + (7 - i) / 2), domain: i in [0, 7]", (3, 7)),
        ("(i) -> (i), domain: i in [0, 99], i mod 4 in [1, 1], i in [2, 50]", (5, 49)),
        ("(i, j) -> (i), domain: i in [2, 99], j in [3, 99], i * j in [0, 20]", (2, 6)),
    ],
)
def test_bounds_follow_links_between_terms(text, bounds):
    m = IndexingMap.parse(text)
    assert m.domain.bounds(m.results[0]) == bounds
