"""The primitive's own rules: what stays on our kernels, who wins an overwrite, and updates in place."""

import re
from functools import partial

import numpy as np
import pytest

import inbounds
from tests.seeds import seeds

jax = pytest.importorskip("jax")
jnp = jax.numpy
IDS = np.int32([2, 0, 0, 3, 2, 2])


def test_derivatives_and_batches_leave_no_scatter_and_no_loop_to_xla():
    total = partial(inbounds.segment_sum, segment_ids=IDS, num_segments=5, deterministic=True)
    forces = jax.grad(lambda x: jnp.tanh(total(x)).sum())
    second = jax.jit(jax.vmap(jax.grad(lambda x: (forces(x) ** 2).sum())))
    text = second.lower(jnp.ones((4, 6, 2))).compile().as_text()
    assert "inbounds_" in text and not re.search(r" (scatter|while)\(", text)


def test_a_linear_function_has_a_transpose_and_another_says_why_not():
    x, y = jnp.ones(6), jnp.arange(5.0)
    assert jax.linear_transpose(lambda x: inbounds.segment_sum(x, IDS, 5), x)(y)[0].tolist() == IDS.tolist()
    with pytest.raises(inbounds.UnsupportedError, match="has a max"):
        jax.linear_transpose(lambda x: inbounds.segment_max(x, IDS, 5), x)(y)


def test_the_gradient_of_an_overwrite_goes_to_the_update_that_won():
    ids, updates = np.random.default_rng(0).integers(0, 50, 20_000, np.int32), jnp.arange(1.0, 20_001)
    result, pull_back = jax.vjp(lambda u: inbounds.scatter(jnp.zeros(50), ids, u), updates)
    assert sorted(np.flatnonzero(pull_back(jnp.ones(50))[0]) + 1) == sorted(result.tolist())


def test_an_update_in_place_is_not_copied_inside_jit():
    def update(table, rows):
        return inbounds.index_add_(table, 0, IDS, rows)

    table, rows, jitted = jnp.zeros((1000, 8)), jnp.ones((6, 8)), jax.jit(update, donate_argnums=0)
    assert not re.search(r"f32\[1000,8\]\S* copy\(", jitted.lower(table, rows).compile().as_text())
    for function in jitted, update:
        address, old = table.unsafe_buffer_pointer(), table
        table = function(table, rows)
        assert table.unsafe_buffer_pointer() == address and old.is_deleted()
    assert table[:4, 0].tolist() == [4, 0, 6, 2]
    assert jax.jit(update)(table, rows)[0, 0] == 6 and table[0, 0] == 4


def test_segments_pass_through_jit(on_the_reference):
    segments = jax.jit(partial(inbounds.Segments, num_segments=4))(jnp.asarray(IDS))
    assert jax.jit(inbounds.segment_sum)(jnp.arange(6.0), segments).tolist() == [3, 0, 9, 3]


def test_an_index_outside_is_found_under_jit(on_the_reference):
    with pytest.raises(Exception, match=r"ids\[3\] is 3, which is outside"):
        jax.jit(partial(inbounds.gather, check_indices=True))(jnp.ones(3), IDS).block_until_ready()


@pytest.mark.parametrize("seed", seeds(12, 300))
def test_any_dimension_numbers_equal_laxs(seed, on_the_reference):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 5, rng.integers(1, 4)).tolist()
    roles = rng.choice(["window", "inserted", "batch"], len(shape), p=[0.45, 0.35, 0.2])
    window, inserted, batching = (
        np.flatnonzero(roles == each).tolist() for each in ("window", "inserted", "batch")
    )
    indexed = rng.permutation([k for k in window + inserted if rng.random() < 0.7]).astype(int).tolist()
    extra = [None] * rng.integers(0, 3)
    batch = [(batching + extra)[k] for k in rng.permutation(len(batching) + len(extra))]
    id_shape = [3 if k is None else shape[k] for k in batch]
    window_dims = sorted(rng.permutation(len(window) + len(batch))[: len(window)].tolist())
    update_shape = list(id_shape)
    for dim, axis in zip(window_dims, window, strict=True):
        update_shape.insert(dim, int(rng.integers(1, shape[axis] + 1)))
    fields = window_dims, inserted, indexed, batching, [batch.index(k) for k in batching]
    numbers = jax.lax.ScatterDimensionNumbers(*map(tuple, fields))
    ids = rng.integers(-1, 3, (*id_shape, len(indexed)), np.int32)
    arrays = [jnp.asarray(rng.standard_normal(each), "float32") for each in (shape, update_shape)]

    def value_and_gradients(scatter):
        return jax.value_and_grad(lambda x, u: jnp.sin(scatter(x, ids, u, numbers)).sum(), (0, 1))(*arrays)

    ours, theirs = partial(inbounds.scatter, reduce="add"), partial(jax.lax.scatter_add, mode="drop")
    close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)
    jax.tree.map(close, *(jax.jit(partial(value_and_gradients, each))() for each in (ours, theirs)))


def test_a_target_that_could_not_be_updated_in_place_is_refused():
    table = jnp.ones(6)
    for target, message in (np.ones(6, np.float32), "like the others"), (table, "overlaps another"):
        with pytest.raises(inbounds.ArgumentError, match=message):
            inbounds.index_add_(target, 0, jnp.asarray(IDS), table)
