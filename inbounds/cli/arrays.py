"""The arrays of `inbounds run`: read from files or drawn from a seed, compared, and saved."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inbounds.analysis.hlo.module import Module
from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel.plan import Array
from inbounds.indexing.errors import ArgumentError
from inbounds.runtime.memory import host_bytes
from inbounds.runtime.signature import Shape

_DRAWN_AT_ONCE = 1 << 20
_INDEXED_AXES = {"scatter": "scatter_dims_to_operand_dims", "gather": "start_index_map"}
_TOLERANCES = {8: 0.2, 16: 2e-2, 32: 1e-3, 64: 1e-10}  # of the relative L2 error, by a float's width


@dataclass(frozen=True, slots=True)
class Integers:
    """What seeded integers are like, since most of them end up as indices."""

    limit: int = 100
    are_sorted: bool = False
    are_unique: bool = False

    @staticmethod
    def for_module(module: Module) -> Integers:
        """They stay inside the shortest axis that is indexed, and keep the module's promises."""
        ops = [op for each in module.computations for op in each.instructions if op.opcode in _INDEXED_AXES]
        axes = [
            op.operands[0].array.dimensions[axis]
            for op in ops
            for axis in op.attributes[_INDEXED_AXES[op.opcode]]
        ]
        promises = (
            any(op.attributes.get(name) for op in ops) for name in ("indices_are_sorted", "unique_indices")
        )
        return Integers(max(1, min(axes, default=Integers().limit)), *promises)


def seeded(element: ElementType, shape: Shape, rng: np.random.Generator, integers: Integers) -> NDArray[Any]:
    count = math.prod(shape)
    values = host_bytes(count * element.bytes).view(element.dtype)
    if element.is_integer and integers.are_unique:
        values[:] = np.arange(count) if integers.are_sorted else rng.permutation(count)
        return values.reshape(shape)
    for start in range(0, count, _DRAWN_AT_ONCE):
        part = values[start : start + _DRAWN_AT_ONCE]
        if element.is_complex:
            part[:] = rng.standard_normal(2 * part.size).view(np.complex128)
        elif element.is_float:
            part[:] = rng.standard_normal(part.size, np.float32)
        else:
            part[:] = rng.integers(0, min(max(integers.limit, 2), element.limits[1] + 1), part.size)
    if element.is_integer and integers.are_sorted:
        values.sort()
    return values.reshape(shape)


def read_inputs(paths: Sequence[str], inputs: Sequence[Array]) -> list[NDArray[Any]]:
    """The files' arrays in order; or by name, from one archive whose names are the parameters'."""
    named = [pair for path in paths for pair in _read(path)]
    if sorted(name for name, _ in named) == sorted({array.name for array in inputs}):
        named = [(array.name, dict(named)[array.name]) for array in inputs]
    typed = [_typed(values, array.type) for (_, values), array in zip(named, inputs, strict=False)]
    return typed + [values for _, values in named[len(inputs) :]]  # the program refuses a wrong count


def _read(path: str) -> list[tuple[str, NDArray[Any]]]:
    try:
        with open(path, "rb") as file:
            contents = np.load(file, allow_pickle=False)
            if isinstance(contents, np.ndarray):
                return [("", contents)]
            return [(name, np.asarray(values)) for name, values in contents.items()]
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = str(error).partition(". ")[0]  # NumPy goes on to suggest unpickling it
        raise ArgumentError(f"{path} is not a .npy or .npz file of numbers: {cause}") from None


def _has_no_name_in_files(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__module__ != "numpy"


def _typed(values: NDArray[Any], element: ElementType) -> NDArray[Any]:
    """A file holds bf16 and the like as raw bytes or as unsigned bit patterns."""
    is_bits = values.dtype.kind in "Vu" and values.itemsize == element.bytes
    return values.view(element.dtype) if is_bits and _has_no_name_in_files(element.dtype) else values


def write_outputs(path: str, outputs: Sequence[NDArray[Any]]) -> None:
    stored = [
        each.view(f"V{each.itemsize}") if _has_no_name_in_files(each.dtype) else each for each in outputs
    ]
    try:
        if path.endswith(".npz"):
            np.savez(path, *stored)
        else:
            np.save(path, stored[0])
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from None


@dataclass(frozen=True, slots=True)
class Agreement:
    matches: bool
    different: int  # elements that are not equal; two NaNs are
    relative_error: float | None  # in the L2 norm, over the elements that are finite in both
    tolerance: float

    @staticmethod
    def of(have: NDArray[Any], want: NDArray[Any], element: ElementType) -> Agreement:
        if not (element.is_float or element.is_complex):
            different = int(np.sum(have != want))
            return Agreement(not different, different, None, 0)
        tolerance = _TOLERANCES[element.component.bits]
        with np.errstate(all="ignore"):
            have, want = (
                each.astype(np.complex128 if element.is_complex else np.float64) for each in (have, want)
            )
            unequal = (have != want) & ~(np.isnan(have) & np.isnan(want))
            finite = np.isfinite(have) & np.isfinite(want)
            scale = max(np.abs(each[finite]).max(initial=np.finfo(float).tiny) for each in (have, want))
            have, want = have[finite] / scale, want[finite] / scale
            error = float(np.linalg.norm(have - want) / (np.linalg.norm(want) or 1))
        return Agreement(
            error <= tolerance and not np.any(unequal & ~finite), int(unequal.sum()), error, tolerance
        )

    def __str__(self) -> str:
        if not self.different:
            return "equals the reference"
        verdict = "matches the reference" if self.matches else "DIFFERS from the reference"
        error = (
            f", relative error {self.relative_error:.1e}, tolerance {self.tolerance:g}"
            if self.tolerance
            else ""
        )
        return f"{verdict} (unequal elements: {self.different}{error})"
