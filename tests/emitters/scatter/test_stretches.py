"""Rows of every length, wherever they fall among the stretches of the sorted entries."""

import itertools

import numpy as np
import pytest

import inbounds
from inbounds.analysis.proofs.plans import prove_plan
from tests import hlo
from tests.plans import TARGETS, settings
from tests.seeds import sampled, seeds

ROWS = 60


def rows_of(count, width, is_sorted):
    promise = ", indices_are_sorted=true" * is_sorted
    return hlo.scatter(
        f"s32[{ROWS},{width}]", f"s32[{count}]", f"s32[{count},{width}]", windows="1", more=promise
    )


def run(text, schedule, target, operand, indices, updates):
    program = inbounds.compile(text, schedule=schedule, **settings(target))
    assert prove_plan(program.plan)
    kept, want = (indices >= 0) & (indices < ROWS), operand.copy()
    np.add.at(want, indices[kept], updates[kept])
    np.testing.assert_array_equal(program(operand, indices, updates), want)
    return program.plan


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("schedule", ["grouped", "runs"])
@pytest.mark.parametrize("seed", seeds(4, 60))
def test_rows_that_end_at_and_beside_the_ends_of_stretches(seed, schedule, target):
    rng, is_sorted = np.random.default_rng(seed), seed % 2 == 0
    lengths = rng.choice([0, 0, 1, 15, 16, 17, 31, 32, 33, 64], ROWS + 2)
    lengths[-1] += -lengths.sum() % 32 * (seed % 3 == 0)
    indices = np.repeat(np.arange(-1, ROWS + 1, dtype=np.int32), lengths)
    text = rows_of(len(indices), [1, 32, 24, 5, 8][seed % 5], is_sorted)
    operand, _, updates = hlo.whole_inputs(text, seed, -99, 99)
    run(text, schedule, target, operand, indices if is_sorted else rng.permutation(indices), updates)


@pytest.mark.parametrize("target", ["host", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("schedule", ["grouped", "runs"])
@pytest.mark.parametrize("seed", seeds(4, 40))
def test_rows_that_end_at_and_beside_the_ends_of_sections(seed, schedule, target):
    rng, is_sorted = np.random.default_rng(seed), seed % 2 == 0
    lengths = rng.choice([0, 1, 31, 32, 255, 256, 257, 511, 512, 513, 1024, 2049], ROWS + 2)
    lengths[-1] += -lengths.sum() % 1024 * (seed % 3 == 0)
    indices = np.repeat(np.arange(-1, ROWS + 1, dtype=np.int32), lengths)
    text = rows_of(len(indices), [1, 128, 32, 2, 8][seed % 5], is_sorted)
    operand, _, updates = hlo.whole_inputs(text, seed, -99, 99)
    run(text, schedule, target, operand, indices if is_sorted else rng.permutation(indices), updates)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("seed", seeds(4, 60))
def test_rows_that_end_at_and_beside_the_ends_of_a_bisecting_teams_part(seed, target):
    rng = np.random.default_rng(seed)
    lengths = rng.choice([[0, 1, 2], [0, 7, 8, 9, 16], [0, 0, 0, 0, 1, 256, 300]][seed % 3], ROWS + 2)
    indices = np.repeat(np.arange(-1, ROWS + 1, dtype=np.int32), lengths)
    text = rows_of(len(indices), [1, 32, 44, 5][seed % 4], is_sorted=True)
    operand, _, updates = hlo.whole_inputs(text, seed, -99, 99)
    run(text, "bisect", target, operand, indices, updates)


@pytest.mark.parametrize("target", ["host", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("schedule", ["grouped", "runs"])
def test_hot_rows_take_groups_from_every_level(schedule, target):
    lengths = np.random.default_rng(0).choice([0, 3, 255, 256, 257, 4096, 4097, 20_000], ROWS)
    indices = np.repeat(np.arange(ROWS, dtype=np.int32), lengths)
    text = rows_of(len(indices), 3, is_sorted=True)  # teams of 3 are not joined, so sections are short
    operand, _, updates = hlo.whole_inputs(text, 0, -99, 99)
    plan = run(text, schedule, target, operand, indices, updates)
    assert sum(each.name.startswith("scatter_groups") for each in plan.kernels) == 2


@pytest.mark.parametrize("target", ["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_false_promise_of_sorted_indices_leaves_no_row_unwritten(target):
    text = rows_of(900, 8, is_sorted=True)
    program, rng = inbounds.compile(text, target, schedule="grouped"), np.random.default_rng(0)
    for mark in range(1, 9):
        operand, updates = np.full((ROWS, 8), mark, np.int32), np.zeros((900, 8), np.int32)
        indices = np.repeat(rng.integers(0, ROWS, 180, np.int32), 5)
        result = program(operand, indices, updates)
        assert (result == mark).all()


@pytest.mark.parametrize("target", ["host", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("schedule", ["grouped", "runs"])
@pytest.mark.parametrize(
    ("element", "columns"), sampled(itertools.product(["s8", "bf16", "f64"], [8, 4, 24]), 2)
)
def test_columns_of_every_width_that_are_not_adjacent(element, columns, schedule, target):
    text = hlo.scatter(f"{element}[{columns},7]", "s32[70]", f"{element}[{columns},70]", "add", 0, 1, 1)
    program = inbounds.compile(text, target, schedule=schedule)
    hlo.assert_like_reference(program, text, hlo.whole_inputs(text, low=-1, high=7))


@pytest.mark.parametrize("schedule", ["grouped", "runs"])
@pytest.mark.parametrize(
    "text",
    [
        hlo.scatter("f32[8,1]", "s32[70]", "f32[8,70]", "add", 0, 1, 1),
        hlo.scatter("f32[3,9,8,1]", "s32[70]", "f32[3,70,8,1]", "add", "0,2,3", 1, 1),
    ],
    ids=["one row", "outer columns"],
)
def test_vectors_along_an_axis_that_is_not_the_last_are_proved(text, schedule):
    assert prove_plan(hlo.planned(text, schedule=schedule))
