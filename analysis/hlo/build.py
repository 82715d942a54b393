"""The one way to construct an instruction, so that every instruction has been verified."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from inbounds.analysis.hlo import limits
from inbounds.analysis.hlo.module import Attributes, Instruction
from inbounds.analysis.hlo.rules import RULES
from inbounds.analysis.hlo.rules.draft import OPTIONAL, REQUIRED, Draft, Rule, counted
from inbounds.analysis.hlo.sizes import is_at_most
from inbounds.analysis.hlo.types import ArrayShape, Shape, compatible, leaves
from inbounds.indexing.errors import LimitError, Span


def make(
    opcode: str,
    operands: Sequence[Instruction] = (),
    name: str | None = None,
    shape: Shape | None = None,
    span: Span | None = None,
    **attributes: Any,
) -> Instruction:
    """An instruction with its default attributes filled in, and its shape inferred or checked."""
    return verified(Draft(name or opcode, opcode, shape, tuple(operands), attributes, span))


def filled(shape: ArrayShape, value: complex, name: str = "filled") -> Instruction:
    """An array in which every element is `value`."""
    import numpy as np

    one = make(
        "constant", (), name, ArrayShape(shape.element, ()), literal=np.array(value, shape.element.dtype)
    )
    return make("broadcast", [one], name, shape) if shape.rank else one


def parameters_like(nodes: Sequence[Instruction]) -> list[Instruction]:
    """The parameters of a computation that takes these as its arguments."""
    return [make("parameter", (), node.name, node.shape, number=k) for k, node in enumerate(nodes)]


def parts_of(value: Instruction) -> list[Instruction]:
    """A tuple's members, or an array by itself."""
    if isinstance(value.shape, ArrayShape):
        return [value]
    return [make("get-tuple-element", [value], value.name, index=k) for k in range(len(value.shape.parts))]


def verified(draft: Draft) -> Instruction:
    """The instruction that a draft describes. An opaque op is taken at its word."""
    if (
        draft.opcode == "custom-call"
        and str(draft.attributes.get("custom_call_target")).strip('"') == "Sharding"
    ):
        draft = replace(draft, opcode="copy", attributes={})  # it only says where an array lies
    rule = RULES.get(draft.opcode)
    if rule is None:
        shape = draft.declared_shape()
    else:
        if rule.arity is not None and len(draft.operands) != rule.arity:
            raise draft.error(f"takes {counted(rule.arity, 'operand')}, not {len(draft.operands)}")
        _complete_attributes(draft, rule)
        shape = rule.infer(draft)
    if excess := exceeded_limit(shape):
        raise LimitError(excess, draft.span, draft.name)
    for leaf in leaves(shape) if not draft.operands or isinstance(shape, ArrayShape) else ():
        if leaf.is_named and not all(is_at_most(0, each) for each in leaf.extents):
            raise draft.error(f"gives {leaf}, in which a dimension shrinks as a size grows")
        if not leaf.is_named and min(leaf.dimensions, default=0) < 0:
            raise draft.error(f"gives {leaf}, which has a negative dimension")
    if draft.declared is not None:
        if not compatible(shape, draft.declared):
            raise draft.error(f"gives {shape}, but the shape is written as {draft.declared}")
        shape = draft.declared
    attributes = Attributes(draft.attributes)
    return Instruction(draft.name, draft.opcode, shape, draft.operands, attributes, draft.span)


def exceeded_limit(shape: Shape) -> str | None:
    """How a shape is too large, or None. A tuple's parts are taken to have been checked."""
    if isinstance(shape, ArrayShape):
        if shape.rank > limits.MAX_RANK:
            return f"the rank {shape.rank} is past the limit of {limits.MAX_RANK}"
        if math.prod(each for each in shape.extents if isinstance(each, int) and each) > limits.MAX_ELEMENTS:
            return f"{shape} is past the limit of {limits.MAX_ELEMENTS:,} elements"
    elif shape.depth > limits.MAX_NESTING:
        return f"tuples are nested past the limit of {limits.MAX_NESTING} levels"
    elif shape.members > limits.MAX_TUPLE_MEMBERS:
        return f"the tuple is past the limit of {limits.MAX_TUPLE_MEMBERS:,} members"
    return None


def _complete_attributes(draft: Draft, rule: Rule) -> None:
    attributes = draft.attributes
    for name, value in attributes.items():
        if name not in rule.attributes and name != "backend_config":
            raise draft.error(f"has no attribute {name}")
        if isinstance(value, list | range):
            attributes[name] = tuple(value)
    for name, default in rule.attributes.items():
        if name not in attributes and default is not OPTIONAL:
            if default is REQUIRED:
                raise draft.error(f"needs the attribute {name}")
            attributes[name] = default
