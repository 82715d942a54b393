"""Expressions read as polynomials over their atoms: division, and the strides of an index."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

from inbounds.indexing.expr import (
    ONE,
    ZERO,
    Atom,
    Expr,
    as_expr,
    atoms_of,
    factors_of,
    product_of,
    weighted_sum,
)

Monomial = tuple[Atom, ...]


def are_linear(exprs: Iterable[Expr]) -> bool:
    return not any(atom.is_nonlinear for atom in atoms_of(exprs))


def monomials(expr: Expr) -> list[tuple[Monomial, int]]:
    """Every term, the constant included."""
    terms = [(factors_of(atom), k) for atom, k in expr.terms]
    return [((), expr.constant), *terms] if expr.constant else terms


def cofactor(whole: Monomial, part: Monomial) -> Monomial | None:
    """`whole / part`, if it divides."""
    rest = list(whole)
    for factor in part:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def common_factors(terms: Iterable[Monomial]) -> Monomial:
    common: Monomial | None = None
    for term in terms:
        kept: Monomial = ()
        for factor in term if common is None else common:
            if cofactor(term, (*kept, factor)) is not None:
                kept += (factor,)
        common = kept
    return common or ()


def divide(expr: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """`(high, low)` with `expr == divisor * high + low`, where `high` takes the terms that divide."""
    lead, lead_coefficient = max(monomials(divisor), key=lambda term: _graded(term[0]))
    high = ZERO
    while True:
        parts = [
            (product_of(rest), k // lead_coefficient)
            for term, k in monomials(expr)
            if k % lead_coefficient == 0 and (rest := cofactor(term, lead)) is not None
        ]
        if not parts:
            return high, expr
        step = weighted_sum(parts)
        high, expr = high + step, expr - divisor * step


def coefficients(expr: Expr, is_known: Callable[[Atom], bool]) -> dict[Expr, Expr]:
    """Each product of unknown atoms in a sum, with the known expression that multiplies it."""
    found: dict[Expr, Expr] = {}
    for atom, k in expr.terms:
        factors = factors_of(atom)
        unknown = product_of([factor for factor in factors if not is_known(factor)])
        if unknown is not ONE:
            found[unknown] = found.get(unknown, ZERO) + product_of(list(filter(is_known, factors))) * k
    return found


def strides(expr: Expr, is_known: Callable[[Atom], bool]) -> list[Expr]:
    """Steps, up to sign, at which an index may split into digits: symbolic, finest first, then numbers."""
    steps = list(coefficients(expr, is_known).values())
    steps.sort(key=lambda step: (degree(step), content(step)))
    symbolic = [step for step in steps if step.terms]
    shared = [
        product_of(common_factors(term for step in symbolic[start:] for term, _ in monomials(step)))
        * math.gcd(*map(content, symbolic[start:]))
        for start in range(len(symbolic))
    ]
    contents = sorted(map(content, steps))
    numbers = [math.gcd(*contents[start:]) for start in reversed(range(len(contents)))]
    found = [step for pair in zip(symbolic, shared, strict=True) for step in pair if step.terms]
    return list(dict.fromkeys([*found, *[as_expr(number) for number in numbers if number > 1]]))


def degree(expr: Expr) -> int:
    return max([len(factors_of(atom)) for atom, _ in expr.terms], default=0)


def content(expr: Expr) -> int:
    return math.gcd(expr.constant, *[k for _, k in expr.terms])


def _graded(term: Monomial) -> tuple[object, ...]:
    """A monomial order, which makes `divide` end."""
    return len(term), *[factor.order for factor in reversed(term)]


def shifts(places: Sequence[Sequence[Expr]], shared: frozenset[str]) -> tuple[int, Expr, list[int]] | None:
    """An axis, a stride of `shared` names, and how many strides each place is past the first on it."""
    gaps = [[at - start for at, start in zip(each, places[0], strict=True)] for each in places]
    moved = [(axis, gap) for row in gaps for axis, gap in enumerate(row) if gap is not ZERO]
    if len({axis for axis, _ in moved}) != 1 or not moved[0][1].variables <= shared:
        return None
    axis, gap = moved[0]
    stride = gap // content(gap) * math.gcd(*[content(each) for _, each in moved])
    counts = [divide(row[axis], stride) for row in gaps]
    if any(count.terms or rest is not ZERO for count, rest in counts):
        return None
    return axis, stride, [count.constant for count, _ in counts]
