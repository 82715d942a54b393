"""Splits a jaxpr between our kernels and XLA, and accounts for every op."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing

from inbounds.cli.progress import shown_on_terminal
from inbounds.coverage import Coverage, Op
from inbounds.indexing.errors import BackendError, InboundsError, ProofError, UnsupportedError
from inbounds.jitting import jaxprs, primitives, programs, regions, translation
from inbounds.jitting.gains import AS_FAST
from inbounds.jitting.inlining import CALL_NAME, Inliner, has_graph
from inbounds.jitting.jaxprs import Eqn, Jaxpr
from inbounds.jitting.lines import line_of
from inbounds.jitting.options import Options
from inbounds.jitting.policy import SHARDED, Policy, Target


def split(jaxpr: Jaxpr, options: Options, target: Target) -> tuple[Jaxpr, Coverage]:
    """The same function, with a call of a program in the place of each region that we take."""
    inliner = Inliner(options, target.lowered_for)
    flat = inliner.flattened(jaxpr)
    policy = Policy(inliner.options, target)
    with closing(programs.Compiler(policy, inliner.donated)) as compiler, shown_on_terminal():
        splitter = _Splitter(policy, compiler)
        body = splitter.split(flat)
        compiler.finish(options.name)
    return body, splitter.coverage()


class _Splitter:
    def __init__(self, policy: Policy, compiler: programs.Compiler) -> None:
        self._policy, self._compiler = policy, compiler
        self._ops: list[Op] = []
        self._calls: list[tuple[regions.Region, Eqn]] = []
        self._is_sharded = False

    def split(self, jaxpr: Jaxpr) -> Jaxpr:
        inner, once = jaxprs.opened(jaxpr), set[Eqn]()
        while True:
            reasons = self._policy.reasons(inner.eqns, inner.outvars, once)
            taken = [fusion for fusion, reason in reasons.items() if reason is None]
            steps = regions.schedule(inner.eqns, inner.outvars, taken, join_all=self._policy.options.strict)
            if (repeated := regions.rounded_twice(steps)) <= once:
                break
            once |= repeated
        self._is_sharded |= SHARDED in reasons.values() or any(self._policy.is_sharded(f.head) for f in taken)
        why_left = {fusion.head: reason for fusion, reason in reasons.items()}
        eqns = [
            self._take(step) if isinstance(step, regions.Region) else self._leave(step, why_left.get(step))
            for step in steps
        ]
        return jaxprs.with_body(jaxpr, eqns, inner.outvars)

    def _take(self, region: regions.Region) -> Eqn:
        self._calls.append((region, self._compiler.call_of(region)))
        return self._calls[-1][1]

    def _leave(self, eqn: Eqn, reason: str | None) -> Eqn:
        name = eqn.primitive.name
        if has_graph(eqn):
            if name in (*primitives.LOOPS, "cond"):
                why = reason if self._policy.options.strict else "XLA drives control flow faster"
                self._ops.append(Op(name, line_of(eqn), why))
            return jaxprs.with_bodies(eqn, self.split)
        if name == primitives.ARRAY_FUNCTION:
            self._ops += _ops([eqn], None)
        elif not self._policy.options.strict and self._policy.requires(eqn):
            raise UnsupportedError(f"deterministic=True cannot take the {name} at {line_of(eqn)}: {reason}")
        elif name != CALL_NAME:  # which makes a report of its own
            self._ops += _ops([eqn], reason or AS_FAST)
        return eqn

    def coverage(self) -> Coverage:
        """Raises if a promise was not kept. Every program must have been compiled, or have failed."""
        name, ops = self._policy.options.name, list(self._ops)
        for region, call in self._calls:
            error = call.params["program"].exception()
            ops += _ops(region.eqns, error and self._excused(region, error))
        coverage = Coverage(name, "XLA", tuple(ops))
        if self._policy.options.strict:
            coverage.require_all_taken()
        if self._is_sharded:
            warnings.warn(
                f"inbounds.jit: {name} runs on {self._policy.target.devices} devices, and our kernels run on "
                "one. Outside jax.shard_map, XLA keeps what it may, and every device computes the rest "
                "whole. Use jax.shard_map to run them on each shard.",
                stacklevel=1,
            )
        return coverage

    def _excused(self, region: regions.Region, error: BaseException) -> str:
        """Why a region goes back to XLA, if it may."""
        if isinstance(error, UnsupportedError) and self._policy.options.strict:
            culprits = [
                op
                for eqn in _leaves(region.eqns)
                if (why := translation.why_refused(eqn, self._policy.target.lowered_for))
                for op in _ops([eqn], why)
            ]
            Coverage(self._policy.options.name, "XLA", (*self._ops, *culprits)).require_all_taken()
        if not isinstance(error, InboundsError) or any(map(self._policy.requires, region.eqns)):
            raise error
        reason = error.message.partition("\n")[0]
        if isinstance(error, BackendError | ProofError):  # unlike an op with no kernel, these can be mended
            warnings.warn(f"inbounds.jit leaves ops to XLA: {reason}", stacklevel=1)
        return reason


def _leaves(eqns: Iterable[Eqn]) -> Iterator[Eqn]:
    for eqn in eqns:
        if has_graph(eqn):
            yield from _leaves(each for body in jaxprs.bodies(eqn) for each in body.eqns)
        elif eqn.primitive.name not in primitives.FORWARDING:
            yield eqn


def _ops(eqns: Iterable[Eqn], why_left: str | None) -> list[Op]:
    return [Op(eqn.primitive.name, line_of(eqn), why_left) for eqn in _leaves(eqns)]
