"""`inbounds.jit` does what `jax.jit` does. On a CPU, `backend="host"` makes it take what a GPU would."""

import re
from functools import partial

import numpy as np
import pytest

import inbounds

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
DATA = np.random.default_rng(0).standard_normal((20, 3), np.float32)
IDS = np.random.default_rng(1).integers(0, 9, 20, np.int32)
close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)
jit = partial(inbounds.jit, backend="host")


def pool(x, ids=IDS):
    return jax.ops.segment_sum(jnp.sin(x), ids, 8)


def lookup(table):
    return (table[IDS] ** 2).sum()


def text_of(function, *arguments):
    return jax.jit(function).lower(*arguments).as_text()


def calls_only_ours(text):
    return "@inbounds_cpu" in text and "scatter" not in text


def max_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (3, 2), (2, 1), "SAME").sum()


ORDINARY = {
    "sort": lambda x: jnp.sort(pool(x), axis=0),
    "top_k": lambda x: lax.top_k(pool(x), 2),
    "solve": lambda x: jnp.linalg.solve(pool(x)[:3] + 9 * jnp.eye(3), x[0]),
    "fft": lambda x: jnp.fft.rfft(pool(x)),
    "convolution": lambda x: jnp.convolve(pool(x)[:, 0], x[0]),
    "callback": lambda x: jax.pure_callback(np.exp, jax.ShapeDtypeStruct((8, 3), x.dtype), pool(x)),
    "unique": lambda x: (jnp.unique(jnp.round(x), size=5), pool(x)),
    "passed through": lambda x: (x, 2.5, None, {"twice": [y := pool(x), y]}),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_functions(name):
    function = ORDINARY[name]
    have, want = jit(function)(DATA), jax.jit(function)(DATA)
    jax.tree.map(close, have, want)
    assert jax.tree.map(jax.typeof, have) == jax.tree.map(jax.typeof, want)
    assert "scatter-add" in {op.name for op in jit(function).coverage(DATA).taken}


def test_printing_keeps_its_order(capsys):
    def noisy(x):
        jax.debug.print("first {}", pool(x).size + 0 * pool(x).sum().astype(int), ordered=True)
        jax.debug.print("second", ordered=True)

    jit(noisy)(DATA)
    jax.effects_barrier()
    assert capsys.readouterr().out == "first 24\nsecond\n"


def test_a_gradient_from_outside_scatters_on_our_kernels():
    ours = jax.grad(jit(lookup))
    close(ours(DATA), jax.grad(lookup)(DATA))
    assert calls_only_ours(text_of(ours, DATA))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lambda x: jax.vmap(f)(jnp.stack([x, -x])),
        lambda f: jax.hessian(lambda x: (f(x) ** 2).sum()),
        lambda f: jax.grad(lambda x: jax.checkpoint(f)(x).prod()),
        lambda f: jax.grad(lambda x: lax.scan(lambda c, _: (c + f(c).sum(), None), x, length=2)[0].sum()),
    ],
    ids=["vmap", "hessian", "remat", "scan"],
)
def test_transformations_from_outside(transform, strict):
    ours = transform(jit(pool, strict=strict))
    close(ours(DATA), transform(pool)(DATA))
    assert calls_only_ours(text_of(ours, DATA))


def test_a_named_axis_of_vmap():
    def centred(x):
        return pool(x) - lax.pmean(pool(x), "batch")

    batch = jnp.stack([DATA, 2 * DATA])
    close(*(jax.vmap(f, axis_name="batch")(batch) for f in (jit(centred), centred)))


def test_references():
    def accumulate(total, x):
        total[...] += pool(x)

    total, ours = jax.new_ref(jnp.ones((8, 3))), jit(accumulate)
    ours(total, DATA)
    close(total[...], 1 + pool(DATA))
    assert calls_only_ours(ours.lower(total, DATA).as_text())


