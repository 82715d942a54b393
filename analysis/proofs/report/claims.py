"""One claim, and what became of it."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from inbounds.analysis.proofs.solve.answers import Tier
from inbounds.indexing.errors import Span

Point = Mapping[str, int]


class Verdict(enum.StrEnum):
    PROVED = "proved"
    REFUTED = "refuted"
    UNKNOWN = "unknown"

    @staticmethod
    def of_all(verdicts: Iterable[Verdict]) -> Verdict:
        """Refuted if any is, or else unknown if any is."""
        seen = set(verdicts)
        return next((worst for worst in (Verdict.REFUTED, Verdict.UNKNOWN) if worst in seen), Verdict.PROVED)


@dataclass(frozen=True, slots=True)
class Fix:
    """A change under which a refuted claim was proved."""

    kind: str  # "sizes", "widen", "guard", or a front end's own
    description: str


@dataclass(frozen=True, slots=True)
class Claim:
    """One property of one access, operation or kernel."""

    kind: str  # "bounds", "races", "coverage", "overflow", ...
    subject: str  # what the claim is about, in words
    verdict: Verdict
    tier: Tier | None = None
    reason: str | None = None  # what goes wrong, or why it is unknown
    witness: Point | None = None
    other: Point | None = None  # races: the second point
    element: tuple[int, ...] | None = None
    assumptions: tuple[str, ...] = ()
    kernel: str | None = None
    value: int | None = None  # the offending value
    span: Span | None = None  # the offending subexpression, or else what the claim is about
    minimal: bool | None = None  # whether it is proved that no size of the witness can be lowered alone
    fixes: tuple[Fix, ...] = ()
    premises: tuple[str, ...] = ()  # the kinds of claim that its proof takes for granted
    details: tuple[str, ...] = ()  # a front end's own lines, such as the shapes of the witness
    related: tuple[Span, ...] = ()  # other places that fail for the same reason

    def to_json(self) -> dict[str, object]:
        """The fields that have a value."""
        fields = {
            "kind": self.kind,
            "subject": self.subject,
            "verdict": self.verdict.value,
            "kernel": self.kernel,
            "tier": self.tier and self.tier.value,
            "reason": self.reason,
            "witness": None if self.witness is None else dict(self.witness),
            "other": None if self.other is None else dict(self.other),
            "element": None if self.element is None else list(self.element),
            "value": self.value,
            "minimal": self.minimal,
            "source": self.span and _place(self.span),
            "assumptions": list(self.assumptions),
            "premises": list(self.premises) or None,
            "details": list(self.details) or None,
            "related": [_place(span) for span in self.related] or None,
            "fixes": [{"kind": fix.kind, "description": fix.description} for fix in self.fixes],
        }
        return {key: value for key, value in fields.items() if value is not None}


def _place(span: Span) -> dict[str, object]:
    return {"file": span.source.name, "line": span.line, "column": span.column, "text": span.text}
