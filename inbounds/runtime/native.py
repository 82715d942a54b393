"""Compiles C++ for this machine, and loads it."""

from __future__ import annotations

import _ctypes
import ctypes
import os
import shutil
import subprocess
import tempfile
import weakref
from pathlib import Path

from inbounds.indexing.errors import BackendError
from inbounds.runtime import cache

SHARED_LIBRARY = "-shared -fPIC -fvisibility=hidden"
C_ONLY = "-fno-exceptions -fno-rtti -nodefaultlibs -lm -lc -lgcc"  # links several times faster
MESSAGE_LENGTH = 4000


def find_program(*candidates: str | None) -> str | None:
    return next(filter(None, (shutil.which(name) for name in candidates if name)), None)


def identity(program: str) -> str:
    """Changes when the program is replaced. Asking for its version would cost more than a cached compile."""
    status = os.stat(program)
    return f"{os.path.realpath(program)} {status.st_size} {status.st_mtime_ns}"


def ask(program: str, flag: str) -> str:
    try:
        return subprocess.run([program, flag], capture_output=True, check=True, text=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise BackendError(f"the compiler {program} does not run: {error}") from None


class Compiler:
    """The C++ compiler, with some flags."""

    def __init__(self, purpose: str, *flags: str) -> None:
        wanted = os.environ.get("CXX")
        path = find_program(wanted) if wanted else find_program("g++", "clang++")
        if path is None:
            missing = f"CXX names {wanted!r}, which was not found" if wanted else "install g++ or clang++"
            raise BackendError(f"{purpose} needs a C++ compiler: {missing}")
        self.path = path
        self._command = [path, "-x", "c++", "-", "-std=c++17", "-pipe", "-w", *flags]
        self.toolchain = (identity(path), os.uname().machine, *self._command)

    def compile(self, source: str) -> bytes:
        return cache.remembered((source, self.toolchain), lambda: self._run(source))

    def _run(self, source: str) -> bytes:
        with tempfile.TemporaryDirectory(prefix="inbounds-") as folder:
            output = Path(folder, "program")
            command = [*self._command, "-o", str(output)]
            done = subprocess.run(command, input=source, capture_output=True, text=True)
            if done.returncode:
                raise BackendError(f"{self.path} failed:\n{done.stderr[:MESSAGE_LENGTH]}")
            return output.read_bytes()


def load_library(binary: bytes, owner: object = None) -> ctypes.CDLL:
    """A copy with statics of its own, which stays loaded for as long as `owner` lives, or for ever."""
    with tempfile.NamedTemporaryFile(prefix="inbounds-", suffix=".so") as file:
        file.write(binary)
        file.flush()
        try:
            library = ctypes.CDLL(file.name)
        except OSError as error:
            raise BackendError(f"cannot load compiled code; is TMPDIR mounted noexec? ({error})") from None
    if owner is not None:
        weakref.finalize(owner, _ctypes.dlclose, library._handle).atexit = False
    return library


def read_source(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
