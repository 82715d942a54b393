"""Linear facts about products, chosen to rule out a solution that gets some product wrong.

Each says that two factors that are at least 0 have a product that is. One factor is a stride, and the other
compares what the problem multiplies it by: `row < rows` gives `row * n + n <= rows * n`. That is all there is
to digits, strides and symbolic divisors, since a quotient is defined by a product with its divisor.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, islice

from inbounds.analysis.proofs.solve.margins import Assignment, disjunction, is_piecewise, negated
from inbounds.analysis.proofs.solve.polynomials import divide
from inbounds.analysis.proofs.solve.problems import System
from inbounds.indexing.bounds import is_finite
from inbounds.indexing.expr import Atom, Division, Expr, Product, from_terms, product_of

_MOST_LEMMAS = 16  # for one stride and one solution
_MOST_COFACTORS = 24  # of one stride. Every two are compared.


class Lemmas:
    def __init__(self, system: System, names: Sequence[str]) -> None:
        self._system, self._places = system, {name: place for place, name in enumerate(names)}
        self._cofactors: dict[Expr, dict[Expr, None]] = {}  # for each stride, what it is multiplied by
        self._seen: set[Atom] = set()
        sums = [each for atom in system.atoms if is_piecewise(atom) for each in atom.operands]
        self._lines = [m for m in system.margins if not any(is_piecewise(atom) for atom, _ in m.terms)]
        for each in (*system.margins, *sums):
            self._note(each)

    def against(self, values: Assignment) -> list[Expr]:
        """Margins that always hold, and fail at these values."""
        for atom in self._system.atoms:
            if atom not in self._seen:
                self._seen.add(atom)
                self._note(atom.expr)
        found = [
            pair for stride in self._cofactors for pair in islice(self._broken(stride, values), _MOST_LEMMAS)
        ]
        for _, comparison in found:
            self._note(comparison)
        return [
            disjunction(*[negated(f) for f in pair if self._system.bounds(f).low < 0], pair[0] * pair[1])
            for pair in found
        ]

    def _note(self, expr: Expr) -> None:
        for stride in dict.fromkeys(s for atom, _ in expr.terms for s in self._strides(atom)):
            cofactors = self._cofactors.setdefault(stride, {})
            if len(cofactors) < _MOST_COFACTORS and (cofactor := divide(expr, stride)[0]).terms:
                cofactors[_primitive(cofactor)] = None

    def _strides(self, atom: Atom) -> Iterator[Expr]:
        """Each factor of a product, and all but the one that is declared last: that is mostly an index."""
        if isinstance(atom, Product):
            yield from (factor.expr for factor in atom.factors)
            yield product_of(sorted(atom.factors, key=self._place)[:-1])
        elif isinstance(atom, Division) and atom.divisor.as_atom:
            yield atom.divisor

    def _place(self, atom: Atom) -> int:
        return max(self._places.get(name, len(self._places)) for name in atom.variables)

    def _broken(self, stride: Expr, values: Assignment) -> Iterator[tuple[Expr, Expr]]:
        """Pairs of factors that are at least 0 at these values, though their product is not."""
        low, high = self._system.bounds(stride)
        at, sign = values.of(stride), 1 if values.of(stride) >= 0 else -1
        anchors = [(end, side) for end, side in ((low, 1), (high, -1)) if is_finite(end)][:1] or [(0, sign)]
        if low < 0 < at or at < 0 < high:
            anchors.append((0, sign))

        def broken(cofactor: Expr, value: int, product: int, ends: set[int]) -> Iterator[tuple[Expr, Expr]]:
            for end in sorted(ends, key=abs):
                for direction in (1, -1):
                    for anchor, side in anchors:
                        claimed = product - end * at - anchor * (value - end)
                        if (value - end) * direction >= 0 > claimed * side * direction:
                            yield (stride - anchor) * side, (cofactor - end) * direction
                            return

        known = [(each, values.of(each), values.of(each * stride)) for each in self._cofactors[stride]]
        for each, value, product in known:
            yield from broken(each, value, product, _nearest(value))
        for (one, a, x), (other, b, y) in combinations(known, 2):
            if x - y != (a - b) * at and one.terms != other.terms:
                yield from broken(one - other, a - b, x - y, _nearest(a - b))
        multiplied = {atom for each, _, _ in known for atom, _ in each.terms}
        for line in self._lines:
            if len(line.terms) > 1 and all(not isinstance(atom, Product) for atom, _ in line.terms):
                if not multiplied.isdisjoint(atom for atom, _ in line.terms):
                    yield from broken(line, values.of(line), values.of(line * stride), {0})
        if is_finite(low) and is_finite(high):
            anchors.append((high, -1))
        anchors += [(at, 1), (at, -1)]
        for each, value, product in known:
            ends = {end for end in self._system.bounds(each) if is_finite(end)}
            yield from broken(each, value, product, {value, *ends})


def _nearest(value: int) -> set[int]:
    return {max(-1, min(value, 1))}


def _primitive(expr: Expr) -> Expr:
    """Without a common factor, and with a positive last term."""
    common = math.gcd(*[k for _, k in expr.terms]) * (1 if expr.terms[-1][1] > 0 else -1)
    return from_terms(expr.constant // common, tuple([(atom, k // common) for atom, k in expr.terms]))
