"""Rewrites a select-and-scatter as two steps, so that each window makes its choice once.

A reduce-window notes which element each window selects. Then every element looks at the few windows that
cover it, which are the converse of the window's map. That takes two ops of our own, whose `formulas` are
expressions of the result's coordinates: `index-value` is one as data, and `index-read` reads where they say.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import reduce

from inbounds.analysis.hlo.build import filled, make
from inbounds.analysis.hlo.module import Computation, Instruction, WindowDimension
from inbounds.analysis.hlo.rules.draft import scalar
from inbounds.analysis.hlo.types import ArrayShape, ElementType
from inbounds.indexing.expr import ZERO, Expr, linearize, maximum, minimum, variable

_MOST_COVERS = 32  # windows over one element; each is written out
_CODE = ElementType.U8
_NO_CHOICE = _CODE.limits[1]


def in_two_steps(op: Instruction, operands: Sequence[Instruction]) -> Instruction | None:
    """A node with the op's value, unless the windows are too large for that."""
    windows: Sequence[WindowDimension] = op.attributes["window"]
    sizes, (operand, source, initial) = [window.size for window in windows], operands
    covers = [range(-(-window.size // window.stride))[::-1] for window in windows]
    if math.prod(map(len, covers)) > _MOST_COVERS or not 1 < math.prod(sizes) <= _NO_CHOICE:
        return None
    if source.array.is_empty or operand.array.is_empty:
        return None

    def over_elements(
        opcode: str, element: ElementType, formulas: Sequence[Expr], *read: Instruction
    ) -> Instruction:
        shape = ArrayShape(element, op.array.extents)
        return Instruction(op.name, opcode, shape, read, {"formulas": tuple(formulas)}, op.span)

    # No two elements of one window agree in all their coordinates modulo the window's sizes.
    point = [variable(f"d{axis}") for axis in range(len(windows))]
    code = over_elements(
        "index-value", _CODE, [linearize([at % k for at, k in zip(point, sizes, strict=True)], sizes)]
    )
    none = filled(scalar(_CODE), _NO_CHOICE)
    best = make(
        "reduce-window", [operand, code, initial, none], op.name, window=windows, to_apply=_selecting(op)
    )
    choice = make("get-tuple-element", [best], f"{op.name}.choice", index=1)

    total = make("broadcast", [initial], op.name, ArrayShape(op.array.element, op.array.extents))
    for back in itertools.product(*covers):  # the windows come in rising order
        place, slacks = [], []
        for at, window, count, j in zip(point, windows, source.array.exprs, back, strict=True):
            shifted = at + window.pad_low
            number, tap = shifted // window.stride - j, shifted % window.stride + j * window.stride
            place.append(minimum(maximum(number, 0), count - 1))
            slacks += [number, count - 1 - number, window.size - 1 - tap]
        covered = over_elements(
            "index-value", ElementType.PRED, [maximum(reduce(minimum, slacks, ZERO) + 1, 0)]
        )
        chosen = make("compare", [over_elements("index-read", _CODE, place, choice), code], direction="EQ")
        share = over_elements("index-read", op.array.element, place, source)
        added = make("map", [total, share], op.name, to_apply=op.attributes["scatter"])
        total = make("select", [make("and", [covered, chosen]), added, total], op.name)
    return total


def is_choice(node: Instruction) -> bool:
    """Whether an `index-read` takes the windows' choices, which are to be stored and not made again."""
    return node.opcode == "index-read" and node.operands[0].opcode == "get-tuple-element"


def _selecting(op: Instruction) -> Computation:
    """Keeps the earlier element and its code if `select` prefers it. It is applied in the window's order."""
    types = (op.array.element, _CODE) * 2
    value, code, rival, rival_code = parameters = [
        make("parameter", shape=scalar(element), number=k) for k, element in enumerate(types)
    ]
    is_real = make("compare", [code, filled(code.array, _NO_CHOICE)], direction="NE")
    stays = make("and", [is_real, make("call", [value, rival], to_apply=op.attributes["select"])])
    kept = [make("select", [stays, *pair]) for pair in ((value, rival), (code, rival_code))]
    return Computation.from_root(f"{op.name}.select", make("tuple", kept), parameters)
