"""An extreme and a total over the updates that equal it, as one scatter of pairs."""

import itertools

import numpy as np
import pytest

import inbounds
from inbounds.analysis.proofs.plans import prove_plan
from inbounds.emitters.scatter import winners
from tests import hlo
from tests.plans import TARGETS, settings
from tests.seeds import sampled

NUMBERS = (
    "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"
)
PROGRAM = """
extreme {{ a = {t}[] parameter(0)  b = {t}[] parameter(1)  ROOT c = {extreme}(a, b) }}
total {{ a = {u}[] parameter(0)  b = {u}[] parameter(1)  ROOT c = {total}(a, b) }}
main {{
  start = {t}[37,8] parameter(0)
  ids = s32[2500] parameter(1)
  x = {t}[2500,8] parameter(2)
  other_ids = s32[2500] parameter(3)
  y = {t}[2500,8] parameter(4)
  best = {t}[37,8] scatter(start, ids, x), {numbers}, to_apply=extreme
  won = {t}[2500,8] gather(best, ids), offset_dims={{1}}, collapsed_slice_dims={{0}}, start_index_map={{0}},
    index_vector_dim=1, slice_sizes={{1,8}}
  tie = compare(x, won), direction=EQ
  nan = compare(won, won), direction=NE
  tie_or_nan = or(tie, nan)
  nothing = {u}[] constant({nothing})
  places = {u}[2500,8] iota(), iota_dimension=0
  losers = {u}[2500,8] broadcast(nothing)
  shares = {u}[2500,8] {shares}
  none = {u}[37,8] broadcast(nothing)
  totals = {u}[37,8] scatter(none, ids, shares), {numbers}, to_apply=total
  ROOT both = tuple(best, totals)
}}"""
TOTALS = {
    "ties": ("f32", "add", 0, "convert(tie)"),
    "whole ties": ("s32", "add", 0, "convert(tie)"),
    "first": ("s64", "minimum", 2**63 - 1, "select(tie, places, losers)"),
    "last": ("s16", "maximum", -(2**15), "select(tie, places, losers)"),
}


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    monkeypatch.setattr(winners, "_FEWEST_UPDATES", 1)
    monkeypatch.setattr(winners, "_NARROWEST_ROW", 1)


def text_of(element, extreme, name):
    of_total, total, nothing, shares = TOTALS[name]
    return PROGRAM.format(
        t=element, u=of_total, extreme=extreme, total=total, nothing=nothing, shares=shares, numbers=NUMBERS
    )


def check(text, target, fusions):
    rng, inputs = np.random.default_rng(0), hlo.whole_inputs(text, low=-3, high=4)
    inputs[1][:] = (41 * rng.random(2500) ** 5).astype(np.int32) - 1  # hot, rare, empty and dropped rows
    if inputs[2].dtype.kind != "i":
        for array in inputs[0], inputs[2]:
            array.flat[rng.integers(0, array.size, 30)] = [np.nan, np.inf, -np.inf] * 10
    program = inbounds.compile(text, **settings(target))
    assert (len(program.plan.fusions) == 1) == (fusions == 1) and prove_plan(program.plan)
    for have, want in zip(program(*inputs), inbounds.compile(text, "reference")(*inputs), strict=True):
        np.testing.assert_array_equal(have.astype(np.float64), want.astype(np.float64))


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(
    ("element", "extreme", "name"),
    sampled(itertools.product(["f32", "bf16", "s16", "f64"], ["maximum", "minimum"], TOTALS), 5),
)
def test_two_scatters_run_as_one(element, extreme, name, target):
    check(text_of(element, extreme, name), target, fusions=1)


@pytest.mark.parametrize("element", ["bf16", "f16"])
@pytest.mark.parametrize("name", ["ties", "first"])
def test_computed_values_tie_once_they_are_rounded(element, name):
    computed = f"""little = {element}[] constant(0.0001)  littles = {element}[2500,8] broadcast(little)
      nudges = multiply(y, littles)  nudged = add(x, nudges)  best = """
    text = text_of(element, "maximum", name).replace("best = ", computed)
    check(text.replace("ids, x)", "ids, nudged)").replace("compare(x,", "compare(nudged,"), "host", fusions=1)


@pytest.mark.parametrize(("test", "fusions"), [("x, x", 1), ("x, y", 2), ("y, y", 2)])
@pytest.mark.parametrize("name", ["ties", "first"])
def test_nans_may_be_replaced_first(name, test, fusions):
    numbers = f"is_number = compare({test}), direction=EQ  two = f32[] constant(2)"
    numbers += "  twos = f32[2500,8] broadcast(two)  numbers = select(is_number, x, twos)  best = "
    text = text_of("f32", "maximum", name).replace("best = ", numbers)
    check(text.replace("ids, x)", "ids, numbers)"), "host", fusions)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("gather(best, ids)", "gather(best, other_ids)"),
        ("scatter(none, ids", "scatter(none, other_ids"),
        ("compare(x, won)", "compare(y, won)"),
        ("direction=EQ", "direction=GE"),
        ("select(tie,", "select(tie_or_nan,"),
        ("constant(-32768)", "constant(1200)"),
        ("places, losers", "losers, places"),
        ("iota(), iota_dimension=0", "convert(won)"),
    ],
)
def test_near_misses_stay_apart(old, new):
    text = text_of("f32", "maximum", "last")
    assert old in text
    check(text.replace(old, new), "host", fusions=2)


def test_a_forced_schedule_gets_the_scatters_as_written():
    plan = hlo.planned(text_of("f32", "maximum", "ties"), schedule="updates")
    assert [each.schedule for each in plan.fusions] == ["updates", "updates"]
