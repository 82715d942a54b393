"""The GPUs. pycuda finds them and moves NumPy's data. It cannot launch on another library's stream, so
modules and launches go to the same driver through ctypes."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any

from inbounds.analysis.kernel.device import Device
from inbounds.indexing.errors import BackendError
from inbounds.runtime.memory import MOST_BYTES, no_room

OLDEST_CAPABILITY = 75
_OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY
_MAX_DYNAMIC_SHARED_BYTES = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_POOL_BYTES = 256 << 20  # the most that is kept between calls on NumPy arrays


@cache
def pycuda() -> Any:
    """`pycuda.driver`, started."""
    try:
        import pycuda.driver as driver
    except ImportError as error:
        raise BackendError(
            "the cuda backend needs an NVIDIA GPU, its driver, the CUDA toolkit and pycuda:"
            f" pip install 'inbounds[cuda]' ({error})"
        ) from None
    try:
        driver.init()
        driver.Device(0)
    except driver.Error as error:
        raise BackendError(f"the cuda backend needs an NVIDIA GPU and its driver ({error})") from None
    return driver


@cache
def api() -> ctypes.CDLL:
    """The driver API. No argument types are declared, so pass C ints or ctypes objects."""
    return ctypes.CDLL("libcuda.so.1")


def check(status: int) -> None:
    if status:
        name, text = ctypes.c_char_p(), ctypes.c_char_p()
        api().cuGetErrorName(status, ctypes.byref(name))
        api().cuGetErrorString(status, ctypes.byref(text))
        cause = b"%s: %s" % (name.value or b"an unknown error", text.value or b"code %d" % status)
        raise BackendError(f"the CUDA driver failed with {cause.decode()}")


def current_gpu() -> Gpu:
    """The one that this thread last worked on through any library, or else the first."""
    pycuda()
    context, ordinal = ctypes.c_void_p(), ctypes.c_int(0)
    check(api().cuCtxGetCurrent(ctypes.byref(context)))
    if context:
        check(api().cuCtxGetDevice(ctypes.byref(ordinal)))
    return gpu(ordinal.value)


class Gpu:
    """One device, and the primary context that all frameworks share on it. That starts on first use."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._handle = ordinal, pycuda().Device(ordinal)
        self.name = f"GPU {ordinal} ({self._handle.name()})"
        major, minor = self._handle.compute_capability()
        wanted = ("MULTIPROCESSOR_COUNT", "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN", "L2_CACHE_SIZE")
        facts = (self._handle.get_attribute(getattr(pycuda().device_attribute, name)) for name in wanted)
        self.device = Device(10 * major + minor, *facts)
        if self.device.capability < OLDEST_CAPABILITY:
            raise BackendError(
                f"the cuda backend needs sm_{OLDEST_CAPABILITY} or later; {self.name} is {self.device.arch}"
            )

    @cached_property
    def _context(self) -> Any:
        return self._handle.retain_primary_context()

    @cached_property
    def _pool(self) -> Any:
        return pycuda().DeviceMemoryPool()

    @cached_property
    def context(self) -> ctypes.c_void_p:
        with self.active():
            return ctypes.c_void_p(self._context.handle)

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes the context current, for pycuda too. One left current aborts at the thread's exit."""
        try:
            self._context.push()
            try:
                yield
            finally:
                pycuda().Context.pop()
        except pycuda().Error as error:
            raise BackendError(f"{self.name} failed: {error}") from None

    @contextmanager
    def borrowed(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        """The addresses of pooled blocks, for use on the default stream while the context is active."""
        blocks = []
        try:
            for count in lengths:
                try:
                    blocks.append(self._pool.allocate(min(max(count, 1), MOST_BYTES)))
                except pycuda().MemoryError:
                    raise no_room(count, self.name) from None
            yield [int(block) for block in blocks]
        finally:
            for block in blocks:
                block.free()
            if self._pool.managed_bytes > _POOL_BYTES:
                self._pool.free_held()


@cache
def gpu(ordinal: int) -> Gpu:
    return Gpu(ordinal)


class Loaded:
    """Cubins and constants on one GPU, for as long as this object lives. Its methods need the context."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._releases: list[Callable[[], object]] = []
        weakref.finalize(self, _release, gpu.context, self._releases).atexit = False

    def module(self, cubin: bytes) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        check(api().cuModuleLoadData(ctypes.byref(handle), cubin))
        self._releases.append(partial(api().cuModuleUnload, handle))
        return handle

    def upload(self, data: bytes) -> int:
        address, count = ctypes.c_uint64(), ctypes.c_size_t(len(data))
        if data:
            status = api().cuMemAlloc_v2(ctypes.byref(address), count)
            if status == _OUT_OF_MEMORY:
                raise no_room(len(data), self._gpu.name)
            check(status)
            self._releases.append(partial(api().cuMemFree_v2, address))
            check(api().cuMemcpyHtoD_v2(address, data, count))
            wait()  # the copy returns early, and other streams do not wait for it
        return address.value


def function(module: ctypes.c_void_p, symbol: str, dynamic_shared_bytes: int) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    check(api().cuModuleGetFunction(ctypes.byref(handle), module, symbol.encode()))
    if dynamic_shared_bytes:
        check(api().cuFuncSetAttribute(handle, _MAX_DYNAMIC_SHARED_BYTES, dynamic_shared_bytes))
    return handle


def wait() -> None:
    """For the default stream of the active context."""
    check(api().cuStreamSynchronize(None))


def _release(context: ctypes.c_void_p, releases: Sequence[Callable[[], object]]) -> None:
    """Runs on any thread, which pycuda's own objects do not allow. Kernels may still be in flight."""
    if api().cuCtxPushCurrent_v2(context) == 0:
        api().cuCtxSynchronize()
        for release in releases:
            release()
        api().cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))
