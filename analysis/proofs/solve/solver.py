"""Runs the table of procedures on an obligation, and remembers what it learns for the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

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
    Tier,
    Undecided,
    all_hold,
)
from inbounds.analysis.proofs.solve.context import Context
from inbounds.analysis.proofs.solve.margins import cases
from inbounds.analysis.proofs.solve.problems import Problem
from inbounds.analysis.proofs.solve.table import PROCEDURES, Procedure
from inbounds.indexing.errors import LimitError, MapError
from inbounds.indexing.expr import ZERO, Expr

_TRIVIAL = Holds(Tier.INTERVALS)


@dataclass(frozen=True, slots=True)
class Limits:
    """Narrower ranges for some parameters, and more facts about them. One that is left a single value is
    replaced by it, which makes its products linear."""

    ranges: Mapping[Term, tuple[int | None, int | None]] = field(default_factory=dict)
    facts: tuple[Term, ...] = ()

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
        self._deadline = Deadline()
        # Beyond quick effort, scopes are translated again, with an oracle.
        self._roots = {False: Context(), True: Context(self._is_implied)}
        self._contexts: dict[tuple[Scope, bool], Context] = {}
        self._problems: dict[object, tuple[Problem, set[Procedure]]] = {}
        self._instances: dict[object, Solver] = {}
        self._proofs: dict[object, Holds] = {}

    def decide(self, obligation: Obligation, effort: Effort, deadline: Deadline) -> Answer:
        self._deadline = deadline
        try:
            return _Attempt(self, effort, deadline).ask(obligation)
        except OutOfTime:
            return Undecided("its share of the timeout passed", is_final=False)

    def at(self, parameters: Witness) -> Solver:
        """One whose only limits are these values."""
        key = frozenset(parameters.items())
        if key not in self._instances:
            self._instances[key] = Solver(Limits({name: (value, value) for name, value in key}))
        self._instances[key]._deadline = self._deadline
        return self._instances[key]

    def context(self, scope: Scope, is_careful: bool = False) -> Context:
        chain: list[Scope] = []
        outer: Scope | None = scope
        while outer is not None and (outer, is_careful) not in self._contexts:
            chain.append(outer)
            outer = outer.parent
        context = self._roots[is_careful] if outer is None else self._contexts[outer, is_careful]
        for each in reversed(chain):
            self._deadline.check()
            known = each.parent or Scope()
            for declared in each.ranges[len(known.ranges) :]:
                context = self._limits.applied(context, declared)
            for fact in each.facts[len(known.facts) :]:
                for part in conjuncts(fact):
                    context = context.where(part)
            self._contexts[each, is_careful] = self._contexts[context.scope, is_careful] = context
        return context

    def problems(self, obligation: Always, deadline: Deadline) -> list[Problem]:
        """One for each part of the goal that intervals leave in doubt."""
        context = self.context(obligation.scope)
        margins = [context.expr(goal) for goal in conjuncts(obligation.goal)]
        return [Problem(obligation, context, each, deadline) for each in margins if each is not ZERO]

    def always(self, obligation: Always, effort: Effort, deadline: Deadline) -> Answer:
        answer: Answer = Undecided("")
        for level in (Effort.QUICK, effort)[: 1 + (effort > Effort.QUICK)]:
            context = self.context(obligation.scope, level > Effort.QUICK)
            stated = Always(context.scope, obligation.goal)
            answer = all_hold(self._parts(stated, context, stated.goal, level, deadline))
            if not isinstance(answer, Undecided):
                break
        return replace(answer, obligation=obligation) if isinstance(answer, Counterexample) else answer

    def _parts(
        self, whole: Always, context: Context, goal: Term, effort: Effort, deadline: Deadline
    ) -> Iterator[Answer]:
        """An equation that took a search helps with those after it, as that of two blocks does with their threads."""
        parts = conjuncts(goal)
        for part in parts:
            yield (answer := self._part(whole, context, part, effort, deadline))
            if part.op is Op.EQUAL and answer is not _TRIVIAL and part is not parts[-1]:
                context = context.where(part)

    def _part(
        self, whole: Always, context: Context, goal: Term, effort: Effort, deadline: Deadline
    ) -> Answer:
        deadline.check()
        margin = context.expr(goal)
        if (not margin.terms and margin.constant >= 0) or context.domain.known_empty:
            return _TRIVIAL
        if goal.op is Op.OR:  # mostly an implication, whose premises make useful facts
            for part in goal.operands[:-1]:
                for fact in conjuncts(negation(part)):
                    context = context.where(fact)
            return all_hold(self._parts(whole, context, goal.operands[-1], effort, deadline))
        sides = cases(margin) if goal.op is Op.EQUAL and len(margin.terms) == 1 else []
        margins = sides[0] if len(sides) == 1 else [margin]
        return all_hold(self._problem(whole, context, each, effort, deadline) for each in margins)

    def _problem(
        self, whole: Always, context: Context, margin: Expr, effort: Effort, deadline: Deadline
    ) -> Answer:
        key = context.domain, context.clauses, margin, tuple(context.opaque.items())
        if key in self._proofs:
            return self._proofs[key]
        if key not in self._problems:
            self._problems[key] = Problem(whole, context, margin, deadline), set()
        problem, tried = self._problems[key]
        problem.obligation, problem.context, problem.deadline = whole, context, deadline
        for procedure in PROCEDURES:
            if procedure.question is Always and procedure.effort <= effort and procedure not in tried:
                answer = procedure.run(problem)
                if isinstance(answer, Holds):
                    self._proofs[key] = answer
                    del self._problems[key]
                if answer is not None:
                    return answer
                tried.add(procedure)
        return Undecided(f"neither a proof nor a witness was found; the hardest term is `{problem.hardest}`")

    def _is_implied(self, context: Context, margin: Expr) -> bool:
        whole = Always(context.scope, context.term(margin) >= 0)
        simplified = context.domain.simplify(margin)
        return isinstance(self._problem(whole, context, simplified, Effort.BRIEF, self._deadline), Holds)


@dataclass(frozen=True, slots=True)
class _Attempt:
    solver: Solver
    effort: Effort
    deadline: Deadline

    def context(self, scope: Scope) -> Context:
        return self.solver.context(scope, self.effort > Effort.QUICK)

    def at(self, parameters: Witness) -> _Attempt:
        return replace(self, solver=self.solver.at(parameters))

    def quickly(self) -> _Attempt:
        return replace(self, effort=Effort.QUICK)

    def ask(self, obligation: Obligation) -> Answer:
        try:
            if isinstance(obligation, Always):
                return self.solver.always(obligation, self.effort, self.deadline)
            undecided = Undecided("no write was found for each element, and no element without one")
            for procedure in PROCEDURES:
                if isinstance(obligation, procedure.question) and procedure.effort <= self.effort:
                    answer = procedure.run(obligation, self)
                    if isinstance(answer, Undecided):
                        undecided = answer
                    elif answer is not None:
                        return answer
            return undecided
        except (LimitError, MapError) as error:
            return Undecided(error.message)
