"""A small model of each scatter schedule's time, in microseconds, from shapes, types and promises alone.

The rates were measured on an H100, and are scaled by the number of multiprocessors.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from inbounds.emitters.scatter import grouped, indices, private, sort, target
from inbounds.emitters.scatter.form import Scatter

_MEASURED_MULTIPROCESSORS = 132
_LAUNCH = 3.0
_BYTES = 2.9e6  # per microsecond, as are the following
_LONE_ATOMICS = 80e3  # to different sectors
_FULL_SECTOR_ATOMICS = 45e3
_ATOMICS_TO_ONE_SECTOR = 30  # if skewed indices are allowed for
_FEWEST_ATOMICS = 500
_SHARED_UPDATES = 700e3
_SORTED_ENTRIES = 60e3  # per pass
_BISECTION_STEPS = 500e3
_COMPARISONS = 2e6
_STEP_LATENCY = 0.05
_SWAP_PENALTY = 4
_SECTOR = 32
_RANDOM_READ = 64  # bytes that memory delivers at the least


@dataclass(frozen=True)
class Costs:
    s: Scatter

    def updates(self) -> float:
        s = self.s
        if s.is_unique or s.overwrites:
            stores = s.expected_entries * self._sectors_per_row(self._bytes) / self._scaled(_LONE_ATOMICS * 2)
            return (
                self._copy
                + _LAUNCH
                + max(self._stream + self._misses(s.expected_entries, self._bytes), stores)
            )
        return self._atomically(s.expected_entries)

    def banded(self) -> float:
        return self.updates() + 10

    def indices(self) -> float:
        s = self.s
        if not s.op.attributes["indices_are_sorted"]:
            return 1.2 * self._atomically(s.expected_entries)
        reach = indices.stretch(s) * (32 if s.columns == s.lanes else 1)
        return self._atomically(min(s.expected_entries, s.rows + s.expected_entries // reach))

    def private(self) -> float:
        s, layout = self.s, private.layout_of(self.s)
        assert layout is not None
        busy = min(1, layout.blocks / s.job.device.multiprocessors)
        rate = self._scaled(_SHARED_UPDATES) * busy / (3 if layout.owner == "warp" else 1)
        tables = self._moving(2 * layout.blocks * s.rows * s.columns * 4)
        return 2 * _LAUNCH + max(self._stream, s.expected_entries * s.columns / rate) + tables

    def grouped(self) -> float:
        s, entries = self.s, self.s.expected_entries
        sorting = (
            0 if s.is_sorted else sort.passes(s) * (3 * _LAUNCH + entries / self._scaled(_SORTED_ENTRIES))
        )
        bisecting = _LAUNCH + s.rows * entries.bit_length() / self._scaled(_BISECTION_STEPS)
        row_bytes = s.columns * self._bytes
        read = entries * (row_bytes if s.is_sorted else max(row_bytes, _RANDOM_READ))
        serial = 0 if s.monoid else entries / s.rows * 10 * _STEP_LATENCY
        return (
            sorting
            + bisecting
            + (grouped.levels(s) + 1) * _LAUNCH
            + 1.1 * self._moving(read)
            + self._rewrite
            + serial
        )

    def inverse(self) -> float:
        s, entries = self.s, self.s.expected_entries
        read = min(entries, s.rows) * max(s.columns * self._bytes, _RANDOM_READ)
        return (
            3 * _LAUNCH
            + entries / self._scaled(_LONE_ATOMICS)
            + self._moving(read + 8 * s.rows)
            + self._rewrite
        )

    def search(self) -> float:
        s = self.s
        comparisons = s.expected_entries * s.rows * s.columns / s.lanes / self._scaled(_COMPARISONS)
        each = _STEP_LATENCY * s.expected_entries * (1 + 10 / s.rows)
        return _LAUNCH + max(comparisons, each) + self._rewrite

    def _atomically(self, rows_updated: int) -> float:
        s = self.s
        width = 4 if target.needs_accumulator(s) else self._bytes
        native = s.monoid is not None and s.monoid.has_atomic and s.monoid.type.bytes == width
        sectors = self._sectors_per_row(width)
        rate = self._scaled(_LONE_ATOMICS if s.columns * width < _SECTOR else _FULL_SECTOR_ATOMICS)
        targets = s.rows * s.columns * width / _SECTOR
        if rows_updated > 2 * s.rows:
            rate = min(rate, max(_FEWEST_ATOMICS, targets * _ATOMICS_TO_ONE_SECTOR))
        atomics = rows_updated * sectors / rate * (1 if native else _SWAP_PENALTY)
        widening = _LAUNCH + self._moving(8 * s.operands[0].array.size) if width > self._bytes else 0
        return (
            self._copy + widening + _LAUNCH + max(atomics, self._stream + self._misses(rows_updated, width))
        )

    def _misses(self, rows_updated: int, width: int) -> float:
        """The time to read and write back the rows that the cache does not hold."""
        s = self.s
        missing = max(0, 1 - s.job.device.l2_bytes / 2 / (s.rows * s.columns * width))
        directions = 1 if s.overwrites and s.columns * width >= _SECTOR else 2
        return self._moving(directions * missing * rows_updated * max(_SECTOR, s.columns * width))

    def _sectors_per_row(self, width: int) -> float:
        return max(1, self.s.columns * width / _SECTOR)

    @cached_property
    def _bytes(self) -> int:
        return sum(output.type.bytes for output in self.s.outputs)

    @property
    def _stream(self) -> float:
        return self._moving(self.s.expected_entries * (self.s.columns * self._bytes + 4))

    @property
    def _rewrite(self) -> float:
        """The time to write the whole output, and to read the operand unless it is a constant."""
        operand = self.s.operands[0]
        return self._moving(operand.array.size * self._bytes * (1 if operand.opcode == "broadcast" else 2))

    @property
    def _copy(self) -> float:
        in_place = self.s.job.inputs.get(self.s.operands[0]) is self.s.outputs[0]
        return 0 if in_place else _LAUNCH + self._rewrite

    def _moving(self, count: float) -> float:
        return count / self._scaled(_BYTES)

    def _scaled(self, rate: float) -> float:
        return rate * self.s.job.device.multiprocessors / _MEASURED_MULTIPROCESSORS
