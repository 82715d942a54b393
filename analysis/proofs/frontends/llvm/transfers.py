"""Copies that run in the background, and the loads and stores of a warp's matrix fragments.

Which bytes they touch is modelled. When a copy lands and which lane stores what is not: races are unknown.
"""

from __future__ import annotations

from inbounds.analysis.proofs.frontends.llvm import warps
from inbounds.analysis.proofs.frontends.llvm.memory import Memories
from inbounds.analysis.proofs.frontends.llvm.values import Pointer
from inbounds.analysis.proofs.model.statements import Effect, For, Require
from inbounds.analysis.proofs.model.terms import ZERO, Term, constant

_LINE_ALIGNMENT = 16  # bytes, of each row or column of a matrix


def asynchronous_copy(memory: Memories, target: Pointer, source: Pointer, size: int, read: Term) -> None:
    """It reads `read` bytes, and pads them with zeros to `size`."""
    with memory.draft.only_if(read > 0):
        memory.read(source, 1, (), size, Effect.READ)
        memory.read(source.moved(read - 1), 1, (), 1, Effect.READ)
    memory.write(target, size, {}, size)
    _doubt_races(memory, "an asynchronous copy", "when an asynchronous copy lands")


def load_matrix(memory: Memories, start: Pointer, lines: int, line_bytes: int, stride: Term) -> None:
    """Any lane may read any element."""
    draft = memory.draft
    warps.warp_barrier(draft, None, "load of a matrix")
    line = draft.variable("line", 0, lines)
    with draft.into([]) as body:
        memory.read(start.moved(line * stride), line_bytes, (), _LINE_ALIGNMENT, Effect.READ)
    draft.emit(For(line, ZERO, constant(lines), tuple(body), span=draft.locate()))


def store_matrix(memory: Memories, start: Pointer, lines: int, line_bytes: int, stride: Term) -> None:
    draft, line = memory.draft, warps.lane(memory.draft)
    warps.warp_barrier(draft, None, "store of a matrix")
    with draft.only_if(line < lines):
        memory.write(start.moved(line * stride), line_bytes, {}, _LINE_ALIGNMENT)
    _doubt_races(memory, "a store of a matrix", "which lane stores which element of a matrix")


def _doubt_races(memory: Memories, subject: str, unknown: str) -> None:
    draft = memory.draft
    draft.emit(Require("races", draft.havoc(1, unknown).term, subject, "it may race", span=draft.locate()))
