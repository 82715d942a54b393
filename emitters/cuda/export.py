"""Prints a plan as a `.cu` file and a C header, which build with nvcc and need nothing of inbounds."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.plan import Array, Plan, arrays
from inbounds.emitters.cuda.contract import contract_comment
from inbounds.emitters.cuda.launcher import Launcher
from inbounds.emitters.cuda.printer import KernelPrinter, dynamic_shared_bytes, print_kernels, with_library
from inbounds.emitters.cuda.spelling import comment
from inbounds.indexing.expr import Expr, as_expr, ceildiv

_BYTES_PER_LINE = 24
_COPIES = """\
static inline cudaError_t copy_bytes(void* target, const void* source, s64 bytes, cudaStream_t stream) {
  return cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, stream);
}

static inline cudaError_t read_bytes(void* target, const void* source, s64 bytes, cudaStream_t stream) {
  TRY(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToHost, stream));
  return cudaStreamSynchronize(stream);
}

"""
_HEADER = """\
// Printed by inbounds. Build with: nvcc -arch={arch} -std=c++17 -fmad=false -c {name}.cu
// Prove it again with: inbounds prove {name}.cu --check bounds --check overflow --check alignment
#pragma once
#include <cuda_runtime_api.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

// How much device memory `scratch` must point to, or 0 if a size is outside its range.
{scratch_bytes};

// Queues the program on `stream`, and waits only where a loop or a branch needs a value.
// Arrays are row-major, on the current device, and start at multiples of 16 bytes. Outputs and scratch
// overlap nothing, and are padded to a multiple of 4 bytes. A misaligned pointer, or a size outside its
// range, gives cudaErrorInvalidValue.
{notes}
{launch};

#ifdef __cplusplus
}}
#endif
"""


def print_export(plan: Plan) -> dict[str, str]:
    """The text of each file, by its name."""
    name = "_".join(re.findall("[A-Za-z0-9]+", plan.name))[:64]
    name = name if name[:1].isalpha() else f"program{name}"
    inputs = {f"input{number}": array for number, array in enumerate(arrays(plan.parameters))}
    outputs = {f"output{number}": array for number, array in enumerate(arrays(plan.result))}
    sizes = [f"int64_t size{number}" for number in range(len(plan.sizes))]
    pointers = [
        *(f"const void* {each}" for each in inputs),
        *(f"void* {each}" for each in (*outputs, "scratch")),
    ]
    scratch_bytes = f"size_t {name}_scratch_bytes({', '.join(sizes) or 'void'})"
    launch = f"cudaError_t {name}_launch({', '.join([*pointers, *sizes, 'cudaStream_t stream'])})"
    notes = [f"  {pointer}: {_described(array)}" for pointer, array in (inputs | outputs).items()]
    notes += [
        f"  size{k}: {each.variable.name}, in [{each.low}, {each.high}]" for k, each in enumerate(plan.sizes)
    ]
    header = _HEADER.format(
        name=name, arch=plan.device.arch, scratch_bytes=scratch_bytes, launch=launch,
        notes="\n".join(line for note in notes for line in comment(note)),
    )  # fmt: skip

    launcher = Launcher(plan)
    code = print_kernels(plan.kernels, _PrivatePrinter) + "\n" + "".join(_constants(plan)) + _COPIES
    code += launcher.functions(partial(_launch, launcher))
    total = f"return {launcher.number(_scratch_offsets(plan)[1])};"
    code += _function(scratch_bytes, [*_checked_sizes(plan, "0"), total])
    code += _function(
        launch, [*_checked_sizes(plan, "cudaErrorInvalidValue"), *_run(launcher, inputs | outputs)]
    )
    return {f"{name}.h": header, f"{name}.cu": f'#include "{name}.h"\n\n{with_library(code)}'}


class _PrivatePrinter(KernelPrinter):
    linkage = "static"  # so that several programs link together

    def function(self, symbol: str) -> Iterator[str]:
        for line in super().function(symbol):
            if line.startswith(f"{self.linkage} __global__ "):
                yield from contract_comment(self.kernel)
            yield line


def _described(array: Array) -> str:
    packing = ", packed from the low bits of each byte up" if array.packed else ""
    return f"{array.name}, {array.type}[{', '.join(map(str, array.shape))}]{packing}"


def _function(head: str, lines: list[str]) -> str:
    return "\n".join(["", f"{head} {{", *(f"  {line}" for line in lines), "}", ""])


def _constants(plan: Plan) -> Iterator[str]:
    for number, allocation in enumerate(plan.allocations):
        if allocation.kind == "constant":
            data = allocation.contents or b"\0"
            yield f"static __device__ __align__({ir.WIDEST_ACCESS}) u8 CONSTANT{number}[{len(data)}] = {{\n"
            for start in range(0, len(data), _BYTES_PER_LINE):
                yield f"  {', '.join(map(str, data[start : start + _BYTES_PER_LINE]))},\n"
            yield "};\n\n"


def _launch(launcher: Launcher, kernel: ir.Kernel, symbol: str) -> Iterator[str]:
    shared = dynamic_shared_bytes(kernel)
    yield "if (blocks == 0) return cudaSuccess;"
    if shared:
        yield f"TRY(cudaFuncSetAttribute({symbol}, cudaFuncAttributeMaxDynamicSharedMemorySize, {shared}));"
    yield f"{symbol}<<<blocks, {kernel.threads}, {shared}, stream>>>({launcher.arguments(kernel)});"
    yield "return cudaGetLastError();"


def _checked_sizes(plan: Plan, failure: str) -> Iterator[str]:
    for number, size in enumerate(plan.sizes):
        yield f"if (size{number} < {size.low} || size{number} > {size.high}) return {failure};"
    yield f"const s64 sizes[] = {{{', '.join(f'size{number}' for number in range(len(plan.sizes))) or 0}}};"


def _scratch_offsets(plan: Plan) -> tuple[dict[int, Expr], Expr]:
    offsets, end = {}, as_expr(0)
    for number, allocation in enumerate(plan.allocations):
        if allocation.kind == "scratch":
            offsets[number] = end
            end += ceildiv(allocation.bytes, ir.WIDEST_ACCESS) * ir.WIDEST_ACCESS
    return offsets, end


def _run(launcher: Launcher, pointers: dict[str, Array]) -> Iterator[str]:
    plan = launcher.plan
    addresses = " | ".join(f"u64({pointer})" for pointer in (*pointers, "scratch"))
    yield f"if (({addresses}) % {ir.WIDEST_ACCESS}) return cudaErrorInvalidValue;"
    yield f"char* memory[{max(1, len(plan.allocations))}];"
    for pointer, array in pointers.items():
        yield f"memory[{array.allocation}] = (char*){pointer};"
    for number, offset in _scratch_offsets(plan)[0].items():
        yield f"memory[{number}] = (char*)scratch + ({launcher.number(offset)});"
    for number, allocation in enumerate(plan.allocations):
        if allocation.kind == "constant":
            yield f"TRY(cudaGetSymbolAddress((void**)&memory[{number}], CONSTANT{number}));"
    yield "return run_steps(memory, sizes, stream);"
