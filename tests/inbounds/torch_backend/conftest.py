import pytest


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch = pytest.importorskip("torch", "2.9")
    torch.compiler.reset()
    torch.manual_seed(0)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(autouse=True, scope="module")
def scratch_inductor_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        yield


@pytest.fixture
def reference_kernels(monkeypatch):
    from inbounds.arrays import running
    from tests.inbounds.torch_backend.harness import on_reference

    monkeypatch.setattr(running, "prepared", on_reference)
    monkeypatch.setattr(running, "RUNS", type(running.RUNS)())
