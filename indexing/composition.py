"""One map after another."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.errors import ArgumentError, MapError
from inbounds.indexing.expr import ZERO, Atom, Expr, Variable, substitute_all, variable
from inbounds.indexing.form import Map, MapForm


class Step(NamedTuple):
    """The last map of a composition, and the results that were fed to it."""

    map: MapForm
    fed: tuple[Expr, ...]
    earlier: Step | None


def compose(first: Map, second: MapForm, last: Step | None) -> tuple[Map, Step | None]:
    """The composition and its steps. A map that undoes the last step cancels it, however tangled."""
    _check(first, second)
    if last and _undoes(last.map, second):
        return _with_results(first, last.fed), last.earlier
    return _composed(first, second), Step(second, first.results, last)


def _undoes(step: MapForm, then: MapForm) -> bool:
    if len(then.results) != len(step.dimensions):
        return False
    for result, name in zip(then.results, step.dimensions, strict=True):
        if then.domain.bounds(result) != step.domain.bounds(variable(name)):
            return False  # the usual answer, without composing
    if step.variables != step.dimensions or then.variables != then.dimensions:
        return False
    if not set(then.sizes).isdisjoint(step.dimensions):
        return False
    both = _composed(step, then)
    return both.domain == step.domain and list(both.results) == [
        step.domain.simplify(variable(name)) for name in step.dimensions
    ]


def _composed(first: Map, second: MapForm) -> Map:
    fed = tuple(map(first.domain.simplify, first.results))
    if _takes_all(second, first.domain, fed):
        atoms: dict[Atom, Expr] = dict(zip(map(Variable, second.dimensions), fed, strict=True))
        return _with_results(first, first.domain.simplifier.substitute(second.results, atoms))
    names = _new_names(first, second)
    values = dict(zip(second.dimensions, fed, strict=True))
    values.update({old: variable(new) for old, new in names.items()})
    domain = _narrowed(first.domain, second, names, values)
    atoms = {Variable(name): domain.simplify(value) for name, value in values.items()}

    def substituted(exprs: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return (ZERO,) * len(exprs) if domain.known_empty else domain.simplifier.substitute(exprs, atoms)

    read = {
        names[old]: replace(s, coordinates=substituted(s.coordinates)) for old, s in second.sources.items()
    }
    return type(first)(
        first.dimensions,
        substituted(second.results),
        domain,
        (*first.range_variables, *[names[old] for old in second.range_variables]),
        (*first.runtime_variables, *[names[old] for old in second.runtime_variables]),
        {**first.sources, **read},
    )


def _takes_all(m: MapForm, domain: Domain, fed: tuple[Expr, ...]) -> bool:
    """Whether `m` is on a plain box that holds whatever it is fed, and so adds nothing to `domain`."""
    if m.domain.guards or len(m.domain.ranges) > len(fed) or domain.known_empty:
        return False
    for name, value in zip(m.dimensions, fed, strict=True):
        (low, high), (least, most) = m.domain.ranges[name], domain.facts.bounds(value)
        if low.terms or high.terms or least < low.constant or most > high.constant:
            return False
    return True


def _with_results(m: Map, results: tuple[Expr, ...]) -> Map:
    """Results that are defined all over the domain, so that the constructor has nothing to check."""
    made = object.__new__(type(m))
    vars(made).update(
        dimensions=m.dimensions,
        results=results,
        domain=m.domain,
        range_variables=m.range_variables,
        runtime_variables=m.runtime_variables,
        sources=m.sources,
    )
    return made


def fresh_name(name: str, taken: Collection[str]) -> str:
    """`name` if it is free, or else its stem with the first free number."""
    if name not in taken:
        return name
    stem = name.rstrip("0123456789")
    return next(f"{stem}{k}" for k in count(int(stem == name)) if f"{stem}{k}" not in taken)


def _check(first: MapForm, second: MapForm) -> None:
    if not isinstance(second, type(first)):
        raise ArgumentError(f"expected an IndexingMap to compose with, got {type(second).__name__}")
    given, taken = len(first.results), len(second.dimensions)
    if given != taken:
        counts = (
            f"{given} result{'s' * (given != 1)}, but this one takes {taken} dimension{'s' * (taken != 1)}"
        )
        raise MapError(f"cannot compose: the first map gives {counts}", second.head)
    for size in second.sizes:
        if size in first.variables:
            raise MapError(
                f"cannot compose: {size} is a variable of this map and a size of the next", first.head
            )


def _new_names(first: MapForm, second: MapForm) -> dict[str, str]:
    names: dict[str, str] = {}
    if inner := second.range_variables + second.runtime_variables:
        taken = {*first.variables, *first.sizes, *second.sizes}
        for old in inner:
            names[old] = fresh_name(old, taken)
            taken.add(names[old])
    return names


def _narrowed(domain: Domain, second: MapForm, names: dict[str, str], values: dict[str, Expr]) -> Domain:
    """The first map's domain with the second's inner variables, where the second's conditions hold."""
    conditions = []
    for name, (low, high) in second.domain.ranges.items():
        if low.terms or high.terms:
            low, high = substitute_all((low, high), values)
        if name in names:
            domain = domain.with_variable(names[name], low, high)
        else:
            conditions.append(Guard(values.get(name) or variable(name), low, high))
    for guard in conditions:
        domain = _guarded(domain, guard)
    for guard in second.domain.guards:
        if not domain.known_empty:  # else a divisor may have become zero
            domain = _guarded(domain, guard.substitute(values))
    return domain


def _guarded(domain: Domain, guard: Guard) -> Domain:
    return domain if domain.implies(guard) else domain.with_guard(*guard)
