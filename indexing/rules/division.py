"""Rules for `x / n` and `x mod n`, where `n` is a constant above 1.

Together they cut a mixed-radix sum at `n` in one canonical way: digits above the cut leave the division
(`pull_multiples`), digits below it drop out (`drop_low_digits`), and a quotient at the bottom or a
remainder at the top of what is left is opened. So `(x / a) / b` and `x / (a * b)` come out as the same
atom, whatever `x` is made of, and that is what lets `join_digits` put separately simplified digits together
again.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import accumulate
from math import gcd

from inbounds.indexing.bounds import is_finite
from inbounds.indexing.expr import (
    Atom,
    Division,
    Expr,
    Quotient,
    Remainder,
    Terms,
    as_expr,
    from_terms,
    plus_multiple,
)
from inbounds.indexing.facts import major_first
from inbounds.indexing.rules import Rewriter, sizes

# Most rules restate `x = n * q + r` and so serve both operations: `wraps` is true for the remainder.
DivisionRule = Callable[[Rewriter, Expr, int, bool], Expr | None]


def constant_quotient(s: Rewriter, x: Expr, n: int, wraps: bool) -> Expr | None:
    """`x / n = q` and `x mod n = x - q*n`, if `x` stays between `q*n` and `q*n + n - 1`."""
    low, high = s.bounds(x)
    if low // n != high // n:
        return None
    return x - low // n * n if wraps else as_expr(low // n)


def known_residue(s: Rewriter, x: Expr, n: int, wraps: bool) -> Expr | None:
    """`x mod n = r`, if the guards put `x` in one residue class."""
    if not s.facts.congruences:
        return None
    modulus, residue = s.facts.congruence(x)
    return None if modulus % n else as_expr(residue % n)


def pull_multiples(s: Rewriter, x: Expr, n: int, wraps: bool) -> Expr | None:
    """`(a*n + b) / n = a + b / n` and `(a*n + b) mod n = b mod n`."""
    for _, k in x.terms:
        if not k % n:
            break
    else:
        if 0 <= x.constant < n:
            return None
    multiples, others = split(x, n)
    rest = keeping_sign(s, x, from_terms(x.constant % n, others), n)
    if rest is x:
        return None
    if wraps:
        return s.remainder(rest, n)
    return plus_multiple((x.constant - rest.constant) // n, multiples, s.quotient(rest, n), 1)


def drop_low_digits(s: Rewriter, x: Expr, n: int, wraps: bool) -> Expr | None:
    """`(a*g + b) / (g*m) = a / m` and `(a*g + b) mod (g*m) = (a mod m) * g + b`, if `0 <= b < g`."""
    for g in common_factors(x, n) if s.facts.sums else digit_weights(x, n):
        high_digits, low_digits = split(x, g)
        low, high = s.facts.sum_bounds(x.constant, low_digits)
        if low // g == high // g:
            a = from_terms(low // g, high_digits)
            if not wraps:
                return s.quotient(a, n // g)
            return plus_multiple(x.constant - low // g * g, low_digits, s.remainder(a, n // g), g)
    return None


def drop_low_residue(s: Rewriter, x: Expr, n: int, wraps: bool) -> Expr | None:
    """The last rule, for a lowest digit `b` that is in `a` too, so that its coefficient is `j*g + 1`."""
    for atom, k in x.terms:
        if k in (1, -1) or gcd(n, k * k - 1) == 1:  # `g` is to divide both
            continue
        low, high = s.facts.atom_bounds(atom)
        g = high - low + 1
        if not 1 < g <= n or n % g or k % g not in (1, g - 1):
            continue
        digit = atom.expr - low if k % g == 1 else high - atom.expr
        rest = x - digit
        if all(c % g == 0 for _, c in rest.terms) and rest.constant % g == 0:
            return s.remainder(rest // g, n // g) * g + digit if wraps else s.quotient(rest // g, n // g)
    return None


def negate_numerator(s: Rewriter, x: Expr, n: int, wraps: bool) -> Expr | None:
    """`(-x) / n = -((x + n - 1) / n)` and `(-x) mod n = n - 1 - (x + n - 1) mod n`."""
    for _, k in x.terms:
        if k < 0:
            break
    else:
        return None
    atom, k = major_first(x.terms)[0]
    low, high = s.bounds(x - atom.expr * k)
    if k > 0 or (high - low >= -k and any(c > 0 for _, c in x.terms)):
        return None
    mirrored = keeping_sign(s, x, n - 1 - x, n)
    return n - 1 - s.remainder(mirrored, n) if wraps else (mirrored + x) // n - s.quotient(mirrored, n)


def small_residues(s: Rewriter, x: Expr, n: int, wraps: bool) -> Expr | None:
    """`(a*k) mod n = a * (k mod n)`, and the quotient is linear too, if that sum never wraps."""
    spread, residues = 0, []
    for atom, k in x.terms:
        low, high = s.facts.atom_bounds(atom)
        if high - low >= n:
            return None
        residue = k % n if 2 * (k % n) <= n else k % n - n
        if len(x.terms) == 1 and high - low == 1:  # any function of two values is linear
            residue = (x.constant + k * high) % n - (x.constant + k * low) % n
        spread += abs(residue) * (high - low)
        if spread >= n or not residue:
            return None
        residues.append((atom, residue))
    reduced = from_terms(x.constant, tuple(residues))
    left_over = constant_quotient(s, reduced, n, True)
    return left_over if wraps or left_over is None else (x - left_over) // n


def drop_inner_remainder(s: Rewriter, x: Expr, n: int, wraps: bool) -> Expr | None:
    """`((y mod m) * k + b) mod n = (y*k + b) mod n`, if `n` divides `k*m`."""
    for atom, k in x.terms:
        if type(atom) is Remainder and atom.radix and not k * atom.radix % n:
            return s.remainder(_unwrapped(s, x, atom, k, 0), n)
    return None


def lift_remainder(s: Rewriter, x: Expr, n: int, wraps: bool) -> Expr | None:
    """`((y mod m) * k + b) / n = ((y*k + b) / n) mod (k*m / n)`, if `n` divides `k*m` and `0 <= b < k`."""
    for atom, k in x.terms:
        if type(atom) is Remainder and atom.radix and not k * atom.radix % n:
            low, high = s.bounds(x)
            count = abs(k) * atom.radix // n
            if high // n - low // n == count - 1:  # with fewer values, the remainder would lose a bound
                first = int(low) // n
                return s.remainder(s.quotient(_unwrapped(s, x, atom, k, -first * n), n), count) + first
    return None


def merge_quotients(s: Rewriter, x: Expr, n: int, wraps: bool) -> Expr | None:
    """`(y / m + b) / n = (y + b*m) / (m*n)`, also where the inner quotient stands under a remainder."""
    opened = as_quotient(s, x)
    return s.quotient(opened[0], opened[1] * n) if opened else None


def open_size_division(s: Rewriter, x: Expr, n: int, wraps: bool) -> Expr | None:
    """The last three rules, where the inner division is by an expression."""
    for atom, _ in x.terms:
        if atom.is_nonlinear and isinstance(atom, Division):
            return sizes.open_size_division(s, x, as_expr(n), wraps)
    return None


def as_quotient(s: Rewriter, x: Expr) -> tuple[Expr, int] | None:
    """`(y, m)` with `x = y / m`, if the lowest digit of `x` comes from a quotient."""
    for atom, k in reversed(x.terms):
        if k in (1, -1) and (opened := _atom_as_quotient(s, atom)):
            y, m = opened
            if atom.expr is x:
                return opened
            others = tuple([(other, c * m) for other, c in x.terms if other is not atom])
            return s.sum(plus_multiple(x.constant * m + (0 if k > 0 else m - 1), others, y, k)), m
    return None


def keeping_sign(s: Rewriter, old: Expr, new: Expr, n: int) -> Expr:
    """`new` plus a multiple of `n`, nonnegative if `old` is: then C needs no floor correction."""
    low = s.bounds(new).low
    return new - low // n * n if low < 0 <= s.bounds(old).low and is_finite(low) else new


def common_factors(x: Expr, n: int) -> list[int]:
    """Divisors of `n` at which `x` might split into high and low digits, largest first."""
    running = accumulate(sorted([abs(k) for _, k in x.terms], reverse=True), gcd)
    found = {gcd(n, k) for k in (*running, *[k for _, k in x.terms])}
    return sorted(found - {1}, reverse=True)


def digit_weights(x: Expr, n: int) -> list[int]:
    """The `common_factors` that exceed every coefficient they do not divide.

    Only a guard on a sum can keep a larger term below the cut.
    """
    found, g, weights = [], 0, []
    for _, k in x.terms:
        weights.append(abs(k))
    weights.sort(reverse=True)
    for k in weights:
        if k < g:
            found.append(g)
        if (g := gcd(g or n, k)) == 1:
            return found
    return [*found, g]


def split(x: Expr, g: int) -> tuple[Terms, Terms]:
    """The terms that `g` divides, divided by it, and the other terms."""
    multiples, others = [], []
    for term in x.terms:
        if term[1] % g:
            others.append(term)
        else:
            multiples.append((term[0], term[1] // g))
    return tuple(multiples), tuple(others)


def _atom_as_quotient(s: Rewriter, atom: Atom) -> tuple[Expr, int] | None:
    if type(atom) is Quotient and atom.radix:
        return atom.numerator, atom.radix
    # Rewriting a remainder that a guard narrows would hide it from that guard.
    is_plain = type(atom) is Remainder and atom not in s.facts.atoms
    if is_plain and (count := atom.radix) and (opened := as_quotient(s, atom.operands[0])):
        return s.remainder(opened[0], opened[1] * count), opened[1]
    return None


def _unwrapped(s: Rewriter, x: Expr, remainder: Remainder, k: int, offset: int) -> Expr:
    if remainder.expr is x:
        return remainder.numerator + offset
    at = x.terms.index((remainder, k))
    return s.sum(plus_multiple(x.constant + offset, x.terms[:at] + x.terms[at + 1 :], remainder.numerator, k))


_SPLITTING = (pull_multiples, drop_low_digits, drop_low_residue, negate_numerator)
RULES: Mapping[type[Division], tuple[DivisionRule, ...]] = {
    Quotient: (
        constant_quotient,
        *_SPLITTING,
        small_residues,
        lift_remainder,
        merge_quotients,
        open_size_division,
    ),
    Remainder: (
        constant_quotient,
        known_residue,
        *_SPLITTING,
        small_residues,
        drop_inner_remainder,
        open_size_division,
    ),
}
# For a numerator that is one atom, and so has no digits to split.
ATOM_RULES = {kind: tuple(rule for rule in rules if rule not in _SPLITTING) for kind, rules in RULES.items()}
