"""What a backend is: it compiles a plan to a `Build`, and loads a `Build` as an `Executable`."""

from __future__ import annotations

import math
import pickle
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

from inbounds.analysis.kernel.device import Device
from inbounds.analysis.kernel.plan import Plan
from inbounds.runtime.memory import Layout, from_bytes, results_of, to_bytes
from inbounds.runtime.native import Entry
from inbounds.runtime.signature import Signature, Sizes, shape_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

Run = Callable[[Sequence[Any]], Sequence[Any]]  # from inputs to outputs
_BATCHES, _BATCH_SECONDS = 7, 0.02
_SLOW_SECONDS = 0.5  # a slower call is timed once


@dataclass(frozen=True, slots=True)
class Build:
    """What the cache keeps. Running needs only the outline, so the kernels stay pickled until asked for."""

    outline: Plan  # with no kernels and no steps
    pickled_plan: bytes
    code: Any  # the backend's own

    @staticmethod
    def of(plan: Plan, code: object) -> Build:
        return Build(replace(plan, kernels=(), steps=(), fusions=()), pickle.dumps(plan), code)


class Executable:
    """A loaded program. Its methods may be called from several threads at once."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature

    def run(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> list[NDArray[Any]]:
        raise NotImplementedError

    def benchmark(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> float:
        return median_seconds(lambda _: self.run(inputs, sizes))


class CompiledExecutable(Executable):
    """One whose kernels see memory as bytes."""

    platform: str | None = None  # "cpu" or "cuda", if it has an entry for memory that lies there

    def __init__(self, build: Build) -> None:
        self.build, self.outline = build, build.outline
        super().__init__(Signature(self.outline.parameters, self.outline.result, self.outline.sizes))
        self.results = results_of(self.outline)
        numbers = {array.allocation: number for number, array in enumerate(self.results)}
        self._order = [numbers[array.allocation] for array in self.signature.outputs]

    def entry(self, ordinal: int) -> Entry:
        """For one device of `platform`."""
        raise NotImplementedError

    def as_bytes(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        return [to_bytes(values, array) for values, array in zip(inputs, self.signature.inputs, strict=True)]

    def in_order(self, results: Sequence[Any]) -> list[Any]:
        """For each output, what stands for its allocation in `results`."""
        return [results[number] for number in self._order]

    def run(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> list[NDArray[Any]]:
        results = self.run_on_bytes(self.as_bytes(inputs), Layout.of(self.outline, sizes))
        pairs = zip(self.in_order(results), self.signature.outputs, strict=True)
        return [from_bytes(data, array, shape_of(array, sizes)) for data, array in pairs]

    def run_on_bytes(self, inputs: Sequence[NDArray[Any]], layout: Layout) -> list[NDArray[Any]]:
        """The bytes of each array in `results`."""
        raise NotImplementedError


class Backend(Protocol):
    """Making one raises a `BackendError` that says what to install, if it cannot work here."""

    name: str
    device: Device  # to plan for
    has_triton: bool  # whether it runs kernels of tiles
    toolchain: tuple[str, ...]  # everything but the plan that decides the build

    def describe(self) -> str: ...

    def build(self, plan: Plan) -> Build: ...

    def load(self, build: Build) -> Executable: ...


def median_seconds(call: Callable[[bool], object], batch_seconds: float = _BATCH_SECONDS) -> float:
    """Per call, over batches of calls queued back to back. The last of a batch is told to wait for all."""

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for number in range(1, calls + 1):
            call(number == calls)
        return (time.perf_counter() - start) / calls

    once = batch(1)
    if once > _SLOW_SECONDS:
        return once
    calls = math.ceil(batch_seconds / batch(1))
    return sorted(batch(calls) for _ in range(_BATCHES))[_BATCHES // 2]
