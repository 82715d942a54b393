"""Every procedure, in the order in which they are tried. Each answers, or returns None to pass.

They go by name and are imported on first use: `compile` waits for its proofs, and those need only a few.
"""

from __future__ import annotations

import importlib
from typing import Any

from inbounds.analysis.proofs.obligations.questions import Always, Covered, Exclusive
from inbounds.analysis.proofs.solve.answers import Answer, Effort


class Procedure:
    """One for `Always` takes a `Problem`. Any other takes its obligation and an `Attempt`."""

    def __init__(self, effort: Effort, name: str, **settings: object) -> None:
        self.effort, self.name, self.settings = effort, name, settings

    def run(self, *given: object) -> Answer | None:
        module, _, function = self.name.partition(".")
        procedures: Any = importlib.import_module(f"{__package__}.{module}")
        answer: Answer | None = getattr(procedures, function)(*given, **self.settings)
        return answer


QUICK, BRIEF, FULL = Effort
STEPS = 30_000  # in z3's own count of resources. That takes it 3 to 20 ms.

PROCEDURES: dict[type, tuple[Procedure, ...]] = {
    Always: (
        Procedure(QUICK, "linear.by_intervals"),
        Procedure(QUICK, "probing.by_corners"),
        Procedure(QUICK, "linear.by_elimination"),
        Procedure(QUICK, "rows.by_rows"),
        Procedure(BRIEF, "cases.of_problem"),
        Procedure(BRIEF, "rows.by_rows"),
        Procedure(BRIEF, "smt.by_terms", steps=2 * STEPS),
        Procedure(BRIEF, "smt.by_linearizing", rounds=6, steps=4 * STEPS, is_local=True),
        Procedure(BRIEF, "smt.by_linearizing", rounds=8, steps=12 * STEPS),
        Procedure(FULL, "smt.by_terms", steps=20 * STEPS),
        Procedure(FULL, "smt.by_linearizing", rounds=24, steps=40 * STEPS),
        Procedure(FULL, "isl.by_sampling"),
        Procedure(FULL, "smt.by_terms", steps=1000 * STEPS),
    ),
    Exclusive: (
        Procedure(QUICK, "races.by_intervals"),
        Procedure(QUICK, "races.by_digits"),
        Procedure(QUICK, "races.by_owner_function"),
        Procedure(QUICK, "races.by_residues"),
        Procedure(QUICK, "races.by_enumeration"),
        Procedure(QUICK, "probing.by_small_sizes"),
        Procedure(BRIEF, "cases.of_footprints"),
        Procedure(QUICK, "races.by_pairs"),
    ),
    Covered: (
        Procedure(QUICK, "coverage.by_enumeration"),
        Procedure(BRIEF, "cases.of_footprints"),
        Procedure(QUICK, "coverage.by_inverse"),
        Procedure(QUICK, "probing.by_small_sizes"),
        Procedure(FULL, "isl.by_projection"),
    ),
}
