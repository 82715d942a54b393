"""Our procedures for a problem: intervals, and eliminating its variables."""

from __future__ import annotations

from inbounds.analysis.proofs.solve.answers import Answer, Holds, Tier
from inbounds.analysis.proofs.solve.margins import Assignment, cases, is_piecewise
from inbounds.analysis.proofs.solve.omega import Omega, OutOfSteps, Row
from inbounds.analysis.proofs.solve.problems import Problem
from inbounds.indexing.expr import Expr

# Past these, z3 is the quicker.
_STEPS = 3000
_MOST_COLUMNS = 64


def by_intervals(problem: Problem) -> Answer | None:
    """Ranges narrowed by the facts. Where sizes multiply, the goal is a sum of products of facts."""
    return Holds(Tier.INTERVALS) if problem.context.domain.is_nonnegative(problem.goal) else None


def by_elimination(problem: Problem) -> Answer | None:
    """The Omega test. It splits into cases only on a margin that its last solution breaks."""
    columns = {atom: column for column, atom in enumerate(problem.system.columns)}
    if len(columns) > _MOST_COLUMNS:
        return None

    def extended(rows: list[Row], later: list[Expr], margins: list[Expr]) -> tuple[list[Row], list[Expr]]:
        rows, later = list(rows), list(later)
        for margin in margins:
            if any(is_piecewise(atom) for atom, _ in margin.terms):
                later.append(margin)
                continue
            row = [0] * len(columns)
            for atom, k in margin.terms:
                row[columns[atom]] = k
            rows.append((tuple(row), margin.constant))
        return rows, later

    omega = Omega(len(columns), _STEPS, problem.deadline)
    branches = [extended([], [], list(problem.system.margins))]
    while branches:
        rows, later = branches.pop()
        try:
            solution = omega.solve(rows)
        except OutOfSteps:
            return None
        if solution is None:
            continue
        values = Assignment(zip(columns, solution, strict=True))
        broken = next((margin for margin in reversed(later) if values.of(margin) < 0), None)
        if broken is None:
            return problem.checked(values.of, Tier.ELIMINATION)
        later.remove(broken)
        branches += [extended(rows, later, case) for case in cases(broken)]
    return Holds(Tier.ELIMINATION)
