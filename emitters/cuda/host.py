"""Prints a plan as C++ for a CPU: the same kernels, after a small stand-in for CUDA."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from inbounds.analysis.kernel import ir, walk
from inbounds.analysis.kernel.plan import Plan
from inbounds.emitters.cuda import library
from inbounds.emitters.cuda.expressions import index
from inbounds.emitters.cuda.launcher import Launcher
from inbounds.emitters.cuda.names import local_name
from inbounds.emitters.cuda.printer import KernelPrinter, Lines, pointer_type, print_kernels, with_library

_BASE_STACK_BYTES = (64 << 10) + 320  # not a multiple of a page, or all stacks would share cache sets
_STACK_BYTES_PER_STATEMENT = 256
_ENTRY = """
extern "C" __attribute__((visibility("default"))) int launch(s64 kernel, u32 blocks, const s64* cells) {{
  switch (kernel) {{
{cases}
  }}
  return cudaSuccess;
}}
"""
_MAIN = """
int main() {{
  return host::serve({sizes}, {allocations}, [](char* const* memory, const s64* sizes) -> int {{
    return run_steps(memory, sizes, nullptr);
  }});
}}
"""


def print_host(plan: Plan, checked: bool) -> str:
    """A library whose `launch` runs a kernel; or if `checked`, the program that `checked.h` describes."""
    launcher = Launcher(plan)
    code = print_kernels(plan.kernels, _CheckingPrinter if checked else _HostPrinter) + "\n"
    if checked:
        code += launcher.functions(partial(_checked_launch, launcher))
        code += _MAIN.format(sizes=len(plan.sizes), allocations=len(plan.allocations))
    else:
        named = enumerate(zip(plan.kernels, launcher.symbols, strict=True))
        cases = (f"    case {k}: {_run(each, symbol, _from_cells(each))}" for k, (each, symbol) in named)
        code += _ENTRY.format(cases="\n".join(cases))
    headers = {
        "host.h": True,
        "checked.h": checked,
        "threads.h": True,
        "fibers.h": any(map(_waits, plan.kernels)),
    }
    prelude = "".join(library.read(name) for name, needed in headers.items() if needed)
    return "#define CHECKED\n" * checked + prelude + with_library(code)


def _waits(kernel: ir.Kernel) -> bool:
    return any(isinstance(statement, walk.Waiting) for statement in walk.statements(kernel.body))


def _from_cells(kernel: ir.Kernel) -> str:
    written = walk.written(kernel)
    types = [
        *(pointer_type(each, written) for each in kernel.parameters),
        *(s.variable.type for s in kernel.sizes),
    ]
    return ", ".join(f"({each})cells[{number}]" for number, each in enumerate(types))


def _checked_launch(launcher: Launcher, kernel: ir.Kernel, symbol: str) -> Iterator[str]:
    written = walk.written(kernel)
    yield f'host::start_kernel("{symbol}", {len(kernel.parameters) + len(kernel.scratch)});'
    for slot, buffer in enumerate(kernel.parameters):
        extent = f"{launcher.number(buffer.size)}, {buffer.type.bytes}"
        yield f'host::bind({slot}, "{local_name(buffer.name)}", p{slot}, {extent}, {int(buffer in written)});'
    yield _run(kernel, symbol, launcher.arguments(kernel))


def _run(kernel: ir.Kernel, symbol: str, arguments: str) -> str:
    body = f"[=] {{ {symbol}({arguments}); }}"
    if _waits(kernel):
        return f"return host::run_fibers(blocks, {kernel.threads}, {_stack_bytes(kernel)}, {body});"
    return f"return host::run_threads(blocks, {kernel.threads}, {body});"


def _stack_bytes(kernel: ir.Kernel) -> int:
    local = sum(
        each.size.evaluate({}) * each.type.bytes for each in kernel.scratch if each.space is ir.Space.LOCAL
    )
    statements = sum(1 for _ in walk.statements(kernel.body))
    return _BASE_STACK_BYTES + statements * _STACK_BYTES_PER_STATEMENT + (local + 15) // 16 * 16


class _HostPrinter(KernelPrinter):
    linkage = "static"


class _CheckingPrinter(_HostPrinter):
    """Adds a line before each access and each wait, which tells `checked.h` what the next line will do."""

    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(kernel)
        self._slots = {buffer: slot for slot, buffer in enumerate(kernel.parameters + kernel.scratch)}

    def scratch(self) -> Lines:
        yield from super().scratch()
        for buffer in self.kernel.scratch:
            name, extent = local_name(buffer.name), f"{buffer.size}, {buffer.type.bytes}"
            slot = self._slots[buffer]
            yield f'host::declare({slot}, "{name}", {name}, {extent}, host::{buffer.space.name});'

    def statement(self, statement: ir.Statement) -> Lines:
        if isinstance(statement, walk.Accessing):
            access = statement.access
            is_plain = isinstance(statement, ir.Load | ir.Store) and not statement.relaxed
            use = ("" if is_plain else "ATOMIC_") + ("READ" if isinstance(statement, ir.Load) else "WRITE")
            place = f"{self._slots[access.buffer]}, {index(access.offset)}, {access.lanes}"
            yield f"host::check({place}, host::{use}, __LINE__ + 1);"
        elif isinstance(statement, walk.Waiting):
            yield "host::line = __LINE__ + 1;"
        yield from super().statement(statement)