def test_checkify():
    from jax.experimental import checkify

    def checked(x):
        checkify.check(pool(x).sum() > 99, "too little")
        return pool(x)

    error, result = checkify.checkify(jit(checked))(DATA)
    assert "too little" in error.get()
    close(result, pool(DATA))


def test_disabled_jit_runs_python():
    with jax.disable_jit():
        assert jit(lambda x: 1 if x > 0 else 2)(jnp.array(-1.0)) == 2


def test_an_export_holds_no_call_of_ours():
    for shape in (20, 3), jax.export.symbolic_shape("20, n"):
        exported = jax.export.export(jit(pool))(jax.ShapeDtypeStruct(shape, np.float32))
        assert "custom_call @inbounds" not in exported.mlir_module()
        close(exported.call(DATA), pool(DATA))


@pytest.mark.parametrize("strict", [False, True])
def test_keys_as_inputs_and_results(strict):
    def draw(key, keys):
        return jax.random.uniform(key, [3]), keys.at[jnp.array([2, 0])].set(jax.random.split(key))

    arguments = jax.random.key(0), jax.random.split(jax.random.key(1), 4)
    (have, keys), (want, same_keys) = (f(*arguments) for f in (jit(draw, strict=strict), draw))
    assert have.tolist() == want.tolist() and (keys == same_keys).all()


def test_64_bit_arrays():
    with jax.enable_x64(True):
        result = jit(lambda x: jnp.zeros(2, x.dtype).at[IDS % 2].add(x))(np.full(20, 2**40 + 1))
        assert result.tolist() == ((2**40 + 1) * np.bincount(IDS % 2)).tolist()


@pytest.mark.parametrize(
    "function",
    [
        pool,
        jax.grad(lookup),
        jax.grad(max_pool),
        lambda x: lax.fori_loop(0, x.argmax(), lambda _, y: y.at[IDS].mul(x), x),
        lambda x: jax.scipy.sparse.linalg.cg(lambda v: v.at[IDS].add(v[IDS]), x)[0],
        lambda x: inbounds.jit(jax.grad(lookup), backend="host")(x),
    ],
    ids=["scatter", "gather's gradient", "pool's gradient", "loop", "linear solve", "nested"],
)
def test_deterministic_leaves_no_scatter(function):
    ours = inbounds.jit(function, deterministic=True)
    assert calls_only_ours(ours.lower(DATA).as_text().replace("@inbounds_cuda", "@inbounds_cpu"))
    close(ours(DATA), jax.jit(function)(DATA))


def test_the_last_duplicate_wins_if_an_inner_call_is_deterministic():
    inner = inbounds.jit(lambda x: jnp.zeros((9, 3)).at[IDS].set(x), deterministic=True)
    expected = np.zeros((9, 3), np.float32)
    expected[IDS] = DATA
    for outer in inbounds.jit(inner), inbounds.jit(lambda x: inner(x), strict=True):
        assert "scatter" in {op.name for op in outer.coverage(DATA).taken}
        assert (outer(DATA) == expected).all()


@pytest.mark.parametrize(
    "options",
    [
        {"donate_argnums": 0},
        {"donate_argnums": np.zeros(2, int)},
        {"donate_argnames": "table", "strict": True},
    ],
)
def test_a_donated_table_is_updated_in_place(options):
    ours = jit(lambda table, x: table.at[IDS].add(x), **options)
    table = jnp.ones((9, 3)) + 0
    address, compiled = table.unsafe_buffer_pointer(), ours.lower(table, DATA).compile().as_text()
    result = ours(table, DATA)
    close(result, jnp.ones((9, 3)).at[IDS].add(DATA))
    assert table.is_deleted() and result.unsafe_buffer_pointer() == address
    assert not re.search(r"f32\[9,3\]\S* copy\(", compiled)


