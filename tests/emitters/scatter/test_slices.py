"""Scatters that are cut to fit shared memory or the cache, that fuse their users, or that run in place."""

from dataclasses import replace

import numpy as np
import pytest

import inbounds
from inbounds.analysis.kernel.device import H100
from inbounds.analysis.kernel.plan import Choice, Copy, arrays
from inbounds.analysis.proofs.plans import prove_plan
from inbounds.emitters.scatter.choice import SCHEDULES
from inbounds.program import load
from tests import hlo
from tests.emitters.test_named_sizes import aggregation
from tests.plans import TARGETS, settings
from tests.seeds import sampled

SMALL = replace(H100, multiprocessors=8, shared_bytes=16 << 10, l2_bytes=16 << 10)
BATCHING = ", input_batching_dims={0}, scatter_indices_batching_dims={0}"
SLICED = {
    "minor axis": (40, hlo.scatter("f32[40,30]", "s32[500]", "f32[40,500]", "add", 0, 1, 1)),
    "middle axis": (2, hlo.scatter("f32[2,30,3]", "s32[9000]", "f32[2,9000,3]", "add", "0,2", 1, 1)),
    "batches": (9, hlo.scatter("f32[9,30,6]", "s32[9,301]", "f32[9,301,6]", "add", 2, 1, 1, BATCHING).replace(
        "index_vector_dim=1", "index_vector_dim=2")),
    "strips": (3, hlo.scatter("s32[30,300]", "s32[200]", "s32[200,300]", windows="1")),
    "bands": (3, hlo.scatter("s32[10001]", "s32[70000]", "s32[70000]", "maximum")),
}  # fmt: skip


def check(plan, text, target, high=35):
    report = prove_plan(plan)
    assert report, report
    inputs = hlo.whole_inputs(text, high=high)
    hlo.assert_like_reference(load(plan, **settings(target), prove=False), text, inputs)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(
    ("name", "deterministic"), sampled([(name, d) for d in (False, True) for name in SLICED], 2)
)
def test_a_table_in_slices(name, deterministic, target):
    count, text = SLICED[name]
    plan = hlo.planned(text, device=SMALL, schedule="private", deterministic=deterministic)
    assert f"one of {count} slices" in plan.kernels[0].reason
    check(plan, text, target, high=10_010 if name == "bands" else 35)


def test_large_scatters_along_a_minor_axis_take_one_kernel():
    plan = hlo.planned(hlo.scatter("f32[3000,1500]", "s32[20000]", "f32[3000,20000]", "add", 0, 1, 1))
    assert [kernel.schedule for kernel in plan.kernels] == ["private"]


@pytest.mark.parametrize("target", TARGETS[1:])
def test_gathered_rows_are_taken_in_strips_that_fit_the_cache(target):
    text = aggregation().replace("n+1", "61").replace("[n", "[60").replace("[m", "[700").replace("8", "128")
    plan = hlo.planned(text, device=SMALL, schedule="grouped")
    assert any("8 threads walk each 128 entries, in 4 strips" in each.reason for each in plan.kernels)
    check(plan, text, target, high=9)


def with_epilogue(opcode="add"):
    text = hlo.scatter("f32[30,8]", "s32[400]", "f32[400,8]", opcode, windows="1")
    after = """bias = f32[30,8] broadcast(b), dimensions={1}
      ROOT y = f16[240] convert(f32[240] reshape(maximum(add(out, bias), p0))) }"""
    first = "b = f32[8] parameter(0) p0 = f32[30,8] broadcast(f32[] constant(0))"
    return text.replace("p0 = f32[30,8] parameter(0)", first).replace("ROOT out", "out")[:-1] + after


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("schedule", sampled(hlo.SCHEDULES_OF_ROWS, 2))
def test_users_are_fused_where_each_row_is_written_once(schedule, target):
    text = with_epilogue("set" if schedule == "inverse" else "add")
    plan = hlo.planned(text, schedule=schedule)
    assert len(plan.fusions) == 1
    assert (plan.kernels[-1].schedule != "loop") == SCHEDULES[schedule].writes_rows
    check(plan, text, target)


