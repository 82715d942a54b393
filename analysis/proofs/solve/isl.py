"""The procedures that call isl, in a process that can be stopped. It is exact on linear questions."""

from __future__ import annotations

from collections.abc import Iterable

from inbounds.analysis.proofs.obligations.questions import Covered
from inbounds.analysis.proofs.solve.answers import Answer, Holds, Tier
from inbounds.analysis.proofs.solve.context import Context
from inbounds.analysis.proofs.solve.coverage import confirmed
from inbounds.analysis.proofs.solve.margins import Select
from inbounds.analysis.proofs.solve.problems import Attempt, Problem
from inbounds.indexing import isl_bridge, worker
from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.expr import Expr, atoms_of

_SHARE = 0.5  # of the time that is left, since z3 comes next


def by_sampling(problem: Problem) -> Answer | None:
    domain = _as_domain(problem.context).with_guard(problem.goal, None, -1)
    if not _are_affine(domain.inequalities):
        return None
    try:
        point = isl_bridge.find_point(domain, seconds=problem.deadline.remaining * _SHARE)
    except worker.OutOfTimeError:
        return None
    return Holds(Tier.ISL) if point is None else problem.checked(lambda e: _value(e, point), Tier.ISL)


def by_projection(question: Covered, attempt: Attempt) -> Answer | None:
    """The elements, less the places of each write."""
    whole = attempt.context(question.scope)
    wanted, written = (_as_domain(whole), [*map(whole.expr, question.element)]), []
    for write in question.writes:
        context = attempt.context(write.scope)
        place = [*map(context.expr, write.place)]
        if context.opaque:
            return None
        written.append((_as_domain(context, beside=whole), place))
    if not all(_are_affine([*domain.inequalities, *place]) for domain, place in (wanted, *written)):
        return None
    names = [each.variable.label for each in question.scope.ranges if whole.expr(each.variable).as_atom]
    try:
        gap = isl_bridge.find_unmatched(wanted, written, names, seconds=attempt.deadline.remaining * _SHARE)
    except worker.OutOfTimeError:
        return None
    if gap is None:
        return Holds(Tier.ISL)
    return confirmed(question, whole.suggestion(lambda e: _value(e, gap[0])), Tier.ISL, attempt)


def _as_domain(context: Context, beside: Context | None = None) -> Domain:
    """With the variables of `beside` too, which would otherwise pass for sizes."""
    clauses = [Guard.of(each, 0, None) for each in context.clauses]
    ranges = {**(beside or context).domain.ranges, **context.domain.ranges}
    return Domain(ranges, [*context.domain.guards, *clauses])


def _are_affine(exprs: Iterable[Expr]) -> bool:
    return not any(atom.is_nonlinear or isinstance(atom, Select) for atom in atoms_of(exprs))


def _value(expr: Expr, point: dict[str, int]) -> int:
    return expr.evaluate(dict.fromkeys(expr.variables, 1) | point)
