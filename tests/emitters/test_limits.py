"""Kernels stay within what CUDA, and each GPU, allows."""

import pytest

import inbounds
from inbounds.analysis.kernel.device import MAX_ARGUMENT_BYTES, typical_device
from inbounds.analysis.proofs.plans import prove_plan
from tests import hlo
from tests.plans import TARGETS, compiles_with_nvcc
from tests.seeds import IS_THOROUGH


def parameters(count, shape="s32[3]"):
    return [f"x{k} = {shape} parameter({k})" for k in range(count)]


def names(stem, count):
    return ", ".join(f"{stem}{k}" for k in range(count))


def concatenation(count):
    return hlo.entry(*parameters(count), f"y = concatenate({names('x', count)}), dimensions={{0}}")


def pairwise_sum(count):
    sums = (f"x{count + k} = add(x{2 * k}, x{2 * k + 1})" for k in range(count - 1))
    return hlo.entry(*parameters(count), *sums)


def many_results(count):
    results = (f"y{k} = add(x0, x{k})" for k in range(count))
    return hlo.entry(*parameters(count), *results, f"y = tuple({names('y', count)})")


def variadic(count, *lines):
    sums = [f"s{k} = add(x{k}, x{count + k})" for k in range(count)]
    body = "\n".join(["sums {", *parameters(2 * count, "s32[]"), *sums, f"t = tuple({names('s', count)}) }}"])
    return hlo.entry(*lines, before=body)


def variadic_reduction(count):
    fold = f"y = reduce({names('x', count)}{', zero' * count}), dimensions={{1}}, to_apply=sums"
    return variadic(count, *parameters(count, "s32[3,2]"), "zero = s32[] constant(0)", fold)


def variadic_scatter(count):
    numbers = "update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}"
    scatter = f"y = scatter({names('x', count)}, x0, {names('x', count)}), {numbers}, index_vector_dim=1"
    return variadic(count, *parameters(count), f"{scatter}, to_apply=sums")


@pytest.mark.parametrize("target", TARGETS[::2])
@pytest.mark.parametrize(
    ("text_of", "count"),
    [(concatenation, 512), (variadic_reduction, 260)]
    + [(concatenation, 5000), (pairwise_sum, 1024), (many_results, 600), (variadic_scatter, 260)]
    * IS_THOROUGH,
)  # fmt: skip
def test_no_kernel_has_too_many_arguments(text_of, count, target):
    text = text_of(count)
    program = inbounds.compile(text, target)
    assert max(len(kernel.parameters) for kernel in program.plan.kernels) * 8 <= MAX_ARGUMENT_BYTES
    hlo.assert_like_reference(program, text, hlo.whole_inputs(text))


@pytest.mark.nvcc
@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_88", "sm_110"])
def test_launch_bounds_fit_the_multiprocessor(arch):
    plan = hlo.planned(hlo.scatter("s32[256]", "s32[9000000]", "s32[9000000]"), device=typical_device(arch))
    assert plan.kernels[0].resident_blocks and compiles_with_nvcc(plan)


def test_an_architecture_that_the_table_lacks_is_planned_for():
    device = typical_device("sm_130")
    assert device.arch == "sm_130" and prove_plan(hlo.planned(concatenation(2), device=device))
    with pytest.raises(inbounds.ArgumentError, match="unknown architecture"):
        typical_device("hopper")
