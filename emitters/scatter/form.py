"""The one canonical form of a scatter, which every schedule works from.

The output is a table. Its *rows* run over the axes along which an index or a batch moves the window, and
its *columns* over the window's other axes. An *entry* is one row's worth of one update: a window that is
several rows high has an entry for each *tap*. An entry's *key* is its row, or `rows` if it is dropped.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce

from inbounds.analysis.hlo.module import Instruction, post_order
from inbounds.analysis.hlo.sizes import Dimension, expected, expr_of, largest, product
from inbounds.analysis.hlo.types import ArrayShape, ElementType
from inbounds.analysis.kernel import ir
from inbounds.analysis.op_maps.builder import by_axis, other_axes
from inbounds.emitters import memory
from inbounds.emitters.builder import (
    Condition,
    KernelBuilder,
    Operands,
    Point,
    at_most,
    below,
    between,
    split,
)
from inbounds.emitters.elements.arithmetic import scalar
from inbounds.emitters.elements.emitter import Elements
from inbounds.emitters.scatter.combiner import Monoid, is_overwrite, monoid_of
from inbounds.emitters.scatter.winners import AmongWinners, among_winners_of
from inbounds.emitters.schedules.job import Job
from inbounds.indexing.errors import UnsupportedError
from inbounds.indexing.expr import Expr, as_expr, delinearize, minimum

_WORTH_SKIPPING = 32  # bytes in a row


@dataclass(frozen=True)
class Scatter:
    job: Job
    epilogue: Mapping[Instruction, ir.Buffer] = field(default_factory=dict)  # what its users compute from it

    @property
    def op(self) -> Instruction:
        return self.job.group.head

    @cached_property
    def outputs(self) -> list[ir.Buffer]:
        return [self.job.outputs[root] for root in self.job.group.roots]

    @property
    def operands(self) -> tuple[Instruction, ...]:
        return self.op.operands[: len(self.op.operands) // 2]

    @property
    def indices(self) -> Instruction:
        return self.op.operands[len(self.operands)]

    @property
    def updates(self) -> tuple[Instruction, ...]:
        return self.op.operands[len(self.operands) + 1 :]

    @cached_property
    def producers(self) -> tuple[Instruction, ...]:
        """What the updates are computed from, down to the inputs."""
        return post_order(self.updates, lambda node: () if node in self.job.inputs else node.operands)

    @property
    def tables(self) -> list[ArrayShape]:
        """Of the arrays that the updates are gathered from."""
        gathers = (node for node in self.producers if node.opcode == "gather" and node not in self.job.inputs)
        return [node.operands[0].array for node in gathers]

    @cached_property
    def monoid(self) -> Monoid | None:
        return monoid_of(self.op.attributes["to_apply"])

    @cached_property
    def associative(self) -> Monoid | AmongWinners | None:
        """The combiner, if updates may be combined with each other first. It may have several operands."""
        return self.monoid or among_winners_of(self.op.attributes["to_apply"])

    @cached_property
    def overwrites(self) -> bool:
        return is_overwrite(self.op.attributes["to_apply"])

    @cached_property
    def skips_zeros(self) -> bool:
        """Whether it counts flags into an array of +0. Most such updates are 0, and then change no bit."""
        (operand, *_), (updates, *_) = self.operands, self.updates
        counts = updates.opcode == "convert" and updates.operands[0].array.element is ElementType.PRED
        start = scalar(operand.operands[0]) if operand.opcode == "broadcast" else None
        is_zero = start is not None and repr(start.value) in ("0", "0.0")
        return counts and is_zero and self.monoid is not None and self.monoid.opcode == "add"

    @property
    def is_unique(self) -> bool:
        return bool(self.op.attributes["unique_indices"])

    @property
    def is_sorted(self) -> bool:
        """Whether a promise of sorted indices means that the keys are sorted too."""
        single = self.indexed == self.row_axes and len(self.indexed) == 1 and self.taps == 1
        return single and bool(self.op.attributes["indices_are_sorted"])

    @property
    def offsets(self) -> Instruction | None:
        """Where each row starts among the entries, if sorted indices come with that."""
        if not self.is_sorted or self.indices.opcode != "with-offsets" or self.indices in self.job.inputs:
            return None
        offsets = self.indices.operands[1]
        return offsets if offsets.array.exprs == (self.rows + 1,) else None

    @property
    def is_in_place(self) -> bool:
        return all(self.job.inputs.get(a) is b for a, b in zip(self.operands, self.outputs, strict=True))

    # Shapes

    @property
    def shape(self) -> tuple[Dimension, ...]:
        return self.operands[0].array.extents

    @property
    def indexed(self) -> tuple[int, ...]:
        return tuple(self.op.attributes["scatter_dims_to_operand_dims"])

    @cached_property
    def window(self) -> tuple[Dimension, ...]:
        """The window's extent along each axis of the output."""
        extents = self.updates[0].array.extents
        return tuple(
            extents[self._spanned[axis]] if axis in self._spanned else 1 for axis in range(len(self.shape))
        )

    @cached_property
    def row_axes(self) -> tuple[int, ...]:
        moving = {*self.indexed, *self.op.attributes["input_batching_dims"]}
        return tuple(axis for axis in sorted(moving) if self.window[axis] != self.shape[axis])

    @cached_property
    def column_axes(self) -> list[int]:
        return other_axes(len(self.shape), self.row_axes)

    @property
    def row_extents(self) -> tuple[Expr, ...]:
        """Of one row, along each axis of the output."""
        return tuple(expr_of(1 if axis in self.row_axes else each) for axis, each in enumerate(self.window))

    @cached_property
    def rows(self) -> Expr:
        return expr_of(self._rows)

    @property
    def most_rows(self) -> int:
        return largest(self._rows)

    @cached_property
    def columns(self) -> Dimension:
        return product(self.window[axis] for axis in self.column_axes)

    @cached_property
    def taps(self) -> int:
        taps = product(self.window[axis] for axis in self.row_axes)
        if not isinstance(taps, int):
            raise self.op.error(
                UnsupportedError, "a window needs a constant extent along an axis that it moves on"
            )
        return taps

    @cached_property
    def count(self) -> Expr:
        """The number of updates."""
        return expr_of(product(self._batch))

    @property
    def entries(self) -> Expr:
        return self.count * self.taps

    @cached_property
    def by_batch(self) -> tuple[Dimension, Dimension, Dimension]:
        """How many batches there are, and the rows and entries of each. Only batching axes count that come
        first among both the rows and the entries."""
        given, count = self.op.attributes, 0
        pairs = dict(zip(given["input_batching_dims"], given["scatter_indices_batching_dims"], strict=True))
        entry_axes = [k for k, extent in enumerate(self._batch) if extent != 1]
        for axis, entry_axis in zip(self.row_axes, entry_axes, strict=False):
            if axis not in pairs or pairs[axis] - (pairs[axis] > given["index_vector_dim"]) != entry_axis:
                break
            count += 1
        rows = [self.shape[axis] for axis in self.row_axes]
        entries = product(self._batch[k] for k in entry_axes[count:]) * self.taps
        return product(rows[:count]), product(rows[count:]), entries

    # Kernels are tuned for these four. They differ from the real numbers where those are named.

    @cached_property
    def expected_rows(self) -> int:
        return expected(self._rows)

    @cached_property
    def expected_columns(self) -> int:
        return expected(self.columns)

    @cached_property
    def expected_count(self) -> int:
        return expected(product(self._batch))

    @property
    def expected_entries(self) -> int:
        return self.expected_count * self.taps

    @cached_property
    def counter(self) -> ElementType:
        """The type of keys and of counts of entries, with a bit to spare."""
        most = largest(product(self._batch)) * self.taps
        return ElementType.U32 if max(most, self.most_rows) < 2**31 else ElementType.U64

    @property
    def lanes(self) -> int:
        """The most columns that are adjacent, and aligned to their number, in updates and output alike."""
        wide = [axis for axis, size in enumerate(self.shape) if size != 1][-1:]
        if not wide or wide[0] in self.row_axes:
            return 1
        return memory.dividing_lanes(
            self.window[wide[0]],
            memory.dividing_lanes(self.shape[wide[0]], memory.widest_lanes(*self.outputs)),
        )

    @property
    def is_covered(self) -> bool:
        """Whether the table is the whole output. Windows may leave out the end of an axis."""
        return self._rows * self.columns == self.operands[0].array.count

    @property
    def has_contiguous_rows(self) -> bool:
        return self.is_covered and all(
            self.shape[axis] == 1 for axis in self.column_axes if axis < max(self.row_axes, default=0)
        )

    @property
    def has_reshaped_users(self) -> bool:
        return any(each.shape != self.outputs[0].shape for each in self.epilogue.values())

    def last_start(self, axis: int) -> Expr:
        """The furthest along an axis that a window can start."""
        return expr_of(self.shape[axis] - self.window[axis])

    # Indices

    def starts(self, e: Elements, numbers: Sequence[Expr]) -> dict[int, ir.Operand]:
        """Where the window of each lane's update starts, along each indexed axis."""
        vector_axis, rank = self.op.attributes["index_vector_dim"], self.indices.array.rank
        places = [self._batch_point(e.b, number) for number in numbers]
        points = [
            (*place[:vector_axis], as_expr(component), *place[vector_axis:])[:rank]
            for component in range(len(self.indexed))
            for place in places
        ]
        loaded = split(e.at(self.indices, points), len(points)) if points else []
        return {
            axis: e.b.pack(loaded[k * len(places) : (k + 1) * len(places)])
            for k, axis in enumerate(self.indexed)
        }

    def batch_position(self, b: KernelBuilder, number: Expr) -> dict[int, Expr]:
        """Where an update lies along each batching axis of the output."""
        given, place = self.op.attributes, self._batch_point(b, number)
        pairs = zip(given["input_batching_dims"], given["scatter_indices_batching_dims"], strict=True)
        return {axis: place[paired - (paired > given["index_vector_dim"])] for axis, paired in pairs}

    def corner(self, e: Elements, number: Expr) -> tuple[Point, list[Condition]]:
        """Where an update's window starts along every axis, and the conditions under which it is kept."""
        starts = {axis: e.b.to_index(start, "start") for axis, start in self.starts(e, [number]).items()}
        inside = [test for axis, at in starts.items() for test in between(0, at, self.last_start(axis))]
        placed = starts | self.batch_position(e.b, number)
        return tuple(placed.get(axis, as_expr(0)) for axis in range(len(self.shape))), inside

    def keys(self, e: Elements, entries: Sequence[Expr]) -> ir.Operand:
        b, numbers = e.b, [e.b.simplify(entry // self.taps) for entry in entries]
        strides = {
            axis: expr_of(product(self.shape[a] for a in self.row_axes if a > axis)) for axis in self.row_axes
        }

        def known(entry: Expr, number: Expr) -> ir.Operand:
            offsets = self._tap(entry) | self.batch_position(b, number)
            return b.from_index(sum(offsets[axis] * stride for axis, stride in strides.items()), self.counter)

        parts = [b.pack(list(map(known, entries, numbers)))] if self.taps > 1 or self._is_batched else []
        inside = []
        for axis, start in self.starts(e, numbers).items():
            # A negative start becomes too large, once it is unsigned.
            unsigned = b.convert(start, ElementType.U64 if start.type.bits > 32 else self.counter)
            inside.append(b.compare("LE", unsigned, self.last_start(axis)))
            if axis in strides:
                row = b.convert(unsigned, self.counter)
                parts.append(
                    b.arithmetic("multiply", row, strides[axis]) if strides[axis].as_int != 1 else row
                )
        key = reduce(partial(b.compute, "add"), parts) if parts else ir.Constant(self.counter, 0)
        return b.select(reduce(partial(b.compute, "and"), inside), key, self.rows) if inside else key

    # Elements

    def update_values(self, e: Elements, cells: Sequence[tuple[Expr, Expr]]) -> Operands:
        """Each operand's update in each lane's entry and column."""
        places = [
            (e.b.simplify(entry // self.taps), self._tap(entry) | self._column(column))
            for entry, column in cells
        ]
        return self.window_values(e, [(number, by_axis(within)) for number, within in places])

    def window_values(self, e: Elements, places: Sequence[tuple[Expr, Sequence[Expr]]]) -> Operands:
        """Each operand's update, for each lane's number of an update and place in its window."""
        batch_axes = other_axes(self.updates[0].array.rank, self._spanned.values())
        points = []
        for number, within in places:
            placed = dict(zip(batch_axes, self._batch_point(e.b, number), strict=True))
            points.append(
                tuple(by_axis(placed | {to: e.b.simplify(within[a]) for a, to in self._spanned.items()}))
            )
        return tuple(e.at(updates, points) for updates in self.updates)

    def output_points(self, b: KernelBuilder, row: Expr, columns: Sequence[Expr]) -> list[Point]:
        placed = dict(
            zip(self.row_axes, delinearize(row, [expr_of(self.shape[a]) for a in self.row_axes]), strict=True)
        )
        return [tuple(map(b.simplify, by_axis(placed | self._column(column)))) for column in columns]

    def combine(self, e: Elements, old: Operands, new: Operands) -> Operands:
        """The combiner, as it is written."""
        return e.apply(self.op.attributes["to_apply"], old + new)

    def combine_atomically(
        self, b: KernelBuilder, buffer: ir.Buffer, points: Sequence[Point], operand: ir.Operand
    ) -> None:
        assert self.monoid is not None
        if not self.skips_zeros:
            self.monoid.apply_atomically(b, buffer, points, operand)
            return
        flags = split(b.compare("NE", b.convert(operand, self.monoid.type), 0), len(points))
        with b.when_set(reduce(partial(b.compute, "or"), flags)):
            self.monoid.apply_atomically(b, buffer, points, operand)

    def batch(
        self, e: Elements, first: Expr, length: int, columns: Sequence[Expr]
    ) -> list[tuple[ir.Operand, ir.Operand]]:
        """The key and the updates of each of some consecutive entries. Those past the end are dropped."""
        b, width = e.b, len(columns)

        def read(entries: list[Expr]) -> Operands:
            keys = self.keys(e, entries)
            if self.expected_columns * self.outputs[0].type.bytes < _WORTH_SKIPPING:
                return keys, *self.update_values(e, [(at, c) for at in entries for c in columns])
            rows = map(unless_dropped, split(keys, length), entries)
            return keys, b.pack([part for row in rows for part in split(row, width)])

        def unless_dropped(key: ir.Operand, entry: Expr) -> ir.Operand:
            load = partial(self.update_values, e, [(entry, column) for column in columns])
            return b.choose(
                b.compare("NE", key, self.rows), load, lambda: [ir.Constant(self.outputs[0].type, 0)]
            )[0]

        def edge() -> Operands:
            keys, values = read([b.simplify(minimum(first + k, self.entries - 1)) for k in range(length)])
            numbers = b.pack([b.from_index(first + k, self.counter) for k in range(length)])
            return b.select(
                b.compare("LT", numbers, b.from_index(self.entries, self.counter)), keys, self.rows
            ), values

        whole: list[Condition] = [at_most(first + length, self.entries)]
        keys, values = b.choose(whole, lambda: read([first + k for k in range(length)]), edge)
        parts = split(values, length * width)
        return [
            (key, b.pack(parts[k * width : (k + 1) * width])) for k, key in enumerate(split(keys, length))
        ]

    @contextmanager
    def row_of(self, b: KernelBuilder, key: ir.Operand) -> Iterator[Expr]:
        """Enters with the key as an index, unless its entry is dropped."""
        row = b.to_index(key, "row")
        with b.when(below(row, self.rows)):
            yield row

    @property
    def _rows(self) -> Dimension:
        return product(self.shape[axis] for axis in self.row_axes)

    @cached_property
    def _spanned(self) -> dict[int, int]:
        """The axis of the updates that runs along each axis of the output, where one does."""
        given = self.op.attributes
        axes = other_axes(len(self.shape), given["inserted_window_dims"], given["input_batching_dims"])
        return dict(zip(axes, given["update_window_dims"], strict=True))

    @cached_property
    def _batch(self) -> list[Dimension]:
        extents = self.updates[0].array.extents
        return [extents[axis] for axis in other_axes(len(extents), self._spanned.values())]

    @property
    def _is_batched(self) -> bool:
        return bool(self.op.attributes["input_batching_dims"])

    def _batch_point(self, b: KernelBuilder, number: Expr) -> Point:
        return tuple(map(b.simplify, delinearize(number, list(map(expr_of, self._batch)))))

    def _tap(self, entry: Expr) -> dict[int, Expr]:
        extents = [expr_of(self.window[axis]) for axis in self.row_axes]
        return dict(zip(self.row_axes, delinearize(entry % self.taps, extents), strict=True))

    def _column(self, column: Expr) -> dict[int, Expr]:
        extents = [expr_of(self.window[axis]) for axis in self.column_axes]
        return dict(zip(self.column_axes, delinearize(column, extents), strict=True))
