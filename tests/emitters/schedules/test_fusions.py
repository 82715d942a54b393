"""Loops, tiles and reductions at sizes that take their wide paths and their edges."""

from dataclasses import replace

import numpy as np
import pytest

from inbounds import parse_hlo
from inbounds.analysis import kernel_maps
from inbounds.analysis.hlo.size_classes import SizeClasses
from inbounds.analysis.kernel.device import H100, Device
from inbounds.analysis.proofs.plans import prove_plan
from inbounds.emitters.cuda.printer import print_cuda
from inbounds.emitters.planner import plan_module
from inbounds.program import load
from tests import hlo
from tests.plans import TARGETS, compiles_with_nvcc, settings
from tests.seeds import seeds

SMALL_CACHE = Device(90, 132, 227 << 10, 1 << 14)  # so that small arrays are planned as large ones are
ARGMAX = """larger {
  a = f32[] parameter(0)  i = s32[] parameter(1)  b = f32[] parameter(2)  j = s32[] parameter(3)
  above = compare(a, b), direction=GT
  level = compare(a, b), direction=EQ
  before = compare(i, j), direction=LT
  first = or(above, and(level, before))
  ROOT t = tuple(select(first, a, b), select(first, i, j))
}"""


def reduction(shape, axes, *after):
    lines = [f"x = f32[{shape}] parameter(0)", "zero = f32[] constant(0)"]
    lines.append(f"total = reduce(x, zero), dimensions={{{axes}}}, to_apply=combine")
    return hlo.entry(*lines, *after, before=hlo.combiner("f32", "add"))


def normalization(rows, columns):
    spread = f"spread = f32[{rows},{columns}] broadcast(total), dimensions={{0}}"
    return reduction(f"{rows},{columns}", 1, spread, "out = subtract(x, spread)")


CASES = {
    "odd loop": ("8 consecutive", hlo.entry("x = bf16[37,101] parameter(0)", "y = multiply(x, x)")),
    "stencil": ("4 consecutive", hlo.entry(
        "x = f32[9,301] parameter(0)", "p = pad(x, f32[] constant(0)), padding=1_1x1_1",
        "a = slice(p), slice={[0:9], [1:302]}", "b = slice(p), slice={[1:10], [2:303]}", "y = add(a, b)")),
    "planes": ("3 planes", hlo.entry(
        "x = u8[3,20,24,3] parameter(0)", "y = transpose(x), dimensions={0,3,1,2}")),
    "cached rows": ("in cached rows", hlo.entry(
        "x = f32[30,20] parameter(0)", "i = s32[503] parameter(1)",
        "y = gather(x, i), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, "
        "index_vector_dim=1, slice_sizes={1,20}")),
    "transpose": ("tiles are", hlo.entry(
        "x = f16[257,191] parameter(0)", "y = transpose(x), dimensions={1,0}")),
    "ragged": ("joined inside", hlo.entry(
        "a = f16[700,13] parameter(0)", "b = f16[700,27] parameter(1)",
        "y = concatenate(a, b), dimensions={1}")),
    "two passes": ("written first", hlo.entry(
        "x = f32[1009,66] parameter(0)", "t = transpose(x), dimensions={1,0}", "r = f32[1009,66] reshape(t)",
        "y = transpose(r), dimensions={1,0}")),
    "short rows": ("threads take each row", reduction("301,37", 1)),
    "long row": ("blocks share each", reduction("2,70001", 1)),
    "columns": ("blocks share each strip", reduction("3001,12", 0)),
    "middle axis": ("results each", reduction("3,200,50", 1)),
    "row in registers": ("in registers", normalization(9, 512)),
    "row in shared memory": ("in shared memory", normalization(2, 20001)),
    "argmax": ("threads take each row", hlo.entry(
        "x = f32[70,37] parameter(0)", "k = s32[70,37] iota(), iota_dimension=1",
        "y = reduce(x, k, f32[] constant(-inf), s32[] constant(0)), dimensions={1}, to_apply=larger",
        before=ARGMAX)),
}  # fmt: skip


def check(plan, text, target):
    assert prove_plan(plan)
    hlo.assert_like_reference(
        load(plan, **settings(target), prove=False), text, hlo.whole_inputs(text, low=0, high=12)
    )


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("name", CASES)
def test_each_schedule(name, target):
    reason, text = CASES[name]
    plan = hlo.planned(text, device=SMALL_CACHE)
    assert [reason in fusion.reason for fusion in plan.fusions] == [True]
    check(plan, text, target)


