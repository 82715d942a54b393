"""Programs and array functions under JAX's transformations, against JAX's own."""

from functools import partial

import numpy as np
import pytest

import inbounds

jax = pytest.importorskip("jax")
jnp = jax.numpy
DATA = np.random.default_rng(0).standard_normal((50, 3), np.float32)
IDS = np.random.default_rng(1).integers(-1, 9, 50, np.int32)
close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["segment_sum", "segment_max", "segment_min"])
def test_values_and_gradients_under_jit(name):
    def loss(module, data, ids):
        return jnp.sin(getattr(module, name)(data, ids, 8).clip(-9, 9)).sum()

    ours, theirs = (jax.jit(jax.value_and_grad(partial(loss, module))) for module in (inbounds, jax.ops))
    jax.tree.map(close, ours(DATA, IDS), theirs(DATA, IDS))
    text = ours.lower(DATA, IDS).compile().as_text()
    assert 'custom_call_target="inbounds_' in text and "callback" not in text


def test_vmap():
    batch = jnp.stack([DATA, 2 * DATA])
    close(*(jax.vmap(lambda x, m=module: m.segment_sum(x, IDS, 8))(batch) for module in (inbounds, jax.ops)))


def test_a_length_must_be_given_under_jit():
    with pytest.raises(inbounds.ArgumentError, match="length must be given"):
        jax.jit(inbounds.bincount)(IDS)


def test_jit_takes_trees_statics_and_closed_over_arrays():
    table = jnp.arange(3000.0).reshape(1000, 3)

    def step(state, scale, *, rows):
        pooled = inbounds.segment_mean(state["data"] * scale + table[state["ids"]], state["ids"], rows)
        return {"pooled": jax.nn.softmax(pooled / 100), "unused": state["ids"].sum()}

    ours, state = inbounds.jit(step, static_argnames="rows"), {"data": DATA, "ids": IDS}
    for rows in (8, 5):
        jax.tree.map(
            close, ours(state, 2.0, rows=rows), step(jax.tree.map(jnp.asarray, state), 2.0, rows=rows)
        )


def test_jit_inside_jit_closes_over_tracers():
    def outer(x, y):
        return inbounds.jit(jax.grad(lambda x: jnp.tanh(x * y).sum()))(x) + 1

    close(jax.jit(outer)(DATA, DATA[0]), DATA[0] / np.cosh(DATA * DATA[0]) ** 2 + 1)


@pytest.mark.parametrize("backend", ["host", "reference", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_program_of_any_backend_runs_under_jit(backend):
    program = inbounds.compile("main { x = f32[50,3] parameter(0) ROOT y = negate(x) }", backend)
    close(jax.jit(lambda x: program(x + 1))(DATA), -DATA - 1)


def test_ids_from_numpy_do_not_wrap_and_may_give_the_length_under_jit():
    assert inbounds.segment_sum(jnp.ones(3), np.array([2**32, -(2**32), 1]), jnp.array(2)).tolist() == [0, 1]
    for ids in (IDS, jnp.asarray(IDS)):
        close(jax.jit(partial(inbounds.segment_sum, segment_ids=ids))(DATA), jax.ops.segment_sum(DATA, IDS))


def test_jit_takes_in_other_jitted_functions():
    pooled, doubled = jax.jit(lambda x: inbounds.segment_sum(x, IDS, 9)), inbounds.jit(lambda x: 2 * x)
    expected = doubled(pooled(DATA))
    close(inbounds.jit(lambda x: doubled(pooled(x)))(DATA), expected)


def test_jit_with_random_keys():
    def draw(key):
        return jax.random.uniform(key, [3]), jax.random.split(key)[0]

    (have, key), (want, same_key) = (f(jax.random.key(0)) for f in (inbounds.jit(draw), draw))
    assert have.tolist() == want.tolist() and key == same_key


def test_jit_inside_shard_map():
    mesh, rows = jax.sharding.Mesh(jax.devices()[:1], "rows"), jax.sharding.PartitionSpec("rows")
    close(
        jax.shard_map(inbounds.jit(lambda x: x * 2), mesh=mesh, in_specs=rows, out_specs=rows)(DATA), 2 * DATA
    )
