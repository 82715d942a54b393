"""The few tile sizes that are worth trying for a dot, the likeliest first."""

from __future__ import annotations

from typing import NamedTuple

from inbounds.analysis.kernel.device import Device
from inbounds.emitters.schedules.job import ceil_power_of_two

_SMALLEST = 16  # side of a tile that Triton's dot takes
_WORTH_TUNING = 1 << 28  # multiplications
_FEWEST_TURNS = 8  # in one part of a split depth
_NARROW = 64


class Problem(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int
    factor_bytes: int

    def __str__(self) -> str:
        return (
            f"{self.batch} batches of " * (self.batch > 1)
            + f"{self.rows} x {self.depth} by {self.depth} x {self.columns}"
        )


class TileSizes(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    splits: int = 1
    is_transposed: bool = (
        False  # the right operand is the tensor cores' left one, which may stay in registers
    )

    def __str__(self) -> str:
        text = f"tiles of {self.rows} x {self.columns}, {self.depth} deep, in {self.stages} stages"
        return (
            text
            + f", with the depth in {self.splits} parts" * (self.splits > 1)
            + ", transposed" * self.is_transposed
        )


_SMALL = (TileSizes(64, 64, 32, 4, 3),)
_FOR_F32 = (TileSizes(64, 64, 32, 4, 2), TileSizes(128, 64, 16, 4, 3), TileSizes(128, 128, 16, 8, 3))
_FOR_LARGE = (TileSizes(128, 256, 64, 8, 3), TileSizes(128, 128, 64, 4, 3), TileSizes(64, 128, 64, 4, 4))
_FOR_FEW_ROWS = (
    TileSizes(_NARROW, 128, 128, 8, 4, is_transposed=True),
    TileSizes(_NARROW, 256, 64, 8, 4, is_transposed=True),
    TileSizes(_NARROW, 256, 128, 8, 3),
    TileSizes(_NARROW, 64, 128, 4, 4),
)
_BLOCKS_PER_MULTIPROCESSOR = 3


def candidates(problem: Problem, device: Device) -> list[TileSizes]:
    batch, rows, columns, depth, factor_bytes = problem
    if batch * max(rows, _SMALLEST) * max(columns, _SMALLEST) * depth < _WORTH_TUNING:
        listed: tuple[TileSizes, ...] = _SMALL
    elif factor_bytes == 4:
        listed = _FOR_F32
    elif rows <= _NARROW:
        listed = _FOR_FEW_ROWS
    elif columns <= _NARROW:
        listed = tuple(
            each._replace(rows=each.columns, columns=each.rows, is_transposed=not each.is_transposed)
            for each in _FOR_FEW_ROWS
        )
    else:
        listed = _FOR_LARGE
    return list(dict.fromkeys(_fitted(sizes, problem, device) for sizes in listed))


def _fitted(sizes: TileSizes, problem: Problem, device: Device) -> TileSizes:
    """No larger than the dot or than shared memory, and with enough blocks to fill the GPU."""
    rows, columns, depth = (
        max(least, min(wanted, ceil_power_of_two(extent)))
        for wanted, extent, least in zip(
            sizes, problem[1:4], (_SMALLEST, _SMALLEST, 2 * _SMALLEST), strict=False
        )
    )
    stages = max(
        1, min(sizes.stages, device.shared_bytes // ((rows + columns) * depth * problem.factor_bytes))
    )
    tiles = problem.batch * -(-problem.rows // rows) * -(-problem.columns // columns)
    turns = -(-problem.depth // depth)
    splits = max(1, min(_BLOCKS_PER_MULTIPROCESSOR * device.multiprocessors // tiles, turns // _FEWEST_TURNS))
    splits = -(-turns // -(-turns // splits))  # so that no part is empty
    return sizes._replace(rows=rows, columns=columns, depth=depth, stages=stages, splits=splits)
