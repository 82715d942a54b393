"""A plan's steps as native calls to the CUDA driver, so that a run is one call from Python or XLA."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.plan import Plan
from inbounds.indexing.expr import variable
from inbounds.runtime import driver, native

_DRIVER_CALLS = (
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
    "cuLaunchKernel",
    "cuMemcpyDtoDAsync_v2",
    "cuMemcpyDtoHAsync_v2",
    "cuStreamSynchronize",
)
_SPARE_CELLS = ("0", "0")  # a Triton kernel takes two pointers to scratch that it does not use
_ENTRY = """
extern "C" __attribute__((visibility("default")))
int inbounds_run(char* const* bases, const s64* layout, void* stream, const Resident* resident) {{
  const ActiveContext context{{*resident}};
  return context.status ? context.status : run_steps({memory}, {{*resident, stream}});
}}
"""


class Function(NamedTuple):
    """A compiled kernel."""

    cubin: bytes
    symbol: str
    threads: int
    shared_bytes: int  # those that the launch asks for


class _LoadedFunction(ctypes.Structure):
    _fields_ = (("handle", ctypes.c_void_p), ("threads", ctypes.c_uint), ("shared_bytes", ctypes.c_uint))


def print_launches(plan: Plan) -> str:
    from inbounds.emitters.cuda import library
    from inbounds.emitters.cuda.launcher import Launcher

    launcher = Launcher(plan)
    numbers = {symbol: number for number, symbol in enumerate(launcher.symbols)}

    def launch(kernel: ir.Kernel, symbol: str) -> Iterator[str]:
        pointers = [f"s64(p{number})" for number in range(len(kernel.parameters))]
        sizes = [launcher.number(variable(size.variable.name)) for size in kernel.sizes]
        yield f"s64 cells[] = {{{', '.join([*pointers, *sizes, *_SPARE_CELLS])}}};"
        yield f"return launch({numbers[symbol]}, blocks, cells, stream);"

    code = launcher.functions(launch) + _ENTRY.format(memory=launcher.unpacked_layout)
    return native.read_source("launches.h") + library.needed_by(code) + code


class Launches(native.Entry):
    """A compiled launcher, with its kernels and constants loaded on one GPU."""

    def __init__(
        self, gpu: driver.Gpu, library: bytes, functions: Sequence[Function], constants: bytes
    ) -> None:
        with gpu.active():
            self._loaded = loaded = driver.Loaded(gpu)
            modules = {cubin: loaded.module(cubin) for cubin in {each.cubin for each in functions}}
            table = [
                _LoadedFunction(driver.function(modules[cubin], symbol, shared_bytes), threads, shared_bytes)
                for cubin, symbol, threads, shared_bytes in functions
            ]
            address = loaded.upload(constants)
        self._table = (_LoadedFunction * len(table))(*table)
        calls = [ctypes.cast(getattr(driver.api(), name), ctypes.c_void_p) for name in _DRIVER_CALLS]
        fields = [*calls, gpu.context, ctypes.c_void_p(ctypes.addressof(self._table))]
        self._resident = (ctypes.c_void_p * len(fields))(*fields)
        super().__init__(library, ctypes.addressof(self._resident), address)

    def check(self, status: int) -> None:
        driver.check(status)
