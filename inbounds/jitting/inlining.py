"""A jaxpr as one flat list of equations, simplified as XLA would, so that fusions can be seen in it.

Loops, conditionals and `remat` stay, each with its bodies flattened.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from inbounds.jitting import donation, jaxprs, primitives, rewrites, translation
from inbounds.jitting.jaxprs import Atom, Eqn, Jaxpr, Var
from inbounds.jitting.options import Options

CALL_NAME = "inbounds_jit"
# No derivative is taken after this point, so a function with a custom one is just a function.
_CALLS = frozenset({"jit", "call", "closed_call", "eval_jaxpr", "custom_jvp_call", "custom_vjp_call"})
_FULL_PRECISION = (jax.lax.Precision.HIGHEST,) * 2


def has_graph(eqn: Eqn) -> bool:
    """Whether the equation's jaxprs are parts of the program that XLA compiles for the device."""
    inputs = (each.aval for body in jaxprs.bodies(eqn) for each in body.invars)
    return (
        bool(jaxprs.bodies(eqn))
        and eqn.primitive.name not in {*primitives.WITH_COMBINERS, CALL_NAME, "compute_on"}
        and not any(isinstance(aval, jax.ref.AbstractRef) for aval in inputs)  # such as a Pallas kernel's
    )


class Inliner:
    """`options` and `donated` are complete once a jaxpr has been flattened."""

    def __init__(self, options: Options, platform: str) -> None:
        self.options, self._platform = options, platform
        self.donated: set[Var] = set()

    def flattened(self, jaxpr: Jaxpr, caller: Any = None) -> Jaxpr:
        """`caller` is the traceback of the equation that holds the jaxpr."""
        inner, eqns = jaxprs.opened(jaxpr), list[Eqn]()
        inputs = [*inner.constvars, *inner.invars]
        results = self._inline(inner, inputs, caller, eqns, {})
        eqns = rewrites.simplified(jaxprs.without_dead_code(eqns, results), results)
        return jaxprs.with_body(jaxpr, jaxprs.without_dead_code(eqns, results), results)

    def _inline(
        self,
        jaxpr: Jaxpr,
        arguments: Sequence[Atom],
        caller: Any,
        eqns: list[Eqn],
        known: dict[Hashable, Eqn],
    ) -> list[Atom]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], arguments, strict=True))

        def read(atoms: Sequence[Atom]) -> list[Atom]:
            return [each if isinstance(each, core.Literal) else values[each] for each in atoms]

        for eqn in jaxpr.eqns:
            operands, own = read(eqn.invars), eqn.source_info.traceback
            traceback = own + caller if own and caller else own or caller
            if callee := self._callee(eqn):
                results = self._inline(
                    callee.jaxpr, jaxprs.literals_of(callee) + operands, traceback, eqns, known
                )
            elif eqn.primitive is donation.mark_p:
                results = operands
                self.donated.update(jaxprs.variables(operands))
            elif (key := _key(eqn, operands)) in known:
                results = known[key].outvars
            else:
                eqns.append(self._copied(eqn, operands, traceback))
                results = eqns[-1].outvars
                if key:
                    known[key] = eqns[-1]
            values.update(zip(eqn.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _callee(self, eqn: Eqn) -> Jaxpr | None:
        """The jaxpr to put in the equation's place."""
        if eqn.primitive.name == CALL_NAME:
            joined = eqn.params["options"].within(self.options)
            if joined != self.options and not self.options.strict:
                return None
            self.options = joined
        elif self.options.deterministic and translation.hides_a_scatter(eqn, self._platform):
            # If it also holds an op that we cannot run, such as a sort, it must be split like any function.
            return translation.definition(eqn) if translation.why_refused(eqn, self._platform) else None
        elif eqn.primitive.name not in _CALLS or _places_arrays(eqn):
            return None
        return jaxprs.closed(eqn.params.get("call_jaxpr") or eqn.params["jaxpr"])

    def _copied(self, eqn: Eqn, operands: list[Atom], traceback: Any) -> Eqn:
        params = eqn.params
        if eqn.primitive.name == CALL_NAME:  # it is split when it is lowered itself
            params = {**params, "options": params["options"].within(self.options)}
        elif eqn.primitive.name == primitives.ARRAY_FUNCTION and self.options.deterministic:
            params = {**params, "deterministic": True}
        elif _would_lose_precision(eqn):
            params = {**params, "precision": _FULL_PRECISION}
        copy = eqn.replace(
            invars=operands,
            outvars=[core.Var(each.aval) for each in eqn.outvars],
            params=params,
            source_info=eqn.source_info.replace(traceback=traceback),
        )
        return (
            jaxprs.with_bodies(copy, lambda body: self.flattened(body, traceback)) if has_graph(eqn) else copy
        )


def _places_arrays(call: Eqn) -> bool:
    """Whether a `jax.jit` was given shardings or layouts, which inlining would lose."""
    shardings = (*call.params.get("in_shardings", ()), *call.params.get("out_shardings", ()))
    layouts = (*call.params.get("in_layouts", ()), *call.params.get("out_layouts", ()))
    return any(isinstance(each, jax.sharding.Sharding) for each in shardings) or any(layouts)


def _would_lose_precision(eqn: Eqn) -> bool:
    """JAX writes `default_matmul_precision` into an equation, so None means that nobody chose TF32."""
    is_unset = "precision" in eqn.params and eqn.params["precision"] is None
    return is_unset and any(each.aval.dtype in (np.float32, np.complex64) for each in eqn.invars)


def _key(eqn: Eqn, operands: Sequence[Atom]) -> Hashable:
    """Equal for equations that compute the same. Only the ops of fusions need merging here."""
    if eqn.primitive.name not in primitives.PRODUCERS or eqn.effects:
        return None

    def identity(atom: Atom) -> Hashable:
        if isinstance(atom, core.Literal) and not atom.aval.shape and not jaxprs.is_key(atom.aval):
            return atom.aval, np.asarray(atom.val).tobytes()  # by its bits, since -0.0 == 0.0
        return id(atom)

    return eqn.primitive, eqn.ctx, tuple(map(identity, operands)), tuple(sorted(eqn.params.items()))
