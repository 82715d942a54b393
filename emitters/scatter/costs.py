"""A small model of each scatter schedule's time, in microseconds, from shapes, types and promises alone.

The rates were measured on an H100, and are scaled by the number of multiprocessors.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from inbounds.analysis.hlo.sizes import expected, product
from inbounds.analysis.kernel import ir
from inbounds.emitters.scatter import (
    bisecting,
    filtering,
    indices,
    owners,
    pieces,
    private,
    sort,
    stretches,
    target,
    tiles,
    updates,
)
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules.job import THREADS

_MEASURED_MULTIPROCESSORS = 132
_LAUNCH = 3.0
_QUEUEING = 5.0  # what the host spends on a launch, which hides behind kernels that take longer
_BYTES = 2.9e6  # per microsecond, as are the following
_LONE_ATOMICS = 80e3  # to different sectors
_FULL_SECTOR_ATOMICS = 50e3
_ATOMICS_TO_ONE_SECTOR = 30  # if skewed indices are allowed for
_FEWEST_ATOMICS = 500
_SHARED_UPDATES = 700e3
_SCATTERED_READS = 100e3  # from the cache
_SORTED_ENTRIES = 105e3  # per pass
_FILTER_LANES = 550  # of a block's table, that `filter` clears and merges; starting a block counts as one
_BLOCKS = 1.7e3  # that the GPU can start and end
_PASS_LATENCY = 6.0  # of the sort's three kernels
_WALKING = 1.05  # the time to read sorted entries by stretches, over that of a copy
_BYTES_LOST_PER_JUMP = 40  # what it costs memory to go to a random place
_BISECTION_STEPS = 300e3
_COMPARISONS = 2e6
_STEP_LATENCY = 0.07
_SWAP_PENALTY = 4
_EXTREME_PENALTY = 1.25  # a minimum or maximum reads first
_FLAGS_SET = 0.25  # the share of atomics that is left when zeros are skipped
_LOAD_LATENCY = 0.6
_BISECTING_LATENCY = 2.0  # of a block of `bisect`, to find its entries and to join its teams' totals
_HOT_BLOCK_SHARE = 0.25  # of sorted entries, that one block's rows are taken to have
_HOT_SHARE = 0.02  # of the entries, that one row is taken to have
_SHORT_ROW = 64  # bytes
_SHORT_ROW_PENALTY = 1.3  # threads that walk short rows spread a warp's loads and atomics over more sectors
_SPLINTER_PENALTY = 2.5  # each short line of a window is a miss of its own
_CACHE_SPEEDUP = 1.9  # of reads that hit, over those from memory
_RUNS_BY_CHANCE = 0.9  # the atomics that are left, since indices often repeat without a promise
_SECTOR = 32
_RANDOM_READ = 64  # bytes that memory delivers at the least


@dataclass(frozen=True)
class Costs:
    s: Scatter

    def updates(self) -> float:
        s = self.s
        if s.is_unique or s.overwrites:
            sectors = s.expected_count * self._sectors_per_window(self._bytes)
            memory = self._stream + self._misses(
                sectors * (1 if s.overwrites and self._run_bytes >= _SECTOR else 2)
            )
            return self._copy + _LAUNCH + max(memory, sectors / self._scaled(2 * _LONE_ATOMICS))
        if updates.padding(s):
            return self._atomically(s.expected_count, self._stream) + _LAUNCH + 2 * self._rewrite
        return self._atomically(s.expected_count * self._sectors_per_window(self._width), self._stream)

    def banded(self) -> float:
        s = self.s
        gathering = self._moving(
            s.expected_count * (max(s.taps * s.expected_columns * self._bytes, _RANDOM_READ) + _RANDOM_READ)
        )
        sectors = s.expected_count * self._sectors_per_window(self._width)
        time = self._sorting(s.expected_count, 1) + self._atomically(
            sectors, gathering + 2 * self._rewrite, misses=False
        )
        return max(time, 6 * _QUEUEING)

    def tiles(self) -> float:
        s, tiling = self.s, tiles.Tiling(self.s)
        visits = s.expected_count * tiling.tiles_per_window
        adding = visits * math.prod(tiling.window) / self._scaled(_SHARED_UPDATES)
        finding = s.expected_count * len(tiling.steps_back) / self._scaled(_SCATTERED_READS)
        busy = min(1, tiling.count / (2 * s.job.device.multiprocessors))
        passes = tiling.items.passes
        reading = self._moving(s.updates[0].array.size * self._bytes)
        time = (max(adding, reading + self._rewrite) + finding) / busy + 3 * _LAUNCH
        return max(time + self._sorting(s.expected_count, passes), 3 * (passes + 1) * _QUEUEING)

    def indices(self) -> float:
        s = self.s
        flushes = s.expected_entries * _RUNS_BY_CHANCE
        if s.op.attributes["indices_are_sorted"]:
            reach = indices.stretch(s) * (ir.WARP if s.expected_columns == indices.lanes(s) else 1)
            flushes = min(flushes, s.expected_rows + s.expected_entries / reach)
        elif s.columns != 1 and s.expected_columns * self._width <= _SHORT_ROW:
            flushes *= _SHORT_ROW_PENALTY
        sectors = (
            flushes
            * (s.expected_columns * self._width + self._spill(s.expected_columns * self._width))
            / _SECTOR
        )
        sectors *= self._scattering
        return self._atomically(sectors, 1.1 * self._stream * self._scattering, misses=not s.is_sorted)

    def private(self) -> float:
        s, layout = self.s, private.layout_of(self.s)
        assert layout is not None
        cut, columns = layout.slices, s.expected_columns
        busy = min(1, layout.blocks * expected(cut.count) / s.job.device.multiprocessors)
        rate = self._scaled(_SHARED_UPDATES) * busy / (3 if layout.owner == "warp" else 1)
        # Slices read the same bytes at about the same time, so all but one find them in the cache.
        again = s.expected_entries * ((cut.readings - 1) * columns * self._bytes)
        again += s.expected_entries * (cut.readings * expected(cut.across) - 1) * 4
        reading = max(self._stream, (self._stream + self._moving(again)) / _CACHE_SPEEDUP) / busy
        slots = layout.blocks * s.expected_rows * columns
        updating = (s.expected_entries * columns * cut.readings + slots * layout.copies) / rate
        merging = _LAUNCH + self._moving(2 * slots * 4) if layout.blocks > 1 else self._rewrite
        starting = layout.blocks * expected(cut.count) / self._scaled(_BLOCKS)
        return _LAUNCH + max(reading, updating, starting) + merging

    def epilogue(self) -> float:
        """What a kernel of its own adds."""
        size = self.s.operands[0].array.expected_size
        return _LAUNCH + self._moving(2 * size * self._bytes) if self.s.epilogue else 0

    def grouped(self) -> float:
        s = self.s
        if s.associative:
            spans = self._moving(3 * 2 * s.counter.bytes * s.expected_rows)  # cleared, noted and read
            return self._grouping(spans + self._rewrite, kernels=pieces.levels(s) + 3)
        searching = 0 if s.offsets else self._bisecting(s.expected_rows)
        return self._grouping(searching + self._rewrite, kernels=1 if s.offsets else 2)

    def runs(self) -> float:
        s, entries = self.s, self.s.expected_entries
        rows = min(entries, s.expected_rows)
        touched = self._moving(2 * rows * max(s.expected_columns * self._bytes, _RANDOM_READ))
        if s.associative:
            searching = self._bisecting(
                entries // stretches.section_length(s) * s.expected_columns // s.lanes
            )
            return self._copy + self._grouping(searching + touched, kernels=pieces.levels(s) + 2)
        return self._copy + self._grouping(self._bisecting(entries) + touched, kernels=1)

    def inverse(self) -> float:
        s, entries = self.s, self.s.expected_entries
        read = min(entries, s.expected_rows) * max(s.expected_columns * self._bytes, _RANDOM_READ)
        return (
            3 * _LAUNCH
            + entries / self._scaled(_LONE_ATOMICS)
            + self._moving(read + 8 * s.expected_rows)
            + self._rewrite
        )

    def filter(self) -> float:
        s, entries = self.s, self.s.expected_entries
        blocks = (bands := filtering.DIVISION.expected_bands(s)) * expected(filtering.DIVISION.strips(s))
        looking = self._moving(blocks * entries * s.indices.array.element.bytes) / _CACHE_SPEEDUP
        # A warp waits for its share of the keys, for its share of the block's entries, and for the rest.
        own = entries * (1 / bands + _HOT_SHARE)
        found = own / filtering.ROWS / filtering.UPDATES_IN_FLIGHT
        turns = math.ceil(entries / THREADS / filtering.KEYS_IN_FLIGHT) + math.ceil(found)
        waiting = (turns + 1) * _LOAD_LATENCY
        waves = max(1, blocks * THREADS / s.job.device.resident_threads)
        merging = blocks * (owners.lanes(s) + 1) / self._scaled(_FILTER_LANES)
        return _LAUNCH + max(looking + self._stream + self._rewrite, waiting * waves, merging)

    def bisect(self) -> float:
        s, entries = self.s, self.s.expected_entries
        blocks = (bands := bisecting.DIVISION.expected_bands(s)) * expected(bisecting.DIVISION.strips(s))
        waves = max(1, blocks * THREADS / s.job.device.resident_threads)
        own = entries * max(_HOT_BLOCK_SHARE, 1 / bands)
        walking = math.ceil(own / bisecting.ENTRIES_PER_TURN) * _LOAD_LATENCY
        return _LAUNCH + max(
            _BISECTING_LATENCY * waves + walking, self._stream * self._scattering + self._rewrite
        )

    def search(self) -> float:
        s = self.s
        comparisons = (
            s.expected_entries * s.expected_rows * s.expected_columns / s.lanes / self._scaled(_COMPARISONS)
        )
        each = _STEP_LATENCY * s.expected_entries * (1 + 10 / s.expected_rows)
        return _LAUNCH + max(comparisons, each, self._stream * self._scattering) + self._rewrite

    def _grouping(self, writing: float, kernels: int) -> float:
        """The time to sort the entries, and for some more kernels to read them by row and write the rows."""
        s, entries = self.s, self.s.expected_entries
        passes = 0 if s.is_sorted else sort.Items.entries_of(s).passes
        row_bytes = s.expected_columns * self._bytes * self._scattering
        read = entries + stretches.length(s) if s.associative else entries  # the last stretch is walked whole
        if s.is_sorted:
            gathering = _WALKING * self._moving(read * (row_bytes + 4))
        else:
            gathering = self._moving(read * (max(row_bytes, _SECTOR) + _BYTES_LOST_PER_JUMP))
        if s.associative and stretches.strips(s) > 1:
            gathering /= _CACHE_SPEEDUP
        serial = 0 if s.associative else entries / s.expected_rows * _LOAD_LATENCY
        time = self._sorting(entries, passes) + kernels * _LAUNCH + gathering + writing + serial
        return max(time, (3 * passes + kernels) * _QUEUEING)

    def _bisecting(self, searches: int) -> float:
        return searches * self.s.expected_entries.bit_length() / self._scaled(_BISECTION_STEPS)

    def _sorting(self, items: int, passes: int) -> float:
        return passes * (_PASS_LATENCY + items / self._scaled(_SORTED_ENTRIES))

    def _atomically(self, sectors: float, reading: float, misses: bool = True) -> float:
        """The time to copy the operand and update so many of its sectors, while the updates are read."""
        s, width = self.s, self._width
        native = s.monoid is not None and s.monoid.has_atomic and s.monoid.type.bytes == width
        rate = self._scaled(_LONE_ATOMICS if self._run_bytes < _SECTOR else _FULL_SECTOR_ATOMICS)
        targets = s.expected_rows * s.expected_columns * width / _SECTOR
        if sectors > 2 * targets:
            rate = min(rate, max(_FEWEST_ATOMICS, targets * _ATOMICS_TO_ONE_SECTOR))
        atomics = sectors / rate * (1 if native else _SWAP_PENALTY) * (_FLAGS_SET if s.skips_zeros else 1)
        if s.monoid and s.monoid.opcode in ("minimum", "maximum"):
            atomics *= _EXTREME_PENALTY
        widening = _LAUNCH + self._moving(8 * s.operands[0].array.expected_size) if width > self._bytes else 0
        time = self._copy + widening + _LAUNCH + max(atomics, reading + misses * self._misses(2 * sectors))
        return max(time, (1 + bool(self._copy) + bool(widening)) * _QUEUEING)

    def _misses(self, sectors: float) -> float:
        """The time to move the share of some sectors of the output that the cache does not hold."""
        s = self.s
        missing = max(0, 1 - s.job.device.l2_bytes / 2 / (s.expected_rows * s.expected_columns * self._width))
        is_splintered = s.taps > 1 and self._run_bytes < _RANDOM_READ
        return self._moving(missing * sectors * _SECTOR) * (_SPLINTER_PENALTY if is_splintered else 1)

    def _sectors_per_window(self, width: int) -> float:
        s, run_bytes = self.s, self._run_bytes // self._bytes * width
        spill = self._spill(width if s.window[-1:] != s.shape[-1:] else run_bytes)
        return s.taps * s.expected_columns * width / run_bytes * (run_bytes + spill) / _SECTOR

    @property
    def _scattering(self) -> float:
        """How many times its own bytes a row takes in sectors, if its columns are not all adjacent."""
        is_broken = self._run_bytes < self.s.expected_columns * self._bytes
        return max(1, _SECTOR / self._run_bytes) if is_broken else 1

    @staticmethod
    def _spill(row_bytes: int) -> int:
        """What the sectors that a row lies in hold besides, on average."""
        return _SECTOR - math.gcd(row_bytes, _SECTOR)

    @property
    def _run_bytes(self) -> int:
        """Of the elements of a window that are adjacent in the output."""
        s = self.s
        broken = max((axis for axis, size in enumerate(s.shape) if s.window[axis] != size), default=0)
        return expected(product(s.window[broken:])) * self._bytes

    @property
    def _width(self) -> int:
        """The bytes of an element that is updated atomically."""
        return 4 if target.needs_accumulator(self.s) else self._bytes

    @cached_property
    def _bytes(self) -> int:
        return sum(output.type.bytes for output in self.s.outputs)

    @property
    def _stream(self) -> float:
        return self._moving(self.s.expected_entries * (self.s.expected_columns * self._bytes + 4))

    @property
    def _rewrite(self) -> float:
        """The time to write the whole output, and to read the operand unless it is a constant."""
        operand = self.s.operands[0]
        return self._moving(
            operand.array.expected_size * self._bytes * (1 if operand.opcode == "broadcast" else 2)
        )

    @property
    def _copy(self) -> float:
        return 0 if self.s.is_in_place else _LAUNCH + self._rewrite

    def _moving(self, count: float) -> float:
        return count / self._scaled(_BYTES)

    def _scaled(self, rate: float) -> float:
        return rate * self.s.job.device.multiprocessors / _MEASURED_MULTIPROCESSORS
