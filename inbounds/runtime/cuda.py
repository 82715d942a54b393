"""The cuda backend: NVRTC or nvcc, and Triton, compile. Kernels run on the caller's device and stream."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import Device
from inbounds.analysis.kernel.plan import Choice, Plan, Step, all_steps, rewritten
from inbounds.indexing.errors import BackendError
from inbounds.runtime import launcher, triton
from inbounds.runtime.backend import Build, CompiledExecutable, Rebuild, Sample, median_seconds
from inbounds.runtime.gpus import Gpu, find_gpu
from inbounds.runtime.launcher import Entry, Function
from inbounds.runtime.memory import ALIGNMENT, Layout, constants_of, host_bytes, packed, round_up
from inbounds.runtime.signature import Sizes

if TYPE_CHECKING:
    from numpy.typing import NDArray

_TUNING_SECONDS = 0.002  # in each batch of calls


class CudaBackend:
    name = "cuda"

    def __init__(self, compiler: str | None = None, ordinal: int | None = None) -> None:
        self.gpu = find_gpu(compiler, ordinal)
        self.device = self.gpu.device
        launcher.compiler("the cuda backend")
        self.toolchain = (*self.gpu.compiler.toolchain, str(triton.installed()))
        self.has_triton = triton.installed() is not None

    def describe(self) -> str:
        return f"{self.gpu.name}, {self.device.arch}, {self.gpu.compiler}"

    def warm_up(self) -> None:
        self.gpu.compiler.warm_up(self.device.capability)

    def start(self, plan: Plan, pool: Executor, sample: Sample | None) -> Callable[[], Build]:
        batches = _batches(plan.kernels, self.gpu.compiler.kernels_per_batch)
        pending = {batch: self._start_batch(batch, pool) for batch in batches}

        def built(steps: tuple[Step, ...]) -> Build:
            kept = plan.with_steps(steps)
            functions = {
                k: f for batch, done in pending.items() for k, f in zip(batch, done.result(), strict=True)
            }
            return Build.of(kept, [functions[kernel] for kernel in kept.kernels])

        chosen: dict[Choice, Sequence[Step]] = {}

        def settled() -> tuple[Step, ...]:
            return rewritten(
                plan.steps, lambda s: chosen.get(s, s.options[0]) if isinstance(s, Choice) else [s]
            )

        def seconds(choice: Choice, option: tuple[Step, ...]) -> float:
            """On real data the whole plan runs, since earlier steps may compute a scatter's indices."""
            chosen[choice] = option
            return _CudaExecutable(built(settled() if sample else option), self.gpu, None).time_on(sample)

        def finish() -> Build:
            for step in all_steps(plan.steps):
                if isinstance(step, Choice):
                    chosen[step] = min(step.options, key=partial(seconds, step))
            return built(settled())

        return finish

    def _start_batch(self, kernels: Sequence[ir.Kernel], pool: Executor) -> Future[list[Function]]:
        from inbounds.emitters.cuda.names import kernel_symbols
        from inbounds.emitters.cuda.printer import dynamic_shared_bytes, print_cuda

        if kernels[0].tiles:
            return pool.submit(lambda: [triton.compile_tiles(each, self.device) for each in kernels])
        source = print_cuda(kernels)  # here, or the pool's threads would take turns at Python's lock
        named = zip(kernel_symbols(kernels), kernels, strict=True)
        launches = [
            (symbol, each.threads, dynamic_shared_bytes(each), each.starts_early) for symbol, each in named
        ]

        def functions() -> list[Function]:
            image = self.gpu.compiler.compile(source, self.device.capability)
            return [Function(image, *launch) for launch in launches]

        return pool.submit(functions)

    def load(self, build: Build, rebuild: Rebuild | None) -> CompiledExecutable:
        return _CudaExecutable(build, self.gpu, rebuild)


def _batches(kernels: Sequence[ir.Kernel], least: int) -> list[tuple[ir.Kernel, ...]]:
    """What to compile side by side."""
    plain = tuple(each for each in kernels if not each.tiles)
    count = min(-(-len(plain) // least), os.cpu_count() or 1)
    return [*(plain[first::count] for first in range(count)), *((each,) for each in kernels if each.tiles)]


class _CudaExecutable(CompiledExecutable):
    platform = "cuda"

    def __init__(self, build: Build, gpu: Gpu, rebuild: Rebuild | None) -> None:
        super().__init__(build)
        self.entry = Entry(constants_of(self.outline), build.code)
        self._gpu, self._rebuild = gpu, rebuild
        self._for_other_kinds: dict[Device, CompiledExecutable] = {}

    def on(self, ordinal: int) -> CompiledExecutable:
        gpu = find_gpu(self._gpu.way, ordinal)
        if gpu.device == self._gpu.device:
            return self
        if self._rebuild is None:
            raise BackendError(
                f"the plan was compiled for {self._gpu.name}, but the arrays are on {gpu.name}"
            )
        if gpu.device not in self._for_other_kinds:
            build = self._rebuild(CudaBackend(gpu.way, ordinal))
            self._for_other_kinds[gpu.device] = _CudaExecutable(build, gpu, None)
        return self._for_other_kinds[gpu.device]

    @contextmanager
    def _in_memory(
        self, inputs: Sequence[NDArray[Any]], layout: Layout
    ) -> Iterator[tuple[Callable[[bool], None], list[int]]]:
        """A way to run on the inputs, which may wait for the end; and the addresses of the results."""
        fresh = [0 if number in self.in_place else count for number, count in enumerate(layout.result_bytes)]
        lengths = (*layout.input_bytes, *fresh, layout.scratch_bytes)
        *offsets, total = accumulate((round_up(count, ALIGNMENT) for count in lengths), initial=0)
        with self._gpu.borrowed(total) as start:
            bases = [start + offset for offset in offsets]
            for result, given in self.in_place.items():
                bases[len(layout.input_bytes) + result] = bases[given]
            for base, data in zip(bases, inputs, strict=False):
                if data.size:
                    self._gpu.driver.upload(base, data)

            def run(wait: bool) -> None:
                self.entry.run(layout.script, packed(bases), self._gpu.ordinal)
                if wait:
                    self._gpu.driver.wait()

            yield run, bases[len(layout.input_bytes) : -1]

    def run_on_bytes(self, inputs: Sequence[NDArray[Any]], layout: Layout) -> list[NDArray[Any]]:
        with self._in_memory(inputs, layout) as (run, bases):
            run(False)  # a download waits
            results = list(map(host_bytes, layout.result_bytes))
            for base, data in zip(bases, results, strict=True):
                if data.size:
                    self._gpu.driver.download(data, base)
        return results

    def benchmark(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> float:
        with self._in_memory(self.as_bytes(inputs), self.layout(sizes)) as (run, _):
            return median_seconds(run)

    def time_on(self, sample: Sample | None) -> float:
        """Without a sample, on whatever memory holds: the kernels are safe on any data."""
        sizes = sample.sizes if sample else {size.variable.name: size.low for size in self.outline.sizes}
        with self._in_memory(self.as_bytes(sample.inputs) if sample else (), self.layout(sizes)) as (run, _):
            return median_seconds(run, _TUNING_SECONDS)
