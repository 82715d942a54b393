"""A compiled kernel and its arguments as a model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from inbounds.analysis.proofs.frontends.ttir.arithmetic import needs_64_bits
from inbounds.analysis.proofs.frontends.ttir.kernel import translate
from inbounds.analysis.proofs.frontends.ttir.values import Integer, Pointer, Value, Window
from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.kernel import Kernel, Precondition
from inbounds.analysis.proofs.model.machine import S32, IntType, exact
from inbounds.analysis.proofs.model.terms import FALSE, Op, Term, as_condition, conjuncts, constant
from inbounds.capture.launch import Argument, Descriptor, Launch, Tensor
from inbounds.capture.space import Space
from inbounds.capture.variants import Variant, argument_type


def model(variant: Variant, space: Space) -> Kernel:
    launch = variant.launch
    tensors = launch.tensors()
    buffers = {name: tensor.buffer(name) for name, tensor in tensors.items()}
    unsigned = frozenset(
        buffers[name]
        for name, each in tensors.items()
        if "uint" in str(each.dtype) or "bool" in str(each.dtype)
    )
    types = [argument_type(parameter, leaf) for _, parameter, leaf in variant.source.leaves()]
    arguments = [
        value
        for type, leaf in zip(types, launch.leaves(), strict=True)
        for value in _values(launch, buffers, type, *leaf)
    ]
    body = translate(
        variant.compiled.module,
        variant.compiled.origins,
        arguments,
        (*buffers.values(),),
        unsigned,
        launch.grid,
    )

    parameters, zeros = dict(space.symbols.parameters), {}
    for part in conjuncts(launch.known):
        if part.op is Op.EQUAL:
            size = part.operands[0]
            zeros[size] = part.operands[1]
            parameters[size] = parameters[size]._replace(high=0)
        else:
            parameters[part.operands[1]] = parameters[part.operands[1]]._replace(low=1)
    given = [space.simplified(each.condition, launch.known, zeros) for each in space.inputs.preconditions]
    conditions = dict.fromkeys(part for each in (*given, variant.condition) for part in conjuncts(each))
    return Kernel(
        launch.name,
        tuple(parameters.values()),
        (*buffers.values(),),
        body,
        launch.grid,
        preconditions=tuple(map(Precondition, conditions)),
        has_tiles=True,
        may_be_empty=True,
        has_overflow_by_line=True,
        span=launch.span,
    )


def _values(
    launch: Launch, buffers: dict[str, Buffer], type: str, name: str, parameter: Any, leaf: Argument
) -> Iterator[Value]:
    """What one argument of the launch becomes among the arguments in TTIR."""
    if isinstance(leaf, Tensor | Descriptor):
        pointer = Pointer((buffers[name],), choice=constant(list(buffers).index(name)))
        if isinstance(leaf, Tensor):
            yield pointer
            return
        shape = tuple(exact(extent, S32, launch.span) for extent in leaf.shape)
        yield from (Window(pointer, shape, leaf.strides), *map(Integer, (*shape, *leaf.strides)))
    elif type.startswith("*"):
        yield Pointer(None)
    elif type == "constexpr":
        return
    elif not isinstance(leaf, Term) or type[0] not in "iu":
        yield Value(is_free=True)
    elif type[1:] == "1":
        yield Integer(as_condition(leaf))
    elif parameter.annotation_type:
        kind = IntType(int(type[1:]), type[0] == "i")
        yield Integer(exact(leaf, kind, launch.span), kind.is_signed)
    else:
        is_wide = needs_64_bits(leaf) if type == "i32" else FALSE
        yield Integer(leaf, type != "u64", is_wide, parameter.is_constexpr)
