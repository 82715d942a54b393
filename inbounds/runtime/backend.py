"""What a backend is: it compiles a plan to a `Build`, and loads a `Build` as an `Executable`."""

from __future__ import annotations

import math
import os
import pickle
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import Device
from inbounds.analysis.kernel.plan import Plan
from inbounds.indexing.errors import BackendError
from inbounds.runtime.frameworks import GpuFramework
from inbounds.runtime.memory import Layout, from_bytes, to_bytes
from inbounds.runtime.signature import Signature, Sizes, shape_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

Run = Callable[[Sequence[Any]], list[Any]]  # from inputs to outputs
_BATCHES, _BATCH_SECONDS = 7, 0.02
_SLOW_SECONDS = 0.5  # a slower call is timed once


@dataclass(frozen=True, slots=True)
class Build:
    """What the cache keeps. Running needs only the outline, so the kernels' bodies stay pickled until asked for."""

    outline: Plan  # each kernel has no body, and its symbol as its name
    dynamic_shared_bytes: tuple[int, ...]
    source: str  # what was compiled
    binary: bytes
    pickled_plan: bytes

    @staticmethod
    def of(plan: Plan, source: str, binary: bytes) -> Build:
        from inbounds.emitters.cuda.names import kernel_symbols
        from inbounds.emitters.cuda.printer import dynamic_shared_bytes

        named = zip(kernel_symbols(plan.kernels), plan.kernels, strict=True)
        kernels = tuple(
            ir.Kernel(name, k.grid, k.threads, (), ir.Block(), sizes=k.sizes) for name, k in named
        )
        shared = tuple(map(dynamic_shared_bytes, plan.kernels))
        return Build(replace(plan, kernels=kernels, fusions=()), shared, source, binary, pickle.dumps(plan))


class Executable:
    """A loaded program. Its methods may be called from several threads at once."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature

    def run(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> list[NDArray[Any]]:
        raise NotImplementedError

    def in_place(self, framework: GpuFramework, device: Any, sizes: Sizes) -> Run | None:
        """A way to run on a framework's arrays where they lie, if there is one."""
        return None

    def benchmark(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> float:
        return median_seconds(lambda _: self.run(inputs, sizes))


class CompiledExecutable(Executable):
    """One whose kernels see memory as bytes."""

    def __init__(self, build: Build) -> None:
        self.outline = build.outline
        super().__init__(Signature(self.outline.parameters, self.outline.result, self.outline.sizes))
        self.results = sorted({array.allocation for array in self.signature.outputs})
        assert all(self.outline.allocations[number].kind == "result" for number in self.results)

    def as_bytes(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        return [to_bytes(values, array) for values, array in zip(inputs, self.signature.inputs, strict=True)]

    def run(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> list[NDArray[Any]]:
        results = self.run_on_bytes(self.as_bytes(inputs), Layout.of(self.outline.allocations, sizes), sizes)
        filled = dict(zip(self.results, results, strict=True))
        return [
            from_bytes(filled[array.allocation], array, shape_of(array, sizes))
            for array in self.signature.outputs
        ]

    def run_on_bytes(
        self, inputs: Sequence[NDArray[Any]], layout: Layout, sizes: Sizes
    ) -> list[NDArray[Any]]:
        """The bytes of each allocation in `results`."""
        raise NotImplementedError


class Backend(Protocol):
    """Making one raises a `BackendError` that says what to install, if it cannot work here."""

    name: str
    description: str
    device: Device  # to plan for
    toolchain: tuple[str, ...]  # everything but the source that decides the binary

    def source(self, plan: Plan) -> str: ...

    def compile(self, source: str) -> bytes: ...

    def load(self, build: Build) -> Executable: ...


def median_seconds(call: Callable[[bool], object]) -> float:
    """Per call, over batches of calls queued back to back. The last of a batch is told to wait for them all."""

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for number in range(1, calls + 1):
            call(number == calls)
        return (time.perf_counter() - start) / calls

    once = batch(1)
    if once > _SLOW_SECONDS:
        return once
    calls = math.ceil(_BATCH_SECONDS / batch(1))
    return sorted(batch(calls) for _ in range(_BATCHES))[_BATCHES // 2]


def find_program(*candidates: str | None) -> str | None:
    return next(filter(None, (shutil.which(name) for name in candidates if name)), None)


def compiler_version(path: str) -> str:
    return _version(path, os.stat(path).st_mtime_ns)


@cache
def _version(path: str, _modified: int) -> str:
    try:
        return subprocess.run([path, "--version"], capture_output=True, check=True, text=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise BackendError(f"the compiler {path} does not run: {error}") from None
