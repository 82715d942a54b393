"""A reduction keeps its terms in order unless its combiner is known to commute."""

import numpy as np
import pytest

import inbounds
from inbounds.analysis.hlo.sizes import NamedSize
from inbounds.analysis.proofs.plans import prove_plan
from inbounds.emitters.schedules.terms import commutes
from inbounds.program import load
from tests import hlo
from tests.plans import TARGETS, settings
from tests.seeds import sampled

# Composes the functions x -> a * x + b. It is associative, and any change of order shows.
AFFINE = """compose {
  a = u32[] parameter(0)  b = u32[] parameter(1)  c = u32[] parameter(2)  d = u32[] parameter(3)
  ROOT t = tuple(multiply(a, c), add(multiply(b, c), d))
}"""
# As JAX writes it: the first NaN wins.
ARGMAX = """larger {
  a = f32[] parameter(0)  i = s32[] parameter(1)  b = f32[] parameter(2)  j = s32[] parameter(3)
  above = compare(a, b), direction=GT
  nan = compare(a, a), direction=NE
  level = compare(a, b), direction=EQ
  before = compare(i, j), direction=LT
  wins = or(above, nan)
  ROOT t = tuple(select(wins, a, b), select(or(wins, and(level, before)), i, j))
}"""
SHAPES = [
    ((3, 300), 1), ((70, 37), 1), ((2, 4096), 1), ((1, 70_004), 1), ((2, 5003), 1),
    ((200, 5), 0), ((3001, 12), 0), ((3, 130, 4), 1),
]  # fmt: skip


def composition(extents, axis, *after):
    shape = ",".join(map(str, extents))
    return hlo.entry(
        f"a = u32[{shape}] parameter(0)", f"b = u32[{shape}] parameter(1)",
        f"r = reduce(a, b, u32[] constant(1), u32[] constant(0)), dimensions={{{axis}}}, to_apply=compose",
        *after, before=AFFINE,
    )  # fmt: skip


def affine_inputs(shape):
    a, b = np.random.default_rng(0).integers(0, 2**32, (2, *shape), np.uint32)
    return a | 1, b


def composed(a, b, axis):
    """Each b, times all the a that come after it."""
    a, b = np.moveaxis(a, axis, 0), np.moveaxis(b, axis, 0)
    later = np.cumprod(np.concatenate([np.ones_like(a[:1]), a[:0:-1]]), 0, np.uint32)[::-1]
    return (b * later).sum(0, np.uint32)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(("shape", "axis"), sampled(SHAPES, 3))
def test_a_combiner_that_does_not_commute(shape, axis, target):
    program, (a, b) = inbounds.compile(composition(shape, axis), **settings(target)), affine_inputs(shape)
    np.testing.assert_array_equal(program(a, b)[1], composed(a, b, axis))
    assert prove_plan(program.plan)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(("axis", "tuned"), [(0, 1 << 14), (1, 1 << 10), (1, 1 << 19)])
def test_a_named_number_of_terms(axis, tuned, target):
    text = composition(("n", 3) if axis == 0 else (3, "n"), axis)
    program = load(hlo.planned(text, sizes=(NamedSize("n", 1, 1 << 20, tuned),)), **settings(target))
    for count in (1, 77, 3000):
        a, b = affine_inputs((count, 3) if axis == 0 else (3, count))
        np.testing.assert_array_equal(program(a, b)[1], composed(a, b, axis))


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("length", [37, 2000])
def test_every_thread_of_a_row_gets_the_ordered_total(length, target):
    spread = f"s = u32[5,{length}] broadcast(t), dimensions={{0}}"
    text = composition((5, length), 1, "t = get-tuple-element(r), index=1", spread, "y = add(s, a)")
    program, (a, b) = inbounds.compile(text, **settings(target)), affine_inputs((5, length))
    assert len(program.plan.kernels) == 1
    np.testing.assert_array_equal(program(a, b), composed(a, b, 1)[:, None] + a)


def argmax(shape, axis, result="get-tuple-element(r), index=1"):
    extents = ",".join(map(str, shape))
    return hlo.entry(
        f"x = f32[{extents}] parameter(0)", f"k = s32[{extents}] iota(), iota_dimension={axis}",
        f"r = reduce(x, k, f32[] constant(-inf), s32[] constant(0)), dimensions={{{axis}}}, to_apply=larger",
        f"y = {result}", before=ARGMAX,
    )  # fmt: skip


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(("shape", "axis"), sampled(SHAPES, 3))
def test_argmax_takes_the_first_nan(shape, axis, target):
    program, rng = inbounds.compile(argmax(shape, axis), **settings(target)), np.random.default_rng(0)
    for nans in (0, 6):
        x = rng.integers(0, 9, shape).astype(np.float32)
        x[rng.random(shape) < nans / shape[axis]] = np.nan
        np.testing.assert_array_equal(program(x), x.argmax(axis))


@pytest.mark.parametrize("target", TARGETS[1:])
def test_the_value_beside_an_argmax_is_the_last_of_equal_zeros(target):
    x = np.where(np.random.default_rng(0).random((16, 300)) < 0.5, 0.0, -0.0).astype(np.float32)
    values, _ = inbounds.compile(argmax(x.shape, 1, "copy(r)"), **settings(target))(x)
    np.testing.assert_array_equal(np.signbit(values), np.signbit(x[:, -1]))


def test_a_long_argmax_still_reads_side_by_side():
    (kernel,) = hlo.planned(argmax((2048, 50_257), 1)).kernels
    costs = [each.cost for each in inbounds.analysis.kernel_maps(kernel) if each.buffer == "x_buffer"]
    assert costs and all(cost.sectors <= cost.ideal_sectors + 1 for cost in costs)


@pytest.mark.parametrize(
    ("root", "known"),
    [
        ("add(b, a)", True),
        ("add(multiply(a, b), add(b, a))", True),
        ("f32[] convert(f16[] add(f16[] convert(a), f16[] convert(b)))", True),
        ("subtract(a, b)", False),
        ("add(a, multiply(b, b))", False),
        ("select(greater, a, b)", False),  # a NaN on either side gives b
    ],
)
def test_which_combiners_are_known_to_commute(root, known):
    lines = ["a = f32[] parameter(0)", "b = f32[] parameter(1)", "greater = compare(a, b), direction=GT"]
    assert commutes(inbounds.parse_hlo(hlo.entry(*lines, f"c = {root}")).entry) is known


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("schedule", ["grouped", "runs", "search"])
def test_a_deterministic_scatter_applies_its_updates_in_order(schedule, target):
    text = hlo.scatter("u32[5]", "s32[700]", "u32[700]").replace(
        "add(a, b)", "add(multiply(a, u32[] constant(3)), b)"
    )
    program = inbounds.compile(text, deterministic=True, schedule=schedule, **settings(target))
    hlo.assert_like_reference(program, text, hlo.whole_inputs(text, low=0, high=6))
