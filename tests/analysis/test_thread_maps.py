"""Kernel maps against what the kernel does, and warps' costs against counts made by hand."""

import numpy as np
import pytest

from inbounds import IndexingMap
from inbounds.analysis import kernel_maps, warp_cost
from tests import hlo
from tests.indexing import oracle


@pytest.mark.parametrize(("shape", "order"), [((5, 7), "1,0"), ((3, 11, 37), "1,0,2"), ((70, 33), "1,0")])
def test_the_stores_cover_the_output_once(shape, order):
    text = hlo.entry(
        f"x = f32[{','.join(map(str, shape))}] parameter(0)", f"y = transpose(x), dimensions={{{order}}}"
    )
    (kernel,) = hlo.planned(text).kernels
    stores = [each for each in kernel_maps(kernel) if each.buffer == "y_buffer"]
    written = sorted(at for each in stores for _, at in oracle.relation(str(each.map)))
    assert written == list(np.ndindex(*[shape[int(axis)] for axis in order.split(",")]))


@pytest.mark.parametrize(
    ("results", "columns", "sectors", "passes"),
    [
        ("b, t", 32, 4, 1),
        ("t, b", 32, 32, 32),
        ("t, b", 33, 32, 1),
        ("b, t / 2", 32, 2, 1),
        ("b, t * 2", 64, 8, 2),
    ],
)
def test_the_cost_of_a_users_map(results, columns, sectors, passes):
    m = IndexingMap.parse(f"(b, t) -> ({results}), domain: b in [0, 31], t in [0, 31]")
    cost = warp_cost(m, [32, columns], 4)
    assert (cost.sectors, cost.wavefronts, cost.ideal_wavefronts) == (sectors, passes, 1)
