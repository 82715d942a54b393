"""The report: every claim about a map, a kernel or a program."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from inbounds.analysis.proofs.report import text
from inbounds.analysis.proofs.report.claims import Claim, Fix, Point, Verdict
from inbounds.analysis.proofs.solve.answers import Tier
from inbounds.indexing.errors import ArgumentError

__all__ = ["Audit", "Claim", "Fix", "Opaque", "Point", "Report", "Tier", "Verdict"]


@dataclass(frozen=True, slots=True)
class Opaque:
    """An instruction for which there is no kernel, and so no claim."""

    instruction: str
    opcode: str


class Audit(NamedTuple):
    """What z3 made of the proved obligations."""

    confirmed: int
    undecided: int
    disagreed: int


@dataclass(frozen=True, slots=True, repr=False)
class Report:
    claims: tuple[Claim, ...]
    sizes: Mapping[str, str] = field(default_factory=dict)  # each size, and its range in words
    notes: tuple[str, ...] = ()
    opaque: tuple[Opaque, ...] = ()
    assumptions: tuple[str, ...] = ()  # of all the claims
    audit: Audit | None = None

    @property
    def verdict(self) -> Verdict:
        return Verdict.of_all(claim.verdict for claim in self.claims)

    @property
    def summary(self) -> str:
        return text.summary(self.claims, len(self.opaque))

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
            "assumptions": list(self.assumptions),
            **({"audit": self.audit._asdict()} if self.audit else {}),
        }

    def lines(self) -> Iterator[text.Line]:
        """Claims under their kernels, then sizes and notes, then the verdict."""
        labelled = [
            ("sizes", ", ".join(map(" ".join, self.sizes.items())) or "none"),
            *[("assumes", each) for each in self.assumptions],
            *[("note", each) for each in self.notes],
            *[("opaque", f"{each.instruction} ({each.opcode})") for each in self.opaque],
        ]
        if self.audit:
            words = "z3 confirmed {}, could not decide {}, and disagreed with {} of the proved obligations"
            labelled.append(("audit", words.format(*self.audit)))
        closing = [[(f"{label}: ", "bold"), (words, "")] for label, words in labelled]
        closing.append([(self.verdict, text.STYLES[self.verdict]), (f": {self.summary}", "")])
        for line in (*text.claim_lines(self.claims), [], *closing):
            yield [(text.printable(words), style) for words, style in line]

    def __repr__(self) -> str:
        """The text, which is what pytest shows of a failed assertion."""
        return "\n".join("".join(words for words, _ in line) for line in self.lines())


# OLD: what follows serves the old prover, and goes with it.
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


def answered(cls, kind, subject, answer):
    if isinstance(answer, Holds):
        return cls(kind, subject, Verdict.PROVED, answer.tier)
    if isinstance(answer, Undecided):
        return cls(kind, subject, Verdict.UNKNOWN, reason=answer.reason)
    return cls(kind, subject, Verdict.REFUTED, answer.tier, None, answer.point, answer.other, answer.element)


Claim.answered = classmethod(answered)
