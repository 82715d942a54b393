"""`fake_gpu`: torch and Triton report an H100 to the user's code, and no device is touched.

Tensors stay on the CPU, because autograd aborts on a fake CUDA tensor in a CPU build. So torch's own code is
told the truth, and only its callers are told of a GPU.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import torch.utils._triton
import triton
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode
from triton.backends.compiler import GPUTarget
from triton.runtime.autotuner import Autotuner

from inbounds.capture.places import is_library

TARGET = GPUTarget("cuda", 90, 32)
_CUDA, _CPU = torch.device("cuda", 0), torch.device("cpu")
_CUDA_VERSION = "12.8"
_PROPERTIES = SimpleNamespace(
    name="NVIDIA H100 80GB HBM3",
    gcnArchName="NVIDIA H100 80GB HBM3",
    major=9,
    minor=0,
    total_memory=85_017_493_504,
    multi_processor_count=132,
    warp_size=32,
    max_threads_per_block=1024,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=65_536,
    shared_memory_per_block=49_152,
    shared_memory_per_block_optin=232_448,
    shared_memory_per_multiprocessor=233_472,
    L2_cache_size=52_428_800,
    is_integrated=0,
    is_multi_gpu_board=0,
)
_TRITON_PROPERTIES = {
    "max_shared_mem": _PROPERTIES.shared_memory_per_block_optin,
    "max_num_regs": _PROPERTIES.regs_per_multiprocessor,
    "multiprocessor_count": _PROPERTIES.multi_processor_count,
    "warpSize": _PROPERTIES.warp_size,
    "sm_clock_rate": 1_980_000,
    "mem_clock_rate": 2_619_000,
    "mem_bus_width": 5120,
}


class _Idle(contextlib.nullcontext[None]):
    """A stream or an event on which nothing ever runs, or a context that changes nothing."""

    cuda_stream, idx, device = 0, 0, _CUDA

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        return lambda *_, **__: self


_ACCELERATOR_ANSWERS: Mapping[str, object] = {
    "is_available": True,
    "device_count": 1,
    "current_stream": _Idle(),
    "synchronize": None,
}
_ANSWERS: Mapping[ModuleType, Mapping[str, object]] = {
    torch.cuda: {
        **_ACCELERATOR_ANSWERS,
        "current_device": 0,
        "get_device_name": _PROPERTIES.name,
        "get_device_capability": (_PROPERTIES.major, _PROPERTIES.minor),
        "get_device_properties": _PROPERTIES,
        "mem_get_info": (_PROPERTIES.total_memory, _PROPERTIES.total_memory),
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        **dict.fromkeys(["default_stream", "stream", "device_of"], _Idle()),
        **dict.fromkeys(["init", "set_device", "set_stream", "empty_cache"], None),
    },
    torch.accelerator: {
        **_ACCELERATOR_ANSWERS,
        "current_accelerator": torch.device("cuda"),
        "current_device_index": 0,
    },
    torch.utils._triton: {"has_triton": True},
}
_RAW_STREAM = "_cuda_getCurrentRawStream"  # a CPU build has none
_IDLE_CLASSES = ("Stream", "Event", "device")  # of torch.cuda

_lock = threading.RLock()  # the patches are the whole process's
_owner: int | None = None  # the thread that is inside `fake_gpu`


def _is_told_of_a_gpu() -> bool:
    """Whether the caller of the function that asks is to hear of a GPU."""
    module = sys._getframe(2).f_globals.get("__name__", "")
    is_inside = module.partition(".")[0] in ("torch", "inbounds") and is_library(module)
    return _owner == threading.get_ident() and not is_inside


def _answering(original: Callable[..., Any], answer: object) -> Callable[..., Any]:
    """A module that imports this by name keeps it, so it gives the original's answer after `fake_gpu`."""

    @functools.wraps(original)
    def ask(*arguments: Any, **keywords: Any) -> Any:
        return answer if _is_told_of_a_gpu() else original(*arguments, **keywords)

    return ask


def _tensor_property(original: Any, answer: object) -> property:
    return property(lambda tensor: answer if _is_told_of_a_gpu() else original.__get__(tensor))


