"""Sums with constant coefficients: enough algebra to find a loop's step, and to count in elements."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from weakref import WeakKeyDictionary

from inbounds.analysis.proofs.model.terms import ONE, ZERO, Op, Term, walk

Sum = dict[Term, int]  # each atom's coefficient. The constant is that of `ONE`.

_LINEAR = frozenset({Op.ADD, Op.SUBTRACT})


def as_sum(term: Term, modulus: int = 0) -> Sum:
    """With a `modulus`, a sum that is congruent to the term, without the wraps that make no difference."""
    order, seen, stack = [], set(), [(term, False)]
    while stack:
        part, is_ready = stack.pop()
        if is_ready:
            order.append(part)
        elif part not in seen:
            seen.add(part)
            stack += [(part, True), *[(inner, False) for inner, _ in _summands(part, modulus)]]
    weights: defaultdict[Term, int] = defaultdict(int, {term: 1})
    for part in reversed(order):
        if summands := _summands(part, modulus):
            weight = weights.pop(part)
            for inner, factor in summands:
                weights[inner] += weight * factor
    total = sum(weights.pop(part) * part.label for part in list(weights) if part.op is Op.CONSTANT)
    found = {part: weights[part] for part in order if part in weights} | {ONE: total}
    return {atom: weight for atom, weight in found.items() if (weight % modulus if modulus else weight)}


def _summands(term: Term, modulus: int) -> list[tuple[Term, int]]:
    op, operands = term.op, term.operands
    if op in _LINEAR:
        return list(zip(operands, (1, -1 if op is Op.SUBTRACT else 1), strict=False))
    if op is Op.MULTIPLY:
        return [(x, y.label) for x, y in (operands, operands[::-1]) if y.op is Op.CONSTANT]
    if op is Op.WRAP and modulus and (operands[2].label - operands[1].label + 1) % modulus == 0:
        return [(operands[0], 1)]
    return []


def as_term(weights: Mapping[Term, int]) -> Term:
    total = ZERO
    for atom, weight in weights.items():
        total = total + atom * weight if weight > 0 else total - atom * -weight
    return total


def slack(condition: Term) -> Term | None:
    """A term that is at least 0 exactly where an inequality holds."""
    is_negated = condition.op is Op.NOT
    inner = condition.operands[0] if is_negated else condition
    if inner.op not in (Op.LESS, Op.LESS_EQUAL):
        return None
    room = inner.operands[1] - inner.operands[0] - int(inner.op is Op.LESS)
    return -room - 1 if is_negated else room


def known_factor(term: Term) -> int:
    """A number that divides every value of the term. That of the constant 0 is 0."""
    if term not in _FACTORS:
        for part in walk(term, skip=_FACTORS):
            rule = _FACTOR_RULES.get(part.op)
            _FACTORS[part] = rule(part, *[_FACTORS[each] for each in part.operands]) if rule else 1
    return _FACTORS[term]


_FACTORS: WeakKeyDictionary[Term, int] = WeakKeyDictionary()
_FACTOR_RULES: Mapping[Op, Callable[..., int]] = {
    Op.CONSTANT: lambda term: abs(term.label),
    Op.MULTIPLY: lambda _, x, y: x * y,
    Op.SELECT: lambda _, __, x, y: math.gcd(x, y),
    Op.WRAP: lambda term, x, *_: math.gcd(x, term.operands[2].label - term.operands[1].label + 1),
    **dict.fromkeys((*_LINEAR, Op.MIN, Op.MAX, Op.MODULO), lambda _, *inner: math.gcd(*inner)),
}


def quotient(term: Term, divisor: int) -> Term:
    """`term / divisor`, without a division wherever the divisor is seen to be a factor."""
    if divisor == 1:
        return term
    if term.op is Op.MULTIPLY and term.operands[1].value == divisor:
        return term.operands[0]
    if known_factor(term) % divisor:
        return term // divisor
    total = ZERO
    for atom, weight in as_sum(term).items():
        common = math.gcd(weight, divisor)
        if known_factor(atom) % (rest := divisor // common):
            return term // divisor
        total += atom // rest * (weight // common)
    return total
