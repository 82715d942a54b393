"""Recipes for element-wise ops. A recipe adds one op to a scope, and returns its node."""

from dataclasses import replace

import numpy as np

from inbounds.analysis.hlo.opcodes import SIGNATURES
from inbounds.analysis.hlo.types import ElementType, Kind
from tests.analysis.hlo.generator import data
from tests.analysis.hlo.generator.scope import Unsuitable

_ARITHMETIC = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}
_EXACT_ON_COMPLEX = {"negate", "copy", "real", "imag", "maximum", "minimum"}
_EXACT_ON_FLOATS = _EXACT_ON_COMPLEX | {
    *("abs", "sign", "remainder", "is-finite", "complex"),
    *("floor", "ceil", "round-nearest-afz", "round-nearest-even"),
}
_OWN_RECIPE = {"compare", "select", "clamp", "convert", "reduce-precision"}


def plain(scope):
    element = scope.element()
    opcodes = [
        name for name, row in SIGNATURES.items() if element.kind in row.kinds and name not in _OWN_RECIPE
    ]
    exact = _EXACT_ON_COMPLEX if element.is_complex else _EXACT_ON_FLOATS
    is_inexact_type = element.is_float or element.is_complex
    if is_inexact_type and scope.chance(0.6):
        opcodes = [name for name in opcodes if name in exact] + [*_ARITHMETIC] * 3
    opcode = scope.one_of(opcodes)
    if (opcode == "complex" and element.bits < 32) or (
        opcode in ("abs", "sign") and element.kind is Kind.UNSIGNED
    ):
        raise Unsuitable
    is_exact = not is_inexact_type or opcode in exact
    operands = []
    for _ in range(SIGNATURES[opcode].arity):
        dimensions = operands[0].dimensions if operands else None
        if is_exact or opcode in _ARITHMETIC:
            operands.append(scope.operand(element, dimensions))
        elif element.is_complex:  # away from poles and branch cuts
            dimensions = scope.dimensions() if dimensions is None else dimensions
            operands.append(scope.new(element, data.ordinary_numbers(scope.rng, element, dimensions)))
        else:
            operands.append(scope.operand(element, dimensions, lambda node: node.signed_zeros))
    node = scope.emit(opcode, operands)
    return replace(node, approximate=not (is_exact or _rounded_nothing(opcode, operands, node)))


def _rounded_nothing(opcode, operands, node):
    """Then neither a wider type nor a fused multiply-add can change the result."""
    if opcode not in _ARITHMETIC or not all(data.sums_stay_within(x.value, 1, 2048) for x in operands):
        return False
    return np.array_equal(
        _ARITHMETIC[opcode](*(data.widened(x.value) for x in operands)), data.widened(node.value)
    )


def compare(scope):
    is_total = scope.chance(0.2)
    left = scope.operand(suits=lambda node: node.has_known_bits or not is_total)
    right = scope.operand(left.element, left.dimensions, lambda node: node.has_known_bits or not is_total)
    directions = ["EQ", "NE"] if left.element.is_complex else ["EQ", "NE", "LT", "LE", "GT", "GE"]
    return scope.emit("compare", [left, right], direction=scope.one_of(directions), total_order=is_total)


def select(scope):
    first = scope.operand()
    predicate = scope.operand(ElementType.PRED, () if scope.chance(0.1) else first.dimensions)
    return scope.emit("select", [predicate, first, scope.operand(first.element, first.dimensions)])


def clamp(scope):
    x = scope.operand(suits=lambda node: not node.element.is_complex)
    low, high = (scope.operand(x.element, () if scope.chance(0.4) else x.dimensions) for _ in range(2))
    return scope.emit("clamp", [low, x, high])


def convert(scope):
    x = scope.operand()
    return scope.emit("convert", [x], scope.element(), x.dimensions)


def reduce_precision(scope):
    x = scope.operand(scope.element(lambda element: element.is_float))
    exponent_bits, mantissa_bits = scope.one_of([2, 4, 5, 8, 11]), scope.one_of([1, 2, 7, 10, 23])
    return scope.emit("reduce-precision", [x], exponent_bits=exponent_bits, mantissa_bits=mantissa_bits)


RECIPES = {plain: 14, compare: 2, select: 2, clamp: 1, convert: 3, reduce_precision: 0.5}
