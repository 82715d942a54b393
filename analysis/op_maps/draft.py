"""A map taken apart, so that variables can be added, solved for and renamed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.errors import UnsupportedError
from inbounds.indexing.expr import Atom, Expr, ExprLike, Variable, as_expr, replace_atoms, variable
from inbounds.indexing.map import IndexingMap, RuntimeSource


@dataclass
class Draft:
    """A variable in `ranges` is a dimension, or runtime if it has a source, or else a range variable."""

    dimensions: Sequence[str]
    results: Sequence[Expr]
    ranges: dict[str, tuple[int, int]]
    guards: list[Guard]
    sources: dict[str, RuntimeSource]

    @classmethod
    def of(cls, given: IndexingMap) -> Draft:
        ends = given.domain.ranges
        names = (*given.dimensions, *given.range_variables, *given.runtime_variables)
        if given.sizes:
            raise UnsupportedError(f"this map needs constant dimensions, but has the size {min(given.sizes)}")
        ranges = {name: (ends[name].low.constant, ends[name].high.constant) for name in names}
        return cls(given.dimensions, given.results, ranges, list(given.domain.guards), dict(given.sources))

    @property
    def range_variables(self) -> list[str]:
        return [name for name in self.ranges if name not in self.dimensions and name not in self.sources]

    @property
    def domain(self) -> Domain:
        return Domain(self.ranges, self.guards)

    def add_variable(self, low: int, high: int) -> Expr:
        name = next(
            name for number in range(len(self.ranges) + 1) if (name := f"t{number}") not in self.ranges
        )
        self.ranges[name] = (low, high)
        return variable(name)

    def require(self, expr: Expr, low: int, high: int) -> None:
        self.guards.append(Guard.of(expr, low, high))

    def rewrite(self, replacements: Mapping[Atom, Expr]) -> None:
        """Replace atoms in the results, the guards and the sources."""
        self.results = replace_atoms(self.results, replacements)
        guarded = replace_atoms((guard.expr for guard in self.guards), replacements)
        self.guards = [g._replace(expr=expr) for expr, g in zip(guarded, self.guards, strict=True)]
        for name, source in self.sources.items():
            self.sources[name] = replace(source, coordinates=replace_atoms(source.coordinates, replacements))

    def eliminate(self, name: str, value: ExprLike) -> None:
        """Put a value in a variable's place. The variable's range becomes a guard on it."""
        self.require(variable(name), *self.ranges.pop(name))
        self.sources.pop(name, None)
        self.rewrite({Variable(name): as_expr(value)})

    def drop_unused(self) -> None:
        """A runtime variable that can fall outside its range is a condition, and so is always in use."""
        used = {name for name, source in self.sources.items() if source.clamp != self.ranges[name]}
        used.update(self.dimensions, *(e.variables for e in (*self.results, *(g.expr for g in self.guards))))
        pending = list(used)
        while pending:
            if source := self.sources.get(pending.pop()):
                found = frozenset().union(*(coordinate.variables for coordinate in source.coordinates)) - used
                used |= found
                pending += found
        self.ranges = {name: ends for name, ends in self.ranges.items() if name in used}
        self.sources = {name: source for name, source in self.sources.items() if name in used}

    def finished(self) -> IndexingMap:
        """The map, with each kind of variable numbered from 0 in the order of `ranges`."""
        runtime = [name for name in self.ranges if name in self.sources]
        kinds = {"d": self.dimensions, "s": self.range_variables, "rt": runtime}
        names = {old: f"{kind}{n}" for kind, olds in kinds.items() for n, old in enumerate(olds)}
        self.rewrite({Variable(old): variable(new) for old, new in names.items() if old != new})
        self.ranges = {new: self.ranges[old] for old, new in names.items()}
        self.sources = {names[old]: self.sources[old] for old in runtime}
        self.dimensions = tuple(names[old] for old in self.dimensions)
        return IndexingMap(
            self.dimensions,
            tuple(self.results),
            self.domain,
            tuple(self.range_variables),
            tuple(self.sources),
            dict(self.sources),
        )
