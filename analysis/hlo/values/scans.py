"""The value of `scan`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from inbounds.analysis.hlo.module import Computation, Instruction
from inbounds.analysis.hlo.scans import length_of
from inbounds.analysis.hlo.types import ArrayShape, leaves
from inbounds.analysis.hlo.values import formats
from inbounds.analysis.hlo.values.formats import Array

_ACCUMULATING = {"add": np.add, "multiply": np.multiply}


def scan(call: Callable[[Computation, Sequence[Array]], Any], op: Instruction, *arrays: Array) -> Any:
    (axis,), count, length = op.attributes["dimensions"], op.attributes["num_carries"], length_of(op)
    assert isinstance(length, int)
    order = slice(None, None, -1 if op.attributes["is_reverse"] else 1)
    inputs = [np.moveaxis(x, axis, 0)[order] for x in arrays[: len(arrays) - count]]
    carries, shapes = list(arrays[len(arrays) - count :]), leaves(op.shape)
    outputs = [np.empty(shape.dimensions, shape.element.dtype) for shape in shapes[: len(shapes) - count]]
    in_order = [np.moveaxis(output, axis, 0)[order] for output in outputs]
    if ufunc := _running_total(op):
        element = shapes[0].element
        terms = formats.lifted(np.concatenate([carries[0][None], inputs[0]]), element)
        # Floats accumulate in f64, so that the reference is closer to exact than any backend.
        dtype = np.result_type(terms, np.float64) if terms.dtype.kind in "fc" else terms.dtype
        totals = formats.stored(ufunc.accumulate(terms, 0, dtype), element)
        in_order[0][...] = totals[1:]
        return outputs[0], totals[-1, ...]
    for step in range(length):
        made = call(op.attributes["to_apply"], [*(x[step, ...] for x in inputs), *carries])
        made = made if isinstance(made, tuple) else (made,)
        for output, piece in zip(in_order, made, strict=False):
            output[step, ...] = piece
        carries = list(made[len(outputs) :])
    return [*outputs, *carries][0] if isinstance(op.shape, ArrayShape) else (*outputs, *carries)


def _running_total(op: Instruction) -> np.ufunc | None:
    """The NumPy function, if the scan is a cumulative sum or product. fp8 rounds at every step."""
    body = op.attributes["to_apply"]
    if (len(op.operands), op.attributes["num_carries"], body.root.opcode) != (2, 1, "tuple"):
        return None
    total = body.root.operands[0]
    if body.root.operands != (total, total) or set(total.operands) != set(body.parameters):
        return None
    is_fp8 = total.array.element.is_float and total.array.element.bits < 16
    return None if is_fp8 else _ACCUMULATING.get(total.opcode)
