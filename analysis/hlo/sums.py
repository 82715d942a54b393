"""Sums of 16-bit floats accumulate in f32: the combiner that does so."""

from __future__ import annotations

from inbounds.analysis.hlo.build import make
from inbounds.analysis.hlo.module import Computation, Instruction
from inbounds.analysis.hlo.types import ArrayShape, ElementType


def widen_sums(combiner: Computation) -> Computation:
    """The combiner on f32 wherever it adds an f16 or bf16 update to its accumulator, or subtracts one."""
    count = len(combiner.parameters) // 2
    results = combiner.root.operands if combiner.root.opcode == "tuple" else (combiner.root,)
    sums = {
        k: result.opcode
        for k, result in enumerate(results)
        if _is_sum(result, *combiner.parameters[k::count])
    }
    if not sums:
        return combiner

    wide = ArrayShape(ElementType.F32, ())
    parameters = [
        make("parameter", name=old.name, shape=wide if number % count in sums else old.shape, number=number)
        for number, old in enumerate(combiner.parameters)
    ]
    narrowed = [
        converted(new, old.array.element) for new, old in zip(parameters, combiner.parameters, strict=True)
    ]
    original = make("call", narrowed, to_apply=combiner)
    outputs = [
        make(sums[k], parameters[k::count]) if k in sums else make("get-tuple-element", [original], index=k)
        for k in range(count)
    ]
    root = make("tuple", outputs) if count > 1 else outputs[0]
    return Computation.from_root(f"{combiner.name}.f32", root, parameters)


def _is_sum(result: Instruction, accumulator: Instruction, update: Instruction) -> bool:
    return accumulator.array.element in (ElementType.F16, ElementType.BF16) and (
        (result.opcode == "add" and set(result.operands) == {accumulator, update})
        or (result.opcode == "subtract" and result.operands == (accumulator, update))
    )


def converted(value: Instruction, element: ElementType) -> Instruction:
    """`value` as another element type; itself if it already has that type."""
    if value.array.element is element:
        return value
    return make("convert", [value], shape=ArrayShape(element, value.array.extents))
