"""The function that `inbounds.jit` returns: JAX's own jitted function, around one call of ours."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import jax

from inbounds.coverage import Coverage
from inbounds.jitting import call, donation
from inbounds.jitting.options import Options


def jitted(fun: Callable[..., Any], options: Options, jit_options: Mapping[str, Any]) -> Any:
    def fresh() -> Any:
        @wraps(fun)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            if jax.config.jax_disable_jit:
                return fun(*args, **kwargs)
            return call.staged(options, with_donations_marked, *args, **kwargs)

        return jax.jit(wrapped, **jit_options)

    @wraps(fun)
    def with_donations_marked(*args: Any, **kwargs: Any) -> Any:
        donated = donation.donated_arguments(fun, jit_options, len(args))

        def marked(key: int | str, argument: Any) -> Any:
            return jax.tree.map(donation.marked, argument) if key in donated else argument

        return fun(*map(marked, range(len(args)), args), **{k: marked(k, v) for k, v in kwargs.items()})

    def coverage(*args: Any, **kwargs: Any) -> Coverage:
        """Which ops our kernels take for such arguments, and which are left to XLA. Nothing runs."""
        with call.recorded() as reports:
            fresh().lower(*args, **kwargs)  # JAX would not lower a function that it knows again
        return Coverage(options.name, "XLA", tuple(op for report in reports for op in report.ops))

    function = fresh()
    function.coverage = coverage
    return function
