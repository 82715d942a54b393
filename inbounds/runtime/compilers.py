"""The two compilers of CUDA C: NVRTC through NVIDIA's bindings, and nvcc through pycuda."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

from inbounds.indexing.errors import BackendError
from inbounds.runtime import cache, native

LEAST_RELEASE = (12, 1)  # 12.0 has neither `red` on vectors nor fp8's `cvt` on sm_89
FLAGS = ("-std=c++17", "-fmad=false")
NVCC_FLAGS = (*FLAGS, "-Werror=all-warnings")
_NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
# By the release that brought each. `-minimal` saves time on declarations that we do not use, and NVRTC's
# own cache would only repeat ours.
_NEWER_NVRTC_FLAGS = {"-minimal": (12, 4), "-no-cache": (12, 9)}


class CudaCompiler:
    """Making one raises a `BackendError` that says what to install, if it is missing."""

    name: str
    kernels_per_batch: int  # as many as cost what starting the compiler does

    def __init__(self, release: tuple[int, int], capabilities: Sequence[int], *identity: str) -> None:
        self.release, self._capabilities = release, capabilities
        self.toolchain = (str(self), *identity)
        if release < LEAST_RELEASE:
            raise BackendError(
                "the cuda backend needs CUDA {}.{} or later, but found {}".format(*LEAST_RELEASE, self)
            )

    def __str__(self) -> str:
        return f"{self.name} {self.release[0]}.{self.release[1]}"

    def compile(self, source: str, capability: int) -> bytes:
        """A cubin. For a GPU that the compiler does not know, PTX, which the driver compiles further."""
        known = max((each for each in self._capabilities if each <= capability), default=None)
        if known is None:
            raise BackendError(f"{self} no longer compiles for sm_{capability}")
        arch = f"sm_{known}" if known == capability else f"compute_{known}"
        return cache.remembered((source, arch, self.toolchain), lambda: self._compile(source, arch))

    def warm_up(self, capability: int) -> None:
        """Pays what only a first compile in the process costs."""

    def _compile(self, source: str, arch: str) -> bytes:
        raise NotImplementedError


class Nvrtc(CudaCompiler):
    name = "NVRTC"
    kernels_per_batch = 1

    def __init__(self) -> None:
        try:
            from cuda.bindings import nvrtc

            _, major, minor = nvrtc.nvrtcVersion()
        except (ImportError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise BackendError(f"NVRTC needs pip install 'inbounds[cuda]' ({cause})") from None
        self._api, self._is_warm = nvrtc, False
        self._flags = [
            *FLAGS,
            *(flag for flag, since in _NEWER_NVRTC_FLAGS.items() if (major, minor) >= since),
        ]
        super().__init__((major, minor), nvrtc.nvrtcGetSupportedArchs()[1], *self._flags)

    def warm_up(self, capability: int) -> None:
        if not self._is_warm and capability in self._capabilities:
            self._is_warm = True
            self._compile("", f"sm_{capability}")

    def _compile(self, source: str, arch: str) -> bytes:
        options = [each.encode() for each in (*self._flags, f"-arch={arch}")]
        _, program = self._api.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
        try:
            (status,) = self._api.nvrtcCompileProgram(program, len(options), options)
            if status:
                log = self._output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
                raise BackendError(f"{self} failed with {status.name}:\n{log[: native.MESSAGE_LENGTH]}")
            return self._output(program, "CUBIN" if arch.startswith("sm_") else "PTX")
        finally:
            self._api.nvrtcDestroyProgram(program)

    def _output(self, program: Any, kind: str) -> bytes:
        output = bytearray(getattr(self._api, f"nvrtcGet{kind}Size")(program)[1])
        getattr(self._api, f"nvrtcGet{kind}")(program, output)
        return bytes(output)


class Nvcc(CudaCompiler):
    name = "nvcc"
    kernels_per_batch = 4

    def __init__(self) -> None:
        path = find_nvcc()
        if path is None:
            raise BackendError("nvcc is missing: install the CUDA toolkit, and set PATH or CUDA_HOME")
        self._path, identity = path, native.identity(path)
        facts = cache.remembered((identity,), self._ask).decode()
        ((major, minor),) = re.findall(r"release (\d+)\.(\d+)", facts)
        capabilities = [int(each) for each in re.findall(r"\bsm_(\d+)\b", facts)]
        environment = (os.environ.get(name, "") for name in _NVCC_VARIABLES)
        super().__init__((int(major), int(minor)), capabilities, identity, *NVCC_FLAGS, *environment)

    def _ask(self) -> bytes:
        return "".join(native.ask(self._path, flag) for flag in ("--version", "--list-gpu-code")).encode()

    def _compile(self, source: str, arch: str) -> bytes:
        from pycuda.compiler import compile as nvcc
        from pycuda.driver import CompileError

        settings = {"arch": arch, "target": "cubin" if arch.startswith("sm_") else "ptx"}
        try:
            # pycuda's own cache is not atomic, and runs the preprocessor on every hit.
            return bytes(
                nvcc(source, self._path, list(NVCC_FLAGS), no_extern_c=True, cache_dir=False, **settings)
            )
        except CompileError as error:
            raise BackendError(str(error)[: native.MESSAGE_LENGTH]) from None


def find_nvcc() -> str | None:
    homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    return native.find_program("nvcc", *(f"{home}/bin/nvcc" for home in homes if home))
