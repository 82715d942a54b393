"""Every procedure, in the order in which they are tried. Each answers, or returns None to pass."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from inbounds.analysis.proofs.obligations.questions import Always, Covered, Exclusive
from inbounds.analysis.proofs.solve import cases, coverage, isl, linear, probing, races, rows, smt
from inbounds.analysis.proofs.solve.answers import Answer, Effort


class Procedure(NamedTuple):
    """One for `Always` takes a `Problem`. Any other takes its obligation and an `Attempt`."""

    question: type
    effort: Effort
    run: Callable[..., Answer | None]


# In z3's own count of resources, of which it uses some millions in a second.
_FEW_STEPS, SOME_STEPS, _MANY_STEPS = 30_000, 1_000_000, 30_000_000

PROCEDURES = (
    Procedure(Always, Effort.QUICK, linear.by_intervals),
    Procedure(Always, Effort.QUICK, probing.by_corners),
    Procedure(Always, Effort.QUICK, linear.by_elimination),
    Procedure(Always, Effort.QUICK, rows.by_rows),
    Procedure(Always, Effort.BRIEF, cases.of_problem),
    Procedure(Always, Effort.BRIEF, rows.by_rows),
    Procedure(
        Always, Effort.BRIEF, partial(smt.by_linearizing, rounds=6, steps=4 * _FEW_STEPS, is_local=True)
    ),
    Procedure(Always, Effort.BRIEF, partial(smt.by_linearizing, rounds=8, steps=12 * _FEW_STEPS)),
    Procedure(Always, Effort.BRIEF, partial(smt.by_nonlinear_search, steps=_FEW_STEPS)),
    Procedure(Always, Effort.FULL, partial(smt.by_linearizing, rounds=24, steps=SOME_STEPS)),
    Procedure(Always, Effort.FULL, partial(smt.by_nonlinear_search, steps=SOME_STEPS)),
    Procedure(Always, Effort.FULL, isl.by_sampling),
    Procedure(Always, Effort.FULL, lambda p: smt.as_written(p.obligation, _MANY_STEPS, p.deadline)),
    Procedure(Exclusive, Effort.QUICK, races.by_intervals),
    Procedure(Exclusive, Effort.QUICK, races.by_digits),
    Procedure(Exclusive, Effort.QUICK, races.by_owner_function),
    Procedure(Exclusive, Effort.QUICK, races.by_enumeration),
    Procedure(Exclusive, Effort.QUICK, probing.by_small_sizes),
    Procedure(Exclusive, Effort.BRIEF, cases.of_footprints),
    Procedure(Exclusive, Effort.QUICK, races.by_pairs),
    Procedure(Covered, Effort.QUICK, coverage.by_enumeration),
    Procedure(Covered, Effort.BRIEF, cases.of_footprints),
    Procedure(Covered, Effort.QUICK, coverage.by_inverse),
    Procedure(Covered, Effort.QUICK, probing.by_small_sizes),
    Procedure(Covered, Effort.FULL, isl.by_projection),
)
