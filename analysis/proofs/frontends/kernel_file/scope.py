"""The names at one place in a kernel file, and the expressions that are written there.

Its domain serves only to refuse a file that has no meaning, as when it may divide by 0. No proof reads it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from inbounds.analysis.proofs.frontends.kernel_file.document import Entry, unknown
from inbounds.indexing.checking import check_written_divisors
from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.errors import ParseError, Span
from inbounds.indexing.expr import Expr, ExprLike, variable
from inbounds.indexing.syntax import NAME, Node, parse_conditions, parse_expressions

_COMPARISON = re.compile(r"<=|>=|==|<|>")
_GUARDS: Mapping[str, Callable[[Expr, Expr], Guard]] = {
    "<": lambda left, right: Guard.of(left, None, right - 1),
    "<=": lambda left, right: Guard.of(left, None, right),
    "==": lambda left, right: Guard.of(left, right, right),
    ">=": lambda left, right: Guard.of(left, right, None),
    ">": lambda left, right: Guard.of(left, right + 1, None),
}


class Test(NamedTuple):
    """Two sides and the `sign` between them, or for "in" a value and its two ends."""

    sign: str
    nodes: tuple[Node, ...]
    guard: Guard


@dataclass(frozen=True, slots=True)
class Scope:
    domain: Domain
    values: Mapping[str, Expr]

    def naming(self, name: str, value: Expr) -> Scope:
        return replace(self, values={**self.values, name: value})

    def declaring(self, name: str, low: ExprLike, high: ExprLike) -> Scope:
        return Scope(self.domain.with_variable(name, low, high), {**self.values, name: variable(name)})

    def where(self, guards: Iterable[Guard]) -> Scope:
        domain = self.domain
        for guard in guards:
            domain = domain.with_guard(*guard)
        return replace(self, domain=domain)

    def new_name(self, name: str, span: Span) -> str:
        if not NAME.fullmatch(name):
            raise ParseError(f"{name!r} is not a name that an expression could use", span)
        if name in self.values:
            raise ParseError(f"{name} is defined already", span)
        return name

    def expressions(self, entry: Entry) -> list[Node]:
        """From a list, or from one string with commas."""
        return [node for item in entry.items for node in self._parsed(item.text)]

    def expression(self, entry: Entry) -> Node:
        return self._only(entry.text)

    def tests(self, entry: Entry) -> list[Test]:
        """From comparisons such as `0 <= i < n`, or from a map's `i in [0, n - 1]`. All must hold."""
        found: list[Test] = []
        for item in entry.items:
            found += self.where(test.guard for test in found)._tests(item.text)
        if not found:
            raise entry.error("holds no condition")
        return found

    def _tests(self, span: Span) -> Iterator[Test]:
        signs = list(_COMPARISON.finditer(span.source.text, span.start, span.end))
        if not signs:
            for *nodes, _ in parse_conditions(span, self.values):
                expr, low, high = self._checked(nodes)
                yield Test("in", (expr, low, high), Guard(expr.value, low.value, high.value))
            return
        cuts = [span.start, *(end for sign in signs for end in sign.span()), span.end]
        sides = [self._only(Span(span.source, *ends)) for ends in zip(cuts[::2], cuts[1::2], strict=True)]
        for left, sign, right in zip(sides, signs, sides[1:], strict=False):
            yield Test(sign[0], (left, right), _GUARDS[sign[0]](left.value, right.value))

    def _only(self, span: Span) -> Node:
        nodes = self._parsed(span)
        if len(nodes) != 1:
            raise ParseError("expected one expression", span)
        return nodes[0]

    def _parsed(self, span: Span) -> list[Node]:
        return self._checked(parse_expressions(span, self.values))

    def _checked(self, nodes: Iterable[Node]) -> list[Node]:
        roots = list(nodes)
        for root in roots:
            for node in root.walk():
                if node.operator == "name" and (name := name_of(node)) not in self.values:
                    raise unknown(f"name {name!r}", name, self.values, node.span)
        check_written_divisors(roots, self.domain)
        return roots


def name_of(node: Node) -> str:
    """A name's span takes in the parentheses around it."""
    return re.sub(r"\W", "", node.span.text)
