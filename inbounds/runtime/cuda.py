"""The cuda backend: nvcc and Triton compile, and the driver launches on the caller's device and stream."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.plan import Choice, Plan, Step, rewritten
from inbounds.indexing.errors import BackendError
from inbounds.runtime import cache, driver, native, triton
from inbounds.runtime.backend import Build, CompiledExecutable, Executable, median_seconds
from inbounds.runtime.launches import Function, Launches, print_launches
from inbounds.runtime.memory import WORD, Layout, constants_of, host_bytes, packed, round_up
from inbounds.runtime.signature import Sizes

if TYPE_CHECKING:
    from numpy.typing import NDArray

NVCC_FLAGS = ("-std=c++17", "-fmad=false", "-Werror=all-warnings")
_NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_KERNELS_PER_BATCH = 4
_TUNING_SECONDS = 0.002  # in each batch of calls


def find_nvcc() -> str | None:
    homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    return native.find_program("nvcc", *(f"{home}/bin/nvcc" for home in homes if home))


class CudaBackend:
    name = "cuda"

    def __init__(self) -> None:
        self.gpu = driver.current_gpu()
        self.device = self.gpu.device
        nvcc = find_nvcc()
        if nvcc is None:
            raise BackendError(
                "the cuda backend needs nvcc: install the CUDA toolkit, and set PATH or CUDA_HOME"
            )
        self._nvcc = nvcc
        self._linker = native.Compiler(
            "the cuda backend", *f"{native.SHARED_LIBRARY} {native.C_ONLY}".split()
        )
        environment = (os.environ.get(name, "") for name in _NVCC_VARIABLES)
        self.toolchain = (
            native.identity(nvcc),
            self.device.arch,
            *NVCC_FLAGS,
            *environment,
            str(triton.installed()),
        )
        self.has_triton = triton.installed() is not None

    def describe(self) -> str:
        return f"{self.gpu.name}, {self.device.arch}, nvcc {native.version(self._nvcc)[-1]}"

    def build(self, plan: Plan) -> Build:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            batches = {each: pool.submit(self._functions, each) for each in _batches(plan.kernels)}

            def built(steps: tuple[Step, ...]) -> Build:
                chosen = plan.with_steps(steps)
                library = self._linker.compile(print_launches(chosen))
                functions = {
                    k: f for each, done in batches.items() for k, f in zip(each, done.result(), strict=True)
                }
                return Build.of(chosen, (library, [functions[kernel] for kernel in chosen.kernels]))

            def seconds(steps: tuple[Step, ...]) -> float:
                return _CudaExecutable(built(steps), self.gpu).time_on_any_data()

            def fastest(step: Step) -> Sequence[Step]:
                return min(step.options, key=seconds) if isinstance(step, Choice) else [step]

            return built(rewritten(plan.steps, fastest))

    def _functions(self, kernels: Sequence[ir.Kernel]) -> list[Function]:
        from inbounds.emitters.cuda.names import kernel_symbols
        from inbounds.emitters.cuda.printer import dynamic_shared_bytes, print_cuda

        if kernels[0].tiles:
            return [triton.compile_tiles(each, self.device) for each in kernels]
        source = print_cuda(kernels)
        cubin = cache.remembered((source, self.toolchain), partial(self._compile, source))
        named = zip(kernel_symbols(kernels), kernels, strict=True)
        return [Function(cubin, symbol, each.threads, dynamic_shared_bytes(each)) for symbol, each in named]

    def _compile(self, source: str) -> bytes:
        from pycuda.compiler import compile as nvcc

        try:
            arch = self.device.arch
            return bytes(
                nvcc(source, self._nvcc, list(NVCC_FLAGS), no_extern_c=True, arch=arch, cache_dir=False)
            )
        except driver.pycuda().CompileError as error:
            raise BackendError(str(error)[: native.MESSAGE_LENGTH]) from None

    def load(self, build: Build) -> Executable:
        return _CudaExecutable(build, self.gpu)


def _batches(kernels: Sequence[ir.Kernel]) -> list[tuple[ir.Kernel, ...]]:
    """What to compile side by side. Starting nvcc costs as much as a few kernels do."""
    plain = tuple(each for each in kernels if not each.tiles)
    count = min(-(-len(plain) // _KERNELS_PER_BATCH), os.cpu_count() or 1)
    return [*(plain[first::count] for first in range(count)), *((each,) for each in kernels if each.tiles)]


class _CudaExecutable(CompiledExecutable):
    platform = "cuda"

    def __init__(self, build: Build, gpu: driver.Gpu) -> None:
        super().__init__(build)
        self._gpu = gpu
        self._entries: dict[int, Launches] = {}

    def entry(self, ordinal: int) -> Launches:
        if ordinal not in self._entries:
            gpu = driver.gpu(ordinal)
            if gpu.device.capability != self._gpu.device.capability:
                raise BackendError(
                    f"the program was compiled for {self._gpu.name}, but the arrays are on {gpu.name};"
                    " make that the current device before compiling"
                )
            library, functions = self.build.code
            self._entries.setdefault(ordinal, Launches(gpu, library, functions, constants_of(self.outline)))
        return self._entries[ordinal]

    @contextmanager
    def _in_memory(self, layout: Layout) -> Iterator[tuple[Callable[[bool], None], list[int]]]:
        """A way to run, which may wait for the end; and the addresses of the inputs and results."""
        entry = self.entry(self._gpu.ordinal)
        inputs = [layout.lengths[array.allocation] for array in self.signature.inputs]
        lengths = [round_up(count, WORD) for count in (*inputs, *layout.result_bytes, layout.scratch_bytes)]
        with self._gpu.active(), self._gpu.borrowed(lengths) as bases:
            addresses = packed([*bases, entry.constants])

            def run(wait: bool) -> None:
                entry.check(entry.run(addresses, layout.words, None, entry.state))
                if wait:
                    driver.wait()

            yield run, bases[:-1]

    def run_on_bytes(self, inputs: Sequence[NDArray[Any]], layout: Layout) -> list[NDArray[Any]]:
        with self._in_memory(layout) as (run, bases):
            _upload(inputs, bases)
            run(True)
            results = list(map(host_bytes, layout.result_bytes))
            for base, data in zip(bases[len(inputs) :], results, strict=True):
                if data.size:
                    driver.pycuda().memcpy_dtoh(data, base)
        return results

    def benchmark(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> float:
        with self._in_memory(Layout.of(self.outline, sizes)) as (run, bases):
            _upload(self.as_bytes(inputs), bases)
            return median_seconds(run)

    def time_on_any_data(self) -> float:
        """The kernels are safe whatever memory holds."""
        with self._in_memory(Layout.of(self.outline, {})) as (run, _):
            return median_seconds(run, _TUNING_SECONDS)


def _upload(inputs: Sequence[NDArray[Any]], bases: Sequence[int]) -> None:
    for base, data in zip(bases, inputs, strict=False):
        if data.size:
            driver.pycuda().memcpy_htod(base, data)
