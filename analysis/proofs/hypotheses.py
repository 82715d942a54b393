"""Polynomial inequalities, proved as sums of products of what a domain says (Handelman certificates).

This is what handles sizes that multiply and divide each other. Each step of the search replaces the goal by
one that implies it: the goal less a nonnegative multiple of a fact.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator

from inbounds.analysis.proofs.polynomials import (
    Monomial,
    coefficients,
    cofactor,
    common_factors,
    divide,
    monomials,
)
from inbounds.analysis.proofs.verdict import Deadline
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import (
    ONE,
    ZERO,
    Atom,
    Division,
    Expr,
    Maximum,
    Minimum,
    Product,
    Remainder,
    Variable,
    atoms_of,
    factors_of,
    from_terms,
    product_of,
    weighted_sum,
)

_GOALS = 60  # expanded in one search
_MAX_DEGREE = 12


class Hypotheses:
    """Expressions that are at least 0 all over a domain: its own lines, and what its atoms mean."""

    def __init__(self, domain: Domain, deadline: Deadline) -> None:
        self.domain = domain
        self._known: dict[Expr, None] = {}
        self._is_started = False
        self._deadline = deadline
        self._defined: set[Atom] = set()
        self._uncapped: list[Division] = []

    @property
    def known(self) -> Iterable[Expr]:
        self._start()
        return self._known

    def imply(self, goal: Expr) -> bool:
        """True only if `goal >= 0` is proved."""
        if self.domain.bounds(goal).low >= 0:
            return True
        if self.domain.corners.refuting(goal) is not None:
            return False  # a search that fails is far dearer than one that ends in a proof
        self._start()
        self._define([goal])
        while self._uncapped:
            self._cap(self._uncapped.pop(0))
        return self._search(goal)

    def positive(self, expr: Expr) -> Expr | None:
        """Whichever of `expr` and `-expr` is proved to be at least 1."""
        if self.domain.bounds(expr).high < 0:
            return -expr
        return next((signed for signed in (expr, -expr) if self.imply(signed - 1)), None)

    def _start(self) -> None:
        """Many goals are settled without the facts, so they are gathered on first use."""
        if not self._is_started:
            self._is_started = True
            self._add(self.domain.inequalities)
            self._define(self.domain.inequalities)

    def _add(self, facts: Iterable[Expr]) -> None:
        self._known.update(dict.fromkeys([_lowest_terms(fact) for fact in facts if fact.as_int != 0]))

    def _define(self, exprs: Iterable[Expr]) -> None:
        for atom in atoms_of(exprs):
            if atom not in self._defined:
                self._deadline.check()
                self._defined.add(atom)
                self._add(self._meaning(atom))

    def _meaning(self, atom: Atom) -> Iterator[Expr]:
        if isinstance(atom, Variable) or atom.is_nonlinear:
            low, high = self.domain.bounds(atom.expr)
            if low != -math.inf:
                yield atom.expr - int(low)
            if high != math.inf:
                yield int(high) - atom.expr
        if isinstance(atom, Product):
            if all(self._sign(factor, strict=True) > 0 for factor in atom.operands):
                yield from (atom.expr - factor for factor in atom.operands)
        elif isinstance(atom, Minimum):
            yield from (operand - atom.expr for operand in atom.operands)
        elif isinstance(atom, Maximum):
            yield from (atom.expr - operand for operand in atom.operands)
        elif isinstance(atom, Division):
            yield from self._division(atom)

    def _division(self, atom: Division) -> Iterator[Expr]:
        numerator, divisor = atom.operands
        sign = self._sign(divisor, strict=True)
        sign = sign or next((each for each in (1, -1) if self._search(divisor * each - 1)), 0)
        if not sign:
            return
        quotient = numerator // divisor
        rest = numerator - divisor * quotient
        if isinstance(atom, Remainder):
            self._define([quotient])
            yield from (atom.expr - rest, rest - atom.expr)
            rest = atom.expr
        elif divisor.terms and sign > 0:
            self._uncapped.append(atom)
        yield from (rest * sign, (divisor - rest) * sign - 1)

    def _cap(self, quotient: Division) -> None:
        """`x < m * n` gives `x / n < m`. Take each `m * n` from a fact that bounds something in `x`."""
        numerator, divisor = quotient.operands
        for fact in list(self._known):
            limit = weighted_sum([(atom.expr, k) for atom, k in fact.terms if k > 0], fact.constant + 1)
            cap, rest = divide(limit, divisor)
            related = not (fact - limit).variables.isdisjoint(numerator.variables)
            if rest is ZERO and related and cap is not ZERO and self._search(limit - 1 - numerator):
                self._add([cap - 1 - quotient.expr])

    def _search(self, goal: Expr) -> bool:
        """Best first: the shortest goal is the likeliest to be nearly proved."""
        seen: set[Expr] = set()
        queue: list[tuple[int, int, int, Expr]] = []
        successors, steps = [goal], 0
        for _ in range(_GOALS):
            self._deadline.check()
            for successor in map(self._reduced, successors):
                if successor in seen:
                    continue
                seen.add(successor)
                low, high = self.domain.bounds(successor)
                if low >= 0 or successor in self._known:
                    return True
                degrees = [len(factors_of(atom)) for atom, _ in successor.terms]
                if high >= 0 and max(degrees) <= _MAX_DEGREE:
                    heapq.heappush(queue, (sum(degrees) + steps, len(seen), steps + 1, successor))
            if not queue:
                break
            _, _, steps, goal = heapq.heappop(queue)
            successors = self._successors(goal)
        return False

    def _reduced(self, goal: Expr) -> Expr:
        """An equivalent goal without common factors."""
        if not goal.constant:
            shared = common_factors(factors_of(atom) for atom, _ in goal.terms)
            if positive := [factor for factor in shared if self.domain.bounds(factor.expr).low >= 1]:
                goal = divide(goal, product_of(positive))[0]
        return _lowest_terms(goal)

    def _successors(self, goal: Expr) -> list[Expr]:
        """Every proof must cancel each term that can be negative, so one of them is enough to branch on."""
        harmful = [(atom, k) for atom, k in goal.terms if self._sign(atom.expr * k) <= 0]
        if not harmful:
            return [each for atom, k in goal.terms for each in self._cancelled(goal, atom, k)]
        ways = [list(self._cancelled(goal, atom, k)) for atom, k in harmful[-2:]]
        return [each for way in ways for each in way]

    def _cancelled(self, goal: Expr, atom: Atom, k: int) -> Iterator[Expr]:
        """Goals without the term `k * atom`. For `scale >= 1`, `goal >= 0` is `scale * (goal + 1) > 0`."""
        factors = factors_of(atom)
        for fact in self._known:
            if fact.variables.isdisjoint(atom.variables):
                continue
            for term, c in monomials(fact):
                rest = cofactor(factors, term) if term else None
                if rest is not None and (sign := self._sign_of_product(rest)) * c * k > 0:
                    common = math.gcd(c, k)
                    multiplier = product_of(rest) * (sign * abs(k) // common)
                    yield (goal + 1) * (abs(c) // common) - 1 - multiplier * fact
            if not isinstance(atom, Product):
                scale = coefficients(fact, lambda other: other is not atom).get(atom.expr, ZERO)
                if scale.terms and self._sign(scale * k, strict=True) > 0:
                    yield (goal + 1) * scale * (k // abs(k)) - 1 - fact * abs(k)

    def _sign_of_product(self, factors: Monomial) -> int:
        return self._sign(product_of(factors) if factors else ONE)

    def _sign(self, expr: Expr, strict: bool = False) -> int:
        """1 or -1 if intervals keep `expr` to one side of zero, and otherwise 0."""
        low, high = self.domain.bounds(expr)
        return 1 if low >= strict else -1 if high <= -strict else 0


def _lowest_terms(fact: Expr) -> Expr:
    """The same inequality over the integers, with coprime coefficients."""
    common = math.gcd(*[k for _, k in fact.terms])
    if common <= 1:
        return fact
    return from_terms(fact.constant // common, tuple([(atom, k // common) for atom, k in fact.terms]))
