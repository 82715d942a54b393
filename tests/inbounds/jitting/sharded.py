"""Run by test_sharding.py in a process of its own, in which JAX has four devices."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import inbounds

DATA = np.random.default_rng(0).standard_normal((40, 3), np.float32)
IDS = np.random.default_rng(1).integers(0, 9, 40, np.int32)
close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)
jit = partial(inbounds.jit, backend="host")


def pool(x, ids):
    return jax.ops.segment_sum(jnp.sin(x), ids, 8)


def gradient(function):
    return jax.grad(lambda x, ids: (function(x, ids) ** 2).sum())


def check_shard_map(mesh, x, ids):
    def mapped(function):
        def total(x, ids):
            return jax.lax.psum(function(x, ids), "rows")

        return jax.shard_map(total, mesh=mesh, in_specs=P("rows"), out_specs=P())

    def looped(x, ids):
        return jax.lax.fori_loop(0, 2, lambda _, sums: sums + pool(x, ids) / 2, 0 * pool(x, ids))

    for function in jit(mapped(pool)), mapped(jit(pool)), mapped(jit(looped, strict=True)):
        close(function(x, ids), pool(DATA, IDS))
        text = jax.jit(function).lower(x, ids).as_text()
        assert "@inbounds_cpu" in text and "scatter" not in text
    for function in jit(mapped(pool)), mapped(jit(pool)):
        close(gradient(function)(x, ids), gradient(pool)(DATA, IDS))


def check_without_shard_map(x, ids):
    for options in {}, {"deterministic": True}, {"strict": True}:
        with pytest.warns(UserWarning, match="Use jax.shard_map"):
            close(jit(pool, **options)(x, ids), pool(DATA, IDS))
    with pytest.warns(UserWarning):
        assert any("shard_map" in op.why_left for op in jit(pool).coverage(x, ids).left)
    assert jit(lambda x: 2 * x)(x).sharding == jax.jit(lambda x: 2 * x)(x).sharding


warnings.simplefilter("error", UserWarning)
for kind in AxisType.Auto, AxisType.Explicit:
    mesh = jax.make_mesh((4,), ("rows",), (kind,))
    arrays = jax.device_put((DATA, IDS), NamedSharding(mesh, P("rows")))
    with jax.set_mesh(mesh):
        check_shard_map(mesh, *arrays)
        if kind is AxisType.Auto:
            check_without_shard_map(*arrays)
        else:
            with pytest.warns(UserWarning, match="Use jax.shard_map"):
                close(jit(lambda x: jnp.sin(x) + 1, strict=True)(arrays[0]), np.sin(DATA) + 1)
close(jax.pmap(jit(pool))(DATA.reshape(4, 10, 3), IDS.reshape(4, 10)).sum(0), pool(DATA, IDS))
