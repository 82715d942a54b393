"""Simplifies a domain: tightens its ranges, and rewrites, merges and removes its guards.

A guard is only ever rewritten under the ranges and the other guards that are kept, never under itself.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence

from inbounds.indexing import points
from inbounds.indexing.bounds import INFINITY, UNBOUNDED, Bounds, Congruence, is_finite
from inbounds.indexing.domain import Domain, Guard, Interval
from inbounds.indexing.expr import (
    ONE,
    ZERO,
    Division,
    Expr,
    Extremum,
    Minimum,
    Remainder,
    Variable,
    as_expr,
    atoms_of,
    from_terms,
    variable,
)
from inbounds.indexing.facts import primitive
from inbounds.indexing.rules.division import as_quotient, common_factors
from inbounds.indexing.simplifier import Simplifier
from inbounds.indexing.worker import OutOfTimeError

NEVER = Guard(ZERO, ONE, ONE)
_ROUNDS = 6  # tightening one range can tighten another, a step at a time

GuardRule = Callable[[Simplifier, Expr, Bounds], tuple[Expr, Bounds] | None]


def undo_quotient(s: Simplifier, expr: Expr, limits: Bounds) -> tuple[Expr, Bounds] | None:
    """`x / n in [a, b]` is `x in [a*n, b*n + n - 1]`."""
    if not (opened := as_quotient(s, expr)) or isinstance(expr.as_atom, Remainder):
        return None
    x, n = opened
    return x, Bounds(limits.low * n, limits.high * n + n - 1)


def ignore_low_digits(s: Simplifier, expr: Expr, limits: Bounds) -> tuple[Expr, Bounds] | None:
    """`a*g + b in [low, high]` is a condition on `a` alone, if every value of `b` gives the same one."""
    for g in common_factors(expr, 0):
        low_digits = from_terms(0, tuple(term for term in expr.terms if term[1] % g))
        ends = s.bounds(low_digits)
        if all(map(is_finite, ends)):
            first, last = (limits.plus(Bounds(-end, -end)).unscaled(g) for end in ends)
            if first == last:
                return (expr - low_digits) // g, first
    return None


def undo_clamp(s: Simplifier, expr: Expr, limits: Bounds) -> tuple[Expr, Bounds] | None:
    """`min(x, y) in [a, b]` is `x in [a, b]`, if `y` is at least `a` and `b` is open or below `y`."""
    if not isinstance(atom := expr.as_atom, Extremum):
        return None
    sign = 1 if isinstance(atom, Minimum) else -1
    low, high = limits.scaled(sign)
    for x, y in (atom.operands, atom.operands[::-1]):
        least = s.bounds(y).scaled(sign).low
        if least >= low and (least > high or high == INFINITY):
            return x, limits
    return None


GUARD_RULES: tuple[GuardRule, ...] = (undo_quotient, ignore_low_digits, undo_clamp)


def simplified(domain: Domain, applied: list[str]) -> Domain:
    """The same points, by the named rules alone."""
    for turn in range(_ROUNDS):
        if domain.known_empty or (not domain.guards and _is_box(domain)):
            break
        before = domain
        box = _tightened(domain, applied)
        # Each guard is read under those before it, so every other round goes backwards.
        step = -1 if turn % 2 and not divides_by_variables(domain.guards) else 1
        guards = _rewritten(box, domain.guards[::step], applied)[::step]
        domain = _absorbed(box, _merged(guards, applied), applied)
        if domain == before and (turn or len(guards) < 2):
            break
    if domain.known_empty:
        applied.append("empty_by_bounds")
        return Domain(domain.ranges, [NEVER])
    return domain


def minimized(domain: Domain, applied: list[str], seconds: float) -> Domain:
    """The same points, without the guards that isl shows to be implied. What it cannot settle stays."""
    deadline = time.monotonic() + seconds
    if domain.known_empty or (not domain.guards and _is_box(domain)):
        return domain

    def is_impossible(context: Domain, alternatives: Sequence[Sequence[Expr]]) -> bool:
        try:
            return points.find_point(context, alternatives, seconds=deadline - time.monotonic()) is None
        except OutOfTimeError:
            return False

    if is_impossible(domain, [[]]):
        applied.append("isl_empty")
        return Domain(domain.ranges, [NEVER])
    kept = list(domain.guards)
    for guard in reversed(domain.guards):
        others = [other for other in kept if other is not guard]
        if time.monotonic() > deadline or divides_by_variables(kept[kept.index(guard) + 1 :]):
            break
        if is_impossible(Domain(domain.ranges, others), [[-1 - slack] for slack in guard.slacks]):
            applied.append("isl_implied_guard")
            kept = others
    return domain if len(kept) == len(domain.guards) else Domain(domain.ranges, kept)


def _is_box(domain: Domain) -> bool:
    return not any(low.terms or high.terms for low, high in domain.ranges.values())


def divides_by_variables(guards: Iterable[Guard]) -> bool:
    """Such a guard may count on earlier ones to keep its divisor from zero."""
    atoms = atoms_of(expr for guard in guards for expr in guard.exprs)
    return any(isinstance(atom, Division) and atom.divisor.terms for atom in atoms)


def _tightened(domain: Domain, applied: list[str]) -> Domain:
    """The ranges alone, with constant ends moved in as far as the guards show."""
    box = Domain()
    for name, (low, high) in domain.ranges.items():
        least, most = domain.facts.congruence(variable(name)).inside(domain.bounds(variable(name)))
        ends = [
            Simplifier(box.facts, applied).simplify(end) if end.terms else as_expr(bound)
            for end, bound in ((low, least), (high, most))
        ]
        if (not low.terms and ends[0] is not low) or (not high.terms and ends[1] is not high):
            applied.append("tighten_range")
        box = box.with_variable(name, *ends)
    return box


def _rewritten(context: Domain, guards: Sequence[Guard], applied: list[str]) -> tuple[Guard, ...]:
    for guard in guards:
        if context.known_empty:
            return (NEVER,)
        s = Simplifier(context.facts, applied)
        guard = Guard(s.simplify(guard.expr), *[end and s.simplify(end) for end in guard[1:]])
        if all(map(s.is_nonnegative, guard.slacks)):
            applied.append("implied_guard")
        else:
            context = context.with_guard(*_normalized(s, guard))
    return context.guards


def _normalized(s: Simplifier, guard: Guard) -> Guard:
    """A guard with constant ends, on the barest expression that says the same."""
    expr, limits = guard.expr, guard.limits
    if limits is None:
        return NEVER if any(s.is_nonnegative(-1 - slack) for slack in guard.slacks) else guard
    while expr.terms:
        expr, limits = primitive(expr, limits)
        low, high = s.bounds(expr)
        limits = Bounds(
            limits.low if limits.low > low else -INFINITY, limits.high if limits.high < high else INFINITY
        )
        for rule in GUARD_RULES:
            if found := rule(s, expr, limits):
                s.note(rule.__name__)
                expr, limits = found
                break
        else:
            return _guard(expr, limits.meet(Bounds(low, high)))
    return Guard(ZERO, ZERO, ZERO) if limits.low <= expr.constant <= limits.high else NEVER


def _merged(guards: Sequence[Guard], applied: list[str]) -> list[Guard]:
    """One guard for each expression, and one residue class for each numerator."""
    merged: dict[object, Guard] = {}
    for guard in guards:
        residue = _residue_class(guard)
        key = ("mod", residue[0]) if residue else guard.expr if guard.limits else guard
        if earlier := merged.get(key):
            applied.append("merge_guards")
            guard = _both(earlier, guard)
        merged[key] = guard
    return list(merged.values())


def _both(first: Guard, second: Guard) -> Guard:
    ours, theirs = _residue_class(first), _residue_class(second)
    if ours and theirs:
        both = ours[1].meet(theirs[1])
        return Guard.of(ours[0] % both.modulus, both.residue, both.residue) if both else NEVER
    return _guard(first.expr, first.limits.meet(second.limits or UNBOUNDED)) if first.limits else first


def _residue_class(guard: Guard) -> tuple[Expr, Congruence] | None:
    """`x` and its class, if the guard is `(x + c) mod n in [r, r]`."""
    atom, limits = guard.expr.as_atom, guard.limits
    if isinstance(atom, Remainder) and (n := atom.radix) and limits and 0 <= limits.low == limits.high < n:
        offset = atom.numerator.constant
        return atom.numerator - offset, Congruence(n, (limits.low - offset) % n)
    return None


def _absorbed(box: Domain, guards: Sequence[Guard], applied: list[str]) -> Domain:
    """Move guards on bare variables and sizes into their ranges."""
    ranges, kept = dict(box.ranges), []
    for guard in guards:
        atom = guard.expr.as_atom
        if isinstance(atom, Variable) and (narrowed := _narrowed(box, ranges, atom.name, guard)):
            applied.append("tighten_range")
            ranges = (
                {**ranges, atom.name: narrowed} if atom.name in ranges else {atom.name: narrowed, **ranges}
            )
        else:
            kept.append(guard)
    return Domain(ranges, kept)


def _narrowed(box: Domain, ranges: dict[str, Interval], name: str, guard: Guard) -> Interval | None:
    """The range and the guard as one range, if it is known which ends are the inner ones."""
    if name not in ranges:
        limits = guard.limits
        return Interval(as_expr(max(limits.low, 1)), guard.high) if limits and guard.high else None
    earlier = list(ranges)[: list(ranges).index(name)]
    # A range can speak only of what comes before it, and must not be compared under itself.
    if not (guard.variables - {name}).isdisjoint(ranges.keys() - earlier):
        return None
    context = Domain({other: box.ranges[other] for other in earlier if other in box.ranges})
    ends = []
    for old, new, sign in zip(ranges[name], guard[1:], (1, -1), strict=True):
        if new is None or (context.is_nonnegative((old - new) * sign) and name not in new.variables):
            ends.append(old)
        elif name not in new.variables and context.is_nonnegative((new - old) * sign):
            ends.append(new)
        else:
            return None
    return Interval(*ends)


def _guard(expr: Expr, limits: Bounds) -> Guard:
    return Guard.of(expr, *[end if is_finite(end) else None for end in limits])
