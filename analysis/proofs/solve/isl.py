"""The procedures that call isl, in a process that can be stopped. It is exact on linear questions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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
    domain = _as_domain(problem.context, [Guard.of(problem.goal, None, -1)])
    if domain is None:
        return None
    try:
        point = isl_bridge.find_point(domain, seconds=problem.deadline.remaining * _SHARE)
    except worker.OutOfTimeError:
        return None
    return Holds(Tier.ISL) if point is None else problem.checked(lambda e: _value(e, point), Tier.ISL)


def by_projection(question: Covered, attempt: Attempt) -> Answer | None:
    whole = attempt.context(question.scope)
    element = [whole.expr(each) for each in question.element]
    domains = [_as_domain(whole, [])]
    for write in question.writes:
        context = attempt.context(write.scope)
        reached = [Guard(context.expr(at), to, to) for at, to in zip(write.place, element, strict=True)]
        domains.append(
            None if context.opaque else _as_domain(context, [*whole.domain.conditions, *reached], whole)
        )
    if None in domains:
        return None
    names = [each.variable.label for each in question.scope.ranges if whole.expr(each.variable).as_atom]
    try:
        point = worker.call(_outside, domains, names, seconds=attempt.deadline.remaining * _SHARE)
    except worker.OutOfTimeError:
        return None
    if point is None:
        return Holds(Tier.ISL)
    return confirmed(question, whole.suggestion(lambda e: _value(e, point)), Tier.ISL, attempt)


def _as_domain(context: Context, guards: Sequence[Guard], beside: Context | None = None) -> Domain | None:
    """None unless it is linear."""
    ranges = {**(beside or context).domain.ranges, **context.domain.ranges}
    clauses = [Guard.of(each, 0, None) for each in context.clauses]
    domain = Domain(ranges, [*context.domain.guards, *clauses, *guards])
    is_linear = not any(
        atom.is_nonlinear or isinstance(atom, Select) for atom in atoms_of(domain.inequalities)
    )
    return domain if is_linear else None


def _value(expr: Expr, point: dict[str, int]) -> int:
    return expr.evaluate(dict.fromkeys(expr.variables, 1) | point)


def _outside(domains: Sequence[Domain], names: Sequence[str]) -> dict[str, int] | None:
    """In the worker: values of `names` that a point of the first domain has, and no point of any other."""
    import islpy

    from inbounds.indexing.isl_sets import Encoding, integer

    axes = islpy.dim_type.set

    def projected(domain: Domain) -> Any:
        points = Encoding(domain, names).exact_set()
        return points.project_out(axes, len(names), points.dim(axes) - len(names))

    missed = projected(domains[0])
    for part in domains[1:]:
        missed = missed.subtract(projected(part))
    point = missed.sample_point()
    if point.is_void():
        return None
    return {name: integer(point.get_coordinate_val(axes, position)) for position, name in enumerate(names)}
