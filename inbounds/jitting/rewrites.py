"""Cheaper forms of what JAX writes in gradients: scatters into zeros, and sums of one term."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core

from inbounds.jitting import jaxprs
from inbounds.jitting.jaxprs import Atom, Eqn, Var


def simplified(eqns: Sequence[Eqn], results: Sequence[Atom]) -> list[Eqn]:
    """It may leave dead equations."""
    readers = Counter(jaxprs.variables([*results, *(each for eqn in eqns for each in eqn.invars)]))
    zeros: set[Var] = set()
    sums: dict[Var, Eqn] = {}  # the scatters into zeros that have one reader
    rewritten: list[Eqn] = []

    def is_zero(atom: Atom) -> bool:
        if isinstance(atom, core.Literal):
            return not atom.aval.shape and not jaxprs.is_key(atom.aval) and not np.asarray(atom.val)
        return atom in zeros

    for eqn in eqns:
        name, steps = eqn.primitive.name, [eqn]
        if name in ("broadcast_in_dim", "pvary") and is_zero(eqn.invars[0]):
            zeros.update(eqn.outvars)
        elif name == "scatter-add" and is_zero(eqn.invars[0]):
            if _has_one_update_per_batch(eqn):
                steps = _as_selection(eqn)
            elif readers[eqn.outvars[0]] == 1:
                sums[eqn.outvars[0]] = eqn
        elif name == "add_any":
            steps = [_into_the_other_term(eqn, sums)]
        elif name == "reduce_sum" and all(eqn.invars[0].aval.shape[axis] == 1 for axis in eqn.params["axes"]):
            steps = [eqn.replace(primitive=lax.squeeze_p, params={"dimensions": eqn.params["axes"]})]
        rewritten += steps
    return rewritten


def _into_the_other_term(addition: Eqn, sums: dict[Var, Eqn]) -> Eqn:
    """`x + scatter_add(zeros, ...)` is `scatter_add(x, ...)`, with two passes fewer over the table."""
    for other, term in addition.invars, addition.invars[::-1]:
        if jaxprs.variables([term]) and term in sums and other.aval == term.aval:
            return sums[term].replace(invars=[other, *sums[term].invars[1:]], outvars=addition.outvars)
    return addition


def _has_one_update_per_batch(scatter: Eqn) -> bool:
    """As for the label's logit in a cross-entropy: each row of the table gets one element."""
    table, indices, updates = (each.aval for each in scatter.invars)
    numbers = scatter.params["dimension_numbers"]
    return (
        all(map(jaxprs.is_array, scatter.invars))
        and jaxprs.mesh_of(scatter).empty
        and table.sharding.mesh.empty
        and scatter.params["mode"] != lax.GatherScatterMode.CLIP
        and len(numbers.scatter_dims_to_operand_dims) == 1
        and len(numbers.operand_batching_dims) == table.ndim - 1 > 0
        and list(numbers.operand_batching_dims) == sorted(numbers.operand_batching_dims)
        and list(numbers.scatter_indices_batching_dims) == sorted(numbers.scatter_indices_batching_dims)
        and 0 < table.size == indices.size * table.shape[numbers.scatter_dims_to_operand_dims[0]]
        and updates.size == indices.size
        and table.size // indices.size <= np.iinfo(indices.dtype).max
    )


def _as_selection(scatter: Eqn) -> list[Eqn]:
    """A comparison with an iota, which fuses into its readers. The table is then never in memory."""
    (axis,), shape = (
        scatter.params["dimension_numbers"].scatter_dims_to_operand_dims,
        scatter.outvars[0].aval.shape,
    )
    batch = [each for each in range(len(shape)) if each != axis]

    def spread(array: Any) -> Any:
        return lax.broadcast_in_dim(lax.reshape(array, [shape[each] for each in batch]), shape, batch)

    def select(indices: Any, updates: Any) -> Any:
        is_hit = lax.eq(lax.broadcasted_iota(indices.dtype, shape, axis), spread(indices))
        return lax.select(is_hit, spread(updates), lax.full(shape, 0, updates.dtype))

    operands = scatter.invars[1:]
    with jax.enable_x64(True):  # or 64-bit operands would be cut to 32
        types = [jax.ShapeDtypeStruct(each.aval.shape, each.aval.dtype) for each in operands]
        body = jax.make_jaxpr(select)(*types).jaxpr
    renamed = dict(zip([*body.invars, *body.outvars], [*operands, *scatter.outvars], strict=True))

    def read(atoms: Sequence[Atom]) -> list[Atom]:
        return [each if isinstance(each, core.Literal) else renamed.get(each, each) for each in atoms]

    return [
        eqn.replace(invars=read(eqn.invars), outvars=read(eqn.outvars), source_info=scatter.source_info)
        for eqn in body.eqns
    ]
