"""What ranges and guards say about expressions without any search: bounds and congruences."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Mapping
from functools import reduce
from itertools import accumulate

from inbounds.indexing.bounds import (
    ANY_INTEGER,
    INFINITY,
    UNBOUNDED,
    Bounds,
    Congruence,
    End,
    bounds_of,
    is_finite,
)
from inbounds.indexing.expr import (
    Atom,
    Division,
    Expr,
    Extremum,
    Maximum,
    Minimum,
    Product,
    Quotient,
    Remainder,
    Terms,
    factors_of,
    from_coefficients,
    from_terms,
    plus_multiple,
)

_SIZE = Bounds(1, INFINITY)
_NOTHING = Bounds(0, 0)
# Past these, a sum is bounded term by term, which keeps the cost linear.
_REGROUPED_TERMS, _REGROUPED_DEPTH = 12, 4


def primitive(expr: Expr, limits: Bounds) -> tuple[Expr, Bounds]:
    """The same condition on a sum with no constant, no common factor, and a positive major term."""
    factor = math.gcd(*[k for _, k in expr.terms]) * (1 if major_first(expr.terms)[0][1] > 0 else -1)
    reduced = from_terms(0, tuple([(atom, k // factor) for atom, k in expr.terms]))
    return reduced, Bounds(limits.low - expr.constant, limits.high - expr.constant).unscaled(factor)


def major_first(terms: Terms) -> list[tuple[Atom, int]]:
    return sorted(terms, key=lambda term: -abs(term[1]))


class Facts:
    """Limits on atoms and sums. A Domain fills one in with `declare` and `learn`, and then only reads it."""

    def __init__(self, parent: Facts | None = None) -> None:
        self.atoms: dict[Atom, Bounds] = dict(parent.atoms) if parent else {}
        self.sums: dict[Expr, Bounds] = dict(parent.sums) if parent else {}
        self.congruences: dict[Expr, Congruence] = dict(parent.congruences) if parent else {}
        self.products: tuple[Product, ...] = parent.products if parent else ()  # those with learned limits
        self.related: frozenset[str] = parent.related if parent else frozenset()  # names in symbolic ends
        self.contradictory: bool = parent.contradictory if parent else False
        self._in_sums: dict[Atom, Bounds] = dict(parent._in_sums) if parent else {}
        self._bounds: dict[Expr | Atom, Bounds] = {}
        self._congruences: dict[Expr, Congruence] = {}

    def bounds(self, expr: Expr) -> Bounds:
        found = self._bounds.get(expr)
        if found is None:
            terms = expr.terms
            is_atom = terms and terms[0][0].expr is expr
            found = self.atom_bounds(terms[0][0]) if is_atom else self.sum_bounds(expr.constant, terms)
            self._bounds[expr] = found
        return found

    def sum_bounds(self, constant: int, terms: Terms) -> Bounds:
        """The bounds of an expression that need not be built."""
        low = high = constant
        may_cancel = bool(self.sums)  # without a guard, it takes a negative term
        for atom, k in terms:
            least, most = self._bounds.get(atom) or self.atom_bounds(atom)
            if k < 0:
                least, most, may_cancel = most, least, True
            elif atom.subtracts:
                may_cancel = True
            low += k * least
            high += k * most
        found = bounds_of((low, high))
        return self._correlated(constant, terms, found) if may_cancel and len(terms) > 1 else found

    def atom_bounds(self, atom: Atom) -> Bounds:
        found = self._bounds.get(atom)
        if found is None:
            learned = self.atoms.get(atom)
            if not atom.operands:
                found = learned or _SIZE
            else:
                found = self._operation_bounds(atom)
                found = found.meet(learned) if learned else found
            if self.products and found.low >= 0:
                found = Bounds(found.low, min(found.high, self._share_of_products(atom)))
            self._bounds[atom] = found
        return found

    def congruence(self, expr: Expr) -> Congruence:
        found = self._termwise_congruence(expr)
        for known, congruence in self.congruences.items():
            if multiple := _multiple_in(dict(expr.terms), known):
                rest = self._termwise_congruence(expr - known * multiple)
                found = found.meet(rest.plus(congruence, multiple)) or found
        return found

    def declare(self, atom: Atom, limits: Bounds) -> None:
        """Give limits to a variable that no fact mentions yet."""
        self.atoms[atom] = limits
        self.contradictory |= limits.low > limits.high

    def learn(self, expr: Expr, limits: Bounds) -> None:
        """Record that `expr` lies within `limits`, and what follows for its parts."""
        pending = [(expr, limits)]
        budget = 64 + 4 * len(expr.terms)  # parts that share atoms can narrow one another a step at a time
        while pending and budget and not self.contradictory:
            budget -= 1
            expr, limits = pending.pop()
            before = self.bounds(expr)
            if max(limits.low, before.low) > min(limits.high, before.high):
                self.contradictory = True
            elif not before.within(limits):
                pending += self._record(*primitive(expr, limits))

    def _record(self, expr: Expr, limits: Bounds) -> list[tuple[Expr, Bounds]]:
        """Store one fact, and return those that follow from it."""
        atom = expr.as_atom
        narrowed = limits.meet(self.bounds(expr))
        if atom and expr in self.congruences:
            narrowed = self.congruences[expr].inside(narrowed)
        if narrowed.low > narrowed.high:
            self.contradictory = True
            return []
        if atom:
            self.atoms[atom] = narrowed
            if isinstance(atom, Product) and atom not in self.products:
                self.atoms.update({each: self.atom_bounds(each) for each in atom.factors if each.operands})
                self.products += (atom,)
        else:
            self._in_sums.update({each: self.atom_bounds(each) for each, _ in expr.terms})
            self.sums[expr] = limits.meet(self.sums.get(expr, UNBOUNDED))
        following = self._operand_limits(atom, narrowed) if atom else self._part_limits(expr, limits)
        self._bounds.clear()
        self._congruences.clear()
        return following

    def _operand_limits(self, atom: Atom, limits: Bounds) -> list[tuple[Expr, Bounds]]:
        low, high = limits
        match atom:
            case Quotient(numerator, radix=size) if size:
                return [(numerator, Bounds(low * size, high * size + size - 1))]
            case Remainder(numerator, radix=size) if size:
                if low == high:
                    self._record_congruence(numerator, Congruence(size, low))
                first, last = self.bounds(numerator)
                if is_finite(first) and not low <= first % size <= high:
                    first += (low - first) % size
                if is_finite(last) and not low <= last % size <= high:
                    last -= (last - high) % size
                return [(numerator, Bounds(first, last))]
            case Product(factors) if min(least := [self.atom_bounds(each).low for each in factors]) >= 1:
                shares = [high * own // math.prod(least) for own in least]
                return [(each.expr, Bounds(1, share)) for each, share in zip(factors, shares, strict=True)]
            case Minimum(left, right):
                pairs = ((left, self.bounds(right)), (right, self.bounds(left)))
                return [(each, Bounds(low, high if other.low > high else INFINITY)) for each, other in pairs]
            case Maximum(left, right):
                pairs = ((left, self.bounds(right)), (right, self.bounds(left)))
                return [(each, Bounds(low if other.high < low else -INFINITY, high)) for each, other in pairs]
        return []

    def _record_congruence(self, expr: Expr, congruence: Congruence) -> None:
        terms = expr - expr.constant
        shifted = Congruence(congruence.modulus, congruence.residue - expr.constant)
        if both := shifted.meet(self.congruence(terms)):
            self.congruences[terms] = both
        else:
            self.contradictory = True

    def _part_limits(self, expr: Expr, limits: Bounds) -> list[tuple[Expr, Bounds]]:
        """Limits on each term, on the major digits' sum, and on the sum with a quotient multiplied out."""
        terms = major_first(expr.terms)
        negated = [self.atom_bounds(atom).scaled(-k) for atom, k in terms]
        before = list(accumulate(negated, Bounds.plus, initial=_NOTHING))
        after = list(accumulate(reversed(negated), Bounds.plus, initial=limits))[::-1]
        parts = [(atom.expr * k, before[at].plus(after[at + 1])) for at, (atom, k) in enumerate(terms)]
        if len(terms) > _REGROUPED_TERMS:
            return parts
        for count in range(len(terms) - 1, 1, -1):
            if math.gcd(*[k for _, k in terms[:count]]) > 1:
                parts.append((from_coefficients(0, dict(terms[:count])), after[count]))
                break
        atom, k = terms[-1]
        if k == 1 and isinstance(atom, Quotient) and (size := atom.radix):
            widened = Bounds(limits.low * size, limits.high * size + size - 1)
            parts.append(((expr - atom.expr) * size + atom.numerator, widened))
        return parts

    def _operation_bounds(self, atom: Atom) -> Bounds:
        if isinstance(atom, Product):
            return self._product_bounds(atom.factors)
        if not isinstance(atom, Division | Extremum):
            return atom.bounds_from([self.bounds(operand) for operand in atom.operands])
        first, second = atom.operands
        left, size = self.bounds(first), atom.radix
        if size and type(atom) is Quotient:
            return bounds_of((left.low // size, left.high // size))
        if size and left.high - left.low >= size:
            step = size
            for _, k in first.terms:
                step = math.gcd(step, k)
            return bounds_of((first.constant % step, size - step + first.constant % step))
        right = self.bounds(second)
        if isinstance(atom, Extremum):
            return Bounds(atom.compute(left.low, right.low), atom.compute(left.high, right.high))
        return left.quotient(right) if type(atom) is Quotient else left.remainder(right)

    def _product_bounds(self, factors: tuple[Atom, ...]) -> Bounds:
        powers = [self.atom_bounds(factor).power(factors.count(factor)) for factor in dict.fromkeys(factors)]
        return reduce(Bounds.times, powers)

    def _share_of_products(self, atom: Atom) -> End:
        """An upper bound of a factor that is not negative: `x * y <= 64` and `y >= 4` give `x <= 16`."""
        most, own = INFINITY, Counter(factors_of(atom))
        for product in self.products:
            if atom.variables <= product.variables and own < (whole := Counter(product.factors)):
                others = [
                    self.atoms.get(each, UNBOUNDED if each.operands else _SIZE)
                    for each in (whole - own).elements()
                ]
                if min(each.low for each in others) >= 1:
                    most = min(most, self.atoms[product].high // math.prod(each.low for each in others))
        return most

    def _correlated(self, constant: int, terms: Terms, found: Bounds) -> Bounds:
        """Narrow the term-by-term bounds of a sum whose terms do not vary independently."""
        coefficients = dict(terms)
        touching = []
        for known in self.sums:
            for atom, _ in known.terms:
                if atom in coefficients:
                    touching.append(known)
                    break
        if touching:
            low = -self._highest(constant, terms, -1, touching)
            found = bounds_of((low, self._highest(constant, terms, 1, touching)))
        if len(terms) > _REGROUPED_TERMS:
            return found
        for atom, _ in reversed(terms):
            if type(atom) is Quotient and atom.depth <= _REGROUPED_DEPTH and atom.radix:
                linked = dict(atom.numerator.terms)
                for known in touching:
                    if not atom.variables.isdisjoint(known.variables):
                        linked.update(term for term in known.terms if term[0] is not atom)
                if not linked.keys().isdisjoint(coefficients):
                    return found.meet(self._regrouped(constant, terms, atom, linked))
        return found

    def _regrouped(self, constant: int, terms: Terms, quotient: Quotient, linked: Container[Atom]) -> Bounds:
        """Bound `group + k * (x / n)` through `n * (x / n) = x - x mod n`, which lets `x` meet the group."""
        k, size = dict(terms)[quotient], quotient.radix
        group = [(atom, c) for atom, c in terms if atom in linked]
        rest = tuple([term for term in terms if term[0] not in linked and term[0] is not quotient])
        whole = plus_multiple(0, tuple([(atom, c * size) for atom, c in group]), quotient.numerator, k)
        step = math.gcd(k, *[c for _, c in group])
        together = self.bounds(whole).plus(Bounds(0, size - 1).scaled(-k)).unscaled(size * step).scaled(step)
        return together.plus(self.sum_bounds(constant, rest))

    def _highest(self, constant: int, terms: Terms, sign: int, sums: list[Expr]) -> End:
        """An upper bound of a signed sum: trade multiples of known sums for their limits, the best first."""
        coefficients, depth = {atom: k * sign for atom, k in terms}, terms[-1][0].depth
        # A bound is ranked by how many terms have none, and then by the sum of the others' bounds.
        now = best = self._ceiling((0, constant * sign), {}, terms, sign, depth)
        unused = list(sums)
        while True:
            choice = None
            for known in unused:
                multiple = _multiple_in(coefficients, known)
                if multiple and type(limit := self.sums[known][multiple > 0]) is int:
                    traded = now[0], now[1] + multiple * limit
                    if (ceiling := self._ceiling(traded, coefficients, known.terms, -multiple, depth)) < best:
                        best, choice = ceiling, (known, multiple)
            if choice is None:
                return INFINITY if best[0] else best[1]
            now, (known, multiple) = best, choice
            for atom, k in known.terms:
                coefficients[atom] = coefficients.get(atom, 0) - k * multiple
            unused.remove(known)

    def _ceiling(
        self,
        before: tuple[int, int],
        coefficients: Mapping[Atom, int],
        terms: Terms,
        multiple: int,
        depth: int,
    ) -> tuple[int, int]:
        """What the ranked bound of a sum becomes when a multiple of `terms` is added to it."""
        unbounded, total = before
        for atom, k in terms:
            # An atom deeper than the sum being bounded may contain that sum, so it is not looked into.
            ends = (
                (self._bounds.get(atom) or self.atom_bounds(atom))
                if atom.depth <= depth
                else self._in_sums[atom]
            )
            if old := coefficients.get(atom, 0):
                if type(end := ends[old > 0]) is int:
                    total -= old * end
                else:
                    unbounded -= 1
            if new := old + k * multiple:
                if type(end := ends[new > 0]) is int:
                    total += new * end
                else:
                    unbounded += 1
        return unbounded, total

    def _termwise_congruence(self, expr: Expr) -> Congruence:
        """Looks only at the parts of `expr`, so guards that share atoms cannot send it round in a circle."""
        found = self._congruences.get(expr)
        if found is None:
            found = Congruence(0, expr.constant)
            for atom, k in expr.terms:
                is_whole = atom.expr is expr
                alone = self._atom_congruence(atom) if is_whole else self._termwise_congruence(atom.expr)
                found = found.plus(alone, k)
            if self.congruences and (known := self.congruences.get(expr - expr.constant)):
                found = found.meet(Congruence(known.modulus, known.residue + expr.constant)) or found
            self._congruences[expr] = found
        return found

    def _atom_congruence(self, atom: Atom) -> Congruence:
        low, high = self.atom_bounds(atom)
        if low == high:
            return Congruence(0, low)
        operands = [self._termwise_congruence(operand) for operand in atom.operands]
        match atom:
            case Product():
                return reduce(Congruence.times, operands)
            case Extremum():
                return operands[0].join(operands[1])
            case Remainder():
                return operands[0].plus(operands[1].times(ANY_INTEGER))
            case Quotient(radix=size) if size and not operands[0].modulus % size:
                return Congruence(operands[0].modulus // size, operands[0].residue // size)
        return ANY_INTEGER


def _multiple_in(coefficients: Mapping[Atom, int], known: Expr) -> int:
    """The multiple of `known` that cancels the most major term it shares with a sum, or 0."""
    largest = multiple = 0
    for atom, k in known.terms:
        ours = coefficients.get(atom)
        if ours and abs(k) > largest and not ours % k:
            largest, multiple = abs(k), ours // k
    return multiple
