"""The host backend: the same kernels, compiled by a C++ compiler and run on one CPU core."""

from __future__ import annotations

import _ctypes
import ctypes
import os
import re
import shutil
import signal
import struct
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inbounds.analysis.kernel.device import H100
from inbounds.analysis.kernel.plan import Plan
from inbounds.indexing.errors import BackendError
from inbounds.runtime.backend import Build, CompiledExecutable, Executable, compiler_version, find_program
from inbounds.runtime.memory import Layout, host_bytes
from inbounds.runtime.signature import Sizes

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FLAGS = (
    "-std=c++17 -pipe -w -ffp-contract=off -fno-strict-aliasing -fno-exceptions -fno-rtti -fno-math-errno"
)
_LIBRARY_FLAGS = "-O1 -shared -fPIC -fvisibility=hidden -nodefaultlibs -lm -lc -lgcc"
_CHECKED_FLAGS = "-O0 -fsanitize=undefined,float-cast-overflow -fno-sanitize-recover=all"
_FAILURES = {1: "threads wait at different barriers", 2: "there is no memory for the threads' stacks"}
_CHECKED_KINDS = {"parameter": 0, "constant": 0, "result": 1, "scratch": 2}  # `Kind` in checked.h
_MESSAGE_LENGTH = 4000


class HostBackend:
    name = "host"
    device = H100

    def __init__(self, checked: bool = False) -> None:
        wanted = os.environ.get("CXX")
        compiler = find_program(wanted) if wanted else find_program("g++", "clang++")
        if compiler is None:
            missing = f"CXX names {wanted!r}, which was not found" if wanted else "install g++ or clang++"
            raise BackendError(f"the host backend needs a C++ compiler: {missing}")
        self._checked = checked
        flags = f"{_FLAGS} {_CHECKED_FLAGS if checked else _LIBRARY_FLAGS}"
        self._command = [compiler, "-x", "c++", "-", *flags.split()]
        self.description = compiler_version(compiler).partition("\n")[0]
        self.toolchain = (self.description, os.uname().machine, *self._command)

    def source(self, plan: Plan) -> str:
        from inbounds.emitters.cuda.host import print_host

        return print_host(plan, self._checked)

    def compile(self, source: str) -> bytes:
        with tempfile.TemporaryDirectory(prefix="inbounds-") as folder:
            output = Path(folder, "program")
            done = subprocess.run(
                [*self._command, "-o", output], input=source, capture_output=True, text=True
            )
            if done.returncode:
                raise BackendError(f"{self._command[0]} failed:\n{done.stderr[:_MESSAGE_LENGTH]}")
            return output.read_bytes()

    def load(self, build: Build) -> Executable:
        return _CheckedProgram(build) if self._checked else _Library(build)


class _HostExecutable(CompiledExecutable):
    @cached_property
    def _constants(self) -> dict[int, NDArray[Any]]:
        constants = {}
        for number, allocation in enumerate(self.outline.allocations):
            if allocation.kind == "constant":
                constants[number] = host_bytes(len(allocation.contents))
                constants[number].data[:] = allocation.contents
        return constants

    def memory(self, inputs: Sequence[NDArray[Any]], layout: Layout) -> list[NDArray[Any]]:
        """The bytes of every allocation."""
        given = self._constants | {
            a.allocation: data for a, data in zip(self.signature.inputs, inputs, strict=True)
        }
        return [
            given[number] if number in given else host_bytes(count)
            for number, count in enumerate(layout.bytes)
        ]


class _Library(_HostExecutable):
    def __init__(self, build: Build) -> None:
        super().__init__(build)
        with tempfile.NamedTemporaryFile(prefix="inbounds-", suffix=".so") as file:
            file.write(build.binary)
            file.flush()
            try:
                library = ctypes.CDLL(file.name)
            except OSError as error:
                raise BackendError(
                    f"cannot load compiled code; is TMPDIR mounted noexec? ({error})"
                ) from None
        self._run = library.inbounds_run
        self._lock = threading.Lock()  # the library has one block's state
        weakref.finalize(self, _ctypes.dlclose, library._handle).atexit = False

    def run_on_bytes(
        self, inputs: Sequence[NDArray[Any]], layout: Layout, sizes: Sizes
    ) -> list[NDArray[Any]]:
        memory = self.memory(inputs, layout)
        addresses = (ctypes.c_void_p * len(memory))(*[block.ctypes.data for block in memory])
        with self._lock:
            status = self._run(addresses, (ctypes.c_int64 * len(sizes))(*sizes.values()))
        if status:
            raise BackendError(f"a kernel failed: {_FAILURES[status]}; checked mode says where")
        return [memory[number] for number in self.results]


class _CheckedProgram(_HostExecutable):
    """Runs in a process of its own, so that a fault harms nothing."""

    def __init__(self, build: Build) -> None:
        super().__init__(build)
        self._source = build.source
        folder = tempfile.mkdtemp(prefix="inbounds-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._path = Path(folder, "program")
        self._path.write_bytes(build.binary)
        self._path.chmod(0o700)

    def run_on_bytes(
        self, inputs: Sequence[NDArray[Any]], layout: Layout, sizes: Sizes
    ) -> list[NDArray[Any]]:
        memory = self.memory(inputs, layout)
        request = [struct.pack(f"{len(sizes)}q", *sizes.values())]
        for allocation, block in zip(self.outline.allocations, memory, strict=True):
            kind = _CHECKED_KINDS[allocation.kind]
            request += [struct.pack("2q", block.size, kind), b"" if kind else block.tobytes()]
        try:
            done = subprocess.run([self._path], input=b"".join(request), capture_output=True)
        except OSError as error:
            raise BackendError(f"cannot start compiled code; is TMPDIR mounted noexec? ({error})") from None
        if done.returncode:
            fault = done.stderr.decode(errors="replace").strip() or signal.strsignal(abs(done.returncode))
            raise BackendError(f"checked mode: {self._with_statements(str(fault))}")
        start = 0
        for number, allocation in enumerate(self.outline.allocations):
            if allocation.kind == "result":
                memory[number].data[:] = done.stdout[start : start + memory[number].size]
                start += memory[number].size
        return [memory[number] for number in self.results]

    def _with_statements(self, fault: str) -> str:
        """Puts the text of each line that the checker or UBSan cites in place of its number."""
        lines = self._source.split("\n")
        fault = re.sub(r"<stdin>:(\d+):\d+: runtime error: (.*)", r"undefined behaviour: \2 @\1", fault)
        return re.sub(r"@(\d+)", lambda cited: f"in `{lines[int(cited[1]) - 1].strip()}`", fault)
