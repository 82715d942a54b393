"""Dots with their producers and consumers: proved, compiled ahead of time, interpreted, and run on a GPU."""

import dataclasses
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import inbounds
from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import H100, typical_device
from inbounds.analysis.proofs.plans import prove_kernel, prove_plan
from inbounds.emitters.planner import plan_module
from inbounds.emitters.source import print_sources
from inbounds.runtime.triton import compile_tiles
from tests import hlo
from tests.analysis.proofs.mutants import rewritten
from tests.emitters.triton import interpreter
from tests.random_programs import difference

pytest.importorskip("triton", "3.6")
PLAIN = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def product(lhs, rhs, *lines, result="f32[19,21]", after=(), numbers=PLAIN):
    """`lines` make `a` or `b` from `x` and `y`."""
    names = [
        made if any(line.startswith(f"{made} =") for line in lines) else given for made, given in ("ax", "by")
    ]
    dot = f"d = {result} dot({', '.join(names)}), {numbers}"
    return hlo.entry(f"x = {lhs} parameter(0)", f"y = {rhs} parameter(1)", *lines, dot, *after)


CASES = {
    "masked": product("f32[19,45]", "f32[45,21]"),
    "many tiles": product("f16[130,64]", "f16[64,70]", result="f32[130,70]"),
    "split depth": product("f32[19,1100]", "f32[1100,21]", after=["o = transpose(d), dimensions={1,0}"]),
    "integers": product("s8[19,45]", "s8[45,21]", result="s32[19,21]"),
    "batches": product(
        "f32[5,3,19,2]", "f32[2,21,3,5]", result="f32[3,19,21]",
        numbers="lhs_batch_dims={1}, rhs_batch_dims={2},"
        " lhs_contracting_dims={0,3}, rhs_contracting_dims={3,0}"),
    "tail is not zero": product(
        "f32[19,45]", "f32[45,21]", "one = f32[19,45] broadcast(f32[] constant(1))", "a = add(x, one)",
        "two = f32[45,21] broadcast(f32[] constant(2))", "b = maximum(y, two)"),
    "group scales": product(
        "f16[19,48]", "s8[3,16,21]", "s = f16[3,21] parameter(2)",
        "t = f16[3,16,21] broadcast(s), dimensions={0,2}",
        "m = multiply(f16[3,16,21] convert(y), t)", "b = f16[48,21] reshape(m)"),
    "slice and concatenate": product(
        "f32[30,50]", "f32[45,8]", "z = f32[45,13] parameter(2)", "a = slice(x), slice={[4:23], [5:50]}",
        "b = concatenate(y, z), dimensions={1}"),
    "dynamic slice": product(
        "f32[19,45]", "f32[3,45,21]", "k = s32[] parameter(2)", "o = s32[] constant(0)",
        "l = dynamic-slice(y, k, o, o), dynamic_slice_sizes={1,45,21}", "b = f32[45,21] reshape(l)"),
    "packed": product("f16[19,45]", "s4[45,21]{1,0:E(4)}", "b = f16[45,21] convert(y)"),
    "pred": product("pred[19,45]", "f32[45,21]", "a = f32[19,45] convert(x)", after=[
        "bias = f32[19,21] broadcast(f32[21] parameter(2)), dimensions={1}",
        "o = compare(d, bias), direction=GT"]),
    "two dots": product("f32[19,45]", "f32[45,21]", after=[
        f"e = f32[19,21] dot(negate(x), y), {PLAIN}", "o = multiply(d, e)"]),
}  # fmt: skip
ON_GPU_ONLY = {
    "bf16": product("bf16[19,45]", "s8[45,21]", "b = bf16[45,21] convert(y)", result="bf16[19,21]"),
    "libdevice": product(
        "f32[19,45]", "f32[45,21]", "a = tanh(x)", after=["o = divide(exponential(sine(d)), sqrt(abs(d)))"]
    ),
    "tuned": product("f16[40,4096]", "f16[4096,2000]", result="f32[40,2000]"),
}
TYPES = [each for each in ElementType if each.runnable and not each.is_complex]


def converted(source, target):
    """The dot is of ones, and only makes the conversion part of its kernel."""
    lines = [f"v = {source}[16,16] parameter(2)", f"c = {target}[16,16] convert(v)"]
    after = ["keep = compare(d, d), direction=EQ", f"o = select(keep, c, {target}[16,16] parameter(3))"]
    return product("f32[16,2]", "f32[2,16]", *lines, result="f32[16,16]", after=after)


def edge_values(element):
    rng = np.random.default_rng(0)
    if element.bits <= 8 and element.is_float:
        return np.arange(256, dtype=np.uint8).view(element.dtype).reshape(16, 16)
    if not element.is_float:
        low, high = element.limits
        values = [
            low,
            high,
            *(
                min(high, max(low, sign * (2**k + 2 ** max(0, k - 8) + 1)))
                for k in range(64)
                for sign in (1, -1)
            ),
        ]
        return np.resize(np.array(values, object).astype(f"{'i' if low else 'u'}8"), (16, 16)).astype(
            element.dtype
        )
    edges = [
        np.nan,
        np.inf,
        -np.inf,
        -0.0,
        127.5,
        448,
        464,
        465,
        61440,
        2.0**31,
        -(2.0**63),
        2.0**-10,
        1 + 2.0**-8 + 2.0**-40,
    ]
    with np.errstate(over="ignore"):
        return (
            np.float64([*edges, *rng.standard_normal(243) * 4.0 ** rng.integers(-9, 18, 243)])
            .astype(element.dtype)
            .reshape(16, 16)
        )


