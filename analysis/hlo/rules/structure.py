"""Shape rules of the ops that give a program its structure: sources, tuples, calls and control flow."""

from __future__ import annotations

from collections.abc import Mapping

from inbounds.analysis.hlo.module import Deferred
from inbounds.analysis.hlo.rules.draft import OPTIONAL, REQUIRED, Draft, Rule, scalar
from inbounds.analysis.hlo.types import ArrayShape, ElementType, Shape, TupleShape, compatible

_FUSION_KINDS = ("kLoop", "kInput", "kOutput", "kCustom")


def _parameter(op: Draft) -> Shape:
    if op["number"] < 0:
        raise op.error(f"cannot have the number {op['number']}")
    return op.declared_shape()


def _constant(op: Draft) -> Shape:
    shape, literal = op.declared_array(), op["literal"]
    if literal is not None and not isinstance(literal, Deferred):
        if (literal.dtype, literal.shape) != (shape.element.dtype, shape.dimensions):
            raise op.error(f"of {shape} cannot hold a {literal.dtype} array of shape {literal.shape}")
        if literal.flags.writeable:
            op.attributes["literal"] = literal = literal.copy()
            literal.flags.writeable = False
    return shape


def _iota(op: Draft) -> Shape:
    shape = op.declared_array()
    if not 0 <= op["iota_dimension"] < shape.rank:
        raise op.error(f"has iota_dimension={op['iota_dimension']}, out of range for {shape}")
    return shape


def _get_tuple_element(op: Draft) -> Shape:
    shape, index = op.operands[0].shape, op["index"]
    if not isinstance(shape, TupleShape) or not 0 <= index < len(shape.parts):
        raise op.error(f"cannot take element {index} of {shape}")
    return shape.parts[int(index)]


def _call(op: Draft) -> Shape:
    return op.require_callable(op["to_apply"], [operand.shape for operand in op.operands])


def _fusion(op: Draft) -> Shape:
    if op["kind"] not in _FUSION_KINDS:
        raise op.error(f"has kind={op['kind']}, which is none of {', '.join(_FUSION_KINDS)}")
    return op.require_callable(op["calls"], [operand.shape for operand in op.operands])


def _map(op: Draft) -> Shape:
    arrays = op.arrays(at_least=1)
    op.require_same_dimensions(arrays)
    every_axis = tuple(range(arrays[0].rank))
    if op["dimensions"] not in ((), every_axis):
        raise op.error("must list all of its operands' dimensions, in order")
    op.attributes["dimensions"] = every_axis
    result = op.require_callable(op["to_apply"], [scalar(array.element) for array in arrays])
    if not isinstance(result, ArrayShape) or result.rank:
        raise op.error(f"needs the result of {op['to_apply'].name} to be a scalar, not {result}")
    return ArrayShape(result.element, arrays[0].extents)


def _while(op: Draft) -> Shape:
    state = op.operands[0].shape
    op.require_callable(op["condition"], [state], scalar(ElementType.PRED))
    op.require_callable(op["body"], [state], state)
    return state


def _conditional(op: Draft) -> Shape:
    pair = [op.attributes.pop(name, None) for name in ("true_computation", "false_computation")]
    if all(pair) and "branch_computations" not in op.attributes:
        op.attributes["branch_computations"] = tuple(pair)
    elif any(pair) or not op.attributes.get("branch_computations"):
        raise op.error("needs either branch_computations, or true_computation and false_computation")
    branches = op["branch_computations"]
    if len(op.operands) != len(branches) + 1:
        raise op.error(f"takes a selector and one operand for each of its {len(branches)} branches")
    selector, *arguments = (operand.shape for operand in op.operands)
    if len(branches) != 2 or not compatible(selector, scalar(ElementType.PRED)):
        op.require_shape("its selector", selector, scalar(ElementType.S32))
    result: Shape = branches[0].root.shape
    for branch, argument in zip(branches, arguments, strict=True):
        op.require_callable(branch, [argument], result)
    return result


_BRANCHES = dict.fromkeys(("branch_computations", "true_computation", "false_computation"), OPTIONAL)

RULES: Mapping[str, Rule] = {
    "parameter": Rule(_parameter, 0, {"number": REQUIRED}),
    "constant": Rule(_constant, 0, {"literal": REQUIRED}),
    "iota": Rule(_iota, 0, {"iota_dimension": REQUIRED}),
    "tuple": Rule(lambda op: TupleShape(tuple(operand.shape for operand in op.operands)), None),
    "get-tuple-element": Rule(_get_tuple_element, 1, {"index": REQUIRED}),
    "opt-barrier": Rule(lambda op: op.operands[0].shape, 1),
    "call": Rule(_call, None, {"to_apply": REQUIRED}),
    "fusion": Rule(_fusion, None, {"kind": "kLoop", "calls": REQUIRED}),
    "map": Rule(_map, None, {"dimensions": (), "to_apply": REQUIRED}),
    "while": Rule(_while, 1, {"condition": REQUIRED, "body": REQUIRED}),
    "conditional": Rule(_conditional, None, _BRANCHES),
}
