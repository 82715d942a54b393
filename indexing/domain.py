"""The set of integer points that variables range over, and what is known of expressions on it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

from inbounds.indexing.bounds import INFINITY, Bounds, bounds_of
from inbounds.indexing.conditions import Guard, Interval
from inbounds.indexing.corners import Corners
from inbounds.indexing.errors import ArgumentError
from inbounds.indexing.expr import Expr, ExprLike, Variable, as_expr, variable
from inbounds.indexing.facts import Facts
from inbounds.indexing.simplifier import Simplifier

__all__ = ["Domain", "Graph", "Guard", "Interval", "Point"]

Point = dict[str, int]


class Domain:
    """The points at which every variable is in its range and every guard holds.

    A range may mention sizes and earlier variables. A name with no range is a size, and is at least 1.
    """

    ranges: Mapping[str, Interval]
    guards: tuple[Guard, ...]

    def __init__(
        self,
        ranges: Mapping[str, tuple[ExprLike, ExprLike]] = MappingProxyType({}),
        guards: Iterable[tuple[ExprLike, ExprLike | None, ExprLike | None]] = (),
    ) -> None:
        intervals = {name: Interval(as_expr(low), as_expr(high)) for name, (low, high) in ranges.items()}
        vars(self).update(ranges=MappingProxyType(intervals), guards=tuple(Guard.of(*g) for g in guards))

    def with_variable(self, name: str, low: ExprLike, high: ExprLike) -> Domain:
        """This domain with one more variable, or with another range for one that it has."""
        interval = Interval(as_expr(low), as_expr(high))
        if name in self.names:  # what was learned of it no longer holds
            return Domain({**self.ranges, name: interval}, self.guards)
        facts = Facts(self.facts)
        _declare(facts, {name: interval})
        names = self.names.union((name,), interval.low.variables, interval.high.variables)
        return self._extended(MappingProxyType({**self.ranges, name: interval}), self.guards, facts, names)

    def with_guard(self, expr: ExprLike, low: ExprLike | None, high: ExprLike | None) -> Domain:
        """The part of this domain where `low <= expr <= high`."""
        guard, facts = Guard.of(expr, low, high), Facts(self.facts)
        _assume(facts, guard, self.simplifier)
        return self._extended(self.ranges, (*self.guards, guard), facts, self.names | guard.variables)

    def bounds(self, expr: ExprLike) -> Bounds:
        """Ends between which `expr` stays. They need not be reached."""
        return self.facts.bounds(as_expr(expr))

    def is_nonnegative(self, expr: ExprLike) -> bool:
        """True only if that is proved. False says nothing."""
        return self.known_empty or self.simplifier.is_nonnegative(as_expr(expr))

    def implies(self, guard: Guard) -> bool:
        """True only if the guard is proved to hold everywhere."""
        expr, low, high = guard
        least, most = self.facts.bounds(expr)
        if low and high and not (low.terms or high.terms) and low.constant <= least and most <= high.constant:
            return True
        return all(map(self.is_nonnegative, guard.slacks))

    def known_factor(self, expr: ExprLike) -> int:
        """A number that `expr` is always a multiple of; 0 if it is always 0."""
        return math.gcd(*self.facts.congruence(as_expr(expr)))

    def simplify(self, expr: ExprLike) -> Expr:
        """An expression with the same value at every point of the domain."""
        return as_expr(expr) if self.known_empty else self.simplifier.simplify(as_expr(expr))

    def contains(self, point: Mapping[str, int]) -> bool:
        """Whether the domain has this point, which gives a value to every variable and size."""
        if missing := self.names - point.keys():
            raise ArgumentError(f"no value is given for {', '.join(sorted(missing))}")
        sizes_are_positive = all(point[name] >= 1 for name in self.names - self.ranges.keys())
        return sizes_are_positive and all(guard.holds(point) for guard in self.conditions)

    @property
    def known_empty(self) -> bool:
        """True only if the domain is empty. False says nothing."""
        return self.facts.contradictory

    @cached_property
    def conditions(self) -> tuple[Guard, ...]:
        """The ranges, as guards, and then the guards."""
        return (*[Guard(variable(name), *ends) for name, ends in self.ranges.items()], *self.guards)

    @cached_property
    def inequalities(self) -> tuple[Expr, ...]:
        """The conditions, as expressions that are at least 0."""
        return tuple([slack for condition in self.conditions for slack in condition.slacks])

    @cached_property
    def corners(self) -> Corners:
        return Corners(self.facts, self.names, self.ranges, self.conditions)

    @cached_property
    def names(self) -> frozenset[str]:
        """Every variable, and every size that a range or guard mentions."""
        parts = [end.variables for ends in self.ranges.values() for end in ends if end.terms]
        return frozenset(self.ranges).union(*parts, *[guard.variables for guard in self.guards])

    @cached_property
    def facts(self) -> Facts:
        facts = Facts()
        _declare(facts, self.ranges)
        for guard in self.guards:
            _assume(facts, guard, Simplifier(facts))
        return facts

    @cached_property
    def simplifier(self) -> Simplifier:
        return Simplifier(self.facts, is_refuted=lambda goal: self.corners.refuting(goal) is not None)

    @staticmethod
    def _extended(
        ranges: Mapping[str, Interval], guards: tuple[Guard, ...], facts: Facts, names: frozenset[str]
    ) -> Domain:
        domain = object.__new__(Domain)
        vars(domain).update(ranges=ranges, guards=guards, facts=facts, names=names)
        return domain

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Domain is immutable")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Domain) and self.ranges == other.ranges and self.guards == other.guards

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((frozenset(self.ranges.items()), self.guards))

    def __reduce__(self) -> tuple[Any, ...]:
        return Domain, (dict(self.ranges), self.guards)

    def __repr__(self) -> str:
        ranges = {name: tuple(ends) for name, ends in self.ranges.items()}
        return f"Domain({ranges}, {[tuple(guard) for guard in self.guards]})"


Graph = tuple[Domain, Sequence[Expr]]  # results on a domain


def _declare(facts: Facts, ranges: Mapping[str, Interval]) -> None:
    symbolic = []
    for name, (low, high) in ranges.items():
        if low.terms or high.terms:
            symbolic.append(Guard(variable(name), low if low.terms else None, high if high.terms else None))
        ends = -INFINITY if low.terms else low.constant, INFINITY if high.terms else high.constant
        facts.declare(Variable(name), bounds_of(ends))
    for guard in symbolic:
        _assume(facts, guard, Simplifier(facts))


def _assume(facts: Facts, guard: Guard, before: Simplifier) -> None:
    """Learn a guard as it is written and as it simplifies, since later questions come in both forms."""
    if facts.contradictory:
        return
    if limits := guard.limits:
        conditions = [(guard.expr, limits)]
    else:
        conditions = [(slack, Bounds(0, INFINITY)) for slack in guard.slacks]
    conditions += [(before.simplify(expr), limits) for expr, limits in conditions]
    for expr, limits in dict.fromkeys(conditions):
        facts.learn(expr, limits)
    if not guard.limits or any(Variable(name) not in facts.atoms for name in guard.expr.variables):
        facts.related |= guard.variables
