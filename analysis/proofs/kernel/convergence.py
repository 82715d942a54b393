"""The claim that a barrier, shuffle or vote is reached by all the threads that it waits for, or by none."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from inbounds.analysis.kernel import ir
from inbounds.analysis.proofs.domains import Footprint
from inbounds.analysis.proofs.kernel.dependence import Dependence
from inbounds.analysis.proofs.kernel.findings import HOLDS, Finding, checked
from inbounds.analysis.proofs.kernel.scope import WARP_NUMBER, Branch, Loop, by_cases
from inbounds.analysis.proofs.kernel.trace import Trace
from inbounds.analysis.proofs.search import never_collide
from inbounds.analysis.proofs.verdict import Answer, Counterexample, Deadline, Holds, Tier
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import ONE, ZERO, maximum


def convergence(dependence: Dependence, trace: Trace, deadline: Deadline) -> Iterator[Finding]:
    """Threads start together, and stay so if they agree at each `if` and on each loop's count."""
    threads = trace.kernel.threads
    judged: set[tuple[Branch | Loop, str]] = set()
    for scope, group, name in trace.collectives:
        if group == "warp" and threads % ir.WARP:
            yield checked(False, name, f"the last warp of a block of {threads} threads is not whole")
        yield HOLDS
        for fork in scope.path:
            if (fork, group) not in judged:
                judged.add((fork, group))
                what = "take different branches" if isinstance(fork, Branch) else "make different turns"
                answer = _threads_agree(fork, group, dependence, deadline)
                yield Finding(answer, name, f"two threads of one {group} {what} on the way to it")


def _threads_agree(fork: Branch | Loop, group: str, dependence: Dependence, deadline: Deadline) -> Answer:
    outer = fork.outer
    is_branch = isinstance(fork, Branch)
    deciding = [*map(outer.expanded, fork.test.slacks if isinstance(fork, Branch) else [fork.count])]
    names = frozenset().union(*[dependence.by_lane(expr, is_branch) for expr in deciding])
    if names <= dependence.shared(group, outer.counters, names):
        return Holds(Tier.STRUCTURE)

    if isinstance(fork, Branch):
        scopes, outcomes = [outer.where(fork.test), outer.where(fork.test.opposite)], [ONE, ZERO]
    else:
        scopes, outcomes = [outer, outer], [maximum(deciding[0], 0)] * 2
    place = (WARP_NUMBER,) if group == "warp" else ()
    shared = dependence.shared(group, outer.counters, outer.domain.ranges)

    def ask(*domains: Domain) -> Answer:
        first, second = (Footprint(d, (at,), place, shared) for d, at in zip(domains, outcomes, strict=True))
        return never_collide(first, second, deadline)

    answer = by_cases(ask, [scope.region for scope in scopes], [(at, *place) for at in outcomes])
    if not isinstance(answer, Counterexample):
        return answer
    return replace(answer, point=outer.completed(answer.point), other=outer.completed(answer.other or {}))
