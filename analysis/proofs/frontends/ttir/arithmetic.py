"""Operations on each element by itself. Integer results are exact, and claimed to fit their type."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from dataclasses import replace

from inbounds.analysis.proofs.frontends.ttir.builder import (
    Builder,
    NotModelled,
    Rule,
    Rules,
    integer,
)
from inbounds.analysis.proofs.frontends.ttir.values import Integer, Pointer, Value, WholeFloat, Window
from inbounds.analysis.proofs.model import machine, terms
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS
from inbounds.analysis.proofs.model.machine import S32, IntType, Site
from inbounds.analysis.proofs.model.terms import FALSE, Term, any_of, as_condition, select
from inbounds.analysis.ttir.ir import Operation

_GREATEST_WHOLE = 1 << 20  # MLIR prints seven digits of a float, unless they would not give it back
_MOVES_OR_JUMPS = re.compile(r"\[|\b(exit|ret|bra|brx|call)\b")  # in PTX, only an address has brackets


def needs_64_bits(term: Term) -> Term:
    return terms.negation(terms.within(term, S32.low, S32.high))


def fitting(builder: Builder, term: Term, kind: IntType, is_wide: Term = FALSE) -> Term:
    wide = IntType(64, kind.is_signed)
    low, high = select(is_wide, wide.low, kind.low), select(is_wide, wide.high, kind.high)
    return machine.checked(term, term, low, high, Site(str(kind), builder.span, builder.origin.operand))


def _result_type(builder: Builder, operation: Operation, is_signed: bool | None = None) -> IntType:
    bits = operation.results[0].type.bits
    return IntType(
        bits, builder.origin.unsigned_bits != bits and bits > 1 if is_signed is None else is_signed
    )


def _binary(
    meaning: Callable[[Builder, Term, Term, IntType], Term],
    in_python: Callable[[Term, Term], Term] | None = None,
    is_signed: bool | None = None,
    may_overflow: bool = True,
) -> Rule:
    """`in_python` is the meaning on two constexprs, if that differs. Without `is_signed`, either will do."""

    def rule(builder: Builder, operation: Operation, operands: list[Value]) -> Value:
        left, right = map(integer, operands)
        kind = _result_type(builder, operation, is_signed)
        x, y = left.read_as(kind), right.read_as(kind)
        if kind.bits == 1:
            return Integer(as_condition(meaning(builder, x, y, kind) % 2))
        if left.is_constexpr and right.is_constexpr and (x.variables or y.variables):
            term = in_python(x, y) if in_python else meaning(builder, x, y, kind)
            return Integer(term, kind.is_signed, needs_64_bits(term), is_constexpr=True)
        is_wide = any_of(left.is_wide, right.is_wide) if kind.bits == S32.bits else FALSE
        term = meaning(builder, x, y, kind)
        return Integer(
            fitting(builder, term, kind, is_wide) if may_overflow else term, kind.is_signed, is_wide
        )

    return rule


def _plain(meaning: Callable[[Term, Term], Term]) -> Callable[[Builder, Term, Term, IntType], Term]:
    return lambda _, x, y, __: meaning(x, y)


def _dividing(meaning: Callable[[Term, Term], Term]) -> Callable[[Builder, Term, Term, IntType], Term]:
    return lambda builder, x, y, _: meaning(x, machine.nonzero(y, builder.span))


def _shifting(meaning: Callable[..., Term]) -> Callable[[Builder, Term, Term, IntType], Term]:
    return lambda builder, x, y, kind: meaning(x, y, kind, builder.span)


def _bitwise(on_numbers: Callable[[Term, Term], Term], on_conditions: Callable[[Term, Term], Term]) -> Rule:
    numeric = _binary(_plain(on_numbers), may_overflow=False)

    def rule(builder: Builder, operation: Operation, operands: list[Value]) -> Value:
        if operation.results[0].type.bits > 1:
            return numeric(builder, operation, operands)  # type: ignore[return-value]
        return Integer(on_conditions(*[integer(each).term for each in operands]))

    return rule


def _whole(number: float, operation: Operation) -> Value:
    is_exact = operation.results[0].type.element in ("f32", "f64") and abs(number) <= _GREATEST_WHOLE
    return WholeFloat(int(number)) if is_exact and number == int(number) else Value()


def _folded(builder: Builder, operation: Operation, operands: list[Value]) -> Value:
    """The few operations on floats whose results are exact, and stand in for arithmetic on constexprs."""
    match operation.name, operands[0]:
        case "arith.sitofp", Integer(term) if term.value is not None:
            return _whole(term.value, operation)
        case "math.log2", WholeFloat(number) if number > 0 and number.bit_count() == 1:
            return WholeFloat(number.bit_length() - 1)
        case "arith.fptosi", WholeFloat(number) if operation.results[0].type.bits >= S32.bits:
            return Integer(terms.constant(number))
    return opaque(builder, operation, operands)[0]


def _constant(builder: Builder, operation: Operation, _: list[Value]) -> Value:
    type = operation.results[0].type
    if not type.is_integer:
        number = re.match(r"(?:dense<)?(-?\d\.\d+e[+-]\d+)", operation.attributes["value"])
        return _whole(float(number[1]), operation) if number else Value()
    value = operation.integer("value")
    if type.bits == 1:
        return Integer(as_condition(value))
    return Integer(terms.constant(value), is_constexpr=builder.origin.is_expression and not type.shape)


# By the number of `arith.cmpi`'s predicate, with whether it reads its operands as signed.
_COMPARISONS: list[tuple[Callable[[Term, Term], Term], bool | None]] = [
    (terms.equal, None),
    (lambda x, y: terms.negation(terms.equal(x, y)), None),
    *[
        (compare, is_signed)
        for is_signed in (True, False)
        for compare in (operator.lt, operator.le, operator.gt, operator.ge)
    ],
]


def _compare(_: Builder, operation: Operation, operands: list[Value]) -> Value:
    left, right = map(integer, operands)
    compare, is_signed = _COMPARISONS[operation.integer("predicate")]
    kind = IntType(operation.operands[0].type.bits, left.is_signed if is_signed is None else is_signed)
    return Integer(compare(left.read_as(kind), right.read_as(kind)))


def _extend(is_signed: bool) -> Rule:
    def rule(builder: Builder, operation: Operation, operands: list[Value]) -> Value:
        value = integer(operands[0])
        term = value.read_as(IntType(operation.operands[0].type.bits, is_signed))
        return Integer(term, is_signed or _result_type(builder, operation).is_signed)

    return rule


def _truncate(builder: Builder, operation: Operation, operands: list[Value]) -> Value:
    term, kind = integer(operands[0]).term, _result_type(builder, operation)
    if kind.bits == 1:
        return Integer(as_condition(term % 2))
    if kind.is_signed:
        return Integer(machine.exact(term, kind, builder.span))
    # A negative number that keeps its bits loses nothing: `x.to(tl.uint32) < n` tests both ends at once.
    kept = machine.checked(term, term, IntType(kind.bits).low, kind.high, Site(str(kind), builder.span))
    return Integer(machine.wrap(kept, kind), is_signed=False)


def _bitcast(builder: Builder, operation: Operation, operands: list[Value]) -> Value:
    value, type = operands[0], operation.results[0].type
    if isinstance(value, Integer) and type.is_integer:
        return replace(value, is_constexpr=False)
    return value if isinstance(value, Pointer) and type.pointee else opaque(builder, operation, operands)[0]


def _absolute(builder: Builder, operation: Operation, operands: list[Value]) -> Value:
    value, kind = integer(operands[0]), _result_type(builder, operation, is_signed=True)
    term = value.read_as(kind)
    return Integer(fitting(builder, terms.maximum(term, -term), kind, value.is_wide), is_wide=value.is_wide)


def opaque(builder: Builder, operation: Operation, operands: list[Value]) -> list[Value]:
    """The results of an operation that touches no memory, and whose values we don't model."""
    what, is_free = f"the result of `{operation.name}`", any(each.is_free for each in operands)
    # A witness may choose how loaded floats compare, but no integer from them: it may have been clamped.
    is_comparison = operation.name == "arith.cmpf"
    return [
        builder.anything(what, type, is_free and (is_comparison or not type.is_integer))
        for _, type in operation.results
    ]


