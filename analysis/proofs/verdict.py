"""What the prover answers: to one question, about one claim, and about all of them."""

from __future__ import annotations

import enum
import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from inbounds.indexing.errors import ArgumentError, Span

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


class Tier(enum.StrEnum):
    """The ways to decide a question, from the cheapest to the dearest."""

    INTERVALS = "intervals"
    STRUCTURE = "structure"
    ENUMERATION = "enumeration"
    ELIMINATION = "elimination"
    PROBING = "probing"
    ISL_RELAXED = "isl-relaxed"
    ISL = "isl"

    def is_within(self, last: Tier) -> bool:
        return _PRICES[self] <= _PRICES[last]

    @staticmethod
    def dearest(tiers: Iterable[Tier]) -> Tier:
        return max(tiers, key=_PRICES.__getitem__, default=Tier.INTERVALS)


_PRICES = {tier: place for place, tier in enumerate(Tier)}


@dataclass(frozen=True, slots=True)
class Holds:
    tier: Tier


@dataclass(frozen=True, slots=True)
class Counterexample:
    """A point that was replayed in exact integers. It gives every size a value."""

    point: Point
    tier: Tier
    other: Point | None = None  # races: the second point
    element: tuple[int, ...] | None = None  # coverage: what nothing writes


@dataclass(frozen=True, slots=True)
class Undecided:
    reason: str


Answer = Holds | Counterexample | Undecided


def all_hold(answers: Iterable[Answer]) -> Answer:
    """The answer to several questions together. It asks none after the first counterexample."""
    tiers, undecided = [], None
    for answer in answers:
        if isinstance(answer, Counterexample):
            return answer
        if isinstance(answer, Holds):
            tiers.append(answer.tier)
        else:
            undecided = undecided or answer
    return undecided or Holds(Tier.dearest(tiers))


class OutOfTime(Exception):
    """Unwinds a search. The functions of `search` turn it into `Undecided`."""


class Deadline:
    """A moment, some seconds from now, after which every tier gives up. No tier dearer than `last` starts."""

    __slots__ = ("_end", "last", "seconds")

    def __init__(self, seconds: float = math.inf, last: Tier = Tier.ISL) -> None:
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds > 0:
            raise ArgumentError(f"the timeout must be a positive number of seconds, not {seconds!r}")
        self.seconds, self.last = seconds, last
        self._end = time.monotonic() + seconds

    @property
    def remaining(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def share(self, seconds: float, last: Tier) -> Deadline:
        """A deadline for optional work: this one, or sooner."""
        shared = Deadline(seconds, last)
        shared._end = min(shared._end, self._end)
        return shared

    def check(self) -> None:
        if time.monotonic() >= self._end:
            raise OutOfTime(f"the timeout of {self.seconds:g} s passed")


@dataclass(frozen=True, slots=True)
class Fix:
    """A change under which a refuted claim was proved."""

    kind: str  # "sizes", "widen" or "guard"
    description: str


@dataclass(frozen=True, slots=True)
class Claim:
    """One property of one access, operation or kernel, and what became of it."""

    kind: str  # "bounds", "races", "coverage", "overflow", ...
    subject: str  # what the claim is about, in words
    verdict: Verdict
    tier: Tier | None = None
    reason: str | None = None  # what goes wrong, or why it is unknown
    witness: Point | None = None
    other: Point | None = None
    element: tuple[int, ...] | None = None
    assumptions: tuple[str, ...] = ()
    kernel: str | None = None
    value: int | None = None  # the offending value
    span: Span | None = None  # the offending subexpression
    minimal: bool | None = None  # whether it is proved that no size of the witness can be lowered alone
    fixes: tuple[Fix, ...] = ()

    @classmethod
    def answered(cls, kind: str, subject: str, answer: Answer) -> Claim:
        """The claim as an answer leaves it. Add the rest with `dataclasses.replace`."""
        if isinstance(answer, Holds):
            return cls(kind, subject, Verdict.PROVED, answer.tier)
        if isinstance(answer, Undecided):
            return cls(kind, subject, Verdict.UNKNOWN, reason=answer.reason)
        return cls(
            kind, subject, Verdict.REFUTED, answer.tier, None, answer.point, answer.other, answer.element
        )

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
            "fixes": [{"kind": fix.kind, "description": fix.description} for fix in self.fixes],
        }
        return {key: value for key, value in fields.items() if value is not None}


@dataclass(frozen=True, slots=True)
class Opaque:
    """An instruction for which there is no kernel, and so no claim."""

    instruction: str
    opcode: str


@dataclass(frozen=True, slots=True)
class Report:
    """Every claim about a map, a kernel file or a program."""

    claims: tuple[Claim, ...]
    sizes: Mapping[str, str] = field(default_factory=dict)  # each size, and its range in words
    notes: tuple[str, ...] = ()
    opaque: tuple[Opaque, ...] = ()

    @property
    def verdict(self) -> Verdict:
        return Verdict.of_all(claim.verdict for claim in self.claims)

    def __bool__(self) -> bool:
        """True only if proved, so that `assert prove(...)` means what it says."""
        return self.verdict is Verdict.PROVED

    def to_json(self) -> dict[str, object]:
        return {
            "verdict": self.verdict.value,
            "claims": [claim.to_json() for claim in self.claims],
            "sizes": dict(self.sizes),
            "notes": list(self.notes),
            "opaque": [{"instruction": each.instruction, "opcode": each.opcode} for each in self.opaque],
        }

    def __str__(self) -> str:
        from inbounds.analysis.proofs.rendering import report_lines

        return "\n".join("".join(text for text, _ in line) for line in report_lines(self))


def _place(span: Span) -> dict[str, object]:
    return {"file": span.source.name, "line": span.line, "column": span.column, "text": span.text}
