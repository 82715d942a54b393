"""The report on the kernels of a CUDA file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from inbounds.analysis.proofs.frontends.contract.meaning import DEFAULT_ALIGNMENT
from inbounds.analysis.proofs.frontends.llvm.kernel import Translation
from inbounds.analysis.proofs.frontends.llvm.places import InlinedSpan
from inbounds.analysis.proofs.kernels import prove_kernels
from inbounds.analysis.proofs.model.statements import Assume, statements
from inbounds.analysis.proofs.obligations.conjectures import KINDS
from inbounds.analysis.proofs.obligations.launch import parameter_scope
from inbounds.analysis.proofs.prover import Prover
from inbounds.analysis.proofs.solve.answers import Effort, Undecided
from inbounds.analysis.proofs.verdict import Claim, Report, Verdict
from inbounds.clang.file import CudaFile, Request, Subject
from inbounds.clang.fixes import Guesses
from inbounds.indexing.errors import ArgumentError, Source, Span

DEFAULT_TIMEOUT = 60.0
_MOST_NAMED = 8  # kernels in a note
_COMPILER_TEST = re.compile(
    r"^[ \t]*#[ \t]*(?:if|ifdef|ifndef|elif)\b.*\b(__NVCC__|__CUDACC_VER_\w+|__clang__)\b", re.MULTILINE
)


def prove_cuda(
    subject: str | os.PathLike[str],
    kernel: str | None,
    contract: str | None,
    flags: Sequence[str],
    checks: Sequence[str] | None,
    timeout: float | None,
) -> Report:
    """`inbounds.prove` on source text or a path."""
    is_list = isinstance(flags, list | tuple)
    if not is_list or not all(isinstance(each, str) for each in (*flags, kernel or "", contract or "")):
        raise ArgumentError("`kernel` and `contract` are strings, and `flags` is a list of strings")
    file = Source(subject.removeprefix("\ufeff")) if isinstance(subject, str) else os.fspath(subject)
    given = None if contract is None else Source(contract, "<contract>")
    return prove_file(CudaFile(Request(file, kernel, given, flags)), checks, timeout)


def prove_file(file: CudaFile, check: Sequence[str] | None = None, timeout: float | None = None) -> Report:
    """`timeout` starts once clang is done."""
    checks = KINDS if check is None else list(dict.fromkeys(check))
    if not checks or not set(checks) <= set(KINDS):
        raise ArgumentError(f"the claims about a CUDA kernel are {', '.join(KINDS)}; not {check!r}")
    prover = Prover(DEFAULT_TIMEOUT if timeout is None else timeout)
    translations = {subject: file.translate(subject) for subject in file.subjects()}
    doubts = [
        note for subject, each in translations.items() for note in satisfiability(each, subject, prover)
    ]
    guesses = {
        each.kernel: Guesses(file, subject, each.kernel, prover) for subject, each in translations.items()
    }
    report = prove_kernels(
        list(guesses),
        checks,
        prover,
        fixes=("sizes",),
        changes=lambda kernel, finding: guesses[kernel].changes(finding),
    )
    assumed = [line for each in translations.values() for line in (*_defaults(each), *_assertions(each))]
    return replace(
        report,
        claims=(*map(_with_callers, report.claims), *_uncompiled(file)),
        notes=(*report.notes, *doubts, *_notes(file, translations)),
        assumptions=tuple(dict.fromkeys((*report.assumptions, *assumed))),
    )


def satisfiability(translation: Translation, subject: Subject, prover: Prover) -> list[str]:
    """A contract that no sizes satisfy is an error, and one that may be such gets a note."""
    scope = parameter_scope(translation.kernel)
    point = prover.find(scope)
    if isinstance(point, Undecided):
        point = prover.find(scope, Effort.FULL)
    if point is None:
        defaults = "; ".join(_defaults(translation))
        message = f"no sizes satisfy this contract, so it would prove anything. It assumes: {defaults}"
        raise ArgumentError(message, subject.contract.span)
    name = translation.kernel.name
    return [] if isinstance(point, Mapping) else [f"no sizes were found that satisfy the contract of {name}"]


def _defaults(translation: Translation) -> Iterator[str]:
    host = translation.host
    names = [each.name for each in translation.kernel.parameters]
    if defaults := [host.defaults[name] for name in names if name in host.defaults]:
        yield ", ".join(defaults)
    if host.buffers:
        yield f"buffers do not overlap, and together fit {host.memory:,} bytes"
    if any(buffer.alignment == DEFAULT_ALIGNMENT for buffer in host.buffers):
        yield f"a buffer without `aligned` starts on {DEFAULT_ALIGNMENT} bytes"


def _assertions(translation: Translation) -> list[str]:
    """A kernel that always traps has no fault, and may have no claim that would list why."""
    return [
        each.reason
        for each in statements(translation.kernel.body)
        if isinstance(each, Assume) and each.reason
    ]


def _with_callers(claim: Claim) -> Claim:
    if not isinstance(claim.span, InlinedSpan):
        return claim
    return replace(claim, details=(*claim.details, *(f"called from {each}" for each in claim.span.callers)))


def _uncompiled(file: CudaFile) -> Iterator[Claim]:
    """A contract that is silently passed over would look proved."""
    reason = (
        "no kernel was compiled from the declaration below this contract. "
        "If it is a template, name an instance, as in --kernel 'scale<float>'"
    )
    if file.request.kernel is None and file.request.contract is None:
        for comment, symbols in file.comments.items():
            if not symbols and comment.span.source is file.source:
                subject = f"the contract on line {comment.span.line}"
                yield Claim("launch", subject, Verdict.UNKNOWN, reason=reason, span=comment.span)


def _notes(file: CudaFile, translations: Mapping[Subject, Translation]) -> Iterator[str]:
    proved = {subject.symbol for subject in translations}
    if others := [file.name(symbol) for symbol in file.chosen if symbol not in proved]:
        more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
        yield f"nothing is claimed of the kernels without a contract: {', '.join(others[:_MOST_NAMED])}{more}"
    for source in file.places.sources:
        if found := _COMPILER_TEST.search(source.text):
            place = Span(source, *found.span(1))
            yield f"{place} tests {found[1]}, so nvcc may compile other code than what is proved here"
