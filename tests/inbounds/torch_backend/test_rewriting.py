"""What the rewriting makes of graphs. These run without Inductor, on the reference evaluator."""

import functools
import re

import pytest

torch = pytest.importorskip("torch", "2.9")

from torch._inductor.decomposition import select_decomp_table  # noqa: E402
from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from inbounds.torch_backend.report import Report  # noqa: E402
from inbounds.torch_backend.rewriting import rewrite  # noqa: E402
from inbounds.torch_backend.tensors import ELEMENT_TYPES  # noqa: E402
from tests.inbounds.torch_backend.harness import Rewritten, assert_agrees, copied  # noqa: E402
from tests.inbounds.torch_backend.random_models import Model  # noqa: E402
from tests.seeds import seeds  # noqa: E402

pytestmark = pytest.mark.usefixtures("reference_kernels")
NODES, EDGES, WIDTH = 400, 3000, 32


def checked(function, *inputs, dynamic=False, **tolerances):
    backend = Rewritten()
    assert_agrees(
        torch.compile(function, backend=backend, dynamic=dynamic, fullgraph=True),
        function,
        inputs,
        **tolerances,
    )
    return backend


def taken(backend):
    return [op.name for report in backend.reports for op in report.taken]


def doubles(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def summed(messages, targets, rows):
    index = targets.view(-1, *[1] * (messages.ndim - 1)).expand_as(messages)
    return messages.new_zeros(rows, *messages.shape[1:]).scatter_add(0, index, messages)


@pytest.mark.parametrize("seed", seeds(12, 300))
def test_a_random_model_agrees_with_eager(seed):
    model, is_dynamic = Model(seed), seed % 4 == 1
    torch.use_deterministic_algorithms(seed % 3 == 0, warn_only=True)
    compiled = torch.compile(
        model.function(), backend=(backend := Rewritten()), dynamic=is_dynamic, fullgraph=True
    )
    with torch.set_grad_enabled(seed % 5 != 0):
        for sizes in [(3, 5, 7), (4, 9, 6)][: 1 + is_dynamic]:
            assert_agrees(compiled, model.function(), model.inputs(sizes))
    assert taken(backend) and not backend.reports[0].left


def test_each_index_is_sorted_once_and_no_messages_are_stored():
    def layers(x, weights, edges):
        for _ in range(3):
            x = summed(x[edges[0]] * weights[:, None], edges[1], len(x)).tanh()
        return x

    backend = checked(
        layers, doubles(NODES, WIDTH), doubles(EDGES), torch.randint(NODES, (2, EDGES)), dynamic=True
    )
    forward, backward = backend.graphs
    assert [call.graph for call in backend.calls("sorted")] == [forward, backward]
    weight_gradients = backend.calls("sum")
    assert len(weight_gradients) == 3 and len(set(backend.calls("scatter")) - set(weight_gradients)) == 6
    assert set(weight_gradients) <= set(backend.calls("scatter")), (
        "they run in sorted order, and then undo it"
    )
    saved = [node.meta["val"] for node in backward.find_nodes(op="placeholder")]
    assert max(each.numel() for each in saved if isinstance(each, torch.Tensor)) == NODES * WIDTH


def test_without_weights_the_other_index_is_sorted_along():
    def layers(x, edges):
        for _ in range(2):
            x = summed(x[edges[0]], edges[1], len(x)).tanh()
        return x

    backend = checked(layers, doubles(NODES, WIDTH), torch.randint(NODES, (2, EDGES)), dynamic=True)
    assert [(call.graph, len(call.args[1])) for call in backend.calls("sorted")] == [
        (each, 2) for each in backend.graphs
    ]
    assert backend.calls("take") == backend.calls("scatter")


def test_two_symbols_for_the_rows_share_a_sort_only_while_they_are_equal():
    def both(a, b, messages, targets):
        return a.index_add(0, targets, messages), b.index_add(0, targets, messages)

    compiled = torch.compile(both, backend=(backend := Rewritten()))
    for rows in NODES, NODES + 1:
        inputs = [
            torch.randn(NODES, WIDTH),
            torch.randn(rows, WIDTH),
            torch.randn(9, WIDTH),
            torch.arange(9) // 2,
        ]
        for table in inputs[:2]:
            torch._dynamo.mark_dynamic(table, 0)
        torch.testing.assert_close(compiled(*inputs), both(*inputs))
    assert [call.graph for call in backend.calls("sorted")] == backend.graphs[:1]
    assert len(backend.graphs) == 2


def test_heads_are_followed_through_views():
    def attend(x, scores, bias, edges):
        messages = x[edges[0]].view(-1, 4, 8) * scores.exp().unsqueeze(-1)
        return (summed(messages, edges[1], len(x)).flatten(1) + bias).relu()

    with torch.no_grad():
        backend = checked(attend, doubles(6, 32), doubles(20, 4), doubles(32), torch.randint(6, (2, 20)))
    assert taken(backend) == ["index", "exp", "mul", "scatter_add", "add", "relu"]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("scores", "is_taken"),
    [
        (lambda x, i, j: (x[i] * x[j]).sum(-1), True),
        (lambda x, i, j: (x[i] - x[j]).abs().sum((2, 1), keepdim=True), True),
        (lambda x, i, j: (x.index_select(0, j) * x[0, 0]).sum(-1, keepdim=True), True),
        (lambda x, i, j: x[i.view(4, -1)].sin().sum((2, 3)), True),
        (lambda x, i, j: x[:, i % 3].exp().sum(2), True),
        (lambda x, i, j: (x[i] * x[j]).tanh().sum(0), True),
        (lambda x, i, j: (x[j] * i[:, None, None]).sum(0, keepdim=True), True),
        (lambda x, i, j: x[i.view(4, -1)].sin().sum((0, 1)), True),
        (lambda x, i, j: x[:, i % 3].exp().sum((1, 0)), True),
        (lambda x, i, j: x[i.view(4, -1)].sin().sum(0), False),
        (lambda x, i, j: (x[i].view(-1, 6, 16) * x[j].view(-1, 6, 16)).sum(2), False),
        (lambda x, i, j: (x[i] * x[j]).sum(1), False),
        (lambda x, i, j: x[:, i % 3].sum((1, 2)), False),
    ],
)
def test_a_sum_of_gathered_rows_is_fused_beside_a_scatter(scores, is_taken, dynamic):
    def attend(x, sources, targets):
        return scores(x, sources, targets), summed(x[sources], targets, len(x))

    inputs = doubles(70, 3, WIDTH), torch.randint(-70, 70, (400,)), torch.randint(70, (400,))
    backend = checked(attend, *inputs, dynamic=dynamic)
    assert ("sum" in taken(backend)) == is_taken


