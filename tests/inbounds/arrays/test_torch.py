"""The PyTorch operator: its gradients, its registration, and the caller's stream and settings."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

import inbounds
from inbounds.arrays import running
from inbounds.arrays.lowering import lowered

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("on_the_reference")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
FUNCTIONS = {
    "sum": lambda x, u, ids: inbounds.segment_sum(u, ids, 4),
    "mean": lambda x, u, ids: inbounds.segment_mean(u, ids, 4),
    "max": lambda x, u, ids: inbounds.segment_max(u, ids, 4).clamp(min=-9),
    "index_add": lambda x, u, ids: inbounds.index_add(x.T, 1, ids, u.T, alpha=3),
    "in_place": lambda x, u, ids: inbounds.index_add_(x * 1, 0, ids, u),
    "complex": lambda x, u, ids: inbounds.scatter(x * (1 + 2j), ids, u * 1j + 1, reduce="mul"),
    "gather": lambda x, u, ids: inbounds.gather(x, ids.view(2, 3)),
    "softmax": lambda x, u, ids: inbounds.segment_softmax(u, ids, 4),
    "aggregate": lambda x, u, ids: inbounds.aggregate(x, ids.flip(0), inbounds.Segments(ids, 4), weights=u),
    "bincount": lambda x, u, ids: inbounds.bincount(ids, u[:, 0], length=4),
    "min": lambda x, u, ids: inbounds.scatter(x, ids, u, reduce="min"),
    "mul": lambda x, u, ids: inbounds.scatter(x, ids, u * (u > -1), reduce="mul"),
    "set": lambda x, u, ids: inbounds.scatter(x, ids[:3], u[:3]),
    "along": lambda x, u, ids: inbounds.scatter(
        x, 0, torch.stack([ids, ids.flip(0), ids], 1), u, reduce="add"
    ),
    "corner": lambda x, u, ids: inbounds.scatter(x, 0, ids[None, :2], u),
    "windows": lambda x, u, ids: inbounds.scatter(
        x, ids.view(3, 2), u[:, :2].reshape(3, 2, 2), ([1, 2], [], [1, 0]), reduce="add"
    ),
}


def arguments(device, dtype=torch.double):
    torch.manual_seed(0)
    x, u = (torch.randn(rows, 3, dtype=dtype, device=device, requires_grad=True) for rows in (4, 6))
    return x, u, torch.tensor([0, 2, -1, 0, 1, 0], device=device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradients_match_finite_differences(name, device):
    settings = {"nondet_tol": 1e-12, "fast_mode": True, "check_batched_grad": True}
    forward = {"check_forward_ad": True, "check_batched_forward_grad": True}
    assert torch.autograd.gradcheck(FUNCTIONS[name], arguments(device), **forward, **settings)
    assert torch.autograd.gradgradcheck(FUNCTIONS[name], arguments(device), **settings)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
@pytest.mark.parametrize("name", ["mean", "max", "softmax", "aggregate", "in_place"])
def test_a_vectorized_hessian_is_the_one_from_a_loop(name, strategy, device):
    *inputs, ids = arguments(device)

    def hessian(**options):
        return torch.autograd.functional.hessian(
            lambda x, u: FUNCTIONS[name](x.sin(), u.sin(), ids).pow(3).sum(), tuple(inputs), **options
        )

    torch.testing.assert_close(hessian(vectorize=True, outer_jacobian_strategy=strategy), hessian())


def test_a_batch_of_gradients_has_a_gradient():
    _, u, ids = arguments("cpu")
    seeds = torch.randn(5, 4, 3, dtype=u.dtype, requires_grad=True)

    def second(result):
        (first,) = torch.autograd.grad(result, u, seeds, create_graph=True, is_grads_batched=True)
        return torch.autograd.grad(first.square().sum(), (u, seeds))

    ids = ids.abs()
    want = second(u.new_zeros(4, 3).index_add(0, ids, u.sin()))
    torch.testing.assert_close(second(inbounds.segment_sum(u.sin(), ids, 4)), want)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["sum", "max", "softmax", "windows", "in_place"])
def test_both_modes_of_torch_func_agree(name, device):
    x, u, ids = arguments(device)
    forward, backward = (
        mode(FUNCTIONS[name], 1)(x, u, ids) for mode in (torch.func.jacfwd, torch.func.jacrev)
    )
    assert forward.any() and torch.allclose(forward, backward)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("reduce", ["add", "max"])
def test_opcheck(reduce, device):
    x, u, ids = arguments(device, torch.float)
    settings = ([4, 3], "float32", [1], [0], [0], [], [], reduce, False, False, True)
    results = torch.library.opcheck(torch.ops.inbounds.scatter, (x, ids[:, None], u, *settings))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["mean", "index_add", "along", "in_place", "aggregate"])
def test_torch_compile_traces_whole(name, device):
    compiled = torch.compile(FUNCTIONS[name], backend="aot_eager", fullgraph=True, dynamic=True)
    x, u, ids = arguments(device)
    have, want = compiled(x, u, ids), FUNCTIONS[name](x, u, ids)
    torch.testing.assert_close(have, want)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), u) for each in (have, want)))


@pytest.mark.parametrize("device", DEVICES)
def test_forward_mode_survives_torch_compile(device):
    x, u, ids = (each.detach() for each in arguments(device))

    def both(u):
        return torch.func.jvp(lambda u: FUNCTIONS["sum"](x, u, ids), (u,), (2 * u,))

    value, tangent = torch.compile(both, backend="aot_eager", fullgraph=True)(u)
    assert value.any() and torch.allclose(tangent, 2 * value)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dims", [(0, None, None), (None, 1, None), (None, None, 0), (0, 1, 0)])
@pytest.mark.parametrize("name", ["min", "softmax", "gather"])
def test_vmap_equals_a_loop(name, dims, device):
    single = arguments(device)
    pairs = [(each, each if dim is None else each.flip(0)) for each, dim in zip(single, dims, strict=True)]
    stacked = [
        pair[0] if dim is None else torch.stack(pair, dim) for pair, dim in zip(pairs, dims, strict=True)
    ]
    looped = torch.stack([FUNCTIONS[name](*each) for each in zip(*pairs, strict=True)])
    torch.testing.assert_close(torch.vmap(FUNCTIONS[name], dims)(*stacked), looped)


@pytest.mark.parametrize("zeros", [1, 2, 3])
def test_a_products_derivatives_are_right_at_zeros(zeros):
    x = torch.tensor([0.0] * zeros + [3.0] * (4 - zeros), dtype=torch.double)
    ours, theirs = (
        torch.func.jacrev(torch.func.jacfwd(torch.func.jacrev(each)))(x)
        for each in (
            lambda x: inbounds.scatter(x.new_ones(1), [0] * 4, x, reduce="mul")[0],
            lambda x: x[0] * x[1] * x[2] * x[3],
        )
    )
    assert theirs.any() and torch.allclose(ours, theirs)


def test_equal_extremes_share_and_a_nan_spreads():
    x = torch.tensor([2.0, 2.0, 1.0, torch.nan, 1.0], requires_grad=True)
    inbounds.segment_max(x, [0, 0, 0, 1, 1], 3)[:2].sum().backward()
    assert x.grad[:3].tolist() == [0.5, 0.5, 0] and x.grad[3:].isnan().all()


def test_a_dropped_edge_spoils_no_gradient():
    x, weights = (
        torch.tensor(each, requires_grad=True) for each in ([2.0, torch.inf], [3.0, torch.nan, 1.0])
    )
    inbounds.aggregate(x, [0, 0, 5], [0, 7, 0], 1, weights).sum().backward()
    assert (x.grad.tolist(), weights.grad.tolist()) == ([3, 0], [2, 0, 0])


@pytest.mark.parametrize("watched", ["forward", "backward"])
@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_a_checkpoint_may_be_watched_in_only_one_pass(reduce, watched):
    from torch.utils.checkpoint import checkpoint
    from torch.utils.flop_counter import FlopCounterMode

    def reversed_rows(x):
        return inbounds.gather(inbounds.aggregate(x, sources, targets, 6, reduce=reduce), sources.flip(0))

    sources, targets = torch.arange(6, dtype=torch.int32), torch.tensor([0, 0, 2, 2, 2, 3], dtype=torch.int32)
    x, seed = torch.arange(6.0, requires_grad=True), torch.arange(1.0, 7)
    with FlopCounterMode(display=False) if watched == "forward" else nullcontext():
        y = checkpoint(reversed_rows, x, use_reentrant=False)
    with FlopCounterMode(display=False) if watched == "backward" else nullcontext():
        y.backward(seed)
    want = [3, 3, 4 / 3, 4 / 3, 4 / 3, 3] if reduce == "mean" else [0, 6, 0, 0, 4, 3]
    assert x.grad.tolist() == pytest.approx(want)


def test_a_traced_backward_pass_stores_only_lasting_recipes():
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.ones(3, requires_grad=True)
    y = inbounds.segment_mean(x, [0, 0, 1], 2)
    code = make_fx(lambda seed: torch.autograd.grad(y, x, seed))(torch.ones(2)).code
    assert "transpose" in code and "counting" not in code


def test_a_mean_counts_once_for_both_passes(monkeypatch):
    graphs, run = [], running.run
    monkeypatch.setattr(running, "run", lambda graph, *rest: graphs.append(graph) or run(graph, *rest))
    x = torch.ones(3, requires_grad=True)
    inbounds.segment_mean(x, [0, 0, 1], 2).sum().backward()
    assert x.grad.tolist() == [0.5, 0.5, 1]
    assert [sum(node.op == "scatter" for node in graph.nodes) for graph in graphs] == [2, 0]


def test_a_saved_export_loads_after_a_plain_import_and_has_gradients(tmp_path):
    class Pool(torch.nn.Module):
        def forward(self, x, ids):
            settings = ([3], "float32", [], [0], [0], [], [], "add", False, False, False)
            as_first_released = torch.ops.inbounds.scatter(None, ids, x, *settings)
            return as_first_released + inbounds.segment_mean(x, ids, 3)

    torch.export.save(torch.export.export(Pool(), (torch.ones(4), torch.arange(4))), tmp_path / "pool.pt2")
    code = f"""
