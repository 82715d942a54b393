"""Scans along any axis and in either direction, against NumPy and a plain Python loop."""

import numpy as np
import pytest

import inbounds
from inbounds.analysis.hlo.sizes import NamedSize
from inbounds.analysis.proofs.plans import prove_plan
from inbounds.program import load
from tests import hlo
from tests.plans import TARGETS, compiles_with_nvcc, settings
from tests.seeds import sampled

BACKENDS = ["reference", *TARGETS[1:]]
SHAPES = [
    ((5, 7), 1), ((70, 37), 1), ((3, 1000), 1), ((9001,), 0), ((2, 20_004), 1),
    ((50, 12), 0), ((3001, 8), 0), ((3, 130, 5), 1),
]  # fmt: skip


def listed(shape):
    return ",".join(map(str, shape))


def affine(shape, axis, flags=", is_associative=true"):
    """Composes the functions x -> a * x + b, so any change of order shows."""
    whole, piece = f"u32[{listed(shape)}]", f"u32[{listed(shape[:axis] + shape[axis + 1 :])}]"
    body = f"""step {{
      c = {piece} parameter(0)  d = {piece} parameter(1)  a = {piece} parameter(2)  b = {piece} parameter(3)
      offset = add(multiply(b, c), d)
      ROOT t = tuple(offset, multiply(a, c), offset)
    }}"""
    return hlo.entry(
        f"a = {whole} parameter(0)", f"b = {whole} parameter(1)", f"start = {piece} parameter(2)",
        f"y = scan(a, b, start, start), dimensions={{{axis}}}, num_carries=2{flags}, to_apply=step",
        before=body,
    )  # fmt: skip


def check_affine(program, shape, axis, is_reverse=False):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 2**32, (2, *shape), np.uint32) | 1
    carry = start = rng.integers(0, 2**32, shape[:axis] + shape[axis + 1 :], np.uint32)
    want = np.empty_like(a)
    with np.errstate(over="ignore"):
        for k in range(shape[axis])[:: -1 if is_reverse else 1]:
            want[(slice(None),) * axis + (k,)] = carry = carry * a.take(k, axis) + b.take(k, axis)
        factors = start * a.prod(axis, np.uint32)
    for have, expected in zip(program(a, b, start), (want, factors, carry), strict=True):
        np.testing.assert_array_equal(have, expected)


@pytest.mark.parametrize("target", BACKENDS)
@pytest.mark.parametrize(
    ("shape", "axis", "is_reverse"), sampled([(*each, way) for each in SHAPES for way in (False, True)], 3)
)
def test_an_associative_scan_keeps_its_order(shape, axis, is_reverse, target):
    text = affine(shape, axis, f", is_associative=true, is_reverse={str(is_reverse).lower()}")
    program = inbounds.compile(text, **settings(target))
    check_affine(program, shape, axis, is_reverse)
    assert target == "reference" or prove_plan(program.plan)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("axis", [0, 1])
def test_any_other_body_is_applied_step_by_step(axis, target):
    program = inbounds.compile(affine((90, 70), axis, ""), **settings(target))
    check_affine(program, (90, 70), axis)
    assert len(program.plan.kernels) == 1


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(("shape", "axis"), [(("n",), 0), (("n", 4), 0), (("n", 40), 1)])
def test_a_named_extent(shape, axis, target):
    plan = hlo.planned(affine(shape, axis), sizes=(NamedSize("n", 1, 1 << 20, 1 << 15),))
    program = load(plan, **settings(target))
    for n in (1, 33, 2100):
        check_affine(program, (n, *shape[1:]), axis)


