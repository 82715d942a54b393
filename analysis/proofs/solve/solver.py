"""Runs the table of procedures on an obligation, and remembers what it learns for the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import reduce
from types import MappingProxyType
from typing import NamedTuple

from inbounds.analysis.proofs.model import terms
from inbounds.analysis.proofs.model.terms import Op, Term, conjuncts, negation
from inbounds.analysis.proofs.obligations.questions import Always, Obligation, Range, Scope, Witness
from inbounds.analysis.proofs.solve.answers import (
    Answer,
    Counterexample,
    Deadline,
    Effort,
    Holds,
    OutOfTime,
    Undecided,
    all_hold,
)
from inbounds.analysis.proofs.solve.context import Context
from inbounds.analysis.proofs.solve.margins import cases
from inbounds.analysis.proofs.solve.problems import Problem
from inbounds.analysis.proofs.solve.table import PROCEDURES, STEPS, Procedure
from inbounds.indexing.errors import LimitError, MapError
from inbounds.indexing.expr import ZERO, Expr

_MOST_NESTING = 2  # of the questions that translating a term asks


class Limits(NamedTuple):
    """Narrower ranges for some parameters, and more facts about them. One that is left a single value is
    replaced by it, which makes its products linear."""

    ranges: Mapping[Term, tuple[int | None, int | None]] = MappingProxyType({})
    facts: tuple[Term, ...] = ()

    @staticmethod
    def capped(floors: Mapping[Term, int], cap: int) -> Limits:
        """No parameter is above `cap`, unless its least value is."""
        return Limits({each: (None, max(cap, floor)) for each, floor in floors.items()})

    def applied(self, context: Context, declared: Range) -> Context:
        variable, low, high = declared
        least, most = self.ranges.get(variable, (None, None))
        if least is not None and least == most:
            inside = terms.within(least, low, high)
            context = context.over(Range(variable, terms.constant(least), terms.constant(least)))
            context = context if inside is terms.TRUE else context.where(inside)
        else:
            if least is not None:
                low = terms.constant(least) if low is None else terms.maximum(low, least)
            if most is not None:
                high = terms.constant(most) if high is None else terms.minimum(high, most)
            context = context.over(Range(variable, low, high))
        for fact in self.facts:
            names = {each.variable.label for each in context.scope.ranges}
            if variable.label in fact.variables and fact.variables <= names:
                context = context.where(fact)
        return context


class Solver:
    """Decides obligations under one set of limits. It serves one thread."""

    def __init__(self, limits: Limits | None = None) -> None:
        self._limits = limits or Limits()
        self.deadline = Deadline()  # of the question in hand
        # Beyond quick effort, scopes are translated again, with an oracle.
        self._roots = {False: Context(), True: Context(self._is_implied)}
        self._contexts: dict[tuple[Scope, bool], Context] = {}
        self._instances: dict[object, Solver] = {}
        self._open: dict[object, tuple[Problem, set[Procedure]]] = {}  # with what was tried in vain
        self._proofs: dict[object, Holds] = {}
        self._nesting = 0

    def decide(self, obligation: Obligation, effort: Effort, deadline: Deadline) -> Answer:
        self.deadline = deadline
        try:
            return _Attempt(self, effort).ask(obligation)
        except OutOfTime:
            return Undecided("its share of the timeout passed", is_final=False)

    def at(self, parameters: Witness) -> Solver:
        """One that also holds these parameters at values which the limits allow."""
        key = frozenset(parameters.items())
        if key not in self._instances:
            ranges = {**self._limits.ranges, **{name: (value, value) for name, value in key}}
            self._instances[key] = Solver(Limits(ranges, self._limits.facts))
        self._instances[key].deadline = self.deadline
        return self._instances[key]

    def context(self, scope: Scope, effort: Effort = Effort.QUICK) -> Context:
        is_careful, chain = effort > Effort.QUICK, list[Scope]()
        outer: Scope | None = scope
        while outer is not None and (outer, is_careful) not in self._contexts:
            chain.append(outer)
            outer = outer.parent
        context = self._roots[is_careful] if outer is None else self._contexts[outer, is_careful]
        for each in reversed(chain):
            self.deadline.check()
            known = each.parent or Scope()
            for declared in each.ranges[len(known.ranges) :]:
                context = self._limits.applied(context, declared)
                if each.parent is None:
                    context.parameters |= declared.variable.variables
            for fact in each.facts[len(known.facts) :]:
                context = reduce(Context.where, conjuncts(fact), context)
            self._contexts[each, is_careful] = self._contexts[context.scope, is_careful] = context
        return context

    def problems(self, obligation: Always, deadline: Deadline) -> list[Problem]:
        """One for each part of the goal that intervals leave in doubt."""
        self.deadline = deadline
        context, attempt = self.context(obligation.scope), _Attempt(self, Effort.QUICK)
        margins = [context.expr(goal) for goal in conjuncts(obligation.goal)]
        return [Problem(obligation, context, each, attempt) for each in margins if each is not ZERO]

    def always(self, obligation: Always, effort: Effort) -> Answer:
        for level in sorted({Effort.QUICK, effort}):
            try:
                context = self.context(obligation.scope, level)
                answer = all_hold(
                    self._parts(Always(context.scope, obligation.goal), context, obligation.goal, level)
                )
            except (LimitError, MapError) as error:  # z3 has no limit on the size of a term
                answer = Undecided(error.message)
                if level > Effort.QUICK and not any(self._limits):
                    from inbounds.analysis.proofs.solve import smt

                    answer = smt.as_written(obligation, 40 * STEPS, self.deadline) or answer
            if not isinstance(answer, Undecided):
                break
        return answer._replace(obligation=obligation) if isinstance(answer, Counterexample) else answer

    def _parts(self, whole: Always, context: Context, goal: Term, effort: Effort) -> Iterator[Answer]:
        parts = conjuncts(goal)
        for part in parts:
            self.deadline.check()
            margin = context.expr(part)
            if (not margin.terms and margin.constant >= 0) or context.domain.known_empty:
                continue
            if part.op is Op.OR:  # mostly an implication, whose premises make useful facts
                premises = conjuncts(terms.all_of(*map(negation, part.operands[:-1])))
                yield from self._parts(
                    whole, reduce(Context.where, premises, context), part.operands[-1], effort
                )
                continue
            sides = cases(margin) if part.op is Op.EQUAL and len(margin.terms) == 1 else []
            for side in sides[0] if len(sides) == 1 else [margin]:
                yield self._solved(Problem(whole, context, side, _Attempt(self, effort)), effort)
            # It may help with the next, as equal blocks do with their threads. A range's two ends do not.
            if part is not parts[-1] and (part.op is Op.EQUAL or len(parts) > 2):
                context = context.where(part)

    def _solved(self, problem: Problem, effort: Effort) -> Answer:
        context = problem.context
        key = context.domain, context.clauses, problem.goal, tuple(context.opaque.items())
        if key in self._proofs:
            return self._proofs[key]
        earlier, tried = self._open.setdefault(key, (problem, set()))
        earlier.obligation, earlier.context, earlier.attempt = problem.obligation, context, problem.attempt
        for procedure in PROCEDURES[Always]:
            if procedure.effort <= effort and procedure not in tried:
                answer = procedure.run(earlier)
                if isinstance(answer, Holds):
                    self._proofs[key] = answer
                    self._open.pop(key, None)
                if answer is not None:
                    return answer
                tried.add(procedure)
        return Undecided(f"neither a proof nor a witness was found; the hardest term is `{earlier.hardest}`")

    def _is_implied(self, context: Context, margin: Expr) -> bool:
        """Asked while a term is translated. The answer may need more terms, and so this very question."""
        if self._nesting == _MOST_NESTING:
            return False
        whole, attempt = Always(context.scope, context.term(margin) >= 0), _Attempt(self, Effort.BRIEF)
        self._nesting += 1
        try:
            problem = Problem(whole, context, context.domain.simplify(margin), attempt)
            return isinstance(self._solved(problem, Effort.BRIEF), Holds)
        finally:
            self._nesting -= 1


class _Attempt(NamedTuple):
    solver: Solver
    effort: Effort

    @property
    def deadline(self) -> Deadline:
        return self.solver.deadline

    def context(self, scope: Scope) -> Context:
        return self.solver.context(scope, self.effort)

    def at(self, parameters: Witness) -> _Attempt:
        return _Attempt(self.solver.at(parameters), self.effort)

    def quickly(self) -> _Attempt:
        return _Attempt(self.solver, Effort.QUICK)

    def ask(self, obligation: Obligation) -> Answer:
        if isinstance(obligation, Always):
            return self.solver.always(obligation, self.effort)
        undecided = Undecided("no write was found for each element, and no element without one")
        for procedure in PROCEDURES[type(obligation)]:
            if procedure.effort <= self.effort:
                with suppress(LimitError, MapError):  # an expression grew too large for this one
                    answer = procedure.run(obligation, self)
                    if isinstance(answer, Undecided):
                        undecided = answer
                    elif answer is not None:
                        return answer
        return undecided
