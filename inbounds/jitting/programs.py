"""Compiles regions side by side, and gives the equation that calls each."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters import mlir

from inbounds.analysis.progress import working
from inbounds.jitting import jaxprs, primitives, translation
from inbounds.jitting.jaxprs import Atom, Eqn, Var
from inbounds.jitting.policy import Policy
from inbounds.jitting.regions import Region
from inbounds.program import Program, compile
from inbounds.runtime import cache, xla
from inbounds.runtime.signature import flattened

_REMEMBERED_PROGRAMS = 256

region_p = core.Primitive("inbounds_region")
region_p.multiple_results = True
region_p.def_abstract_eval(lambda *_, call_jaxpr, program: call_jaxpr.out_avals)


class Compiler:
    """Python plans one region at a time, while the C compilers of those before it run."""

    def __init__(self, policy: Policy, donated: Collection[Var]) -> None:
        self._policy, self._donated = policy, donated
        self._pool = ThreadPoolExecutor(os.cpu_count())
        self._preparing: Future[None] | None = None
        self._started: dict[tuple[object, ...], Future[Program]] = {}

    def call_of(self, region: Region) -> Eqn:
        """Starts to compile. The equation's parameter `program` is a future."""
        if not self._started:
            # It reads hundreds of files. Once another thread is planning, each read waits for the GIL.
            cache.source_digest()
            self._preparing = self._pool.submit(xla.prepare)
        operands, body = _as_function(region)
        deterministic = self._policy.options.deterministic or any(
            map(_asks_for_order, jaxprs.walk(region.eqns))
        )
        text = translation.stablehlo(body, self._policy.target.lowered_for)
        key = text, self._policy.backend, deterministic, self._donations(region)
        if key not in self._started:
            self._started[key] = self._pool.submit(_compiled, *key)
        params = {"call_jaxpr": body, "program": self._started[key]}
        return region.eqns[-1].replace(
            invars=operands,
            outvars=list(region.outputs),
            primitive=region_p,
            params=params,
            effects=core.no_effects,
        )

    def finish(self, name: str) -> None:
        with working(f"inbounds: proving and compiling {name}", len(self._started)) as task:
            for _ in as_completed(self._started.values()):
                task.done += 1
            wait(filter(None, [self._preparing]))  # if it failed, so did the programs, or their calls will

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _donations(self, region: Region) -> tuple[int, ...]:
        """The inputs that become outputs. XLA first copies any that it still needs."""
        producers = {output: eqn for eqn in region.eqns for output in eqn.outvars}
        updated = set()
        for value in region.outputs:
            while value in producers and producers[value].primitive.name in primitives.IN_PLACE:
                value = next(iter(jaxprs.variables(producers[value].invars[:1])), None)
            updated.add(value)
        room = Counter((each.aval.shape, each.aval.dtype) for each in region.outputs)
        numbers = []
        for wanted in updated, set(self._donated) - updated:
            for number, each in enumerate(region.inputs):
                if each in wanted and room[kind := (each.aval.shape, each.aval.dtype)]:
                    room[kind] -= 1
                    numbers.append(number)
        return tuple(sorted(numbers))


def _asks_for_order(eqn: Eqn) -> bool:
    return eqn.primitive.name == primitives.ARRAY_FUNCTION and bool(eqn.params["deterministic"])


@lru_cache(maxsize=_REMEMBERED_PROGRAMS)
def _compiled(text: str, backend: str, deterministic: bool, donated: tuple[int, ...]) -> Program:
    return compile(text, backend, deterministic, donate_argnums=donated)


def _as_function(region: Region) -> tuple[list[Atom], Any]:
    """A call's operands and its jaxpr. An array that was a literal becomes an operand, as it may be large."""
    arrays: dict[int, tuple[Atom, Var]] = {}

    def named(atom: Atom) -> Atom:
        if isinstance(atom, core.Literal) and atom.aval.shape:
            return arrays.setdefault(id(atom), (atom, core.Var(atom.aval)))[1]
        return atom

    eqns = [eqn.replace(invars=list(map(named, eqn.invars))) for eqn in region.eqns]
    body = jaxprs.function_of([*region.inputs, *(name for _, name in arrays.values())], eqns, region.outputs)
    return [*region.inputs, *(literal for literal, _ in arrays.values())], body


def _lower(context: Any, *operands: Any, call_jaxpr: Any, program: Future[Program]) -> Any:
    if program.exception():
        return mlir.core_call_lowering(context, *operands, name="left_to_xla", call_jaxpr=call_jaxpr)

    def run(*arrays: Any) -> list[Any]:
        return list(flattened([program.result()(*arrays)]))

    with translation.outside_meshes(), jax.enable_x64(True):
        in_memory = context.replace(
            avals_in=tuple(map(_in_memory, context.avals_in)),
            avals_out=tuple(map(_in_memory, context.avals_out)),
        )
        return mlir.lower_fun(run)(in_memory, *operands)


def _in_memory(aval: Any) -> Any:
    """The array that a value is once it is lowered. A random key is then its words."""
    if jaxprs.is_key(aval):
        aval = jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(aval.shape, aval.dtype))
    return jax.core.ShapedArray(aval.shape, np.bool_ if aval.dtype == jax.dtypes.float0 else aval.dtype)


mlir.register_lowering(region_p, _lower, cacheable=False)
