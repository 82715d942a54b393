"""A scope in the form that our procedures work on: a domain of `indexing`, and margins that must hold too."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from inbounds.analysis.proofs.model import terms
from inbounds.analysis.proofs.model.terms import MAX_EXPONENT, Op, Term, walk
from inbounds.analysis.proofs.obligations.questions import Range, Scope
from inbounds.analysis.proofs.solve import functions, polynomials
from inbounds.analysis.proofs.solve.bits import BitAnd, bit_and
from inbounds.analysis.proofs.solve.margins import (
    NEVER,
    Select,
    cases,
    conjunction,
    disjunction,
    negated,
    selected,
)
from inbounds.indexing import expr as forms
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import ONE, ZERO, Atom, Expr, Variable, as_expr, atoms_of, maximum, minimum

# A domain's ranges have two ends. This name is a size, so it can be greater than any value, and ends none.
UNLIMITED = forms.variable("#unlimited")
_MOST_GUARDS = 16  # that one fact is split into


class Context:
    """Contexts form a tree, as scopes do, and each keeps what was worked out in it.

    A divisor in any of its expressions is positive. `oracle`, if there is one, settles what intervals leave
    in doubt: whether a value wraps, the sign of a divisor, and whether a quotient is there to be read off.
    """

    def __init__(self, oracle: Callable[[Context, Expr], bool] | None = None) -> None:
        self.scope, self.domain = Scope(), Domain()
        self.clauses: tuple[Expr, ...] = ()  # margins with an "or" in them, which a domain makes no use of
        self.opaque: dict[
            Atom, tuple[Term, tuple[Expr, ...]]
        ] = {}  # the application that a variable stands for
        self.parameters: frozenset[str] = frozenset()
        self._oracle = oracle
        self._names: dict[object, str] = {}  # of those variables, in the whole tree
        self._known: dict[Term, Expr] = {}
        self._doubtful: set[Term] = set()  # more facts may give these a simpler form
        self._children: dict[Range | Term, Context] = {}

    def over(self, declared: Range) -> Context:
        if declared not in self._children:
            ends = self._ends(declared.low, declared.high)
            child = self._children[declared] = self._child(self.scope.over(declared))
            child._known[declared.variable] = child._declare(declared.variable.label, *ends)
        return self._children[declared]

    def where(self, fact: Term) -> Context:
        if fact not in self._children:
            margin = self.expr(fact)
            child = self._child(self.scope.where(fact))
            child._assume(margin)
            self._children[fact] = child
        return self._children[fact]

    @property
    def lines(self) -> list[Expr]:
        """All the margins that hold here."""
        ends = [line for line in self.domain.inequalities if not UNLIMITED.variables <= line.variables]
        return [*ends, *self.clauses]

    def expr(self, term: Term) -> Expr:
        """A number's value, or a condition's margin."""
        known, doubtful = self._known, self._doubtful
        if term not in known:
            for part in walk(term, skip=known):
                known[part] = _TRANSLATIONS[part.op](self, part, *[known[each] for each in part.operands])
                if doubtful and part.op is not Op.APPLY and not doubtful.isdisjoint(part.operands):
                    doubtful.add(part)
        return known[term]

    def term(self, expr: Expr) -> Term:
        """A term with the same value."""
        made: dict[Atom, Term] = {}

        def total(each: Expr) -> Term:
            whole = terms.ZERO
            for part, k in (*[(made[atom], k) for atom, k in each.terms], (terms.ONE, each.constant)):
                whole = whole + part * k if k >= 0 else whole - part * -k
            return whole

        for atom in atoms_of([expr]):
            if isinstance(atom, Variable):
                made[atom] = self.opaque[atom][0] if atom in self.opaque else terms.variable(atom.name)
            else:
                made[atom] = _AS_TERMS[type(atom)](*map(total, atom.operands))
        return total(expr)

    def is_divisor(self, expr: Expr) -> bool:
        """Whether it is known to be positive here."""
        return self.domain.is_nonnegative(expr - 1)

    def declares(self, expr: Expr) -> bool:
        """Whether an expression of another context has a meaning in this one."""
        return all(
            Variable(name) in self.opaque or self._known.get(terms.variable(name)) is forms.variable(name)
            for name in expr.variables
        )

    def suggestion(self, value_of: Callable[[Expr], int]) -> dict[Term, int]:
        """A point of the domain, as values of the scope's variables and applications."""
        return {t: value_of(e) for t, e in self._known.items() if t.op is Op.VARIABLE or t.op is Op.APPLY}

    def _child(self, scope: Scope) -> Context:
        child = copy.copy(self)
        child.scope, child._children, child._doubtful = scope, {}, set()
        child.opaque, child._known = dict(self.opaque), dict(self._known)
        for term in self._doubtful:
            child._known.pop(term, None)
        return child

    def _ends(self, low: Term | None, high: Term | None) -> tuple[Expr, Expr]:
        first = -UNLIMITED if low is None else self.expr(low)
        return first, UNLIMITED if high is None else self.domain.simplify(self.expr(high))

    def _declare(self, name: str, first: Expr, last: Expr) -> Expr:
        if first is last:
            return first
        if first is not ONE or last is not UNLIMITED:  # a name without a range is at least 1
            self.domain = self.domain.with_variable(name, first, last)
        return forms.variable(name)

    def _assume(self, margin: Expr) -> None:
        pending = [margin]
        for each in pending:
            split = cases(each)
            if len(split) == 1 and (len(pending) < _MOST_GUARDS or len(each.terms) == 1):
                pending += [part for part in split[0] if part not in pending]
            elif len(split) > 1 and len(each.terms) == 1 and self.domain.bounds(each).high >= 0:
                self.clauses += (each,)
            elif self.domain.bounds(each).low < 0:
                self.domain = self.domain.with_guard(each, 0, None)

    def _settled(self, margin: Expr) -> Expr:
        low, high = self.domain.bounds(margin)
        return ZERO if low >= 0 else NEVER if high < 0 else margin

    def _comparison(self, margin: Expr) -> Expr:
        margin = self._settled(margin)
        is_linear = not margin.terms or not margin.terms[-1][0].depth
        return margin if is_linear else self._settled(self.domain.simplify(margin))

    def _equality(self, _: Term, left: Expr, right: Expr) -> Expr:
        gap = self.domain.simplify(left - right)
        return conjunction(self._settled(gap), self._settled(-gap))

    def _is_sure(self, *margins: Expr) -> bool:
        """Whether they all hold. If so the domain is told, since intervals may not see it."""
        for margin in margins:
            if self.domain.bounds(margin).low < 0:
                is_proved = self.domain.is_nonnegative(margin) or (
                    self._oracle is not None and self._oracle(self, margin)
                )
                if not is_proved:
                    return False
                self._assume(margin)
        return True

    def _digits(self, x: Expr, divisor: Expr) -> tuple[Expr, Expr]:
        """The quotient and the remainder. They may be there already, as in `(row * n + column) / n`."""
        if self._oracle is not None:
            high, low = polynomials.divide(self.domain.simplify(x), self.domain.simplify(divisor))
            if high is not ZERO and self._is_sure(low, divisor - 1 - low):
                return high, low
        return x // divisor, x % divisor

    def _division(self, term: Term, x: Expr, divisor: Expr) -> Expr:
        wraps = term.op is Op.MODULO
        divide: Callable[[Expr, Expr], Expr] = operator.mod if wraps else operator.floordiv
        flip = -1 if wraps else 1
        at_zero = x if wraps else ZERO
        if not divisor.terms:
            return divide(x, divisor) if divisor.constant else at_zero
        if self._is_sure(divisor - 1):
            quotient, rest = self._digits(x, divisor)
            return rest if wraps else quotient
        if self.domain.is_nonnegative(-divisor - 1):
            return divide(-x, -divisor) * flip
        self._doubtful.add(term)
        below = selected(self._settled(-divisor - 1), divide(-x, maximum(-divisor, 1)) * flip, at_zero)
        return selected(divisor - 1, divide(x, maximum(divisor, 1)), below)

    def _wrap(self, term: Term, x: Expr, low: Expr, high: Expr) -> Expr:
        if self._is_sure(x - low, high - x):
            return x
        self._doubtful.add(term)
        return (x - low) % (high - low + 1) + low

    def _select(self, term: Term, margin: Expr, then: Expr, otherwise: Expr) -> Expr:
        margin = self._settled(margin)
        if margin.terms and len(cases(margin)) < 2 and self.domain.is_nonnegative(margin):
            return then
        if margin.terms:
            self._doubtful.add(term)
        return selected(margin, then, otherwise)

    def _power_of_two(self, _: Term, exponent: Expr) -> Expr:
        def between(low: int, high: int) -> Expr:
            if low >= high:
                return as_expr(1 << low)
            middle = (low + high) // 2
            return selected(middle - exponent, between(low, middle), between(middle + 1, high))

        return between(*(min(max(end, 0), MAX_EXPONENT) for end in self.domain.bounds(exponent)))

    def _application(self, term: Term, *operands: Expr) -> Expr:
        name = self._names.setdefault((term.label, operands), f"#{len(self._names)}")
        if Variable(name) in self.opaque:
            return forms.variable(name)
        value = self._declare(name, *self._ends(*functions.ends(term.label)))
        if value is forms.variable(name):
            self.opaque[Variable(name)] = term, operands
        return value


