"""Expressions as polynomials in their atoms. sympy's rings do the algebra where a divisor is a sum."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from inbounds.indexing.expr import ZERO, Atom, Expr, factors_of, product_of, weighted_sum

# Factoring is exponential in the worst case. A larger polynomial is left whole.
_MOST_FACTORED_TERMS, _MOST_FACTORED_DEGREE = 32, 8


def is_monomial(expr: Expr) -> bool:
    return len(expr.terms) + bool(expr.constant) == 1


def divide(numerator: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """`(q, r)` with `numerator = q * divisor + r`, where `q` takes as many terms as it can."""
    if not is_monomial(divisor):
        atoms, (dividend, by) = _to_ring(numerator, divisor)
        quotient = _from_ring(dividend.div(by)[0], atoms)
    else:
        ((needed, scale),) = _monomials(divisor)
        quotient = weighted_sum(
            (product_of(list((powers - needed).elements())), k // scale)
            for powers, k in _monomials(numerator)
            if needed <= powers and not k % scale
        )
    return quotient, numerator if quotient is ZERO else numerator - quotient * divisor


def factor(expr: Expr) -> tuple[int, list[Expr]]:
    """An integer and irreducible polynomials, repeated as needed, whose product is `expr`."""
    monomials = _monomials(expr)
    if len(monomials) == 1:
        return monomials[0][1], [atom.expr for atom in monomials[0][0].elements()]
    if len(monomials) > _MOST_FACTORED_TERMS or any(m.total() > _MOST_FACTORED_DEGREE for m, _ in monomials):
        return 1, [expr]
    atoms, (polynomial,) = _to_ring(expr)
    content, powers = polynomial.factor_list()
    return int(content), [_from_ring(base, atoms) for base, count in powers for _ in range(count)]


def _monomials(expr: Expr) -> list[tuple[Counter[Atom], int]]:
    terms = [(Counter(factors_of(atom)), k) for atom, k in expr.terms]
    return [*terms, (Counter(), expr.constant)] if expr.constant else terms


def _to_ring(*exprs: Expr) -> tuple[list[Atom], list[Any]]:
    from sympy import ZZ, ring

    atoms = sorted({f for e in exprs for atom, _ in e.terms for f in factors_of(atom)}, key=lambda a: a.order)
    polynomials = ring([f"x{k}" for k in range(len(atoms))], ZZ, "grlex")[0]
    tables = [{tuple(powers[atom] for atom in atoms): k for powers, k in _monomials(expr)} for expr in exprs]
    return atoms, [polynomials.from_dict(table) for table in tables]


def _from_ring(polynomial: Any, atoms: Sequence[Atom]) -> Expr:
    return weighted_sum(
        (product_of([atom for atom, count in zip(atoms, powers, strict=True) for _ in range(count)]), int(k))
        for powers, k in polynomial.terms()
    )
