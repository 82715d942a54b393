"""Runs HLO text on XLA's CPU backend, as an outside oracle."""

import numpy as np
import pytest


def run_on_xla(text, inputs):
    """The program's output arrays, in a list. Skips the test if JAX is missing."""
    jax = pytest.importorskip("jax")
    from jaxlib import _jax, xla_client

    parser = _jax if hasattr(_jax, "hlo_module_from_text") else pytest.importorskip("jaxlib._hlo")
    module = parser.hlo_module_from_text(text)
    stablehlo = _jax.mlir.hlo_to_stablehlo(module.as_serialized_hlo_module_proto())
    device = jax.devices("cpu")[0]
    options = xla_client.CompileOptions()
    options.env_option_overrides = [("xla_allow_excess_precision", False)]
    executable = device.client.compile_and_load(stablehlo, [device], options)
    with jax.enable_x64():
        return [np.asarray(x) for x in executable.execute([jax.device_put(x, device) for x in inputs])]