def outermost(scope: Scope) -> Scope:
    """The scope of the parameters."""
    while scope.parent is not None:
        scope = scope.parent
    return scope


def _difference(_: Context, __: Term, x: Expr, y: Expr) -> Expr:
    """`x - x / d * d` is a remainder, which no rule sees once it is multiplied by a stride."""
    for factor in forms.factors_of(y.terms[-1][0]) if y.terms else ():
        if isinstance(factor, forms.Quotient) and factor.numerator is x and y is factor.expr * factor.divisor:
            return x % factor.divisor
    return x - y


def _undeclared(_: Context, term: Term) -> Expr:
    raise KeyError(f"an obligation mentions {term}, which its scope does not declare")


_TRANSLATIONS: Mapping[Op, Callable[..., Expr]] = {
    Op.CONSTANT: lambda _, term: as_expr(term.label),
    Op.VARIABLE: _undeclared,
    Op.APPLY: Context._application,
    Op.ADD: lambda _, __, x, y: x + y,
    Op.SUBTRACT: _difference,
    Op.MULTIPLY: lambda _, __, x, y: x * y,
    Op.DIVIDE: Context._division,
    Op.MODULO: Context._division,
    Op.MIN: lambda _, __, x, y: minimum(x, y),
    Op.MAX: lambda _, __, x, y: maximum(x, y),
    Op.POWER_OF_TWO: Context._power_of_two,
    Op.BIT_AND: lambda _, __, x, y: bit_and(x, y),
    Op.BIT_OR: lambda _, __, x, y: x + y - bit_and(x, y),
    Op.BIT_XOR: lambda _, __, x, y: x + y - bit_and(x, y) * 2,
    Op.SELECT: Context._select,
    Op.WRAP: Context._wrap,
    Op.TRUTH: lambda _, term: ZERO if term.label else NEVER,
    Op.LESS_EQUAL: lambda context, _, x, y: context._comparison(y - x),
    Op.LESS: lambda context, _, x, y: context._comparison(y - x - 1),
    Op.EQUAL: Context._equality,
    Op.AND: lambda _, __, *margins: conjunction(*margins),
    Op.OR: lambda _, __, *margins: disjunction(*margins),
    Op.NOT: lambda _, __, margin: negated(margin),
}
_AS_TERMS: Mapping[type[Atom], Callable[..., Any]] = {
    forms.Product: lambda *factors: reduce(operator.mul, factors),
    forms.Quotient: operator.floordiv,
    forms.Remainder: operator.mod,
    forms.Minimum: terms.minimum,
    forms.Maximum: terms.maximum,
    BitAnd: operator.and_,
    Select: lambda margin, then, otherwise: terms.select(margin >= 0, then, otherwise),
}
