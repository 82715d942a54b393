"""Random mixes of our ops and XLA's agree with `jax.jit`, differentiated from inside or outside."""

import re
from functools import partial

import numpy as np
import pytest

import inbounds
from tests.seeds import seeds

jax = pytest.importorskip("jax")
from tests.inbounds.jitting.random_functions import derivative, random_function  # noqa: E402

close = partial(np.testing.assert_allclose, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("backend", ["reference", "host", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("seed", seeds(4, 60))
def test_values_and_derivatives(seed, backend, monkeypatch):
    monkeypatch.setattr("inbounds.jitting.policy._LEAST_ELEMENTS", 1)
    mode, is_outside, deterministic = ("reverse", "forward")[seed % 2], seed % 3 != 0, seed % 4 < 2
    function, *arguments = random_function(f"{backend} {seed}", mode)
    jit = partial(inbounds.jit, backend=backend, deterministic=deterministic)
    ours = jax.jit(derivative(jit(function), mode)) if is_outside else jit(derivative(function, mode))
    with jax.default_matmul_precision("highest"):
        lowered, expected = ours.lower(*arguments), jax.jit(derivative(function, mode))(*arguments)
    jax.tree.map(close, lowered.compile()(*arguments), expected)
    if deterministic:  # `solve` has a scatter of integers, for its pivots
        assert not re.search(r"stablehlo\.scatter.*\n.*tensor<f32>", lowered.as_text())
