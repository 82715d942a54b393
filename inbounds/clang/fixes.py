"""Guesses at what would mend a CUDA kernel. One is offered only if the claim is proved with it made."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from inbounds.analysis.proofs.frontends.contract.syntax import parse_contract
from inbounds.analysis.proofs.kernels import Change
from inbounds.analysis.proofs.model.buffers import Space
from inbounds.analysis.proofs.model.kernel import Kernel
from inbounds.analysis.proofs.model.statements import (
    Access,
    Barrier,
    Block,
    Body,
    For,
    If,
    Loop,
    Statement,
    bodies,
    statements,
)
from inbounds.analysis.proofs.obligations.conjectures import conjectures
from inbounds.analysis.proofs.prover import Finding, Prover
from inbounds.analysis.proofs.verdict import Verdict
from inbounds.clang.file import CudaFile, Subject
from inbounds.indexing.errors import Source, Span

_MOST_GUESSES = 6  # of each kind; each costs a proof
_CONVERGENCE_SECONDS = 1.0  # to show that a new barrier is itself no fault
_WIDEN = (
    "make the kernel's arithmetic 64 bits wide: declare its integers int64_t, and cast blockIdx and gridDim"
)


class Guesses:
    def __init__(self, file: CudaFile, subject: Subject, kernel: Kernel, prover: Prover) -> None:
        self._file, self._subject, self._kernel, self._prover = file, subject, kernel, prover

    def changes(self, finding: Finding) -> Iterator[Change]:
        kind = finding.claim.kind
        if kind in ("bounds", "overflow"):
            yield from self._promises
            yield self._widened
        if kind == "races":
            yield from islice(self._barriers(finding.claim.subject), _MOST_GUESSES)

    @cached_property
    def _widened(self) -> Change:
        return Change("widen", _WIDEN, self._file.translate(self._subject, is_wide=True).kernel)

    @cached_property
    def _promises(self) -> list[Change]:
        """That an array whose values the kernel uses holds indices into an axis of another."""
        contract, loads = self._subject.contract, statements(self._kernel.body)
        loaded = {
            each.buffer.name
            for each in loads
            if isinstance(each, Access) and each.parts and each.buffer.is_read_only
        }
        host = self._file.translate(self._subject).host
        guesses = (
            (place, name.label, " ".join(extent.span.text.split()))
            for place, (name, array) in enumerate(contract.arrays)
            if name.label in loaded and not array.values and host.holds_integers(str(name.label))
            for other, described in contract.arrays
            if other is not name
            for extent in described.extents
            if "\n" not in extent.span.text
        )
        changes = []
        for place, label, extent in islice(dict.fromkeys(guesses), _MOST_GUESSES):
            promise = f"values(0, {extent if extent.replace('.', '_').isidentifier() else f'({extent})'} - 1)"
            text = f"x: in[] {promise}"
            ((_, parsed),) = parse_contract(Span(Source(text), 0, len(text))).arrays
            arrays = list(contract.arrays)
            arrays[place] = arrays[place][0], replace(arrays[place][1], values=parsed.values)
            changed = self._file.translate(self._subject._replace(contract=replace(contract, arrays=arrays)))
            changes.append(
                Change("promise", f"if the host guarantees it, give {label} `{promise}`", changed.kernel)
            )
        return changes

    def _barriers(self, buffer: str) -> Iterator[Change]:
        for span in dict.fromkeys(_gaps(self._kernel.body, buffer)):
            changed = replace(self._kernel, body=_with_barrier(self._kernel.body, span))
            added = [
                each
                for each in conjectures(changed, ["convergence"], self._prover.proves)
                if each.span == span
            ]
            found = self._prover.decide(added, seconds=_CONVERGENCE_SECONDS)
            if all(each.claim.verdict is Verdict.PROVED for each in found):
                yield Change("barrier", f"add __syncthreads() before {span.source.name}:{span.line}", changed)


def _spans(statement: Statement) -> list[Span]:
    return [each.span for each in statements((statement,)) if each.span]


def _line_starts(body: Sequence[Statement]) -> Iterator[tuple[Statement, Span | None]]:
    """Each statement, and its place if it starts a line, so that a barrier can be written before it."""
    previous = None  # nothing is gained by a barrier at the start of a body
    for each in body:
        spans = _spans(each)
        lines = [(span.source, span.line) for span in (*spans[:1], *spans[-1:])]
        yield each, spans[0] if spans and previous not in (None, lines[0]) else None
        previous = lines[-1] if spans else previous


def _gaps(body: Body, buffer: str) -> Iterator[Span]:
    """The places before the statements that touch a shared buffer, outer ones first."""
    waiting = [body]
    for each_body in waiting:
        for each, span in _line_starts(each_body):
            accesses = [inner for inner in statements((each,)) if isinstance(inner, Access)]
            if any(inner.buffer.name == buffer and inner.buffer.space is Space.SHARED for inner in accesses):
                yield from [span] if span else []
                waiting += bodies(each)


def _with_barrier(body: Body, place: Span) -> Body:
    result: list[Statement] = []
    for each, span in _line_starts(body):
        if span == place:
            result.append(Barrier(what="__syncthreads()", span=place))
        elif isinstance(each, Block | Loop | For):
            each = replace(each, body=_with_barrier(each.body, place))
        elif isinstance(each, If):
            each = replace(each, then=_with_barrier(each.then, place))
        result.append(each)
    return tuple(result)
