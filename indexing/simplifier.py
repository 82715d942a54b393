"""Applies the rules in `rules/` from the leaves up, remembering every answer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from inbounds.indexing.expr import (
    Atom,
    Division,
    Expr,
    Extremum,
    Quotient,
    Remainder,
    as_expr,
    from_terms,
    weighted_sum,
)
from inbounds.indexing.facts import Facts
from inbounds.indexing.rules import division
from inbounds.indexing.rules.extrema import EXTREMUM_RULES
from inbounds.indexing.rules.sizes import (
    SIZE_RULES,
    SIZE_SUM_RULES,
    weighted_divisions,
)
from inbounds.indexing.rules.sums import PLAIN_SUM_RULES, SUM_RULES
from inbounds.indexing.signs import Refuter, SignProver


class Simplifier:
    """Simplifies under one set of facts. The names of the rules that it applies go to `applied`."""

    def __init__(
        self, facts: Facts, applied: list[str] | None = None, is_refuted: Refuter | None = None
    ) -> None:
        self.facts = facts
        self.bounds = facts.bounds
        self.is_nonnegative = SignProver(facts, is_refuted).is_nonnegative
        self._applied = applied
        self._simplified: dict[Atom | Expr, Expr] = {}
        self._operations: dict[tuple[object, Expr, object], Expr] = {}
        self._sums: dict[Expr, Expr] = {}

    def simplify(self, expr: Expr) -> Expr:
        return self._simplified.get(expr) or self._rewritten(expr, self._simplified)

    def substitute(self, exprs: Iterable[Expr], values: Mapping[Atom, Expr]) -> tuple[Expr, ...]:
        """Replace atoms by simplified values and simplify, without building the form in between."""
        known: dict[Any, Expr] = dict(values)
        results = tuple([self._rewritten(expr, known) for expr in exprs])
        self._simplified.update(zip(results, results, strict=True))
        return results

    def note(self, rule: str) -> None:
        if self._applied is not None:
            self._applied.append(rule)

    # What follows takes simplified operands. Rules build their answers with these.

    def quotient(self, x: Expr, n: int) -> Expr:
        return self._operations.get((Quotient, x, n)) or self._by_constant(Quotient, x, n)

    def remainder(self, x: Expr, n: int) -> Expr:
        return self._operations.get((Remainder, x, n)) or self._by_constant(Remainder, x, n)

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
            found, seen = total, [total]
            while (combined := self._combined(found)) and combined not in seen:
                seen.append(found := combined)
            self._sums[total] = found = combined or found
        return found

    def _rewritten(self, expr: Expr, known: dict[Atom | Expr, Expr]) -> Expr:
        found = known.get(expr)
        if found is None:
            parts = []
            for atom, k in expr.terms:
                parts.append((known.get(atom) or self._atom(atom, known), k))
            is_atom = len(parts) == 1 and atom.expr is expr
            found = self.sum(parts[0][0] if is_atom else weighted_sum(parts, expr.constant))
            known[expr] = found = self._settled(found) if self.facts.sums else found
        return found

    def _atom(self, atom: Atom, known: dict[Atom | Expr, Expr]) -> Expr:
        if atom.radix:
            divide = self.quotient if type(atom) is Quotient else self.remainder
            found = divide(self._rewritten(atom.operands[0], known), atom.radix)
        else:
            operands = [self._rewritten(each, known) for each in atom.operands]
            if isinstance(atom, Division):
                found = self.divide(operands[0], operands[1], type(atom) is Remainder)
            elif isinstance(atom, Extremum):
                found = self.extremum(type(atom), *operands)
            else:
                found = self._settled(atom.build(*operands) if operands else atom.expr)
        known[atom] = found
        return found

    def _by_constant(self, kind: type[Division], x: Expr, n: int) -> Expr:
        if n == 1 or not x.terms:
            return kind.build(x, n)
        wraps = kind is Remainder
        for rule in (division.ATOM_RULES if x.terms[0][0].expr is x else division.RULES)[kind]:
            if found := rule(self, x, n, wraps):
                self.note(rule.__name__)
                break
        else:
            found = self._settled(kind(x, from_terms(n, ())).expr)
        self._operations[kind, x, n] = found
        return found

    def _operation(
        self, key: tuple[Any, Expr, Expr], rules: Iterable[Callable[..., Any]], *given: Any
    ) -> Expr:
        """The answer of the first rule that applies, or else the operation as it is."""
        found: Expr | None
        for rule in rules:
            if found := rule(self, *given):
                self.note(rule.__name__)
                break
        else:
            found = self._settled(key[0].build(*key[1:]))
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
        is_plain = not self.facts.congruences and bool(terms) and min(terms.values()) > 0
        rules, is_nonlinear = PLAIN_SUM_RULES if is_plain else SUM_RULES, False
        for atom in terms:
            if atom.is_nonlinear:
                is_nonlinear = True
            elif atom.radix:
                for rule in rules[type(atom)]:
                    if found := rule(self, total, terms, atom, atom.radix):
                        self.note(rule.__name__)
                        return found
        for factor, weight in weighted_divisions(total) if is_nonlinear else ():
            for size_rule in SIZE_SUM_RULES:
                if found := size_rule(self, total, factor, weight):
                    self.note(size_rule.__name__)
                    return found
        return None
