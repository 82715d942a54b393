"""Rules that combine the terms of a sum. Each is a use of `x = (x / n) * n + x mod n`."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from inbounds.indexing.expr import Atom, Expr, Quotient, Remainder, weighted_sum
from inbounds.indexing.rules import Rewriter
from inbounds.indexing.rules.division import keeping_sign

# A rule looks at one term, `k * atom`, of a sum whose coefficients it is given.
SumRule = Callable[[Rewriter, Expr, Mapping[Atom, int], Atom, int], Expr | None]


def join_digits(s: Rewriter, total: Expr, terms: Mapping[Atom, int], atom: Atom, n: int) -> Expr | None:
    """`(x / n) * n + x mod n = x`, and `((x / n) mod m) * n + x mod n = x mod (m*n)`."""
    k, x, neighbours = terms[atom], atom.operands[0], []
    weight = abs(k) * n
    for other, c in total.terms:
        if abs(c) == weight and _may_carry(other, x):
            neighbours.append(other)
    if not neighbours:
        return None
    carry = s.quotient(x, n)
    if _holds(terms, carry, k * n):
        return weighted_sum(((total, 1), (atom.expr, -k), (carry, -k * n), (x, k)))
    for upper in neighbours if carry.terms else ():
        if type(upper) is Remainder and (m := upper.radix) and _ends_in(upper.numerator, carry.terms[-1][0]):
            step = terms[upper] // k
            offset = 0 if step > 0 else n * (m - 1)
            joined = s.sum(weighted_sum(((upper.numerator, step), (atom.expr, 1)), offset))
            if all(other is not atom for other, _ in joined.terms):
                digits = s.remainder(keeping_sign(s, x, joined, m * n), m * n)
                parts = ((atom.expr, -k), (upper.expr, -k * step), (digits, k))
                return weighted_sum(((total, 1), *parts), -k * offset)
    return None


def subtract_remainder(
    s: Rewriter, total: Expr, terms: Mapping[Atom, int], atom: Atom, n: int
) -> Expr | None:
    """`x - x mod n = (x / n) * n`."""
    k = terms[atom]
    for x in _minuends(total, atom, -k):
        if _holds(terms, x, -k) and (left_over := s.remainder(x, n)).terms == atom.expr.terms:
            return weighted_sum(((total, 1), (x, k), (left_over, -k), (s.quotient(x, n), -k * n)))
    return None


def subtract_quotient(s: Rewriter, total: Expr, terms: Mapping[Atom, int], atom: Atom, n: int) -> Expr | None:
    """`x - (x / n) * n = x mod n`."""
    k = terms[atom]
    candidates = [(atom.operands[0], -k // n, n)] if type(atom) is Quotient and not k % n else []
    candidates += [
        (other.expr, c, -k // c)
        for other, c in total.terms
        if -k // c > 1 and not k % c and other.operands and atom.variables <= other.variables
    ]
    for x, c, m in candidates:
        if _holds(terms, x, c) and (carry := s.quotient(x, m)).terms == atom.expr.terms:
            return weighted_sum(((total, 1), (x, -c), (carry, c * m), (s.remainder(x, m), c)))
    return None


def exact_quotient(s: Rewriter, total: Expr, terms: Mapping[Atom, int], atom: Atom, n: int) -> Expr | None:
    """`(x / n) * n = x - r`, if the guards say that `x mod n` is `r`."""
    if not s.facts.congruences or terms[atom] % n:
        return None
    k, x = terms[atom], atom.operands[0]
    modulus, residue = s.facts.congruence(x)
    return None if modulus % n else weighted_sum(((total, 1), (atom.expr, -k), (x - residue % n, k // n)))


def _holds(terms: Mapping[Atom, int], part: Expr, multiple: int) -> bool:
    """Whether a sum has exactly this multiple of each of `part`'s terms."""
    for atom, k in part.terms:
        if terms.get(atom) != k * multiple:
            return False
    return bool(part.terms)


def _may_carry(atom: Atom, x: Expr) -> bool:
    """Whether the lowest digit of `atom` could be a quotient of `x`. Working that quotient out is dearer."""
    if type(atom) is Remainder:
        for inner, k in atom.numerator.terms:
            if k in (1, -1) and _may_carry(inner, x):
                return True
    return type(atom) is Quotient and atom.variables <= x.variables


def _ends_in(x: Expr, carry: Atom) -> bool:
    """Whether the lowest digit of `x` is `carry`, or a remainder of something that ends in it."""
    for atom, k in x.terms:
        if k in (1, -1) and (atom is carry or (type(atom) is Remainder and _ends_in(atom.numerator, carry))):
            return True
    return False


def _minuends(total: Expr, remainder: Atom, coefficient: int) -> list[Expr]:
    """What `remainder` may be the low part of: its own numerator, or a wider remainder of that."""
    x = remainder.operands[0]
    wider = [a.expr for a, c in total.terms if c == coefficient and type(a) is Remainder and a.numerator is x]
    return [x, *wider]


# In the order in which they are tried. All but `join_digits` need a negative term or a known congruence.
SUM_RULES: Mapping[type[Atom], tuple[SumRule, ...]] = {
    Quotient: (subtract_quotient, exact_quotient),
    Remainder: (join_digits, subtract_remainder, subtract_quotient),
}
PLAIN_SUM_RULES: Mapping[type[Atom], tuple[SumRule, ...]] = {Quotient: (), Remainder: (join_digits,)}
