"""Corners are real points, and are found where an index grows with its variables."""

import random

import numpy as np
import pytest

from inbounds import IndexingMap
from inbounds.indexing import Domain, variable
from inbounds.indexing.corners import last_nonnegative
from tests.indexing import maps, oracle
from tests.seeds import seeds


@pytest.mark.parametrize("seed", seeds(80, 4000))
def test_a_refuting_corner_is_in_the_domain_and_refutes(seed):
    text = maps.FAMILIES[seed % 4](random.Random(seed))
    if (m := maps.parsed(text)) is None:
        pytest.skip("it divides by what may be zero")
    for goal in (m.results[0], 3 - m.results[0]):
        if point := m.domain.corners.refuting(goal):
            columns = {name: np.array([value], object) for name, value in {"m": 1, "n": 1, **point}.items()}
            inside, results = oracle.evaluate(text, columns)
            assert inside[0] and (results[0][0] < 0 if goal is m.results[0] else results[0][0] > 3)


def test_the_highest_corner_fills_a_guard_from_its_major_digit():
    m = IndexingMap.parse(
        "(t, b)[v] -> ((b * 256 + t) * 4 + v),"
        " domain: t in [0, 255], b in [0, 97], v in [0, 3], (b * 256 + t) * 4 + v in [0, 99998]"
    )
    assert m.domain.corners.refuting(99997 - m.results[0]) == {"b": 97, "t": 167, "v": 2}
    assert m.domain.corners.refuting(99998 - m.results[0]) is None


@pytest.mark.parametrize(
    ("margin", "good", "bad", "last", "most_calls"),
    [
        (lambda x: 2**31 - 3 * x, 0, 2**80, 2**31 // 3, 4),
        (lambda x: 3 * x - 2**31, 2**80, 0, 2**31 // 3 + 1, 4),
        (lambda x: 2**31 - x * x, 0, 2**80, 46340, 40),
        (lambda x: -(x > 12345), 0, 2**80, 12345, 40),
        (lambda x: 9 - x, 0, 9, 9, 1),
    ],
)
def test_the_last_good_value_is_found_in_few_steps(margin, good, bad, last, most_calls):
    calls = []
    assert last_nonnegative(lambda x: calls.append(x) or margin(x), good, bad) == last
    assert len(calls) <= most_calls


def test_a_range_may_mention_a_later_variable():
    i, j, n = map(variable, "ijn")
    domain = Domain({"i": (j, n), "j": (0, n)})
    assert domain.is_nonnegative(i - j) and not domain.is_nonnegative(i - j - 1)
