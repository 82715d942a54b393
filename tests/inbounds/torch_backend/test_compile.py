"""The backend as users call it: through `torch.compile`, Inductor and our compiled kernels."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import inbounds
from inbounds.runtime.signature import flattened

torch = pytest.importorskip("torch", "2.9")

from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from tests.inbounds.torch_backend.harness import assert_agrees, copied, observed  # noqa: E402
from tests.inbounds.torch_backend.random_models import Model  # noqa: E402
from tests.seeds import seeds  # noqa: E402

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def strictly(function, options=(), **settings):
    options = {"strict": True, **dict(options)}
    return torch.compile(function, backend="inbounds", fullgraph=True, options=options, **settings)


def two_layers(x, weights, edges):
    for _ in range(2):
        x = torch.zeros_like(x).index_add(0, edges[1], x[edges[0]] * weights[:, None]).tanh()
    return x


def a_graph(nodes, edges, device, width=32):
    x, weights = torch.randn(nodes, width, device=device), torch.randn(edges, device=device) / 8
    return [x.requires_grad_(), weights.requires_grad_(), torch.randint(nodes, (2, edges), device=device)]


def run_python(code):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=Path(__file__).parents[3]
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("seed", seeds(2, 60))
def test_a_random_model_agrees_with_eager(seed, device):
    model = Model(1000 + seed, steps=4)
    compiled = strictly(model.function(), dynamic=seed % 2 == 1)
    assert_agrees(compiled, model.function(), model.inputs(device=device))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dynamic", [None, True])
def test_a_transposed_table_may_change_its_size(dynamic, device):
    def cached(keys, positions, new):
        return keys.transpose(1, 2).index_copy(2, positions, new)

    compiled = strictly(cached, dynamic=dynamic)
    for length in 9, 11, 14:
        inputs = [torch.randn(2, length, 3, 8), torch.tensor([1, 4]), torch.randn(2, 3, 2, 8)]
        inputs = [each.to(device) for each in inputs]
        assert_close(compiled(*inputs), cached(*inputs), check_stride=True)


@pytest.mark.parametrize("device", DEVICES)
def test_changing_sizes_compile_once_and_come_back_from_the_cache(device):
    from torch._dynamo.utils import counters

    counters.clear()
    for _ in range(2):
        torch.compiler.reset()
        compiled = strictly(two_layers, dynamic=True)
        for nodes, edges in (40, 301), (57, 120), (9, 700):
            assert_agrees(compiled, two_layers, a_graph(nodes, edges, device), atol=1e-4, rtol=1e-4)
    assert counters["stats"]["unique_graphs"] == 2
    assert counters["aot_autograd"]["autograd_cache_hit"] == 1


@pytest.mark.parametrize("device", DEVICES)
def test_an_input_is_updated_without_a_copy(device):
    from torch._inductor.utils import run_and_get_code

    def update(table, ids, rows):
        table.index_add_(0, ids, rows).index_add_(0, ids, table[ids.flip(0)])

    inputs = [torch.randn(9, 1, 4), torch.tensor([1, 1, 7]), torch.randn(3, 1, 4)]
    have, want = ([each.to(device) for each in copied(inputs)] for _ in range(2))
    _, (code,) = run_and_get_code(strictly(update), *have)
    update(*want)
    assert_close(have, want)
    assert code.count("= torch.ops.inbounds_backend.fusion") == 0
    assert not re.search(r"empty_strided\w*\(\(9, ", code)


@pytest.mark.parametrize("device", DEVICES)
def test_an_input_is_updated_without_a_copy_in_training(device):
    from torch._inductor.utils import run_and_get_code

    class Memory(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("table", torch.arange(3600.0, device=device).view(900, 4).clone())

        def forward(self, ids, x):
            recalled = self.table[ids] * x
            self.table.index_add_(0, ids, recalled.detach())
            return recalled

    ours, eager = Memory(), Memory()
    inputs = [torch.tensor([1, 1, 7], device=device), torch.randn(3, 4, device=device, requires_grad=True)]
    have, codes = run_and_get_code(observed, strictly(ours), copied(inputs))
    assert_close([have, ours.table], [observed(eager, copied(inputs)), eager.table])
    assert len(codes) == 2 and not re.search(r"empty_strided\w*\(\(900, ", "".join(codes))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("copy", [torch.Tensor.long, torch.Tensor.clone])
def test_a_gradient_uses_the_index_as_it_was_before_its_mutation(copy, device):
    def advance(x, positions):
        rows = x[copy(positions)] * 2
        positions.add_(1)
        return rows

    x = torch.randn(6, 2, device=device, requires_grad=True)
    assert_agrees(strictly(advance), advance, [x, torch.tensor([0, 2, 2], dtype=torch.int32, device=device)])


@pytest.mark.parametrize(
    ("function", "strict"),
    [
        (lambda x, ids: x[ids + 1], True),
        (lambda x, ids: x.index_select(0, ids + 1), False),
        (lambda x, ids: torch.zeros_like(x).index_add(0, ids.long(), x[:30]), False),
        (lambda x, ids: torch.zeros_like(x).index_add(0, ((ids + 1) % 8)[:20], x[:20]), True),
        (lambda x, ids: x[ids[::2].contiguous()], True),
    ],
)
def test_a_gradient_uses_a_computed_index_after_the_caller_changed_its_source(function, strict):
    def gradient(function, ids):
        result = function(x, ids)
        ids.numpy().fill(0)  # which no version counter sees
        return torch.autograd.grad(result.square().sum(), x)

    x, ids = torch.randn(40, 6, requires_grad=True), torch.randint(8, (30,), dtype=torch.int32)
    compiled = strictly(function, {"strict": strict})
    assert_close(gradient(compiled, ids.clone()), gradient(function, ids))


@pytest.mark.parametrize("device", DEVICES)
def test_a_number_may_be_assigned_to_rows(device):
    def marked(x, ids):
        is_chosen, y = torch.zeros(len(x), dtype=torch.bool, device=device), x * 2
        is_chosen[ids], y[ids] = 1, 2.5
        return is_chosen, y

    x, ids = torch.randn(9, 3, device=device, requires_grad=True), torch.tensor([7, -1, 2], device=device)
    assert_agrees(strictly(marked), marked, [x, ids])


def test_an_embedding_may_be_updated_before_the_backward_pass():
    def layer(table, x, edges):
        return torch.zeros_like(table).index_add(0, edges[1], torch.embedding(table, edges[0]) * x)

    table, x, edges = torch.randn(8, 6), torch.randn(30, 6, requires_grad=True), torch.randint(8, (2, 30))
    result, rows = strictly(layer)(table, x, edges), table[edges[0]]
    table.data.mul_(0.5)
    assert_close(torch.autograd.grad(result.sum(), x)[0], rows)


def read_between_updates(table, ids, weights):
    rows = table.index_add_(0, ids[:2], torch.ones_like(table[:2]))[ids] * weights
    table.index_add_(0, ids[:2], torch.ones_like(table[:2]))
    return rows


def copied_between_updates(table, ids, weights):
    copy = table.index_add_(0, ids, weights.detach()).clone()
    table.index_add_(0, ids, weights.detach())
    return copy


def copied_after_an_update(table, ids, weights):
    return table.index_add_(0, ids, weights.detach()).clone()


def views_of_a_copy(table, ids, weights):
    copy = table.index_add_(0, ids, weights.detach()).clone()
    return copy[:1], copy[1:], weights * 2


def views_with_a_gradient(table, ids, weights):
    updated = table.index_add(0, ids, weights)
    table.copy_(updated.detach())
    return updated[:, :1], updated[:, 1:]


def cast_there_and_back(table, ids, weights):
    return table.index_add_(0, ids, weights.detach()).double().float()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "function",
    [
        read_between_updates,
        copied_between_updates,
        copied_after_an_update,
        views_of_a_copy,
        views_with_a_gradient,
        cast_there_and_back,
    ],
)
def test_no_result_or_saved_tensor_lies_in_a_mutated_input(function, device):
    def then_cleared(function):
        return lambda table, *rest: (*flattened([function(table, *rest)]), table.zero_())

    inputs = [torch.randn(3, 4), torch.arange(8) % 3, torch.randn(8, 4, requires_grad=True)]
    assert_agrees(then_cleared(strictly(function)), then_cleared(function), [x.to(device) for x in inputs])


def test_no_part_of_a_tensor_subclass_lies_in_a_mutated_input():
    from torch.testing._internal.two_tensor import TwoTensor

    def paired(table, ids, pair):
        return TwoTensor(table.index_add_(0, ids, torch.ones(len(ids))).clone(), pair.b * 2)

    table = torch.zeros(3)
    result = strictly(paired)(table, torch.tensor([0, 2, 2]), TwoTensor(torch.ones(3), torch.ones(3)))
    table.zero_()
    assert result.a.tolist() == [1, 0, 2]


class Learning(torch.autograd.Function):
    """It adds its gradient to a table."""

    @staticmethod
    def forward(ctx, x, table, ids):
        ctx.table, ctx.ids = table, ids
        return x + 1

    @staticmethod
    def backward(ctx, gradient):
        ctx.table.index_add_(0, ctx.ids, gradient)
        return gradient, None, None


@pytest.mark.parametrize("in_forward_too", [False, True])
def test_the_backward_pass_may_mutate_an_input(in_forward_too):
    def step(x, table, edges):
        rows = Learning.apply(x[edges[0]] * table[edges[1]], table, edges[1])
        if in_forward_too:
            table.mul_(2)
        return rows

    x, _, edges = a_graph(5, 40, "cpu")
    assert_agrees(strictly(step), step, [x, torch.randn(5, 32), edges])


@pytest.mark.parametrize("device", DEVICES)
def test_the_gradient_of_a_parameter_that_all_edges_share_is_fused(device):
    def attend(x, direction, edges):
        scores = ((x[edges[0]] + x[edges[1]]).tanh() * direction).sum(-1, keepdim=True)
        return torch.zeros_like(x).index_add(0, edges[1], x[edges[0]] * scores / 99)

    reports = []
    compiled = strictly(attend, {"report": reports.append}, dynamic=True)
    for nodes, count in (50, 900), (700, 20_001):
        x, direction = (torch.randn(rows, 32, dtype=torch.float64, device=device) for rows in (nodes, 1))
        edges = torch.randint(nodes, (2, count), device=device)
        assert_agrees(compiled, attend, [x.requires_grad_(), direction.requires_grad_(), edges])
    assert not [op for op in reports[0].left if "sum" in op.name]


def highest(x, weights, edges, includes_self=False):
    targets = edges[1][:, None].expand(-1, x.shape[1])
    return (x * 1.37).scatter_reduce(
        0, targets, x[edges[0]] * weights[:, None], "amax", include_self=includes_self
    )


def checkpointed(*inputs):
    return checkpoint(highest, *inputs, use_reentrant=False)


def in_two_checkpoints(x, weights, edges):
    weights = weights.detach().sigmoid()
    return checkpointed(checkpointed(x, weights, edges), weights, edges)


MAXIMA = {
    "checkpointed": checkpointed,
    "with its own": lambda *inputs: highest(*inputs, includes_self=True),
    "saved between checkpoints": in_two_checkpoints,
    "with a constant": lambda x, _, edges: torch.full_like(x, 0.1).index_reduce(
        0, edges[1], x[edges[0]], "amax"
    ),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", MAXIMA)
def test_a_maximum_of_16_bit_floats_finds_its_winners(name, strict, device):
    x, weights, edges = a_graph(13, 20, "cpu")
    inputs = [each.to(device) for each in (x.bfloat16(), (weights + 1).bfloat16(), edges)]
    have, want = (
        observed(each, copied(inputs)) for each in (strictly(MAXIMA[name], {"strict": strict}), MAXIMA[name])
    )
    assert (have[-2] - want[-2]).float().norm() <= 0.05 * want[-2].float().norm()


@pytest.mark.parametrize("strict", [False, True])
def test_an_index_outside_is_an_error(strict):
    compiled = strictly(two_layers, {"strict": strict})
    x, weights, edges = a_graph(5, 8, "cpu")
    edges[0, 0] = -5
    with torch.no_grad():
        assert_close(compiled(x, weights, edges), two_layers(x, weights, edges))
        for row, index in (0, 5), (0, -6), (1, -1), (1, 2**32 + 1):
            bad = edges.clone()
            bad[row, 3] = index
            with pytest.raises(RuntimeError, match="index out of bounds"):
                compiled(x, weights, bad)


@pytest.mark.gpu
def test_an_index_outside_is_an_assertion_on_the_device():
    run = run_python("""if True:
        import inbounds, torch
        add = torch.compile(torch.index_add, backend="inbounds", options={"strict": True})
        x, ids = torch.ones(4, 8, device="cuda"), torch.arange(4, device="cuda")
        add(x, 0, ids, x + 1)
        torch.cuda.set_sync_debug_mode("error")
        add(x, 0, ids, x + 1)
        print("did not wait")
        torch.cuda.set_sync_debug_mode("default")
        add(x, 0, ids - 1, x + 1)
        torch.cuda.synchronize()
    """)
    assert "did not wait" in run.stdout and "index out of bounds" in run.stdout + run.stderr
    assert run.returncode


@pytest.mark.gpu
def test_cuda_graphs_replay_on_new_inputs():
    from torch._dynamo.utils import counters
    from torch._inductor.cudagraph_trees import get_manager

    counters.clear()
    compiled = torch.compile(two_layers, backend="inbounds", mode="reduce-overhead")
    torch.use_deterministic_algorithms(True)
    for _ in range(5):
        torch.compiler.cudagraph_mark_step_begin()
        assert_agrees(compiled, two_layers, a_graph(500, 4001, "cuda"), atol=1e-4, rtol=1e-4)
    assert not counters["inductor"]["cudagraph_skips"]
    assert any(get_manager(0).roots.values())


@pytest.mark.gpu
def test_deterministic_algorithms_give_the_same_bits():
    inputs = a_graph(3000, 200_000, "cuda")
    torch.use_deterministic_algorithms(True)
    compiled = torch.compile(two_layers, backend="inbounds", dynamic=True)
    first, *others = (observed(compiled, copied(inputs)) for _ in range(10))
    assert_close(others, [first] * 9, rtol=0, atol=0)
    assert_close(first, observed(two_layers, copied(inputs)), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_autocast_keeps_eagers_types(device):
    def layer(x, weights, edges):
        with torch.autocast(device, torch.bfloat16):
            h = x @ x[:32]
            return torch.zeros_like(h).index_add(0, edges[1], h[edges[0]] * weights.to(h)[:, None])

    inputs = a_graph(40, 90, device)
    for have, want in zip(
        observed(strictly(layer), copied(inputs)), observed(layer, copied(inputs)), strict=True
    ):
        assert have.dtype == want.dtype
        assert (have - want).float().norm() <= 0.05 * want.float().norm()


def test_a_graph_without_a_scatter_of_ours_is_inductors_own():
    from torch._inductor.utils import run_and_get_code

    x, ids = torch.randn(4), torch.tensor([0, 2, 2, 1])

    def code(backend):
        torch.compiler.reset()
        _, (text,) = run_and_get_code(torch.compile(torch.scatter_add, backend=backend), x, 0, ids, x + 1)
        return text.partition("\n")[2]  # the first line numbers the compilation

    assert code("inbounds") == code("inductor")


def test_generated_code_calls_a_fusion_directly_and_trusts_its_alignment():
    from torch._inductor.utils import run_and_get_code

    inputs = [each.detach() for each in a_graph(9, 20, "cpu")]
    result, (code,) = run_and_get_code(strictly(two_layers), *inputs)
    assert_close(result, two_layers(*inputs))
    assert "= extern_kernels.inbounds_fusion(" in code and "= torch.ops.inbounds" not in code
    assert "not aligned" not in code


def test_nothing_is_taken_under_a_wrapper_in_cpp():
    with pytest.raises(Exception, match="cpp_wrapper cannot call"):
        strictly(two_layers, {"cpp_wrapper": True})(*a_graph(9, 20, "cpu"))


def test_strict_accepts_a_graph_with_no_edges():
    assert_agrees(strictly(two_layers), two_layers, a_graph(5, 0, "cpu"))


def test_strict_names_the_line_that_it_cannot_take():
    def masked(x, mask):
        return x.index_put((mask,), x[0], accumulate=True)

    with pytest.raises(Exception, match=r"test_compile.py:\d+  return x.index_put.*\n.*its index is a mask"):
        strictly(masked)(torch.ones(3, 2), torch.tensor([True, False, True]))


@pytest.mark.parametrize(
    ("options", "message"), [({"stict": True}, "'stict'"), ({"report": True}, "such as print")]
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(Exception, match=message) as error:
        torch.compile(two_layers, backend="inbounds", options=options)(*a_graph(5, 8, "cpu"))
    assert isinstance(error.value.inner_exception, inbounds.ArgumentError)


def test_the_report_and_a_pass_of_the_users_both_run():
    reports, graphs = [], []
    compiled = strictly(two_layers, {"report": reports.append, "joint_custom_post_pass": graphs.append})
    with torch.no_grad():
        compiled(*a_graph(5, 8, "cpu"))
    (report,) = reports
    assert len(graphs) == 1 and report.name == "two_layers"
    assert [op.name for op in report.taken] == ["index", "mul", "index_add", "tanh"] * 2
    assert all("index_add(0, edges[1]" in op.line.text for op in report.ops)


@pytest.mark.usefixtures("reference_kernels")
def test_scatters_are_taken_inside_a_branch_and_a_checkpoint():
    def nested(x, weights, edges):
        def layer(x):
            return torch.zeros_like(x).index_add(0, edges[1], x[edges[0]] * weights[:, None])

        x = torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=False)
        return torch.cond(x.sum() > 0, layer, lambda x: -layer(x), (x,))

    reports = []
    assert_agrees(strictly(nested, {"report": reports.append}), nested, a_graph(5, 40, "cpu"))
    assert len([report for report in reports if report.taken]) >= 3
