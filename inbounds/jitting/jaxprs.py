"""Reading and rebuilding jaxprs, in ways that hold for every release of JAX that we support."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
from jax.extend import core

Atom = Any  # a variable or a literal
Var = Any
Eqn = Any
Jaxpr = Any

_KEY_BYTES = 8


def closed(jaxpr: Jaxpr) -> Jaxpr:
    return jaxpr if isinstance(jaxpr, core.ClosedJaxpr) else core.ClosedJaxpr(jaxpr, ())


def opened(jaxpr: Jaxpr) -> Jaxpr:
    return jaxpr.jaxpr if isinstance(jaxpr, core.ClosedJaxpr) else jaxpr


def with_constants_as_inputs(jaxpr: Jaxpr) -> Jaxpr:
    inner = jaxpr.jaxpr
    inputs, names = [*inner.constvars, *inner.invars], inner.debug_info.with_unknown_names()
    return closed(inner.replace(constvars=[], invars=inputs, debug_info=names))


def literals_of(jaxpr: Jaxpr) -> list[Atom]:
    """A closed jaxpr's constants, as operands."""
    pairs = zip(jaxpr.consts, jaxpr.jaxpr.constvars, strict=True)
    return [core.Literal(value, name.aval) for value, name in pairs]


def with_body(jaxpr: Jaxpr, eqns: Sequence[Eqn], results: Sequence[Atom]) -> Jaxpr:
    """The same inputs and effects, computed another way. It is closed if `jaxpr` is."""
    inner = opened(jaxpr).replace(eqns=list(eqns), outvars=list(results))
    return core.ClosedJaxpr(inner, jaxpr.consts) if isinstance(jaxpr, core.ClosedJaxpr) else inner


def function_of(inputs: Sequence[Var], eqns: Sequence[Eqn], results: Sequence[Atom]) -> Jaxpr:
    names = core.DebugInfo("inbounds.jit", "region", None, None)
    return closed(core.Jaxpr([], inputs, results, eqns, debug_info=names))


def with_bodies(eqn: Eqn, change: Callable[[Jaxpr], Jaxpr]) -> Eqn:
    """The equation with each jaxpr among its parameters changed: a loop's body, a conditional's branches."""

    def changed(value: Any) -> Any:
        if _is_jaxpr(value):
            return change(value)
        if isinstance(value, tuple) and any(map(_is_jaxpr, value)):
            parts = map(changed, value)
            return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
        return value

    params = {name: changed(value) for name, value in eqn.params.items()}
    is_same = all(value is eqn.params[name] for name, value in params.items())
    return eqn if is_same else eqn.replace(params=params)


def bodies(eqn: Eqn) -> list[Jaxpr]:
    values = (
        each for value in eqn.params.values() for each in (value if isinstance(value, tuple) else [value])
    )
    return [opened(each) for each in values if _is_jaxpr(each)]


def walk(eqns: Iterable[Eqn]) -> Iterator[Eqn]:
    """The equations, and all those inside them."""
    for eqn in eqns:
        yield eqn
        for body in bodies(eqn):
            yield from walk(body.eqns)


def variables(atoms: Iterable[Atom]) -> list[Var]:
    return [each for each in atoms if not isinstance(each, core.Literal)]


def without_dead_code(eqns: Sequence[Eqn], results: Iterable[Atom]) -> list[Eqn]:
    live, kept = set(variables(results)), []
    for eqn in reversed(eqns):
        if eqn.effects or not live.isdisjoint(eqn.outvars):
            kept.append(eqn)
            live.update(variables(eqn.invars))
    return kept[::-1]


def is_array(atom: Atom) -> bool:
    """Whether it is an array in the device's memory whose shape is known, and no token or reference."""
    aval = atom.aval
    return (
        isinstance(aval, jax.core.ShapedArray)
        and all(isinstance(extent, int) for extent in aval.shape)
        and aval.memory_space == jax.memory.Space.Device
    )


def is_key(aval: Any) -> bool:
    return bool(jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key))


def has_whole_bytes(atom: Atom) -> bool:
    dtype = atom.aval.dtype
    return (
        is_key(atom.aval)
        or dtype.name == "bool"
        or (dtype.itemsize > 0 and jax.dtypes.itemsize_bits(dtype) >= 8)
    )


def size_of(atom: Atom) -> int:
    return math.prod(atom.aval.shape)


def bytes_of(atom: Atom) -> int:
    return size_of(atom) * (_KEY_BYTES if is_key(atom.aval) else int(atom.aval.dtype.itemsize))


def mesh_of(eqn: Eqn) -> Any:
    with eqn.ctx.manager:
        return jax.sharding.get_abstract_mesh()


def _is_jaxpr(value: Any) -> bool:
    return isinstance(value, core.Jaxpr | core.ClosedJaxpr)
