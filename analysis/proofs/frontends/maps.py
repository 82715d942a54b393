"""The four claims about a map that a user wrote."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from inbounds.analysis.proofs.frontends.expressions import OPERATIONS
from inbounds.analysis.proofs.model import terms
from inbounds.analysis.proofs.model.machine import S32, S64, U32, IntType
from inbounds.analysis.proofs.model.terms import Term, all_of, equal, evaluate, implies, within
from inbounds.analysis.proofs.obligations.pairs import Second
from inbounds.analysis.proofs.obligations.questions import (
    Always,
    Conjecture,
    Covered,
    Exclusive,
    Failure,
    Footprint,
    Obligation,
    Range,
    Scope,
    Witness,
)
from inbounds.analysis.proofs.report.text import quoted
from inbounds.indexing.checking import check_written_divisors
from inbounds.indexing.domain import Domain
from inbounds.indexing.errors import MapError, Source, Span
from inbounds.indexing.map import IndexingMap
from inbounds.indexing.syntax import DIVISIONS, Condition, MapSyntax, Node, parse_expressions

INDEX_TYPES = {str(each): each for each in (S32, U32, S64)}
CHECKS = ("bounds", "races", "coverage", "overflow")
SUBJECT = "the map"

_PASSES_ON = frozenset({"number", "name", "min", "max"})  # these make no new value


def extents_of(shape: Source, syntax: MapSyntax, m: IndexingMap) -> tuple[Node, ...]:
    nodes = parse_expressions(shape)
    if len(nodes) != len(m.results) and not syntax.head.text.startswith("KNOWN"):
        message = f"the shape has rank {len(nodes)}, but the map has {len(m.results)} result(s)"
        raise MapError(message, Span(shape, 0, len(shape.text)))
    for root in nodes:
        for node in root.walk():
            if node.operator == "name" and str(node.value) in m.variables:
                raise MapError(
                    f"{node.value} is a variable of the map, and a shape may use only sizes", node.span
                )
        if root.value.as_int is not None and root.value.as_int < 0:
            raise MapError("an extent cannot be negative", root.span)
    check_written_divisors(nodes, m.domain)
    return nodes


class WrittenMap:
    """A map and the shape that it indexes, as terms."""

    def __init__(self, syntax: MapSyntax, shape: Source | None) -> None:
        self._syntax, m = syntax, IndexingMap.from_syntax(syntax)
        extents = () if shape is None else extents_of(shape, syntax, m)
        self._ranges = m.domain.ranges
        self._terms: dict[Node, Term] = {}
        self.shape = tuple(map(self._term, extents))
        # `KNOWN EMPTY` has no results, and fits a shape of any rank.
        self._place = tuple(map(self._term, syntax.results)) or (terms.ZERO,) * len(extents)
        self._owner = tuple(map(terms.variable, m.dimensions))

        ranged = {str(line.expr.value): line for line in syntax.ranges}
        # A size's first line is a guard, if it mentions a variable.
        self._lines = [
            *[line for name, line in reversed(ranged.items()) if name not in m.domain.ranges],
            *syntax.guards,
        ]
        ranges = {name: Range(*map(self._term, ranged[name][:3])) for name in m.domain.ranges}
        self._guards = [self._condition(line) for line in self._lines]
        names = frozenset().union(*[term.variables for term in self._terms.values()])
        sizes = [Range(terms.variable(name), terms.ONE, None) for name in sorted(names.difference(ranges))]
        sizes += [
            Range(variable, terms.maximum(1 if low is None else low, 1), high)
            for name, (variable, low, high) in ranges.items()
            if name not in m.variables
        ]
        self.sizes = Scope(tuple(sizes))
        self._box = self.sizes.over(*[each for name, each in ranges.items() if name in m.variables])
        self.domain = self._box.where(*self._guards)

    def conjecture(self, check: str, index_type: IntType) -> Conjecture:
        if check == "overflow":
            return Conjecture(
                check, f"{SUBJECT} in {index_type}", tuple(self._overflow(index_type)), _outside
            )
        return {"bounds": self._bounds, "races": self._races, "coverage": self._coverage}[check]()

    def divisions(self) -> Iterator[tuple[Span, Scope]]:
        """Each `/` and `mod`, and the points at which it has a negative operand."""
        for node, scope in self._operations():
            if node.operator in ("/", "mod"):
                yield node.span, scope.where(terms.any_of(*[self._terms[each] < 0 for each in node.operands]))

    def _bounds(self) -> Conjecture:
        spans = [node.span for node in self._syntax.results] or [self._syntax.head] * len(self.shape)
        axes = enumerate(zip(spans, self._place, self.shape, strict=True))
        obligations = [
            _stays_in(self.domain, Range(index, terms.ZERO, extent - 1), span, f"axis {axis}")
            for axis, (span, index, extent) in axes
        ]
        return Conjecture("bounds", SUBJECT, tuple(obligations), _outside)

    def _races(self) -> Conjecture:
        second = Second(self.domain, {each.variable for each in self.sizes.ranges})
        results = self._syntax.results
        span = replace(results[0].span, end=results[-1].span.end) if results else None

        def pair(*_: Footprint) -> Always:
            same = [
                all_of(*[equal(each, second(each)) for each in part]) for part in (self._place, self._owner)
            ]
            return Always(second.beside(self.domain), implies(*same), span)

        def replay(_: Obligation, witness: Witness) -> Failure:
            element = tuple(evaluate(index, witness) for index in self._place)
            other = {each.variable: witness[second(each.variable)] for each in self.domain.ranges}
            points = _point(self.domain, witness), _point(self.domain, other)
            return Failure(f"two threads touch element {list(element)}", *points, element)

        access = (Footprint(self.domain, self._place, self._owner),)
        return Conjecture("races", SUBJECT, (Exclusive(self.sizes, access, access, pair),), replay)

    def _coverage(self) -> Conjecture:
        """A guard on the sizes alone is an assumption."""
        names = {each.variable.label for each in self.sizes.ranges}
        promised = {
            g: line
            for g, line in zip(self._guards, self._lines, strict=True)
            if g.variables and g.variables <= names
        }
        element = tuple(terms.variable(f"#element {axis}") for axis in range(len(self.shape)))
        axes = [Range(each, terms.ZERO, extent - 1) for each, extent in zip(element, self.shape, strict=True)]
        covered = Covered(
            self.sizes.where(*promised).over(*axes), element, (Footprint(self.domain, self._place),)
        )

        def replay(_: Obligation, witness: Witness) -> Failure:
            missed = tuple(witness[each] for each in element)
            return Failure(
                f"nothing writes element {list(missed)}", _point(self.sizes, witness), element=missed
            )

        assumptions = tuple(
            "{} in [{}, {}]".format(*[n.value for n in line[:3]]) for line in promised.values()
        )
        return Conjecture("coverage", "the shape", (covered,), replay, assumptions=assumptions)

    def _overflow(self, index_type: IntType) -> Iterator[Always]:
        syntax, ends = self._syntax, (terms.constant(index_type.low), terms.constant(index_type.high))
        declared = (*syntax.dimensions, *syntax.range_variables, *syntax.runtime_variables)
        for node, scope in (*[(each, self._box) for each in declared], *self._operations()):
            yield _stays_in(scope, Range(self._term(node), *ends), node.span, str(index_type))

    def _operations(self) -> Iterator[tuple[Node, Scope]]:
        """What the device computes, operands first: guards on the whole box, and results where they hold.

        A guard's divisor may be kept from zero by the guards before it, and then it is computed only there.
        """
        box = Domain(self._ranges)
        for position, line in enumerate(self._lines):
            nodes = list(_computed(line[:3]))
            divisors = [each.operands[1].value for each in nodes if each.operator in DIVISIONS]
            is_total = all(box.is_nonnegative(each - 1) or box.is_nonnegative(-each - 1) for each in divisors)
            yield from (
                (each, self._box if is_total else self._box.where(*self._guards[:position])) for each in nodes
            )
        yield from ((each, self.domain) for each in _computed(self._syntax.results))

    def _condition(self, line: Condition) -> Term:
        return within(*map(self._term, line[:3]))

    def _term(self, root: Node) -> Term:
        for node in () if root in self._terms else root.walk():
            if node.operands:
                self._terms[node] = OPERATIONS[node.operator](*[self._terms[each] for each in node.operands])
            elif node.operator == "name":
                self._terms[node] = terms.variable(str(node.value))
            else:
                self._terms[node] = terms.constant(node.value.constant)
        return self._terms[root]


def _computed(roots: Iterable[Node]) -> Iterator[Node]:
    """A negative literal is a number like any other."""
    for node in (node for root in roots for node in root.walk()):
        if node.operator not in _PASSES_ON and not (
            node.operator == "neg" and node.operands[0].operator == "number"
        ):
            yield node


def _stays_in(scope: Scope, limits: Range, span: Span, what: str) -> Always:
    return Always(scope, within(*limits), span, limits, what)


def _outside(obligation: Obligation, witness: Witness) -> Failure:
    """A map has no statements to run: the solver has already evaluated it as it is written."""
    assert isinstance(obligation, Always) and obligation.limits and obligation.span
    value, low, high = (evaluate(part, witness) for part in obligation.limits if part is not None)
    reason = f"{quoted(obligation.span)} is {value}, outside the range [{low}, {high}] of {obligation.what}"
    return Failure(reason, _point(obligation.scope, witness), value=value)


def _point(scope: Scope, witness: Witness) -> dict[str, int]:
    return {each.variable.label: witness[each.variable] for each in scope.ranges}
