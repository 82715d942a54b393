"""Marks a function's donated arguments in its jaxpr. Their positions would not outlast a transformation."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from inbounds.jitting import jaxprs

mark_p = core.Primitive("inbounds_donated")  # the identity
mark_p.def_impl(lambda array: array)
mark_p.def_abstract_eval(lambda aval: aval)
ad.defjvp(mark_p, lambda tangent, _: tangent)
ad.primitive_transposes[mark_p] = lambda cotangent, _: [cotangent]
batching.defvectorized(mark_p)
mlir.register_lowering(mark_p, lambda _, array: [array])


def marked(leaf: Any) -> Any:
    """A random key stays unmarked, since JAX's check for reused keys would count the mark as a use."""
    return mark_p.bind(leaf) if isinstance(leaf, jax.Array) and not jaxprs.is_key(leaf) else leaf


def donated_arguments(
    fun: Callable[..., Any], jit_options: Mapping[str, Any], positional: int
) -> set[int | str]:
    """The positions and names of the donated arguments, in a call with so many `positional` ones."""
    numbers = map(operator.index, _listed(jit_options.get("donate_argnums")))
    donated: set[int | str] = {number + positional if number < 0 else number for number in numbers}
    donated.update(_listed(jit_options.get("donate_argnames")))
    with suppress(ValueError):  # a built-in function may have no signature
        for number, (name, parameter) in enumerate(inspect.signature(fun).parameters.items()):
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and donated & {number, name}:
                donated |= {number, name}
    return donated


def _listed(option: Any) -> Iterable[Any]:
    """JAX takes one value, several, or None."""
    if option is None:
        return ()
    return option if isinstance(option, Iterable) and not isinstance(option, str) else [option]
