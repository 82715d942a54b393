"""The cuda backend: one nvcc call for each program, and launches on the caller's device and stream."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel.plan import Plan
from inbounds.indexing.errors import BackendError
from inbounds.runtime import driver
from inbounds.runtime.backend import (
    Build,
    CompiledExecutable,
    Executable,
    Run,
    compiler_version,
    find_program,
    median_seconds,
)
from inbounds.runtime.frameworks import GpuFramework
from inbounds.runtime.launches import NO_ALLOCATION, Launches, cells_of
from inbounds.runtime.memory import ARENA_ALIGNMENT, MOST_BYTES, WORD, Layout, host_bytes, no_room, round_up
from inbounds.runtime.signature import Sizes, shape_of, value_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

NVCC_FLAGS = ("-std=c++17", "-fmad=false", "-Werror=all-warnings")
_NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_MESSAGE_LENGTH = 4000

Cells = list[
    tuple[int, int]
]  # for each cell of the launches' table, the number of a base address and an offset


def find_nvcc() -> str | None:
    homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    return find_program("nvcc", *(f"{home}/bin/nvcc" for home in homes if home))


class CudaBackend:
    name = "cuda"

    def __init__(self) -> None:
        self.gpu = driver.current_gpu()
        self.device = self.gpu.device
        self._nvcc = find_nvcc()
        if self._nvcc is None:
            raise BackendError(
                "the cuda backend needs nvcc: install the CUDA toolkit, and set PATH or CUDA_HOME"
            )
        version = compiler_version(self._nvcc).strip()
        environment = (os.environ.get(name, "") for name in _NVCC_VARIABLES)
        self.toolchain = (version, self.device.arch, *NVCC_FLAGS, *environment)
        self.description = f"{self.gpu.name}, {self.device.arch}, nvcc {version.splitlines()[-1]}"

    def source(self, plan: Plan) -> str:
        from inbounds.emitters.cuda import print_cuda

        return print_cuda(plan.kernels) if plan.kernels else ""

    def compile(self, source: str) -> bytes:
        if not source:
            return b""
        from pycuda.compiler import compile as nvcc

        try:
            options = {
                "options": list(NVCC_FLAGS),
                "arch": self.device.arch,
                "no_extern_c": True,
                "cache_dir": False,
            }
            return bytes(nvcc(source, nvcc=self._nvcc, **options))
        except driver.pycuda().CompileError as error:
            raise BackendError(str(error)[:_MESSAGE_LENGTH]) from None

    def load(self, build: Build) -> Executable:
        return _CudaExecutable(build, self.gpu)


class _Resident:
    """A program on one GPU. Its base addresses are the inputs', the results', the scratch arena's, and 0."""

    def __init__(self, executable: _CudaExecutable, build: Build, gpu: driver.Gpu) -> None:
        self._plan = plan = build.outline
        self._cells = cells_of(plan)
        owners = [array.allocation for array in executable.signature.inputs] + executable.results
        self._arena = len(owners)
        self._bases = {allocation: (base, 0) for base, allocation in enumerate(owners)}
        constants, starts = bytearray(), {}
        for number, allocation in enumerate(plan.allocations):
            if allocation.kind == "constant":
                starts[number] = len(constants)
                constants += allocation.contents.ljust(
                    round_up(len(allocation.contents), ARENA_ALIGNMENT), b"\0"
                )
        context = gpu.context
        with gpu.active():
            self._module = driver.Module(gpu, build.binary, bytes(constants))
            shared = zip(plan.kernels, build.dynamic_shared_bytes, strict=True)
            functions = [(self._module.function(kernel.name, count), count) for kernel, count in shared]
        self._bases |= {
            number: (self._arena + 1, self._module.constants + start) for number, start in starts.items()
        }
        self._bases[NO_ALLOCATION] = (self._arena + 1, 0)
        self._new_launches = partial(Launches, plan, self._cells, functions, context)
        self._idle: list[Launches] = []

    def cells(self, layout: Layout, sizes: Sizes) -> Cells:
        bases = self._bases | {
            number: (self._arena, start) for number, start in layout.scratch_offsets.items()
        }
        return [
            (bases[at.allocation][0], bases[at.allocation][1] + value_of(at.offset, sizes))
            for at in self._cells
        ]

    def run(self, cells: Cells, bases: Sequence[int], stream: int, wait: bool) -> None:
        try:
            launches = self._idle.pop()
        except IndexError:  # the first run, or other threads hold the rest
            launches = self._new_launches()
        launches.run([bases[base] + offset for base, offset in cells], stream, wait)
        self._idle.append(launches)