@pytest.fixture(scope="module")
def interpret():
    pytest.importorskip("torch")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), interpreter.start) as pool:
        yield lambda plan, inputs: pool.submit(interpreter.interpret, plan, inputs).result()


@pytest.mark.parametrize("name", CASES)
def test_it_is_one_proved_fusion_that_the_interpreter_runs(name, interpret):
    plan = hlo.planned(CASES[name], triton=True)
    assert {fusion.schedule for fusion in plan.fusions} == {"dot"} and prove_plan(plan)
    hlo.assert_like_reference(
        lambda *inputs: interpret(plan, inputs), CASES[name], hlo.whole_inputs(CASES[name])
    )


@pytest.mark.parametrize(
    ("name", "arch"), [("slice and concatenate", "sm_75"), ("bf16", "sm_80"), ("libdevice", "sm_90")]
)
def test_it_compiles_without_a_gpu(name, arch):
    plan = hlo.planned((CASES | ON_GPU_ONLY)[name], triton=True, device=typical_device(arch))
    assert compile_tiles(plan.kernels[0], plan.device).image.startswith(b"\x7fELF")


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES | ON_GPU_ONLY)
def test_it_runs_on_a_gpu(name):
    text = (CASES | ON_GPU_ONLY)[name]
    program = inbounds.compile(text, "cuda")
    assert program.plan.kernels[0].tiles
    hlo.assert_like_reference(program, text, hlo.whole_inputs(text), 1e-3 * (name == "libdevice"))


def check_casts(source, targets, run):
    for target in targets:
        text = converted(source, target)
        x, y, _, other = hlo.whole_inputs(text, low=1, high=2)
        inputs = x, y, edge_values(source), other
        problem = difference(run(text, inputs), inbounds.compile(text, "reference")(*inputs))
        assert not problem, f"{source} to {target}: {problem}"


@pytest.mark.parametrize("source", [each for each in TYPES if each is not ElementType.BF16], ids=str)
def test_casts_in_the_interpreter(source, interpret):
    targets = [each for each in TYPES if each is not ElementType.BF16]  # which the interpreter truncates
    check_casts(source, targets, lambda text, inputs: interpret(hlo.planned(text, triton=True), inputs)[0])


@pytest.mark.gpu
@pytest.mark.parametrize("source", TYPES, ids=str)
def test_casts_on_a_gpu(source):
    targets = map(ElementType, ["bf16", "f8e4m3fn", "s64", "u4"])
    check_casts(source, targets, lambda text, inputs: inbounds.compile(text, "cuda")(*inputs))


@pytest.mark.parametrize("element", ["s8", "u32", "s64"])
@pytest.mark.parametrize(
    "opcode",
    ["divide", "remainder", "shift-left", "shift-right-logical", "shift-right-arithmetic", "minimum"],
)
def test_integer_ops_in_the_interpreter(opcode, element, interpret):
    text = (
        converted(element, element)
        .replace("convert(v)", f"{opcode}(v, w)")
        .replace("v = ", f"w = {element}[16,16] parameter(4)\nv = ")
    )
    x, y, _, other, small = hlo.whole_inputs(text, low=-2, high=70)
    small.flat[:4] = np.array([-1, -1, 0, 0]).astype(small.dtype)
    plan = hlo.planned(text, triton=True)
    hlo.assert_like_reference(
        lambda *inputs: interpret(plan, inputs), text, [x, y, edge_values(ElementType(element)), other, small]
    )


def test_a_missing_mask_and_a_narrow_offset_are_refuted():
    def refuted(text, change):
        (kernel,) = hlo.planned(text, triton=True, deterministic=True).kernels
        claims = prove_kernel(dataclasses.replace(kernel, body=rewritten(kernel.body, change))).claims
        return {claim.kind for claim in claims if claim.verdict == "refuted"}

    def unmasked(node):
        return dataclasses.replace(node, mask=node.mask[1:]) if isinstance(node, ir.Access) else node

    def narrowed(node):
        return dataclasses.replace(node, type=ElementType.S32) if isinstance(node, ir.IndexOp) else node

    assert "bounds" in refuted(CASES["masked"], unmasked)
    # Every element has a 32-bit offset, but the masked rows past the last do not.
    assert refuted(product("f16[32767,65538]", "f16[65538,256]", result="f32[32767,256]"), narrowed) == {
        "overflow"
    }


def test_f32_keeps_its_precision_unless_the_hlo_allows_less():
    def precisions(numbers):
        (kernel,) = hlo.planned(product("f32[19,32]", "f32[32,21]", numbers=numbers), triton=True).kernels
        return [each.precision for each in kernel.body.statements if isinstance(each, ir.Dot)]

    assert precisions(PLAIN) == ["ieee"] and precisions(PLAIN + ", algorithm=dot_tf32_tf32_f32") == ["tf32"]


def test_a_plan_from_the_cache_prints_as_it_was_compiled():
    plan = plan_module(inbounds.parse_hlo(CASES["many tiles"]), H100, triton=True)
    assert (
        print_sources(pickle.loads(pickle.dumps(plan)).kernels)["triton"]
        == print_sources(plan.kernels)["triton"]
    )


def test_without_triton_the_plan_says_so():
    assert (
        "runs as a plain reduction: tiles need"
        in inbounds.compile(CASES["masked"], "host").plan.fusions[0].reason
    )
