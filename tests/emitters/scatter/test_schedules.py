"""Each scatter schedule, forced, against the reference."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import inbounds
from inbounds.analysis.kernel.device import H100, typical_device
from inbounds.analysis.proofs.plans import prove_plan
from inbounds.emitters.cuda.printer import print_cuda
from inbounds.emitters.scatter.choice import SCHEDULES
from inbounds.program import load
from tests import hlo
from tests.plans import TARGETS, compiles_with_nvcc, settings
from tests.random_programs import random_large_scatter, random_scatter
from tests.seeds import seeds

ROWS = hlo.scatter("f32[40,8]", "s32[3000]", "f32[3000,8]", windows="1")


def first_that_fits(generate, schedule, seed):
    """The first of this seed's scatters that the schedule can run, and whether it is to be deterministic."""
    for attempt in itertools.count(1000 * seed):
        deterministic = attempt % 3 == 0
        case = generate(attempt, deterministic)
        try:
            hlo.planned(case.text, schedule=schedule, deterministic=deterministic)
        except inbounds.UnsupportedError:
            continue
        return case, deterministic


@pytest.mark.parametrize("target", ["host", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("seed", seeds(3, 500))
@pytest.mark.parametrize("schedule", [*hlo.SCHEDULES_OF_ROWS, "bisect"])
def test_many_blocks(schedule, seed, target):
    case, deterministic = first_that_fits(random_large_scatter, schedule, seed)
    case.check(inbounds.compile(case.text, target, deterministic, schedule=schedule)(*case.inputs))


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("seed", seeds(3, 60))
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_any_dimension_numbers(schedule, seed, target):
    case, deterministic = first_that_fits(random_scatter, schedule, seed)
    program = inbounds.compile(case.text, deterministic=deterministic, schedule=schedule, **settings(target))
    case.check(program(*case.inputs))
    assert prove_plan(program.plan)


def text_for(schedule, text=ROWS):
    if schedule == "tiles":
        return hlo.scatter("f32[40,8]", "s32[1100]", "f32[1100,2,8]", windows="1,2", inserted="")
    if schedule == "bisect":
        return text.replace("to_apply", "indices_are_sorted=true, to_apply")
    return text.replace("add(a, b)", "copy(b)") if schedule == "inverse" else text


@pytest.mark.parametrize("promise", ["indices_are_sorted", "unique_indices"])
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_broken_promise_touches_nothing_outside(schedule, promise):
    text = text_for(schedule)
    text = text if promise in text else text.replace("to_apply", f"{promise}=true, to_apply")
    if (schedule, promise) == ("banded", "unique_indices"):
        pytest.skip("it does not take unique indices")
    operand, indices, updates = hlo.whole_inputs(text, low=-60, high=100)
    indices[::7] = np.iinfo(np.int32).max
    try:
        assert inbounds.compile(text, schedule=schedule, checked=True)(operand, indices, updates).shape == (
            40,
            8,
        )
    except inbounds.BackendError as fault:
        assert (promise == "unique_indices" or schedule in ("grouped", "runs")) and "race" in str(fault)


@pytest.mark.nvcc
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_it_compiles_for_the_oldest_gpu(schedule):
    assert compiles_with_nvcc(
        hlo.planned(text_for(schedule), schedule=schedule, device=typical_device("sm_75"))
    )


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [1, 300, 4096, 100_000])
def test_a_hundred_deterministic_runs_give_the_same_bits(rows):
    rng = np.random.default_rng(0)
    program = inbounds.compile(hlo.scatter(f"f32[{rows}]", "s32[500000]", "f32[500000]"), "cuda", True)
    indices = (rows * rng.random(500_000) ** 4).astype(np.int32)
    inputs = np.zeros(rows, np.float32), indices, rng.standard_normal(500_000, np.float32)
    assert len({program(*inputs).tobytes() for _ in range(100)}) == 1


@pytest.mark.parametrize(
    ("text", "deterministic", "chosen"),
    [
        (hlo.scatter("f32[100]", "s32[9000000]", "f32[9000000]"), False, "private"),
        (hlo.scatter("f32[500000]", "s32[9000000]", "f32[9000000]"), False, "indices"),
        (hlo.scatter("f32[500000]", "s32[9000000]", "f32[9000000]"), True, "grouped"),
        (hlo.scatter("f32[90000,512]", "s32[400000]", "f32[400000,512]", windows="1"), False, "grouped"),
        (hlo.scatter("f32[500000]", "s32[9000000]", "f32[9000000]", "set"), True, "inverse"),
    ],
    ids=lambda value: value if value in SCHEDULES else "",
)
def test_the_choice_and_its_reason(text, deterministic, chosen):
    (fusion,) = hlo.planned(text, deterministic=deterministic).fusions
    assert fusion.schedule == chosen and f"microseconds: {chosen}" in fusion.reason


def test_a_schedule_that_cannot_run_says_why():
    with pytest.raises(inbounds.UnsupportedError, match="not known to be associative"):
        hlo.planned(ROWS.replace("add(a", "subtract(a"), schedule="private")
    with pytest.raises(inbounds.ArgumentError, match="choose from updates"):
        hlo.planned(ROWS, schedule="fastest")


def test_unique_windows_whose_indices_have_several_batch_axes_are_proved():
    text = hlo.scatter(
        "s32[8,8]", "s32[3,2,3]", "s32[3,5,3]", "maximum", "1", "0", "1,0", ", unique_indices=true"
    )
    assert prove_plan(hlo.planned(text, schedule="updates"))


MESSAGES = """
add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT sum = f32[] add(a, b) }}
ENTRY main {{
  totals = f32[700,4] parameter(0)
  targets = s32[{batch}] parameter(1)
  table = f32[50,4] parameter(2)
  sources = s32[{batch}] parameter(3)
  weights = {weight}[{batch}] parameter(4)
  rows = f32[{batch},4] gather(table, sources), offset_dims={{{rank}}}, collapsed_slice_dims={{0}},
    start_index_map={{0}}, index_vector_dim={rank}, slice_sizes={{1,4}}
  read = {weight}[{batch}] {reading}
  wide = f32[{batch}] convert(read)
  scales = f32[{batch},4] broadcast(wide), dimensions={{{axes}}}
  messages = f32[{batch},4] multiply(rows, scales)
  ROOT sums = f32[700,4] scatter(totals, targets, messages), update_window_dims={{{rank}}},
    inserted_window_dims={{0}}, scatter_dims_to_operand_dims={{0}}, index_vector_dim={rank}, to_apply=add
}}"""


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("batch", "weight", "reading"),
    [
        ("3001", "f32", "copy(weights)"),
        ("3001", "pred", "reverse(weights), dimensions={0}"),
        ("50,50", "s8", "transpose(weights), dimensions={1,0}"),
        ("50,50", "bf16", "copy(weights)"),
        ("3001", "f64", "copy(weights)"),
        ("3001", "s64", "copy(weights)"),
        ("3001", "s4", "copy(weights)"),
    ],
)
def test_indices_and_weights_of_gathered_rows_are_sorted_along(batch, weight, reading, target):
    axes = "0,1" if "," in batch else "0"
    text = MESSAGES.format(batch=batch, weight=weight, reading=reading, axes=axes, rank=len(axes.split(",")))
    program = inbounds.compile(text, schedule="grouped", **settings(target))
    (walk,) = (each for each in program.plan.kernels if each.name.startswith("scatter_walk"))
    read = {each.name.partition("_")[0] for each in walk.parameters}
    assert "sources" not in read and ("weights" in read) == ("copy" not in reading)
    hlo.assert_like_reference(program, text, hlo.whole_inputs(text, high=45))
    assert prove_plan(program.plan)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(("element", "opcode"), [("f32", "add"), ("s8", "xor"), ("f64", "minimum")])
