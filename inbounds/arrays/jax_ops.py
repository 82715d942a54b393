"""The scatter as a JAX function. Its derivatives are those of JAX's own scatter."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax

from inbounds import tracing
from inbounds.arrays import form as forms
from inbounds.arrays.form import Form
from inbounds.runtime.frameworks import element_type

Array = Any


def scatter(form: Form, *arrays: Array | None) -> Array:
    if tracing.IS_TRACING.get():  # the whole function becomes our kernels, which could not call out to others
        return _with_lax(form, *arrays)
    is_traced = any(isinstance(each, jax.core.Tracer) for each in arrays)
    return (_differentiable if is_traced else _run)(form, *arrays)


def _run(form: Form, operand: Array | None, indices: Array, updates: Array | None) -> Array:
    return forms.run(form, operand, indices, updates, tracing.backend_for((operand, indices, updates)))


def _with_lax(form: Form, operand: Array | None, indices: Array, updates: Array | None) -> Array:
    if operand is None:
        operand = jax.numpy.full(
            form.shape, forms.identity(form.reduce, element_type(form.dtype)), form.dtype
        )
    values = jax.numpy.ones(indices.shape, form.dtype) if updates is None else updates.astype(form.dtype)
    indices = indices if form.has_components(indices, updates) else indices[..., None]
    combine = getattr(jax.lax, "scatter" if form.reduce == "set" else f"scatter_{form.reduce}")
    promises = {"indices_are_sorted": form.indices_are_sorted, "unique_indices": form.unique_indices}
    return combine(
        operand, indices, values, jax.lax.ScatterDimensionNumbers(*form.numbers), mode="drop", **promises
    )


def _derivative(form: Form, primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    return _differentiable(form, *primals), jax.jvp(partial(_with_lax, form), primals, tangents)[1]


_differentiable = jax.custom_jvp(_run, nondiff_argnums=(0,))
_differentiable.defjvp(_derivative)
