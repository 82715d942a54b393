"""Whole programs: random ones against the reference, long ones, opaque ops, and very large tensors."""

import numpy as np
import pytest

import inbounds
from inbounds.analysis.proofs.plans import prove_plan
from tests import hlo
from tests.plans import TARGETS, compiles_with_nvcc, settings
from tests.random_programs import random_program
from tests.seeds import seeds


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("seed", seeds(60, 5000))
def test_random_programs(seed, target):
    case = random_program(seed, deterministic=seed % 4 == 0)
    program = inbounds.compile(case.text, deterministic=seed % 4 == 0, **settings(target))
    case.check(program(*case.inputs))
    assert prove_plan(program.plan)


@pytest.mark.nvcc
@pytest.mark.parametrize("seed", seeds(8, 300))
def test_random_programs_compile_with_nvcc(seed):
    assert compiles_with_nvcc(hlo.planned(random_program(seed).text))


def chain(length, step):
    return hlo.entry("x0 = s32[6,6] parameter(0)", *(step.format(k=k, next=k + 1) for k in range(length)))


def test_a_chain_of_thousands_of_instructions():
    text = chain(
        1500, "r{k} = s32[6,6] reverse(x{k}), dimensions={{0}}  x{next} = s32[6,6] subtract(r{k}, x0)"
    )
    hlo.assert_like_reference(inbounds.compile(text, "host"), text, hlo.whole_inputs(text))


def test_diamonds_do_not_make_code_grow_exponentially():
    step = "t{k} = s32[6,6] transpose(x{k}), dimensions={{1,0}}  x{next} = s32[6,6] add(x{k}, t{k})"
    short, long = (inbounds.compile(chain(length, step), "host") for length in (100, 400))
    assert len(long.source) < 5 * len(short.source)
    hlo.assert_like_reference(short, chain(100, step), hlo.whole_inputs(chain(100, step)))


def test_an_opaque_op_is_listed_and_stops_only_a_run():
    text = hlo.entry(
        "x = f32[8] parameter(0)", 'y = f32[8] custom-call(x), custom_call_target="f"', "z = negate(y)"
    )
    report = inbounds.prove(text)
    assert report and [(each.instruction, each.opcode) for each in report.opaque] == [("y", "custom-call")]
    with pytest.raises(inbounds.UnsupportedError, match="custom-call"):
        inbounds.compile(text, "host")


@pytest.mark.parametrize("target", ["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_an_allocation_that_cannot_fit_says_its_bytes(target):
    program = inbounds.compile(hlo.entry(f"x = f32[{2**44}] iota(), iota_dimension=0"), target)
    with pytest.raises(inbounds.LimitError, match=f"{2**46} bytes"):
        program()


@pytest.mark.gpu
@pytest.mark.parametrize("size", [2**31 + 5, 2**32 + 5])
def test_tensors_past_32_bits(size):
    torch = pytest.importorskip("torch")
    x = torch.arange(251, dtype=torch.uint8, device="cuda").repeat(size // 251 + 1)[:size]
    lines = [f"x = u8[{size}] parameter(0)", f"r = u8[{size}] reverse(x), dimensions={{0}}"]
    reversed_x = inbounds.compile(hlo.entry(*lines), "cuda")(x)
    for start in (0, 2**31 - 2000, size - 2005):
        assert (
            reversed_x[start : start + 2005].tolist()
            == ((size - 1 - np.arange(start, start + 2005)) % 251).tolist()
        )
    del reversed_x
    lines = [
        lines[0],
        "z = s64[] constant(0)",
        f"w = s64[{size}] convert(x)",
        "t = s64[] reduce(w, z), dimensions={0}, to_apply=combine",
    ]
    total = inbounds.compile(hlo.entry(*lines, before=hlo.combiner("s64", "add")), "cuda")(x)
    assert total.item() == size // 251 * sum(range(251)) + sum(range(size % 251))
    indices, updates = (
        torch.tensor([size - 1, size], device="cuda"),
        torch.ones(2, dtype=torch.uint8, device="cuda"),
    )
    out = inbounds.compile(hlo.scatter(f"u8[{size}]", "s64[2]", "u8[2]"), "cuda")(x, indices, updates)
    assert torch.equal(out[:-1], x[:-1]) and out[-1].item() == x[-1].item() + 1


@pytest.mark.parametrize("target", TARGETS[::2])
def test_a_clamped_integer_equals_only_its_own_value(target):
    """Some releases of ptxas get this wrong, if they can see the clamp's 0."""
    clamped = "c = minimum(maximum(x, s32[] constant(0)), s32[] constant(3))"
    text = hlo.entry("x = s32[] parameter(0)", clamped, "y = compare(c, s32[] constant(3)), direction=EQ")
    program = inbounds.compile(text, target)
    assert [bool(program(x)) for x in range(-2, 6)] == [x >= 3 for x in range(-2, 6)]


@pytest.mark.parametrize("target", TARGETS[::2])
@pytest.mark.parametrize(
    "op", ["negate(x)", "abs(x)", "multiply(x, m)", "divide(x, m)", "subtract(add(m, negate(m)), x)"]
)
def test_the_least_short_wraps_before_it_is_widened(op, target):
    text = hlo.entry("x = s16[] parameter(0)", "m = s16[] constant(-1)", f"y = s64[] convert({op})")
    assert inbounds.compile(text, target)(-32768) == -32768
