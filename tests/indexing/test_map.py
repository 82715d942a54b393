"""What can be asked of a map, against enumeration; its other forms; and its errors."""

import itertools
import pickle
import random

import numpy as np
import pytest

from inbounds import IndexingMap, LimitError, MapError, ParseError
from inbounds.indexing import NotInvertibleError, variable
from tests.indexing import maps, oracle
from tests.seeds import seeds

SEEDS = seeds(60, 1500)
K, M, N = map(variable, "kmn")


def drawn(seed):
    text = maps.FAMILIES[seed % 3](random.Random(seed))
    return IndexingMap.parse(text), oracle.relation(text)


@pytest.mark.parametrize("seed", SEEDS)
def test_questions_agree_with_enumeration(seed):
    m, pairs = drawn(seed)
    assert m.is_empty() == (not pairs)
    if not pairs:
        return
    columns = zip(*(result for _, result in pairs), strict=True)
    assert [tuple(each) for each in m.result_ranges()] == [(min(each), max(each)) for each in columns]
    if len({result for _, result in pairs}) == len(pairs):
        inverse = m.invert()
        assert inverse.to_isl().is_equal(m.to_isl().reverse())
        assert inverse.range_variables or all(inverse(*result) == point for point, result in pairs)
        return
    with pytest.raises(NotInvertibleError) as raised:
        m.invert()
    first, second, result = raised.value.collision
    assert first != second and {(tuple(each.values()), result) for each in (first, second)} <= pairs


@pytest.mark.parametrize("seed", SEEDS)
def test_equality_and_restriction(seed):
    m, pairs = drawn(seed)
    part = m.restrict("d0 mod 2 in [0, 0]")
    kept = {(point, result) for point, result in pairs if point[0] % 2 == 0}
    assert oracle.relation(str(part)) == kept
    difference = m.difference(part)
    assert (difference is None) == (kept == pairs) and (not pairs or m.equals(m.simplify()))
    if difference:
        assert (tuple(difference.point.values()), difference.result) in pairs - kept


@pytest.mark.parametrize("seed", SEEDS)
def test_composition(seed):
    m, pairs = drawn(seed)
    second = IndexingMap.from_function(lambda *at: ((sum(at) - 3) // 2, at[0] % 3), [9] * len(m.results))
    inside = [(point, at) for point, at in pairs if all(0 <= each < 9 for each in at)]
    assert oracle.relation(str(m.then(second))) == {
        (point, ((sum(at) - 3) // 2, at[0] % 3)) for point, at in inside
    }


@pytest.mark.parametrize("seed", seeds(24, 400))
def test_other_forms_lose_nothing(seed):
    text = maps.FAMILIES[seed % 4](random.Random(seed))
    if (m := maps.parsed(text)) is None:
        pytest.skip("it divides by what may be zero")
    for copy in (
        IndexingMap.parse(str(m)),
        pickle.loads(pickle.dumps(m)),
        IndexingMap.from_sympy(*m.to_sympy()),
    ):
        oracle.assert_same(text, str(copy))
    points = oracle.grid(text)
    inside, results = oracle.evaluate(text, points)
    given = {name: column for name, column in points.items() if name in m.variables + m.sizes}
    if len(given) == len(points):
        np.testing.assert_array_equal(m.contains(**given), inside)
        np.testing.assert_array_equal(
            m(**{k: v[inside] for k, v in given.items()}), [r[inside] for r in results]
        )


@pytest.mark.parametrize(
    ("conditions", "holds"),
    [
        ({"n": (5, None)}, lambda k, m, n: n >= 5),
        ({"n": (1, M * N - 1)}, lambda k, m, n: n < m * n),
        ({"m": (1, N), "n": (1, M)}, lambda k, m, n: m == n),
        ({"k": (1, M), "m": (2, N), "n": (1, K + 1)}, lambda k, m, n: max(k, 2) <= m <= n <= k + 1),
    ],
    ids=["open end", "itself", "two sizes", "three sizes"],
)
def test_a_guard_that_bounds_a_size_by_itself_reads_back(conditions, holds):
    given = IndexingMap.parse("(i) -> (i + k + m + n), domain: i in [0, 3]").restrict(conditions)
    for written in (given, given.simplify()):
        copy = IndexingMap.parse(str(written))
        for k, m, n in itertools.product(range(1, 7), repeat=3):
            assert copy.contains(i=0, k=k, m=m, n=n) == holds(k, m, n)


def test_isl_and_latex():
    isl = pytest.importorskip("islpy")
    m = IndexingMap.parse("(i) -> (i / 4, i mod 4), domain: i in [0, 15]")
    assert m.to_isl().is_equal(isl.Map("{ [i] -> [q, r] : i = 4q + r and 0 <= r < 4 and 0 <= i < 16 }"))
    assert r"\lfloor" in m._repr_latex_()


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("(i) -> (i / 0), domain: i in [0, 3]", MapError, "1:9: division by zero"),
        ("(i) -> (5 mod i), domain: i in [-1, 3]", MapError, "1:15: .*holds zero"),
        ("(i, j) -> (i), domain: i in [0, 3]", MapError, "1:5: j has no range"),
        ("(i, j) -> (i), domain: i in [0, j], j in [0, i]", MapError, "1:24: .*i depends on itself"),
        ("(i) -> (i % 2), domain: i in [0, 3]", ParseError, "1:11: .*'mod'"),
        ("(i) -> (" + "(" * 5000 + "i" + ")" * 5001, LimitError, "nests more than 256"),
    ],
    ids=["zero", "may be zero", "no range", "circle", "percent", "nesting"],
)
def test_an_error_points_at_its_place(text, error, message):
    with pytest.raises(error, match=message):
        IndexingMap.parse(text)


def test_mismatched_ranks_do_not_compose():
    with pytest.raises(MapError, match="cannot compose"):
        IndexingMap.identity([2, 3]).then(IndexingMap.identity([6]))
