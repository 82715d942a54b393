"""Rewrites that save passes over memory give the values of the program as it is written."""

import numpy as np
import pytest

import inbounds
from inbounds.analysis.proofs.plans import prove_plan
from inbounds.emitters.planner import plan_module
from tests import hlo
from tests.plans import TARGETS, settings
from tests.seeds import seeds

COMBINERS = hlo.combiner("f32", "add") + hlo.combiner("f32", "maximum", "larger")


def fold(operand, axes="0", combiner="combine"):
    return f"reduce({operand}, f32[] constant(0)), dimensions={{{axes}}}, to_apply={combiner}"


def compiled(text, target):
    program = inbounds.compile(text, **settings(target))
    assert prove_plan(program.plan)
    return program


def readers(program, buffer="x_buffer"):
    return sum(any(each.name == buffer for each in kernel.parameters) for kernel in program.plan.kernels)


@pytest.mark.parametrize("target", TARGETS[1:])
def test_reductions_of_one_array_share_a_pass_unless_one_needs_another(target):
    text = hlo.entry(
        "x = f32[700,12] parameter(0)", f"a = {fold('x')}", f"b = {fold('multiply(x, x)')}",
        f"again = {fold('x')}", f"top = {fold('x', combiner='larger')}",
        "spread = f32[700,12] broadcast(top), dimensions={1}", f"later = {fold('subtract(x, spread)')}",
        "y = tuple(a, b, again, later)", before=COMBINERS,
    )  # fmt: skip
    program = compiled(text, target)
    assert readers(program) == 2
    hlo.assert_like_reference(program, text, hlo.whole_inputs(text))


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("mean", [0, 10_000])
def test_a_variance_takes_one_pass_and_does_not_cancel(mean, target):
    text = hlo.entry(
        "x = f32[40,3,500] parameter(0)", f"total = {fold('x', '0,2')}",
        "mean = divide(total, f32[3] broadcast(f32[] constant(20000)))",
        "spread = f32[40,3,500] broadcast(mean), dimensions={1}", "d = subtract(x, spread)",
        f"y = {fold('multiply(d, d)', '0,2')}", before=COMBINERS,
    )  # fmt: skip
    x = np.random.default_rng(0).normal(mean, 1, (40, 3, 500)).astype(np.float32)
    x[0, 1, 0], x[5, 2, 5] = mean + 500, np.inf
    program = compiled(text, target)
    assert readers(program) == 1
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(program(x) / 20_000, x.astype(float).var((0, 2)), rtol=2e-4)


def chain(*last):
    numbers = "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}"
    lines = ["s0 = f32[30,4] parameter(0)", "i0 = s32[99,1] parameter(1)", "u = f32[99,4] parameter(2)"]
    for k in range(3):
        lines.append(f"i{k + 1} = add(i{k}, i0)")
        lines.append(f"s{k + 1} = scatter(s{k}, i{k}, u), {numbers}, index_vector_dim=1, to_apply=combine")
    return hlo.entry(*lines, *last, before=COMBINERS)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(("count", "last"), [(1, []), (2, ["y = tuple(s1, s3)"])])
def test_a_chain_of_scatters_is_one_up_to_a_result_that_is_needed(count, last, target):
    program = compiled(chain(*last), target)
    assert len(program.plan.fusions) == count
    hlo.assert_like_reference(program, chain(*last), hlo.whole_inputs(chain(*last), high=20))


def test_a_barrier_keeps_what_follows_it_apart():
    lines = ["x = f32[700,12] parameter(0)", "a = exponential(x)", "y = add(a, exponential({}))"]
    for operand, count in ("x", 1), ("opt-barrier(x)", 2):
        (fusion,) = hlo.planned(hlo.entry(*lines).replace("{})", f"{operand})")).fusions
        assert len(fusion.instructions) == 1 + count


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("seed", seeds(2, 200))
def test_each_window_of_a_pool_chooses_once(seed, target):
    rng = np.random.default_rng(seed)
    extents, sizes, strides = rng.integers(6, 20, 2), rng.integers(2, 5, 2), rng.integers(1, 5, 2)
    lows, highs = rng.integers(0, 3, (2, 2))
    counts = (extents + lows + highs - sizes) // strides + 1
    window = "size={}x{}x1 stride={}x{}x1".format(*sizes, *strides)
    window += f" pad={lows[0]}_{highs[0]}x{lows[1]}_{highs[1]}x0_0"
    select = "pick { a = s32[] parameter(0)  b = s32[] parameter(1)  c = compare(a, b), direction=GE }"
    text = hlo.entry(
        "x = s32[{},{},8] parameter(0)".format(*extents), "g = s32[{},{},8] parameter(1)".format(*counts),
        f"y = select-and-scatter(x, g, s32[] constant(1)), window={{{window}}}, select=pick, scatter=combine",
        before=select + hlo.combiner("s32", "add").replace("add(a, b)", "subtract(b, a)"),
    )  # fmt: skip
    program = compiled(text, target)
    assert [fusion.cut for fusion in program.plan.fusions][:1] == ["each window makes its choice once"]
    hlo.assert_like_reference(program, text, hlo.whole_inputs(text))


@pytest.mark.parametrize("target", TARGETS[1:])
def test_a_fold_over_an_axis_of_one_fuses_as_an_element_wise_op(target):
    text = hlo.entry(
        "x = f32[9,8] parameter(0)", f"rows = {fold('x', '1')}", "total = f32[9,1] reshape(rows)",
        "again = reduce(total, f32[] constant(2)), dimensions={1}, to_apply=combine",
        "spread = f32[9,8] broadcast(again), dimensions={0}", "y = subtract(x, spread)", before=COMBINERS,
    )  # fmt: skip
    program = compiled(text, target)
    assert [kernel.schedule for kernel in program.plan.kernels] == ["row reduction"]
    hlo.assert_like_reference(program, text, hlo.whole_inputs(text))


def test_what_uses_a_short_columns_total_is_computed_again_and_not_stored():
    def spread(total):
        return f"f32[4096,112,128] broadcast({total}), dimensions={{0,2}}"

    text = hlo.entry(
        "x = f32[4096,112,128] parameter(0)", f"first = {fold('x', '1')}", f"scale = {spread('first')}",
        "scaled = multiply(x, scale)", f"second = {fold('scaled', '1')}", f"shift = {spread('second')}",
        "y = add(scaled, shift)", before=COMBINERS,
    )  # fmt: skip
    assert not any("scaled" in fusion.roots for fusion in plan_module(inbounds.parse_hlo(text)).fusions)
