"""`compile` with named sizes and donated arguments, and what PyTorch is told about a program's gradient."""

import numpy as np
import pytest

import inbounds
from tests import hlo
from tests.plans import TARGETS, settings

UPDATE = hlo.entry(
    "table = f32[rows,4] parameter(0)", "ids = s32[edges] parameter(1)", "new = f32[edges,4] parameter(2)",
    "y = scatter(table, ids, new), update_window_dims={1}, inserted_window_dims={0},"
    " scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=combine",
    before=hlo.combiner("f32", "add"),
)  # fmt: skip
SQUARE = "main { x = f32[3] parameter(0)  ROOT y = multiply(x, x) }"


@pytest.mark.parametrize("target", [*TARGETS, "reference"])
@pytest.mark.parametrize("donated", [(), 0])
def test_one_program_takes_any_sizes_and_updates_what_is_donated(target, donated):
    program = inbounds.compile(UPDATE, **settings(target), donate_argnums=donated)
    for rows, edges in (5, 3), (40, 100), (5, 0):
        table, ids = np.ones((rows, 4), np.float32), np.arange(edges, dtype=np.int32) % 3
        result = program(table, ids, np.ones((edges, 4), np.float32))
        assert result[:, 0].tolist() == (1 + np.bincount(ids, minlength=rows)).tolist()
        assert result is table if donated == 0 else (table == 1).all()


def test_sizes_that_disagree_are_named():
    with pytest.raises(
        inbounds.ArgumentError, match=r"argument 2 \(new\) must be f32\[edges,4\].*edges is 3"
    ):
        inbounds.compile(UPDATE, "host")(np.ones((5, 4), "f4"), np.zeros(3, "i4"), np.ones((2, 4), "f4"))


def test_a_read_only_array_is_not_donated():
    with pytest.raises(inbounds.ArgumentError, match="read-only"):
        inbounds.compile(SQUARE, "host", donate_argnums=0)(np.frombuffer(bytes(12), np.float32))


def test_a_derivative_is_refused_and_never_dropped():
    torch = pytest.importorskip("torch")
    square, x = inbounds.compile(SQUARE, "host"), torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    y = square(x) + x
    assert y.tolist() == [2, 6, 12]
    with pytest.raises(inbounds.UnsupportedError, match="has no gradient"):
        y.sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(inbounds.UnsupportedError, match="no tangent"):
        square(torch.autograd.forward_ad.make_dual(x.detach(), x.detach()))


@pytest.mark.gpu
def test_tuning_leaves_a_donated_array_alone_and_is_remembered(monkeypatch):
    ids, rows = (
        np.random.default_rng(0).integers(0, 500, 100_000, np.int32),
        np.ones((100_000, 4), np.float32),
    )
    for _ in range(2):
        program = inbounds.compile(UPDATE, "cuda", donate_argnums=0, tune=True)
        assert program(np.zeros((500, 4), np.float32), ids, rows)[:, 0].tolist() == np.bincount(ids).tolist()
        monkeypatch.setattr("inbounds.building.build", None)
