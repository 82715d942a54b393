"""An array that is updated in place must share memory neither with itself nor with another argument."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from inbounds.indexing.errors import ArgumentError
from inbounds.runtime.frameworks import NUMPY, Framework

_MOST_WORK = 1 << 16  # candidate solutions that NumPy may try. Arrays that need more are taken to overlap.


def require_apart(frameworks: Sequence[Framework], arrays: Sequence[Any], updated: Iterable[int]) -> None:
    spans = [_span(*pair) for pair in zip(frameworks, arrays, strict=True)]
    for number in updated:
        framework, array, (start, end) = frameworks[number], arrays[number], spans[number]
        if framework is NUMPY and not array.flags.writeable:
            raise ArgumentError("the array to update in place is read-only")
        if start < end and not framework.is_row_major(array) and _repeats_elements(framework, array):
            raise ArgumentError("the array to update in place overlaps itself, as an expanded one does")
        for other, (low, high) in enumerate(spans):
            is_near = other != number and max(start, low) < min(end, high)
            if is_near and _share(_shadow(framework, array), _shadow(frameworks[other], arrays[other])):
                raise ArgumentError(
                    "the array to update in place overlaps another argument; pass a copy of that"
                )


def _span(framework: Framework, array: Any) -> tuple[int, int]:
    """The addresses from an array's first byte to just past its last."""
    if not framework.is_mutable:
        return 0, 0
    start = framework.address(array)
    if framework.is_row_major(array) or 0 in array.shape:
        return start, start + array.nbytes
    reaches = [
        (extent - 1) * stride for extent, stride in zip(array.shape, framework.strides(array), strict=True)
    ]
    return start + sum(min(0, n) for n in reaches), start + sum(max(0, n) for n in reaches) + array.itemsize


def _repeats_elements(framework: Framework, array: Any) -> bool:
    """Whether some axis steps less far than all the finer ones reach together."""
    reach = array.itemsize
    for stride, extent in sorted(zip(map(abs, framework.strides(array)), array.shape, strict=True)):
        if extent > 1 and stride < reach:
            return True
        reach += stride * (extent - 1)
    return False


def _shadow(framework: Framework, array: Any) -> Any:
    """A NumPy array at the same addresses, which may be a GPU's. It must never be read."""
    import numpy as np

    layout = {"shape": tuple(array.shape), "strides": tuple(framework.strides(array))}
    interface = layout | {
        "data": (framework.address(array), True),
        "typestr": f"|V{array.itemsize}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _share(first: Any, second: Any) -> bool:
    import numpy as np

    return bool(np.may_share_memory(first, second, _MOST_WORK))  # type: ignore[arg-type]
