"""Domains taken apart and put together: as inequalities, with names replaced, and two side by side."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from inbounds.analysis.proofs.verdict import Answer, Counterexample, Point
from inbounds.indexing.domain import Domain, Guard, Interval
from inbounds.indexing.errors import MapError
from inbounds.indexing.expr import (
    ZERO,
    Atom,
    Expr,
    ExprLike,
    Remainder,
    Variable,
    as_expr,
    replace_atoms,
    substitute_all,
    variable,
)


@dataclass(frozen=True, slots=True)
class Footprint:
    """At each point of `domain`, the thread `owner` touches the element `place`.

    A size, or a name in `shared`, has one value for all threads. The other variables are private to a point.
    """

    domain: Domain
    owner: tuple[Expr, ...]
    place: tuple[Expr, ...]
    shared: frozenset[str] = frozenset()

    @property
    def private(self) -> list[str]:
        return [name for name in self.domain.ranges if name not in self.shared]

    @property
    def sizes(self) -> list[str]:
        """The sizes and the shared names that it mentions."""
        names = names_in(self.domain, *self.owner, *self.place)
        return [name for name in names if name in self.shared or name not in self.domain.ranges]


def names_in(domain: Domain, *exprs: Expr) -> list[str]:
    """The sizes that have no range, then the names that have one."""
    mentioned = domain.names.union(*[expr.variables for expr in exprs])
    return [*sorted(mentioned - domain.ranges.keys()), *domain.ranges]


def where(domain: Domain, equalities: Iterable[tuple[Expr, ExprLike]]) -> Domain:
    for left, right in equalities:
        domain = domain.with_guard(left - right, 0, 0)
    return domain


def extended(base: Domain, domain: Domain, values: Mapping[Atom, Expr]) -> Domain:
    """`base` with the lines of `domain`, after substitution.

    A name that becomes a new name takes its range along. Any other range stays as a guard.
    """
    ranges, guards = dict(base.ranges), dict.fromkeys(base.guards)
    replaced = iter(replace_atoms([expr for line in domain.conditions for expr in line.exprs], values))
    for position, condition in enumerate(domain.conditions):
        expr, low, high = (None if part is None else next(replaced) for part in condition)
        assert expr is not None
        if position < len(domain.ranges) and isinstance(expr.as_atom, Variable) and low and high:
            ends = Interval(low, high)
            if ranges.setdefault(expr.as_atom.name, ends) == ends:
                continue
        guards[Guard(expr, low, high)] = None
    return Domain(ranges, guards)


def primed(footprint: Footprint) -> dict[Atom, Expr]:
    """Names for a second point's private variables."""
    return {Variable(name): variable(f"{name}'") for name in footprint.private}


def holds_at(domain: Domain, point: Point) -> bool:
    """Replay a point in exact integers. One that divides by zero is no point of the domain."""
    try:
        return domain.contains(point)
    except MapError:
        return False


def values_at(exprs: Iterable[Expr], point: Point) -> tuple[int, ...]:
    return tuple([expr.evaluate(point) for expr in exprs])


def fails_at(domain: Domain, claim: Guard, point: Point) -> bool:
    """Whether `point` is a counterexample. It may be a point of some other domain."""
    return (
        domain.names | claim.variables <= point.keys() and holds_at(domain, point) and not claim.holds(point)
    )


class Limits:
    """Narrower ranges for some sizes, and guards on them.

    A size left with one value is replaced by it, which makes its products linear. One that is to be a
    multiple of `k` is replaced by `k` times itself, which makes its divisions exact.
    """

    def __init__(self, ranges: Mapping[str, tuple[int, int]], guards: Iterable[Guard] = ()) -> None:
        self.pinned = {name: low for name, (low, high) in ranges.items() if low == high}
        wider = [Guard.of(variable(name), *ends) for name, ends in ranges.items() if name not in self.pinned]
        self._guards = [*wider, *guards]
        self._values = {name: as_expr(value) for name, value in self.pinned.items()}
        for expr, low, high in self._guards:
            atom = expr.as_atom
            if isinstance(atom, Remainder) and atom.radix and low is high is ZERO:
                size = atom.numerator.as_atom
                if isinstance(size, Variable):  # it is at least 1, so no multiple is lost
                    self._values.setdefault(size.name, size.expr * atom.radix)
        self._narrowed: dict[Domain, Domain] = {}  # questions on one domain share what is learnt of it

    def domain(self, domain: Domain) -> Domain:
        if not (self._values or self._guards):
            return domain
        if domain not in self._narrowed:
            self._narrowed[domain] = self._narrow(domain)
        return self._narrowed[domain]

    def _narrow(self, domain: Domain) -> Domain:
        if self._values:
            values: dict[Atom, Expr] = {Variable(name): value for name, value in self._values.items()}
            return extended(Domain(), Domain(domain.ranges, [*domain.guards, *self._guards]), values)
        for guard in self._guards:
            domain = domain.with_guard(*guard)
        return domain

    def exprs(self, exprs: Iterable[Expr]) -> tuple[Expr, ...]:
        return substitute_all(exprs, self._values) if self._values else tuple(exprs)

    def footprint(self, footprint: Footprint) -> Footprint:
        owner, place = self.exprs(footprint.owner), self.exprs(footprint.place)
        return Footprint(self.domain(footprint.domain), owner, place, footprint.shared)

    def completed(self, answer: Answer) -> Answer:
        """An answer under these limits, with the replaced sizes back in its points."""
        if not isinstance(answer, Counterexample):
            return answer
        other = None if answer.other is None else self._restored(answer.other)
        return Counterexample(self._restored(answer.point), answer.tier, other, answer.element)

    def _restored(self, point: Point) -> Point:
        sizes = {name: value.evaluate({name: point.get(name, 1)}) for name, value in self._values.items()}
        return {**point, **sizes}


NO_LIMITS = Limits({})
