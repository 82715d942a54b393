"""The PyTorch operator: its gradients, its registration, and the caller's stream and settings."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import inbounds

torch = pytest.importorskip("torch")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
FUNCTIONS = {
    "sum": lambda x, u, ids: inbounds.segment_sum(u, ids, 4),
    "mean": lambda x, u, ids: inbounds.segment_mean(u, ids, 4),
    "max": lambda x, u, ids: inbounds.segment_max(u, ids, 4).clamp(min=-9),
    "index_add": lambda x, u, ids: inbounds.index_add(x.T, 1, ids, u.T, alpha=3),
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
    assert torch.autograd.gradcheck(
        FUNCTIONS[name], arguments(device), nondet_tol=1e-12, check_forward_ad=True
    )


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", ["sum", "max"])
def test_both_modes_of_torch_func_agree(name):
    x, u, ids = arguments("cpu")
    forward, backward = (
        mode(FUNCTIONS[name], 1)(x, u, ids) for mode in (torch.func.jacfwd, torch.func.jacrev)
    )
    assert forward.any() and torch.equal(forward, backward)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("reduce", ["add", "max"])
def test_opcheck(reduce, device):
    x, u, ids = arguments(device, torch.float)
    inbounds.segment_sum(u, ids, 4)
    settings = ([4, 3], "float32", [1], [0], [0], [], [], reduce, False, False, True)
    results = torch.library.opcheck(torch.ops.inbounds.scatter, (x, ids[:, None], u, *settings))
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["mean", "max", "index_add", "along"])
def test_torch_compile_traces_whole(name):
    compiled = torch.compile(FUNCTIONS[name], backend="aot_eager", fullgraph=True, dynamic=True)
    x, u, ids = arguments("cpu")
    have, want = compiled(x, u, ids), FUNCTIONS[name](x, u, ids)
    torch.testing.assert_close(have, want)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), u) for each in (have, want)))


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
