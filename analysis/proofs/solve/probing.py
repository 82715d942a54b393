"""Looks for witnesses where they mostly are: at the corners of a domain, and at the least sizes."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle

from inbounds.analysis.proofs.model.terms import all_of, within
from inbounds.analysis.proofs.obligations.questions import Covered, Exclusive
from inbounds.analysis.proofs.solve.answers import Answer, Counterexample, Tier
from inbounds.analysis.proofs.solve.context import outermost
from inbounds.analysis.proofs.solve.functions import Evaluation
from inbounds.analysis.proofs.solve.margins import Assignment
from inbounds.analysis.proofs.solve.polynomials import are_linear
from inbounds.analysis.proofs.solve.problems import Attempt, Problem
from inbounds.indexing.expr import Variable

# How far above their least values the parameters are tried, in turn from the first parameter on.
_SMALL_STEPS = ((0,), (1,), (1, 2), (2, 1), (31,), (256,))


def by_corners(problem: Problem) -> Answer | None:
    """An index mostly grows with its variables, so a false claim mostly fails at an extreme point."""
    corner = problem.context.domain.corners.refuting(problem.goal)
    return None if corner is None else at_point(problem, corner)


def at_point(problem: Problem, point: Mapping[str, int]) -> Counterexample | None:
    sizes = {each.variable.label: 1 for each in problem.context.scope.ranges}  # any that no fact mentions
    values = Assignment({Variable(name): value for name, value in (sizes | {**point}).items()})
    return problem.checked(values.of, Tier.PROBING)


def by_small_sizes(question: Exclusive | Covered, attempt: Attempt) -> Answer | None:
    """Few threads run there, and with numbers for its sizes a question is linear."""
    footprints = question.writes if isinstance(question, Covered) else {*question.firsts, *question.seconds}
    if isinstance(question, Exclusive):  # a witness for many accesses is sought a pair at a time
        exprs = [attempt.context(each.scope).expr(term) for each in footprints for term in each.place]
        if len(footprints) > 2 or are_linear(exprs):
            return None
    context = attempt.context(question.scope)
    ends = {v: context.domain.bounds(context.expr(v)) for v, _, _ in outermost(question.scope).ranges}
    if all(low == high for low, high in ends.values()):
        return None
    stated = all_of(
        *[within(*each) for each in context.scope.ranges if each.variable in ends], *context.scope.facts
    )
    for steps in _SMALL_STEPS:
        values = {
            each: min(high, max(low, 0) + step)
            for (each, (low, high)), step in zip(ends.items(), cycle(steps))
        }
        if Evaluation(values).of(stated):
            answer = attempt.at(values).quickly().ask(question)
            if isinstance(answer, Counterexample):
                return Counterexample(answer.obligation, answer.witness, Tier.PROBING)
    return None
