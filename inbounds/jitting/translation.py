"""From equations to the StableHLO that `compile` reads, through JAX's own lowering rules."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import jax
from jax.extend import core

from inbounds.arrays.jax_ops import with_lax
from inbounds.jitting import jaxprs, primitives
from inbounds.jitting.jaxprs import Atom, Eqn, Jaxpr, Var


def outside_meshes() -> AbstractContextManager[object]:
    context: AbstractContextManager[object] = jax.sharding.use_abstract_mesh(
        jax.sharding.AbstractMesh((), ())
    )
    return context


def local_type(aval: Any) -> Any:
    """An array as one device sees it, with no place in a mesh."""
    with outside_meshes():
        return jax.core.ShapedArray(aval.shape, aval.dtype, weak_type=aval.weak_type)


def stablehlo(jaxpr: Jaxpr, platform: str) -> str:
    """The same text for jaxprs that compute the same, wherever in the source they are."""
    local = _on_one_device(jaxpr)
    atoms = [each for eqn in jaxprs.walk(local.jaxpr.eqns) for each in (*eqn.invars, *eqn.outvars)]
    is_wide = any(each.aval.dtype.name in ("int64", "uint64", "float64", "complex128") for each in atoms)
    with outside_meshes(), jax.enable_x64(is_wide), jax.core.eval_context():
        inputs = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in local.in_avals]
        function = jax.jit(partial(jax.core.eval_jaxpr, local.jaxpr, local.consts), keep_unused=True)
        return str(function.trace(*inputs).lower(lowering_platforms=(platform,)).as_text())


def _in_lax(function: Eqn) -> Eqn:
    """An array function as a call of JAX's own ops, since a program cannot call out to another."""
    with outside_meshes(), jax.enable_x64(True):
        types = [jax.ShapeDtypeStruct(each.aval.shape, each.aval.dtype) for each in function.invars]
        body = jax.make_jaxpr(partial(with_lax, **function.params))(*types)
    return function.replace(primitive=core.primitives.closed_call_p, params={"call_jaxpr": body})


def _on_one_device(jaxpr: Jaxpr) -> Jaxpr:
    """Without the types and equations that speak of a mesh, which mean nothing outside `shard_map`."""
    inner, values = jaxprs.opened(jaxpr), dict[Var, Atom]()

    def declared(names: Sequence[Var]) -> list[Var]:
        local = [core.Var(local_type(each.aval)) for each in names]
        values.update(zip(names, local, strict=True))
        return local

    def read(atoms: Sequence[Atom]) -> list[Atom]:
        return [
            core.Literal(each.val, local_type(each.aval)) if isinstance(each, core.Literal) else values[each]
            for each in atoms
        ]

    constants, inputs, eqns = declared(inner.constvars), declared(inner.invars), []
    for eqn in inner.eqns:
        if eqn.primitive.name in primitives.FORWARDING:
            values.update(zip(eqn.outvars, read(eqn.invars), strict=True))
            continue
        if eqn.primitive.name == primitives.ARRAY_FUNCTION:
            eqn = _in_lax(eqn)
        params = jaxprs.with_bodies(eqn, _on_one_device).params
        params = {name: None if name in ("sharding", "out_sharding") else v for name, v in params.items()}
        with eqn.ctx.manager, outside_meshes():
            eqns.append(
                core.new_jaxpr_eqn(
                    read(eqn.invars), declared(eqn.outvars), eqn.primitive, params, core.no_effects
                )
            )
    local = core.Jaxpr(
        constants,
        inputs,
        read(inner.outvars),
        eqns,
        debug_info=inner.debug_info.with_unknown_names(),
        is_high=inner.is_high,
    )
    return core.ClosedJaxpr(local, jaxpr.consts) if isinstance(jaxpr, core.ClosedJaxpr) else local