@contextlib.contextmanager
def _attributes(module: ModuleType, answers: Mapping[str, object]) -> Iterator[None]:
    """Gives the module other attributes for those who are told of a GPU."""

    class Disguised(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if name in answers and _is_told_of_a_gpu():
                return answers[name]
            return super().__getattribute__(name)

    original, module.__class__ = module.__class__, Disguised
    try:
        yield
    finally:
        module.__class__ = original


def _stand_in(original: type) -> type:
    """A class, because annotations name it, whose instances do nothing while `fake_gpu` lasts."""

    def new(_: type, *arguments: Any, **keywords: Any) -> Any:
        return _Idle() if _is_told_of_a_gpu() else original(*arguments, **keywords)

    return type(original.__name__, (), {"__new__": new})


class _Driver:
    utils = SimpleNamespace(get_device_properties=lambda device: dict(_TRITON_PROPERTIES))

    def get_current_target(self) -> GPUTarget:
        return TARGET

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return _CUDA

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return _PROPERTIES.major, _PROPERTIES.minor

    def get_device_interface(self) -> ModuleType:
        return torch.cuda  # type: ignore[no-any-return]

    def get_benchmarker(self) -> Callable[..., Any]:
        # An autotuner that is made now keeps this, and may be run later on a real device.
        return lambda *arguments, **keywords: triton.testing.do_bench(*arguments, **keywords)


def _with_known_keys(original: Callable[..., None]) -> Callable[..., None]:
    """Triton 3.9 refuses a tuning key that is no argument, which packages for earlier releases may have."""

    def create(self: Any, fn: Any, arg_names: Any, configs: Any, key: Any, *rest: Any, **more: Any) -> None:
        original(self, fn, arg_names, configs, [name for name in key if name in arg_names], *rest, **more)

    return create


def _is_cuda(device: object) -> bool:
    if isinstance(device, str):
        return device.partition(":")[0] == "cuda"
    return isinstance(device, torch.device) and device.type == "cuda"


class CudaAsCpu(TorchFunctionMode):  # type: ignore[misc]
    """Puts on the CPU whatever is asked for on a GPU."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = dict(kwargs or {})
        if func in (torch.Tensor.cuda, torch.Tensor.pin_memory, torch.Tensor.record_stream):
            return args[0]
        if func in (torch.Tensor.to, torch._C._nn._parse_to):
            args = tuple(_CPU if _is_cuda(each) or type(each) is int else each for each in args)
        if _is_cuda(kwargs.get("device")) or type(kwargs.get("device")) is int:
            kwargs["device"] = _CPU
        kwargs.pop("pin_memory", None)
        return func(*args, **kwargs)


@contextlib.contextmanager
def fake_gpu() -> Iterator[None]:
    """As `inbounds.fake_gpu`."""
    global _owner
    with _lock, contextlib.ExitStack() as undo:
        if _owner is not None:
            yield
            return
        for module, answers in _ANSWERS.items():
            for name, answer in answers.items():
                undo.enter_context(patch.object(module, name, _answering(getattr(module, name), answer)))
        raw_stream = _answering(getattr(torch._C, _RAW_STREAM, torch.cuda.current_stream), 0)
        undo.enter_context(patch.object(torch._C, _RAW_STREAM, raw_stream, create=True))
        classes = {name: _stand_in(getattr(torch.cuda, name)) for name in _IDLE_CLASSES}
        undo.enter_context(_attributes(torch.cuda, classes))
        undo.enter_context(_attributes(torch.version, {"cuda": _CUDA_VERSION, "hip": None}))
        for kind in (FakeTensor, torch.Tensor):
            for name, answer in {"device": _CUDA, "is_cuda": True, "is_cpu": False}.items():
                undo.enter_context(patch.object(kind, name, _tensor_property(getattr(kind, name), answer)))
            undo.enter_context(patch.object(kind, "get_device", _answering(kind.get_device, 0)))
        undo.enter_context(patch.object(triton.runtime.driver, "_active", _Driver()))
        undo.enter_context(patch.object(Autotuner, "__init__", _with_known_keys(Autotuner.__init__)))
        undo.enter_context(CudaAsCpu())
        _owner = threading.get_ident()
        try:
            yield
        finally:
            _owner = None