def _foreign(builder: Builder, operation: Operation, operands: list[Value]) -> list[Value]:
    """Assembly, or a function of a library."""
    assembly = operation.attributes.get("asm_string")
    is_harmless = (
        operation.attributes.get("pure") == "true"
        if assembly is None
        else not _MOVES_OR_JUMPS.search(assembly)
    )
    if not is_harmless or any(isinstance(each, Pointer | Window) for each in operands):
        raise NotModelled
    return opaque(builder, operation, operands)


_FLOAT_ARITHMETIC = "addf subf mulf divf remf negf maximumf minimumf maxnumf minnumf cmpf"
_FLOAT_CASTS = "extf truncf sitofp uitofp fptosi fptoui"
_PURE = "fp_to_fp clampf precise_sqrt precise_divf mulhiui ptr_to_int int_to_ptr"

RULES: Rules = {
    **{f"arith.{name}": opaque for name in (*_FLOAT_ARITHMETIC.split(), *_FLOAT_CASTS.split())},
    **{f"tt.{name}": opaque for name in _PURE.split()},
    **dict.fromkeys(["arith.sitofp", "math.log2", "arith.fptosi"], _folded),
    "tt.extern_elementwise": _foreign,
    "tt.elementwise_inline_asm": _foreign,
    "tt.get_program_id": lambda _, operation, __: Integer(BLOCK_IDS[operation.integer("axis")]),
    "tt.get_num_programs": lambda builder, operation, _: Integer(builder.grid[operation.integer("axis")]),
    "tt.bitcast": _bitcast,
    "arith.bitcast": _bitcast,
    "arith.constant": _constant,
    "arith.addi": _binary(_plain(operator.add)),
    "arith.subi": _binary(_plain(operator.sub)),
    "arith.muli": _binary(_plain(operator.mul)),
    "arith.divsi": _binary(_dividing(machine.truncating_divide), operator.floordiv, is_signed=True),
    "arith.remsi": _binary(
        _dividing(machine.truncating_remainder), operator.mod, is_signed=True, may_overflow=False
    ),
    "arith.divui": _binary(_dividing(operator.floordiv), is_signed=False, may_overflow=False),
    "arith.remui": _binary(_dividing(operator.mod), is_signed=False, may_overflow=False),
    "arith.minsi": _binary(_plain(terms.minimum), is_signed=True, may_overflow=False),
    "arith.maxsi": _binary(_plain(terms.maximum), is_signed=True, may_overflow=False),
    "arith.minui": _binary(_plain(terms.minimum), is_signed=False, may_overflow=False),
    "arith.maxui": _binary(_plain(terms.maximum), is_signed=False, may_overflow=False),
    "arith.shli": _binary(_shifting(machine.shift_left), lambda x, y: x * terms.power_of_two(y)),
    "arith.shrsi": _binary(_shifting(machine.shift_right), is_signed=True, may_overflow=False),
    "arith.shrui": _binary(_shifting(machine.shift_right), is_signed=False, may_overflow=False),
    "arith.andi": _bitwise(operator.and_, terms.all_of),
    "arith.ori": _bitwise(operator.or_, any_of),
    "arith.xori": _bitwise(operator.xor, lambda x, y: select(y, terms.negation(x), x)),
    "arith.cmpi": _compare,
    "arith.extsi": _extend(is_signed=True),
    "arith.extui": _extend(is_signed=False),
    "arith.trunci": _truncate,
    "math.absi": _absolute,
}
