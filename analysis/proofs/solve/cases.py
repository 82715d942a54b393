"""Splits a question on a parameter that a fact leaves few values, such as a size that is a power of two."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from inbounds.analysis.proofs.model import terms
from inbounds.analysis.proofs.model.terms import Op, Term
from inbounds.analysis.proofs.obligations.questions import Always, Covered, Exclusive, Obligation
from inbounds.analysis.proofs.solve.answers import Answer, Counterexample, Holds, all_hold
from inbounds.analysis.proofs.solve.bits import BitAnd
from inbounds.analysis.proofs.solve.context import Context
from inbounds.analysis.proofs.solve.margins import Select
from inbounds.analysis.proofs.solve.problems import Attempt, Problem, failure_at
from inbounds.indexing.expr import Expr, Variable, atoms_of

_MOST_EXPONENTS, _FEW_VALUES = 65, 8


def of_problem(problem: Problem) -> Answer | None:
    """Only on one that makes the problem harder than linear, and first on one that is in a mask."""
    context, atoms = problem.context, [atom for atom in problem.system.atoms if atom.is_nonlinear]
    choices = _choices(context, [atom.expr for atom in atoms if isinstance(atom, BitAnd)])
    choices = choices or _choices(context, [atom.expr for atom in atoms])
    answer = _split(Always(context.scope, context.term(problem.goal) >= 0), choices, problem.attempt)
    if not isinstance(answer, Counterexample):
        return answer if isinstance(answer, Holds) else None
    witness = failure_at(problem.obligation, answer.witness)
    return None if witness is None else Counterexample(problem.obligation, witness, answer.tier)


def of_footprints(question: Exclusive | Covered, attempt: Attempt) -> Answer | None:
    footprints = question.writes if isinstance(question, Covered) else (*question.firsts, *question.seconds)
    places = [attempt.context(each.scope).expr(term) for each in footprints for term in each.place]
    return _split(question, _choices(attempt.context(question.scope), places), attempt)


def _split(question: Obligation, choices: Mapping[Term, Sequence[int]], attempt: Attempt) -> Answer | None:
    if not choices:
        return None
    parameter = min(choices, key=lambda each: len(choices[each]))
    return all_hold(attempt.at({parameter: value}).ask(question) for value in choices[parameter])


def _choices(context: Context, exprs: Sequence[Expr]) -> dict[Term, Sequence[int]]:
    """The parameters in `exprs` that have a short range, that pick among values as an exponent does, or that
    a fact `x == 1 or x == 2 or ...` is about. Each comes with all the values that it can have."""
    atoms, found = atoms_of(exprs), dict[Term, Sequence[int]]()
    picking = frozenset().union(*[atom.operands[0].variables for atom in atoms if isinstance(atom, Select)])
    for atom in atoms:
        if isinstance(atom, Variable) and atom.name in context.parameters:
            parameter, (low, high) = terms.variable(atom.name), context.domain.bounds(atom.expr)
            if high - low < (_MOST_EXPONENTS if atom.name in picking else _FEW_VALUES):
                found[parameter] = range(low, high + 1)
            for fact in context.scope.facts:
                sides = [each.operands for each in fact.operands if fact.op is Op.OR and each.op is Op.EQUAL]
                values = [
                    right.label for left, right in sides if left is parameter and right.value is not None
                ]
                if values and len(values) == len(fact.operands):
                    found[parameter] = [value for value in values if low <= value <= high]
    return found
