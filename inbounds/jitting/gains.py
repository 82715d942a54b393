"""The kinds of op that our kernels run faster than XLA's, as measured."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

from inbounds.arrays.recipes import graph_of
from inbounds.jitting import jaxprs, primitives
from inbounds.jitting.fusions import Fusion
from inbounds.runtime import triton

AS_FAST = "XLA's fusion is as fast"

# An update costs XLA about this many plain ones if many threads meet in a table of a few cache lines, or if
# its type has no atomic of its own.
_SLOW_UPDATE, _CONTENDED_BYTES, _ATOMIC_BYTES = 32, 1 << 12, 4
_LONG_ROW = 1024  # on which the threads of a block work together
_WIDE_ROW = 32  # a scan down fewer columns leaves most of a warp idle
_FEW_ROWS = 64  # a product of no more is bound by reading its weights


def work_of(fusion: Fusion) -> int | str:
    """The number of elements on which we would gain, or why XLA is as good."""
    if rule := _RULES.get(fusion.name):
        return rule(fusion)
    return AS_FAST if fusion.name in primitives.KNOWN else "we have no kernel of its own for it"


def _scatter(fusion: Fusion) -> int | str:
    table, _, updates = fusion.head.invars
    is_contended = jaxprs.bytes_of(table) <= _CONTENDED_BYTES
    has_atomic = table.aval.dtype.itemsize >= _ATOMIC_BYTES or fusion.name == "scatter"
    return jaxprs.size_of(updates) * (1 if has_atomic and not is_contended else _SLOW_UPDATE)


def _search(fusion: Fusion) -> int | str:
    operand, (axis,) = fusion.head.invars[0], fusion.head.params["axes"]
    is_along_rows = axis == operand.aval.ndim - 1 and operand.aval.shape[axis] >= _LONG_ROW
    return jaxprs.size_of(operand) if is_along_rows else AS_FAST


def _scan(fusion: Fusion) -> int | str:
    operand, axis = fusion.head.invars[0], fusion.head.params["axis"]
    length, stride = operand.aval.shape[axis], math.prod(operand.aval.shape[axis + 1 :])
    return jaxprs.size_of(operand) if length >= _LONG_ROW and not 1 < stride < _WIDE_ROW else AS_FAST


def _dot(fusion: Fusion) -> int | str:
    """XLA writes quantized weights out in full if they have scales by group. Our tiles decode them."""
    operands = sorted(fusion.head.invars, key=jaxprs.size_of)
    (contracted, _), (batch, _) = fusion.head.params["dimension_numbers"]
    depth = math.prod(fusion.head.invars[0].aval.shape[axis] for axis in (*contracted, *batch))
    names = {eqn.primitive.name for eqn in fusion.eqns}
    is_decoded = {"mul", "reshape"} <= names and any(
        each.aval.dtype == "int8" and jaxprs.size_of(each) == jaxprs.size_of(operands[1])
        for each in fusion.inputs
    )
    if not is_decoded or operands[1].aval.dtype.name not in ("bfloat16", "float16"):
        return "it has nothing to fuse that XLA's own products do not"
    if jaxprs.size_of(operands[0]) > _FEW_ROWS * depth:
        return "its arithmetic outweighs its traffic, and cuBLAS is as fast at that"
    return jaxprs.size_of(operands[1]) if triton.installed() else "our products need the triton extra"


def _array_function(fusion: Fusion) -> int | str:
    """It runs on our kernels in any case. A region is better only if it spares an operand's traffic."""
    spared = sum(map(jaxprs.bytes_of, fusion.head.invars)) - sum(map(jaxprs.bytes_of, fusion.inputs))
    is_sorted_once = any(each.op == "prepared" for each in graph_of(fusion.head.params["recipe"]).nodes)
    return 0 if is_sorted_once else spared // fusion.head.outvars[0].aval.dtype.itemsize


_RULES: Mapping[str, Callable[[Fusion], int | str]] = {
    **dict.fromkeys(primitives.SCATTERS, _scatter),
    **dict.fromkeys(primitives.SEARCHES, _search),
    **dict.fromkeys(primitives.SCANS, _scan),
    **dict.fromkeys(primitives.WINDOW_SCATTERS, lambda fusion: jaxprs.size_of(fusion.head.outvars[0])),
    primitives.ARRAY_FUNCTION: _array_function,
    primitives.DOT: _dot,
    primitives.CONVOLUTION: lambda _: "cuDNN is faster",
}
