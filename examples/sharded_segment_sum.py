"""A segment sum over all of JAX's devices: each sums its share of the rows, and then the sums are added.

To try it without several GPUs: JAX_PLATFORMS=cpu JAX_NUM_CPU_DEVICES=4 python examples/sharded_segment_sum.py
"""

from functools import partial

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

import inbounds

SEGMENTS = 100
mesh, by_rows = Mesh(jax.devices(), "rows"), PartitionSpec("rows")


@jax.jit
@partial(jax.shard_map, mesh=mesh, in_specs=by_rows, out_specs=PartitionSpec())
def sharded_sum(data: jax.Array, ids: jax.Array) -> jax.Array:
    return jax.lax.psum(inbounds.segment_sum(data, ids, SEGMENTS), "rows")


rng = np.random.default_rng(0)
ids = rng.integers(0, SEGMENTS, 1000 * mesh.size, np.int32)
data = rng.standard_normal((len(ids), 16), np.float32)
for transform in (lambda f: f, lambda f: jax.grad(lambda *given: (f(*given) ** 2).sum())):
    expected = transform(partial(jax.ops.segment_sum, num_segments=SEGMENTS))(data, ids)
    np.testing.assert_allclose(transform(sharded_sum)(data, ids), expected, atol=1e-3)
print(f"{mesh.size} devices agree with jax.ops.segment_sum, in values and gradients")
