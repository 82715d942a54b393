"""The HLO that a graph is lowered to, as JAX's own operations, which `inbounds.jit` can fuse."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from inbounds.analysis.hlo.module import Computation, Instruction

Array = Any
_COMPARISONS = {"EQ": lax.eq, "NE": lax.ne, "LT": lax.lt, "LE": lax.le, "GT": lax.gt, "GE": lax.ge}
_ELEMENTWISE = {
    "add": jnp.add,
    "subtract": lax.sub,
    "multiply": jnp.multiply,
    "divide": lax.div,
    "negate": lax.neg,
    "maximum": lax.max,
    "exponential": lax.exp,
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
    "select": lax.select,
}
_SCATTERS = {
    "add": lax.scatter_add,
    "multiply": lax.scatter_mul,
    "minimum": lax.scatter_min,
    "maximum": lax.scatter_max,
    "parameter": lax.scatter,
}


def evaluated(computation: Computation, inputs: Sequence[Array]) -> Sequence[Array]:
    values = dict(zip(computation.parameters, inputs, strict=True))
    with jax.enable_x64(True):  # a graph may count in 64 bits
        for op in computation.instructions:
            operands = [values[each] for each in op.operands]
            if op.opcode in _ELEMENTWISE:
                values[op] = _ELEMENTWISE[op.opcode](*operands)
            elif op not in values:
                values[op] = _RULES[op.opcode](op, *operands)
    results: Sequence[Array] = values[computation.root]
    return results


def _gather(op: Instruction, array: Array, ids: Array) -> Array:
    names = ("offset_dims", "collapsed_slice_dims", "start_index_map", "operand_batching_dims")
    numbers = lax.GatherDimensionNumbers(
        *[op.attributes[each] for each in (*names, "start_indices_batching_dims")]
    )
    return lax.gather(array, _with_components(op, ids), numbers, op.attributes["slice_sizes"], mode="clip")


def _scatter(op: Instruction, operand: Array, ids: Array, updates: Array) -> Array:
    names = (
        "update_window_dims",
        "inserted_window_dims",
        "scatter_dims_to_operand_dims",
        "input_batching_dims",
    )
    numbers = lax.ScatterDimensionNumbers(
        *[op.attributes[each] for each in (*names, "scatter_indices_batching_dims")]
    )
    promises = {each: op.attributes[each] for each in ("indices_are_sorted", "unique_indices")}
    combine = _SCATTERS[op.attributes["to_apply"].root.opcode]
    return combine(operand, _with_components(op, ids), updates, numbers, mode="drop", **promises)


def _with_components(op: Instruction, ids: Array) -> Array:
    return ids[..., None] if op.attributes["index_vector_dim"] == ids.ndim else ids


def _sort_ids(op: Instruction, ids: Array, *values: Array) -> Sequence[Array]:
    count, wide = op.attributes["segments"], ids.astype(jnp.int64)
    keys = jnp.where((wide >= 0) & (wide < count), wide, count).astype(jnp.int32)
    both: Sequence[Array] = lax.sort_key_val(keys, *values or [lax.iota(jnp.int32, len(ids))])
    return both


_RULES: Mapping[str, Callable[..., Any]] = {
    "constant": lambda op: jnp.asarray(op.attributes["literal"]),
    "iota": lambda op: lax.iota(op.array.element.dtype, op.array.size),
    "convert": lambda op, x: lax.convert_element_type(x, op.array.element.dtype),
    "compare": lambda op, x, y: _COMPARISONS[op.attributes["direction"]](x, y),
    "broadcast": lambda op, x: lax.broadcast_in_dim(x, op.array.dimensions, op.attributes["dimensions"]),
    "transpose": lambda op, x: lax.transpose(x, op.attributes["dimensions"]),
    "reshape": lambda op, x: lax.reshape(x, op.array.dimensions),
    "slice": lambda op, x: x[tuple(slice(*each) for each in op.attributes["slice"])],
    "reduce": lambda op, x, _: jnp.sum(x, op.attributes["dimensions"], x.dtype),
    "gather": _gather,
    "scatter": _scatter,
    "sort-ids": _sort_ids,
    "count-below": lambda _, rising, bounds: jnp.searchsorted(rising, bounds).astype(jnp.int32),
    "tuple": lambda _, *parts: parts,
    "get-tuple-element": lambda op, parts: parts[op.attributes["index"]],
}
