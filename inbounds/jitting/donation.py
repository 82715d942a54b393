"""Marks a function's donated arguments in its jaxpr. Their positions would not outlast a transformation."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import jax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

mark_p = core.Primitive("inbounds_donated")  # the identity
mark_p.def_impl(lambda array: array)
mark_p.def_abstract_eval(lambda aval: aval)
ad.defjvp(mark_p, lambda tangent, _: tangent)
ad.primitive_transposes[mark_p] = lambda cotangent, _: [cotangent]
batching.defvectorized(mark_p)
mlir.register_lowering(mark_p, lambda _, array: [array])


def marked(leaf: Any) -> Any:
    return mark_p.bind(leaf) if isinstance(leaf, jax.Array) else leaf


def donated_arguments(
    fun: Callable[..., Any], jit_options: Mapping[str, Any], positional: int
) -> set[int | str]:
    """The positions and names of the donated arguments, in a call with so many `positional` ones."""
    donated: set[int | str] = set()
    for option in "donate_argnums", "donate_argnames":
        given = jit_options.get(option)
        donated.update([given] if isinstance(given, int | str) else given or ())
    donated |= {each + positional for each in donated if isinstance(each, int) and each < 0}
    with suppress(ValueError):  # a built-in function may have no signature
        for number, (name, parameter) in enumerate(inspect.signature(fun).parameters.items()):
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and donated & {number, name}:
                donated |= {number, name}
    return donated
