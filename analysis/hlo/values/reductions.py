"""Values of the ops that fold many elements into one. Windows skip padding and the holes of a dilation."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from inbounds.analysis.hlo.module import ConvolutionLabels, Instruction, WindowDimension
from inbounds.analysis.hlo.types import ElementType, leaves
from inbounds.analysis.hlo.values import formats
from inbounds.analysis.hlo.values.folding import Apply, Fold
from inbounds.analysis.hlo.values.formats import Array


class _Tap(NamedTuple):
    """One position within a window: the windows in which it lands on an element, and those elements."""

    position: tuple[int, ...]
    windows: tuple[Any, ...]
    elements: tuple[Any, ...]


def _taps(window: Sequence[WindowDimension], sizes: Sequence[int], counts: Sequence[int]) -> Iterator[_Tap]:
    """In row-major order. The ellipses keep results arrays at rank 0, and stand for trailing dimensions."""
    for axes in itertools.product(*map(_taps_along, window, sizes, counts)):
        positions, windows, elements = zip(*axes, strict=True) if axes else ((), (), ())
        yield _Tap(positions, (*windows, ...), (*elements, ...))


def _taps_along(window: WindowDimension, size: int, count: int) -> Iterator[tuple[int, slice, slice]]:
    origins = np.arange(count) * window.stride - window.pad_low
    for position in range(window.size):
        element, hole = np.divmod(origins + position * window.window_dilation, window.base_dilation)
        landed = np.flatnonzero((hole == 0) & (element >= 0) & (element < size))
        if landed.size:
            yield position, _as_slice(landed), _as_slice(element[landed])


def _as_slice(evenly_spaced: Array) -> slice:
    step = evenly_spaced[1] - evenly_spaced[0] if len(evenly_spaced) > 1 else 1
    return slice(evenly_spaced[0], evenly_spaced[-1] + 1, step)


def _grouped(x: Array, *groups: Sequence[int]) -> Array:
    """`x` with each group of its dimensions merged into one."""
    order = [axis for group in groups for axis in group]
    return x.transpose(order).reshape([math.prod(x.shape[axis] for axis in group) for group in groups])


def _remaining(x: Array, taken: Sequence[int]) -> list[int]:
    return [axis for axis in range(x.ndim) if axis not in taken]


def reduce(apply: Apply, op: Instruction, *arrays: Array) -> Any:
    inputs, initial = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
    folded = sorted(op.attributes["dimensions"])
    kept = _remaining(inputs[0], folded)
    fold = Fold(apply, op.attributes["to_apply"], initial, [inputs[0].shape[axis] for axis in kept])
    fold.add_along_last_axis([_grouped(x, *([axis] for axis in kept), folded) for x in inputs])
    return fold.result()


def reduce_window(apply: Apply, op: Instruction, *arrays: Array) -> Any:
    inputs, initial = arrays[: len(arrays) // 2], arrays[len(arrays) // 2 :]
    counts = leaves(op.shape)[0].dimensions
    fold = Fold(apply, op.attributes["to_apply"], initial, counts)
    for tap in _taps(op.attributes["window"], inputs[0].shape, counts):
        fold.add_to(tap.windows, [x[tap.elements] for x in inputs])
    return fold.result()


def select_and_scatter(apply: Apply, op: Instruction, operand: Array, source: Array, initial: Array) -> Any:
    places = np.arange(operand.size).reshape(operand.shape)
    chosen_place, chosen_value = np.full(source.shape, -1), np.zeros(source.shape, operand.dtype)
    for tap in _taps(op.attributes["window"], operand.shape, source.shape):
        place, value, candidate = chosen_place[tap.windows], chosen_value[tap.windows], operand[tap.elements]
        stays = (place >= 0) & apply(op.attributes["select"], [value, candidate])[0]
        place[...], value[...] = (
            np.where(stays, place, places[tap.elements]),
            np.where(stays, value, candidate),
        )
    fold = Fold(apply, op.attributes["scatter"], [initial], operand.shape)
    fold.add_at(chosen_place[chosen_place >= 0], [source[chosen_place >= 0]])
    return fold.result()


def _factors(op: Instruction, *operands: Array) -> Iterator[Array]:
    """The operands of a product, converted to its accumulator's type and then widened for accuracy."""
    result = op.array.element
    accumulator = ElementType.F32 if formats.is_narrow_float(result) else result
    for operand, x in zip(op.operands, operands, strict=True):
        values = formats.lifted(formats.convert(x, operand.array.element, accumulator), accumulator)
        yield values.astype(np.result_type(values, np.float64)) if values.dtype.kind in "fc" else values


def dot(op: Instruction, *operands: Array) -> Array:
    matrices = []
    for side, x in zip(("lhs", "rhs"), _factors(op, *operands), strict=True):
        batch, contracting = op.attributes[f"{side}_batch_dims"], op.attributes[f"{side}_contracting_dims"]
        matrices.append(_grouped(x, batch, _remaining(x, batch + contracting), contracting))
    return formats.stored((matrices[0] @ matrices[1].mT).reshape(op.array.dimensions), op.array.element)


def convolution(op: Instruction, *operands: Array) -> Array:
    labels: ConvolutionLabels = op.attributes["dim_labels"]
    window: Sequence[WindowDimension] = op.attributes["window"]
    lhs, rhs = _factors(op, *operands)
    lhs = lhs.transpose(*labels.input_spatial, labels.input_batch, labels.input_feature)
    rhs = rhs.transpose(*labels.kernel_spatial, labels.kernel_input_feature, labels.kernel_output_feature)
    rhs = np.flip(rhs, tuple(axis for axis, dimension in enumerate(window) if dimension.reversed))

    # Both become stacks of matrices, one for each spatial position and group.
    batch_groups, feature_groups = op.attributes["batch_group_count"], op.attributes["feature_group_count"]
    split_axis = -2 if batch_groups > 1 else -1
    images = np.stack(np.split(lhs, batch_groups * feature_groups, split_axis), axis=-3)
    kernels = np.stack(np.split(rhs, batch_groups * feature_groups, -1), axis=-3)

    order = [*labels.output_spatial, labels.output_batch, labels.output_feature]
    *counts, batch, features = (op.array.dimensions[axis] for axis in order)
    sums = np.zeros((*counts, *images.shape[-3:-1], kernels.shape[-1]), lhs.dtype)
    for tap in _taps(window, lhs.shape[:-2], counts):
        sums[tap.windows] += images[tap.elements] @ kernels[tap.position]
    result = sums.swapaxes(-3, -2).reshape(*counts, batch, features).transpose(np.argsort(order))
    return formats.stored(result, op.array.element)
