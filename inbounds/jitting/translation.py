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


def definition(eqn: Eqn) -> Jaxpr | None:
    """The ops that an equation runs outside `jit`, if those are other ops than itself."""
    operands = [each.aval for each in eqn.invars]
    with eqn.ctx.manager, suppress(NotImplementedError):  # a user's primitive may run only under `jit`
        found = jax.make_jaxpr(partial(eqn.primitive.impl, **eqn.params))(*operands)
        if all(each.primitive is not eqn.primitive for each in jaxprs.walk(found.eqns)):
            return found
    return None


def _alone(eqn: Eqn, platform: str) -> str:
    inputs = list(dict.fromkeys(jaxprs.variables(eqn.invars)))
    return stablehlo(jaxprs.function_of(inputs, [eqn], eqn.outvars), platform)


def _on_one_device(jaxpr: Jaxpr) -> Jaxpr:
    """Without the types and equations that speak of a mesh, which mean nothing outside `shard_map`."""
    inner, eqns = jaxprs.opened(jaxpr), list[Eqn]()
    constants, inputs = _local_variables(inner.constvars), _local_variables(inner.invars)
    results = _copy_into(eqns, inner, [*constants, *inputs])
    eqns, names = jaxprs.without_dead_code(eqns, results), inner.debug_info.with_unknown_names()
    is_high = any(eqn.primitive.is_high(*(each.aval for each in eqn.invars), **eqn.params) for eqn in eqns)
    local = core.Jaxpr(constants, inputs, results, eqns, debug_info=names, is_high=is_high)
    return core.ClosedJaxpr(local, jaxpr.consts) if isinstance(jaxpr, core.ClosedJaxpr) else local


def _copy_into(eqns: list[Eqn], jaxpr: Jaxpr, arguments: Sequence[Atom]) -> list[Atom]:
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], arguments, strict=True))

    def read(atoms: Sequence[Atom]) -> list[Atom]:
        return [
            core.Literal(each.val, _local_type(each)) if isinstance(each, core.Literal) else values[each]
            for each in atoms
        ]

    for eqn in jaxpr.eqns:
        operands = read(eqn.invars)
        if eqn.primitive.name in primitives.FORWARDING:
            results = operands
        elif eqn.primitive.name == primitives.ARRAY_FUNCTION:
            body = _in_lax(eqn)
            results = _copy_into(eqns, body.jaxpr, jaxprs.literals_of(body) + operands)
        else:
            results, params = _local_variables(eqn.outvars), jaxprs.with_bodies(eqn, _on_one_device).params
            params = {name: None if name in ("sharding", "out_sharding") else v for name, v in params.items()}
            with eqn.ctx.manager, outside_meshes():
                eqns.append(core.new_jaxpr_eqn(operands, results, eqn.primitive, params, core.no_effects))
        values.update(zip(eqn.outvars, results, strict=True))
    return read(jaxpr.outvars)


def _in_lax(function: Eqn) -> Jaxpr:
    """An array function in JAX's own ops, since one program cannot call out to another."""
    with outside_meshes(), jax.enable_x64(True):
        types = [jax.ShapeDtypeStruct(each.aval.shape, each.aval.dtype) for each in function.invars]
        return jax.make_jaxpr(partial(with_lax, **function.params))(*types)


def _local_variables(names: Sequence[Var]) -> list[Var]:
    return [core.Var(_local_type(each)) for each in names]


def _local_type(atom: Atom) -> Any:
    with outside_meshes():
        return jax.core.ShapedArray(atom.aval.shape, atom.aval.dtype, weak_type=atom.aval.weak_type)
