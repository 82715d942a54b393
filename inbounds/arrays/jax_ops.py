"""Graphs on JAX's arrays: one primitive, whose derivatives and batches are that primitive again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from inbounds.arrays import running
from inbounds.arrays.jax_lax import evaluated
from inbounds.arrays.lowering import lowered
from inbounds.arrays.recipes import Recipe, derived, graph_of
from inbounds.arrays.segments import Segments
from inbounds.runtime import xla

Array = Any

call_p = Primitive("inbounds")
call_p.multiple_results = True
jax.tree_util.register_pytree_node(Segments, Segments._flatten, Segments._unflatten)


def call(
    name: str, options: tuple[Any, ...], arrays: Sequence[Array], given: tuple[int, ...],
    deterministic: bool, in_place: bool,
) -> Sequence[Array]:  # fmt: skip
    recipe = name, options, tuple([(each.dtype.name, each.ndim) for each in arrays])
    if in_place and not any(isinstance(each, jax.core.Tracer) for each in arrays):
        return running.run(graph_of(recipe), arrays, given, deterministic, (0,))
    return _bind(arrays, recipe, given, deterministic)


def with_lax(*arrays: Array, recipe: Recipe, given: tuple[int, ...], **_: object) -> Sequence[Array]:
    """What `call_p` computes, in JAX's own operations."""
    graph = graph_of(recipe)
    sizes = graph.sizes([each.shape for each in arrays], given)
    return evaluated(lowered(graph, sizes, use_prepared=False).entry, arrays)


def _bind(
    arrays: Sequence[Array], recipe: Recipe, given: tuple[int, ...], deterministic: bool
) -> Sequence[Array]:
    alike = xla.varying_alike(arrays, arrays)
    outputs: Sequence[Array] = call_p.bind(*alike, recipe=recipe, given=given, deterministic=deterministic)
    return outputs


def _run(*arrays: Array, recipe: Recipe, given: tuple[int, ...], deterministic: bool) -> Sequence[Array]:
    return running.run(graph_of(recipe), [jax.numpy.asarray(each) for each in arrays], given, deterministic)


def _types(*inputs: Any, recipe: Recipe, given: tuple[int, ...], deterministic: bool) -> list[Any]:
    graph, like = graph_of(recipe), inputs[0]
    shapes = graph.output_shapes(graph.sizes([each.shape for each in inputs], given))
    unsharded = like.sharding.update(spec=jax.sharding.PartitionSpec())
    return [
        like.update(shape=shape, dtype=each.node.type.dtype, weak_type=False, sharding=unsharded)
        for shape, each in zip(shapes, graph.outputs, strict=True)
    ]


def _compiled(
    is_gpu: bool, *arrays: Array, recipe: Recipe, given: tuple[int, ...], deterministic: bool
) -> Sequence[Array]:
    graph = graph_of(recipe)
    sizes = graph.sizes([each.shape for each in arrays], given)
    # XLA copies the operand first only if something else still needs it.
    donated = () if graph.updated_input is None else (graph.updated_input,)
    executable = running.executable(
        graph, sizes, deterministic, donated, xla.default_gpu() if is_gpu else None
    )
    return xla.traceable(executable, sizes)(arrays)


def _derive(
    recipe: Recipe, offered: Sequence[Array], sizes: Mapping[str, int], deterministic: bool
) -> Sequence[Array]:
    graph, taken = derived(recipe)
    return _bind([offered[number] for number in taken], recipe, graph.given(sizes), deterministic)


def _jvp(
    primals: Sequence[Array],
    tangents: Sequence[Array],
    *,
    recipe: Recipe,
    given: tuple[int, ...],
    deterministic: bool,
) -> tuple[Sequence[Array], Sequence[Array]]:
    graph = graph_of(recipe)
    # The derivative follows the last of the updates that overwrite one element, so the value must too.
    deterministic = deterministic or any(
        n.op == "scatter" and n.attribute.reduce == "last" for n in graph.nodes
    )
    outputs = _bind(primals, recipe, given, deterministic)
    perturbed = tuple(
        [not isinstance(each, ad.Zero) and each.dtype != jax.dtypes.float0 for each in tangents]
    )
    offered = [*primals, *outputs, *(each for each, flag in zip(tangents, perturbed, strict=True) if flag)]
    forward = ("tangent", recipe, perturbed)
    if max(derived(forward).taken) < len(primals) + len(outputs):
        return outputs, [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in outputs]
    return outputs, _derive(
        forward, offered, graph.sizes([each.shape for each in primals], given), deterministic
    )


def _transpose(
    cotangents: Sequence[Array], *inputs: Any, recipe: Recipe, given: tuple[int, ...], deterministic: bool
) -> list[Array | None]:
    is_linear = tuple([ad.is_undefined_primal(each) for each in inputs])
    shapes = [(each.aval if flag else each).shape for each, flag in zip(inputs, is_linear, strict=True)]
    offered = [*inputs, *map(ad.instantiate_zeros, cotangents)]
    sizes = graph_of(recipe).sizes(shapes, given)
    shares = iter(_derive(("transpose", recipe, is_linear), offered, sizes, deterministic))
    return [next(shares) if flag else None for flag in is_linear]


def _batch(
    arrays: Sequence[Array],
    dims: Sequence[int | None],
    *,
    recipe: Recipe,
    given: tuple[int, ...],
    deterministic: bool,
) -> tuple[Sequence[Array], list[int]]:
    moved = [x if dim is None else jax.numpy.moveaxis(x, dim, 0) for x, dim in zip(arrays, dims, strict=True)]
    outputs = _bind(moved, ("batch", recipe, tuple([dim is not None for dim in dims])), given, deterministic)
    return outputs, [0] * len(outputs)


def on_values(function: Callable[[Array], Array], array: Array) -> Array:
    """`function(array)`, which has the array's type and shape, called when a traced array has its values."""
    if not isinstance(array, jax.core.Tracer):
        return function(array)
    like = jax.ShapeDtypeStruct(array.shape, array.dtype)
    return jax.pure_callback(function, like, array, vmap_method="expand_dims")


call_p.def_impl(_run)
call_p.def_abstract_eval(_types)
ad.primitive_jvps[call_p] = _jvp
ad.primitive_transposes[call_p] = _transpose
batching.primitive_batchers[call_p] = _batch
mlir.register_lowering(call_p, mlir.lower_fun(partial(_compiled, False)))
mlir.register_lowering(call_p, mlir.lower_fun(partial(_compiled, True)), platform="cuda")
