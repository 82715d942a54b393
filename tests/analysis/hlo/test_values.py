"""Ops whose values are easy to get nearly right."""

import ml_dtypes
import numpy as np
import pytest

import inbounds
from tests import hlo
from tests.plans import TARGETS, settings

BACKENDS = ["reference", *TARGETS[::2]]


@pytest.mark.parametrize("target", BACKENDS)
@pytest.mark.parametrize(
    ("element", "dtype", "digits", "tiny"),
    [("bf16", ml_dtypes.bfloat16, 8, 2.0**-100), ("f16", np.float16, 11, 2.0**-24),
     ("f32", np.float32, 24, 2.0**-100), ("f64", np.float64, 53, 2.0**-200)],
)  # fmt: skip
def test_fma_rounds_once(element, dtype, digits, tiny, target):
    """The product lies halfway between two floats, so the addend decides, however small it is."""
    odd = 2 ** (digits - 1) + 1
    lines = [f"{name} = {element}[2] parameter({k})" for k, name in enumerate("abc")]
    program = inbounds.compile(hlo.entry(*lines, "y = fma(a, b, c)"), **settings(target))
    have = program(np.full(2, odd, dtype), np.full(2, 3, dtype), np.array([-tiny, tiny], dtype))
    assert list(map(int, have)) == [3 * odd - 1, 3 * odd + 1]


@pytest.mark.parametrize("target", BACKENDS)
def test_powers_of_two_are_exact(target):
    text = hlo.entry("x = f32[200] parameter(0)", "p = exp2(x)", "y = tuple(p, log2(p))")
    x = np.arange(-100, 100, dtype=np.float32)
    powers, back = inbounds.compile(text, **settings(target))(x)
    assert powers.tolist() == [2.0**k for k in range(-100, 100)] and back.tolist() == x.tolist()


@pytest.mark.parametrize("target", BACKENDS)
def test_a_tuple_member_may_be_written_with_a_hash(target):
    text = hlo.entry(
        "%inner = tuple(s32[] constant(5), s32[] constant(7))",
        "%outer = tuple(%inner, s32[] constant(100))",
        "%y = subtract(add(%outer#0#1, s32[] %outer#1), %outer#0#0)",
    )
    assert inbounds.compile(text, **settings(target))() == 102
    with pytest.raises(inbounds.ShapeError, match="cannot take element 2"):
        inbounds.parse_hlo(text.replace("#0#1", "#0#2"))


@pytest.mark.parametrize("target", BACKENDS)
@pytest.mark.parametrize("element", ["bf16", "f32", "f64"])
@pytest.mark.parametrize(("opcode", "winner"), [("maximum", 0.0), ("minimum", -0.0)])
def test_a_combiner_puts_negative_zero_below_positive_zero(opcode, winner, element, target):
    text = hlo.entry(
        f"x = {element}[4,2] parameter(0)",
        f"loser = {element}[] constant({-winner})",
        "reduced = reduce(x, loser), dimensions={1}, to_apply=combine",
        "pooled = reduce-window(x, loser), window={size=1x2}, to_apply=combine",
        f"start = {element}[4] broadcast(loser), dimensions={{}}",
        "rows = s32[4,2] iota(), iota_dimension=0",
        "scattered = scatter(start, rows, x), update_window_dims={}, inserted_window_dims={0},",
        "    scatter_dims_to_operand_dims={0}, index_vector_dim=2, to_apply=combine",
        "y = tuple(reduced, pooled, scattered)",
        before=hlo.combiner(element, opcode),
    )
    rows = [[winner, -winner], [-winner, winner], [-winner, -winner], [np.nan, winner]]
    x = np.array(rows).astype(inbounds.parse_hlo(text).entry.parameters[0].array.element.dtype)
    for have in inbounds.compile(text, **settings(target))(x):
        assert [repr(float(each)) for each in have.flat] == [*map(repr, (winner, winner, -winner)), "nan"]