import inbounds, torch
x = torch.ones(4, requires_grad=True)
y = torch.export.load({str(tmp_path / "pool.pt2")!r}).module()(x, torch.tensor([0, 0, 2, 3]))
print(y.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist())
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.strip() == "[3.0, 0.0, 2.0] [1.5, 1.5, 2.0, 0.0]", done.stderr


def test_a_recipe_that_an_export_stored_keeps_its_meaning():
    types = '[["float32", 1], ["float32", 1], ["int64", 1], ["int64", 1]]'
    recipe = f'["aggregate", ["add", true, 1, 1, false], {types}]'
    inputs = [torch.tensor(each) for each in ([1.0, 10.0], [2.0, 3.0], [1, 0], [0, 2])]
    assert torch.ops.inbounds.call(inputs, recipe, [3], False)[0].tolist() == [20, 0, 3]
    with pytest.raises(inbounds.ArgumentError, match="was traced with"):
        torch.ops.inbounds.call([inputs[0].half(), *inputs[1:]], recipe, [3], False)


def test_an_index_outside_is_found_under_torch_compile():
    compiled = torch.compile(
        lambda u, ids: inbounds.segment_sum(u, ids, 3, check_indices=True),
        backend="aot_eager",
        fullgraph=True,
    )
    assert compiled(torch.ones(2), torch.tensor([0, 2])).tolist() == [1, 0, 1]
    with pytest.raises(IndexError, match=r"segment_ids\[1\] is 3"):
        compiled(torch.ones(2), torch.tensor([0, 3]))