class _CudaExecutable(CompiledExecutable):
    def __init__(self, build: Build, gpu: driver.Gpu) -> None:
        super().__init__(build)
        self._build, self._gpu = build, gpu
        self._residents: dict[driver.Gpu, _Resident] = {}

    def _on(self, gpu: driver.Gpu) -> _Resident:
        if gpu.device.capability != self._gpu.device.capability:
            raise BackendError(
                f"the program was compiled for {self._gpu.name}, but the arrays are on {gpu.name};"
                " make that the current device before compiling"
            )
        return self._residents.get(gpu) or self._residents.setdefault(gpu, _Resident(self, self._build, gpu))

    @contextmanager
    def _uploaded(
        self, inputs: Sequence[NDArray[Any]], layout: Layout, sizes: Sizes
    ) -> Iterator[tuple[Callable[[bool], None], list[int]]]:
        """A way to run on copies of the inputs, which may wait for the end; and the results' addresses."""
        resident = self._on(self._gpu)
        lengths = [data.size for data in inputs] + [layout.bytes[number] for number in self.results]
        padded = [round_up(count, WORD) for count in (*lengths, layout.scratch_bytes)]
        with self._gpu.active(), self._gpu.borrowed(padded) as bases:
            for base, data in zip(bases, inputs, strict=False):
                if data.size:
                    driver.pycuda().memcpy_htod(base, data)
            yield (
                partial(resident.run, resident.cells(layout, sizes), [*bases, 0], 0),
                bases[len(inputs) : -1],
            )

    def run_on_bytes(
        self, inputs: Sequence[NDArray[Any]], layout: Layout, sizes: Sizes
    ) -> list[NDArray[Any]]:
        with self._uploaded(inputs, layout, sizes) as (run, bases):
            run(True)
            results = [host_bytes(layout.bytes[number]) for number in self.results]
            for base, data in zip(bases, results, strict=True):
                if data.size:
                    driver.pycuda().memcpy_dtoh(data, base)
        return results

    def benchmark(self, inputs: Sequence[NDArray[Any]], sizes: Sizes) -> float:
        layout = Layout.of(self.outline.allocations, sizes)
        with self._uploaded(self.as_bytes(inputs), layout, sizes) as (run, _):
            return median_seconds(run)

    def in_place(self, framework: GpuFramework, device: Any, sizes: Sizes) -> Run:
        gpu = driver.gpu(framework.gpu(device))
        layout, resident = Layout.of(self.outline.allocations, sizes), self._on(gpu)
        cells, run = resident.cells(layout, sizes), resident.run
        needed = sum(layout.bytes[number] for number in self.results) + layout.scratch_bytes
        if needed > MOST_BYTES:
            raise no_room(needed, gpu.name)
        owners = {array.allocation: array for array in self.signature.outputs}
        # The frameworks round every allocation up to 256 bytes or more, which pads it to a word.
        allocators = [
            framework.allocator(shape_of(owners[n], sizes), owners[n].type, device) for n in self.results
        ]
        if layout.scratch_bytes:
            allocators.append(framework.allocator((layout.scratch_bytes,), ElementType.U8, device))
        last_bases = [0] if layout.scratch_bytes else [0, 0]
        order = [self.results.index(array.allocation) for array in self.signature.outputs]
        address, stream, wait = framework.address, framework.stream(device), framework.hides_its_stream

        def call(inputs: Sequence[Any]) -> list[Any]:
            held: list[Any] = []
            try:
                made = [allocate() for allocate in allocators]
                bases = [address(array, held) for array in (*inputs, *made)] + last_bases
            except Exception as error:
                if framework.is_out_of_memory(error):
                    raise no_room(needed, gpu.name) from error
                raise
            # The framework reuses freed memory in the order of this stream, so scratch can go on return.
            run(cells, bases, stream(), wait)
            return [made[number] for number in order]

        return call
