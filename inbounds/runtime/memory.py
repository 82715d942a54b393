"""A plan's allocations at given sizes, and NumPy arrays as the bytes that kernels see."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from inbounds.analysis.kernel.ir import WIDEST_ACCESS
from inbounds.analysis.kernel.plan import Array, Plan, arrays
from inbounds.indexing.errors import LimitError
from inbounds.indexing.expr import Expr, as_expr, ceildiv
from inbounds.runtime.signature import Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

ALIGNMENT = 256  # as the driver aligns allocations, so that warps' accesses start on cache lines
WORD = 4
MOST_BYTES = 1 << 60
_CONSTANTS = -2  # `CONSTANTS` in launcher.cpp


@dataclass(frozen=True, slots=True)
class Homes:
    """Where a plan's allocations lie.

    A run is given base addresses: the inputs', the results', and that of the arena which all scratch shares.
    A result that is computed in a donated input is given that input's address.
    The constants share a block too, which the launcher holds.
    """

    places: tuple[tuple[int, Expr], ...]  # for each allocation, a base's number and an offset
    scratch_bytes: Expr

    @staticmethod
    def of(plan: Plan) -> Homes:
        given = [array.allocation for array in (*arrays(plan.parameters), *results_of(plan))]
        bases = {allocation: base for base, allocation in enumerate(given)}
        blocks = {"scratch": len(given), "constant": _CONSTANTS}
        ends = dict.fromkeys(blocks, as_expr(0))
        places = []
        for number, allocation in enumerate(plan.allocations):
            if number in bases:
                places.append((bases[number], as_expr(0)))
            else:
                places.append((blocks[allocation.kind], ends[allocation.kind]))
                ends[allocation.kind] += ceildiv(allocation.bytes, ALIGNMENT) * ALIGNMENT
        return Homes(tuple(places), ends["scratch"])


class Layout(NamedTuple):
    """All that a run needs to know, at given sizes."""

    sizes: Sequence[int]
    input_bytes: Sequence[int]
    result_bytes: Sequence[int]
    result_shapes: Sequence[Shape]
    scratch_bytes: int
    script: bytes


def results_of(plan: Plan) -> list[Array]:
    """One for each allocation that is returned, which several outputs may share."""
    return list({array.allocation: array for array in arrays(plan.result)}.values())


def donations_of(plan: Plan) -> dict[int, int]:
    """For each output that lies in an input's memory, the input's number."""
    inputs = {array.allocation: number for number, array in enumerate(arrays(plan.parameters))}
    return {
        k: inputs[each.allocation] for k, each in enumerate(arrays(plan.result)) if each.allocation in inputs
    }


def constants_of(plan: Plan) -> bytes:
    contents = (allocation.contents for allocation in plan.allocations if allocation.kind == "constant")
    return b"".join(each.ljust(round_up(len(each), ALIGNMENT), b"\0") for each in contents)


def scratch_bytes(plan: Plan) -> int:
    """At the largest sizes."""
    return Homes.of(plan).scratch_bytes.evaluate({size.variable.name: size.high for size in plan.sizes})


def packed(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}q", *words)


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
    shared = host_bytes(-(-flat.size * bits // 8))
    shared[:] = 0
    for slot, shift in enumerate(range(0, 8, bits)):
        fields = flat[slot :: 8 // bits]
        shared[: fields.size] |= (fields & (1 << bits) - 1) << shift
    return shared


def from_bytes(data: NDArray[Any], array: Array, shape: Shape) -> NDArray[Any]:
    import numpy as np

    if array.packed:
        bits = array.type.bits
        data = (data[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1).reshape(-1)
    return data[: math.prod(shape) * array.type.bytes].view(array.type.dtype).reshape(shape)
