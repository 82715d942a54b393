"""The values that scatters must give at the edges, on every backend and through the expander."""

import numpy as np
import pytest

import inbounds
from inbounds.analysis import expand_scatters
from inbounds.analysis.hlo.printer import print_hlo
from tests import hlo
from tests.plans import TARGETS, settings


@pytest.fixture(params=["reference", "expanded", *TARGETS])
def run(request):
    def runner(text, *inputs, deterministic=False):
        if request.param == "expanded":
            return inbounds.compile(print_hlo(expand_scatters(inbounds.parse_hlo(text))), "host")(*inputs)
        return inbounds.compile(text, deterministic=deterministic, **settings(request.param))(*inputs)

    return runner


def zeros(*shape):
    return np.zeros(shape, np.float32)


def test_an_unsigned_byte_reaches_past_127(run):
    out = run(hlo.scatter("f32[300]", "u8[1]", "f32[1]"), zeros(300), np.uint8([200]), np.float32([1]))
    assert np.flatnonzero(out).tolist() == [200]


def test_an_index_is_judged_per_axis(run):
    text = hlo.scatter("f32[3,10,4]", "s32[2,3]", "f32[2]", inserted="0,1,2", indexed="0,1,2")
    out = run(text, zeros(3, 10, 4), np.int32([[0, 10, 0], [2, 9, 3]]), np.float32([1, 2]))
    assert np.argwhere(out).tolist() == [[2, 9, 3]]


def test_a_window_partly_outside_and_a_negative_index_are_dropped(run):
    text = hlo.scatter("f32[5]", "s32[3]", "f32[3,2]", windows="1", inserted="")
    assert run(text, zeros(5), np.int32([4, -1, 1]), zeros(3, 2) + 1).tolist() == [0, 1, 1, 0, 0]


def test_a_64_bit_index_is_not_cut_to_32(run):
    out = run(
        hlo.scatter("f32[3]", "s64[2]", "f32[2]"), zeros(3), np.int64([2**32 + 1, 2]), np.float32([1, 2])
    )
    assert out.tolist() == [0, 0, 2]


@pytest.mark.parametrize("opcode", ["maximum", "minimum"])
def test_nan_propagates(run, opcode):
    indices, updates = np.arange(999, dtype=np.int32) % 3, np.arange(999, dtype=np.float32)
    updates[501] = np.nan
    out = run(
        hlo.scatter("f32[3]", "s32[999]", "f32[999]", opcode), np.float32([0, np.nan, 0]), indices, updates
    )
    np.testing.assert_array_equal(out, [np.nan, np.nan, 998 * (opcode == "maximum")])


def test_no_updates_give_a_copy(run):
    text = hlo.scatter("f32[2]", "s32[0]", "f32[0]")
    assert run(text, np.float32([1, 2]), np.int32([]), zeros(0)).tolist() == [1, 2]
    assert all(kernel.grid.as_int > 0 for kernel in hlo.planned(text).kernels)


def test_halves_add_up_in_f32(run):
    text = hlo.scatter("f16[1]", "s32[12500]", "f16[12500]")
    assert run(
        text, np.float16([0]), np.zeros(12500, np.int32), np.full(12500, 0.01, np.float16)
    ).tolist() == [125]


def test_a_combiner_need_not_be_associative(run):
    text = hlo.scatter("f32[1]", "s32[2]", "f32[2]", "subtract")
    assert run(text, zeros(1), np.int32([0, 0]), np.float32([5, 7])).tolist() == [-12]


def test_the_last_duplicate_wins_a_deterministic_overwrite(run):
    text = hlo.scatter("f32[1]", "s32[2]", "f32[2]", "set")
    assert run(text, zeros(1), np.int32([0, 0]), np.float32([5, 7]), deterministic=True).tolist() == [7]
