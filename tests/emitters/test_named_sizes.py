"""One plan serves a whole class of sizes. The oracle is the reference on each call's static module."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import inbounds
from inbounds.analysis.hlo import segments
from inbounds.analysis.hlo.build import make
from inbounds.analysis.hlo.module import Computation, Module
from inbounds.analysis.hlo.size_classes import SizeClasses, with_sizes
from inbounds.analysis.hlo.sizes import NamedSize, size
from inbounds.analysis.hlo.types import ArrayShape, ElementType
from inbounds.analysis.kernel.device import H100
from inbounds.analysis.proofs.plans import prove_plan
from inbounds.emitters.planner import plan_module
from inbounds.program import load
from tests import hlo
from tests.plans import TARGETS, compiles_with_nvcc, settings
from tests.seeds import sampled

ADD = hlo.combiner("f32", "add")
ZERO = "f32[] constant(0)"
ROWS = "offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1"
INTO_ROWS = "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}"
INTO_ROWS += ", index_vector_dim=1, to_apply=combine"


def program(x, *lines):
    return hlo.entry(f"x = {x} parameter(0)", *lines, before=ADD)


def total(x, axes, *after):
    return program(x, f"total = reduce(x, {ZERO}), dimensions={{{axes}}}, to_apply=combine", *after)


def aggregation(indices="target", promise=""):
    return program(
        "f32[n,8]", "source = s32[m] parameter(1)", "w = f32[m] parameter(2)", "target = s32[m] parameter(3)",
        "offsets = s32[n+1] parameter(4)", f"rows = gather(x, source), {ROWS}, slice_sizes={{1,8}}",
        "spread = f32[m,8] broadcast(w), dimensions={0}", f"zeros = f32[n,8] broadcast({ZERO})",
        f"y = scatter(zeros, {indices}, multiply(rows, spread)), {INTO_ROWS}{promise}",
    )  # fmt: skip


CASES = {
    "flat": program("bf16[n,m]", "y = multiply(x, x)"),
    "bias": program("f32[n,12]", "b = f32[12] parameter(1)", "s = f32[n,12] broadcast(b), dimensions={1}",
                    "y = add(x, s)"),
    "named minor axis": program("f32[n,m]", "b = f32[n] parameter(1)",
                                "s = f32[n,m] broadcast(b), dimensions={0}", "y = add(x, s)"),
    "transpose": program("f32[n,m,4]", "y = transpose(x), dimensions={1,0,2}"),
    "reshape": program("f32[n,m,6]", "r = f32[n*m,2,3] reshape(x)", "y = reverse(r), dimensions={0,2}"),
    "differences": program("s32[n+1]", "a = slice(x), slice={[1:n+1]}", "b = slice(x), slice={[0:n]}",
                           "y = subtract(a, b)"),
    "shorter": program("s32[n]", "y = slice(x), slice={[1:n:2]}"),
    "joined": program("f32[n,4]", "z = f32[m,4] parameter(1)", "c = concatenate(x, z), dimensions={0}",
                      f"y = pad(c, {ZERO}), padding=1_2x0_0"),
    "size as data": program("s32[n]", "k = get-dimension-size(x), dimensions={0}",
                            "i = s32[m] iota(), iota_dimension=0", "y = add(i, s32[m] broadcast(k))"),
    "gather": program("f32[n,8]", "k = s64[m] parameter(1)",
                      f"y = gather(x, k), {ROWS}, slice_sizes={{1,8}}"),
    "window": program("f32[n,4]", f"y = reduce-window(x, {ZERO}), window={{size=3x1 pad=1_1x0_0}},"
                      " to_apply=combine"),
    "dot": program("f32[n,m]", "w = f32[m,4] parameter(1)",
                   "y = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}"),
    "row sums": total("f32[n,64]", 1),
    "named row sums": total("f32[n,m]", 1),
    "column sums": total("f32[n,8]", 0),
    "named column sums": total("f32[n,m]", 0),
    "whole sum": total("f32[n,m]", "0,1"),
    "normalization": total("f32[n,64]", 1, "s = f32[n,64] broadcast(total), dimensions={0}",
                           "y = subtract(x, s)"),
    "named normalization": total("f32[n,m]", 1, "s = f32[n,m] broadcast(total), dimensions={0}",
                                 "y = subtract(x, s)"),
    "aggregation": aggregation(),
    "sort": program("s64[m]", "y = sort-ids(x), segments=n"),
    "sort with values": program("s32[m]", "v = negate(x)  y = sort-ids(x, v), segments=n"),
}  # fmt: skip
SCATTERS = {
    "rows": hlo.scatter("f32[n,8]", "s32[m]", "f32[m,8]", windows="1"),
    "scalars": hlo.scatter("bf16[n]", "s64[m]", "bf16[m]"),
    "columns": hlo.scatter("f32[3,n]", "s32[m]", "f32[3,m]", "add", 0, 1, 1),
    "named width": hlo.scatter("f32[n,k]", "s32[m]", "f32[m,k]", windows="1"),
    "batch": hlo.scatter(
        "f32[k,n,4]", "s32[k,m]", "f32[k,m,4]", "add", 2, 1, 1,
        ", input_batching_dims={0}, scatter_indices_batching_dims={0}",
    ).replace("index_vector_dim=1", "index_vector_dim=2"),
}  # fmt: skip
CALLS = [{"n": 2, "m": 1, "k": 1}, {"n": 37, "m": 301, "k": 3}, {"n": 300, "m": 19, "k": 2}]
WIDE = (NamedSize("k", 1, 63, 8), NamedSize("m", 1, 2**21 - 1, 2**19), NamedSize("n", 2, 511, 100))


def check(module, sizes, calls, target, **options):
    names = SizeClasses(module).names
    plan = plan_module(module, sizes=tuple(each for each in sizes if each.name in names), **options)
    report = prove_plan(plan)
    assert report, report
    run = load(plan, **settings(target), prove=False)
    for call in calls:
        values = {name: call[name] for name in names}
        text = str(with_sizes(module, values))
        inputs = hlo.whole_inputs(text, low=-2, high=min(call["n"] + 3, 9 if "bf16" in text else 40))
        hlo.assert_like_reference(lambda *x, values=values: run(*x, sizes=values), text, inputs, 0.01)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("name", sampled(CASES, 2))
def test_one_plan_serves_many_sizes(name, target):
    check(inbounds.parse_hlo(CASES[name]), WIDE, CALLS, target)


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize(("schedule", "name"), sampled(itertools.product(hlo.SCHEDULES_OF_ROWS, SCATTERS), 4))
def test_every_scatter_schedule(schedule, name, target):
    text = SCATTERS[name].replace("add(a, b)", "copy(b)") if schedule == "inverse" else SCATTERS[name]
    if schedule == "private" and name == "named width":
        pytest.skip("its table has constant columns")
    check(inbounds.parse_hlo(text), WIDE, CALLS, target, schedule=schedule)


@pytest.mark.parametrize("call", [{"n": 0, "m": 5}, {"n": 5, "m": 0}, {"n": 0, "m": 0}])
@pytest.mark.parametrize("name", sampled(["sort", "joined", "gather", "named row sums", "aggregation"], 4))
def test_a_size_may_be_zero(name, call):
    module = inbounds.parse_hlo(CASES[name])
    check(module, SizeClasses(module).of(call), [call], "checked")


@pytest.mark.nvcc
@pytest.mark.parametrize(
    "name", sampled(["named normalization", "named column sums", "aggregation", "sort"], 4)
)
def test_nvcc_compiles_it(name):
    assert compiles_with_nvcc(hlo.planned(CASES[name]))


def test_a_class_follows_from_the_call_and_holds_it():
    classes, rng = SizeClasses(inbounds.parse_hlo(aggregation())), np.random.default_rng(0)
    calls = [dict(zip("nm", map(int, 2 ** rng.uniform(-1, 30, 2)), strict=True)) for _ in range(2000)]
    assert all(each.low <= call[each.name] <= each.high for call in calls for each in classes.of(call))
    assert len(set(map(classes.of, calls))) < 100
    assert classes.of({"n": 1, "m": 8000}) == classes.of({"n": 5000, "m": 3})
    with pytest.raises(inbounds.ArgumentError, match="the size n must be in"):
        classes.of({"n": -1, "m": 1})


def test_a_size_that_empties_a_dimension_is_fixed():
    classes = SizeClasses(inbounds.parse_hlo(CASES["shorter"]))
    assert classes.of({"n": 1}) == (NamedSize("n", 1, 1, 1),)
    assert classes.of({"n": 2})[0].high > 2
    with pytest.raises(inbounds.ShapeError, match=r"cannot take \[1:0:2\]"):
        classes.of({"n": 0})


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["y = add(x, f32[m] broadcast(f32[] constant(1)))"], r"f32\[n\] and f32\[m\]"),
        (["y = slice(x), slice={[0:m]}"], "cannot take"),
        (["y = f32[n-m] iota(), iota_dimension=0"], "cannot have the size"),
        (["y = f32[block] iota(), iota_dimension=0"], "give that size another"),
    ],
)
def test_shape_rules_hold_for_all_sizes(lines, message):
    with pytest.raises(inbounds.InboundsError, match=message):
        inbounds.parse_hlo(program("f32[n]", *lines))


@pytest.mark.parametrize("name", CASES)
def test_the_text_reads_back(name):
    text = str(inbounds.parse_hlo(CASES[name]))
    assert str(inbounds.parse_hlo(text)) == text


@pytest.mark.parametrize("target", TARGETS[1:])
def test_ids_are_sorted_once_for_many_scatters(target):
    n, m, rng = size("n"), size("m"), np.random.default_rng(0)
    ids = make("parameter", shape=ArrayShape(ElementType.S64, (m,)), number=0)
    ordered, order = segments.sort_ids(ids, n)
    offsets = segments.offsets_of(ordered, n)
    root = make("tuple", [ordered, order, offsets, segments.ids_of(offsets, m)])
    sort = plan_module(Module.from_entry("sort", Computation.from_root("main", root, [ids])), sizes=WIDE[1:])
    text = aggregation("with-offsets(target, offsets)", ", indices_are_sorted=true")
    scatter = hlo.planned(text, sizes=WIDE[1:], deterministic=True, schedule="grouped")
    assert prove_plan(sort) and prove_plan(scatter)
    assert not any(each.name.startswith(("sort", "scatter_offsets")) for each in scatter.kernels)

    given = np.where(rng.random(900) < 0.5, 7, rng.integers(-2, 33, 900))
    ordered, order, offsets, again = load(sort, **settings(target), prove=False)(given, sizes={"n": 30})
    kept = (given >= 0) & (given < 30)
    np.testing.assert_array_equal(order, np.argsort(np.where(kept, given, 30), kind="stable"))
    np.testing.assert_array_equal(np.diff(offsets), np.bincount(given[kept], minlength=30))
    np.testing.assert_array_equal(again, ordered)

    x, w = rng.integers(0, 5, (30, 8)).astype(np.float32), rng.integers(0, 5, 900).astype(np.float32)
    source, want = rng.integers(0, 30, 900, np.int32), np.zeros((30, 8), np.float32)
    np.add.at(want, given[kept], (x[source] * w[:, None])[kept])
    run = load(scatter, **settings(target), prove=False)
    np.testing.assert_array_equal(run(x, source[order], w[order], ordered, offsets), want)
    wild = rng.integers(-(2**31), 2**31, 31).astype(np.int32)
    assert run(x, source, w, ordered, wild).shape == want.shape  # checked mode finds no stray access


@pytest.mark.parametrize("target", TARGETS[1:])
def test_strips_of_a_named_table_are_proved_without_a_solver(target):
    module, small = inbounds.parse_hlo(aggregation().replace("8", "128")), replace(H100, l2_bytes=8192)
    sizes = NamedSize("m", 1, 4095, 1000), NamedSize("n", 1, 63, 30)
    plan = plan_module(module, small, sizes=sizes, schedule="grouped")
    assert any("4 strips" in kernel.reason for kernel in plan.kernels)
    report = prove_plan(plan)
    assert report and not {str(claim.tier) for claim in report.claims} & {"z3", "isl"}
    check(module, sizes, [{"m": 700, "n": 21}], target, device=small, schedule="grouped")


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("schedule", ["filter", "bisect"])
def test_one_launch_serves_few_rows_and_many(schedule, target):
    text = hlo.scatter("s32[n,12]", "s32[m]", "s32[m,12]", windows="1", more=", indices_are_sorted=true")
    program, rng = inbounds.compile(text, schedule=schedule, **settings(target)), np.random.default_rng(0)
    for rows in 1, 33, 128, 129, 1100:
        ids = np.sort(rng.integers(0, rows, 700, np.int32))
        operand, updates = (rng.integers(-9, 9, (count, 12), np.int32) for count in (rows, 700))
        want = operand.copy()
        np.add.at(want, ids, updates)
        np.testing.assert_array_equal(program(operand, ids, updates), want)
    assert prove_plan(hlo.planned(text, schedule=schedule))