def test_a_function_that_donates_can_be_transformed():
    def both(*arrays, mode):
        return arrays[0].at[IDS].add(arrays[1], mode=mode)

    def transformed(jit):
        function = partial(jit(both, donate_argnums=(0, 1), static_argnames="mode"), mode="drop")
        fresh = lambda *batch: (jnp.ones((*batch, 9, 3)) * 2, jnp.ones((*batch, 20, 3)) * DATA)  # noqa: E731
        reverse = jit(lambda x: x[::-1], donate_argnums=0)
        return (
            function(*fresh()),
            jax.vmap(function)(*fresh(2)),
            jax.grad(lambda *arrays: (function(*arrays) ** 2).sum(), (0, 1))(*fresh()),
            jax.linear_transpose(reverse, DATA)(DATA),
        )

    jax.tree.map(close, transformed(jit), transformed(jax.jit))


def test_a_donated_key_is_not_counted_as_reused():
    with jax.debug_key_reuse(True):
        first = jit(lambda n, key: jax.random.split(key)[n], donate_argnums=np.int64(1))(0, jax.random.key(0))
    assert first == jax.random.split(jax.random.key(0))[0]


def test_strict_writes_any_result_over_a_donated_array():
    ours = jit(lambda weights, steps: weights - steps / 8, donate_argnums=0, strict=True)
    assert "copy(" not in ours.lower(DATA, DATA).compile().as_text()
    close(ours(jnp.array(DATA), DATA), DATA * 7 / 8)


def test_an_operand_that_is_not_donated_is_left_as_it_was():
    table = jnp.ones((9, 3))
    result, doubled = jit(lambda table: (table.at[IDS].add(DATA), 2 * table))(table)
    close(result, table.at[IDS].add(DATA))
    assert (table == 1).all() and (doubled == 2).all()


def test_products_keep_full_precision_unless_jax_is_told_otherwise():
    square = jax.custom_vjp(lambda x: x @ x.T)
    square.defvjp(lambda x: (x @ x.T, x), lambda x, g: ((g + g.T) @ x,))
    ours = jax.value_and_grad(inbounds.jit(lambda x: square(x).sum()))
    assert re.findall(r"precision = \[(\w+)", text_of(ours, DATA)) == ["HIGHEST"] * 2
    with jax.default_matmul_precision("tensorfloat32"):
        assert "HIGHEST" not in text_of(ours, DATA)


def test_equal_regions_are_compiled_once(monkeypatch):
    from inbounds.jitting import programs

    texts = []
    monkeypatch.setattr(
        programs, "compile", lambda text, *a, **k: texts.append(text) or inbounds.compile(text, *a, **k)
    )

    def layers(x):
        for _ in range(4):
            x = jnp.sort(jnp.zeros((20, 3)).at[IDS].add(x * 1.25), axis=0)
        return x

    assert jit(layers).lower(DATA).as_text().count("@inbounds_cpu") == 4 and len(texts) == 1


def test_a_region_that_cannot_be_compiled_goes_back_to_xla(monkeypatch):
    def refuse(*_):
        raise inbounds.BackendError("no compiler here")

    monkeypatch.setattr("inbounds.jitting.programs._compiled", refuse)
    with pytest.warns(UserWarning, match="leaves ops to XLA: no compiler here"):
        close(jit(pool)(DATA), pool(DATA))
    with pytest.raises(inbounds.BackendError, match="no compiler here"):
        jit(pool, deterministic=True)(DATA)


def test_bad_options():
    with pytest.raises(inbounds.ArgumentError, match="unknown backend 'gpu'"):
        inbounds.jit(pool, backend="gpu")
    with pytest.raises(inbounds.ArgumentError, match="jit takes a function, not int"):
        inbounds.jit(3)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("mode", ["fill", "clip"])
