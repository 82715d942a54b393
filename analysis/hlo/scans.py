"""Rewrites between `scan` and the ops that can stand for it.

`scan(inputs..., carries...)` calls its body on each slice of the inputs along one axis, with the carries
that the previous call gave. The body gives slices of the outputs, and then the next carries.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inbounds.analysis.hlo.build import filled, make, parameters_like, parts_of
from inbounds.analysis.hlo.module import Computation, Instruction, WindowDimension
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.hlo.rules.draft import others, scalar
from inbounds.analysis.hlo.sizes import Dimension
from inbounds.analysis.hlo.types import ArrayShape, ElementType, Shape, TupleShape, leaves

_COUNTER = scalar(ElementType.S64)
_SHORTEST_CUMULATIVE_WINDOW = 16  # below this, folding each window anew is cheaper than a kernel of its own


def length_of(scan: Instruction) -> Dimension:
    has_inputs = len(scan.operands) > scan.attributes["num_carries"]
    array = scan.operands[0].array if has_inputs else leaves(scan.shape)[0]
    length: Dimension = array.extents[scan.attributes["dimensions"][0]]
    return length


def on_scalars(
    name: str, parameters: Sequence[Instruction], nodes: Sequence[Instruction], results: Sequence[Instruction]
) -> Computation | None:
    """What a body does at one place of its slices, if it treats all places alike and each by itself."""
    if len({each.array.extents for each in (*parameters, *results)}) != 1:
        return None
    new = {
        old: make("parameter", (), old.name, scalar(old.array.element), number=number)
        for number, old in enumerate(parameters)
    }
    for node in (node for node in nodes if node not in new):
        if node.opcode in ELEMENTWISE:
            operands = tuple(new[operand] for operand in node.operands)
            new[node] = replace(node, shape=scalar(node.array.element), operands=operands)
        elif node.opcode == "broadcast" and not node.operands[0].array.rank:
            new[node] = new[node.operands[0]]
        elif node.opcode == "constant" and not node.array.rank:
            new[node] = node
        else:
            return None
    root = make("tuple", [new[each] for each in results])
    return Computation.from_root(name, root, [new[each] for each in parameters])


def as_loop(scan: Instruction) -> Computation:
    """A computation of the scan's operands that gives its value with one iteration for each slice."""
    (axis,), count = scan.attributes["dimensions"], scan.attributes["num_carries"]
    parameters, shapes = parameters_like(scan.operands), leaves(scan.shape)
    inputs, carries = parameters[: len(parameters) - count], parameters[len(parameters) - count :]
    results = [*(filled(shape, 0, scan.name) for shape in shapes[: len(shapes) - count]), *carries]
    if length_of(scan) != 0:
        length = make("get-dimension-size", [[*inputs, *results][0]], shape=_COUNTER, dimensions=(axis,))
        initial = make("tuple", [filled(_COUNTER, 0), length, *inputs, *results])
        state = make("parameter", name="state", shape=initial.shape, number=0)
        more = make("compare", parts_of(state)[:2], "more", direction="LT")
        condition = Computation.from_root(f"{scan.name}.condition", more, [state])
        body = _loop_body(scan, initial.shape, len(inputs))
        loop = make("while", [initial], scan.name, span=scan.span, condition=condition, body=body)
        results = parts_of(loop)[2 + len(inputs) :]
    root = results[0] if isinstance(scan.shape, ArrayShape) else make("tuple", results)
    return Computation.from_root(scan.name, root, parameters)


def _loop_body(scan: Instruction, shape: Shape, input_count: int) -> Computation:
    (axis,), state = scan.attributes["dimensions"], make("parameter", name="state", shape=shape, number=0)
    step, length, *arrays = parts_of(state)
    first_carry = len(arrays) - scan.attributes["num_carries"]
    inputs, outputs, carries = arrays[:input_count], arrays[input_count:first_carry], arrays[first_carry:]
    following = make("add", [step, filled(_COUNTER, 1)], "next")
    position = make("subtract", [length, following]) if scan.attributes["is_reverse"] else step

    def corner(array: Instruction) -> list[Instruction]:
        return [position if each == axis else filled(_COUNTER, 0) for each in range(array.array.rank)]

    def thin(array: Instruction) -> tuple[Dimension, ...]:
        return tuple(1 if each == axis else extent for each, extent in enumerate(array.array.extents))

    slices = [
        _reshaped(
            make("dynamic-slice", [x, *corner(x)], dynamic_slice_sizes=thin(x)), others(thin(x), [axis])
        )
        for x in inputs
    ]
    made = parts_of(make("call", [*slices, *carries], to_apply=scan.attributes["to_apply"]))
    written = [
        make("dynamic-update-slice", [x, _reshaped(piece, thin(x)), *corner(x)])
        for x, piece in zip(outputs, made, strict=False)
    ]
    root = make("tuple", [following, length, *inputs, *written, *made[len(outputs) :]])
    return Computation.from_root(f"{scan.name}.body", root, [state])


def from_window(op: Instruction) -> Instruction | None:
    """The scan that a reduce-window stands for, if each window reaches from one end of an axis to its own
    place. It has the window's operands, a body on scalars, and carries after the window's results."""
    windows, extents = op.attributes["window"], op.operands[0].array.extents
    axes = [axis for axis, window in enumerate(windows) if window != WindowDimension(1)]
    if len(axes) != 1 or (length := extents[axes[0]]) != windows[axes[0]].size:
        return None
    assert isinstance(length, int)
    forward, backward = (WindowDimension(length, 1, low, length - 1 - low) for low in (length - 1, 0))
    if windows[axes[0]] not in (forward, backward) or length < _SHORTEST_CUMULATIVE_WINDOW:
        return None
    is_reverse, combiner, arrays = windows[axes[0]] == backward, op.attributes["to_apply"], leaves(op.shape)
    parameters, count = parameters_like(combiner.parameters), len(arrays)
    terms, carries = parameters[:count], parameters[count:]
    totals = parts_of(
        make("call", [*terms, *carries] if is_reverse else [*carries, *terms], to_apply=combiner)
    )
    body = Computation.from_root(combiner.name, make("tuple", totals * 2), parameters)
    shape = TupleShape((*arrays, *(ArrayShape(each.element, others(extents, axes)) for each in arrays)))
    attributes = {"dimensions": tuple(axes), "num_carries": count, "is_reverse": is_reverse}
    attributes |= {"is_associative": True, "to_apply": body}
    return Instruction(op.name, "scan", shape, op.operands, attributes, op.span)


def _reshaped(array: Instruction, extents: tuple[Dimension, ...]) -> Instruction:
    return make("reshape", [array], shape=ArrayShape(array.array.element, extents))
