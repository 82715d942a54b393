"""16-bit floats may stay in f32 inside a kernel, but are compared as the values that memory would hold."""

import numpy as np
import pytest

import inbounds

WINNERS = """
larger { a = T[] parameter(0) b = T[] parameter(1) ROOT c = maximum(a, b) }
main {
  x = T[64] parameter(0)
  table = T[64] parameter(1)
  ids = s32[64,1] parameter(2)
  squares = multiply(x, x)
  most = T[64] scatter(table, ids, squares), update_window_dims={}, inserted_window_dims={0},
    scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=larger
  ROOT won = compare(squares, most), direction=EQ
}
"""


@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_a_lone_update_equals_the_maximum_that_it_made(element):
    text = WINNERS.replace("T[", f"{element}[")
    dtype = inbounds.parse_hlo(text).entry.parameters[0].array.element.dtype
    x = np.random.default_rng(0).standard_normal(64).astype(dtype)
    ids = np.arange(64, dtype=np.int32)[:, None]
    assert inbounds.compile(text, "host")(x, np.zeros_like(x), ids).all()