def test_the_gradient_of_a_maximum_matches_the_very_values_that_competed():
    def highest(x, edges):
        return torch.zeros_like(x).index_reduce(0, edges[1], x[edges[0]].sin(), "amax", include_self=False)

    assert "sin" not in taken(checked(highest, doubles(5, 8), torch.randint(5, (2, 60))))


@pytest.mark.parametrize(
    "read",
    [
        lambda state: state.t(),
        lambda state: state.t().contiguous(),
        lambda state: state.as_strided((5, 8), (1, 5)),
        lambda state: state.t().chunk(1)[0],
    ],
)
def test_a_fusion_of_the_backward_pass_reads_no_input_that_was_mutated(read):
    def step(x, state, edges):
        y = summed(x[edges[0]] * read(state)[edges[1]], edges[1], len(x))
        state.add_(1)
        return y

    checked(step, doubles(5, 8), doubles(8, 5).detach(), torch.randint(5, (2, 60)))


def test_an_input_that_needs_a_gradient_may_be_mutated():
    def step(h, edges):
        h += summed(h[edges[0]] * h[edges[1]], edges[1], len(h))
        return h * 2

    compiled = torch.compile(step, backend=Rewritten(), fullgraph=True)
    inputs = doubles(5, 8), torch.randint(5, (2, 60))
    assert_agrees(lambda x, edges: compiled(x.sin(), edges), lambda x, edges: step(x.sin(), edges), inputs)


def shared_with_a_product(x, table, edges):
    rows = table[0][edges[0]]
    return summed(rows * (rows @ x[:1].T), edges[1], len(x))


def gathered_for_a_checkpoint(x, table, edges):
    def layer(rows):
        return summed(rows.sin() * x[edges[1]], edges[1], len(x))

    return checkpoint(layer, torch.embedding(table[0], edges[0]), use_reentrant=False)


