"""The GPUs, and the two ways to reach them. Each is a driver and a compiler, complete in itself."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from inbounds.analysis.kernel.device import Device
from inbounds.indexing.errors import ArgumentError, BackendError
from inbounds.runtime import driver
from inbounds.runtime.compilers import CudaCompiler, Nvcc, Nvrtc
from inbounds.runtime.memory import MOST_BYTES, no_room

OLDEST_CAPABILITY = 75
COMPILERS: Mapping[str, tuple[Callable[[], driver.Driver], Callable[[], CudaCompiler]]] = {
    "nvrtc": (driver.Bindings, Nvrtc),
    "nvcc": (driver.PyCuda, Nvcc),
}
_KEPT_BYTES = 256 << 20  # the largest block that is kept between calls on NumPy arrays
_ATTRIBUTES = {
    "multiprocessors": "MULTIPROCESSOR_COUNT",
    "shared_bytes": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
    "l2_bytes": "L2_CACHE_SIZE",
    "threads_per_multiprocessor": "MAX_THREADS_PER_MULTIPROCESSOR",
    "blocks_per_multiprocessor": "MAX_BLOCKS_PER_MULTIPROCESSOR",
    "shared_bytes_per_multiprocessor": "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR",
    "registers_per_multiprocessor": "MAX_REGISTERS_PER_MULTIPROCESSOR",
    "reserved_shared_bytes": "RESERVED_SHARED_MEMORY_PER_BLOCK",
}


def find_gpu(compiler: str | None = None, ordinal: int | None = None) -> Gpu:
    """The current GPU, unless one is named, through the first compiler that works, unless one is chosen."""
    chosen = compiler or os.environ.get("INBOUNDS_CUDA_COMPILER")
    if chosen and chosen not in COMPILERS:
        raise ArgumentError(f"unknown compiler {chosen!r}; choose from {', '.join(COMPILERS)}")
    failures = []
    for name in [chosen] if chosen else COMPILERS:
        try:
            api, _ = _tools(name)
        except BackendError as error:
            failures.append(str(error))
        else:
            return _gpu(name, api.current_ordinal() if ordinal is None else ordinal)
    raise BackendError("; or ".join(dict.fromkeys(failures)))


class Gpu:
    """One device. Its context starts on first use."""

    def __init__(self, way: str, ordinal: int) -> None:
        self.way, self.ordinal = way, ordinal
        self.driver, self.compiler = _tools(way)
        self.name = f"GPU {ordinal} ({self.driver.name(ordinal)})"
        major, minor = (self.driver.attribute(ordinal, f"COMPUTE_CAPABILITY_{k}") for k in ("MAJOR", "MINOR"))
        limits = {field: self.driver.attribute(ordinal, name) for field, name in _ATTRIBUTES.items()}
        self.device = Device(10 * major + minor, **limits)
        if self.device.capability < OLDEST_CAPABILITY:
            raise BackendError(
                f"the cuda backend needs sm_{OLDEST_CAPABILITY} or later; {self.name} is {self.device.arch}"
            )
        self._kept: dict[None, tuple[int, Any]] = {}  # at most one block and its bytes, taken atomically

    @contextmanager
    def borrowed(self, count: int) -> Iterator[int]:
        """The address of some memory, with the context active. It is for use on the default stream."""
        with self.driver.active(self.ordinal):
            room, block = self._kept.pop(None, (0, None))
            if block is None or room < count:
                if block is not None:
                    self.driver.free(block)
                room, block = count, self.driver.allocate(min(max(count, 1), MOST_BYTES))
                if block is None:
                    raise no_room(count, self.name)
            try:
                yield int(block)
            finally:
                if room > _KEPT_BYTES or self._kept.setdefault(None, (room, block))[1] is not block:
                    self.driver.free(block)


_gpu = cache(Gpu)


@cache
def _tools(way: str) -> tuple[driver.Driver, CudaCompiler]:
    make_driver, make_compiler = COMPILERS[way]
    driver.require_installed()
    api, compiler = make_driver(), make_compiler()
    if api.release[0] < compiler.release[0]:
        raise BackendError(
            f"the driver runs CUDA {api.release[0]}, which is too old for {compiler}:"
            " update it, or pip install 'inbounds[cuda12]'"
        )
    return api, compiler