def test_the_gradient_of_one_element_in_each_row(axis, mode):
    logits = np.random.default_rng(2).standard_normal((4, 5, 6), np.float32)
    shape = [1 if number == axis else extent for number, extent in enumerate(logits.shape)]
    labels = np.random.default_rng(3).integers(-8, 8, shape)
    gradient = jax.grad(
        lambda x: jnp.sin(jnp.take_along_axis(x, labels, axis, mode, 0.0)).sum() + (x * x).sum()
    )
    close(inbounds.jit(gradient)(logits), gradient(logits))
    assert ("scatter" in inbounds.jit(gradient).lower(logits).as_text()) == (mode == "clip")


def test_a_maximum_and_its_gradient_see_the_same_bits():
    """The winner is found by comparison, so it is lost if we and XLA each compute the updates."""
    data = np.random.default_rng(4).standard_normal((200, 4), np.float32)
    gradient = jax.grad(lambda x: jax.ops.segment_max(jnp.tanh(x / 7), jnp.arange(200) // 2, 100).sum())
    close(jit(gradient)(data), jax.jit(gradient)(data))


def test_deterministic_finds_the_scatter_inside_a_sparse_product():
    pytest.importorskip("scipy")
    from jax.experimental import sparse

    matrix = sparse.BCOO((DATA[:, 0], np.stack([IDS, IDS[::-1]], axis=1)), shape=(9, 20))
    ours = inbounds.jit(lambda matrix, x: jnp.sort(matrix @ x), deterministic=True)
    close(ours(matrix, DATA), np.sort(matrix.todense() @ DATA))
    assert "scatter" not in ours.lower(matrix, DATA).as_text()


def test_deterministic_splits_a_sparse_op_that_sorts_and_scatters():
    pytest.importorskip("scipy")
    from jax.experimental import sparse

    def merged(values):
        return sparse.BCOO((values, np.stack([IDS, IDS], axis=1)), shape=(9, 9)).sum_duplicates(nse=9).data

    ours = inbounds.jit(merged, deterministic=True)
    close(ours(DATA[:, 0]), merged(DATA[:, 0]))
    text = ours.lower(DATA[:, 0]).as_text()
    assert "stablehlo.sort" in text and "scatter" not in text


def test_deterministic_refuses_an_op_that_sorts_and_scatters_and_cannot_be_split():
    from jax.extend.core import Primitive
    from jax.interpreters import mlir

    ranked = Primitive("ranked_sums")  # with no implementation outside jit
    ranked.def_abstract_eval(lambda x: x)
    mlir.register_lowering(ranked, mlir.lower_fun(lambda x: jnp.sort(x.at[IDS].add(x)), False))
    with pytest.raises(inbounds.UnsupportedError, match="sort"):
        inbounds.jit(ranked.bind, deterministic=True)(DATA)


def test_deterministic_refuses_a_scatter_that_it_cannot_take():
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("20, n"), np.float32)
    with pytest.raises(inbounds.UnsupportedError, match=r"cannot take the scatter-add at .*test_jit\.py"):
        jax.export.export(inbounds.jit(pool, deterministic=True))(rows)


def test_sorted_segments_and_nan_checks_under_strict():
    def scores(x, ids):
        return inbounds.segment_softmax(x, inbounds.Segments(ids, 9))

    close(jit(scores, strict=True)(DATA, IDS), scores(DATA, IDS))
    with jax.debug_nans(True), pytest.raises(FloatingPointError, match="log"):
        jit(lambda x: jnp.log(pool(x)), strict=True)(DATA)


@pytest.mark.parametrize("by_name", [False, True])
def test_an_error_in_tracing_names_the_users_function_and_argument(by_name):
    def branching(mode, scale, values):
        return scale if values["x"].sum() > 0 and mode == "on" else -scale

    ours, values = inbounds.jit(branching, static_argnums=0), {"x": jnp.ones(3)}
    with pytest.raises(
        jax.errors.TracerBoolConversionError, match=r"branching at .*test_jit.py.* values\['x'\]"
    ):
        ours("on", 2.0, values=values) if by_name else ours("on", 2.0, values)
