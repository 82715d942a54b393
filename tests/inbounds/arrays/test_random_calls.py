"""Every function and its derivatives, on seeded types, shapes and strides, against PyTorch and JAX."""

from functools import partial

import numpy as np
import pytest

import inbounds
from tests.seeds import seeds

torch = pytest.importorskip("torch")
jax = pytest.importorskip("jax")
jnp = jax.numpy

NAMES = [
    *(f"segment_{each}" for each in ("sum", "mean", "max", "min", "softmax")),
    *(f"aggregate_{each}" for each in ("sum", "mean", "max", "min")),
    *(f"scatter_{each}" for each in ("add", "mul", "max", "set")),
    *("gather", "index_add", "index_add_", "bincount"),
]
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "bfloat16": 6e-2, "float16": 1e-2, "int32": 0}


class Case:
    """A call whose differentiable arguments are a table, data for each edge, and a weight for each edge."""

    def __init__(self, name, seed, dtypes):
        rng = np.random.default_rng([seed, NAMES.index(name)])
        self.name, self.rng, self.dtype = name, rng, rng.choice(dtypes)
        if self.dtype == "int32" and ("mean" in name or "softmax" in name):
            self.dtype = "float32"
        self.rows, edges = (int(rng.choice([0, 1, 3, 7, 9], p=[0.1, 0.1, 0.2, 0.3, 0.3])) for _ in range(2))
        width = [(), (3,), (4,), (2, 2), (0,)][rng.choice(5, p=[0.3, 0.2, 0.2, 0.25, 0.05])]
        self.ids, self.source = rng.integers(-1, self.rows + 1, (2, edges)).astype(rng.choice(["i4", "i2"]))
        if name == "scatter_set":
            self.ids = rng.permutation(edges).astype("i4")
        self.is_prepared, self.options = rng.random() < 0.4, {"deterministic": bool(rng.random() < 0.5)}
        self.values = [self.numbers(each) for each in ((self.rows, *width), (edges, *width), (edges,))]

    def numbers(self, shape):
        """Distinct, so that no extremes tie, and exact in every type."""
        count = int(np.prod(shape))
        signs = self.rng.choice([-1, 1], count)
        return (signs * (1 + self.rng.permutation(count)) / (1 if self.dtype == "int32" else 16)).reshape(
            shape
        )

    def ours(self, convert, table, data, weights):
        ids, source, (kind, _, reduce) = convert(self.ids), convert(self.source), self.name.partition("_")
        if self.is_prepared:
            ids, source = inbounds.Segments(ids, self.rows), inbounds.Segments(source, self.rows)
        if kind == "segment":
            return getattr(inbounds, self.name)(data, ids, self.rows, **self.options)
        if kind == "aggregate":
            return inbounds.aggregate(table, source, ids, self.rows, weights, reduce, **self.options)
        if kind == "scatter":
            return inbounds.scatter(table, ids, data, reduce=reduce, **self.options)
        if kind == "index":
            return getattr(inbounds, self.name)(table * 1, 0, ids, data, alpha=2, **self.options)
        if kind == "gather":
            return inbounds.gather(table, ids, **self.options)
        return inbounds.bincount(ids, weights, length=self.rows, **self.options)

    def by_definition(self, xp, table, data, weights):
        """Row by row, in ops that know nothing of indices."""
        kind, _, reduce = self.name.partition("_")
        is_inside = (self.source >= 0) & (self.source < self.rows)
        zero = table.sum(0) * 0 + data.sum() * 0 + weights.sum() * 0

        def members(row):
            edges = np.flatnonzero(self.ids == row).tolist()
            if kind == "aggregate":
                return [table[int(self.source[e])] * weights[e] for e in edges if is_inside[e]]
            return [weights[e] if kind == "bincount" else data[e] for e in edges]

        def combined(row):
            terms = members(row)
            if kind == "index":
                return table[row] + 2 * sum(terms)
            terms = [table[row], *terms] if kind == "scatter" else terms
            if not terms:
                empty = (
                    {"max": -np.inf, "min": np.inf}.get(reduce, 0) * (kind == "segment")
                    if kind == "segment"
                    else 0
                )
                return zero.sum() if kind == "bincount" else zero + empty
            combine = {"max": xp.amax, "min": xp.amin, "mean": xp.mean, "mul": xp.prod}.get(reduce, xp.sum)
            return terms[-1] if reduce == "set" else combine(xp.stack(terms), 0)

        def for_edge(edge, row):
            if not 0 <= row < self.rows:
                return zero
            return (
                table[row] if kind == "gather" else xp.exp(data[edge]) / xp.exp(xp.stack(members(row))).sum(0)
            )

        if kind == "gather" or reduce == "softmax":
            parts = [for_edge(*each) for each in enumerate(self.ids.tolist())]
        else:
            parts = [combined(row) for row in range(self.rows)]
        blank = zero.sum() if kind == "bincount" else zero
        return xp.stack([blank, *parts])[1:] + blank

    def agree(self, have, want):
        want = np.asarray(want, np.float64)
        if self.dtype == "int32":
            want = np.where(np.isinf(want), want.clip(-(2**31), 2**31 - 1), want)
            want = (want + 2**31) % 2**32 - 2**31
        scale = np.abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(
            np.asarray(have, np.float64), want, 0, TOLERANCES[self.dtype] * scale, strict=True
        )


