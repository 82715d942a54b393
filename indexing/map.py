"""The indexing map. This file is its interface; the algorithms are in the modules that it calls."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from inbounds.indexing import checking, composition, map_text, points, variables
from inbounds.indexing.bounds import Bounds
from inbounds.indexing.errors import ArgumentError, Source
from inbounds.indexing.expr import Expr, ExprLike, as_expr, variable
from inbounds.indexing.form import MapForm, RuntimeSource
from inbounds.indexing.isl_bridge import DEFAULT_SECONDS
from inbounds.indexing.simplification import SIMPLIFY_SECONDS, simplified
from inbounds.indexing.syntax import MapSyntax, parse_conditions, parse_map

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from inbounds.indexing.inverse import Collision
    from inbounds.indexing.relations import Difference
    from inbounds.indexing.sympy_bridge import SympyMap

__all__ = ["IndexingMap", "RuntimeSource", "Simplification"]


class Simplification(NamedTuple):
    map: IndexingMap
    rules: tuple[str, ...]  # each once, in the order of first use


@dataclass(frozen=True, init=False, repr=False)
class IndexingMap(MapForm):
    """Results as expressions of dimensions, range variables, runtime variables and sizes, on a domain.

    `==` compares how two maps are written, and `equals` what they mean. A method that takes `seconds` may
    ask isl, and raises `LimitError` rather than guess if that time runs out.
    """

    def _check(self) -> None:
        vars(self).update(domain=checking.checked_domain(self))

    @classmethod
    def parse(cls, text: str | Source) -> IndexingMap:
        """Read `(dimensions)[range variables]{runtime variables} -> (results), domain: ...`."""
        return cls.from_syntax(parse_map(_source(text, "<map>")))

    @classmethod
    def from_syntax(cls, syntax: MapSyntax) -> IndexingMap:
        groups = (syntax.dimensions, syntax.range_variables, syntax.runtime_variables)
        dimensions, *inner = ([node.span.text for node in group] for group in groups)
        results = [node.value for node in syntax.results]
        made = cls(dimensions, results, checking.domain_of(syntax), *inner)  # type: ignore[arg-type]
        vars(made).update(head=syntax.head)
        return made

    @classmethod
    def identity(cls, shape: Sequence[ExprLike]) -> IndexingMap:
        return cls.from_function(lambda *coordinates: coordinates, shape)

    @classmethod
    def from_function(cls, function: Callable[..., Any], shape: Sequence[ExprLike]) -> IndexingMap:
        """The map that `function` computes with Python's operators. Its parameters name the dimensions."""
        parameters = inspect.signature(function).parameters.values()
        names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
        if any(p.kind is p.VAR_POSITIONAL for p in parameters):
            names += [f"d{k}" for k in range(len(names), len(shape))]
        if len(names) != len(shape):
            raise ArgumentError(
                f"the function takes {len(names)} coordinates; the shape has rank {len(shape)}"
            )
        results = function(*map(variable, names))
        ranges = {name: (0, as_expr(extent) - 1) for name, extent in zip(names, shape, strict=True)}
        return cls(names, results if isinstance(results, Iterable) else (results,), ranges)

    @classmethod
    def from_sympy(
        cls,
        dimensions: Sequence[Any],
        results: Sequence[Any],
        ranges: Mapping[Any, tuple[Any, Any]],
        guards: Sequence[Any] = (),
        range_variables: Sequence[Any] = (),
        runtime_variables: Sequence[Any] = (),
    ) -> IndexingMap:
        """Build a map of sympy symbols and expressions. A guard is a relation such as `i + j < n`."""
        from inbounds.indexing.sympy_bridge import SympyMap, map_from_sympy

        return map_from_sympy(
            cls, SympyMap(dimensions, results, ranges, guards, range_variables, runtime_variables)
        )

    @cached_property
    def _steps(self) -> composition.Step | None:
        """How `then` made this map. It lets a later inverse cancel, and is no part of the map's meaning."""
        return None

    def then(self, other: IndexingMap) -> IndexingMap:
        """The map that feeds this one's results to `other`'s dimensions, wherever they are in its domain.

        Sizes are shared by name. `other`'s range and runtime variables follow this map's, renamed if their
        names are taken. The results are simplified as they are built, so that a long chain stays small.
        """
        made, steps = composition.compose(self, other, self._steps)
        vars(made).update(_steps=steps)
        return made

    def restrict(
        self, conditions: str | Mapping[str | Expr, tuple[ExprLike | None, ExprLike | None]]
    ) -> IndexingMap:
        """This map on a part of its domain, such as `"i + j in [0, 9], ..."` or `{i + j: (0, 9), ...}`."""
        return variables.restricted(
            self,
            conditions
            if isinstance(conditions, Mapping)
            else parse_conditions(_source(conditions, "<conditions>")),
        )

    def with_sizes(self, **values: ExprLike) -> IndexingMap:
        """This map with numbers, or expressions of other sizes, in place of sizes."""
        return variables.with_sizes(self, {name: as_expr(value) for name, value in values.items()})

    def simplify(
        self, *, drop_unused: bool = False, rescale: bool = False, seconds: float = SIMPLIFY_SECONDS
    ) -> IndexingMap:
        """An equal map with simpler results, tighter ranges and fewer guards.

        Every variable is kept as it is, unless `drop_unused` removes the range and runtime variables that
        nothing depends on, or `rescale` turns strided range variables into dense ones. isl gets `seconds` to
        find an empty domain and implied guards; with 0, only the named rules are used.
        """
        return self._simplified(None, drop_unused, rescale, seconds)

    def simplify_with_rules(
        self, *, drop_unused: bool = False, rescale: bool = False, seconds: float = SIMPLIFY_SECONDS
    ) -> Simplification:
        """What `simplify` returns, and the names of the rules that it applied."""
        applied: list[str] = []
        return Simplification(
            self._simplified(applied, drop_unused, rescale, seconds), (*dict.fromkeys(applied),)
        )

    def is_empty(self, *, seconds: float = DEFAULT_SECONDS) -> bool:
        """Whether the domain has no point, for any sizes."""
        return points.find_point(self.domain, seconds=seconds) is None

    def result_ranges(self, *, seconds: float = DEFAULT_SECONDS) -> tuple[Bounds, ...]:
        """The least and the greatest value that each result takes, over all sizes."""
        from inbounds.indexing.relations import result_ranges

        return result_ranges(self, seconds)

    def difference(self, other: IndexingMap, *, seconds: float = DEFAULT_SECONDS) -> Difference | None:
        """A pair of a point and a result that only one of two maps relates, or None if they are equal."""
        from inbounds.indexing.relations import difference

        return difference(self, other, seconds)

    def equals(self, other: IndexingMap, *, seconds: float = DEFAULT_SECONDS) -> bool:
        """Whether both maps give each point of the dimensions the same set of results, for all sizes."""
        return self.difference(other, seconds=seconds) is None

    def collision(self, *, seconds: float = DEFAULT_SECONDS) -> Collision | None:
        """Two points with different dimensions and equal results, or None if there are none."""
        from inbounds.indexing.inverse import collision

        return collision(self, seconds)

    def invert(self, *, seconds: float = DEFAULT_SECONDS) -> IndexingMap:
        """The map from results back to dimensions. Raises `NotInvertibleError`, with the colliding pair."""
        from inbounds.indexing.inverse import invert

        return invert(self, seconds)

    def __call__(self, /, *dimensions: ArrayLike, **named: ArrayLike) -> tuple[Any, ...]:
        """The exact results at integers, or arrays that broadcast together. The domain is not consulted."""
        from inbounds.indexing.arrays import evaluate_map

        return evaluate_map(self, dimensions, named)

    def contains(self, /, *dimensions: ArrayLike, **named: ArrayLike) -> bool | NDArray[Any]:
        """Whether the domain has this point, or each of these points."""
        from inbounds.indexing.arrays import map_contains

        return map_contains(self, dimensions, named)

    def to_sympy(self) -> SympyMap:
        """The arguments of `from_sympy` that give this map."""
        from inbounds.indexing.sympy_bridge import map_to_sympy

        return map_to_sympy(self)

    def to_isl(self, *, seconds: float = DEFAULT_SECONDS) -> Any:
        """The `islpy.Map` from dimensions to results. Sizes and runtime variables are its parameters."""
        from inbounds.indexing.relations import to_isl

        return to_isl(self, seconds)

    def _simplified(
        self, applied: list[str] | None, drop: bool, rescale: bool, seconds: float
    ) -> IndexingMap:
        made = simplified(self, applied, drop, rescale, seconds)
        if not (drop or rescale):
            vars(made).update(_steps=self._steps)
        return made

    def __str__(self) -> str:
        return map_text.text(self)

    def __repr__(self) -> str:
        return f"IndexingMap.parse({str(self)!r})"

    def _repr_latex_(self) -> str:
        return map_text.latex(self)

    def __reduce__(self) -> tuple[Any, ...]:
        inner = (self.range_variables, self.runtime_variables, dict(self.sources))
        return IndexingMap, (self.dimensions, self.results, self.domain, *inner)


def _source(text: str | Source, name: str) -> Source:
    if not isinstance(text, str | Source):
        raise ArgumentError(f"expected text, got {type(text).__name__}")
    return Source(text, name) if isinstance(text, str) else text
