"""A set of simplified maps, in which two spellings of one map count once."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterator

from inbounds.analysis.op_maps.draft import Draft
from inbounds.indexing.errors import LimitError
from inbounds.indexing.expr import Expr, Variable, variable
from inbounds.indexing.map import IndexingMap, RuntimeSource

MAX_COMPARED = 16  # a longer list is only rid of maps that are spelled alike
SOLVER_SECONDS = 1.0  # for one question; a map about which it stays open is kept


class MapSet:
    def __init__(self) -> None:
        self._maps: dict[Hashable, IndexingMap] = {}

    def __len__(self) -> int:
        return len(self._maps)

    def add(self, given: IndexingMap) -> None:
        simple = _with_shared_offsets(given).simplify(seconds=0)
        if not simple.domain.known_empty:
            tidy = _without_unused(simple)
            self._maps.setdefault(_spelling(tidy), tidy)

    def extend(self, others: MapSet, step: IndexingMap | None) -> None:
        """Add each of `others`, followed by `step` if there is one."""
        for key, other in others._maps.items():
            if step is None:
                self._maps.setdefault(key, other)
            else:
                self.add(other.then(step))

    def distinct(self) -> list[IndexingMap]:
        """The maps that are not empty, and differ as relations. Unlike adding, this may ask isl."""
        kept: list[IndexingMap] = []
        for each in self._maps.values():
            if not _is_redundant(each, kept if len(self) <= MAX_COMPARED else []):
                kept.append(_without_unused(each.simplify(seconds=SOLVER_SECONDS)))
        return kept


def _is_redundant(given: IndexingMap, others: list[IndexingMap]) -> bool:
    with contextlib.suppress(LimitError):
        return given.is_empty(seconds=SOLVER_SECONDS) or any(
            given.equals(other, seconds=SOLVER_SECONDS)
            for other in others
            if not given.sources and not other.sources and _ranks(given) == _ranks(other)
        )
    return False


def _ranks(given: IndexingMap) -> tuple[int, int]:
    return len(given.dimensions), len(given.results)


def _without_unused(given: IndexingMap) -> IndexingMap:
    if not given.range_variables and not given.runtime_variables:
        return given
    draft = Draft.of(given)
    draft.drop_unused()
    return draft.finished()


def _with_shared_offsets(given: IndexingMap) -> IndexingMap:
    """Runtime variables that clamp the same element in the same way are one variable."""
    if len(set(given.sources.values())) == len(given.sources):
        return given
    draft = Draft.of(given)
    first: dict[RuntimeSource, str] = {}
    for name in given.sources:
        if (twin := first.setdefault(draft.sources[name], name)) != name:
            draft.eliminate(name, variable(twin))
    return draft.finished()


def _spelling(given: IndexingMap) -> Hashable:
    """The map with its inner variables numbered as they appear, whichever op brought them in first."""
    draft = Draft.of(given)
    if len(given.range_variables) > 1 or len(given.runtime_variables) > 1:
        appearance = dict.fromkeys(name for result in given.results for name in _names(result))
        draft.ranges = {name: draft.ranges[name] for name in (*appearance, *draft.ranges)}
        draft.finished()
    ranges, sources = frozenset(draft.ranges.items()), frozenset(draft.sources.items())
    return tuple(draft.results), ranges, frozenset(draft.guards), sources


def _names(expr: Expr) -> Iterator[str]:
    for atom, _ in sorted(expr.terms, key=lambda term: -abs(term[1])):
        yield from [atom.name] if isinstance(atom, Variable) else sorted(atom.variables)