@pytest.mark.parametrize("target", TARGETS[1:])
def test_a_reshaped_user_of_a_scatter_into_columns_is_proved(target):
    text = hlo.scatter("f32[8,30]", "s32[400]", "f32[8,400]", "add", 0, 1, 1).replace("ROOT out", "out")
    text = text.replace("parameter(0)\np1", "broadcast(f32[] parameter(0))\np1")[:-1]
    text += "ROOT y = f32[240] negate(f32[240] reshape(out)) }"
    check(hlo.planned(text, schedule="grouped"), text, target)


@pytest.mark.parametrize("target", TARGETS[1:])
def test_each_option_for_tuning_does_the_whole_work(target):
    plan = hlo.planned(with_epilogue(), tune=True)
    (choice,) = plan.steps
    assert len(choice.options) > 1
    for option in choice.options:
        check(plan.with_steps(option), with_epilogue(), target)
    fixed = hlo.planned(with_epilogue(), tune=True, deterministic=True)
    assert not any(isinstance(step, Choice) for step in fixed.steps)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("element", ["f32", "bf16", "s8"])
def test_a_donated_table_costs_only_its_updated_rows(element, deterministic):
    text = hlo.scatter(f"{element}[8000000,128]", "s64[1000]", f"{element}[1000,128]", windows="1")
    plan = hlo.planned(text, donated=[0], deterministic=deterministic)
    assert plan.result.allocation == 0 and plan.allocations[0].kind == "donated" and prove_plan(plan)
    assert not any(isinstance(step, Copy) for step in plan.steps)
    assert sum(kernel.grid.as_int * kernel.threads for kernel in plan.kernels) < 2_000_000


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(
    ("copies", "lines"),
    [
        (0, ["y = tuple(add(multiply(a, a), b), negate(b))"]),
        (0, ["y = tuple(b, a)"]),
        (
            1,
            [
                "t = transpose(a), dimensions={1,0}",
                "u = transpose(b), dimensions={1,0}",
                "y = tuple(t, u, a)",
            ],
        ),
        (3, ["y = tuple(s32[1600] reshape(a), s32[40,40] broadcast(s32[] constant(1)), b, b)"]),
    ],
)
def test_donated_arguments_end_up_holding_results(copies, lines, target):
    text = hlo.entry("a = s32[40,40] parameter(0)", "b = s32[40,40] parameter(1)", *lines)
    plan, inputs = hlo.planned(text, donated=[0, 1]), hlo.whole_inputs(text)
    assert prove_plan(plan) and sum(isinstance(step, Copy) for step in plan.steps) == copies
    want, given = inbounds.compile(text, "reference")(*inputs), [each.copy() for each in inputs]
    for array, have, expected in zip(
        arrays(plan.result), load(plan, **settings(target))(*given), want, strict=True
    ):
        np.testing.assert_array_equal(have, expected)
        if array.allocation < 2:
            np.testing.assert_array_equal(given[array.allocation], expected)


def test_a_donation_needs_a_result_like_it():
    text = hlo.entry("x = f32[3] parameter(0)", "y = f16[3] convert(x)")
    with pytest.raises(inbounds.ArgumentError, match=r"no result is left that is f32\[3\]"):
        hlo.planned(text, donated=[0])
    with pytest.raises(inbounds.ArgumentError, match="cannot donate argument 1"):
        hlo.planned(text, donated=[1])


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("schedule", ["updates", "indices"])
def test_counting_flags_skips_those_that_are_not_set(schedule, target):
    text = hlo.scatter("f32[30,8]", "s32[400]", "pred[400,8]", windows="1")
    text = text.replace("p0, p1, p2", "f32[30,8] broadcast(f32[] constant(0)), p1, f32[400,8] convert(p2)")
    operand, ids, _ = hlo.whole_inputs(text, high=35)
    flags = np.random.default_rng(0).random((400, 8)) < 0.1
    hlo.assert_like_reference(
        inbounds.compile(text, schedule=schedule, **settings(target)), text, [operand, ids, flags]
    )
