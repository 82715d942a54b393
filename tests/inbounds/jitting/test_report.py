"""What is taken and what is left, as the report gives it, and what `strict=True` refuses."""

import inspect
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import inbounds
from inbounds.analysis import progress
from inbounds.coverage import Coverage, Line, Op

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
DATA = np.random.default_rng(0).standard_normal((20, 3), np.float32)
IDS = np.random.default_rng(1).integers(0, 9, 20, np.int32)
close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)


def pool(x, ids):
    return jax.ops.segment_sum(x, ids, 8)


def model(x, ids):
    _, layers = lax.scan(lambda _, scale: (None, pool(x * scale, ids)), None, jnp.arange(2.0))
    ranked = jnp.sort(layers)
    return jnp.sort(ranked @ x.T)


def line_with(function, text):
    lines, first = inspect.getsourcelines(function)
    return Line(__file__, first + next(number for number, line in enumerate(lines) if text in line))


def test_ops_are_reported_at_the_users_lines():
    report = inbounds.jit(model, backend="host").coverage(DATA, IDS)
    assert Op("scatter-add", line_with(pool, "segment_sum")) in report.taken
    assert Op("mul", line_with(model, "scan")) in report.taken
    left = [(op.name, op.line) for op in report.left]
    assert [line for name, line in left if name == "sort"] == [
        line_with(model, "ranked ="),
        line_with(model, "@"),
    ]
    assert ("dot_general", line_with(model, "@")) in left and ("scan", line_with(model, "scan")) in left
    assert f"{line_with(model, 'ranked =')}  ranked = jnp.sort(layers)\n  left   sort: we have no" in str(
        report
    )


def test_a_gradient_is_reported_at_the_line_that_it_is_of(monkeypatch, capsys):
    def lookup(table):
        return table[IDS].sum()

    monkeypatch.setenv("INBOUNDS_REPORT", "1")
    jax.grad(inbounds.jit(lookup, backend="host"))(DATA)
    (entry,) = [each for each in capsys.readouterr().err.split(__file__) if "scatter-add" in each]
    assert entry.startswith(f":{line_with(lookup, 'IDS').number}  return table[IDS].sum()\n  taken ")


def test_text_from_the_source_cannot_steer_the_terminal():
    assert "\x1b" not in str(Coverage("f", "XLA", (Op("add", Line("a\x1b[2J.py", 1)),)))


def test_strict_names_each_op_that_it_cannot_run():
    with pytest.raises(inbounds.UnsupportedError) as caught:
        inbounds.jit(model, strict=True)(DATA, IDS)
    message = str(caught.value)
    assert f"{line_with(model, 'ranked =')}  ranked = jnp.sort(layers)\n  left   sort:" in message
    assert "dot_general" not in message and "scatter" not in message
    with pytest.raises(inbounds.UnsupportedError, match=r"debug\.print.*\n.*effects beyond"):
        inbounds.jit(lambda x: jax.debug.print("{}", x), strict=True)(DATA)


def test_strict_runs_loops_products_and_convolutions_in_one_program():
    def everything(x):
        y = lax.fori_loop(0, 3, lambda _, y: jnp.tanh(y @ x[:3]), x)
        sums = inbounds.segment_sum(y, IDS, 8)
        return lax.cond(sums[0, 0] > 0, jnp.exp, jnp.cos, jnp.convolve(sums[:, 0], x[0]))

    ours = inbounds.jit(everything, strict=True)
    close(ours(DATA), jax.jit(everything)(DATA))
    assert not ours.coverage(DATA).left and ours.lower(DATA).as_text().count("custom_call @inbounds") == 1


def test_an_array_function_takes_in_the_gather_that_feeds_it():
    def aggregate(x, weights):
        return inbounds.segment_sum(x[IDS] * weights, IDS[::-1], 8)

    ours, arguments = inbounds.jit(aggregate, backend="host"), (DATA[:9], DATA[:, :1])
    wide = np.tile(arguments[0], 40), arguments[1]
    close(ours(*wide), pool(wide[0][IDS] * wide[1], IDS[::-1]), atol=1e-4)
    assert {"gather", "mul", "inbounds"} <= {op.name for op in ours.coverage(*wide).taken}


def shaped(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, dtype)


def reasons_on_a_gpu(function, *arguments):
    """By op, what the policy says for one GPU. Nothing is compiled."""
    from inbounds.jitting import inlining, options, policy

    asked = options.Options("f", None, deterministic=False, strict=False)
    flat = inlining.Inliner(asked, "cuda").flattened(jax.make_jaxpr(function)(*arguments)).jaxpr
    rules = policy.Policy(asked, policy.Target("cuda", devices=1, is_exported=False))
    return {each.name: why for each, why in rules.reasons(flat.eqns, flat.outvars).items()}


@pytest.mark.parametrize(
    ("count", "rows", "dtype", "is_taken"),
    [
        (1 << 22, 1 << 16, "float32", True),
        (1 << 17, 1 << 16, "float32", False),
        (1 << 17, 1 << 16, "bfloat16", True),
        (1 << 17, 64, "float32", True),
        (1 << 10, 64, "float32", False),
    ],
)
def test_a_scatter_is_taken_if_xla_would_spend_longer_than_a_call_costs(count, rows, dtype, is_taken):
    arguments = shaped(count, dtype=dtype), shaped(count, dtype="int32")
    reason = reasons_on_a_gpu(partial(jax.ops.segment_sum, num_segments=rows), *arguments)["scatter-add"]
    assert reason is None if is_taken else "small" in reason


def test_a_product_is_taken_only_if_its_weights_are_decoded(monkeypatch):
    monkeypatch.setattr("inbounds.runtime.triton.installed", lambda: True)

    def reason(rows, dtype):
        arguments = shaped(rows, 4096, dtype="bfloat16"), shaped(32, 128, 4096, dtype=dtype)
        scales = shaped(32, 1, 4096, dtype="bfloat16")
        return reasons_on_a_gpu(
            lambda x, q, s: x @ (q.astype(x.dtype) * s).reshape(4096, 4096), *arguments, scales
        )["dot_general"]

    assert reason(16, "int8") is None
    assert "arithmetic" in reason(4096, "int8") and "nothing to fuse" in reason(16, "bfloat16")


def test_a_norm_is_taken_whole_if_it_is_large_and_along_rows():
    def reasons(function, *arguments):
        return {
            name: why for name, why in reasons_on_a_gpu(function, *arguments).items() if name != "dot_general"
        }

    large = shaped(8192, 4096)
    assert reasons(jax.nn.softmax, large) == {"reduce_max": None, "reduce_sum": None, "div": None}
    assert all(reasons(jax.nn.softmax, shaped(64, 4096)).values())
    assert all(reasons(partial(jax.nn.softmax, axis=0), large).values())
    assert all(reasons(lambda x: jax.nn.softmax(x @ x.T), large).values())


def test_progress_counts_the_programs():
    def twice(x):
        return pool(jnp.sort(pool(x, IDS), axis=0), IDS[:8])

    tasks = []
    with progress.heard_by(lambda task: nullcontext(tasks.append(task))):
        inbounds.jit(twice, backend="host").lower(DATA)
    assert [(task.done, task.total) for task in tasks if "twice" in task.description] == [(2, 2)]
