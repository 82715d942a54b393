"""From equations to the StableHLO that `compile` reads, through JAX's own lowering rules."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

import jax
from jax.extend import core

from inbounds.analysis.hlo.opcodes import require_runnable
from inbounds.arrays.jax_ops import with_lax
from inbounds.indexing.errors import UnsupportedError
from inbounds.jitting import jaxprs, primitives
from inbounds.jitting.jaxprs import Atom, Eqn, Jaxpr, Var
from inbounds.stablehlo import parse_hlo

NOT_ON_ARRAYS = "it is not an op on arrays of known shapes in the device's memory"
_UNORDERED_SCATTER = re.compile(r"stablehlo\.scatter.*unique_indices = false.*\n.*tensor<(?:b?f|complex)")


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


def why_not_whole(eqn: Eqn) -> str | None:
    """Why the equation, with all that it holds, cannot be part of a program, as far as JAX shows it."""
    for each in jaxprs.walk([eqn]):
        if each.primitive.name == "shard_map":
            return "it holds a shard_map"
        if jaxprs.bodies(each) or each.primitive.name in primitives.FORWARDING:
            continue
        if "axis_name" in each.params or each.primitive.name in primitives.COLLECTIVE_SUMS:
            return "it works across devices"
        if each.effects:
            return "it has effects beyond its results"
        if not all(map(jaxprs.is_array, [*each.invars, *each.outvars])):
            return NOT_ON_ARRAYS
    return None


def why_refused(eqn: Eqn, platform: str) -> str | None:
    """Why `compile` would refuse this equation alone."""
    try:
        require_runnable(parse_hlo(_alone(eqn, platform)).entry)
    except UnsupportedError as error:
        return error.message.removeprefix("cannot run: ")
    return None


def hides_a_scatter(eqn: Eqn, platform: str) -> bool:
    """Whether JAX lowers an op that we do not know, such as a sparse product, to an unordered scatter."""
    if eqn.primitive.name in primitives.KNOWN or jaxprs.bodies(eqn) or why_not_whole(eqn):
        return False
    with suppress(ValueError, NotImplementedError):  # it needs its place in a mesh, or in the program
        return bool(_UNORDERED_SCATTER.search(_alone(eqn, platform)))
    return False


def _alone(eqn: Eqn, platform: str) -> str:
    inputs = list(dict.fromkeys(jaxprs.variables(eqn.invars)))
    return stablehlo(jaxprs.function_of(inputs, [eqn], eqn.outvars), platform)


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
