"""Claims as lines of styled text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from inbounds.analysis.proofs.report.claims import Claim, Point, Verdict
from inbounds.indexing.errors import Span

Line = list[tuple[str, str]]  # pieces of text, each with a style that rich knows, or ""

STYLES = {Verdict.PROVED: "green", Verdict.REFUTED: "bold red", Verdict.UNKNOWN: "bold yellow"}
_VERDICT_COLUMNS = 9
_QUOTED_COLUMNS = 60


def printable(text: str) -> str:
    """Names come from users' files, and must not break a line or drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(span: Span) -> str:
    text = " ".join(span.text.split())
    return f"`{text if len(text) <= _QUOTED_COLUMNS else text[: _QUOTED_COLUMNS - 3] + '...'}`"


def claim_lines(claims: Sequence[Claim]) -> Iterator[Line]:
    """Each under its kernel."""
    kernels: dict[str | None, list[Claim]] = {}
    for claim in claims:
        kernels.setdefault(claim.kernel, []).append(claim)
    for kernel, group in kernels.items():
        indent = ("" if kernel is None else "  ", "")
        if kernel is not None:
            yield [(f"kernel {kernel}", "bold")]
        doubted = {claim.kind for claim in group if claim.verdict is not Verdict.PROVED}
        for claim in group:
            verdict = f"{claim.verdict:<{_VERDICT_COLUMNS}}", STYLES[claim.verdict]
            tier = f"  [{claim.tier}]" if claim.tier else "", "dim"
            yield [indent, verdict, (f"{claim.kind}: {claim.subject}", ""), tier]
            details = list(claim_details(claim))
            if claim.verdict is Verdict.PROVED and (shaky := [k for k in claim.premises if k in doubted]):
                details.append(
                    ("assumes: ", f"the claims on {' and '.join(shaky)}, which are not all proved", "")
                )
            for label, text, style in details:
                yield [indent, (" " * _VERDICT_COLUMNS, ""), (label, "bold"), (text, style)]


def claim_details(claim: Claim) -> Iterator[tuple[str, str, str]]:
    """A label, a text and its style for each line under a claim."""
    if claim.reason:
        yield "", claim.reason, ""
    if claim.span and claim.verdict is not Verdict.PROVED:
        text, carets = claim.span.underlined().split("\n")
        yield from [("", f"{claim.span}:", "dim"), ("", f"  {text}", ""), ("", f"  {carets}", "bold red")]
    yield from (("also at: ", f"{span}: {quoted(span)}", "") for span in claim.related)
    if claim.witness:
        doubt = " (smaller sizes may fail too)" if claim.minimal is False else ""
        yield "witness: ", _point(claim.witness) + doubt, ""
    if claim.other:
        yield "    and: ", _point(claim.other), ""
    yield from (("", detail, "") for detail in claim.details)
    yield from (("proved fix: ", fix.description, "") for fix in claim.fixes)
    yield from (("assumes: ", assumption, "") for assumption in claim.assumptions)


def summary(claims: Sequence[Claim], opaque: int) -> str:
    counts = Counter(claim.verdict for claim in claims)
    text = counted(len(claims), "claim")
    if kernels := {claim.kernel for claim in claims} - {None}:
        text += f" in {counted(len(kernels), 'kernel')}"
    if len(counts) > 1:
        text += f" ({', '.join(f'{counts[verdict]} {verdict}' for verdict in Verdict if counts[verdict])})"
    return f"{text}; {counted(opaque, 'opaque op')}" if opaque else text


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def _point(point: Point) -> str:
    return ", ".join(f"{name} = {value}" for name, value in point.items())
