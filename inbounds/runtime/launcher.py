"""The native launcher, which makes a run one call from Python or XLA. See launcher.cpp."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_int64, c_uint, c_void_p
from functools import cache
from typing import NamedTuple

from inbounds.indexing.errors import BackendError, InboundsError, LimitError
from inbounds.runtime import native
from inbounds.runtime.memory import host_bytes

_FLAGS = f"-O1 {native.SHARED_LIBRARY} {native.C_ONLY} -ldl -lpthread"
_OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY


class Function(NamedTuple):
    """A kernel that is compiled for a GPU."""

    image: bytes  # a cubin, or PTX
    symbol: str
    threads: int
    shared_bytes: int  # those that the launch asks for
    starts_early: bool = False


class _Function(ctypes.Structure):
    _fields_ = (
        ("image", c_char_p),
        ("symbol", c_char_p),
        ("threads", c_uint),
        ("shared_bytes", c_uint),
        ("starts_early", c_uint),
    )


class _Program(ctypes.Structure):
    _fields_ = (
        ("launch_on_host", c_void_p),
        ("functions", ctypes.POINTER(_Function)),
        ("function_count", c_int64),
        ("constants", c_void_p),
        ("constant_bytes", c_int64),
        ("residents", c_void_p),
    )


def compiler(purpose: str) -> native.Compiler:
    return native.Compiler(purpose, *_FLAGS.split())


@cache
def binary() -> bytes:
    return compiler("running a program").compile(native.read_source("launcher.cpp"))


@cache
def library() -> ctypes.CDLL:
    loaded = native.load_library(binary())
    loaded.inbounds_run.argtypes = (c_void_p, c_char_p, c_char_p, c_int, c_void_p, c_int64)
    loaded.inbounds_run.restype = c_int64
    loaded.inbounds_explain.argtypes = (c_int64,)
    loaded.inbounds_explain.restype = c_char_p
    return loaded


class Entry:
    """A program's kernels and constants, as the launcher takes them. Any number of threads may run it."""

    def __init__(
        self, constants: bytes, functions: Sequence[Function] = (), host_library: bytes | None = None
    ) -> None:
        self._constants = host_bytes(len(constants))
        self._constants.data[:] = constants
        images = {each.image: each.image for each in functions}  # equal images get one address
        table = (_Function * len(functions))(
            *[_Function(images[image], symbol.encode(), *launch) for image, symbol, *launch in functions]
        )
        on_host = host_library and ctypes.cast(native.load_library(host_library, self).launch, c_void_p)
        program = _Program(on_host, table, len(functions), self._constants.ctypes.data, len(constants))
        self.address, self._run = ctypes.addressof(program), library().inbounds_run
        weakref.finalize(self, library().inbounds_release, ctypes.byref(program)).atexit = False

    def run(self, script: bytes, bases: bytes, gpu: int = 0, stream: int = 0) -> None:
        """`bases` are the packed addresses that `Layout` describes."""
        status = self._run(self.address, script, bases, gpu, stream, 0)
        while status < 0:  # a long loop pauses, so that Python sees Ctrl-C
            status = self._run(self.address, script, bases, gpu, stream, ~status)
        if status:
            raise _failure(status)


def _failure(status: int) -> InboundsError:
    if status == _OUT_OF_MEMORY:
        return LimitError("the GPU has no room for the program's code and constants")
    return BackendError(f"the program could not run: {library().inbounds_explain(status).decode()}")
