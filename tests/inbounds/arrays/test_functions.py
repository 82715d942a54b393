"""The array functions on every kind of array, against NumPy's `ufunc.at`."""

import numpy as np
import pytest

import inbounds
from inbounds.arrays import running

RNG = np.random.default_rng(0)


def _torch(device):
    torch = pytest.importorskip("torch")
    return lambda x: torch.from_numpy(x).to(device), lambda x: x.cpu().numpy(), torch.Tensor


def _jax():
    jax = pytest.importorskip("jax")
    return jax.numpy.asarray, np.asarray, jax.Array


def _cupy():
    cupy = pytest.importorskip("cupy")
    return cupy.asarray, cupy.asnumpy, cupy.ndarray


KINDS = {
    "numpy": lambda: (np.asarray, np.asarray, np.ndarray),
    "torch": lambda: _torch("cpu"),
    "jax": _jax,
    "torch-gpu": lambda: _torch("cuda"),
    "cupy-gpu": _cupy,
}


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.gpu] * ("gpu" in name)) for name in KINDS])
def call(request):
    """Calls a function with NumPy's arrays turned into one kind, and turns the result back."""
    there, back, kind = KINDS[request.param]()

    def converted(function, *arguments, **options):
        result = function(
            *(there(each) if isinstance(each, np.ndarray) else each for each in arguments), **options
        )
        assert isinstance(result, kind)
        return back(result)

    return converted


def numbers(*shape):
    return RNG.integers(-9, 10, shape).astype(np.float32)


def at(ufunc, start, ids, data):
    out, inside = start.copy(), (ids >= 0) & (ids < len(start))
    ufunc.at(out, ids[inside], data[inside])
    return out


@pytest.mark.parametrize("deterministic", [False, True])
def test_segments(call, deterministic):
    for count in (300, 1, 0, 4097):
        data, ids = numbers(count, 6), RNG.integers(-2, 42, count, dtype=np.int32)
        sums, counts = (
            at(np.add, np.zeros((40, 6), np.float32), ids, each) for each in (data, np.ones_like(data))
        )
        expected = {
            inbounds.segment_sum: sums,
            inbounds.segment_max: at(np.maximum, np.full((40, 6), -np.inf, np.float32), ids, data),
            inbounds.segment_min: at(np.minimum, np.full((40, 6), np.inf, np.float32), ids, data),
            inbounds.segment_mean: sums / np.maximum(counts, 1),
        }
        for function, want in expected.items():
            have = call(function, data, ids, 40, deterministic=deterministic)
            np.testing.assert_allclose(have, want, rtol=1e-6, strict=True)


def test_the_ids_give_the_number_of_segments(call):
    have = call(inbounds.segment_sum, np.float32([[1, 2], [4, 8]]), np.int32([[4, 0], [4, 2]]))
    assert have.tolist() == [2, 0, 8, 0, 5]


def test_a_mean_of_halves_does_not_overflow(call):
    assert call(inbounds.segment_mean, np.full(9, 60000, np.float16), np.zeros(9, np.int32), 1).tolist() == [
        60000
    ]


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_index_add(call, dim):
    start = numbers(5, 6, 4)
    for count in (9, 2):
        ids = RNG.integers(0, 4, count, dtype=np.int32)
        source = np.moveaxis(numbers(count, *np.delete(start.shape, dim)), 0, dim)  # so it is strided
        want = at(np.add, np.moveaxis(start, dim, 0), ids, 2 * np.moveaxis(source, dim, 0))
        have = call(inbounds.index_add, start, dim, ids, source, alpha=2)
        np.testing.assert_array_equal(have, np.moveaxis(want, 0, dim))


def test_bincount(call):
    x, weights = RNG.integers(0, 200, 1000, dtype=np.uint8), numbers(1000)
    np.testing.assert_array_equal(call(inbounds.bincount, x), np.bincount(x))
    np.testing.assert_array_equal(call(inbounds.bincount, x, weights, 300), np.bincount(x, weights, 300))
    np.testing.assert_array_equal(call(inbounds.bincount, x, length=10), np.bincount(x, minlength=10)[:10])


