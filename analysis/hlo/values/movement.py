"""Values of the ops that only move elements. Results may be read-only views of their operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.values import formats
from inbounds.analysis.hlo.values.formats import Array


def _spread(x: Array, axes: Sequence[int], dimensions: tuple[int, ...]) -> Array:
    """`x`, with its dimensions placed at `axes`, repeated along the others."""
    added = [axis for axis in range(len(dimensions)) if axis not in axes]
    return np.broadcast_to(np.expand_dims(x.transpose(np.argsort(axes)), added), dimensions)


def _iota(op: Instruction) -> Array:
    axis = op.attributes["iota_dimension"]
    counts = formats.stored(np.arange(op.array.dimensions[axis]), op.array.element)
    return _spread(counts, [axis], op.array.dimensions)


def _pad(op: Instruction, x: Array, value: Array) -> Array:
    result = np.full(op.array.dimensions, value, x.dtype)
    sources, targets = [], []
    for (low, _, interior), size, room in zip(op.attributes["padding"], x.shape, result.shape, strict=True):
        step = interior + 1
        first = len(range(low, 0, step))
        kept = len(range(low, room, step)[first:size])
        sources.append(slice(first, first + kept))
        targets.append(slice(low + first * step, low + (first + kept) * step, step))
    result[tuple(targets)] = x[tuple(sources)]
    return result


def _bitcast(op: Instruction, x: Array) -> Array:
    source, target = op.operands[0].array, op.array
    memory: Array = x.transpose(source.minor_to_major[::-1]).reshape(-1)
    if source.element.bits < target.element.bits:
        memory = memory.reshape(target.size, target.element.bits // source.element.bits)
    memory = formats.reinterpreted(memory, source.element, target.element)
    major_to_minor = target.minor_to_major[::-1]
    physical = memory.reshape([target.dimensions[axis] for axis in major_to_minor])
    return physical.transpose(np.argsort(major_to_minor))


def _clamped_window(x: Array, sizes: Sequence[int], offsets: Sequence[Array]) -> tuple[slice, ...]:
    window = []
    for offset, size, room in zip(offsets, sizes, x.shape, strict=True):
        start = min(max(int(offset.item()), 0), room - size)
        window.append(slice(start, start + size))
    return tuple(window)


def _dynamic_update_slice(op: Instruction, x: Array, update: Array, *offsets: Array) -> Array:
    result = x.copy()
    result[_clamped_window(x, update.shape, offsets)] = update
    return result


VALUES: Mapping[str, Callable[..., Array]] = {
    "iota": _iota,
    "broadcast": lambda op, x: _spread(x, op.attributes["dimensions"], op.array.dimensions),
    "reshape": lambda op, x: x.reshape(op.array.dimensions),
    "transpose": lambda op, x: x.transpose(op.attributes["dimensions"]),
    "reverse": lambda op, x: np.flip(x, op.attributes["dimensions"]) if x.ndim else x,
    "slice": lambda op, x: x[*(slice(*bounds) for bounds in op.attributes["slice"]), ...],
    "pad": _pad,
    "get-dimension-size": lambda op, x: formats.stored(
        np.array(x.shape)[op.attributes["dimensions"][0]], op.array.element
    ),
    "concatenate": lambda op, *parts: np.concatenate(parts, op.attributes["dimensions"][0]),
    "bitcast": _bitcast,
    "bitcast-convert": lambda op, x: formats.reinterpreted(x, op.operands[0].array.element, op.array.element),
    "dynamic-slice": lambda op, x, *offsets: x[*_clamped_window(x, op.array.dimensions, offsets), ...],
    "dynamic-update-slice": _dynamic_update_slice,
}
