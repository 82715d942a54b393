"""A scatter's entries in the order of their rows, by a sort or by a promise.

A *position* is a place in that order. What comes from memory is clamped before it is used as an index, so a
broken promise of sorted indices gives wrong results, and no stray access.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import KernelBuilder, Operands, at_most, split
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter import sort
from inbounds.emitters.scatter.form import Scatter
from inbounds.indexing.expr import Expr, as_expr, delinearize, minimum

ONE_RUN = "the keys are sorted, so the entries of a row are one run"
_MOST_PER_ENTRY_INPUTS = 3  # each takes registers for a whole batch, and shared memory in the sort


class Batch(NamedTuple):
    """Some consecutive entries. One that is dropped, or past the end, has the number of rows as its key."""

    keys: list[ir.Operand]
    updates: list[Operands]


@dataclass(frozen=True)
class InOrder:
    s: Scatter
    sorting: Sequence[ir.Kernel]
    pairs: ir.Buffer | None  # None if the indices are promised to be sorted
    per_entry: Mapping[ir.Buffer, ir.Buffer]  # inputs with an element for each entry, and each in this order

    @classmethod
    def of(cls, s: Scatter) -> InOrder:
        inputs = [s.job.inputs[node] for node in s.producers if node in s.job.inputs] if s.taps == 1 else []
        per_entry = [each for each in dict.fromkeys(inputs) if each.size is s.entries]
        del per_entry[_MOST_PER_ENTRY_INPUTS:]
        if s.is_sorted:
            return cls(s, [], None, {each: each for each in per_entry})
        # Through the sorted order, the index of a gathered row would be one more scattered load to wait for.
        return cls(s, *sort.sort(sort.Items.entries_of(s), per_entry if s.tables and s.columns != 1 else ()))

    def key(self, e: Elements, position: Expr) -> ir.Operand:
        """The row at a position, or the number of rows if that entry is dropped."""
        if self.pairs:
            return memory.read(e.b, self.pairs, [(position, sort.KEY)])
        return self.s.keys(e, [position])

    def precedes(self, e: Elements, position: Expr, row: ir.Operand) -> ir.Operand:
        """Whether a position comes before a row's entries. Sorted indices may be outside on either side."""
        b = e.b
        if self.pairs:
            return b.compare("LT", self.key(e, position), row)
        (start,) = self.s.starts(e, [position]).values()
        index = start if self.s.most_rows <= start.type.limits[1] else b.convert(start, ElementType.S64)
        return b.compare("LT", index, b.convert(row, index.type))

    def batch(self, e: Elements, first: Expr, length: int, columns: Sequence[Expr]) -> Batch:
        """The entries from a position on. Away from the end, their keys and indices load as vectors."""
        s, b = self.s, e.b
        inside = [minimum(first + k, s.entries - 1) for k in range(length)]

        def at_the_end() -> Operands:
            keys, *others = self._read(e, list(map(b.simplify, inside)))
            positions = b.pack([b.from_index(first + k, s.counter) for k in range(length)])
            return b.select(b.compare("LT", positions, s.entries), keys, s.rows), *others

        whole = [first + k for k in range(length)]
        found = b.choose([at_most(first + length, s.entries)], lambda: self._read(e, whole), at_the_end)
        keys, *others = (split(each, length) for each in found)
        if self.pairs:
            entries = [b.clamped(each, s.entries - 1, "entry") for each in others.pop()]
        else:
            entries = [b.step(each, "entry", s.entries - 1) for each in inside]
        for source, elements in zip(self.per_entry, others, strict=True):
            for entry, element in zip(entries, elements, strict=True):
                memory.hold(b, source, [entry], element)
        return Batch(keys, [s.update_values(e, [(at, column) for column in columns]) for at in entries])

    def assume_one_run(self, b: KernelBuilder, row: Expr, run: Expr) -> None:
        """Says that no other run has this row. `run` is a number that tells runs apart."""
        s = self.s
        (corner,) = s.output_points(b, row, [as_expr(0)])
        b.add(ir.Assume(ONE_RUN, (run,), corner, s.row_extents))

    def _read(self, e: Elements, positions: Sequence[Expr]) -> Operands:
        """The keys at some positions, the elements of each input that is in order, and any entries."""
        b = e.b
        elements = [
            memory.read_input(b, each, [delinearize(at, each.shape) for at in positions])
            for each in self.per_entry.values()
        ]
        if not self.pairs:
            return self.s.keys(e, positions), *elements
        points = [point for at in positions for point in sort.pair_at(at)]
        words = split(memory.read_input(b, self.pairs, points), len(points))
        return b.pack(words[::2]), *elements, b.pack(words[1::2])