def test_narrow_weights_add_up_wide(call):
    for weights, total in ((np.int8([100] * 3), 300), (np.ones(3, bool), 3)):
        assert call(inbounds.bincount, np.int32([0, 0, 0]), weights).tolist() == [total]


def test_an_index_may_be_smaller_than_the_input(call):
    ones = np.ones((2, 3), np.float32)
    assert call(inbounds.scatter, 0 * ones, 0, np.int32([[1, 0]]), ones).tolist() == [[0, 1, 0], [1, 0, 0]]


def test_scatter_takes_rows_dimension_numbers_or_an_axis(call):
    zeros = np.zeros((3, 4), np.float32)
    rows = call(inbounds.scatter, zeros[:, 0], np.int32([0, 0]), np.float32([5, 7]), deterministic=True)
    assert rows.tolist() == [7, 0, 0]
    windows = call(
        inbounds.scatter, zeros, np.int32([[1, 2], [2, 3]]), np.ones((2, 2), np.float32), ([1], [0], [0, 1])
    )
    assert windows.tolist() == [[0, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]]
    index, source = np.int32([[3, 3], [0, 1], [2, 0]]), np.float32([[1, 2], [3, 4], [5, 6]])
    assert call(inbounds.scatter, zeros, 1, index, source, reduce="add").tolist() == [
        [0, 0, 0, 3],
        [3, 4, 0, 0],
        [6, 0, 5, 0],
    ]


def test_changing_rows_and_edges_compile_nothing(call, monkeypatch):
    call(inbounds.segment_sum, numbers(3, 2), np.int32([0, 1, 1]), 7)
    monkeypatch.setattr("inbounds.building.cached_executable", None)
    for count, rows in (1, 1), (50, 900), (7001, 13):
        data, ids = numbers(count + 1, 2)[1:], RNG.integers(0, rows, count, dtype=np.int32)
        want = at(np.add, np.zeros((rows, 2), np.float32), ids, data)
        np.testing.assert_array_equal(call(inbounds.segment_sum, data, ids, rows), want)


def test_new_sizes_are_not_prepared_from_the_start(call, monkeypatch):
    monkeypatch.setattr(running, "RUNS", type(running.RUNS)())
    monkeypatch.setattr(running, "_MOST_RUNS", 2)
    call(inbounds.segment_sum, numbers(3, 2), np.int32([0, 1, 1]), 7)
    misses = running._run_at.cache_info().misses
    for count, rows in (4, 7), (3, 8), (5, 2), (3, 7):
        data, ids = numbers(count, 2), RNG.integers(0, rows, count, dtype=np.int32)
        want = at(np.add, np.zeros((rows, 2), np.float32), ids, data)
        np.testing.assert_array_equal(call(inbounds.segment_sum, data, ids, rows), want)
    assert (running._run_at.cache_info().misses, len(running.RUNS)) == (misses, 2)


def test_segments_from_offsets(call):
    def sums(data, offsets, length):
        return inbounds.segment_sum(data, inbounds.Segments.from_offsets(offsets, length))

    data = np.float32([1, 2, 4, 8, 16])
    assert call(sums, data, np.int32([0, 2, 2, 5]), None).tolist() == [3, 0, 28]
    assert call(sums, data, np.int32([1, 2, 4]), 5).tolist() == [2, 12]


def test_index_add_in_place_writes_through_a_view(call):
    def updated(table, ids, source):
        if not hasattr(table, "at"):
            assert inbounds.index_add_(view := table[:, 1::2], 0, ids, source) is view
            return table
        return table.at[:, 1::2].set(inbounds.index_add_(table[:, 1::2], 0, ids, source))

    have = call(updated, np.zeros((2, 4), np.float32), np.int32([1, 1]), np.ones((2, 2), np.float32))
    assert have.tolist() == [[0, 0, 0, 0], [0, 2, 0, 2]]


