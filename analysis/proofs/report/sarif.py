"""A report as SARIF 2.1.0, which CI systems show beside the line that a claim is about."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from inbounds.analysis.proofs.report.text import claim_details, printable
from inbounds.analysis.proofs.verdict import Claim, Report, Verdict
from inbounds.indexing.errors import Span

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_LEVELS = {Verdict.REFUTED: "error", Verdict.UNKNOWN: "warning"}


def sarif(report: Report, file: str, root: Path) -> dict[str, object]:
    """A result for each claim that is not proved. One that has no place is shown at the top of `file`.

    Paths under `root` are relative to it, as a repository's own are.
    """

    def location(span: Span | None) -> dict[str, object]:
        path = Path(file if span is None else span.source.name)
        path = path.relative_to(root) if path.is_relative_to(root) else path
        uri = path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")
        return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": _region(span)}}

    failed = [claim for claim in report.claims if claim.verdict in _LEVELS]
    results = [
        {
            "ruleId": claim.kind,
            "level": _LEVELS[claim.verdict],
            "message": {"text": _message(claim)},
            "locations": [location(claim.span)],
            "relatedLocations": [{"id": k, **location(span)} for k, span in enumerate(claim.related)],
        }
        for claim in failed
    ]
    rules = [
        {"id": kind, "shortDescription": {"text": f"A claim on {kind} is not proved."}}
        for kind in dict.fromkeys(claim.kind for claim in failed)
    ]
    tool = {"driver": {"name": "inbounds", "rules": rules}}
    run = {"tool": tool, "columnKind": "unicodeCodePoints", "results": results}
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _region(span: Span | None) -> dict[str, int]:
    if span is None:
        return {"startLine": 1}
    end = Span(span.source, span.end, span.end)
    return {"startLine": span.line, "startColumn": span.column, "endLine": end.line, "endColumn": end.column}


def _message(claim: Claim) -> str:
    where = "" if claim.kernel is None else f" in {claim.kernel}"
    details = [label + text for label, text, _ in claim_details(replace(claim, span=None, related=()))]
    lines = [f"{claim.verdict}: {claim.kind}: {claim.subject}{where}", *details]
    # In a message, square brackets would make a link.
    return "\n".join(printable(line).replace("[", r"\[").replace("]", r"\]") for line in lines)
