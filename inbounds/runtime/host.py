"""The host backend: the same kernels, compiled by a C++ compiler and run on one CPU core."""

from __future__ import annotations

import re
import shutil
import signal
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inbounds.analysis.kernel.device import H100
from inbounds.analysis.kernel.plan import Plan
from inbounds.indexing.errors import BackendError
from inbounds.runtime import native
from inbounds.runtime.backend import Build, CompiledExecutable, Rebuild, Sample
from inbounds.runtime.launcher import Entry
from inbounds.runtime.memory import Layout, constants_of, host_bytes, packed

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FLAGS = "-ffp-contract=off -fno-strict-aliasing -fno-math-errno"
_LIBRARY_FLAGS = f"-O1 {native.SHARED_LIBRARY} {native.C_ONLY}"
_CHECKED_FLAGS = "-O0 -fno-exceptions -fsanitize=undefined,float-cast-overflow -fno-sanitize-recover=all"
# `Kind` in checked.h
_CHECKED_KINDS = {"parameter": 0, "constant": 0, "result": 1, "scratch": 2, "donated": 3}


class HostBackend:
    name = "host"
    device = H100
    has_triton = False

    def __init__(self, checked: bool = False, *, optimized: bool = False) -> None:
        """`optimized` code takes about twice as long to compile."""
        self._checked = checked
        flags = f"{_FLAGS} {_CHECKED_FLAGS if checked else _LIBRARY_FLAGS} {'-O3' * optimized}"
        self._compiler = native.Compiler("the host backend", *flags.split())
        self.toolchain = self._compiler.toolchain

    def describe(self) -> str:
        return native.ask(self._compiler.path, "--version").partition("\n")[0]

    def warm_up(self) -> None:
        pass

    def start(self, plan: Plan, pool: Executor, sample: Sample | None) -> Callable[[], Build]:
        from inbounds.emitters.cuda.host import print_host

        source = print_host(plan, self._checked)
        binary = pool.submit(self._compiler.compile, source)
        return lambda: Build.of(plan, (binary.result(), source) if self._checked else binary.result())

    def load(self, build: Build, rebuild: Rebuild | None) -> CompiledExecutable:
        return _CheckedProgram(build) if self._checked else _Library(build)


class _Library(CompiledExecutable):
    platform = "cpu"

    def __init__(self, build: Build) -> None:
        super().__init__(build)
        self.entry = Entry(constants_of(self.outline), host_library=build.code)

    def run_on_bytes(self, inputs: Sequence[NDArray[Any]], layout: Layout) -> list[NDArray[Any]]:
        lengths, arena = enumerate(layout.result_bytes), host_bytes(layout.scratch_bytes)
        results = [inputs[self.in_place[k]] if k in self.in_place else host_bytes(n) for k, n in lengths]
        self.entry.run(layout.script, packed([block.ctypes.data for block in (*inputs, *results, arena)]))
        return results


class _CheckedProgram(CompiledExecutable):
    """Runs in a process of its own, so that a fault harms nothing."""

    def __init__(self, build: Build) -> None:
        super().__init__(build)
        binary, self._source = build.code
        folder = tempfile.mkdtemp(prefix="inbounds-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._path = Path(folder, "program")
        self._path.write_bytes(binary)
        self._path.chmod(0o700)

    def run_on_bytes(self, inputs: Sequence[NDArray[Any]], layout: Layout) -> list[NDArray[Any]]:
        given = {array.allocation: data for array, data in zip(self.signature.inputs, inputs, strict=True)}
        results = dict(
            zip((a.allocation for a in self.results), map(host_bytes, layout.result_bytes), strict=True)
        )
        request = [packed(layout.sizes)]
        sizes = {size.variable.name: n for size, n in zip(self.outline.sizes, layout.sizes, strict=True)}
        for number, allocation in enumerate(self.outline.allocations):
            request.append(packed([allocation.bytes.evaluate(sizes), _CHECKED_KINDS[allocation.kind]]))
            request.append(given[number].tobytes() if number in given else allocation.contents)
        try:
            done = subprocess.run([self._path], input=b"".join(request), capture_output=True)
        except OSError as error:
            raise BackendError(f"cannot start compiled code; is TMPDIR mounted noexec? ({error})") from None
        if done.returncode:
            fault = done.stderr.decode(errors="replace").strip() or signal.strsignal(abs(done.returncode))
            raise BackendError(f"checked mode: {self._with_statements(str(fault))}")
        start = 0
        for _, block in sorted(results.items()):
            block.data[:] = done.stdout[start : start + block.size]
            start += block.size
        return list(results.values())

    def _with_statements(self, fault: str) -> str:
        """Puts the text of each line that the checker or UBSan cites in place of its number."""
        lines = self._source.split("\n")
        fault = re.sub(r"<stdin>:(\d+):\d+: runtime error: (.*)", r"undefined behaviour: \2 @\1", fault)
        return re.sub(r"@(\d+)", lambda cited: f"in `{lines[int(cited[1]) - 1].strip()}`", fault)