@pytest.mark.parametrize("target", BACKENDS)
@pytest.mark.parametrize("length", [0, 6])
def test_a_body_that_mixes_its_slice(length, target):
    body = f"""{hlo.combiner("s32", "add")} step {{
      x = s32[4] parameter(0)  carry = s32[] parameter(1)
      total = reduce(x, carry), dimensions={{0}}, to_apply=combine
      flipped = reverse(x), dimensions={{0}}
      ROOT t = tuple(add(flipped, s32[4] broadcast(total)), total)
    }}"""
    scan = "y = scan(x, s32[] constant(5)), dimensions={1}, num_carries=1, is_reverse=true, to_apply=step"
    program = inbounds.compile(
        hlo.entry(f"x = s32[4,{length}] parameter(0)", scan, before=body), **settings(target)
    )
    x = np.arange(4 * length, dtype=np.int32).reshape(4, length) ** 2
    outputs, total = program(x)
    np.testing.assert_array_equal(outputs, x[::-1] + 5 + x.sum(0)[::-1].cumsum()[::-1])
    assert total == 5 + x.sum()


@pytest.mark.parametrize("target", BACKENDS)
def test_a_scan_without_inputs_and_one_without_carries(target):
    bodies = """twice { c = s32[] parameter(0)  ROOT t = tuple(c, add(c, c)) }
                square { x = s32[] parameter(0)  ROOT y = multiply(x, x) }"""
    text = hlo.entry(
        "p = (s32[5], s32[]) scan(s32[] constant(1)), dimensions={0}, num_carries=1, to_apply=twice",
        "y = scan(p#0), dimensions={0}, num_carries=0, to_apply=square", before=bodies,
    )  # fmt: skip
    assert inbounds.compile(text, **settings(target))().tolist() == [1, 4, 16, 64, 256]


def cumulative_sum(element, length):
    body = f"""step {{ x = {element}[] parameter(0)  c = {element}[] parameter(1)  s = add(x, c)
                       ROOT t = tuple(s, s) }}"""
    scan = f"scan(x, {element}[] constant(0)), dimensions={{0}}, num_carries=1, is_associative=true"
    lines = f"x = {element}[{length}] parameter(0)", f"both = {scan}, to_apply=step", "y = copy(both#0)"
    return hlo.entry(*lines, before=body)


@pytest.mark.parametrize("target", BACKENDS)
def test_a_sum_of_16_bit_floats_accumulates_in_f32(target):
    ones = np.ones(4096, inbounds.analysis.hlo.types.ElementType.BF16.dtype)
    assert inbounds.compile(cumulative_sum("bf16", 4096), **settings(target))(ones)[-1] == 4096


@pytest.mark.nvcc
def test_a_long_vector_is_scanned_by_the_whole_gpu():
    plan = hlo.planned(cumulative_sum("f32", 1 << 26))
    assert plan.kernels[-1].grid.as_int >= plan.device.multiprocessors
    assert prove_plan(plan) and compiles_with_nvcc(plan)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(
    "window", ["size=1x300 pad=0_0x299_0", "size=1x300 pad=0_0x0_299", "size=40x1 pad=0_39x0_0"]
)
def test_a_cumulative_window_is_a_scan(window, target):
    first = """first { a = s32[] parameter(0)  b = s32[] parameter(1)
      found = compare(a, s32[] constant(0)), direction=NE  ROOT c = select(found, a, b) }"""
    fold = f"y = reduce-window(x, s32[] constant(0)), window={{{window}}}, to_apply=first"
    text, rng = hlo.entry("x = s32[40,300] parameter(0)", fold, before=first), np.random.default_rng(0)
    program = inbounds.compile(text, **settings(target))
    assert [fusion.schedule for fusion in program.plan.fusions] == ["scan"]
    x = rng.integers(1, 99, (40, 300), np.int32) * (rng.random((40, 300)) < 0.05)
    hlo.assert_like_reference(program, text, [x])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_carries=2", "num_carries=5", "has num_carries=5"),
        ("dimensions={1}", "dimensions={2}", "out of range"),
        ("b = u32[5,7]", "b = u32[5,8]", "one length along dimension 1"),
        ("multiply(a, c), offset", "s32[5] convert(a), offset", "a carry from step"),
    ],
)
def test_a_bad_scan_is_refused(old, new, message):
    with pytest.raises(inbounds.ShapeError, match=message):
        inbounds.parse_hlo(affine((5, 7), 1).replace(old, new))
