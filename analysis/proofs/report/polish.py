"""Gives a refuted claim its smallest witness, and the fixes that can be proved."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from inbounds.analysis.proofs.model.terms import Term
from inbounds.analysis.proofs.obligations.questions import Always
from inbounds.analysis.proofs.report import smallest
from inbounds.analysis.proofs.report.claims import Claim, Fix
from inbounds.analysis.proofs.report.findings import Finding, Remedy, floors_of
from inbounds.analysis.proofs.report.fixes import Mender
from inbounds.analysis.proofs.solve.answers import Answer, Deadline, Effort, Holds, OutOfTime, all_hold
from inbounds.analysis.proofs.solve.solver import Limits, Solver
from inbounds.indexing.errors import LimitError, MapError


def polished(
    finding: Finding,
    shapes: Iterable[Sequence[Term]],
    remedies: Iterable[Remedy],
    fixes: Collection[str],
    solver: Solver,
    deadline: Deadline,
) -> Claim:
    """The witness may take half of the time."""
    if (first := finding.found) is None:
        return finding.claim
    floors, halfway = floors_of(first.obligation), deadline.within(deadline.remaining / 2)
    doubtful = [
        each
        for each in finding.unproved
        if not (isinstance(each, Always) and isinstance(solver.decide(each, Effort.QUICK, halfway), Holds))
    ]

    def ask(limits: Limits) -> Answer:
        limited = Solver(limits)
        return all_hold(limited.decide(each, Effort.BRIEF, halfway) for each in doubtful)

    found = balanced = first
    with suppress(LimitError, MapError, OutOfTime):
        problems = [
            p for each in doubtful if isinstance(each, Always) for p in solver.problems(each, halfway)
        ]
        descent = smallest.Descent(problems, floors)
        found = balanced = descent.balanced(first) or smallest.lowered_together(ask, first, floors)
        for each in reversed(floors) if len(floors) > 1 else ():
            found = descent.lowered(found, [each]) or found
    found, is_least = smallest.smallest(ask, found, floors)
    found = smallest.nearest(found, floors)
    if found.witness != first.witness and finding.refute(found) is not None:
        found, is_least = first, False

    def mends(remedy: Remedy) -> bool:
        return all(
            each.unknown is None and mender.hold(each.obligations, solver) for each in remedy.conjectures()
        )

    mender, kind, offered = Mender(doubtful, found, floors, solver, deadline), finding.claim.kind, []
    with suppress(LimitError, MapError, OutOfTime):  # a guess grew too large, or came too late
        for remedy in remedies:
            deadline.check()
            if mends(remedy):
                offered.append(Fix(remedy.kind, remedy.description))
        if finding.conjecture.unknown is None:  # or else its obligations are not the whole claim
            if "sizes" in fixes and floors:
                offered += mender.sizes(shapes, max(balanced.witness[each] for each in floors) - 1)
            if "widen" in fixes and kind == "overflow":
                offered += mender.widening()
            if "guard" in fixes and kind == "bounds":
                offered += mender.guards()
    return replace(finding.claim, minimal=is_least if floors else None, fixes=tuple(offered))
