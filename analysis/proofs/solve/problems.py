"""The question that all others come down to: whether one margin holds all over a context."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from inbounds.analysis.proofs.model.terms import text
from inbounds.analysis.proofs.obligations.questions import Always, Obligation, Scope, Witness
from inbounds.analysis.proofs.solve import functions
from inbounds.analysis.proofs.solve.answers import Answer, Counterexample, Deadline, Tier
from inbounds.analysis.proofs.solve.bits import BitAnd
from inbounds.analysis.proofs.solve.context import Context
from inbounds.analysis.proofs.solve.margins import (
    conjunction,
    disjunction,
    is_piecewise,
    negated,
    pieces,
    vanishing,
)
from inbounds.analysis.proofs.solve.polynomials import are_linear, divide
from inbounds.indexing.bounds import is_finite
from inbounds.indexing.expr import (
    ZERO,
    Atom,
    Division,
    Expr,
    Product,
    Quotient,
    Remainder,
    Variable,
    atoms_of,
)


class Attempt(Protocol):
    """One try at an obligation, as a procedure that breaks it into smaller ones sees it."""

    @property
    def deadline(self) -> Deadline: ...

    def context(self, scope: Scope) -> Context: ...

    def ask(self, obligation: Obligation) -> Answer: ...

    def at(self, parameters: Witness) -> Attempt:
        """The same try, with these values for the parameters."""

    def quickly(self) -> Attempt: ...


@dataclass(eq=False)
class Problem:
    """`goal` is the margin of the obligation's goal, or of one part of it. The scope is the context's."""

    obligation: Always
    context: Context
    goal: Expr
    attempt: Attempt

    @property
    def deadline(self) -> Deadline:
        return self.attempt.deadline

    @cached_property
    def system(self) -> System:
        """Its solutions include all the points at which the goal fails."""
        return self._system(self.context.lines)

    def nearby(self) -> System | None:
        """Without the facts about ids and counters that the goal lacks. None if those are all linear."""
        context, names = self.context, set(self.goal.variables)
        for name, (low, high) in reversed([*context.domain.ranges.items()]):
            names |= low.variables | high.variables if name in names else set()
        lines = [line for line in context.lines if line.variables - context.parameters <= names]
        names.update(*[line.variables for line in lines if not line.variables <= context.parameters])
        lines = [line for line in lines if not names.isdisjoint(line.variables)]
        return None if are_linear(set(context.lines).difference(lines)) else self._system(lines)

    def _system(self, lines: list[Expr]) -> System:
        context, system = self.context, System(self.context, self.deadline)
        system.extend([*lines, negated(self.goal)])
        for relation in functions.relations(
            context.opaque[a][0] for a in list(system.atoms) if a in context.opaque
        ):
            self.deadline.check()
            system.extend([context.expr(relation)])
        return system

    def checked(self, value_of: Callable[[Expr], int], tier: Tier) -> Counterexample | None:
        """A point of the domain as a counterexample, if the terms as written agree that it is one."""
        witness = failure_at(self.obligation, self.context.suggestion(value_of))
        return None if witness is None else Counterexample(self.obligation, witness, tier)

    @property
    def hardest(self) -> str:
        """The deepest term that is beyond linear arithmetic, in the goal if it has one."""
        context = self.context
        for exprs in ([self.goal], context.lines):
            for atom in reversed(atoms_of(exprs)):
                if atom.is_nonlinear:
                    return text(context.term(atom.expr))
        return text(self.obligation.goal)


def failure_at(obligation: Always, suggested: Witness) -> Witness | None:
    """The point with all its values, if it lies in the scope and the goal fails there."""
    scope, evaluation = obligation.scope, functions.Evaluation(suggested := dict(suggested))
    for variable, low, high in scope.ranges:
        least = None if low is None else evaluation.of(low)
        value = suggested.setdefault(variable, least or 0)
        if (least is not None and value < least) or (high is not None and value > evaluation.of(high)):
            return None
    if (
        all(map(evaluation.of, scope.facts))
        and not evaluation.of(obligation.goal)
        and evaluation.keeps_promises()
    ):
        return {each.variable: suggested[each.variable] for each in scope.ranges} | evaluation.witness
    return None


class System:
    """Margins that all hold, with the linear facts that tie each of their atoms to its operands.

    Only products and masks are left unexplained. Without those, it has no more solutions than its margins.
    """

    def __init__(self, context: Context, deadline: Deadline) -> None:
        self.margins: dict[Expr, None] = {}
        self.atoms: dict[Atom, None] = {}
        self.domain, self._context, self._deadline = context.domain, context, deadline
        self.bounds = self.domain.bounds

    @property
    def columns(self) -> list[Atom]:
        """The atoms that a linear solver must find values for."""
        return [atom for atom in self.atoms if not is_piecewise(atom)]

    def extend(self, margins: Iterable[Expr]) -> None:
        while added := [m for m in margins if m not in self.margins and (m.terms or m.constant < 0)]:
            self._deadline.check()
            self.margins.update(dict.fromkeys(added))
            atoms = [atom for atom in atoms_of(added) if atom not in self.atoms]
            self.atoms.update(dict.fromkeys(atoms))
            margins = [margin for atom in atoms for margin in self._meaning(atom)]

    def _meaning(self, atom: Atom) -> Iterator[Expr]:
        if isinstance(atom, Variable) or atom.is_nonlinear:
            for end, sign in zip(self.bounds(atom.expr), (1, -1), strict=True):
                if is_finite(end):
                    yield (atom.expr - end) * sign
        if isinstance(atom, Division):
            numerator, divisor = atom.operands
            rest = numerator - Quotient(numerator, divisor).expr * divisor
            if isinstance(atom, Remainder):
                meaning = [atom.expr - rest, rest - atom.expr, atom.expr, divisor - 1 - atom.expr]
            else:
                least, most = self.bounds(numerator % divisor) if atom.radix else (0, divisor - 1)
                meaning = [rest - least, most - rest, *self._nestings(atom)]
            is_positive = self._context.is_divisor(divisor)
            yield from meaning if is_positive else [disjunction(-divisor, conjunction(*meaning))]
        elif isinstance(atom, BitAnd):
            yield from atom.inequalities(self.domain)
        elif isinstance(atom, Product):
            for factor in [each for each in atom.factors if is_piecewise(each)][:1]:
                others = divide(atom.expr, factor.expr)[0]
                yield disjunction(
                    *[conjunction(m, vanishing(atom.expr - others * x)) for m, x in pieces(factor)]
                )

    def _nestings(self, atom: Division) -> Iterator[Expr]:
        """`x / (a * b)` is `(x / a) / b`, for the quotients of one numerator that there are."""
        for other in list(self.atoms) if atom.is_nonlinear else ():
            if isinstance(other, Quotient) and other.numerator is atom.numerator and other is not atom:
                for fine, coarse in ((atom, other), (other, atom)):
                    count, rest = divide(coarse.divisor, fine.divisor)
                    if rest is ZERO and self._context.is_divisor(other.divisor):
                        yield fine.expr - coarse.expr * count
                        yield (coarse.expr + 1) * count - 1 - fine.expr
