"""Splits a question on a parameter that a fact leaves few values, such as a size that is a power of two."""

from __future__ import annotations

from collections.abc import Container

from inbounds.analysis.proofs.model.terms import Op, Term
from inbounds.analysis.proofs.obligations.questions import Always, Covered, Exclusive, Obligation
from inbounds.analysis.proofs.solve.answers import Answer, Counterexample, Holds, all_hold
from inbounds.analysis.proofs.solve.bits import BitAnd
from inbounds.analysis.proofs.solve.context import Context
from inbounds.analysis.proofs.solve.problems import Attempt, Problem, failure_at
from inbounds.indexing.expr import Variable


def of_problem(problem: Problem) -> Answer | None:
    """Only on one that makes the problem harder than linear, and first on one that is in a mask."""
    context, atoms = problem.context, problem.system.atoms
    in_masks = {name for atom in atoms if isinstance(atom, BitAnd) for name in atom.variables}
    in_products = {name for atom in atoms if atom.is_nonlinear for name in atom.variables}
    part = Always(context.scope, context.term(problem.goal) >= 0)
    answer = _split(part, context, in_masks, problem.attempt) or _split(
        part, context, in_products, problem.attempt
    )
    if not isinstance(answer, Counterexample):
        return answer if isinstance(answer, Holds) else None
    witness = failure_at(problem.obligation, answer.witness)
    return None if witness is None else Counterexample(problem.obligation, witness, answer.tier)


def of_footprints(question: Exclusive | Covered, attempt: Attempt) -> Answer | None:
    footprints = question.writes if isinstance(question, Covered) else (*question.firsts, *question.seconds)
    names = {name for each in footprints for term in each.place for name in term.variables}
    return _split(question, attempt.context(question.scope), names, attempt)


def _split(question: Obligation, context: Context, names: Container[str], attempt: Attempt) -> Answer | None:
    choices = [(name, values) for name, values in _choices(context) if name.label in names]
    if not choices:
        return None
    parameter, values = min(choices, key=lambda choice: len(choice[1]))
    return all_hold(attempt.at({parameter: value}).ask(question) for value in values)


def _choices(context: Context) -> list[tuple[Term, list[int]]]:
    """The facts of the form `x == 1 or x == 2 or ...`, where `x` is not yet a number."""
    found = []
    for fact in context.scope.facts:
        if (
            fact.op is Op.OR
            and len(fact.variables) == 1
            and all(each.op is Op.EQUAL for each in fact.operands)
        ):
            name = fact.operands[0].operands[0]
            if name.op is Op.VARIABLE and all(
                e.operands[0] is name and e.operands[1].value is not None for e in fact.operands
            ):
                low, high = context.domain.bounds(expr := context.expr(name))
                values = [each.operands[1].label for each in fact.operands]
                if isinstance(expr.as_atom, Variable) and expr.as_atom.name == name.label:
                    found.append((name, [value for value in values if low <= value <= high]))
    return found
