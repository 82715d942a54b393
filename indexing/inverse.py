"""The inverse of a map, or two points that show there is none. Sizes and runtime variables stay fixed."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from inbounds.indexing import equations, points
from inbounds.indexing.bounds import is_finite
from inbounds.indexing.composition import fresh_name
from inbounds.indexing.domain import Domain, Guard, Interval
from inbounds.indexing.errors import MapError, UnsupportedError
from inbounds.indexing.expr import (
    ONE,
    ZERO,
    Atom,
    Expr,
    Extremum,
    Product,
    Quotient,
    Remainder,
    Variable,
    as_expr,
    atoms_of,
    substitute_all,
    variable,
    weighted_sum,
)
from inbounds.indexing.form import Map, MapForm
from inbounds.indexing.guards import NEVER
from inbounds.indexing.simplification import simplified


class Collision(NamedTuple):
    """Two points of a domain, sizes included, with different dimensions and the same result."""

    first: dict[str, int]
    second: dict[str, int]
    result: tuple[int, ...]


class NotInvertibleError(MapError):
    """A map that sends two points to one result. `collision` names them."""

    def __init__(self, collision: Collision) -> None:
        first, second = (", ".join(f"{n} = {v}" for n, v in point.items()) for point in collision[:2])
        result = ", ".join(map(str, collision.result))
        super().__init__(f"the map has no inverse: ({first}) and ({second}) both give ({result})")
        self.collision = collision

    def __reduce__(self) -> tuple[Any, ...]:
        return NotInvertibleError, (self.collision,)


def collision(m: MapForm, seconds: float) -> Collision | None:
    m = simplified(m, seconds=0)
    return _collision(m, _solved(m, _fresh_names("d", len(m.results), m.variables + m.sizes)), seconds)


def invert(m: Map, seconds: float) -> Map:
    """A variable with no closed form becomes a range variable that the guards pin down."""
    m = simplified(m, seconds=0)
    # The old variables and the new ones share names, so the new ones get theirs last.
    targets = _fresh_names("d", len(m.results), m.variables + m.sizes)
    values = _solved(m, targets)
    if found := _collision(m, values, seconds):
        raise NotInvertibleError(found)
    dimensions = _fresh_names("d", len(targets), m.runtime_variables + m.sizes)
    if m.domain.known_empty:
        return type(m)(
            dimensions, [ZERO] * len(m.dimensions), Domain(dict.fromkeys(dimensions, (0, 0)), [NEVER])
        )
    unsolved = [name for name in m.dimensions + m.range_variables if name not in values]
    inner = _fresh_names("s", len(unsolved), m.runtime_variables + m.sizes)
    renamed = dict(zip(targets, map(variable, dimensions), strict=True))
    values = dict(zip(values, substitute_all(values.values(), renamed), strict=True))
    values.update(zip(unsolved, map(variable, inner), strict=True))

    ranges = {size: m.domain.ranges[size] for size in m.sizes if size in m.domain.ranges}
    subjects = [*m.results, *map(variable, [*unsolved, *m.runtime_variables])]
    ranges.update(
        zip([*dimensions, *inner, *m.runtime_variables], [_hull(m, e) for e in subjects], strict=True)
    )
    guards = [guard.substitute(values) for guard in m.domain.conditions]
    for name, result in zip(dimensions, substitute_all(m.results, values), strict=True):
        guards.append(Guard.of(variable(name) - result, 0, 0))
    results = substitute_all(map(variable, m.dimensions), values)
    sources = {n: replace(s, coordinates=substitute_all(s.coordinates, values)) for n, s in m.sources.items()}
    inverse = type(m)(dimensions, results, Domain(ranges, guards), inner, m.runtime_variables, sources)
    return simplified(inverse)


def _solved(m: MapForm, targets: list[str]) -> dict[str, Expr]:
    known = [*zip(m.results, map(variable, targets), strict=True)]
    known += [(expr - low, ZERO) for expr, low, high in m.domain.guards if low and low is high]
    return equations.solve(m.domain, known, m.dimensions + m.range_variables)


def _collision(m: MapForm, solved: Collection[str], seconds: float) -> Collision | None:
    free = [name for name in m.dimensions + m.range_variables if name not in solved]
    twins = {name: variable(f"{name}'") for name in free}  # a solved variable is the same at both points
    conditions = [guard.substitute(twins) for guard in m.domain.conditions]
    ranges = dict(m.domain.ranges)
    ranges.update({f"{name}'": _hull(m, variable(name)) for name in free})
    agreed = [Guard.of(a - b, 0, 0) for a, b in zip(m.results, substitute_all(m.results, twins), strict=True)]
    pairs = Domain(ranges, [*m.domain.guards, *conditions, *agreed])
    apart = [[twins[name] - variable(name) - 1] for name in m.dimensions if name in twins]
    if (point := points.find_point(pairs, apart, seconds=seconds)) is None:
        return None
    first = {name: point.get(name, 1) for name in m.variables + m.sizes}
    second = first | {name: point[f"{name}'"] for name in free}
    return Collision(first, second, tuple(result.evaluate(first) for result in m.results))


def _fresh_names(stem: str, count: int, taken: Collection[str]) -> list[str]:
    names: list[str] = []
    for _ in range(count):
        names.append(fresh_name(f"{stem}0", {*taken, *names}))
    return names


def _hull(m: MapForm, expr: Expr) -> Interval:
    """Ends for an expression of the map's variables, as expressions of its sizes."""
    if not m.sizes:
        return Interval(*map(as_expr, m.domain.bounds(expr)))
    known: dict[Atom, Interval] = {}

    def of_sum(each: Expr) -> Interval:
        low, high = (
            weighted_sum([(known[a][(k > 0) == top], k) for a, k in each.terms], each.constant)
            for top in (0, 1)
        )
        return Interval(low, high)

    for name, ends in [*m.domain.ranges.items(), ("", Interval(expr, expr))]:
        for atom in atoms_of(ends):
            if atom not in known:
                known[atom] = _atom_hull(m, atom, [of_sum(operand) for operand in atom.operands])
        if name in m.variables:
            known[Variable(name)] = Interval(of_sum(ends.low).low, of_sum(ends.high).high)
    return of_sum(expr)


def _atom_hull(m: MapForm, atom: Atom, operands: list[Interval]) -> Interval:
    if atom.variables.isdisjoint(m.variables):
        return Interval(atom.expr, atom.expr)
    lows, highs = zip(*operands, strict=True)
    sizes = Domain({size: ends for size, ends in m.domain.ranges.items() if size in m.sizes})
    if isinstance(atom, Extremum):
        return Interval(atom.build(*lows), atom.build(*highs))
    if isinstance(atom, Product) and all(map(sizes.is_nonnegative, lows)):
        return Interval(math.prod(lows, start=ONE), math.prod(highs, start=ONE))
    if isinstance(atom, Quotient) and lows[1] is highs[1] and sizes.is_nonnegative(lows[1] - 1):
        return Interval(lows[0] // lows[1], highs[0] // lows[1])
    if isinstance(atom, Remainder) and sizes.is_nonnegative(lows[1] - 1):
        return Interval(ZERO, highs[1] - 1)
    if not all(map(is_finite, bounds := m.domain.bounds(atom.expr))):
        raise UnsupportedError(f"found no bounds for {atom} in terms of the sizes")
    return Interval(*map(as_expr, bounds))
