"""Linear facts about products, chosen to rule out a solution that gets some product wrong.

Each says that two factors that are at least 0 have a product that is. One factor is a stride, and the other
compares what the problem multiplies it by: `row < rows` gives `row * n + n <= rows * n`. That is all there is
to digits, strides and symbolic divisors, since a quotient is defined by a product with its divisor.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice, permutations

from inbounds.analysis.proofs.solve.margins import Assignment, disjunction, is_piecewise, negated
from inbounds.analysis.proofs.solve.polynomials import degree, divide
from inbounds.analysis.proofs.solve.problems import System
from inbounds.indexing.bounds import is_finite
from inbounds.indexing.expr import Atom, Expr, Extremum, Minimum, Product, from_terms, product_of

_MOST_LEMMAS = 12  # of one kind, for one stride and one solution
_MOST_COFACTORS = 16  # of one stride. Every two are compared.
_MOST_MULTIPLES = 2000  # of a fact by a stride that are looked at. Chains of shifts would give millions.
_ROUNDS_TO_WIDEN = 9
_PATIENCE = 3  # rounds before the lemmas that hold a product to the values of one solution

_Factors = tuple[Expr, Expr]


class Lemmas:
    """For a system whose variables were declared in the order of `names`."""

    def __init__(self, system: System, names: Sequence[str]) -> None:
        self._system, self._places = system, {name: place for place, name in enumerate(names)}
        self._cofactors: dict[Expr, dict[Expr, None]] = {}  # for each stride, what it is multiplied by
        self._rounds = 0
        sums = [each for atom in system.atoms if is_piecewise(atom) for each in atom.operands]
        for each in (*system.margins, *sums, *[atom.expr for atom in system.atoms]):
            self._note(each)
        self._lines = self._comparisons()
        self._multiples: dict[_Factors, Expr] = {}
        self._widen()

    def against(self, values: Assignment) -> list[Expr]:
        """Margins that always hold, and fail at these values."""
        self._rounds += 1
        if self._rounds % _ROUNDS_TO_WIDEN == 0:
            self._widen()
        found = [
            pair for stride in self._cofactors for pair in islice(self._orders(stride, values), _MOST_LEMMAS)
        ]
        for (stride, line), multiple in self._multiples.items():
            if values.of(line) >= 0:
                anchors = self._anchors(stride, values)[:1]
                found += _broken(
                    stride, values.of(stride), anchors, line, values.of(line), values.of(multiple), [0]
                )
        if not found or self._rounds > _PATIENCE:
            found += [
                pair
                for stride in self._cofactors
                for pair in islice(self._tangents(stride, values), _MOST_LEMMAS)
            ]
        products = [one * other for one, other in found]
        for each in (
            *[comparison for _, comparison in found],
            *[a.expr for p in products for a, _ in p.terms],
        ):
            self._note(each)
        return [
            disjunction(*[negated(each) for each in pair if self._system.bounds(each).low < 0], product)
            for pair, product in zip(found, products, strict=True)
        ]

    def _widen(self) -> None:
        """Takes on each fact times a stride that brings in at most one more product, of no higher degree."""
        known = {atom for atom in self._system.atoms if isinstance(atom, Product)}
        most = max([len(atom.factors) for atom in known], default=0)
        for stride, line in islice(self._related(most), _MOST_MULTIPLES):
            products = {atom for atom, _ in (line * stride).terms if isinstance(atom, Product)}
            if len(products - known) <= 1 <= len(products & known):
                self._multiples[stride, line] = line * stride

    def _related(self, most_degree: int) -> Iterator[_Factors]:
        lines = [(line, degree(line)) for line in self._lines]
        for stride, cofactors in self._cofactors.items():
            related, room = frozenset().union(*[c.variables for c in cofactors]), most_degree - degree(stride)
            yield from ((stride, line) for line, own in lines if own <= room and related & line.variables)

    def _orders(self, stride: Expr, values: Assignment) -> Iterator[_Factors]:
        """Of two multiples of a stride, the greater is a whole stride ahead."""
        known = [(each, values.of(each), values.of(each * stride)) for each in self._cofactors[stride]]
        anchors, at = self._anchors(stride, values)[:1], values.of(stride)
        for each, value, product in known:
            yield from _broken(stride, at, anchors, each, value, product, [_sign(value)])
        for (one, a, x), (other, b, y) in combinations(known, 2):
            if x - y != (a - b) * at and one.terms != other.terms:
                yield from _broken(stride, at, anchors, one - other, a - b, x - y, [_sign(a - b)])

    def _tangents(self, stride: Expr, values: Assignment) -> Iterator[_Factors]:
        """Planes that touch a product at its factors' ends, or at their values here."""
        at = values.of(stride)
        anchors = [*self._anchors(stride, values), (at, 1), (at, -1)]
        for each in self._cofactors[stride]:
            ends = [*[end for end in self._system.bounds(each) if is_finite(end)], values.of(each)]
            yield from _broken(stride, at, anchors, each, ends[-1], values.of(each * stride), ends)

    def _anchors(self, stride: Expr, values: Assignment) -> list[tuple[int, int]]:
        """Numbers, each with the side of it that the stride is on: first its sign, and then its ends."""
        low, high = self._system.bounds(stride)
        ends = [(end, side) for end, side in ((low, 1), (high, -1)) if is_finite(end)]
        if low >= 0 or high <= 0:
            nearest = ends.pop(0 if low >= 0 else -1)
            return [nearest, *ends]
        side = 1 if values.of(stride) >= 0 else -1
        return [(0, side), *ends]

    def _comparisons(self) -> list[Expr]:
        """The system's inequalities, and the order of any two factors whose variables one of them relates."""
        system = self._system
        lines = [m for m in system.margins if len(m.terms) > 1]
        factors = dict.fromkeys(
            factor for atom in system.atoms if isinstance(atom, Product) for factor in atom.factors
        )
        links = {line.variables for line in lines}
        for one, other in permutations(factors, 2):
            is_derived = bool(one.operands or other.operands)
            if is_derived and any(link & one.variables and link & other.variables for link in links):
                lines.append(other.expr - one.expr - 1)
        return [*lines, *[m for atom in factors if isinstance(atom, Extremum) for m in _gaps(atom)]]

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

    def _place(self, atom: Atom) -> int:
        return max(self._places.get(name, len(self._places)) for name in atom.variables)


def _broken(
    stride: Expr,
    at: int,
    anchors: Iterable[tuple[int, int]],
    cofactor: Expr,
    value: int,
    product: int,
    ends: Iterable[int],
) -> Iterator[_Factors]:
    """The first two factors that are at least 0, though by the solution's `product` theirs is not."""
    for end in ends:
        for anchor, side in anchors:
            claimed = (product - end * at - anchor * (value - end)) * side
            direction = -_sign(claimed)
            if claimed and (value - end) * direction >= 0:
                yield (stride - anchor) * side, (cofactor - end) * direction
                return


def _gaps(atom: Extremum) -> list[Expr]:
    return [(operand - atom.expr) * (1 if isinstance(atom, Minimum) else -1) for operand in atom.operands]


def _sign(value: int) -> int:
    return max(-1, min(value, 1))


def _primitive(expr: Expr) -> Expr:
    """Without a common factor, and with a positive last term."""
    common = math.gcd(*[k for _, k in expr.terms]) * (1 if expr.terms[-1][1] > 0 else -1)
    return from_terms(expr.constant // common, tuple([(atom, k // common) for atom, k in expr.terms]))
