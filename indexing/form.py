"""What an indexing map is made of. The algorithms take this, and `map.IndexingMap` offers them as methods."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Self, TypeVar

from inbounds.indexing.domain import Domain
from inbounds.indexing.errors import Source, Span
from inbounds.indexing.expr import Expr, ExprLike, as_expr


@dataclass(frozen=True, slots=True)
class RuntimeSource:
    """The element that a runtime variable is read from."""

    operand: int | str  # an operand's number, or the name of the instruction in a fusion that computes it
    coordinates: tuple[Expr, ...]  # over the map's variables
    clamp: tuple[int, int] | None = None  # None: a value outside the variable's range is outside the domain


@dataclass(frozen=True, init=False, repr=False)
class MapForm:
    dimensions: tuple[str, ...]
    results: tuple[Expr, ...]
    domain: Domain
    range_variables: tuple[str, ...]
    runtime_variables: tuple[str, ...]
    sources: Mapping[str, RuntimeSource] = field(hash=False)

    def __init__(
        self,
        dimensions: Iterable[str],
        results: Iterable[ExprLike],
        domain: Domain | Mapping[str, tuple[ExprLike, ExprLike]],
        range_variables: Iterable[str] = (),
        runtime_variables: Iterable[str] = (),
        sources: Mapping[str, RuntimeSource] = MappingProxyType({}),
    ) -> None:
        vars(self).update(
            dimensions=tuple(dimensions),
            results=tuple(map(as_expr, results)),
            domain=domain if isinstance(domain, Domain) else Domain(domain),
            range_variables=tuple(range_variables),
            runtime_variables=tuple(runtime_variables),
            sources=MappingProxyType(dict(sources)),
        )
        self._check()

    def _check(self) -> None:
        """A subclass refuses a map without a meaning here."""

    @property
    def variables(self) -> tuple[str, ...]:
        return self.dimensions + self.range_variables + self.runtime_variables

    @cached_property
    def sizes(self) -> tuple[str, ...]:
        """The names that the map mentions and does not declare, sorted."""
        names = self.domain.names.union(*[expr.variables for expr in self.exprs])
        return tuple(sorted(names.difference(self.variables)))

    @property
    def exprs(self) -> tuple[Expr, ...]:
        """The results, and the coordinates that runtime variables are read at."""
        return (*self.results, *[each for source in self.sources.values() for each in source.coordinates])

    @cached_property
    def head(self) -> Span:
        """Where the dimensions are declared: in the text that was parsed, or in one made for errors."""
        text = head_text(self)
        return Span(Source(f"{text} -> ...", "<map>"), 0, len(text))

    def rebuilt(self, domain: Domain, rewrite: Callable[[Sequence[Expr]], Iterable[Expr]]) -> Self:
        """The same variables on another domain, with `rewrite` applied to `exprs`."""
        sources = {n: replace(s, coordinates=(*rewrite(s.coordinates),)) for n, s in self.sources.items()}
        results = tuple(rewrite(self.results))
        if domain is self.domain and results == self.results and sources == self.sources:
            return self
        return replace(self, results=results, domain=domain, sources=sources)


Map = TypeVar("Map", bound=MapForm)  # an algorithm returns the class that it is given


def head_text(m: MapForm) -> str:
    inner = (("[{}]", m.range_variables), ("{{{}}}", m.runtime_variables))
    return f"({', '.join(m.dimensions)})" + "".join(
        form.format(", ".join(names)) for form, names in inner if names
    )
