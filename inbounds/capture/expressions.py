"""torch's symbolic sizes, which are sympy expressions, as terms."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any

import sympy

from inbounds.analysis.proofs.model import terms
from inbounds.analysis.proofs.model.terms import ONE, Op, Term, constant, select

_BITS = 63  # of the greatest integer that a wrapper computes from sizes
# Floats that are multiples of a power of two this coarse add and multiply without rounding, at any real size.
_FINEST_FRACTION = 1024


class _Stepwise(sympy.Function):  # type: ignore[misc]
    is_integer = is_nonnegative = True

    @classmethod
    def eval(cls, value: Any) -> Any:
        """sympy's hook, for when a guard has made the operand a number."""
        if value.is_Integer:
            return sympy.Integer(_INTEGER_OPERATIONS[cls.__name__](constant(int(value))).value)
        return None


class NextPowerOfTwo(_Stepwise):
    pass


class BitLength(_Stepwise):
    pass


class Untranslatable(Exception):
    """An expression that is no term, such as a square root."""


def _steps(value: Term, results: list[tuple[int, int]]) -> Term:
    """The result beside the first limit that `value` does not pass."""
    chain = constant(results[-1][1])
    for limit, result in reversed(results[:-1]):
        chain = select(value <= limit, result, chain)
    return chain


@lru_cache(maxsize=1024)
def next_power_of_two(value: Term) -> Term:
    """As Triton's, which gives 0 for 0."""
    return _steps(value, [(0, 0), *[(1 << bits, 1 << bits) for bits in range(_BITS)]])


def _bit_length(value: Term) -> Term:
    return _steps(value, [((1 << bits) - 1, bits) for bits in range(_BITS)])


def _rounded(term: Term) -> Term | None:
    """The `n` of `next_power_of_two(n)`."""
    if term.op is Op.SELECT and term.operands[1] is terms.ZERO and term.operands[0].op is Op.LESS_EQUAL:
        value = term.operands[0].operands[0]
        return value if next_power_of_two(value) is term else None
    return None


def at_most(left: Term, right: Term) -> Term:
    """`left <= right`. A next power of two is compared with a number through its operand."""
    if _rounded(right) is left:
        return terms.TRUE
    if (value := _rounded(left)) is not None and right.value is not None:
        return value <= (1 << right.value.bit_length() >> 1) if right.value >= 0 else terms.FALSE
    if _rounded(right) is not None and left.value is not None:
        return terms.negation(at_most(right, left - 1))
    return left <= right


def same(left: Term, right: Term) -> Term:
    if _rounded(left) is not None and right.value is not None:
        return terms.all_of(at_most(left, right), at_most(right, left))
    return terms.equal(left, right)


def is_stepwise(term: Term) -> bool:
    """Whether it takes few values, because only its conditions mention sizes."""
    conditions = {part for part in terms.walk(term) if part.is_condition}
    return not any(part.op is Op.VARIABLE for part in terms.walk(term, skip=conditions))


def _folding(function: Callable[[Term, Term], Term]) -> Callable[..., Term]:
    return lambda *operands: reduce(function, operands)


def _power(base: Term, exponent: Term) -> Term:
    if exponent.value is not None and exponent.value >= 0:
        return reduce(operator.mul, [base] * exponent.value, ONE)
    if base.value == 2:
        return terms.power_of_two(exponent)
    raise Untranslatable


