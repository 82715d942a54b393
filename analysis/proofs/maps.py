"""The report on a map."""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.analysis.proofs.frontends.maps import CHECKS, SUBJECT, WrittenMap
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.prover import Prover
from inbounds.analysis.proofs.report import notes
from inbounds.analysis.proofs.verdict import Report
from inbounds.indexing.errors import ArgumentError, Source
from inbounds.indexing.syntax import parse_map

__all__ = ["CHECKS", "DEFAULT_CHECKS", "HOST_ARITHMETIC", "prove_map"]

DEFAULT_CHECKS = ("bounds", "overflow")
HOST_ARITHMETIC = "sizes and the ends of ranges are the host's arithmetic, and are not checked for overflow"

_NEED_A_SHAPE = frozenset({"bounds", "coverage"})


def prove_map(
    text: Source, shape: Source | None, checks: Sequence[str], index_type: IntType, timeout: float
) -> Report:
    if shape is None and (needy := [check for check in checks if check in _NEED_A_SHAPE]):
        raise ArgumentError(f"checking {needy[0]} needs the shape that the map indexes, such as 'm, n'")
    prover, written = Prover(timeout), WrittenMap(parse_map(text), shape)
    findings = prover.decide(written.conjecture(check, index_type) for check in checks)
    remarks = notes.negative_operands(written.divisions(), prover.find)
    if not any(each.found and each.claim.kind in ("bounds", "races") for each in findings):
        remarks += notes.emptiness(SUBJECT, written.domain, prover.find)
    if "overflow" in checks:
        remarks.append(HOST_ARITHMETIC)
    claims = tuple(prover.polish(each, [written.shape]) for each in findings)
    return Report(claims, notes.described(written.sizes.ranges), tuple(remarks))
