"""A plan's allocations at given sizes, and NumPy arrays as the bytes that kernels see."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from inbounds.analysis.kernel.ir import WIDEST_ACCESS
from inbounds.analysis.kernel.plan import Allocation, Array, Plan
from inbounds.indexing.errors import LimitError
from inbounds.runtime.signature import Shape, Sizes, value_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

ARENA_ALIGNMENT = 256  # as the driver aligns allocations, so that warps' accesses start on cache lines
WORD = 4
MOST_BYTES = 1 << 60


@dataclass(frozen=True, slots=True)
class Layout:
    """All the scratch allocations share one arena."""

    bytes: tuple[int, ...]  # of each allocation
    scratch_offsets: dict[int, int]
    scratch_bytes: int

    @staticmethod
    def of(allocations: Sequence[Allocation], sizes: Sizes) -> Layout:
        lengths = tuple([value_of(allocation.bytes, sizes) for allocation in allocations])
        offsets, end = {}, 0
        for number, allocation in enumerate(allocations):
            if allocation.kind == "scratch":
                offsets[number] = round_up(end, ARENA_ALIGNMENT)
                end = offsets[number] + round_up(lengths[number], WORD)
        return Layout(lengths, offsets, end)


def scratch_bytes(plan: Plan) -> int:
    """At the largest sizes."""
    return Layout.of(plan.allocations, {size.variable.name: size.high for size in plan.sizes}).scratch_bytes


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def no_room(count: int, where: str) -> LimitError:
    return LimitError(f"cannot allocate {count} bytes ({count / (1 << 30):,.1f} GiB) on {where}")


def host_bytes(count: int) -> NDArray[Any]:
    """Memory that is aligned for any access and padded to a word."""
    import numpy as np

    try:
        block = np.empty(min(count, MOST_BYTES) + WIDEST_ACCESS + WORD, np.uint8)
    except MemoryError:
        raise no_room(count, "the host") from None
    start = -block.ctypes.data % WIDEST_ACCESS
    return block[start : start + count]


def to_bytes(values: NDArray[Any], array: Array) -> NDArray[Any]:
    """An input as aligned, row-major bytes, with no copy if it is that already."""
    import numpy as np

    if not values.flags.c_contiguous or values.ctypes.data % WIDEST_ACCESS:
        dense = host_bytes(values.nbytes).view(values.dtype).reshape(values.shape)
        dense[...] = values
        values = dense
    flat = values.reshape(-1).view(np.uint8)
    if not array.packed:
        return flat
    bits = array.type.bits
    packed = host_bytes(-(-flat.size * bits // 8))
    packed[:] = 0
    for slot, shift in enumerate(range(0, 8, bits)):
        fields = flat[slot :: 8 // bits]
        packed[: fields.size] |= (fields & (1 << bits) - 1) << shift
    return packed


def from_bytes(data: NDArray[Any], array: Array, shape: Shape) -> NDArray[Any]:
    import numpy as np

    if array.packed:
        bits = array.type.bits
        data = (data[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1).reshape(-1)
    return data[: math.prod(shape) * array.type.bytes].view(array.type.dtype).reshape(shape)