def after_a_frozen_checkpoint(x, table, edges):
    frozen = checkpoint(lambda: summed(table[0].sin(), edges[1, :5], 5), use_reentrant=False)
    return frozen[edges[0]] * x[edges[1]]


# Each with the number of the input that eager PyTorch does not save.
UNSAVED_INPUTS = {
    "copied index": (lambda x, _, edges: x[edges[0, ::2].contiguous()], 2),
    "copied rows": (lambda x, _, e: x.gather(0, e[0][:, None].expand(-1, 8).contiguous()), 2),
    "copied table": (lambda x, t, e: summed(t[0].T.contiguous().T[e[0]] * x[e[1]], e[1], len(x)), 1),
    "gathered table": (lambda x, table, e: summed(table[1][e[0]] * x[e[1]], e[1], len(x)), 1),
    "shared rows": (shared_with_a_product, 1),
    "checkpoint": (gathered_for_a_checkpoint, 1),
    "frozen checkpoint": (after_a_frozen_checkpoint, 1),
}


@pytest.mark.parametrize(("function", "unsaved"), UNSAVED_INPUTS.values(), ids=list(UNSAVED_INPUTS))
def test_the_caller_may_overwrite_an_input_that_eager_does_not_save(function, unsaved):
    def gradient(function):
        own = copied(inputs)
        result = function(*own)
        own[unsaved].numpy().fill(0)  # which no version counter sees
        return torch.autograd.grad(result.square().sum(), own[0])

    inputs = doubles(5, 8), doubles(2, 5, 8).detach(), torch.randint(5, (2, 60))
    compiled = torch.compile(function, backend=Rewritten(), fullgraph=True)
    torch.testing.assert_close(gradient(compiled), gradient(function))


def test_an_input_that_eager_saves_is_not_copied():
    def layer(x, edges):
        return summed(x[edges[0]] * x[edges[1]], edges[1], len(x)) + x.sin()

    forward, _ = checked(layer, doubles(5, 8), torch.randint(5, (2, 60))).graphs
    assert "stored" not in str(forward)


def test_a_result_keeps_eagers_strides():
    def columns(x, ids, updates):
        return x.t().index_add(1, ids, updates).as_strided((3, 2), (1, 3))

    with torch.no_grad():
        checked(columns, doubles(4, 3), torch.tensor([0, 3, 3]), doubles(3, 3))


def test_only_the_corner_of_larger_updates_counts():
    checked(
        lambda x, i, u: x.scatter_add(1, i, u),
        doubles(4, 5),
        torch.randint(5, (3, 2)),
        doubles(6, 7).detach(),
    )


def test_a_number_of_edges_that_depends_on_data():
    def kept(x, edges):
        edges = edges[:, edges[0] != edges[1]]
        return summed(x[edges[0]], edges[1], len(x))

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled = torch.compile(kept, backend=(backend := Rewritten()), fullgraph=True)
        for edges in torch.randint(5, (2, 9)), torch.zeros(2, 9, dtype=torch.long):
            assert_agrees(compiled, kept, [doubles(5, 4), edges])
    assert "scatter_add" in taken(backend)


SELECTIONS = {
    "mask": lambda ids: ids[ids > 0],
    "nonzero": lambda ids: ids[(ids > 0).nonzero()[:, 0]],
    "masked_select": lambda ids: ids.masked_select(ids > 0),
    "unique": lambda ids: ids.unique(return_counts=True)[0],
    "two masks": lambda ids: (kept := ids[ids > 0])[kept < 5],
}


@pytest.mark.parametrize("select", SELECTIONS.values(), ids=list(SELECTIONS))
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_selection_is_expected_to_keep_everything(select, dynamic, monkeypatch):
    def with_loops(x, ids):
        ids = torch.cat([select(ids), torch.arange(len(x))])
        return summed(x[ids], ids, len(x))

    monkeypatch.setattr("inbounds.torch_backend.choice._FEWEST_IN_CACHE", 100)
    monkeypatch.setattr(torch._subclasses.FakeTensor, "is_cpu", False)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True), torch.no_grad():
        backend = Rewritten(takes_all=False)
        compiled = torch.compile(with_loops, backend=backend, dynamic=dynamic, fullgraph=True)
        for count in 20, 1000:
            assert_agrees(compiled, with_loops, [doubles(7, WIDTH).detach(), torch.randint(7, (count,))])
    small, large = backend.reports
    assert f"for {27 * WIDTH} updates" in small.left[0].why_left and large.taken and not large.left


