"""The torch-scatter layer, against loops that follow that package's documentation."""

import itertools
import math

import pytest

torch = pytest.importorskip("torch")
from inbounds import torch_scatter  # noqa: E402

pytestmark = pytest.mark.usefixtures("on_the_reference")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
# The shapes of the source and the index, and the axis.
LAYOUTS = [
    ((7,), (7,), 0),
    ((7, 3), (7,), 0),
    ((2, 7), (2, 7), 1),
    ((2, 7, 3), (2, 7), 1),
    ((2, 7, 3), (1, 7), 1),
]
GROUPS = 5
DEFINITIONS = {
    "sum": sum,
    "mul": math.prod,
    "mean": lambda terms: sum(terms) / max(1, len(terms)),
    "min": lambda terms: min(terms, default=0),
    "max": lambda terms: max(terms, default=0),
    "std": lambda terms: torch.tensor(terms).std().item() if len(terms) > 1 else 0,
    "logsumexp": lambda terms: math.log(sum(map(math.exp, terms))) if terms else 0,
}


def arguments(layout, device):
    torch.manual_seed(0)
    shape, index_shape, axis = layout
    index = torch.randint(GROUPS - 1, index_shape).sort()[0]
    return torch.randn(shape, dtype=torch.double).to(device), index.to(device), axis


def members(src, index, axis):
    """For each place of the result, its elements by their positions along the axis."""
    spread = index.reshape(*index.shape, *[1] * (src.ndim - index.ndim)).expand(src.shape)
    shape = (*src.shape[:axis], GROUPS, *src.shape[axis + 1 :])
    found = {place: {} for place in itertools.product(*map(range, shape))}
    for place in itertools.product(*map(range, src.shape)):
        found[(*place[:axis], int(spread[place]), *place[axis + 1 :])][place[axis]] = float(src[place])
    return found


def offsets(index):
    return (index[..., None] < torch.arange(GROUPS + 1, device=index.device)).sum(-2)


def ways(reduce, src, index, axis):
    yield getattr(torch_scatter, f"scatter_{reduce}")(src, index, axis - src.ndim, dim_size=GROUPS)
    if reduce in ("sum", "mean", "min", "max"):
        yield getattr(torch_scatter, f"segment_{reduce}_coo")(src, index, dim_size=GROUPS)
        yield getattr(torch_scatter, f"segment_{reduce}_csr")(src, offsets(index))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("reduce", DEFINITIONS)
def test_values_and_places(reduce, layout, device):
    given = arguments(layout, device)
    for result in ways(reduce, *given):
        values, places = result if reduce in ("min", "max") else (result, None)
        for place, terms in members(*given).items():
            want = DEFINITIONS[reduce](list(terms.values()))
            assert float(values[place]) == pytest.approx(want, rel=1e-5, abs=1e-9)
            assert places is None or terms.get(int(places[place]), 0) == want
            assert places is None or terms or places[place] == 7


@pytest.mark.parametrize("layout", LAYOUTS[1::2])
@pytest.mark.parametrize("reduce", ["sum", "mul", "mean", "max", "logsumexp", "softmax", "log_softmax"])
def test_gradients(reduce, layout):
    src, index, axis = arguments(layout, "cpu")
    function = getattr(torch_scatter, f"scatter_{reduce}")
    assert torch.autograd.gradcheck(function, (src.requires_grad_(), index, axis), fast_mode=True)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_softmaxes_and_gathers(layout):
    src, index, axis = arguments(layout, "cpu")
    totals = torch_scatter.scatter_logsumexp(src, index, axis, dim_size=GROUPS)
    for spread in torch_scatter.gather_coo(totals, index), torch_scatter.gather_csr(totals, offsets(index)):
        torch.testing.assert_close(torch_scatter.scatter_log_softmax(src, index, axis), src - spread)
        torch.testing.assert_close(
            torch_scatter.scatter_softmax(src + 900, index, axis), (src - spread).exp()
        )


@pytest.mark.parametrize(
    ("reduce", "want"),
    [("sum", [11, 3, 4]), ("mul", [45, 3, 3]), ("mean", [5, 3, 4]), ("min", [3, 3, 1]), ("max", [5, 3, 3])],
)
def test_out_takes_part(reduce, want):
    out, src, index = torch.full((3,), 3), torch.tensor([3, 5, 1]), torch.tensor([0, 0, 2])
    assert torch_scatter.scatter(src, index, out=out, reduce=reduce) is out and out.tolist() == want


def test_the_first_of_equal_maxima_gets_the_gradient_and_nan_never_wins():
    src = torch.tensor([math.nan, 2.0, 2.0], requires_grad=True)
    values, places = torch_scatter.scatter_max(src, torch.tensor([0, 0, 0]))
    assert (values.tolist(), places.tolist()) == ([2], [1])
    assert torch.autograd.grad(values, src)[0].tolist() == [0, 1, 0]


@pytest.mark.parametrize("device", DEVICES)
def test_a_place_is_past_the_end_unless_an_element_beats_out(device):
    src = torch.tensor([5.0, 9.0, 1.0, math.nan, 7.0, 7.0, 9.0], device=device)
    index = torch.tensor([0, -1, 1, 2, 3, 3, 4], device=device)
    values, places = torch_scatter.scatter_max(src, index, out=torch.full((4,), 5.0, device=device))
    assert (values.tolist(), places.tolist()) == ([5, 5, 5, 7], [7, 7, 7, 4])


@pytest.mark.parametrize(("shape", "dim"), [((3000,), 0), ((3000, 1), 0), ((1, 3000), 1)])
def test_a_mean_of_halves_does_not_overflow(shape, dim):
    src, index = torch.full(shape, 100.0, dtype=torch.half), torch.zeros(shape, dtype=torch.long)
    assert torch_scatter.scatter_mean(src, index, dim).item() == 100


def test_offsets_may_leave_elements_out_and_integers_round_as_in_the_package():
    src = torch.tensor([9, -1, -2, 9])
    assert torch_scatter.segment_mean_csr(src, torch.tensor([1, 3])).tolist() == [-1]
    assert torch_scatter.scatter_mean(src, torch.tensor([1, 0, 0, 1])).tolist() == [-2, 9]


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_empty_arrays_have_gradients(reduce):
    src, none = torch.ones(0, 0, 4, requires_grad=True), torch.zeros(0, dtype=torch.long)
    for result in (
        torch_scatter.scatter(src, none, 0, reduce=reduce),
        torch_scatter.segment_csr(src, none, reduce=reduce),
        torch_scatter.gather_csr(src, none),
    ):
        assert result.shape == torch.autograd.grad(result.sum(), src)[0].shape == src.shape


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="unknown reduce"):
        torch_scatter.scatter(torch.ones(1), torch.tensor([0]), reduce="median")
    with pytest.raises(ValueError, match="must hold floats"):
        torch_scatter.scatter_softmax(torch.tensor([1]), torch.tensor([0]))


def test_an_extreme_has_derivatives_under_torch_func():
    def highest(src):
        return torch_scatter.scatter_max(src, torch.tensor([0, 0, 1]), dim_size=2)[0]

    for mode in torch.func.jacfwd, torch.func.jacrev:
        assert mode(highest)(torch.tensor([1.0, 4.0, 2.0])).tolist() == [[0, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_only_an_empty_range_has_an_extreme_of_0(dtype):
    limits, indptr = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype), torch.tensor([0, 1, 1])
    for reduce, limit in ("max", limits.min), ("min", limits.max):
        src = torch.tensor([limit], dtype=dtype)
        assert torch_scatter.segment_csr(src, indptr, reduce=reduce).tolist() == [limit, 0]
