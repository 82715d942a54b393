"""A user's map as a kernel, against NumPy."""

import numpy as np
import pytest

import inbounds
from tests.plans import TARGETS, settings

TRANSPOSE = "(i, j) -> (j, i), domain: i in [0, n - 1], j in [0, m - 1]"
CASES = {
    TRANSPOSE: lambda x: x.T,
    "(i, j) -> (j + 1, i / 2), domain: i in [0, 2 * n - 1], j in [0, m - 2]": lambda x: x[1:].T.repeat(2, 0),
    "(i, j) -> (j - 1, i), domain: i in [0, n - 1], j in [0, m], j in [1, m]": lambda x: np.pad(
        x.T, [(0, 0), (1, 0)]
    ),
    "(i) -> (i / n, i mod n), domain: i in [0, m * n - 1]": np.ravel,
    "(i, j) -> (i - 3, (j - 1) mod n), domain: i in [3, m + 2], j in [0, n - 1]": lambda x: np.roll(x, 1, 1),
    "(i, j) -> (i, j), domain: i in [0, m - 1], j in [0, n - 1], j in [0, i]": np.tril,
    "(i, j) -> (i, (j - m) mod n), domain: i in [0, m - 1], j in [0, n - 1]": lambda x: np.roll(x, len(x), 1),
    "(i) -> (1 / (i - 1), 0), domain: i in [0, 2], i - 1 in [1, 3], m in [2, 99]": lambda x: [0, 0, x[1, 0]],
    "() -> (m - 1, 0)": lambda x: x[-1, 0],
}


@pytest.mark.parametrize("target", [*TARGETS[1:], "reference"])
@pytest.mark.parametrize("text", CASES)
def test_one_kernel_serves_all_sizes(text, target):
    program = inbounds.compile_map(text, "m, n", "s16", **settings(target))
    for shape in [(5, 7), (2, 1), (40, 33)]:
        x = np.arange(1, np.prod(shape) + 1, dtype=np.int16).reshape(shape)
        np.testing.assert_array_equal(program(x), CASES[text](x))


def test_a_size_that_the_shape_does_not_give_is_an_argument():
    program = inbounds.compile_map("(i) -> (i mod 4), domain: i in [0, n - 1]", [4], backend="host")
    x = np.arange(4, dtype=np.float32)
    assert program(x, sizes={"n": 6}).tolist() == [0, 1, 2, 3, 0, 1]
    with pytest.raises(inbounds.ArgumentError, match="size n"):
        program(x)


def test_a_size_outside_its_proved_range_is_refused():
    program = inbounds.compile_map("(i) -> (i), domain: i in [0, n - 1], n in [1, 8]", "n", backend="host")
    with pytest.raises(inbounds.ArgumentError, match=r"n must be in \[1, 8\]"):
        program(np.zeros(9, np.float32))


def test_a_map_that_leaves_the_shape_is_refused_with_its_witness():
    with pytest.raises(inbounds.ProofError, match="witness: n = 1, i = 1"):
        inbounds.compile_map("(i) -> (i), domain: i in [0, n]", "n")
