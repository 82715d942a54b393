"""`inbounds.jit`: a JAX function on our kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

from inbounds.indexing.errors import UnsupportedError
from inbounds.program import compile
from inbounds.runtime.frameworks import framework_of
from inbounds.runtime.signature import flattened

IS_TRACING = ContextVar("IS_TRACING", default=False)


def backend_for(arrays: Iterable[Any]) -> str:
    """The one for where these JAX arrays lie; or if all are traced, for where JAX runs by default."""
    import jax

    places = [(framework_of(each), each) for each in arrays if isinstance(each, jax.Array)]
    gpus = [home.gpu(device) for home, each in places if (device := home.device(each)) is not None]
    is_on_gpu = any(gpu is not None for gpu in gpus) if gpus else jax.default_backend() == "gpu"
    return "cuda" if is_on_gpu else "host"


def jit(
    fun: Callable[..., Any] | None = None, *, static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (), backend: str | None = None, deterministic: bool = False,
) -> Callable[..., Any]:  # fmt: skip
    """Like `jax.jit`, but each fusion is one of our proved kernels. It may be called inside `jax.jit`.

    For gradients, write `inbounds.jit(jax.grad(f))`. The default backend follows JAX's.
    """
    statics: dict[str, Any] = {"static_argnums": static_argnums, "static_argnames": static_argnames}
    if fun is None:
        return partial(jit, **statics, backend=backend, deterministic=deterministic)
    try:
        import jax
    except ImportError:
        raise UnsupportedError("inbounds.jit needs the jax extra: pip install 'jax>=0.10'") from None

    @wraps(fun)
    def on_our_kernels(*args: Any, **kwargs: Any) -> Any:
        if IS_TRACING.get():  # an outer one takes it in
            return fun(*args, **kwargs)
        return _traced(fun, args, kwargs, backend or backend_for(()), deterministic)

    # JAX finds the static arguments, and calls the function once for each kind of the others.
    jitted: Callable[..., Any] = jax.jit(on_our_kernels, **{k: v for k, v in statics.items() if v != ()})
    return jitted


def _traced(fun: Callable[..., Any], args: Any, kwargs: Any, backend: str, deterministic: bool) -> Any:
    import jax

    leaves, structure = jax.tree.flatten((args, kwargs))
    tracers = {number: leaf for number, leaf in enumerate(leaves) if isinstance(leaf, jax.core.Tracer)}

    def of_tracers(given: dict[int, Any]) -> Any:
        positional, named = structure.unflatten(
            [given.get(number, leaf) for number, leaf in enumerate(leaves)]
        )
        return fun(*positional, **named)

    def described(array: Any) -> Any:
        """Without its place in a mesh."""
        return jax.ShapeDtypeStruct(array.shape, array.dtype, weak_type=jax.typeof(array).weak_type)

    def is_key(array: Any) -> bool:
        return bool(jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key))

    with _whole_function():
        closed, result = jax.make_jaxpr(of_tracers, return_shape=True)(jax.tree.map(described, tracers))
        # What the function closes over is passed in, as it may be large or traced.
        inputs = [jax.numpy.asarray(each) for each in closed.consts], *tracers.values()
        whole = jax.jit(partial(jax.core.eval_jaxpr, closed.jaxpr), keep_unused=True)
        text = whole.lower(*jax.tree.map(described, inputs)).as_text()
    arrays = [jax.random.key_data(each) if is_key(each) else each for each in jax.tree.leaves(inputs)]
    outputs = list(flattened([compile(text, backend, deterministic)(*arrays)]))
    return jax.tree.map(
        lambda data, like: jax.random.wrap_key_data(data, dtype=like.dtype) if is_key(like) else data,
        jax.tree.structure(result).unflatten(outputs),
        result,
    )


@contextmanager
def _whole_function() -> Iterator[None]:
    """Outside any mesh. JAX keeps traces apart by their precision, and the highest is ours in any case."""
    import jax

    precision = jax.default_matmul_precision(jax.config.jax_default_matmul_precision or "highest")
    token = IS_TRACING.set(True)
    try:
        with precision, jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
            yield
    finally:
        IS_TRACING.reset(token)
