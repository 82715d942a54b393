"""A program as a JAX operation: a call through XLA's FFI, on XLA's stream and in XLA's memory."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np

from inbounds.analysis.kernel.plan import Array
from inbounds.runtime import native
from inbounds.runtime.backend import CompiledExecutable, Executable, Run
from inbounds.runtime.memory import WORD, Layout
from inbounds.runtime.signature import Sizes, shape_of

_XLA_PLATFORMS = {"cpu": "cpu", "cuda": "CUDA"}


class _Handler:
    """XLA may keep a compiled call for as long as the process lives, so what is registered stays."""

    def __init__(self) -> None:
        flags = ["-O1", *native.SHARED_LIBRARY.split(), f"-I{jax.ffi.include_dir()}"]
        source = f"// For jaxlib {jax.lib.__version__}\n{native.read_source('xla_handler.cpp')}"
        library = native.load_library(native.Compiler("running under JAX", *flags).compile(source), self)
        self._register = library.inbounds_register
        self._register.argtypes = (ctypes.c_int64, ctypes.c_int, *[ctypes.c_void_p] * 3)
        self._keys: dict[CompiledExecutable, int] = {}
        for platform, name in _XLA_PLATFORMS.items():
            capsule = jax.ffi.pycapsule(getattr(library, f"inbounds_{platform}"))
            jax.ffi.register_ffi_target(f"inbounds_{platform}", capsule, platform=name)

    def key(self, executable: CompiledExecutable) -> int:
        """Names the code, so that a call which was compiled elsewhere can never reach another program."""
        if executable not in self._keys:
            digest = hashlib.sha256(
                f"{executable.platform}".encode() + executable.build.pickled_plan
            ).digest()
            key = int.from_bytes(digest[:8], signed=True)
            for ordinal in _ordinals(executable.platform):
                entry = executable.entry(ordinal)
                self._register(
                    key, ordinal, ctypes.cast(entry.run, ctypes.c_void_p), entry.state, entry.constants
                )
            self._keys[executable] = key
        return self._keys[executable]


@cache
def _handler() -> _Handler:
    return _Handler()


def _ordinals(platform: str | None) -> list[int]:
    if platform == "cpu":
        return [0]
    return [device.local_hardware_id for device in jax.local_devices() if device.platform == "gpu"]


def traceable(executable: Executable, sizes: Sizes) -> Run:
    """Where XLA compiles for a platform that is not the program's, the arrays go through NumPy."""
    outputs = [_described(array, sizes) for array in executable.signature.outputs]

    def on_numpy(*inputs: Any) -> list[Any]:
        return executable.run([np.asarray(each) for each in inputs], sizes)

    branches = {"default": partial(jax.pure_callback, on_numpy, outputs, vmap_method="sequential")}
    if (
        isinstance(executable, CompiledExecutable)
        and executable.platform
        and executable.signature.has_whole_bytes
    ):
        branches[executable.platform] = partial(_call, executable, sizes)

    def run(inputs: Sequence[Any]) -> Sequence[Any]:
        with jax.enable_x64(True):  # or 64-bit arrays would be cut to 32
            results = jax.lax.platform_dependent(*inputs, **branches)
        # Inside `shard_map`, the results differ along every mesh axis along which an input does.
        axes = frozenset().union(*map(_varying, inputs))
        return [
            jax.lax.pcast(each, tuple(axes - _varying(each)), to="varying") if axes else each
            for each in results
        ]

    return run


def jitted(executable: Executable, sizes: Sizes) -> Run:
    return _jitted(executable, tuple(sizes.items()))


@lru_cache(maxsize=256)
def _jitted(executable: Executable, sizes: tuple[tuple[str, int], ...]) -> Run:
    run: Run = jax.jit(traceable(executable, dict(sizes)))
    if all(array.type.bits < 64 for array in executable.signature.inputs + executable.signature.outputs):
        return run

    def in_64_bits(inputs: Sequence[Any]) -> Sequence[Any]:
        with jax.enable_x64(True):
            return run(inputs)

    return in_64_bits


def _call(executable: CompiledExecutable, sizes: Sizes, *inputs: Any) -> list[Any]:
    layout = Layout.of(executable.outline, sizes)
    arena = jax.ShapeDtypeStruct((max(layout.scratch_bytes, WORD),), np.uint8)
    results = [*(_described(array, sizes) for array in executable.results), arena]
    call = jax.ffi.ffi_call(f"inbounds_{executable.platform}", results, vmap_method="sequential")
    key, words = np.int64(_handler().key(executable)), np.frombuffer(layout.words, np.int64)
    return executable.in_order(call(*inputs, key=key, layout=words))


def _described(array: Array, sizes: Sizes) -> Any:
    return jax.ShapeDtypeStruct(shape_of(array, sizes), array.type.dtype)


def _varying(array: Any) -> frozenset[str]:
    return frozenset(jax.typeof(array).manual_axis_type.varying)
