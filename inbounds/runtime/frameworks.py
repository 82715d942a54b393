"""One small adapter for each kind of array. A framework is never imported here before its caller did."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel.ir import WIDEST_ACCESS
from inbounds.indexing.errors import ArgumentError
from inbounds.runtime.backend import CompiledExecutable, Executable, Run, RunAt
from inbounds.runtime.memory import no_room
from inbounds.runtime.signature import Shape, Sizes

if TYPE_CHECKING:
    from numpy.typing import NDArray

Blank = tuple[Shape, Shape, Any]  # an array to allocate: its shape, its strides in elements, and its dtype


class Framework:
    """NumPy, and what every adapter offers. A `device` is the framework's own, and can be hashed."""

    is_mutable = True
    address: Callable[[Any], int] = staticmethod(attrgetter("ctypes.data"))  # of the first element

    def __init__(self, module: Any = None) -> None:
        self.module = module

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

    def assign(self, array: Any, values: Any) -> Any:
        """A donated array, once it holds its result. The values may lie in its memory already."""
        if self.address(values) != self.address(array):
            array[...] = values
        return array

    def is_row_major(self, array: Any) -> bool:
        return bool(array.flags.c_contiguous)

    def strides(self, array: Any) -> Sequence[int]:
        """In bytes."""
        return tuple(array.strides)

    def direct(self, executable: Executable, device: Any) -> RunAt | None:
        """A way to run on arrays where they lie, if that is better than through NumPy."""
        return None


class Allocating(Framework):
    """A framework that lets us launch on its stream and allocate from its pool."""

    def direct(self, executable: Executable, device: Any) -> RunAt | None:
        if not isinstance(executable, CompiledExecutable) or executable.platform != self.platform(device):
            return None
        gpu = self.gpu(device) or 0
        compiled = executable.on(gpu)
        placed, order = sorted(compiled.in_place.items()), compiled.order
        fresh = [
            (k, self.dtype(each.type))
            for k, each in enumerate(compiled.results)
            if k not in compiled.in_place
        ]
        byte, count = self.dtype(ElementType.U8), len(compiled.signature.inputs) + len(compiled.results)
        pack = struct.Struct(f"{count}q" + ("q" if compiled.has_scratch else "8x")).pack
        dense, address, allocate = self.dense, self.address, self.allocator(device)
        stream, run = self.stream(device), compiled.entry.run

        def run_at(sizes: Sizes) -> Run:
            layout = compiled.layout(sizes)
            # The frameworks round every allocation up to 16 bytes or more, which pads it to a word.
            wanted = [
                (shape := layout.result_shapes[k], _row_major_strides(shape), dtype) for k, dtype in fresh
            ]
            if compiled.has_scratch:
                wanted.append(((layout.scratch_bytes,), (1,), byte))
            return partial(call, layout.script, wanted, sum(layout.result_bytes) + layout.scratch_bytes)

        def call(script: bytes, wanted: Sequence[Blank], needed: int, inputs: Sequence[Any]) -> list[Any]:
            try:
                given, made = [*map(dense, inputs)], [*map(allocate, wanted)]
            except Exception as error:
                if self.is_out_of_memory(error):
                    raise no_room(
                        needed, "the host" if compiled.platform == "cpu" else f"GPU {gpu}"
                    ) from error
                raise
            for result, number in placed:
                made.insert(result, given[number])
            # The framework reuses freed memory in the order of this stream, so scratch can go on return.
            run(script, pack(*map(address, given + made)), gpu, stream())
            for result, number in placed:
                made[result] = self.assign(inputs[number], made[result])
            return [made[result] for result in order]

        return run_at

    def platform(self, device: Any) -> str:
        """As `CompiledExecutable.platform` calls it."""
        return "cuda"

    def stream(self, device: Any) -> Callable[[], int]:
        """Gives the handle of the calling thread's current stream."""
        raise NotImplementedError

    def dense(self, array: Any) -> Any:
        """The array if it lies row-major and aligned, or else a copy that does."""
        raise NotImplementedError

    def dtype(self, element: ElementType) -> Any:
        return element.dtype

    def allocator(self, device: Any) -> Callable[[Blank], Any]:
        """Gives an array with no values, which is safe to write on the current stream."""
        raise NotImplementedError

    def is_out_of_memory(self, error: Exception) -> bool:
        raise NotImplementedError


