"""Proofs that a polynomial is nonnegative, for when intervals lose the link between a variable and a size.

A step subtracts from the goal a known nonnegative sum, times a nonnegative monomial, so that one term
cancels. `m*n - 1 - (i*n + j)` loses `n - 1 - j`, then `n * (m - 1 - i)`, and 0 is left.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterator

from inbounds.indexing.bounds import Bounds, is_finite
from inbounds.indexing.expr import (
    MAX_DEGREE,
    Atom,
    Division,
    Expr,
    Extremum,
    Minimum,
    Product,
    Quotient,
    factors_of,
    product_of,
)
from inbounds.indexing.facts import Facts

# A count and not a time, so that the machine's load never changes an answer.
_STEPS = 200
_LARGEST_GOAL = 24

# Whether a point is known at which a goal is negative. That spares a search that would fail.
Refuter = Callable[[Expr], bool]


class SignProver:
    def __init__(self, facts: Facts, is_refuted: Refuter | None = None) -> None:
        self._facts, self._is_refuted = facts, is_refuted
        self._answers: dict[Expr, bool] = {}
        self._known: dict[Atom, list[Expr]] = {}

    def is_nonnegative(self, goal: Expr) -> bool:
        low, high = self._facts.bounds(goal)
        if low >= 0 or high < 0 or not self._is_correlated(goal):
            return bool(low >= 0)
        if goal not in self._answers:
            self._answers[goal] = False  # the search asks for the signs of divisors, and may come back here
            if not (self._is_refuted and self._is_refuted(goal)):
                self._answers[goal] = self._search(goal, iter(range(_STEPS)))
        return self._answers[goal]

    def _is_correlated(self, goal: Expr) -> bool:
        if not self._facts.related.isdisjoint(goal.variables):
            return True
        return len(goal.terms) > 1 and any(
            isinstance(atom, Product | Extremum) or (isinstance(atom, Division) and atom.divisor.terms)
            for atom, _ in goal.terms
        )

    def _search(self, goal: Expr, steps: Iterator[int]) -> bool:
        """Best first, where a goal with fewer and shallower terms is better."""
        if self._facts.bounds(goal).low >= 0:
            return True
        seen, queue = {goal}, [(0, 0, goal)]
        while queue:
            goal = heapq.heappop(queue)[-1]
            for stronger in self._stronger_goals(goal):
                if next(steps, None) is None:
                    return False
                low, high = self._facts.bounds(stronger)
                if low >= 0:
                    return True
                if high >= 0 and stronger not in seen:
                    seen.add(stronger)
                    heapq.heappush(queue, (self._weight(stronger), len(seen), stronger))
            if (cases := self._cases(goal)) and next(steps, None) is not None:
                return all(self._search(case, steps) for case in cases)
        return False

    def _weight(self, goal: Expr) -> int:
        """Terms that can be negative are what stands in the way."""
        return sum(
            (1 + atom.depth) * (3 if self._facts.atom_bounds(atom).scaled(k).low < 0 else 1)
            for atom, k in goal.terms
        )

    @staticmethod
    def _cases(goal: Expr) -> list[Expr]:
        """A minimum that is added, or a maximum that is subtracted, may be either operand."""
        for atom, k in reversed(goal.terms):
            if isinstance(atom, Extremum) and (k > 0) == isinstance(atom, Minimum):
                return [goal + (operand - atom.expr) * k for operand in atom.operands]
        return []

    def _stronger_goals(self, goal: Expr) -> Iterator[Expr]:
        if len(goal.terms) > _LARGEST_GOAL or any(
            len(factors_of(a)) > MAX_DEGREE // 4 for a, _ in goal.terms
        ):
            return
        for atom, k in reversed(goal.terms):
            for factor in dict.fromkeys(factors_of(atom)):
                for fact in self._facts_about(factor):
                    for other, c in fact.terms:
                        if (c > 0) == (k > 0) and factor in factors_of(other):
                            yield from self._cancelled(goal, atom, k, fact, other, c)

    def _cancelled(self, goal: Expr, ours: Atom, k: int, fact: Expr, theirs: Atom, c: int) -> Iterator[Expr]:
        """Scale the goal and the fact so that `k * ours` and `c * theirs` agree, and subtract."""
        only_ours, only_theirs = list(factors_of(ours)), []
        for factor in factors_of(theirs):
            if factor in only_ours:
                only_ours.remove(factor)
            else:
                only_theirs.append(factor)
        scale, multiplier = product_of(only_theirs), product_of(only_ours)
        if self._facts.bounds(scale).low >= 1 and self._facts.bounds(multiplier).low >= 0:
            common = math.gcd(k, c)
            # Among integers, `goal >= 0` is `goal + 1 > 0`, and scaling the strict form loses nothing.
            yield (goal + 1) * (scale * (abs(c) // common)) - 1 - fact * (multiplier * (abs(k) // common))

    def _facts_about(self, atom: Atom) -> list[Expr]:
        """Nonnegative sums in which `atom` is a factor of some term."""
        if atom not in self._known:
            found = self._definition(atom)
            for known, limits in self._facts.sums.items():
                if any(atom in factors_of(term) for term, _ in known.terms):
                    found += _nonnegative(known, limits)
            for product in self._facts.products:
                if atom in product.factors:
                    found += _nonnegative(product.expr, self._facts.atoms[product])[-1:]
            found += _nonnegative(atom.expr, self._facts.atom_bounds(atom))
            self._known[atom] = [fact for fact in found if _is_small(fact)]
        return self._known[atom]

    def _definition(self, atom: Atom) -> list[Expr]:
        if isinstance(atom, Extremum):
            sign = 1 if isinstance(atom, Minimum) else -1
            return [(operand - atom.expr) * sign for operand in atom.operands]
        if not isinstance(atom, Division) or not _is_small(atom.divisor):
            return []
        numerator, divisor = atom.operands
        if not self.is_nonnegative(divisor - 1):
            return []
        left_over = numerator - atom.expr * divisor if isinstance(atom, Quotient) else atom.expr
        at_most_numerator = [numerator - atom.expr] if self._facts.bounds(numerator).low >= 0 else []
        return [left_over, divisor - 1 - left_over, *at_most_numerator]


def _nonnegative(expr: Expr, limits: Bounds) -> list[Expr]:
    return [(expr - end) * sign for end, sign in zip(limits, (1, -1), strict=True) if is_finite(end)]


def _is_small(expr: Expr) -> bool:
    return len(expr.terms) <= _LARGEST_GOAL and all(
        len(factors_of(a)) <= MAX_DEGREE // 4 for a, _ in expr.terms
    )