@pytest.mark.nvcc
@pytest.mark.parametrize("name", ["stencil", "transpose", "argmax", "row in shared memory"])
def test_nvcc_compiles_it(name):
    assert compiles_with_nvcc(hlo.planned(CASES[name][1]))


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("seed", seeds(16, 400))
def test_random_transposes(seed, target):
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(2, 6))
    shape = (np.exp(rng.dirichlet(np.ones(rank)) * np.log(60_000))).astype(int) + 1
    order, element = ",".join(map(str, rng.permutation(rank))), rng.choice(["u8", "f16", "f32", "s64"])
    then = rng.choice(
        [
            "negate(t)",
            "reverse(t), dimensions={1}",
            "concatenate(t, t), dimensions={1}",
            f"pad(t, {element}[] constant(1)), padding={'x'.join(['0_0'] * (rank - 1) + ['1_2'])}",
        ]
    )
    text = hlo.entry(
        f"x = {element}[{','.join(map(str, shape))}] parameter(0)",
        f"t = transpose(x), dimensions={{{order}}}",
        f"y = {then}",
    )
    check(hlo.planned(text, device=SMALL_CACHE), text, target)


@pytest.mark.parametrize(("device", "is_streamed"), [(SMALL_CACHE, True), (H100, False)])
def test_gathered_rows_bypass_a_cache_that_they_would_fill(device, is_streamed):
    source = print_cuda(hlo.planned(CASES["cached rows"][1], device=device).kernels)
    assert ("store_streamed(&y_buffer" in source) == is_streamed and "load_streamed" not in source


@pytest.mark.parametrize("target", TARGETS)
def test_an_input_as_large_as_the_gathered_rows_bypasses_the_cache(target):
    text = hlo.entry(
        "x = f32[30,20] parameter(0)", "i = s32[503] parameter(1)", "z = f32[503,20] parameter(2)",
        "g = gather(x, i), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, "
        "index_vector_dim=1, slice_sizes={1,20}", "y = add(g, z)",
    )  # fmt: skip
    plan = hlo.planned(text, device=SMALL_CACHE)
    source = print_cuda(plan.kernels)
    assert "load_streamed<4>(&z_buffer" in source and "load<4>(&x_buffer" in source
    check(plan, text, target)


@pytest.mark.parametrize("ids", ["m", "m,3", "8,m", "n,m"])
def test_gathered_rows_are_proved_wherever_the_named_sizes_stand(ids):
    rank = len(ids.split(","))
    module = parse_hlo(hlo.entry(
        "x = f32[1000,64] parameter(0)", f"i = s32[{ids}] parameter(1)",
        f"y = gather(x, i), offset_dims={{{rank}}}, collapsed_slice_dims={{0}}, start_index_map={{0}}, "
        f"index_vector_dim={rank}, slice_sizes={{1,64}}",
    ))  # fmt: skip
    assert prove_plan(plan_module(module, sizes=SizeClasses(module).of({"m": 500_000, "n": 8})))


def test_a_hint_on_shared_memory_prints_no_global_access():
    (kernel,) = hlo.planned(normalization(2, 48000)).kernels
    source = print_cuda([replace(kernel, streamed=kernel.scratch)])
    assert "store(&row_copy" in source and "_streamed" not in source


def test_a_tiled_transpose_coalesces_on_both_sides():
    (kernel,) = hlo.planned(
        hlo.entry("x = f32[1024,512] parameter(0)", "y = transpose(x), dimensions={1,0}")
    ).kernels
    costs = [(each.space, each.cost) for each in kernel_maps(kernel)]
    assert all(cost.sectors == cost.ideal_sectors for space, cost in costs if space == "global")
    assert all(cost.wavefronts <= 2 * cost.ideal_wavefronts for space, cost in costs if space == "shared")


def test_a_normalization_reads_its_input_once():
    (kernel,) = hlo.planned(normalization(512, 1024)).kernels
    read = sum(each.bytes for each in kernel_maps(kernel) if each.buffer == "x_buffer")
    assert read * kernel.threads * kernel.grid.as_int == 512 * 1024 * 4
