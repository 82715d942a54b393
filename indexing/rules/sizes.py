"""Rules for dividing by an expression, typically a polynomial in sizes. The divisor is proved positive.

A divisor of one term needs only its factors. For a sum, sympy divides and factors the polynomials.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import combinations
from math import gcd, prod

from inbounds.indexing import polynomials
from inbounds.indexing.expr import (
    ONE,
    Atom,
    Division,
    Expr,
    Quotient,
    Remainder,
    as_expr,
    factors_of,
    product_of,
)
from inbounds.indexing.rules import Rewriter

SizeRule = Callable[[Rewriter, Expr, Expr, bool], Expr | None]
SizeSumRule = Callable[[Rewriter, Expr, Division, Expr], Expr | None]

_MOST_FACTORS = 6  # every subset of a divisor's factors is tried


def bounded_by_divisor(s: Rewriter, x: Expr, d: Expr, wraps: bool) -> Expr | None:
    """`x / d = q` and `x mod d = x - q*d`, if `q*d <= x < (q + 1) * d`, for `q` of 0, 1 or -1."""
    for q in (0, 1, -1):
        if _is_digit(s, x - d * q, d):
            return x - d * q if wraps else as_expr(q)
    return None


def pull_size_multiples(s: Rewriter, x: Expr, d: Expr, wraps: bool) -> Expr | None:
    """`(a*d + b) / d = a + b / d` and `(a*d + b) mod d = b mod d`, for a divisor of one term."""
    return _pulled(s, x, d, wraps) if polynomials.is_monomial(d) else None


def sympy_cancel(s: Rewriter, x: Expr, d: Expr, wraps: bool) -> Expr | None:
    """`(a*d + b) / d = a + b / d` and `(a*d + b) mod d = b mod d`, by polynomial division."""
    return None if polynomials.is_monomial(d) else _pulled(s, x, d, wraps)


def drop_low_size_digits(s: Rewriter, x: Expr, d: Expr, wraps: bool) -> Expr | None:
    """`(a*g + b) / (g*m) = a / m`, and likewise `mod`, if `0 <= b < g`, for a divisor of one term."""
    return _split(s, x, d, wraps) if polynomials.is_monomial(d) else None


def sympy_factor(s: Rewriter, x: Expr, d: Expr, wraps: bool) -> Expr | None:
    """`(a*g + b) / (g*m) = a / m`, and likewise `mod`, if `0 <= b < g`, by factoring the divisor."""
    return None if polynomials.is_monomial(d) else _split(s, x, d, wraps)


def open_size_division(s: Rewriter, x: Expr, d: Expr, wraps: bool) -> Expr | None:
    """`(y / m + b) / d = (y + b*m) / (m*d)`; `(y mod (m*d)) / d = (y / d) mod m`;
    `y mod (m*d) mod d = y mod d`."""
    for atom, k in reversed(x.terms):
        if not isinstance(atom, Division) or not (d.terms or atom.divisor.terms):
            continue
        y, m = atom.operands
        rest = x - atom.expr * k
        if not s.is_nonnegative(m - 1):
            continue
        if isinstance(atom, Quotient):
            if k == 1 and not wraps:
                return s.divide(s.sum(y + rest * m), m * d, False)
            continue
        count, left_over = polynomials.divide(m * k, d)
        if left_over.as_int == 0 and wraps:
            return s.divide(s.sum(y * k + rest), d, True)
        if left_over.as_int == 0 and atom.expr is x:
            return s.divide(s.sum(s.divide(y, d, False)), count, True)
    return None


def join_size_digits(s: Rewriter, total: Expr, atom: Division, weight: Expr) -> Expr | None:
    """`(x / d) * d + x mod d = x`, and `((x / d) mod m) * d + x mod d = x mod (m*d)`."""
    if not isinstance(atom, Remainder):
        return None
    x, d = atom.operands
    carry = s.divide(x, d, False)
    if _holds(total, carry * d * weight):
        return total + (x - carry * d - atom.expr) * weight
    for upper, _ in weighted_divisions(total):
        y, m = upper.operands
        if not isinstance(upper, Remainder) or not (d.terms or m.terms) or not _holds(y, carry):
            continue
        if _holds(total, upper.expr * d * weight) and s.is_nonnegative(m - 1) and s.is_nonnegative(d - 1):
            joined = s.divide(s.sum((y - carry) * d + x), m * d, True)
            return total + (joined - upper.expr * d - atom.expr) * weight
    return None


def subtract_size_quotient(s: Rewriter, total: Expr, atom: Division, weight: Expr) -> Expr | None:
    """`x - (x / d) * d = x mod d`."""
    if not isinstance(atom, Quotient) or not atom.divisor.terms:
        return None
    x, d = atom.operands
    multiple, left_over = polynomials.divide(-weight, d)
    if left_over.as_int != 0 or not _holds(total, x * multiple):
        return None
    return total + (s.divide(x, d, True) - x + atom.expr * d) * multiple


def weighted_divisions(total: Expr) -> Iterator[tuple[Division, Expr]]:
    """Each division that is a factor of some terms, and what it is multiplied by there."""
    weights: dict[Division, Expr] = {}
    for term, k in total.terms:
        factors = factors_of(term)
        for factor in factors:
            if isinstance(factor, Division) and factors.count(factor) == 1:
                weight = product_of([other for other in factors if other is not factor]) * k
                weights[factor] = weight + weights.get(factor, 0)
    return iter(weights.items())


def _is_digit(s: Rewriter, x: Expr, d: Expr) -> bool:
    return s.is_nonnegative(x) and s.is_nonnegative(d - 1 - x)


def _holds(total: Expr, part: Expr) -> bool:
    terms: dict[Atom, int] = dict(total.terms)
    return bool(part.terms) and all(terms.get(atom) == k for atom, k in part.terms)


def _pulled(s: Rewriter, x: Expr, d: Expr, wraps: bool) -> Expr | None:
    a, b = polynomials.divide(x, d)
    if len(b.terms) >= len(x.terms):
        return None
    return s.divide(b, d, True) if wraps else a + s.divide(b, d, False)


def _split(s: Rewriter, x: Expr, d: Expr, wraps: bool) -> Expr | None:
    content, factors = polynomials.factor(d)
    if len(factors) > _MOST_FACTORS:
        return None
    numbers = sorted({1, *[gcd(content, k) for _, k in x.terms]}, reverse=True)
    subsets = [subset for count in range(len(factors), -1, -1) for subset in combinations(factors, count)]
    for g in dict.fromkeys(prod(subset, start=as_expr(number)) for subset in subsets for number in numbers):
        if g is ONE or g is d:
            continue
        a, b = polynomials.divide(x, g)
        if a.terms and _is_digit(s, b, g):
            high = s.divide(s.sum(a), polynomials.divide(d, g)[0], wraps)
            return high * g + b if wraps else high
    return None


SIZE_RULES: tuple[SizeRule, ...] = (
    pull_size_multiples,
    sympy_cancel,
    bounded_by_divisor,
    drop_low_size_digits,
    sympy_factor,
    open_size_division,
)
SIZE_SUM_RULES: tuple[SizeSumRule, ...] = (join_size_digits, subtract_size_quotient)
