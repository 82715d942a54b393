"""The CUDA driver, through NVIDIA's bindings or through pycuda: what GPUs there are, and their memory.

Modules and launches are the native launcher's, since XLA calls it where no Python runs.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol

from inbounds.indexing.errors import BackendError

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NO_GPU = "the cuda backend needs an NVIDIA GPU and its driver"


class Driver(Protocol):
    """The methods after `active` are called inside it, and use the default stream."""

    release: tuple[int, int]  # the newest CUDA that the driver runs

    def current_ordinal(self) -> int:
        """The GPU that this thread last worked on through any library, or else the first."""

    def name(self, ordinal: int) -> str: ...

    def attribute(self, ordinal: int, name: str) -> int:
        """By CUDA's name for it, less `CU_DEVICE_ATTRIBUTE_`."""

    def active(self, ordinal: int) -> AbstractContextManager[None]:
        """Makes the GPU's primary context current, which all frameworks share."""

    def allocate(self, count: int) -> Any:
        """A block whose `int` is its address, or None if there is no room."""

    def free(self, block: Any) -> None: ...

    def upload(self, address: int, data: NDArray[Any]) -> None: ...

    def download(self, data: NDArray[Any], address: int) -> None: ...

    def wait(self) -> None: ...


def require_installed() -> None:
    """Quick, so that a machine without a GPU imports no bindings."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise BackendError(f"{_NO_GPU} ({error})") from None


def _release(version: int) -> tuple[int, int]:
    return version // 1000, version % 1000 // 10


class Bindings:
    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError as error:
            raise BackendError(f"NVRTC needs pip install 'inbounds[cuda]' ({error})") from None
        self._api = driver
        self._context = cache(lambda ordinal: self._call("cuDevicePrimaryCtxRetain", self._device(ordinal)))
        try:
            self._call("cuInit", 0)
            self._device(0)
            self.release = _release(self._call("cuDriverGetVersion"))
        except (BackendError, RuntimeError) as error:
            raise BackendError(f"{_NO_GPU} ({error})") from None

    def current_ordinal(self) -> int:
        # Asking for the device without a context fails, which compute-sanitizer would count as an error.
        status, context = self._api.cuCtxGetCurrent()
        if status or not int(context):
            return 0
        status, device = self._api.cuCtxGetDevice()
        return 0 if status else int(device)

    def name(self, ordinal: int) -> str:
        name: bytes = self._call("cuDeviceGetName", 256, self._device(ordinal))
        return name.partition(b"\0")[0].decode()

    def attribute(self, ordinal: int, name: str) -> int:
        attribute = getattr(self._api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._call("cuDeviceGetAttribute", attribute, self._device(ordinal)))

    @contextmanager
    def active(self, ordinal: int) -> Iterator[None]:
        self._call("cuCtxPushCurrent", self._context(ordinal))
        try:
            yield
        finally:
            self._api.cuCtxPopCurrent()

    def allocate(self, count: int) -> Any:
        status, block = self._api.cuMemAlloc(count)
        if status != self._api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            self._check(status)
        return None if status else block

    def free(self, block: Any) -> None:
        self._call("cuMemFree", block)

    def upload(self, address: int, data: NDArray[Any]) -> None:
        self._call("cuMemcpyHtoD", address, data.ctypes.data, data.nbytes)

    def download(self, data: NDArray[Any], address: int) -> None:
        self._call("cuMemcpyDtoH", data.ctypes.data, address, data.nbytes)

    def wait(self) -> None:
        self._call("cuStreamSynchronize", 0)

    def _device(self, ordinal: int) -> Any:
        return self._call("cuDeviceGet", ordinal)

    def _call(self, function: str, *arguments: object) -> Any:
        status, *results = getattr(self._api, function)(*arguments)
        self._check(status)
        return results[0] if results else None

    def _check(self, status: Any) -> None:
        if status:
            raise BackendError(f"the CUDA driver failed with {status.name}")


class PyCuda:
    def __init__(self) -> None:
        try:
            import pycuda.driver as driver
        except ImportError as error:
            raise BackendError(f"nvcc is run by pycuda: pip install 'inbounds[pycuda]' ({error})") from None
        self._api = driver
        self._context = cache(lambda ordinal: driver.Device(ordinal).retain_primary_context())
        try:
            driver.init()
            driver.Device(0)
            self.release = _release(driver.get_driver_version())
        except driver.Error as error:
            raise BackendError(f"{_NO_GPU} ({error})") from None

    def current_ordinal(self) -> int:
        try:
            current = self._api.Context.get_device()
        except self._api.Error:
            return 0
        return next(k for k in range(self._api.Device.count()) if self._api.Device(k) == current)

    def name(self, ordinal: int) -> str:
        return str(self._api.Device(ordinal).name())

    def attribute(self, ordinal: int, name: str) -> int:
        return int(self._api.Device(ordinal).get_attribute(getattr(self._api.device_attribute, name)))

    @contextmanager
    def active(self, ordinal: int) -> Iterator[None]:
        try:
            self._context(ordinal).push()
            try:
                yield
            finally:
                self._api.Context.pop()  # one left current aborts the process at the thread's exit
        except self._api.Error as error:
            raise BackendError(f"the CUDA driver failed: {error}") from None

    def allocate(self, count: int) -> Any:
        try:
            return self._api.mem_alloc(count)
        except self._api.MemoryError:
            return None

    def free(self, block: Any) -> None:
        block.free()

    def upload(self, address: int, data: NDArray[Any]) -> None:
        self._api.memcpy_htod(address, data)

    def download(self, data: NDArray[Any], address: int) -> None:
        self._api.memcpy_dtoh(data, address)

    def wait(self) -> None:
        self._api.Context.synchronize()