# By the name of the sympy class, since torch moves its own between releases.
_INTEGER_OPERATIONS: Mapping[str, Callable[..., Term]] = {
    "Add": _folding(operator.add),
    "Mul": _folding(operator.mul),
    "Min": _folding(terms.minimum),
    "Max": _folding(terms.maximum),
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "CeilDiv": lambda x, y: -(-x // y),
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Pow": _power,
    "PowByNatural": _power,
    "Abs": lambda x: terms.maximum(x, -x),
    "Identity": lambda x: x,
    "BitwiseFn_bitwise_and": operator.and_,
    "BitwiseFn_bitwise_or": operator.or_,
    "BitwiseFn_bitwise_xor": operator.xor,
    "And": terms.all_of,
    "Or": terms.any_of,
    "Not": terms.negation,
    "ITE": select,
    "NextPowerOfTwo": next_power_of_two,
    "BitLength": _bit_length,
}
_RELATIONS: Mapping[str, Callable[[Term, Term], Term]] = {
    "==": same,
    "!=": lambda x, y: terms.negation(same(x, y)),
    "<=": at_most,
    ">=": lambda x, y: at_most(y, x),
    "<": lambda x, y: terms.negation(at_most(y, x)),
    ">": lambda x, y: terms.negation(at_most(x, y)),
}
_ROUNDINGS: Mapping[str, Callable[[Term, Term], Term]] = {
    "FloorToInt": operator.floordiv,
    "CeilToInt": terms.ceil_divide,
    "TruncToInt": lambda x, y: select(x >= 0, x // y, -(-x // y)),
}


@lru_cache(maxsize=1 << 14)
def to_term(expression: Any) -> Term:
    name, operands = type(expression).__name__, expression.args
    if expression.is_Integer:
        return constant(int(expression))
    if expression in (sympy.true, sympy.false):
        return terms.as_condition(bool(expression))
    if expression.is_Symbol and expression.is_integer:
        return terms.variable(expression.name)
    if expression.is_Relational:
        (x, x_divisor), (y, y_divisor) = map(_fraction, operands)
        return _RELATIONS[expression.rel_op](x * y_divisor, y * x_divisor)
    if name == "Piecewise":
        *cases, (last, _) = [(to_term(value), to_term(condition)) for value, condition in operands]
        return reduce(lambda rest, case: select(case[1], case[0], rest), reversed(cases), last)
    if name == "RoundToInt" and (fraction := _fraction(operands[0]))[1] is ONE:
        return fraction[0]
    if name in _ROUNDINGS and type(operands[0]).__name__ == "OpaqueUnaryFn_log2":
        value, divisor = _fraction(operands[0].args[0])
        if divisor is ONE:
            return _bit_length(value - 1) if name == "CeilToInt" else _bit_length(value) - 1
    elif name in _ROUNDINGS:
        return _ROUNDINGS[name](*_fraction(operands[0]))
    if name in _INTEGER_OPERATIONS and not (name == "Pow" and not expression.is_integer):
        return _INTEGER_OPERATIONS[name](*map(to_term, operands))
    raise Untranslatable(str(expression))


def _fraction(expression: Any) -> tuple[Term, Term]:
    """A numerator and a positive denominator."""
    name, operands = type(expression).__name__, expression.args
    if expression.is_Float or expression.is_Rational:
        number = Fraction(float(expression)) if expression.is_Float else Fraction(expression.p, expression.q)
        if number.denominator > _FINEST_FRACTION:
            raise Untranslatable(str(expression))
        return constant(number.numerator), constant(number.denominator)
    if name == "ToFloat":
        return to_term(operands[0]), ONE
    if name in ("IntTrueDiv", "FloatTrueDiv"):
        (x, x_divisor), (y, y_divisor) = map(_fraction, operands)
        sign = ONE if operands[1].is_nonnegative else select(y >= 0, 1, -1)
        return x * y_divisor * sign, y * x_divisor * sign
    if name == "Mul" and not expression.is_integer:
        numerators, divisors = zip(*map(_fraction, operands), strict=True)
        if sum(divisor is not ONE and divisor.value is None for divisor in divisors):
            raise Untranslatable(str(expression))  # the quotient was rounded before it was multiplied
        return reduce(operator.mul, numerators), reduce(operator.mul, divisors)
    return to_term(expression), ONE


@lru_cache(maxsize=1 << 12)
def canonical(term: Term) -> Any:
    """A polynomial that is equal for equal products of extents, if no extent is 0."""
    parts: dict[Term, Any] = {}
    for part in terms.walk(term):
        operands = [parts[operand] for operand in part.operands]
        if part.value is not None:
            parts[part] = sympy.Integer(part.value)
        elif part.op is Op.MAX and ONE in part.operands:
            parts[part] = operands[0] * operands[1]
        elif part.op in (Op.ADD, Op.SUBTRACT, Op.MULTIPLY):
            parts[part] = terms.MEANINGS[part.op](*operands)
        else:
            parts[part] = (
                sympy.Function(part.op.name)(*operands) if operands else sympy.Symbol(str(part.label))
            )
    return sympy.expand(parts[term])
