"""Injectivity by structure: what two points must agree on if they give the same place.

Everything learnt has one form, "`expr` is the same at both points modulo `modulus`", where modulus 0 means
equal. A sum splits into digits, digits recombine into their number, and each step of a composed map is undone
in turn, so the cost does not depend on any range.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from inbounds.analysis.proofs.obligations.questions import Always
from inbounds.analysis.proofs.solve.answers import Holds
from inbounds.analysis.proofs.solve.context import Context
from inbounds.analysis.proofs.solve.polynomials import are_linear, divide, strides
from inbounds.analysis.proofs.solve.problems import Attempt
from inbounds.indexing.bounds import is_finite
from inbounds.indexing.expr import (
    ONE,
    ZERO,
    Atom,
    Division,
    Expr,
    Product,
    Quotient,
    Remainder,
    as_expr,
    atoms_of,
    from_terms,
)

_MAX_CONGRUENCES = 2000


class Agreement:
    """Of two points, each in any of `contexts`, that are equal in the `shared` names."""

    def __init__(self, contexts: Sequence[Context], shared: frozenset[str], attempt: Attempt) -> None:
        self._contexts, self._shared, self._attempt = contexts, shared, attempt
        self._equal_atoms: set[Atom] = set()
        self._moduli: dict[Expr, list[Expr]] = {}
        self._used: set[tuple[Expr, Expr]] = set()
        self._reductions: dict[tuple[Expr, Expr], tuple[Expr, Expr]] = {}
        self._changed = False

    def extends(self, given: Sequence[Expr], wanted: Sequence[Expr]) -> bool:
        """Whether points that agree on all of `given` agree on all of `wanted`."""
        guarded = [guard.expr for guard in self._contexts[0].domain.guards]
        if len(self._contexts) > 1:  # a divisor may be positive in that one alone
            guarded = [each for each in guarded if are_linear([each])]
        given = [*given, *[each for each in (*guarded, *wanted) if self._varies_less(each, ONE)]]
        atoms = [atom for atom in atoms_of([*given, *wanted]) if self._operands(atom)]
        for expr in given:
            self._learn(expr, ZERO)
        while self._changed and len(self._used) < _MAX_CONGRUENCES:
            self._changed = False
            for atom in atoms:
                self._relate(atom)
            for expr, moduli in list(self._moduli.items()):
                for modulus in list(moduli):
                    self._use(*self._reduced(expr, modulus))
            if self._all_agree(wanted):
                return True
        return self._all_agree(wanted)

    def _all_agree(self, exprs: Iterable[Expr]) -> bool:
        return all(self._agrees(expr, ZERO) for expr in exprs)

    def _operands(self, atom: Atom) -> tuple[Expr, ...]:
        opaque = self._contexts[0].opaque
        return opaque[atom][1] or (ZERO,) if atom in opaque else atom.operands

    def _learn(self, expr: Expr, modulus: Expr) -> None:
        if self._is_learnt(expr, modulus):
            return
        moduli = self._moduli.setdefault(expr, [])
        if modulus.as_int:  # the Chinese remainder theorem
            modulus = as_expr(math.lcm(modulus.as_int, *[known.as_int or 1 for known in moduli]))
        moduli[:] = [*[known for known in moduli if not _divides(known, modulus)], modulus]
        if modulus is ZERO and expr.as_atom:
            self._equal_atoms.add(expr.as_atom)
            self._reductions.clear()
        self._changed = True

    def _is_equal(self, atom: Atom) -> bool:
        return atom in self._equal_atoms or atom.variables <= self._shared

    def _is_settled(self, atom: Atom) -> bool:
        return self._is_equal(atom) or (isinstance(atom, Product) and all(map(self._is_equal, atom.factors)))

    def _agrees(self, expr: Expr, modulus: Expr) -> bool:
        if self._is_learnt(expr, modulus) or self._is_learnt(*self._reduced(expr, modulus)):
            return True
        atom = expr.as_atom
        if not isinstance(atom, Remainder):
            return False
        # It is its numerator less a multiple of its divisor.
        is_alike = self._keeps(atom, modulus) or (
            modulus is not ZERO and self._all_agree([atom.divisor, atom.numerator // atom.divisor])
        )
        return is_alike and self._agrees(atom.numerator, modulus)

    def _is_learnt(self, expr: Expr, modulus: Expr) -> bool:
        moduli = self._moduli.get(expr, ())
        return expr is ZERO or ZERO in moduli or any(_divides(modulus, known) for known in moduli)

    def _keeps(self, remainder: Remainder, modulus: Expr) -> bool:
        """Whether a remainder is its numerator, modulo `modulus`."""
        return modulus is not ZERO and _divides(modulus, remainder.divisor)

    def _reduced(self, expr: Expr, modulus: Expr) -> tuple[Expr, Expr]:
        """An equivalent congruence, without what is equal anyway and without common factors."""
        if (expr, modulus) not in self._reductions:
            self._reductions[expr, modulus] = self._reduce(expr, modulus)
        return self._reductions[expr, modulus]

    def _reduce(self, expr: Expr, modulus: Expr) -> tuple[Expr, Expr]:
        if modulus is not ZERO:
            expr = divide(expr, modulus)[1]
        terms = [term for term in expr.terms if not self._is_settled(term[0])]
        if not terms:
            return ZERO, modulus
        common = 1 if modulus.terms else math.gcd(*[k for _, k in terms])
        if modulus.as_int:
            modulus = as_expr(modulus.as_int // math.gcd(common, modulus.as_int))
        common *= 1 if terms[-1][1] > 0 else -1
        return from_terms(0, tuple([(atom, k // common) for atom, k in terms])), modulus

    def _relate(self, atom: Atom) -> None:
        """Pass what is known between an atom and its operands."""
        if self._all_agree(self._operands(atom)):
            self._learn(atom.expr, ZERO)
        elif isinstance(atom, Quotient | Remainder) and self._agrees(atom.divisor, ZERO):
            numerator, divisor = atom.operands
            aligned = self._agrees(numerator, divisor)
            if aligned and any(self._agrees(each, ZERO) for each in _quotients(numerator, divisor)):
                self._learn(numerator, ZERO)
            if aligned and isinstance(atom, Remainder):
                self._learn(atom.expr, ZERO)
            for modulus in list(self._moduli.get(atom.expr, ())):
                if isinstance(atom, Quotient):
                    if aligned:
                        self._learn(numerator, divisor * modulus)
                elif modulus is ZERO or self._keeps(atom, modulus):
                    self._learn(numerator, divisor if modulus is ZERO else modulus)

    def _use(self, expr: Expr, modulus: Expr) -> None:
        """Split a reduced congruence into its digits."""
        if expr is ZERO or modulus is ONE or (expr, modulus) in self._used:
            return
        self._attempt.deadline.check()
        self._used.add((expr, modulus))
        self._learn(expr, modulus)
        if modulus is not ZERO and self._varies_less(expr, modulus):
            self._learn(expr, ZERO)
            return
        for stride in strides(expr, self._is_equal):
            if not _divides(stride, modulus):
                continue
            high, low = divide(expr, stride)
            if self._varies_less(low, stride):
                self._learn(low, ZERO)
                self._learn(high, divide(modulus, stride)[0])
                self._use(*self._reduced(high, divide(modulus, stride)[0]))
                self._use(*self._reduced(low, ZERO))
                return
            if stride.as_int:
                self._learn(low, stride)

    def _varies_less(self, expr: Expr, step: Expr) -> bool:
        """Whether `expr` differs by less than `|step|` between any two points. Both have the same `step`."""
        if len(self._contexts) > 1 and not all(each.declares(expr) for each in self._contexts):
            return False
        ends = [each.domain.bounds(expr) for each in self._contexts]
        least = min(each.low for each in ends)
        if step.as_int is not None:
            return bool(max(each.high for each in ends) - least < abs(step.as_int))
        if least < 0 and is_finite(most := max(each.high for each in ends)) and most < -least:
            expr, least = -expr, -most
        size = -step if self._contexts[0].domain.bounds(step).high <= 0 else step
        return is_finite(least) and all(self._proves(c, size - 1 - expr + least) for c in self._contexts)

    def _proves(self, context: Context, margin: Expr) -> bool:
        if context.domain.is_nonnegative(margin):
            return True
        return isinstance(self._attempt.ask(Always(context.scope, context.term(margin) >= 0)), Holds)


def in_digits(expr: Expr) -> Expr:
    """An equal expression. A number that stands beside its own remainder or quotient is written as both."""
    for atom, _ in expr.terms:
        if isinstance(atom, Division):
            numerator, divisor = atom.operands
            last, weight = numerator.terms[-1] if numerator.terms else (atom, 0)
            if weight and (k := dict(expr.terms).get(last, 0)) and not k % weight:
                expr += (numerator // divisor * divisor + numerator % divisor - numerator) * (k // weight)
    return expr


def _quotients(numerator: Expr, divisor: Expr) -> Iterable[Expr]:
    """`x / a / b` is also written `x / (a * b)`."""
    yield numerator // divisor
    if isinstance(inner := numerator.as_atom, Quotient):
        yield inner.numerator // (inner.divisor * divisor)


def _divides(divisor: Expr, multiple: Expr) -> bool:
    if multiple is ZERO or divisor is ZERO:
        return multiple is ZERO
    if divisor.as_int is not None and multiple.as_int is not None:
        return multiple.as_int % divisor.as_int == 0
    return divide(multiple, divisor)[1] is ZERO
