"""Gives parsed text its meaning, and refuses maps that have none."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from inbounds.indexing.domain import Domain, Guard, Interval
from inbounds.indexing.errors import MapError, Span
from inbounds.indexing.expr import ONE, Division, Expr, atoms_of, maximum, variable
from inbounds.indexing.form import MapForm
from inbounds.indexing.syntax import DIVISIONS, NAME, Condition, MapSyntax, Node


def domain_of(syntax: MapSyntax) -> Domain:
    """The domain of a parsed map. An error points at the text."""
    declared = (*syntax.dimensions, *syntax.range_variables, *syntax.runtime_variables)
    names = [node.span.text for node in declared]
    ranges = {str(line.expr.value): Interval(line.low.value, line.high.value) for line in syntax.ranges}
    # A repeated name is reported at its last place, and a circle of ranges at one of them.
    places = dict(zip(names, [node.span for node in declared], strict=True))
    check_variables(names, ranges, places)
    box = arranged(names, Domain(ranges), {str(line.expr.value): line.span for line in syntax.ranges})
    for line in syntax.ranges:
        check_written_divisors(line[:3], box)
    domain = guarded(box, syntax.guards)
    check_written_divisors(syntax.results, domain)
    return domain


def checked_domain(m: MapForm) -> Domain:
    """The domain that a map built in Python is to have."""
    check_variables(m.variables, m.domain.ranges, {})
    if strays := [name for name in m.sources if name not in m.runtime_variables]:
        raise MapError(f"{strays[0]} has a source, but is not a runtime variable")
    domain = arranged(m.variables, m.domain, {})
    exprs = [*m.exprs, *[end for ends in domain.ranges.values() for end in ends]]
    check_divisors([*exprs, *[expr for guard in domain.guards for expr in guard.exprs]], domain)
    for name in m.sizes:
        if not NAME.fullmatch(name):
            raise MapError(f"{name!r} is not a name for a size")
    return domain


def guarded(domain: Domain, conditions: Iterable[Condition]) -> Domain:
    """Add guards in order: one may divide by what an earlier one keeps from zero."""
    for line in conditions:
        check_written_divisors(line[:3], domain)
        domain = domain.with_guard(line.expr.value, line.low.value, line.high.value)
    return domain


def check_variables(names: Sequence[str], ranges: Mapping[str, Interval], places: Mapping[str, Span]) -> None:
    seen = set()
    for name in names:
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise MapError(f"{name!r} is not a name for a variable")
        if name in seen:
            raise MapError(f"{name} is declared twice", places.get(name))
        if name not in ranges:
            raise MapError(
                f"{name} has no range; add '{name} in [low, high]' to the domain", places.get(name)
            )
        seen.add(name)


def arranged(names: Sequence[str], domain: Domain, places: Mapping[str, Span]) -> Domain:
    """The domain with each range after those that it mentions, and with sizes that start at 1 or more."""
    ranges, guards = dict(domain.ranges), domain.guards
    if len(ranges) == len(names) and not any(low.terms or high.terms for low, high in ranges.values()):
        return domain
    for size in [name for name in ranges if name not in names]:
        low, high = ranges[size]
        if not (low.variables | high.variables).isdisjoint(names):  # a size is chosen before any variable
            guards = (Guard(variable(size), *ranges.pop(size)), *guards)
        elif low.terms or low.constant < 1:
            ranges[size] = Interval(low if _is_clamped(low) else maximum(low, ONE), high)
    needs = {
        name: sorted((low.variables | high.variables) & ranges.keys()) for name, (low, high) in ranges.items()
    }
    try:
        ordered = {name: ranges[name] for name in TopologicalSorter(needs).static_order()}
    except CycleError as error:
        circle = error.args[1]
        message = f"the range of {circle[0]} depends on itself ({' <- '.join(circle)}); make one a guard"
        raise MapError(message, places.get(circle[0])) from None
    if list(ordered.items()) == list(domain.ranges.items()):
        return domain
    return Domain(ordered, guards)


def check_divisors(exprs: Iterable[Expr], domain: Domain) -> None:
    for atom in atoms_of(exprs):
        if isinstance(atom, Division) and atom.divisor.terms:
            _check_divisor(atom.divisor, domain, None)


def check_written_divisors(nodes: Iterable[Node], domain: Domain) -> None:
    """Also finds a division that the linear form has dropped, as in `0 / x`."""
    for root in nodes:
        for node in root.walk():
            if node.operator in DIVISIONS and node.operands[1].value.terms:
                _check_divisor(node.operands[1].value, domain, node.operands[1].span)


def _check_divisor(divisor: Expr, domain: Domain, span: Span | None) -> None:
    simplified = domain.simplify(divisor)
    if not any(domain.is_nonnegative(d * sign - 1) for d in (divisor, simplified) for sign in (1, -1)):
        low, high = domain.bounds(divisor).meet(domain.bounds(simplified))
        raise MapError(f"division by {divisor}, whose range [{low}, {high}] holds zero", span)


def _is_clamped(low: Expr) -> bool:
    """Whether `low` is at least 1 whatever its variables are."""
    return bool(Domain().bounds(low).low >= 1)
