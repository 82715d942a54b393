"""Reductions along the rows and down the columns of one array share a pass."""

import numpy as np
import pytest

import inbounds
from inbounds.analysis.proofs.plans import prove_plan
from inbounds.emitters.fusion import crossing
from inbounds.program import load
from tests import hlo
from tests.plans import TARGETS, settings
from tests.seeds import seeds

COMBINERS = hlo.combiner("f32", "add") + hlo.combiner("f32", "maximum", "larger")


@pytest.fixture
def small_arrays_cross(monkeypatch):
    monkeypatch.setattr(crossing, "_FEWEST_ELEMENTS", 1)


def fold(operand, axis, combiner="combine"):
    return f"reduce({operand}, f32[] constant(1)), dimensions={{{axis}}}, to_apply={combiner}"


def norm_gradient(rows, columns, term="multiply(centred, g)"):
    """Like that of a layer norm: the columns' terms need the rows' totals."""
    shape = f"f32[{rows},{columns}]"
    return hlo.entry(
        f"x = {shape} parameter(0)", f"g = {shape} parameter(1)", f"top = {fold('x', 1, 'larger')}",
        f"tops = {shape} broadcast(top), dimensions={{0}}", "centred = subtract(x, tops)",
        "flipped = reverse(centred), dimensions={0}", f"dw = {fold(term, 0)}",
        f"db = {fold('g', 0, 'larger')}",
        f"dot = {fold('multiply(centred, g)', 1)}", f"dots = {shape} broadcast(dot), dimensions={{0}}",
        "y = tuple(subtract(g, dots), negate(dw), db)", before=COMBINERS,
    )  # fmt: skip


def readers(plan, buffer="x_buffer"):
    return sum(any(each.name == buffer for each in kernel.parameters) for kernel in plan.kernels)


def check(plan, text, target):
    assert prove_plan(plan)
    hlo.assert_like_reference(load(plan, **settings(target), prove=False), text, hlo.whole_inputs(text))


@pytest.mark.usefixtures("small_arrays_cross")
@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("seed", seeds(4, 40))
def test_columns_whose_terms_need_their_rows_totals(seed, target):
    rng = np.random.default_rng(seed)
    text = norm_gradient(
        rng.integers(128, 150), rng.integers(*[(16, 60), (130, 300)][seed % 2]) * (1, 4)[seed // 2 % 2]
    )
    plan = hlo.planned(text)
    assert readers(plan) == 1
    check(plan, text, target)


@pytest.mark.usefixtures("small_arrays_cross")
@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_plain_sums_in_either_order(axes, target):
    sums = (f"s{axis} = {fold('x', axis)}" for axis in axes)
    text = hlo.entry(
        "x = f32[2500,20] parameter(0)", *sums, "y = tuple(s{}, s{})".format(*axes), before=COMBINERS
    )
    plan = hlo.planned(text)
    assert readers(plan) == 1
    check(plan, text, target)


@pytest.mark.usefixtures("small_arrays_cross")
@pytest.mark.parametrize("target", TARGETS[1:])
def test_terms_that_need_other_rows_totals_are_right(target):
    text = norm_gradient(131, 24, "multiply(flipped, g)")
    check(hlo.planned(text), text, target)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_gradient_of_a_layer_norm_reads_its_input_once(dtype):
    jax = pytest.importorskip("jax")

    def loss(x, scale, bias, cotangent):
        return ((jax.nn.standardize(x) * scale + bias) * cotangent).sum()

    whole, row = (jax.ShapeDtypeStruct(shape, dtype) for shape in ((6, 3000, 1536), (1536,)))
    text = jax.jit(jax.grad(loss, (0, 1, 2))).lower(whole, row, row, whole).as_text(dialect="hlo")
    plan = inbounds.compile(text, "reference").plan
    large = [k for k in plan.kernels if any(each.size.as_int == whole.size for each in k.parameters)]
    assert len(large) == 1 and prove_plan(plan)
