"""`inbounds.jit`: a JAX function on our kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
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

    token = IS_TRACING.set(True)
    try:
        closed, result = jax.make_jaxpr(of_tracers, return_shape=True)(tracers)
    finally:
        IS_TRACING.reset(token)
    # What the function closes over is passed in, as it may be large or traced.
    inputs = [jax.numpy.asarray(each) for each in closed.consts], *tracers.values()
    shapes = jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape, each.dtype), inputs)
    text = jax.jit(partial(jax.core.eval_jaxpr, closed.jaxpr), keep_unused=True).lower(*shapes).as_text()
    outputs = compile(text, backend, deterministic)(*jax.tree.leaves(inputs))
    return jax.tree.structure(result).unflatten(list(flattened([outputs])))
