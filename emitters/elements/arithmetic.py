"""Rows of the element emitter that compute a value, and the rule for floats narrower than f32."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.sizes import expr_of, largest
from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import blocks
from inbounds.emitters.builder import KernelBuilder, Point
from inbounds.emitters.elements.movement import follow
from inbounds.emitters.elements.producers import Producers
from inbounds.indexing.errors import UnsupportedError
from inbounds.indexing.expr import as_expr, linearize

_STAY_WIDE = (ElementType.F16, ElementType.BF16)
_EXPONENT_BITS = {ElementType.F8E4M3FN: 4, ElementType.F8E5M2: 5, ElementType.F16: 5}
_PASSED_ON = ("direction", "total_order")


def arithmetic_type(element: ElementType) -> ElementType:
    """The type in which arithmetic on `element` is done."""
    return ElementType.F32 if element.is_float and element.bits < 32 else element


def widened(b: KernelBuilder, operand: ir.Operand) -> ir.Operand:
    return b.convert(operand, arithmetic_type(operand.type))


def scalar(op: Instruction) -> ir.Constant | None:
    """The value of a constant whose elements are all the same."""
    literal = op.attributes["literal"] if op.opcode == "constant" else None
    if literal is None or not literal.size or not op.array.element.runnable:
        return None
    first = literal.flat[0]
    if any(literal.strides) and literal.tobytes() != first.tobytes() * literal.size:
        return None
    return ir.Constant(op.array.element, first.item())


def elementwise(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    operands = [e.at(operand, points if operand.array.rank else [()]) for operand in op.operands]
    if op.opcode == "select" and operands[1].type is operands[2].type:
        return e.b.compute("select", *operands, name=op.name)
    if op.opcode == "compare":
        # A maximum's gradient compares each value with the stored result, which was rounded.
        operands = [e.b.convert(operand, op.operands[0].array.element) for operand in operands]
    element = op.array.element
    if op.opcode in e.b.narrow_opcodes and element in _STAY_WIDE and all(x.type is element for x in operands):
        return e.b.compute(op.opcode, *operands, name=op.name)
    attributes = {key: op.attributes[key] for key in _PASSED_ON if op.attributes.get(key)}
    wide = [widened(e.b, operand) for operand in operands]
    if op.opcode == "fma" and element.bits < 32:
        return e.b.convert(e.b.compute("fma-to-odd", *wide, name=op.name), element)
    opcode = "coarse-tanh" if op.opcode == "tanh" and element is ElementType.BF16 else op.opcode
    result = e.b.compute(opcode, *wide, result=arithmetic_type(element), name=op.name, **attributes)
    return result if element in _STAY_WIDE else e.b.convert(result, element)


def convert(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    return e.b.convert(e.at(op.operands[0], points), op.array.element)


def reduce_precision(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    element, exponent_bits = op.array.element, op.attributes["exponent_bits"]
    if element in _EXPONENT_BITS and exponent_bits >= _EXPONENT_BITS[element]:
        exponent_bits = 8  # the range is not reduced, so the type's own subnormals stay
    operand = widened(e.b, e.b.convert(e.at(op.operands[0], points), element))
    bits = {"exponent_bits": exponent_bits, "mantissa_bits": op.attributes["mantissa_bits"]}
    return e.b.convert(e.b.compute("reduce-precision", operand, result=None, name=op.name, **bits), element)


def mapped(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    return e.apply(op.attributes["to_apply"], [e.at(operand, points) for operand in op.operands])[0]


def iota(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    axis, element = op.attributes["iota_dimension"], op.array.element
    counter = ElementType.S32 if largest(op.array.extents[axis]) <= 2**31 else ElementType.S64
    positions = {at: e.b.from_index(at, counter) for at in dict.fromkeys(point[axis] for point in points)}
    return e.b.convert(e.b.pack([positions[point[axis]] for point in points]), element)


def dimension_size(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    return e.b.from_index(expr_of(op.attributes["extent"]), op.array.element)


def index_value(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    (formula,) = op.attributes["formulas"]
    values = [e.b.simplify(formula.substitute({f"d{k}": at for k, at in enumerate(p)})) for p in points]
    data = {value: e.b.from_index(value, ElementType.U32) for value in dict.fromkeys(values)}
    return e.b.convert(e.b.pack([data[value] for value in values]), op.array.element)


def count_below(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    b, (ordered, bounds) = e.b, op.operands
    if ordered.array.is_empty:
        return ir.Constant(op.array.element, 0)

    def wide(node: Instruction, point: Point) -> ir.Operand:
        value = e.at(node, [point])
        if value.type is ElementType.U64:  # it saturates, and so stays outside
            value = b.arithmetic("minimum", value, ElementType.S64.limits[1])
        return value if ordered.array.element is bounds.array.element else b.convert(value, ElementType.S64)

    def count(point: Point) -> ir.Operand:
        bound = wide(bounds, point)
        length = ordered.array.exprs[0]
        return blocks.bisect(
            b, length, ElementType.U32, lambda at: b.compare("LT", wide(ordered, (at,)), bound)
        )

    return b.convert(b.pack(list(map(count, points))), op.array.element)


def constant(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    if value := scalar(op):
        return value
    # The planner gives other constants a buffer, except inside a combiner.
    b = e.b
    wanted = b.pack(
        [b.from_index(linearize(point, op.array.dimensions), ElementType.S32) for point in points]
    )
    first, *others = (ir.Constant(op.array.element, each.item()) for each in op.attributes["literal"].flat)
    chosen: ir.Operand = first
    for position, other in enumerate(others, 1):
        chosen = b.compute(
            "select", b.compare("EQ", wanted, ir.Constant(wanted.type, position)), other, chosen
        )
    return chosen


def reinterpreted(e: Producers, op: Instruction, points: Sequence[Point]) -> ir.Operand:
    """The operand's bits as another type. The first of the narrow elements has a wide one's lowest bits."""
    b, operand = e.b, op.operands[0]
    source, target = operand.array.element, op.array.element
    if source.bits != target.bits and max(source.bits, target.bits) > 64:
        raise op.error(UnsupportedError, f"cannot reinterpret {source} as {target}")

    def bits(*piece: int) -> ir.Operand:
        reads = follow(e, op, 0, points, [tuple(map(as_expr, piece))] * len(points))
        return b.convert(e.at(operand, [read.point for read in reads]), source)

    pieces = max(1, target.bits // source.bits)
    if operand.array.count == op.array.count:
        same = bits()
        return _as(b, same, target) if source.bits == target.bits else b.convert(same, target)
    narrow, wide = (ElementType(f"u{count}") for count in sorted((source.bits, target.bits)))
    if pieces > 1:
        shifted = [
            b.compute(
                "shift-left", b.convert(_as(b, bits(k), narrow), wide), ir.Constant(wide, k * narrow.bits)
            )
            for k in range(pieces)
        ]
        return _as(b, reduce(lambda low, high: b.compute("or", low, high), shifted), target)
    physical = op.array.minor_to_major[::-1] if op.opcode == "bitcast" else range(op.array.rank)
    sizes = [op.array.exprs[axis] for axis in physical]
    places = [
        linearize([point[axis] for axis in physical], sizes) % (wide.bits // narrow.bits) for point in points
    ]
    shifts = b.pack([b.from_index(place * narrow.bits, wide) for place in places])
    return _as(b, b.convert(b.compute("shift-right-logical", _as(b, bits(), wide), shifts), narrow), target)


def _as(b: KernelBuilder, operand: ir.Operand, element: ElementType) -> ir.Operand:
    return (
        operand
        if operand.type is element
        else b.compute("bitcast-convert", operand, result=element, name="bits")
    )
