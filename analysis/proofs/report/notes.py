"""What a reader should know beside the verdicts."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from inbounds.analysis.proofs.obligations.questions import Range, Scope, Witness
from inbounds.analysis.proofs.report.text import quoted
from inbounds.analysis.proofs.solve.answers import Undecided
from inbounds.indexing.errors import Span

Finder = Callable[[Scope], Witness | Undecided | None]  # `Prover.find`


def described(parameters: Iterable[Range]) -> dict[str, str]:
    """The values that the claims are about."""

    def words(low: object, high: object) -> str:
        if low is None:
            return "of any value" if high is None else f"<= {high}"
        return f">= {low}" if high is None else f"in [{low}, {high}]"

    return {variable.label: words(low, high) for variable, low, high in parameters}


def emptiness(subject: str, scope: Scope, find: Finder) -> list[str]:
    """A note if the scope has no point, or may have none. That time ran out says nothing of the scope."""
    point = find(scope)
    if point is not None and not (isinstance(point, Undecided) and point.is_final):
        return []
    state = "is empty" if point is None else "may be empty (no point of it was found)"
    return [f"the domain of {subject} {state}, and an empty domain proves any claim about its points"]


def negative_operands(divisions: Iterable[tuple[Span, Scope]], find: Finder) -> list[str]:
    """For each division, given with the points at which it has a negative operand: a note if it has any."""
    spans = dict.fromkeys(span for span, scope in divisions if _may_have_point(find(scope)))
    meaning = "it rounds down here, and toward zero in C and Triton"
    return [f"{quoted(span)} at {span} may have a negative operand: {meaning}" for span in spans]


def _may_have_point(point: Witness | Undecided | None) -> bool:
    return point.is_final if isinstance(point, Undecided) else point is not None
