"""A flat offset against a product of extents, a digit at a time. Each step lowers the degree of the goal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from inbounds.analysis.proofs.obligations.questions import Always
from inbounds.analysis.proofs.solve.answers import Answer, Holds, Tier, all_hold
from inbounds.analysis.proofs.solve.polynomials import content, divide
from inbounds.analysis.proofs.solve.problems import Problem
from inbounds.indexing.expr import Expr, Product, Quotient, Remainder

_MOST_STRIDES = 2  # that are tried at each step


def by_rows(problem: Problem) -> Answer | None:
    context = problem.context
    for margins in _sufficient(problem):
        if all(context.domain.corners.refuting(each) is None for each in margins):
            answer = all_hold(
                problem.attempt.ask(Always(context.scope, context.term(m) >= 0)) for m in margins
            )
            if isinstance(answer, Holds):
                return Holds(Tier.dearest([answer.tier, Tier.STRUCTURE]))
    return None


def _sufficient(problem: Problem) -> Iterator[list[Expr]]:
    """Lists of margins, each of which implies the goal."""
    goal, domain, sizes = problem.goal, problem.context.domain, problem.context.parameters
    products = [(atom, k) for atom, k in goal.terms if isinstance(atom, Product)]
    # An offset fits a machine type if it is inside a tensor that does.
    if products and all(k < 0 for _, k in products) and len(goal.terms) > 1:
        offset, strides = (
            goal.constant - goal,
            {f for atom, _ in products for f in atom.factors if f.variables <= sizes},
        )
        for count in domain.facts.products:
            limit = count.expr * content(offset)
            if strides and strides < set(count.factors) and domain.bounds(limit).high <= goal.constant + 1:
                yield [limit - 1 - offset]
    # `x mod (k * n) / d` is below `n` if the remainder is below `d * n`, as in a grouped order of tiles.
    for atom, k in goal.terms:
        if k < 0 and isinstance(atom, Quotient) and atom.divisor.terms:
            for part, _ in atom.numerator.terms:
                if isinstance(part, Remainder) and part.divisor.terms:
                    tiles = part.divisor // content(part.divisor)
                    yield [atom.divisor * tiles - 1 - atom.numerator, goal + (tiles - 1 - atom.expr) * k]
    # `rows * n + rest >= 0` if `rows >= k` and `rest + k * n >= 0`.
    uses = Counter(factor for atom, _ in products for factor in atom.factors if factor.variables <= sizes)
    for stride, _ in uses.most_common(_MOST_STRIDES):
        rows, rest = divide(goal, stride.expr)
        if domain.bounds(stride.expr).low >= 0:
            step = content(rows)
            yield from ([rest + stride.expr * k, rows - k] for k in (step, 0))
