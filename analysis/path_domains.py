"""A path through a kernel's model as domains of maps, and its terms as their expressions."""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping

from inbounds.analysis.proofs.model.terms import Op, Term, walk
from inbounds.analysis.proofs.obligations.linear import slack
from inbounds.analysis.proofs.obligations.paths import Path, Role
from inbounds.analysis.proofs.obligations.trace import Trace, applications
from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.errors import UnsupportedError
from inbounds.indexing.expr import Expr, as_expr, maximum, minimum, variable

_MOST_CASES = 64  # into which the failed comparisons of one path are split
_MOST_ITERATIONS = 2**63 - 1  # of a loop whose count is left to its guards


def _masked(value: Expr, mask: Expr) -> Expr:
    value, mask = (mask, value) if mask.terms else (value, mask)
    if mask.terms:
        raise UnsupportedError("a map cannot hold a bitwise operation on two variables")
    if mask.constant < 0:
        return value - _masked(value, -mask - 1)
    runs = re.finditer("1+", f"{mask.constant:b}"[::-1])
    return sum((value // 2 ** run.start() % 2 ** len(run[0]) * 2 ** run.start() for run in runs), as_expr(0))


_OPERATIONS: Mapping[Op, Callable[..., Expr]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: operator.floordiv,
    Op.MODULO: operator.mod,
    Op.MIN: minimum,
    Op.MAX: maximum,
    Op.BIT_AND: _masked,
    Op.BIT_OR: lambda x, y: x + y - _masked(x, y),
    Op.BIT_XOR: lambda x, y: x + y - 2 * _masked(x, y),
    Op.WRAP: lambda x, low, high: (x - low) % (high - low + 1) + low,
}


class PathDomains:
    """Each value from data becomes a runtime variable. `ids` names the ids, which every domain has."""

    def __init__(self, trace: Trace, path: Path, ids: Mapping[Term, tuple[str, Term]]) -> None:
        self._trace, self._path, self._ids = trace, path, ids
        self._names: dict[Term, str] = {each.variable: each.variable.label for each in trace.host.ranges}
        self._names |= {term: name for term, (name, _) in ids.items()}
        self._exprs: dict[Term, Expr] = {}
        self.loops: list[str] = []
        self.data: dict[str, Term] = {}

    def expr(self, term: Term) -> Expr:
        """Raises `UnsupportedError` if a map cannot hold it."""
        for each in applications(term):
            if each not in self._exprs:
                self._exprs[each] = variable(self._name(each))
        for part in walk(term, skip=self._exprs):
            if part.op is Op.CONSTANT or part.op is Op.VARIABLE:
                self._exprs[part] = (
                    as_expr(part.label) if part.op is Op.CONSTANT else variable(self._name(part))
                )
            elif part.op in _OPERATIONS:
                self._exprs[part] = _OPERATIONS[part.op](*[self._exprs[each] for each in part.operands])
            else:
                raise UnsupportedError(f"a map cannot hold `{part}`")
        return self._exprs[term]

    def domains(self, *mentioned: Expr) -> Iterator[Domain]:
        """Disjoint domains that make up the path, less its tests of data and any that no map can hold."""
        facts = [step.fact for step in self._path.since() if step.role is Role.BRANCH]
        for case in itertools.islice(itertools.product(*map(self._cases, facts)), _MOST_CASES):
            guards = [guard for part in case for guard in part]
            needed = set[str]().union(*[each.variables for each in mentioned], *[g.variables for g in guards])
            ranges: dict[str, tuple[Expr | int, Expr | int]] = {}
            for term, low, high in reversed(self._path.scope.ranges):
                ends = (
                    self.expr(term if low is None else low),
                    _MOST_ITERATIONS if high is None else self.expr(high),
                )
                is_fixed = all(isinstance(end, Expr) and not end.terms for end in ends)
                if term not in self._ids and (self._name(term) in needed or not is_fixed):
                    ranges[self._name(term)] = ends
                    needed.update(*[as_expr(end).variables for end in ends])
            sizes = {
                name: ranges.pop(name)
                for (term, *_) in self._trace.host.ranges
                if (name := term.label) in ranges
            }
            ids = {name: (0, self.expr(count - 1)) for name, count in self._ids.values()}
            data = {name: self._ends(term) for name, term in self.data.items() if name in needed}
            used = {name for _, high in ids.values() for name in high.variables}
            sizes |= {
                t.label: self._ends(t) for t, *_ in self._trace.host.ranges if t.label in used - sizes.keys()
            }
            domain = Domain({**sizes, **ids, **data, **dict(reversed(ranges.items()))}, guards)
            if not domain.known_empty:
                yield domain

    def _ends(self, term: Term) -> tuple[int, int]:
        low, high = self._trace.intervals.ends(term)
        return int(max(low, -_MOST_ITERATIONS - 1)), int(min(high, 2 * _MOST_ITERATIONS + 1))

    def _name(self, term: Term) -> str:
        if term not in self._names:
            written = term.label.name if term.op is Op.APPLY else term.label.partition("#")[0]
            stem = re.sub(r"^\d|\W", "_", written).strip("_") or "value"
            names = (stem + "_" * count for count in itertools.count())
            self._names[term] = name = next(each for each in names if each not in self._names.values())
            if term.op is Op.APPLY:
                self.data[name] = term
            else:
                self.loops.append(name)
        return self._names[term]

    def _cases(self, fact: Term) -> list[tuple[Guard, ...]]:
        """Disjoint conjunctions. A failure is split by the first comparison that fails."""
        is_negated = fact.op is Op.NOT
        inner = fact.operands[0] if is_negated else fact
        slacks: list[Term | None] = []
        for each in inner.operands if inner.op is Op.AND else [inner]:
            left, right = each.operands if each.op is Op.EQUAL else (None, None)
            slacks += [slack(each)] if left is None or right is None else [left - right, right - left]
        held = [guard for each in slacks if each is not None and (guard := self._guard(each))]
        if not is_negated or len(held) < len(slacks):
            return [() if is_negated else tuple(held)]
        return [(*held[:k], Guard.of(-guard.expr - 1, 0, None)) for k, guard in enumerate(held)]

    def _guard(self, room: Term) -> Guard | None:
        if any(self._trace.intervals.ends(each) == (0, 1) for each in applications(room)):
            return None
        try:
            return Guard.of(self.expr(room), 0, None)
        except UnsupportedError:
            return None
