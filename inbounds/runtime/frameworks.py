"""One small adapter for each kind of array. A framework is never imported here before its caller did."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel.ir import WIDEST_ACCESS
from inbounds.indexing.errors import ArgumentError
from inbounds.runtime.backend import CompiledExecutable, Executable, Run
from inbounds.runtime.memory import no_room, packed
from inbounds.runtime.signature import Shape, Sizes

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Framework:
    """NumPy, and what every adapter offers. A `device` is whatever the framework's arrays call theirs."""

    def __init__(self, module: Any = None) -> None:
        self.module = module

    def dtype_name(self, array: Any) -> str:
        """NumPy's name for the array's type."""
        return str(array.dtype.name)

    def device(self, array: Any) -> Any:
        return array.device

    def gpu(self, device: Any) -> int | None:
        """The device's CUDA ordinal, if it has one."""
        return None

    def to_numpy(self, array: Any) -> NDArray[Any]:
        import numpy as np

        values = np.asarray(array)
        return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder())

    def from_numpy(self, values: NDArray[Any], device: Any) -> Any:
        return values

    def direct(self, executable: Executable, device: Any, sizes: Sizes) -> Run | None:
        """A way to run on arrays where they lie, if that is better than through NumPy."""
        return None


class GpuFramework(Framework):
    """A framework that lets us launch on its stream and allocate from its pool."""

    def direct(self, executable: Executable, device: Any, sizes: Sizes) -> Run | None:
        ordinal = self.gpu(device)
        if ordinal is None or not isinstance(executable, CompiledExecutable) or executable.platform != "cuda":
            return None
        compiled = executable.on(ordinal)
        layout, run = compiled.layout(sizes), compiled.entry.run
        # The frameworks round every allocation up to 256 bytes or more, which pads it to a word.
        results = zip(layout.result_shapes, compiled.results, strict=True)
        allocators = [self.allocator(shape, array.type, device) for shape, array in results]
        if layout.scratch_bytes:
            allocators.append(self.allocator((layout.scratch_bytes,), ElementType.U8, device))
        last_bases = [0] * (not layout.scratch_bytes)
        address, stream = self.address, self.stream(device)

        def call(inputs: Sequence[Any]) -> list[Any]:
            held: list[Any] = []
            try:
                made = [allocate() for allocate in allocators]
                bases = [address(array, held) for array in (*inputs, *made)] + last_bases
            except Exception as error:
                if self.is_out_of_memory(error):
                    raise no_room(
                        sum(layout.result_bytes) + layout.scratch_bytes, f"GPU {ordinal}"
                    ) from error
                raise
            # The framework reuses freed memory in the order of this stream, so scratch can go on return.
            run(layout.script, packed(bases), ordinal, stream())
            return compiled.in_order(made)

        return call

    def stream(self, device: Any) -> Callable[[], int]:
        """Gives the handle of the calling thread's current stream."""
        raise NotImplementedError

    def address(self, array: Any, held: list[Any]) -> int:
        """Where the array, or a copy, lies row-major and aligned. What must outlive the launches is held."""
        raise NotImplementedError

    def allocator(self, shape: Shape, element: ElementType, device: Any) -> Callable[[], Any]:
        """Gives an array with no values, which is safe to write on the current stream."""
        raise NotImplementedError

    def is_out_of_memory(self, error: Exception) -> bool:
        raise NotImplementedError