def strided(rng, tensor):
    """The same values, as every second element of a larger tensor or with the axes in another order."""
    if rng.random() < 0.3:
        return torch.stack([tensor, tensor], -1)[..., 1]
    return tensor.transpose(0, -1).contiguous().transpose(0, -1) if rng.random() < 0.3 else tensor


def check_with_torch(case, device, order):
    def convert(values, dtype=None):
        return strided(case.rng, torch.as_tensor(values, device=device).to(dtype))

    def on_cpu(tensor):
        return tensor.detach().double().cpu()

    is_float = case.dtype != "int32"
    given = [convert(each, getattr(torch, case.dtype)).requires_grad_(is_float) for each in case.values]
    exact = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in case.values]
    haves, wants = [case.ours(convert, *given)], [case.by_definition(torch, *exact)]
    for _ in range(order if is_float else 0):
        for have, want in zip(haves, wants, strict=True):
            case.agree(on_cpu(have), want.detach())
        weights = [torch.tensor(case.rng.integers(-2, 3, each.shape)) for each in wants]
        haves, wants = (gradients(*each, weights) for each in ((haves, given), (wants, exact)))
    for have, want in zip(haves, wants, strict=True):
        case.agree(on_cpu(have), want.detach())


def gradients(outputs, inputs, weights):
    """Of a loss that is not linear, so that the next order is not zero."""
    finite = [torch.where(each.isinf(), 0, each) for each in outputs]
    loss = sum((each.tanh() * weight.to(each)).sum() for each, weight in zip(finite, weights, strict=True))
    return torch.autograd.grad(loss + sum(x.sum() * 0 for x in inputs), inputs, create_graph=True)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("seed", seeds(8, 100))
def test_against_torch(name, seed, on_the_reference):
    case = Case(name, seed, list(TOLERANCES))
    check_with_torch(case, "cpu", 3 if case.dtype == "float64" else 1)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("seed", seeds(1, 20))
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_compiled_kernels_against_torch(name, seed, device):
    check_with_torch(Case(name, 1000 + seed, list(TOLERANCES)), device, 1)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("seed", seeds(1, 30))
def test_against_jax(name, seed, on_the_reference):
    case = Case(name, 2000 + seed, ["float32"])
    primals = [jnp.asarray(each, "float32") for each in case.values]
    tangents = [jnp.asarray(case.numbers(each.shape), "float32") for each in primals]

    def everything(function):
        def loss(*arrays):
            return jnp.tanh(jnp.nan_to_num(function(*arrays), posinf=0, neginf=0)).sum()

        batched = jax.vmap(function)(*map(jnp.stack, map(list, zip(primals, tangents, strict=True))))
        return batched, jax.jvp(function, primals, tangents), jax.grad(loss, (0, 1, 2))(*primals)

    ours, theirs = partial(case.ours, jnp.asarray), partial(case.by_definition, jnp)
    jax.tree.map(case.agree, *(jax.jit(partial(everything, each))() for each in (ours, theirs)))
