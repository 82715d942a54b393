"""The value of a contract's expression, as a term."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce

from inbounds.analysis.proofs.frontends.contract.syntax import Expression
from inbounds.analysis.proofs.frontends.ranges import Ranges
from inbounds.analysis.proofs.model import terms
from inbounds.analysis.proofs.model.terms import MAX_EXPONENT, Term, any_of, as_number, equal, negation
from inbounds.indexing.errors import LimitError, ParseError

MAX_BITS = 256  # of a constant
MAX_DEGREE = 8  # of a power of something that is no constant

_OPERATORS: Mapping[str, Callable[..., Term]] = {
    "+": lambda x, y: x + y,
    "-": lambda x, y: x - y,
    "*": lambda x, y: x * y,
    "&": lambda x, y: x & y,
    "|": lambda x, y: x | y,
    "^": lambda x, y: x ^ y,
    "<": lambda x, y: x < y,
    "<=": lambda x, y: x <= y,
    ">": lambda x, y: x > y,
    ">=": lambda x, y: x >= y,
    "==": equal,
    "!=": lambda x, y: negation(equal(x, y)),
    "&&": terms.all_of,
    "||": any_of,
    "if": terms.select,
    "unary -": lambda x: -x,
    "unary +": as_number,
    "unary ~": lambda x: -1 - x,
    "unary !": negation,
}
_ARITIES = {"cdiv": (2, 2), "min": (2, None), "max": (2, None), "pow2": (1, 1)}


class Evaluator:
    """`lookup` gives the value of a name. `conditions` collects what the expressions take for granted."""

    def __init__(self, ranges: Ranges, lookup: Callable[[Expression], Term]) -> None:
        self._ranges, self._lookup = ranges, lookup
        self.conditions: dict[Term, str] = {}

    def number(self, expression: Expression) -> Term:
        return as_number(self.value(expression))

    def value(self, expression: Expression) -> Term:
        term = self._computed(expression)
        if term.value is not None and term.value.bit_length() > MAX_BITS:
            raise LimitError(f"a number may have at most {MAX_BITS} bits", expression.span)
        return term

    def _computed(self, expression: Expression) -> Term:
        operator, operands = expression.operator, expression.operands
        if operator == "number":
            return terms.constant(int(expression.label))
        if operator == "name":
            return self._lookup(expression)
        if operator == "tuple":
            raise ParseError("expected one value here", expression.span)
        if operator == "call":
            return self._call(expression)
        if operator in _OPERATORS:
            return _OPERATORS[operator](*map(self.value, operands))
        left = self.number(operands[0])
        if operator == "in":
            return any_of(*[equal(left, self.number(each)) for each in operands[1].operands])
        if operator in ("/", "%"):
            divide = self._ranges.quotient if operator == "/" else self._ranges.remainder
            return divide(left, self._divisor(operands[1]))
        if operator == "**":
            return self._power(left, operands[1])
        factor = self._power(terms.constant(2), operands[1])
        return left * factor if operator == "<<" else left // factor

    def _call(self, call: Expression) -> Term:
        if call.label not in _ARITIES:
            raise ParseError(f"there is no function {call.label}; there are {', '.join(_ARITIES)}", call.span)
        fewest, most = _ARITIES[str(call.label)]
        if not fewest <= len(call.operands) <= (most or len(call.operands)):
            count = f"{fewest}{'' if most else ' or more'} argument{'s' * (fewest > 1)}"
            raise ParseError(f"{call.label} takes {count}", call.span)
        first = self.number(call.operands[0])
        if call.label == "pow2":
            high = self._ranges.of(first)[1]
            return any_of(*[equal(first, 1 << k) for k in range(MAX_EXPONENT) if 1 << k <= high])
        if call.label == "cdiv":
            divisor = self._divisor(call.operands[1])
            return (
                terms.ceil_divide(first, divisor)
                if self._ranges.is_natural(divisor)
                else -(-first // divisor)
            )
        extreme = terms.minimum if call.label == "min" else terms.maximum
        return reduce(extreme, map(self.number, call.operands[1:]), first)

    def _divisor(self, expression: Expression) -> Term:
        divisor = self.number(expression)
        if divisor is terms.ZERO:
            raise ParseError("this divides by zero", expression.span)
        return divisor

    def _power(self, base: Term, expression: Expression) -> Term:
        exponent = self.number(expression)
        if exponent.value is None and base.value == 2:
            low, high = self._ranges.of(exponent)
            if low < 0 or high > MAX_EXPONENT:
                self.conditions[terms.within(exponent, 0, MAX_EXPONENT)] = (
                    f"0 <= {exponent} <= {MAX_EXPONENT}"
                )
            return terms.power_of_two(exponent)
        most = MAX_DEGREE if base.value is None else MAX_BITS
        if exponent.value is None or not 0 <= exponent.value <= most:
            raise ParseError(f"this exponent must be a constant from 0 to {most}", expression.span)
        return reduce(lambda product, _: product * base, range(exponent.value), terms.ONE)