def test_an_update_in_place_is_seen_by_autograd():
    table, scale = torch.ones(3), torch.ones(3, requires_grad=True)
    product = table * scale
    inbounds.index_add_(table, 0, [0], torch.ones(1))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()
    with pytest.raises(RuntimeError, match="leaf Variable"):
        inbounds.index_add_(scale, 0, [0], torch.ones(1))
    assert scale.tolist() == [1, 1, 1]


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["mean", "softmax", "aggregate", "in_place"])
def test_a_first_call_and_its_gradient_are_captured_in_a_graph(name):
    def step():
        y = FUNCTIONS[name](x, u, ids)
        return y, *torch.autograd.grad(y.square().sum(), u)

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        x, u, ids = arguments("cuda", torch.float)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            captured = step()
        running.RUNS.clear()
        u.detach().mul_(2), ids.copy_(ids.flip(0))
        gc.collect()
        graph.replay()
        torch.testing.assert_close(captured, step())


@pytest.mark.gpu
def test_reduce_overhead_mode():
    def step(x, u, ids, table):
        inbounds.index_add_(table, 0, ids, u.detach())
        return FUNCTIONS["aggregate"](x, u, ids).tanh() + FUNCTIONS["mean"](x, u, ids)

    compiled, (x, u, ids) = torch.compile(step, mode="reduce-overhead", fullgraph=True), arguments("cuda")
    tables = [torch.zeros_like(x), torch.zeros_like(x)]
    torch._dynamo.mark_static_address(tables[0])
    for turn in range(4):
        results = [
            each(x, u, ids.roll(turn), table) for each, table in zip((compiled, step), tables, strict=True)
        ]
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(each.sum(), (x, u)) for each in results))
    torch.testing.assert_close(*tables)


@pytest.mark.gpu
def test_the_deterministic_setting_is_followed():
    data, ids = torch.randn(200_000, 8, device="cuda"), torch.randint(5000, (200_000,), device="cuda")
    torch.use_deterministic_algorithms(True)
    try:
        results = [inbounds.segment_sum(data, ids, 5000) for _ in range(5)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(
        torch.equal(each, inbounds.segment_sum(data, ids, 5000, deterministic=True)) for each in results
    )


@pytest.mark.gpu
def test_work_is_ordered_with_each_threads_stream():
    def on_own_stream(value):
        with torch.cuda.stream(torch.cuda.Stream()):
            data, ids = torch.zeros(1001, device="cuda"), torch.zeros(1000, dtype=torch.long, device="cuda")
            torch.cuda._sleep(20_000_000)
            return inbounds.segment_sum(data.fill_(value)[1:], ids, 1).item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(on_own_stream, range(8))) == [1000 * value for value in range(8)]