def test_what_a_mask_drops_is_not_expected_to_be_nothing(monkeypatch):
    def dropped(x, is_kept):
        count = is_kept.shape[0] - is_kept.nonzero().shape[0]
        torch._check(count >= 0)
        ids = torch.arange(count)
        return summed(x[ids], ids, len(x))

    monkeypatch.setattr("inbounds.torch_backend.choice._FEWEST_IN_CACHE", 100)
    monkeypatch.setattr(torch._subclasses.FakeTensor, "is_cpu", False)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True), torch.no_grad():
        compiled = torch.compile(dropped, backend=(backend := Rewritten(takes_all=False)), fullgraph=True)
        assert_agrees(compiled, dropped, [doubles(7, WIDTH).detach(), torch.arange(7) < 2])
    assert "scatter_add" in taken(backend)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_size_may_divide_by_the_number_that_a_mask_drops(dynamic):
    def balanced(x, ids, is_positive):
        positives = ids[is_positive].shape[0]
        negatives = ids[~is_positive].repeat(positives // (ids.shape[0] - positives))
        return summed(x[negatives], negatives, len(x))

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        checked(balanced, doubles(4, 2).detach(), torch.arange(6) % 4, torch.arange(6) < 4, dynamic=dynamic)


@pytest.mark.parametrize("dtype", ELEMENT_TYPES, ids=str)
def test_every_type_computes_as_eager_does(dtype):
    def reduced(x, ids, updates, small):
        updates = torch.where(small > 1.5, updates * updates, torch.maximum(updates, small.to(dtype)))
        reductions = ("sum", "amin") if dtype is torch.bool else ("sum", "amin", "prod")
        return tuple(
            x.scatter_reduce(0, ids, updates, each, include_self=each != "amin") for each in reductions
        )

    x, updates = (torch.randint(3, (count,)).to(dtype) for count in (5, 9))
    assert (
        len(
            checked(
                reduced, x, torch.randint(4, (9,)), updates, torch.arange(9, dtype=torch.int32) % 3
            ).calls("scatter")
        )
        > 1
    )


EXPRESSIONS = """
    u.exp(); u.expm1(); u.log(); u.log1p(); u.sqrt(); u.rsqrt(); u.sigmoid(); u.tanh(); u.erf(); u.sin()
    u.cos(); u.abs(); u.floor(); u.ceil(); -u; u.reciprocal(); u.relu(); u ** 2; u ** 0.5; u ** -0.5; u ** 3
    2 ** u; u / n; n / 4; u.clamp(-1, 1); u.minimum(n); u.add(n, alpha=3); u.half() * 0.1; u.bool(); u != u
    u.bfloat16() == 0.1; (u < n) ^ (u >= 0); (n & 5 | ~n) * n
    u.logical_and(n).logical_or(u <= -1).logical_not()
"""


@pytest.mark.parametrize("expression", re.split(r"[;\n] +", EXPRESSIONS.strip()))
def test_an_elementwise_op_is_fused_and_keeps_its_special_values(expression):
    u = torch.tensor([0.0, -0.0, 0.1, -1.5, 2.0, 30.0, torch.inf, -torch.inf, torch.nan])
    function = eval(f"lambda u, n, ids: torch.zeros(9).index_put((ids,), ({expression}).float())")
    inputs = u, torch.arange(-4, 5, dtype=torch.int8), torch.randperm(9)
    module = make_fx(function, select_decomp_table(), tracing_mode="fake")(*inputs)
    rewrite(module.graph, report := Report("model"), takes_all=True)
    module.recompile()
    torch.testing.assert_close(module(*inputs), function(*inputs), equal_nan=True)
    assert not report.of_all(module.graph).left


@pytest.mark.parametrize(
    ("rows", "edges", "width", "reduce", "why"),
    [
        (100_000, 2_000_000, 128, "sum", None),
        (100_000, 500_000, 128, "sum", "for 64,000,000 updates"),
        (20_000, 1_500_000, 128, "sum", "for 192,000,000 updates"),
        (20_000, 2_500_000, 128, "sum", None),
        (100_000, 2_000_000, 8, "amax", None),
        (100_000, 500_000, 64, "amax", "for 32,000,000 updates"),
        (100_000, 2_000_000, 1, "amax", None),
        (100_000, 500_000, 1, "amax", "for 500,000 updates"),
        (256, 2_000_000, 1, "sum", "for 2,000,000 updates"),
        (256, 20_000_000, 1, "sum", None),
        (100_000, 20_000_000, 8, "sum", "short rows"),
        (100_000, 2_000, 128, "sum", "for 256,000 updates"),
    ],
)
@pytest.mark.parametrize("deterministic", [False, True])
def test_on_a_gpu_inductor_keeps_what_it_does_better(rows, edges, width, reduce, why, deterministic):
    def pool(x, ids, updates):
        return torch.ops.aten.scatter_reduce(x, 0, ids.expand(edges, width), updates, reduce)

    with FakeTensorMode():
        x, updates = (torch.empty(count, width, device="cuda") for count in (rows, edges))
        module = make_fx(pool)(x, torch.empty(edges, 1, dtype=torch.long, device="cuda"), updates)
    torch.use_deterministic_algorithms(deterministic)
    rewrite(module.graph, report := Report("pool"), takes_all=False)
    (op,) = report.of_scatters().ops
    assert op.why_left is None if deterministic or why is None else why in op.why_left


@pytest.mark.parametrize("is_constant", [True, False])
def test_on_a_gpu_a_number_on_the_cpu_is_taken_only_as_a_constant(is_constant):
    def marked(x, ids, number):
        return torch.ops.aten.index_put(x, [ids], torch.full((), 2.5) if is_constant else number)

    with FakeTensorMode():
        ids = torch.empty(4, dtype=torch.long, device="cuda")
        module = make_fx(marked)(torch.empty(9, 3, device="cuda"), ids, torch.empty(()))
    rewrite(module.graph, report := Report("marked"), takes_all=True)
    (op,) = report.of_scatters().ops
    assert op.why_left == (None if is_constant else "its tensors are on several devices")
    assert ('["constant",[],"F32",2.5]' in str(module.graph)) == is_constant


def test_on_a_gpu_a_constant_is_added_only_where_the_mask_holds():
    def counted(x, mask, ids):
        return torch.ops.aten.index_put(x, [ids], torch.full((), 2.5))

    with FakeTensorMode():
        examples = [
            torch.empty(4, dtype=each, device="cuda") for each in (torch.float, torch.bool, torch.long)
        ]
        module = make_fx(counted)(*examples)
    x, mask, _, _, put, _ = module.graph.nodes  # only a build with CUDA can trace the op with a mask
    put.target, put.args = (
        torch.ops.aten._unsafe_masked_index_put_accumulate.default,
        (x, mask, *put.args[1:]),
    )
    rewrite(module.graph, Report("counted"), takes_all=True)
    (call,) = module.graph.find_nodes(op="call_function", target=torch.ops.inbounds_backend.fusion.default)
    assert mask in call.args[1]


@pytest.mark.parametrize(
    ("width", "factors", "dim", "is_taken"),
    [
        (128, "ab", 1, True),
        (16, "ab", 1, False),
        (128, "a", 1, False),
        (128, "abu", 1, False),
        (16, "a", 0, True),
        (128, "au", 0, False),
    ],
)
def test_on_a_gpu_only_gathered_sums_that_gain_are_taken(width, factors, dim, is_taken):
    def attend(x, y, i, j, updates):
        rows = {"a": aten.index(y, [i]), "b": aten.index(y, [j]), "u": updates}
        return aten.index_add(x, 0, i, updates), aten.sum(
            functools.reduce(aten.mul, map(rows.get, factors)), [dim]
        )

    aten = torch.ops.aten
    with FakeTensorMode():
        x, y, updates = (
            torch.empty(each, device="cuda") for each in [(9999, 128), (9999, width), (10**7, 128)]
        )
        i, j = (torch.empty(10**7, dtype=torch.long, device="cuda") for _ in range(2))
        module = make_fx(attend)(x, y, i, j, updates)
    rewrite(module.graph, report := Report("attend"), takes_all=False)
    assert ("sum" in [op.name for op in report.of_scatters().taken]) == is_taken
