"""Sizes the tile of a transpose, so that it has long unbroken runs in both orders."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product

from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import KIB
from inbounds.emitters.schedules.job import ceil_power_of_two

_TILE_BYTES = 32 * KIB  # long runs waste few sectors at their ends
_FULL = 0.75  # a tile with this share of its elements stops growing
_OVERFULL = 1.125  # and a step that takes it past this share is undone
FULL_TILE_BYTES = int(_FULL * _TILE_BYTES)
_WEIGHT_OF_A_BYTE = 3  # single bytes cost instructions more than sectors, so their tiles have fewer
_NEARLY_WHOLE = 1.5  # an axis that is at most this many times the wanted run is taken whole
_WORTH_BALANCING = 0.875  # an extent that would shrink by less keeps its power of two


def tile_extents(sizes: Sequence[int], read_order: Sequence[int], element_bytes: int) -> tuple[int, ...]:
    """Doubles the runs in the two orders by turns, for as long as the tile fits."""
    most = _TILE_BYTES // (element_bytes if element_bytes > 1 else _WEIGHT_OF_A_BYTE)
    extents = [1] * len(sizes)
    for doublings, order in product(range(1, most.bit_length() + 1), (range(len(sizes)), read_order)):
        grown = _with_run(extents, sizes, order, 1 << doublings)
        if math.prod(grown) <= most * _OVERFULL:
            extents = grown
        if math.prod(extents) > most * _FULL:
            break
    return tuple(map(_balanced, sizes, extents))


def _with_run(extents: Sequence[int], sizes: Sequence[int], order: Sequence[int], length: int) -> list[int]:
    """The extents, grown from the minor axis of an order on until they hold a run of this length."""
    grown = list(extents)
    for axis in reversed(order):
        grown[axis] = max(grown[axis], sizes[axis] if sizes[axis] <= _NEARLY_WHOLE * length else length)
        if grown[axis] < sizes[axis] or sizes[axis] >= length:
            break
        length = ceil_power_of_two(-(-length // sizes[axis]))
    return grown


def _balanced(size: int, extent: int) -> int:
    """The least extent that makes no more tiles, and keeps vectors whole."""
    step = math.gcd(size, extent, ir.WIDEST_ACCESS)
    tiles = -(-size // extent)
    even = -(-size // (tiles * step)) * step
    return even if even < _WORTH_BALANCING * extent else extent
