"""Applies the rules in `rules/` from the leaves up, remembering every answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from inbounds.indexing.expr import (
    Atom,
    Division,
    Expr,
    Extremum,
    Product,
    Quotient,
    Remainder,
    as_expr,
    weighted_sum,
)
from inbounds.indexing.facts import Facts
from inbounds.indexing.rules.division import QUOTIENT_RULES, REMAINDER_RULES
from inbounds.indexing.rules.extrema import EXTREMUM_RULES
from inbounds.indexing.rules.sizes import (
    SIZE_RULES,
    SIZE_SUM_RULES,
    weighted_divisions,
)
from inbounds.indexing.rules.sums import SUM_RULES
from inbounds.indexing.signs import SignProver


class Simplifier:
    """Simplifies under one set of facts. The names of the rules that it applies go to `applied`."""

    def __init__(self, facts: Facts, applied: list[str] | None = None) -> None:
        self.facts = facts
        self.bounds = facts.bounds
        self.is_nonnegative = SignProver(facts).is_nonnegative
        self._applied = applied
        self._simplified: dict[Atom | Expr, Expr] = {}
        self._operations: dict[tuple[object, Expr, object], Expr] = {}
        self._sums: dict[Expr, Expr] = {}

    def simplify(self, expr: Expr) -> Expr:
        return self._rewritten(expr, self._simplified)

    def substitute(self, exprs: Iterable[Expr], values: Mapping[Atom, Expr]) -> tuple[Expr, ...]:
        """Replace atoms by simplified values and simplify, without building the form in between."""
        known: dict[Any, Expr] = dict(values)
        return tuple([self._rewritten(expr, known) for expr in exprs])

    def note(self, rule: str) -> None:
        if self._applied is not None:
            self._applied.append(rule)

    # What follows takes simplified operands. Rules build their answers with these.

    def quotient(self, x: Expr, n: int) -> Expr:
        if n == 1 or not x.terms:
            return x // n
        key = (Quotient, x, n)
        return self._operations.get(key) or self._operation(key, QUOTIENT_RULES, x, n, False)

    def remainder(self, x: Expr, n: int) -> Expr:
        if n == 1 or not x.terms:
            return x % n
        key = (Remainder, x, n)
        return self._operations.get(key) or self._operation(key, REMAINDER_RULES, x, n, True)

    def divide(self, x: Expr, d: Expr, wraps: bool) -> Expr:
        """The remainder if `wraps`, else the quotient, for any divisor."""
        if d.as_int is not None and d.as_int > 0:
            return self.remainder(x, d.as_int) if wraps else self.quotient(x, d.as_int)
        if self.bounds(d).high < 0 <= self.bounds(-d).low:
            return self.divide(-x, -d, wraps) * (-1 if wraps else 1)
        key = (Remainder if wraps else Quotient, x, d)
        if known := self._operations.get(key):
            return known
        return self._operation(key, SIZE_RULES if self.is_nonnegative(d - 1) else (), x, d, wraps)

    def extremum(self, kind: type[Extremum], a: Expr, b: Expr) -> Expr:
        key = (kind, a, b)
        return self._operations.get(key) or self._operation(key, EXTREMUM_RULES, kind, a, b)

    def sum(self, total: Expr) -> Expr:
        """Combine the terms of a sum of simplified atoms."""
        if not total.terms or not total.terms[-1][0].depth:
            return total
        found = self._sums.get(total)
        if found is None:
            found, seen = total, set()
            while found not in seen:  # a sum that no rule changes is seen next
                seen.add(found)
                found = self._combined(found) or found
            self._sums[total] = found
        return found

    def _rewritten(self, expr: Expr, known: dict[Atom | Expr, Expr]) -> Expr:
        found = known.get(expr)
        if found is None:
            parts = []
            for atom, k in expr.terms:
                value = known.get(atom)
                if value is None:
                    operands = [
                        self._rewritten(each, known) if each.terms else each for each in atom.operands
                    ]
                    value = known[atom] = self._atom(atom, operands)
                parts.append((value, k))
            is_atom = len(parts) == 1 and parts[0][1] == 1 and not expr.constant
            found = self.sum(parts[0][0] if is_atom else weighted_sum(parts, expr.constant))
            known[expr] = found = self._settled(found) if self.facts.sums else found
        return found

    def _atom(self, atom: Atom, operands: list[Expr]) -> Expr:
        if isinstance(atom, Division):
            return self.divide(operands[0], operands[1], type(atom) is Remainder)
        if isinstance(atom, Extremum):
            return self.extremum(type(atom), *operands)
        return self._settled(atom.build(*operands) if operands else atom.expr)

    def _operation(
        self, key: tuple[Any, Expr, Any], rules: Iterable[Callable[..., Any]], *given: Any
    ) -> Expr:
        """The answer of the first rule that applies, or else the operation as it is."""
        found: Expr | None
        for rule in rules:
            if found := rule(self, *given):
                self.note(rule.__name__)
                break
        else:
            found = self._settled(key[0].build(key[1], as_expr(key[2])))
        self._operations[key] = found
        return found

    def _settled(self, expr: Expr) -> Expr:
        """The rule `single_value`: an expression whose bounds meet is that constant."""
        low, high = self.bounds(expr)
        if low != high or not expr.terms:
            return expr
        self.note("single_value")
        return as_expr(low)

    def _combined(self, total: Expr) -> Expr | None:
        terms = dict(total.terms)
        for atom in terms:
            if isinstance(atom, Division) and (n := atom.divisor.as_int):
                for rule in SUM_RULES[type(atom)]:
                    if found := rule(self, total, terms, atom, n):
                        self.note(rule.__name__)
                        return found
        if self._is_linear_in_sizes(total):
            return None
        for division, weight in weighted_divisions(total):
            for size_rule in SIZE_SUM_RULES:
                if found := size_rule(self, total, division, weight):
                    self.note(size_rule.__name__)
                    return found
        return None

    @staticmethod
    def _is_linear_in_sizes(total: Expr) -> bool:
        """Whether no term is a product or a division by an expression."""
        for atom, _ in total.terms:
            if type(atom) is Product or (isinstance(atom, Division) and atom.divisor.terms):
                return False
        return True
