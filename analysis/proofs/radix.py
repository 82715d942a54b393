"""Brings out the digits of mixed-radix numbers, which simplified expressions have merged or hidden."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from inbounds.analysis.proofs.domains import Footprint
from inbounds.indexing import guards
from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.expr import (
    ZERO,
    Atom,
    Division,
    Expr,
    Quotient,
    Variable,
    atoms_of,
    variable,
    weighted_sum,
)

_MAX_CHANGES = 24


def cut_as_guarded(expr: Expr, domain: Domain) -> Expr:
    """An equal expression, whose digits are cut wherever a digit in a guard starts or ends."""
    cuts: defaultdict[Expr, set[int]] = defaultdict(set)
    for atom in (atom for guard in domain.guards for atom, _ in guard.expr.terms):
        if digit := as_digit(atom):
            cuts[digit.number].update(filter(None, (digit.start, digit.stop)))
    parts = []
    for atom, factor in expr.terms:
        digit = as_digit(atom)
        if digit is None:
            parts.append((atom.expr, factor))
            continue
        number, start, stop = digit
        for cut in sorted(cuts[number]):
            if cut > start and cut % start == 0 and (stop is None or (cut < stop and stop % cut == 0)):
                parts.append((number // start % (cut // start), factor * start // digit.start))
                start = cut
        top = number // start if stop is None else number // start % (stop // start)
        parts.append((top, factor * start // digit.start))
    return weighted_sum(parts, expr.constant)


class Digit(NamedTuple):
    """`number mod stop / start`, where `start` divides `stop`. The top digit has no stop."""

    number: Expr
    start: int
    stop: int | None


def as_digit(atom: Atom) -> Digit | None:
    if not isinstance(atom, Division) or not (divisor := atom.radix):
        return None
    if isinstance(atom, Quotient):
        return Digit(atom.numerator, divisor, None)
    inner = atom.numerator.as_atom
    if isinstance(inner, Quotient) and (start := inner.radix):
        return Digit(inner.numerator, start, start * divisor)
    return Digit(atom.numerator, 1, divisor)


def in_digits(footprint: Footprint) -> Footprint | None:
    """A linear footprint with the same places and no owner, if one is found by making each digit a variable.

    A tiled kernel cuts `block` and `turn * 256 + thread` into coordinates, and is linear in those.
    """
    footprint = replace(footprint, domain=guards.simplified(footprint.domain, []), owner=())
    for _ in range(_MAX_CHANGES):
        atoms = [
            atom for atom in atoms_of([*footprint.domain.inequalities, *footprint.place]) if atom.operands
        ]
        if not atoms:
            return replace(footprint, domain=guards.simplified(footprint.domain, []))
        counts = _counts(footprint)
        divisions = [atom for atom in atoms if isinstance(atom, Division) and atom.radix]
        divisions.sort(key=lambda atom: (atom.depth, -len(atom.numerator.terms), atom.radix))
        changed = next(filter(None, (_changed(footprint, atom, counts) for atom in divisions)), None)
        if changed is None:
            break
        footprint = changed
    return None


def _counts(footprint: Footprint) -> dict[str, int]:
    """Of the private variables that run from 0 to a number, and that no range mentions."""
    ranges = footprint.domain.ranges
    mentioned = frozenset().union(*[end.variables for ends in ranges.values() for end in ends])
    return {
        name: ranges[name].high.constant + 1
        for name in footprint.private
        if ranges[name].low is ZERO and ranges[name].high.as_int and name not in mentioned
    }


def _changed(footprint: Footprint, atom: Division, counts: dict[str, int]) -> Footprint | None:
    """Joins the numerator's two lowest digits, or splits its only one."""
    terms = sorted(atom.numerator.terms, key=lambda term: term[1])
    digits = [(term.name, k) for term, k in terms if isinstance(term, Variable) and term.name in counts]
    if len(digits) < len(terms) or not digits or digits[0][1] != 1:
        return None
    low = digits[0][0]
    if len(digits) == 1:
        base, high, rest = atom.radix, f"{low}/", f"{low}%"
        whole = variable(high) * base + variable(rest)
        new = {high: -(-counts[low] // base), rest: base}
        return _substituted(footprint, {low: whole}, new, Guard.of(whole, None, counts[low] - 1))
    high, base = digits[1]
    if base != counts[low]:
        return None
    name = f"({high}, {low})"
    values = {high: variable(name) // base, low: variable(name) % base}
    return _substituted(footprint, values, {name: counts[high] * base})


def _substituted(
    footprint: Footprint, values: dict[str, Expr], counts: dict[str, int], *more: Guard
) -> Footprint:
    box = Domain({name: ends for name, ends in footprint.domain.ranges.items() if name not in values})
    for name, count in counts.items():
        box = box.with_variable(name, 0, count - 1)
    lines = [*(guard.substitute(values) for guard in footprint.domain.guards), *more]
    lines = [guard._replace(expr=box.simplify(guard.expr)) for guard in lines]
    domain = Domain(box.ranges, [guard for guard in lines if not box.implies(guard)])
    return replace(
        footprint, domain=domain, place=tuple(box.simplify(at.substitute(values)) for at in footprint.place)
    )
