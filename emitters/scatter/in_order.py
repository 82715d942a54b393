"""A scatter's entries in the order of their rows, by a sort or by a promise.

A *position* is a place in that order. What comes from memory is clamped before it is used as an index, so a
broken promise of sorted indices gives wrong results, and no stray access.

An array is *per entry* if it has one element for each, as the indices and weights of gathered rows do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.sizes import expr_of
from inbounds.analysis.hlo.types import ArrayShape, ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import blocks, memory, words
from inbounds.emitters.builder import KernelBuilder, Operands, UnknownIndex, at_most, between, split
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter import sort
from inbounds.emitters.scatter.form import Scatter
from inbounds.indexing.expr import Expr, as_expr, delinearize, maximum, minimum

_ONE_RUN = "the keys are sorted, so the entries of a row are one run"
_MOST_PASSED_ON = 4  # per-entry arrays; each takes registers for a whole batch


class Reading(NamedTuple):
    """What one thread has found of some consecutive entries."""

    first: Expr  # the position of the first
    found: Operands  # each has a lane for each entry of the thread's share
    share: int  # entries
    sharers: int  # consecutive threads, which each have a share


class Batch(NamedTuple):
    """Some consecutive entries. One that is dropped, or past the end, has the number of rows as its key."""

    keys: list[ir.Operand]
    updates: list[Operands]


def with_order(s: Scatter, make_kernels: Callable[[InOrder], list[ir.Kernel]]) -> list[ir.Kernel]:
    """The kernels that sort the entries, if any must, and then those that are made for that order.

    Where the updates are gathered rows, per-entry inputs are sorted along: through the sorted order, each
    would be one more scattered load to wait for. An entry's number stays behind, unless making the kernels
    without it raises `UnknownIndex`.
    """
    if s.is_sorted:
        return make_kernels(InOrder(s))

    def sorted_with(carried: Sequence[Instruction], has_numbers: bool) -> list[ir.Kernel]:
        order = InOrder(s, None, carried, has_numbers)
        kernels, records = sort.sort(order.items)
        return [*kernels, *make_kernels(replace(order, records=records))]

    if carried := list(_carriable(s, sort.MOST_WORDS - 1)):
        with suppress(UnknownIndex):
            return sorted_with(carried, has_numbers=False)
    return sorted_with(list(_carriable(s, sort.MOST_WORDS - 2)), has_numbers=True)


def _carriable(s: Scatter, room: int) -> Iterator[Instruction]:
    """Per-entry inputs that fit in so many words."""
    for node in s.producers if s.tables and s.columns != 1 and s.counter is ElementType.U32 else ():
        count = words.count(node.array.element) if node in s.job.inputs and _is_per_entry(s, node) else None
        if count and count <= room:
            room -= count
            yield node


def _is_per_entry(s: Scatter, node: Instruction) -> bool:
    return s.taps == 1 and isinstance(node.shape, ArrayShape) and expr_of(node.array.count) is s.entries


@dataclass(frozen=True)
class InOrder:
    """A sorted record holds a key, then the entry's number if it `has_numbers`, then what is `carried`."""

    s: Scatter
    records: ir.Buffer | None = None  # None if the indices are promised to be sorted
    carried: Sequence[Instruction] = ()
    has_numbers: bool = False

    @property
    def items(self) -> sort.Items:
        def payload(e: Elements, entry: Expr) -> list[ir.Operand]:
            number = [e.b.from_index(entry, self.s.counter)] if self.has_numbers else []
            elements = (_elements(e, node, [entry]) for node in self.carried)
            return [*number, *(word for each in elements for word in words.to_words(e.b, each))]

        count = self.has_numbers + sum(words.count(node.array.element) or 0 for node in self.carried)
        return replace(sort.Items.entries_of(self.s), payload=payload, payload_words=count)

    def key(self, e: Elements, position: Expr) -> ir.Operand:
        """The row at a position, or the number of rows if that entry is dropped."""
        if self.records:
            return memory.read(e.b, self.records, [(position, sort.KEY)])
        return self.s.keys(e, [position])

    def key_before(self, e: Elements, position: Expr) -> ir.Operand:
        """The key just before a position. Outside the entries, it is that of a dropped one."""
        s, b, last = self.s, e.b, self.s.entries - 1
        key = self.key(e, b.step(minimum(maximum(position - 1, 0), last), "position", last))
        return b.choose(
            between(0, position - 1, last), lambda: [key], lambda: [b.from_index(s.rows, s.counter)]
        )[0]

    def entries_before(self, e: Elements, row: ir.Operand) -> ir.Operand:
        return blocks.bisect(e.b, self.s.entries, self.s.counter, partial(self.precedes, e, row))

    def precedes(self, e: Elements, row: ir.Operand, position: Expr) -> ir.Operand:
        """Whether a position comes before a row's entries. Sorted indices may be outside on either side."""
        b = e.b
        if self.records:
            return b.compare("LT", self.key(e, position), row)
        (start,) = self.s.starts(e, [position]).values()
        index = start if self.s.most_rows <= start.type.limits[1] else b.convert(start, ElementType.S64)
        return b.compare("LT", index, b.convert(row, index.type))

    def assume_one_run(self, b: KernelBuilder, row: Expr, run: Expr) -> None:
        """Says that no other run has this row. `run` is a number that tells runs apart."""
        s, columns = self.s, expr_of(self.s.columns)
        if s.has_reshaped_users and s.has_contiguous_rows:
            b.add(ir.Assume(_ONE_RUN, (run,), (b.simplify(row * columns),), (columns,)))
        else:
            b.add(ir.Assume(_ONE_RUN, (run,), s.output_points(b, row, [as_expr(0)])[0], s.row_extents))

    def read(self, e: Elements, first: Expr, length: int, sharers: int = 1) -> Reading:
        """Finds the keys and the per-entry values from a position on. Each of `sharers` consecutive threads,
        which must all ask for the same entries, finds an equal part of them."""
        b, share = e.b, length // sharers
        return Reading(
            first, self._read(e, b.simplify(first + b.thread % sharers * share), share), share, sharers
        )

    def batch(
        self, e: Elements, reading: Reading, number: Expr, length: int, columns: Sequence[Expr]
    ) -> Batch:
        """One of the equal batches of a reading. If threads share that, whole warps must call this."""
        b, (first, found, share, sharers) = e.b, reading
        source = b.thread % ir.WARP // sharers * sharers + number * (length // share)

        def passed_on(own: ir.Operand) -> list[ir.Operand]:
            if sharers == 1 or isinstance(own, ir.Constant):
                return split(own, length)
            shares = (b.shuffle("index", own, source + k) for k in range(length // share))
            return [part for each in shares for part in split(each, share)]

        keys, *values = map(passed_on, found)
        positions = [first + number * length + k for k in range(length)]
        entries = self._entries(b, positions, values.pop() if self.has_numbers else [])
        for node, elements in zip(self._passed_on, values, strict=True):
            for entry, element in zip(entries, elements, strict=True):
                e.hold(node, entry, element)
        return Batch(keys, [self.s.update_values(e, [(at, column) for column in columns]) for at in entries])

    @cached_property
    def _passed_on(self) -> list[Instruction]:
        """Per-entry arrays that sharers give each other: the updates, or what an op on rows reads."""
        s = self.s
        on_rows = (node for node in s.producers if node not in s.job.inputs and not _is_per_entry(s, node))
        read = dict.fromkeys([*s.updates, *(operand for node in on_rows for operand in node.operands)])
        return [node for node in read if _is_per_entry(s, node)][:_MOST_PASSED_ON]

    def _read(self, e: Elements, first: Expr, length: int) -> Operands:
        """The keys from a position on, the elements of each array to pass on, and any entries' numbers."""
        s, b, positions = self.s, e.b, [first + k for k in range(length)]

        def near_the_end() -> Operands:
            keys, *others = self._read_at(
                e, [b.step(minimum(at, s.entries - 1), "position", s.entries - 1) for at in positions]
            )
            wanted = b.pack([b.from_index(at, s.counter) for at in positions])
            return b.select(b.compare("LT", wanted, s.entries), keys, s.rows), *others

        if length == 1:
            return near_the_end()
        return b.choose(
            [at_most(first + length, s.entries)], lambda: self._read_at(e, positions), near_the_end
        )

    def _read_at(self, e: Elements, positions: Sequence[Expr]) -> Operands:
        s, b = self.s, e.b
        if not self.records:
            return s.keys(e, positions), *(_elements(e, node, positions) for node in self._passed_on)
        points = [sort.record_at(self.records, at) for at in positions]
        loaded = memory.read_input(b, self.records, [point for record in points for point in record])
        width = len(points[0])
        parts = split(loaded, len(points) * width)
        records = [iter(parts[k * width : (k + 1) * width]) for k in range(len(points))]
        keys = [next(each) for each in records]
        numbers = [next(each) for each in records if self.has_numbers]
        entries = self._entries(b, positions, numbers)
        for node in self.carried:
            element = node.array.element
            for entry, record in zip(entries, records, strict=True):
                e.hold(node, entry, words.from_words(b, list(islice(record, words.count(element))), element))
        values = [_elements(e, node, entries) for node in self._passed_on]
        return b.pack(keys), *values, *([b.pack(numbers)] if numbers else [])

    def _entries(
        self, b: KernelBuilder, positions: Sequence[Expr], numbers: Sequence[ir.Operand]
    ) -> list[Expr]:
        """Which entry is at each position. Past the end it is the last."""
        last = self.s.entries - 1
        if self.has_numbers:
            return [b.clamped(each, last, "entry") for each in numbers]
        if self.records:
            return [b.unknown("entry", last) for _ in positions]
        return [b.step(minimum(at, last), "entry", last) for at in positions]


def _elements(e: Elements, node: Instruction, entries: Sequence[Expr]) -> ir.Operand:
    return e.at(node, [tuple(map(e.b.simplify, delinearize(at, node.array.exprs))) for at in entries])