class Torch(Allocating):
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.address = module.Tensor.data_ptr

    def is_row_major(self, array: Any) -> Any:
        return array.is_contiguous()

    def device(self, array: Any) -> Any:
        if array.layout is not self.module.strided or array.is_meta:
            raise ArgumentError(
                f"a tensor must be dense and hold data, not be {array.layout} on {array.device}"
            )
        return array.device

    def gpu(self, device: Any) -> int | None:
        return device.index if device.type == "cuda" else None

    def platform(self, device: Any) -> str:
        return str(device.type)

    def to_numpy(self, array: Any) -> NDArray[Any]:
        dense = self.dense(array).detach()
        if array.dtype.is_complex:
            return super().to_numpy(dense.cpu().numpy())
        # NumPy knows bf16 and the like only through ml_dtypes, which PyTorch does not use.
        bits = dense.view(getattr(self.module, f"int{8 * array.dtype.itemsize}")).cpu().numpy()
        return super().to_numpy(bits).view(element_type(numpy_name(array.dtype)).dtype)

    def from_numpy(self, values: NDArray[Any], device: Any) -> Any:
        dense = values if values.flags.c_contiguous and values.flags.writeable else values.copy()
        carrier = dense if dense.dtype.kind == "c" else dense.view(f"i{dense.itemsize}")
        return self.module.from_numpy(carrier).to(device).view(getattr(self.module, values.dtype.name))

    def assign(self, array: Any, values: Any) -> Any:
        if values.data_ptr() != array.data_ptr() and array.numel():
            array.detach().copy_(values)
        elif not array.is_inference():  # so that autograd notices if it saved the old values
            self.module.autograd.graph.increment_version(array)
        return array

    def strides(self, array: Any) -> Sequence[int]:
        return [stride * array.itemsize for stride in array.stride()]

    def stream(self, device: Any) -> Callable[[], int]:
        if device.type != "cuda":
            return lambda: 0
        # What Inductor and Triton call: `torch.cuda.current_stream` takes microseconds.
        return partial(self.module._C._cuda_getCurrentRawStream, device.index)

    def dense(self, array: Any) -> Any:
        start = array.data_ptr()  # null for the zeros that autograd makes without memory
        if (
            not start
            or start % WIDEST_ACCESS
            or not array.is_contiguous()
            or array.is_conj()
            or array.is_neg()
        ):
            return self.module.empty(array.shape, dtype=array.dtype, device=array.device).copy_(
                array.detach()
            )
        return array

    def dtype(self, element: ElementType) -> Any:
        return getattr(self.module, dtype_name(element))

    def allocator(self, device: Any) -> Callable[[Blank], Any]:
        def anywhere(blank: Blank) -> Any:
            return self.module.empty(blank[0], dtype=blank[2], device=device)

        if device.type != "cuda":
            return anywhere
        # Inductor's way is much quicker, but only for the current device.
        quick, current = self.module._C._dynamo.guards._empty_strided_cuda, self.module._C._cuda_getDevice
        index = device.index
        return lambda blank: quick(*blank) if current() == index else anywhere(blank)

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, self.module.OutOfMemoryError) or "DefaultCPUAllocator" in str(error)


class Jax(Framework):
    """Its stream is hidden from Python, so a program runs as a call from XLA. A tracer's device is None."""

    is_mutable = False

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

    def direct(self, executable: Executable, device: Any) -> RunAt | None:
        from inbounds.runtime import xla

        if device is None:
            return partial(xla.traceable, executable)
        ordinal = self.gpu(device)
        if ordinal is None and not executable.donations:
            return None
        return partial(xla.jitted, executable, ordinal=ordinal)

    def assign(self, array: Any, values: Any) -> Any:
        return values


class CuPy(Allocating):
    address = staticmethod(attrgetter("data.ptr"))

    def device(self, array: Any) -> Any:
        """Its ordinal, since CuPy's own object has no hash."""
        return array.device.id

    def gpu(self, device: Any) -> int | None:
        return int(device)

    def to_numpy(self, array: Any) -> NDArray[Any]:
        return super().to_numpy(array.get())

    def from_numpy(self, values: NDArray[Any], device: Any) -> Any:
        with self.module.cuda.Device(device):
            return self.module.asarray(values)

    def stream(self, device: Any) -> Callable[[], int]:
        return lambda: int(self.module.cuda.get_current_stream(device).ptr)

    def dense(self, array: Any) -> Any:
        if array.data.ptr % WIDEST_ACCESS or not array.flags.c_contiguous:
            with self.module.cuda.Device(array.device.id):
                return array.copy(order="C")
        return array

    def allocator(self, device: Any) -> Callable[[Blank], Any]:
        def allocate(blank: Blank) -> Any:
            shape, _, dtype = blank
            with self.module.cuda.Device(device):
                return self.module.empty(shape, dtype)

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


@cache
def numpy_name(dtype: Any) -> str:
    """NumPy's name for any framework's dtype."""
    return str(dtype.name) if hasattr(dtype, "name") else str(dtype).removeprefix("torch.")


def element_type(name: str) -> ElementType:
    for element in ElementType:
        if element.runnable and dtype_name(element) == name:
            return element
    raise ArgumentError(f"arrays of {name} are not supported")


def _row_major_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= extent or 1
    return tuple(strides[::-1])


@cache
def _adapter(adapter: Callable[[Any], Framework], module: Any) -> Framework:
    return adapter(module)