class Torch(GpuFramework):
    def dtype_name(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def device(self, array: Any) -> Any:
        if array.layout is not self.module.strided or array.is_meta:
            raise ArgumentError(
                f"a tensor must be dense and hold data, not be {array.layout} on {array.device}"
            )
        return array.device

    def gpu(self, device: Any) -> int | None:
        return device.index if device.type == "cuda" else None

    def to_numpy(self, array: Any) -> NDArray[Any]:
        dense = array.detach().resolve_conj().resolve_neg()
        if array.dtype.is_complex:
            return super().to_numpy(dense.cpu().numpy())
        # NumPy knows bf16 and the like only through ml_dtypes, which PyTorch does not use.
        bits = dense.view(getattr(self.module, f"int{8 * array.dtype.itemsize}")).cpu().numpy()
        return super().to_numpy(bits).view(element_type(self.dtype_name(array)).dtype)

    def from_numpy(self, values: NDArray[Any], device: Any) -> Any:
        dense = values if values.flags.c_contiguous and values.flags.writeable else values.copy()
        carrier = dense if dense.dtype.kind == "c" else dense.view(f"i{dense.itemsize}")
        return self.module.from_numpy(carrier).to(device).view(getattr(self.module, values.dtype.name))

    def stream(self, device: Any) -> Callable[[], int]:
        # What Inductor and Triton call: `torch.cuda.current_stream` takes microseconds.
        return partial(self.module._C._cuda_getCurrentRawStream, device.index)

    def address(self, array: Any, held: list[Any]) -> int:
        start: int = array.data_ptr()
        if start % WIDEST_ACCESS or not array.is_contiguous() or array.is_conj() or array.is_neg():
            held.append(self.module.empty(array.shape, dtype=array.dtype, device=array.device))
            start = held[-1].copy_(array.detach()).data_ptr()
        return start

    def allocator(self, shape: Shape, element: ElementType, device: Any) -> Callable[[], Any]:
        return partial(
            self.module.empty, shape, dtype=getattr(self.module, dtype_name(element)), device=device
        )

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, self.module.OutOfMemoryError)


class Jax(Framework):
    """Its stream is hidden from Python, so a program runs as a call from XLA. A tracer's device is None."""

    def device(self, array: Any) -> Any:
        if isinstance(array, self.module.core.Tracer):
            return None
        if len(array.devices()) > 1:
            raise ArgumentError(
                f"a program runs on one device, but an array lies on {len(array.devices())}; use shard_map"
            )
        return next(iter(array.devices()))

    def gpu(self, device: Any) -> int | None:
        is_cuda = device and device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
        return int(device.local_hardware_id) if is_cuda else None

    def from_numpy(self, values: NDArray[Any], device: Any) -> Any:
        with self.module.enable_x64(True):  # or 64-bit results would be cut to 32
            return self.module.device_put(values, device)

    def direct(self, executable: Executable, device: Any, sizes: Sizes) -> Run | None:
        from inbounds.runtime import xla

        if device is None:
            return xla.traceable(executable, sizes)
        ordinal = self.gpu(device)
        return None if ordinal is None else xla.jitted(executable, sizes, ordinal)


class CuPy(GpuFramework):
    def gpu(self, device: Any) -> int | None:
        return int(device.id)

    def to_numpy(self, array: Any) -> NDArray[Any]:
        return super().to_numpy(array.get())

    def from_numpy(self, values: NDArray[Any], device: Any) -> Any:
        with self.module.cuda.Device(device.id):
            return self.module.asarray(values)

    def stream(self, device: Any) -> Callable[[], int]:
        return lambda: int(self.module.cuda.get_current_stream(device.id).ptr)

    def address(self, array: Any, held: list[Any]) -> int:
        if array.data.ptr % WIDEST_ACCESS or not array.flags.c_contiguous:
            with self.module.cuda.Device(array.device.id):
                array = array.copy(order="C")
            held.append(array)
        return int(array.data.ptr)

    def allocator(self, shape: Shape, element: ElementType, device: Any) -> Callable[[], Any]:
        def allocate() -> Any:
            with self.module.cuda.Device(device.id):
                return self.module.empty(shape, element.dtype)

        return allocate

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, MemoryError)


NUMPY = Framework()
_ADAPTERS = (("torch", "Tensor", Torch), ("jax", "Array", Jax), ("cupy", "ndarray", CuPy))


def framework_of(array: object) -> Framework:
    """NumPy's adapter serves for anything that no other knows."""
    for name, array_class, adapter in _ADAPTERS:
        if isinstance(array, getattr(sys.modules.get(name), array_class, ())):
            return _adapter(adapter, sys.modules[name])
    return NUMPY


def dtype_name(element: ElementType) -> str:
    return element._dtype_name.partition(".")[2]


def element_type(name: str) -> ElementType:
    for element in ElementType:
        if element.runnable and dtype_name(element) == name:
            return element
    raise ArgumentError(f"arrays of {name} are not supported")


@cache
def _adapter(adapter: Callable[[Any], Framework], module: Any) -> Framework:
    return adapter(module)
