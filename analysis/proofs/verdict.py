"""The report: every claim about a map, a kernel or a program."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from inbounds.analysis.proofs.report import text
from inbounds.analysis.proofs.report.claims import Claim, Fix, Point, Verdict
from inbounds.analysis.proofs.solve.answers import Tier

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