def test_a_target_that_overlaps_is_refused_and_left_as_it_was():
    table = np.ones((4, 4), np.float32)
    repeated = np.lib.stride_tricks.as_strided(table, (4, 4), (0, 4))
    for target, source, message in (
        (table, table[1:3], "another argument"),
        (repeated, numbers(2, 4), "itself"),
    ):
        with pytest.raises(inbounds.ArgumentError, match=f"overlaps {message}"):
            inbounds.index_add_(target, 0, [0, 1], source)
    assert (table == 1).all()
    inbounds.index_add_(table[:, :2], 0, [0, 0], table[2:, 2:])  # near, but apart
    assert table[0].tolist() == [3, 3, 1, 1]


def test_an_index_outside_is_named_on_request(call):
    data = numbers(3)
    assert call(inbounds.segment_sum, data, np.int32([0, 1, 0]), 2, check_indices=True)[1] == data[1]
    with pytest.raises(IndexError, match=r"segment_ids\[2\] is -1, which is outside \[0, 2\)"):
        call(inbounds.segment_sum, data, np.int32([0, 1, -1]), 2, check_indices=True)
    with pytest.raises(inbounds.ArgumentError, match=r"indices\[0, 1\] is 3, which is outside \[0, 3\)"):
        windows = numbers(2, 4), np.int32([[1, 3]]), numbers(1, 2), ([1], [0], [0, 1])
        call(inbounds.scatter, *windows, check_indices=True)


def test_scatter_takes_torchs_names_and_a_number(call):
    def by_name(x, index):
        return inbounds.scatter(input=x, dim=np.int64(1), index=index, value=2, reduce="add")

    assert call(by_name, np.ones((2, 2), np.float32), np.int32([[0], [1]])).tolist() == [[3, 1], [1, 3]]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda: inbounds.segment_sum(numbers(3), numbers(3), 2), "indices must be integers"),
        (lambda: inbounds.segment_sum(numbers(3), [0, 1], 2), r"\[3\] must start with the indices', \[2\]"),
        (lambda: inbounds.segment_sum(numbers(1), [0], -1), "not negative"),
        (lambda: inbounds.segment_sum(["a"], [0], 1), "not supported"),
        (lambda: inbounds.index_add(numbers(3), 1, [0], numbers(1)), "no axis 1"),
        (lambda: inbounds.scatter(numbers(3), [0], [1]), "the updates are int64"),
        (lambda: inbounds.scatter(numbers(3), [0], numbers(1), reduce="mean"), "unknown reduce"),
        (lambda: inbounds.scatter(numbers(3), [[0]], numbers(1, 4), ([1], [], [0])), "window does not fit"),
        (lambda: inbounds.scatter(numbers(3), [0], numbers(1), ([], [1], [0])), "distinct axes below 1"),
        (lambda: inbounds.aggregate(numbers(3), [0], [0, 1], 2), "vectors of one length"),
        (lambda: inbounds.aggregate(numbers(3), [0], [0], 2, numbers(2)), r"weights' shape \[2\]"),
        (lambda: inbounds.segment_softmax([1], [0], 1), "takes floats"),
        (lambda: inbounds.gather(numbers(3), inbounds.Segments([0], 2)), "has 2 segments"),
        (lambda: inbounds.index_add_([1.0], 0, [0], [1.0]), "in place"),
        (lambda: inbounds.index_add(numbers(3), 0.5, [0], numbers(1)), "no axis 0.5"),
        (lambda: inbounds.index_add(np.ones(3, int), 0, [0], [1], alpha=np.float32(0.5)), "holds integers"),
        (lambda: inbounds.segment_sum(None, [0], 1), "must be an array"),
        (lambda: inbounds.bincount(inbounds.Segments([0], 2), minlength=5), "minlength is 5"),
    ],
)
def test_bad_arguments_are_named(wrong, message):
    with pytest.raises(inbounds.ArgumentError, match=message):
        wrong()
