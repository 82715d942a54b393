"""Reads and writes the bytes of a local at constant offsets, whatever types they were stored in."""

from __future__ import annotations

from inbounds.analysis.proofs.frontends.llvm.pointers import Pointers
from inbounds.analysis.proofs.frontends.llvm.values import Cell, Cells, Value, Word
from inbounds.analysis.proofs.model.terms import ZERO

UNINITIALISED = "a local variable that may hold anything"
_WIDEST_CELL = 16


def read(pointers: Pointers, cells: Cells, offset: int, size: int) -> Value:
    cell = cells.get(offset)
    if cell and cell.bytes == size:
        return cell.value
    draft, parts = pointers.draft, window(pointers, cells, offset, size)
    if sum(part.bytes for part in parts.values()) < size:
        unknown = {0: Cell(size, draft.havoc(8 * size, UNINITIALISED))}
        for start, part in parts.items():
            unknown = written(pointers, unknown, start, part.bytes, {0: part})
        parts = unknown
    total = ZERO
    for start, part in sorted(parts.items()):
        piece = Word(pointers.as_word(part.value).term, 8 * part.bytes)
        total += (piece.term if start + part.bytes == size else draft.unsigned(piece)) * (1 << 8 * start)
    return Word(total, 8 * size)


def window(pointers: Pointers, cells: Cells, offset: int, size: int) -> Cells:
    """What is known of these bytes, with offsets from the first."""
    found = {}
    for start in _overlapping(cells, offset, size):
        cell = cells[start]
        first, end = max(start, offset), min(start + cell.bytes, offset + size)
        if end - first < cell.bytes:
            term = pointers.as_word(cell.value).term // (1 << 8 * (first - start))
            cell = Cell(end - first, Word(term, 8 * (end - first)))
        found[first - offset] = cell
    return found


def written(pointers: Pointers, cells: Cells, offset: int, size: int, contents: Cells) -> Cells:
    """`cells`, with these bytes replaced by `contents`, whose offsets count from the first of them."""
    result = dict(cells)
    for start in _overlapping(cells, offset, size):
        end = start + result.pop(start).bytes
        for first, last in ((start, offset), (offset + size, end)):
            if first < last:
                result[first] = window(pointers, cells, first, last - first)[0]
    for start, cell in contents.items():
        result[offset + start] = cell
    return result


def _overlapping(cells: Cells, offset: int, size: int) -> list[int]:
    starts = cells if len(cells) <= size + _WIDEST_CELL else range(offset - _WIDEST_CELL, offset + size)
    return [s for s in starts if s in cells and s < offset + size and offset < s + cells[s].bytes]
