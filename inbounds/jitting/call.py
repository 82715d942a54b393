"""The primitive that holds a whole function until JAX lowers it.

It has the rules of JAX's own calls, so its derivatives and batches are calls of the same kind.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

import jax
from jax._src import checkify  # which has no public way to learn of a call
from jax.extend import core
from jax.interpreters import mlir

from inbounds.coverage import Coverage
from inbounds.jitting import jaxprs
from inbounds.jitting.inlining import CALL_NAME
from inbounds.jitting.options import Options
from inbounds.jitting.policy import Target
from inbounds.jitting.split import split

_RECORDED: ContextVar[list[Coverage] | None] = ContextVar("recorded", default=None)


def staged(options: Options, compute: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What `compute` returns, as the result of one call. All that it closes over becomes an operand too.

    Traced arguments stay arguments, so that JAX's errors can name them.
    """
    traced_args = [each if _is_traced(each) else None for each in args]
    traced_kwargs = {name: each for name, each in kwargs.items() if _is_traced(each)}

    @wraps(compute)
    def with_the_rest(*positional: Any, **named: Any) -> Any:
        merged = (old if new is None else new for old, new in zip(args, positional, strict=True))
        return compute(*merged, **kwargs | named)

    closed, result = jax.make_jaxpr(with_the_rest, return_shape=True)(*traced_args, **traced_kwargs)
    operands = jax.tree.leaves((traced_args, traced_kwargs))
    body = jaxprs.with_constants_as_inputs(closed)
    params = call_p.get_bind_params(
        {"call_jaxpr": body if _HAS_CALL_FACTORY else body.jaxpr, "options": options}
    )
    return jax.tree.structure(result).unflatten(call_p.bind(*closed.consts, *operands, **params))


def _is_traced(argument: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(argument))


@contextmanager
def recorded() -> Iterator[list[Coverage]]:
    """The reports of the calls that this thread lowers meanwhile."""
    reports: list[Coverage] = []
    token = _RECORDED.set(reports)
    try:
        yield reports
    finally:
        _RECORDED.reset(token)


def _lower(context: Any, *operands: Any, call_jaxpr: Any, options: Options, **_: Any) -> Any:
    module = context.module_context
    mesh = getattr(module.axis_context, "mesh", None)  # inside `shard_map`
    target = Target(
        platform=module.platforms[0] if len(module.platforms) == 1 else None,
        devices=mesh.size if mesh is not None else getattr(module.axis_context, "num_devices", 1),
        is_exported=module.lowering_parameters.for_export,
    )
    body, coverage = split(jaxprs.closed(call_jaxpr), options, target)
    if (reports := _RECORDED.get()) is None:
        coverage.announce()
    else:
        reports.append(coverage)
    return mlir.core_call_lowering(context, *operands, name=CALL_NAME, call_jaxpr=body)


def _restaged(rule: Callable[..., Any], *arguments: Any, call_jaxpr: Any, options: Options, **_: Any) -> Any:
    """A rule for JAX's plain call, whose result is a call of ours again."""
    return staged(options, partial(rule, *arguments, call_jaxpr=jaxprs.closed(call_jaxpr)))


def _call_primitive_by_hand() -> Any:
    """What `create_call_primitive` does from JAX 0.11.1 on. The releases before it will not change."""
    from jax._src.interpreters import ad, partial_eval
    from jax._src.state import discharge

    plain, primitive = core.primitives.call_p, core.CallPrimitive(CALL_NAME)
    primitive.def_impl(plain.impl)
    ad.fancy_transposes[primitive] = partial(ad.call_transpose_fancy, primitive)
    for rules in partial_eval.dce_rules, partial_eval.partial_eval_jaxpr_custom_rules:
        rules[primitive] = rules[plain]
    discharge.register_discharge_rule(primitive)(partial(_restaged, discharge._closed_call_discharge_rule))
    return primitive


_HAS_CALL_FACTORY = hasattr(core, "create_call_primitive")
call_p = core.create_call_primitive(CALL_NAME) if _HAS_CALL_FACTORY else _call_primitive_by_hand()
if _HAS_CALL_FACTORY:  # its own would turn off `jax_debug_nans`
    call_p.def_impl(lambda *args, call_jaxpr, **_: jax.core.eval_jaxpr(call_jaxpr, call_jaxpr.consts, *args))
if _plain_check := checkify.error_checks.get(core.primitives.closed_call_p):
    checkify.error_checks[call_p] = partial(_restaged, _plain_check)
mlir.register_lowering(call_p, _lower, cacheable=False)