@pytest.mark.gpu
def test_calls_leak_no_device_memory():
    data, ids = torch.randn(5000, 8, device="cuda"), torch.randint(9000, (5000,), device="cuda")

    def free_after(calls):
        for _ in range(calls):
            inbounds.segment_sum(data, ids, 9000, deterministic=True)
        torch.cuda.synchronize()
        return torch.cuda.memory_allocated(), torch.cuda.memory_reserved()

    assert free_after(10) == free_after(10_000)


@pytest.mark.parametrize("device", DEVICES)
def test_a_maximum_of_rounded_products_has_a_gradient(device, monkeypatch):
    monkeypatch.undo()  # only kernels keep a product in more bits than its type has
    x, weights = (
        torch.tensor([each], dtype=torch.bfloat16, device=device) for each in (1 + 2**-7, 1 + 2**-6)
    )
    inbounds.aggregate(x.requires_grad_(), [0], [0], 1, weights, "max").backward()
    assert x.grad == weights


def test_a_gradient_of_zeros_that_have_no_memory(monkeypatch):
    monkeypatch.undo()
    x = torch.ones(4, requires_grad=True)
    inbounds.segment_sum(x, [0, 0, 1, 1], 2).sgn().sum().backward()
    assert x.grad.tolist() == [0] * 4


@pytest.mark.parametrize("dtype", [torch.half, torch.double])
def test_a_tangent_of_another_type(dtype):
    given = (torch.ones(4),), (torch.ones(4, dtype=dtype),)
    assert torch.func.jvp(lambda x: inbounds.segment_sum(x, [0, 0, 1, 1], 2), *given)[1].tolist() == [2, 2]


@pytest.mark.parametrize("device", DEVICES)
def test_promises_hold_for_each_entry_of_a_batch_alone(device, monkeypatch):
    monkeypatch.undo()
    x = torch.ones(4, dtype=torch.complex128, device=device, requires_grad=True)
    taken = torch.vmap(lambda ids: inbounds.gather(x, ids, indices_are_sorted=True, unique_indices=True))
    taken(torch.arange(4, device=device).repeat(500, 1)).real.sum().backward()
    assert x.grad.tolist() == [500] * 4


def test_an_export_does_not_keep_its_examples_strides():
    class Add(torch.nn.Module):
        def forward(self, index, src):
            return inbounds.scatter(torch.zeros(2, 2), 0, index, src, "add")

    src = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    exported = torch.export.export(Add(), (torch.tensor([[0], [1]]).expand(2, 2), src)).module()
    assert exported(torch.tensor([[0, 1], [1, 0]]), src).tolist() == [[1, 4], [3, 2]]


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_segments_in_their_sorted_order_give_what_plain_ids_do(reduce, monkeypatch):
    """As on a GPU. The host otherwise ignores the order."""
    x, weights = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((9, 2, 3), (40, 2))
    )
    source, target = torch.randint(-1, 10, (40,)), torch.randint(-1, 8, (40,))

    def with_gradients(*ids):
        result = inbounds.aggregate(x, *ids, weights=weights, reduce=reduce)
        return result, *torch.autograd.grad(result.sin().sum(), (x, weights))

    def in_sorted_order(graph, arrays, given, *_):
        module = lowered(graph, graph.sizes([each.shape for each in arrays], given))
        return inbounds.compile(str(module), "reference")(*(each.detach() for each in arrays))

    want, segments = (
        with_gradients(source, target, 7),
        (inbounds.Segments(source, 9), inbounds.Segments(target, 7)),
    )
    monkeypatch.setattr(running, "run", in_sorted_order)
    torch.testing.assert_close(with_gradients(*segments), want)


def test_ties_are_those_of_the_tensors_that_a_hook_gives_back():
    x = torch.tensor([1, 1.001, 1.002, 0.5], requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: t.bfloat16() if t.is_floating_point() else t, lambda t: t
    ):
        y = inbounds.segment_max(x, torch.zeros(4, dtype=torch.long), 1)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], torch.tensor([1, 1, 1, 0]) / 3)


def test_ties_are_counted_in_the_forward_pass_and_freed_by_the_backward_pass():
    x = torch.tensor([2.0, 2.0, 1.0], requires_grad=True)
    y = inbounds.segment_max(x, torch.zeros(3, dtype=torch.long), 1)
    assert [each.tolist() for each in y.grad_fn.counts] == [[2]]
    for _ in range(2):
        assert torch.autograd.grad(y.sum(), x, retain_graph=True)[0].tolist() == [0.5, 0.5, 0]
        assert not y.grad_fn.counts
