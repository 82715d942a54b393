"""`inbounds.jit`: `jax.jit`, with our kernels wherever they are the faster.

The function is traced into one call primitive (`call`), which JAX differentiates and batches like any other
call. Only when JAX lowers it, after every transformation, is its jaxpr split (`split`): calls are inlined
(`inlining`), the ops are cut into fusions (`fusions`), the `policy` takes some, those are joined into
`regions`, and each region becomes a program (`programs`). Only this file can be imported without JAX.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from inbounds.indexing.errors import ArgumentError, UnsupportedError
from inbounds.program import BACKENDS

__all__ = ["jit"]


def jit(
    fun: Callable[..., Any] | None = None,
    *,
    static_argnums: int | Sequence[int] | None = (),
    static_argnames: str | Iterable[str] | None = (),
    backend: str | None = None,
    deterministic: bool = False,
    strict: bool = False,
    donate_argnums: int | Sequence[int] | None = (),
    donate_argnames: str | Iterable[str] | None = (),
    **jit_options: Any,
) -> Any:
    """Like `jax.jit`, whose options it takes. Proved kernels run what they run faster, and XLA the rest.

    `deterministic` leaves no unordered scatter to XLA. `strict` leaves it nothing, or raises.
    `backend` is one of `compile`'s; the default follows the platform that JAX compiles for.
    The result has one method more than JAX's: `coverage(*args)` says which ops were taken, and which left.
    """
    given = {
        "static_argnums": static_argnums,
        "static_argnames": static_argnames,
        "donate_argnums": donate_argnums,
        "donate_argnames": donate_argnames,
    }
    # JAX finds the names from the numbers, and the reverse, only if the other is not given at all.
    jit_options |= {
        name: value for name, value in given.items() if not (isinstance(value, tuple) and not value)
    }
    if backend is not None and backend not in BACKENDS:
        raise ArgumentError(f"unknown backend {backend!r}; choose from {', '.join(BACKENDS)}")
    if fun is None:
        return partial(jit, backend=backend, deterministic=deterministic, strict=strict, **jit_options)
    if not callable(fun):
        raise ArgumentError(f"jit takes a function, not {type(fun).__name__}")
    try:
        import jax  # noqa: F401
    except ImportError:
        raise UnsupportedError("inbounds.jit needs the jax extra: pip install 'jax>=0.10'") from None
    from inbounds.jitting.function import jitted
    from inbounds.jitting.options import Options

    name = getattr(fun, "__name__", type(fun).__name__)
    return jitted(fun, Options(name, backend, bool(deterministic), bool(strict)), jit_options)
