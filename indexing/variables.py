"""Changes to a map's variables and sizes: restricting, fixing, rescaling and dropping them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from inbounds.indexing import checking, guards, points
from inbounds.indexing.domain import Domain, Guard, Interval
from inbounds.indexing.errors import ArgumentError
from inbounds.indexing.expr import ONE, ZERO, Expr, ExprLike, Variable, ceildiv, substitute_all, variable
from inbounds.indexing.form import Map, MapForm
from inbounds.indexing.syntax import Condition, reached
from inbounds.indexing.worker import OutOfTimeError


def restricted(
    m: Map,
    conditions: Sequence[Condition] | Mapping[str | Expr, tuple[ExprLike | None, ExprLike | None]],
) -> Map:
    if not isinstance(conditions, Mapping):
        return replace(m, domain=checking.guarded(m.domain, conditions))
    domain = m.domain
    for subject, (low, high) in conditions.items():
        if isinstance(subject, str) and subject not in m.variables + m.sizes:
            raise ArgumentError(f"the map has no variable or size named {subject!r}")
        domain = domain.with_guard(variable(subject) if isinstance(subject, str) else subject, low, high)
    return replace(m, domain=domain)


def with_sizes(m: Map, values: Mapping[str, Expr]) -> Map:
    for name, value in values.items():
        if name not in m.sizes:
            raise ArgumentError(f"the map has no size named {name!r}; its sizes are {list(m.sizes)}")
        if not value.variables.isdisjoint(m.variables) or m.domain.bounds(value).high < 1:
            raise ArgumentError(f"{name} cannot be {value}: a size is at least 1 and depends on no variable")
    ranges = {name: substitute_all(ends, values) for name, ends in m.domain.ranges.items()}
    domain = Domain({name: (low, high) for name, (low, high) in ranges.items() if name not in values})
    for name, value in values.items():
        condition = Guard.of(value, *ranges.get(name, (1, None)))
        domain = domain if domain.implies(condition) else domain.with_guard(*condition)
    domain = Domain(domain.ranges, [*domain.guards, *[guard.substitute(values) for guard in m.domain.guards]])
    return m.rebuilt(domain, lambda exprs: substitute_all(exprs, values))


def with_size_ranges(m: Map, applied: list[str]) -> Map:
    """A guard that bounds a size by other sizes becomes its range, if it has none, as it would in text."""
    ranges, kept = dict(m.domain.ranges), []
    for guard in m.domain.guards:
        size = guard.expr.as_atom
        if isinstance(size, Variable) and size.name not in ranges and guard.high:
            low, high = guard.low or ONE, guard.high
            needs = {name: ends.low.variables | ends.high.variables for name, ends in ranges.items()}
            needed = reached(low.variables | high.variables, needs)
            if needed.isdisjoint((size.name, *m.variables)) and not guards.divides_by_variables([guard]):
                applied.append("tighten_range")
                ranges[size.name] = Interval(low, high)
                continue
        kept.append(guard)
    return m if len(kept) == len(m.domain.guards) else replace(m, domain=Domain(ranges, kept))


def rescaled(m: Map, applied: list[str]) -> Map:
    """A range variable `s` that the guards keep at `s mod n = r` becomes `s * n + r`."""
    ranges, values = dict(m.domain.ranges), {}
    strides = {name: m.domain.facts.congruence(variable(name)) for name in m.range_variables}
    strides = {name: stride for name, stride in strides.items() if stride.modulus > 1}
    if not strides or m.domain.known_empty:
        return m
    for name, (step, residue) in strides.items():
        values[name] = variable(name) * step + residue % step
    ends = {name: substitute_all(interval, values) for name, interval in ranges.items()}
    for name, (step, residue) in strides.items():
        low, high = (end - residue % step for end in ends[name])
        ends[name] = (ceildiv(low, step), high // step)
    domain = Domain(
        {name: (low, high) for name, (low, high) in ends.items()},
        [guard.substitute(values) for guard in m.domain.guards],
    )
    applied.append("rescale_variable")
    return m.rebuilt(guards.simplified(domain, applied), lambda exprs: substitute_all(exprs, values))


def without_unused(m: Map, applied: list[str], seconds: float) -> Map:
    """Drop the range and runtime variables that neither a result nor the others' domain depends on."""
    inner = m.range_variables + m.runtime_variables
    if m.domain.known_empty:
        box = Domain(dict.fromkeys(m.dimensions, (0, 0)), [guards.NEVER])
        return type(m)(m.dimensions, [ZERO] * len(m.results), box)
    unused = set(inner) - _needed(m)
    if not unused:
        return m
    ranges = m.domain.ranges
    apart = [guard for guard in m.domain.guards if not unused.isdisjoint(guard.variables)]
    try:  # dropping a part that has no point would give the map points
        part = Domain({name: ends for name, ends in ranges.items() if name in unused}, apart)
        if points.find_point(part, seconds=seconds) is None:
            return without_unused(replace(m, domain=Domain(ranges, [guards.NEVER])), applied, seconds)
    except OutOfTimeError:
        return m
    applied.append("drop_unused_variable")
    kept = {name: ends for name, ends in ranges.items() if name not in unused}
    return replace(
        m,
        domain=Domain(kept, [guard for guard in m.domain.guards if guard not in apart]),
        range_variables=tuple(name for name in m.range_variables if name not in unused),
        runtime_variables=tuple(name for name in m.runtime_variables if name not in unused),
        sources={name: source for name, source in m.sources.items() if name not in unused},
    )


def _needed(m: MapForm) -> set[str]:
    """The names that are tied to a result, a dimension or a size by a chain of conditions and sources."""
    needed = {*m.dimensions, *m.sizes}.union(*[result.variables for result in m.results])
    ties = [guard.variables for guard in m.domain.guards]
    for name, (low, high) in m.domain.ranges.items():
        mentioned = low.variables | high.variables
        if mentioned and not (mentioned.issubset(m.sizes) and _is_never_empty(m, name)):
            ties.append(mentioned | {name})
    while True:
        read = [m.sources[name].coordinates for name in needed & m.sources.keys()]
        reached = [tie for tie in ties if not tie.isdisjoint(needed)] + [
            c.variables for cs in read for c in cs
        ]
        if all(names <= needed for names in reached):
            return needed
        needed.update(*reached)


def _is_never_empty(m: MapForm, name: str) -> bool:
    """Whether a range over sizes has a value whatever they are, and no guard ties it to them."""
    low, high = m.domain.ranges[name]
    sizes = Domain({size: ends for size, ends in m.domain.ranges.items() if size in m.sizes})
    is_mentioned = any(name in guard.variables for guard in m.domain.guards) or any(
        name in end.variables for ends in m.domain.ranges.values() for end in ends
    )
    return not is_mentioned and sizes.is_nonnegative(high - low)
