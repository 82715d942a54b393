"""What a backend is: it compiles a plan to a `Build`, and loads a `Build` as an `Executable`."""

from __future__ import annotations

import math
import pickle
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from inbounds.analysis.kernel.device import Device
from inbounds.analysis.kernel.plan import Plan
from inbounds.runtime import formulas
from inbounds.runtime.launcher import Entry
from inbounds.runtime.memory import (
    MOST_BYTES,
    Homes,
    Layout,
    donations_of,
    from_bytes,
    no_room,
    packed,
    results_of,
    to_bytes,
)
from inbounds.runtime.script import Word, script_of
from inbounds.runtime.signature import Signature, Sizes, shape_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

Run = Callable[[Sequence[Any]], Sequence[Any]]  # from inputs to outputs
RunAt = Callable[[Sizes], Run]  # from a call's sizes to its run; quick, since every call may have new ones
_BATCHES, _BATCH_SECONDS = 7, 0.02
_SLOW_SECONDS = 0.5  # a slower call is timed once


@dataclass(frozen=True, slots=True)
class Build:
    """What the cache keeps. Running needs only the outline, so the kernels stay pickled until asked for."""

    outline: Plan  # with no kernels and no steps
    script: tuple[Word, ...]
    pickled_plan: bytes
    code: Any  # the backend's own

    @staticmethod
    def of(plan: Plan, code: object) -> Build:
        outline = replace(plan, kernels=(), steps=(), fusions=())
        return Build(outline, script_of(plan), pickle.dumps(plan), code)


Rebuild = Callable[["Backend"], Build]  # the same program, for another device


class Sample(NamedTuple):
    """The arguments of a real call."""

    inputs: Sequence[NDArray[Any]]
    sizes: Sizes


class Executable:
    """A loaded program. Its methods may be called from several threads at once."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.donations: Mapping[int, int] = {}  # for an output, the input whose memory it is computed in

    def at(self, sizes: Sizes, inputs: Callable[[], Sequence[NDArray[Any]]] | None = None) -> Executable:
        """What runs a call of these sizes. If it is yet to be tuned, it asks for the call's inputs."""
        return self

    def run(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> list[NDArray[Any]]:
        raise NotImplementedError

    def benchmark(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> float:
        return median_seconds(lambda _: self.run(inputs, sizes))


class CompiledExecutable(Executable):
    """One whose kernels see memory as bytes."""

    platform: str | None = None  # "cpu" or "cuda", if it has an entry for memory that lies there
    entry: Entry

    def __init__(self, build: Build) -> None:
        self.build, self.outline = build, build.outline
        super().__init__(Signature(self.outline.parameters, self.outline.result, self.outline.sizes))
        self.results = results_of(self.outline)
        numbers = {array.allocation: number for number, array in enumerate(self.results)}
        self.order = [numbers[array.allocation] for array in self.signature.outputs]
        self.donations = donations_of(self.outline)
        self.in_place = {self.order[output]: given for output, given in self.donations.items()}  # by result
        self._size_names = [size.variable.name for size in self.outline.sizes]
        wanted: list[Word] = [scratch_bytes := Homes.of(self.outline).scratch_bytes]
        self.has_scratch = scratch_bytes.as_int != 0

        def want(words: Sequence[Word]) -> slice:
            wanted.extend(words)
            return slice(len(wanted) - len(words), len(wanted))

        self._input_bytes, self._result_bytes = (
            want([self.outline.allocations[array.allocation].bytes for array in side])
            for side in (self.signature.inputs, self.results)
        )
        self._shapes, self._script = [want(array.shape) for array in self.results], want(build.script)
        self._formulas = formulas.compiled(wanted, self._size_names)

    def on(self, ordinal: int) -> CompiledExecutable:
        """This program for one device of `platform`. A GPU of another kind has a build of its own."""
        return self

    def layout(self, sizes: Sizes) -> Layout:
        """The sizes must be in their ranges."""
        given = [sizes[name] for name in self._size_names]
        values = self._formulas(*given)
        scratch, results = values[0], values[self._result_bytes]
        if (needed := sum(results) + scratch) > MOST_BYTES:
            raise no_room(needed, "any device")
        shapes = [values[each] for each in self._shapes]
        return Layout(
            given, values[self._input_bytes], results, shapes, scratch, packed(values[self._script])
        )

    def as_bytes(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """A donated array is written, so one that must not be is copied."""
        donated = self.donations.values()
        return [
            to_bytes(values.copy() if number in donated and not values.flags.writeable else values, array)
            for number, (values, array) in enumerate(zip(inputs, self.signature.inputs, strict=True))
        ]

    def in_order(self, results: Sequence[Any]) -> list[Any]:
        """For each output, what stands for its allocation in `results`."""
        return [results[number] for number in self.order]

    def run(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> list[NDArray[Any]]:
        results = self.run_on_bytes(self.as_bytes(inputs), self.layout(sizes))
        pairs = zip(self.in_order(results), self.signature.outputs, strict=True)
        return [from_bytes(data, array, shape_of(array, sizes)) for data, array in pairs]

    def run_on_bytes(self, inputs: Sequence[NDArray[Any]], layout: Layout) -> list[NDArray[Any]]:
        """The bytes of each array in `results`. Those of a donated input may be written."""
        raise NotImplementedError


class Backend(Protocol):
    """Making one raises a `BackendError` that says what to install, if it cannot work here."""

    name: str
    device: Device  # to plan for
    has_triton: bool  # whether it runs kernels of tiles
    toolchain: tuple[str, ...]  # everything but the plan that decides the build

    def describe(self) -> str: ...

    def warm_up(self) -> None:
        """Does what the first compile would, apart from its plan."""

    def start(self, plan: Plan, pool: Executor, sample: Sample | None) -> Callable[[], Build]:
        """Starts to compile, and gives what waits for the end. No kernel runs before that is called.

        The plan's choices may be timed, on the sample if there is one.
        """

    def load(self, build: Build, rebuild: Rebuild | None) -> CompiledExecutable: ...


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