def test_common_scalar_keys_are_totalled_in_their_block(element, opcode, target):
    text = hlo.scatter(f"{element}[5000]", "s32[66001]", f"{element}[66001]", opcode)
    operand, _, updates = hlo.whole_inputs(text, low=-90, high=90)
    # The commonest keys share slots with each other, and with that of the dropped entries.
    ranks = np.random.default_rng(0).zipf(1.3, 66001) % 5200
    indices = (ranks % 3 * 2048 + ranks // 3 + 903).astype(np.int32) * np.where(ranks % 7, 1, 3)
    program = inbounds.compile(text, schedule="indices", **settings(target))
    assert program.plan.kernels[-1].shared_bytes and prove_plan(program.plan)
    hlo.assert_like_reference(program, text, [operand, indices.astype(np.int32), updates])


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("schedule", ["updates", "indices"])
def test_updates_that_would_fill_the_cache_are_streamed_past_it(schedule, target):
    assert not any(each.streamed for each in hlo.planned(ROWS, schedule=schedule).kernels)
    plan = hlo.planned(ROWS, schedule=schedule, device=replace(H100, l2_bytes=1 << 14))
    assert "load_streamed<4>(&" in print_cuda(plan.kernels)
    hlo.assert_like_reference(load(plan, **settings(target)), ROWS, hlo.whole_inputs(ROWS, high=45))
