"""What is known at one place in a kernel: the ranges of its variables, and the tests on the way there."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from inbounds.analysis.kernel import ir
from inbounds.analysis.proofs.radix import cut_as_guarded
from inbounds.analysis.proofs.search import always_within
from inbounds.analysis.proofs.verdict import (
    Answer,
    Counterexample,
    Deadline,
    Holds,
    Point,
    Tier,
    Undecided,
    all_hold,
)
from inbounds.indexing.domain import Domain, Guard, Interval
from inbounds.indexing.expr import Expr, ExprLike, variable

BLOCK, THREAD = variable(ir.BLOCK.name), variable(ir.THREAD.name)
WARP_NUMBER = THREAD // ir.WARP
MAX_CASES = 256


class Test(NamedTuple):
    """The guards all hold, or else one of them fails."""

    guards: tuple[Guard, ...]
    passed: bool

    @property
    def slacks(self) -> list[Expr]:
        return [slack for guard in self.guards for slack in guard.slacks]

    @property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*[guard.variables for guard in self.guards])

    @property
    def opposite(self) -> Test:
        return Test(self.guards, not self.passed)

    def cases(self) -> list[tuple[Guard, ...]]:
        """Disjoint conjunctions. A failure is split by the first comparison that fails."""
        if self.passed:
            return [self.guards]
        held = [Guard.of(slack, 0, None) for slack in self.slacks]
        return [(*held[:k], Guard.of(-guard.expr - 1, 0, None)) for k, guard in enumerate(held)]


@dataclass(frozen=True)
class Region:
    """Exactly the points at which a place is reached. Its variables are those that a witness gives."""

    ranges: tuple[tuple[str, Interval], ...]
    tests: tuple[Test, ...]

    def hull(self, *exprs: Expr) -> Domain:
        """One domain that holds the region: it leaves out the tests that need cases."""
        return self._domain([guard for cases in self._cases if len(cases) == 1 for guard in cases[0]], exprs)

    def parts(self, *exprs: Expr) -> Iterator[Domain]:
        """Domains whose union is the region."""
        for chosen in itertools.product(*self._cases):
            domain = self._domain([guard for case in chosen for guard in case], exprs)
            if not domain.known_empty:
                yield domain

    @property
    def case_count(self) -> int:
        return math.prod(map(len, self._cases))

    def completed(self, point: Point) -> dict[str, int]:
        """A point of one of the domains, with the variables that made no difference."""
        whole: dict[str, int] = {}
        for name, ends in self.ranges:
            whole[name] = point[name] if name in point else ends.low.evaluate(whole)
        return whole

    @cached_property
    def _cases(self) -> list[list[tuple[Guard, ...]]]:
        return [test.cases() for test in self.tests]

    def _domain(self, guards: Sequence[Guard], exprs: Iterable[Expr]) -> Domain:
        """Drops each variable that nothing mentions, unless its range may be empty."""
        needed = set().union(*[guard.variables for guard in guards], *[expr.variables for expr in exprs])
        for name, (low, high) in reversed(self.ranges):
            if name in needed or low.terms or high.terms or low.constant > high.constant:
                needed |= {name, *low.variables, *high.variables}
        return Domain({name: ends for name, ends in self.ranges if name in needed}, guards)


def by_cases(
    ask: Callable[..., Answer], regions: Sequence[Region], exprs: Sequence[Sequence[Expr]]
) -> Answer:
    """Ask a question of one domain per region. It is split into cases only if the hulls do not prove it."""
    sides = list(zip(regions, exprs, strict=True))
    answer = ask(*[region.hull(*mentioned) for region, mentioned in sides])
    count = math.prod(region.case_count for region in regions)
    if isinstance(answer, Holds) or count == 1:
        return answer
    if count > MAX_CASES:
        return Undecided(f"the enclosing `else` branches make more than {MAX_CASES} cases")
    parts = itertools.product(*[region.parts(*mentioned) for region, mentioned in sides])
    return all_hold(itertools.starmap(ask, parts))


@dataclass(frozen=True, eq=False)
class Branch:
    """An arm of an `if`."""

    outer: Scope
    test: Test


@dataclass(frozen=True, eq=False)
class Loop:
    outer: Scope
    counter: str
    count: Expr


@dataclass(frozen=True, eq=False)
class Scope:
    """In `domain` a step is a variable with only a range, which keeps intervals cheap and is nearly always
    enough. `region` forgets nothing."""

    domain: Domain
    steps: Mapping[str, Expr]  # each in terms of variables that are not steps
    path: tuple[Branch | Loop, ...] = ()
    promises: tuple[ir.Assume, ...] = ()

    def declaring(self, name: str, low: ExprLike, high: ExprLike) -> Scope:
        return Scope(self.domain.with_variable(name, low, high), self.steps, self.path, self.promises)

    def with_step(self, name: str, value: Expr, low: int, high: int) -> Scope:
        return replace(self.declaring(name, low, high), steps={**self.steps, name: self.expanded(value)})

    def where(self, test: Test) -> Scope:
        domain, cases = self.domain, test.cases()
        for guard in cases[0] if len(cases) == 1 else ():
            domain = domain.with_guard(*guard)
        return Scope(domain, self.steps, (*self.path, Branch(self, test)), self.promises)

    def inside(self, loop: Loop) -> Scope:
        return replace(self.declaring(loop.counter, 0, loop.count - 1), path=(*self.path, loop))

    @property
    def counters(self) -> tuple[str, ...]:
        return tuple(fork.counter for fork in self.path if isinstance(fork, Loop))

    def expanded(self, expr: Expr) -> Expr:
        """An expression with its steps written out."""
        return expr if expr.variables.isdisjoint(self.steps) else expr.substitute(self.steps)

    def expanded_test(self, test: Test) -> Test:
        return Test(tuple(g._replace(expr=self.expanded(g.expr)) for g in test.guards), test.passed)

    @cached_property
    def region(self) -> Region:
        ranges = [(name, ends) for name, ends in self.domain.ranges.items() if name not in self.steps]
        return Region(
            tuple((name, Interval(low, self.expanded(high))) for name, (low, high) in ranges),
            tuple(self.expanded_test(fork.test) for fork in self.path if isinstance(fork, Branch)),
        )

    def implies(self, slack: Expr) -> bool:
        """True only if the cheap tiers prove `slack >= 0`."""
        domain = self.domain
        return (
            domain.is_nonnegative(slack)
            or domain.is_nonnegative(cut_as_guarded(slack, domain))
            or domain.is_nonnegative(domain.simplify(slack))
        )

    def always_within(self, expr: Expr, low: ExprLike, high: ExprLike, deadline: Deadline) -> Answer:
        if isinstance(low, int) and isinstance(high, int):
            least, most = self.domain.bounds(expr)
            if low <= least and most <= high:
                return Holds(Tier.INTERVALS)
        if self.implies(expr - low) and self.implies(high - expr):
            return Holds(Tier.INTERVALS)
        exact = self.expanded(expr)
        answer = by_cases(
            lambda domain: always_within(domain, exact, low, high, deadline),
            [self.region],
            [(exact - low, high - exact, exact)],
        )
        if isinstance(answer, Counterexample):
            return replace(answer, point=self.completed(answer.point))
        return answer

    def completed(self, point: Point) -> dict[str, int]:
        """A point of the region with every name in scope, steps included."""
        whole = self.region.completed(point)
        return whole | {name: value.evaluate(whole) for name, value in self.steps.items()}
