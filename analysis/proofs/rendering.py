"""A report as lines of styled text: claims under their kernels, then sizes and notes, then the verdict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from inbounds.analysis.proofs.verdict import Claim, Point, Report, Verdict

Line = list[tuple[str, str]]  # pieces of text, each with a style that rich knows, or ""

_STYLES = {Verdict.PROVED: "green", Verdict.REFUTED: "bold red", Verdict.UNKNOWN: "bold yellow"}
_DETAIL = " " * 9


def report_lines(report: Report) -> Iterator[Line]:
    kernels: dict[str | None, list[Claim]] = {}
    for claim in report.claims:
        kernels.setdefault(claim.kernel, []).append(claim)
    for kernel, claims in kernels.items():
        indent = "" if kernel is None else "  "
        if kernel is not None:
            yield [(f"kernel {kernel}", "bold")]
        for claim in claims:
            yield from ([(indent, ""), *line] for line in _claim_lines(claim))
    yield []
    yield [("sizes: ", "bold"), (", ".join(map(" ".join, report.sizes.items())) or "none", "")]
    for note in report.notes:
        yield [("note: ", "bold"), (note, "")]
    for each in report.opaque:
        yield [("opaque: ", "bold"), (f"{each.instruction} ({each.opcode})", "")]
    yield [(report.verdict, _STYLES[report.verdict]), (f": {summary(report)}", "")]


def _claim_lines(claim: Claim) -> Iterator[Line]:
    tier = f"  [{claim.tier}]" if claim.tier else ""
    yield [
        (f"{claim.verdict:<9}", _STYLES[claim.verdict]),
        (f"{claim.kind}: {claim.subject}", ""),
        (tier, "dim"),
    ]
    for label, text, style in claim_details(claim):
        yield [(_DETAIL, ""), (label, "bold"), (text, style)]


def claim_details(claim: Claim) -> Iterator[tuple[str, str, str]]:
    if claim.reason:
        yield "", claim.reason, ""
    if claim.span:
        text, carets = claim.span.underlined().split("\n")
        yield from [("", f"{claim.span}:", "dim"), ("", f"  {text}", ""), ("", f"  {carets}", "bold red")]
    if claim.witness:
        doubt = " (smaller sizes may fail too)" if claim.minimal is False else ""
        yield "witness: ", _point(claim.witness) + doubt, ""
    if claim.other:
        yield "    and: ", _point(claim.other), ""
    for fix in claim.fixes:
        yield "proved fix: ", fix.description, ""
    for assumption in claim.assumptions:
        yield "assumes: ", assumption, ""


def _point(point: Point) -> str:
    return ", ".join(f"{name} = {value}" for name, value in point.items())


def summary(report: Report) -> str:
    counts = Counter(claim.verdict for claim in report.claims)
    verdicts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
    kernels = len({claim.kernel for claim in report.claims} - {None})
    parts = [_counted(len(report.claims), "claim"), f" in {_counted(kernels, 'kernel')}" * (kernels > 0)]
    parts += [
        f" ({verdicts})" * (len(counts) > 1),
        f"; {_counted(len(report.opaque), 'opaque op')}" * bool(report.opaque),
    ]
    return "".join(parts)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
