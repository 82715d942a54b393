"""How a scatter's sorted entries are cut up, so that threads have equal work whatever the rows' lengths.

A team of threads walks a *stretch* of positions. The consecutive stretches that teams of one block join are a
*section*. A *strip* is some of the columns, which are done for all entries before the next strip's.
"""

from __future__ import annotations

from inbounds.analysis.access_cost import SECTOR_BYTES
from inbounds.analysis.hlo.sizes import expected, largest
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.scatter.teams import TeamShape
from inbounds.emitters.schedules.job import THREADS, floor_power_of_two

# A longer stretch has fewer ends to join, but leaves fewer teams to fill the GPU.
_SHORTEST_STRETCH, _LONGEST_STRETCH = 32, 512
_SHORTEST_STRETCH_IN_STRIPS = 128  # rows then come from the cache, so joining is a larger share
_LONGEST_SORTED_STRETCH = 256  # teams that read in order gain from being close together in memory
# The fewest threads that walk, as a share of those that the GPU holds. Each has many loads in flight, so few
# keep memory busy. A strip needs more, since two share the cache while one ends and the next begins.
_LEAST_OCCUPANCY, _LEAST_OCCUPANCY_PER_STRIP = 0.15, 0.8
_STRETCH_OF_SHORT_ROWS = 16  # so that the loads of a warp lie close together
_MOST_STRETCHES_PER_SECTION = 32  # each doubling costs the block two barriers
_READINGS_FOR_STRIPS = 3  # of the whole table; with fewer, the cache saves less than rereading indices costs
_NARROWEST_STRIP = 128  # bytes; a narrower one would use only part of each cache line
_MOST_IN_FLIGHT, _LANES_IN_FLIGHT = 8, 32  # rows whose loads a thread has issued, and their size


def length(s: Scatter) -> int:
    """Of a stretch."""
    if s.expected_columns * s.outputs[0].type.bytes < SECTOR_BYTES:
        return _STRETCH_OF_SHORT_ROWS
    count = strips(s)
    threads = int(
        s.job.device.resident_threads * (_LEAST_OCCUPANCY if count == 1 else _LEAST_OCCUPANCY_PER_STRIP)
    )
    filling_the_gpu = floor_power_of_two(
        s.expected_entries * expected(s.columns // s.lanes) // count // threads
    )
    longest = _LONGEST_SORTED_STRETCH if s.is_sorted else _LONGEST_STRETCH
    shortest = _SHORTEST_STRETCH if count == 1 else _SHORTEST_STRETCH_IN_STRIPS
    return max(shortest, min(longest, filling_the_gpu))


def team_shape(s: Scatter) -> TeamShape:
    return TeamShape.narrow(s, strips(s))


def per_section(s: Scatter) -> int:
    """The number of stretches. It is 1 where a team may lie in two blocks."""
    threads = team_shape(s).threads
    if not isinstance(threads, int) or THREADS % threads:
        return 1
    return min(_MOST_STRETCHES_PER_SECTION, THREADS // threads)


def section_length(s: Scatter) -> int:
    return length(s) * per_section(s)


def strips(s: Scatter) -> int:
    """Where the updates are rows gathered from a table that the cache cannot hold, but that is read several
    times over, the number of strips of columns at which one strip of it fits."""
    read = s.expected_entries * s.expected_columns
    tables = (each for each in s.tables if read >= _READINGS_FOR_STRIPS * each.expected_size)
    table = max(tables, key=lambda each: each.expected_size, default=None)
    if not table or not isinstance(s.columns, int) or table.extents[-1:] != s.window[-1:]:
        return 1
    count, table_bytes = 1, largest(table.count) * table.element.bytes
    while (
        table_bytes > count * s.job.device.l2_bytes // 2
        and s.columns % (2 * count * s.lanes) == 0
        and s.columns * table.element.bytes >= 2 * count * _NARROWEST_STRIP
    ):
        count *= 2
    return count


def in_flight(lanes: int) -> int:
    """How many rows a thread loads before it waits for one."""
    return max(1, min(_MOST_IN_FLIGHT, _LANES_IN_FLIGHT // lanes))


def has_most_in_flight(lanes: int) -> bool:
    return in_flight(lanes) == _MOST_IN_FLIGHT
