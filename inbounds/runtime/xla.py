"""A program as a JAX operation: a call through XLA's FFI, on XLA's stream and in XLA's memory."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np

from inbounds.analysis.kernel.plan import Array
from inbounds.indexing.errors import BackendError
from inbounds.runtime import launcher, native
from inbounds.runtime.backend import CompiledExecutable, Executable, Run
from inbounds.runtime.memory import WORD
from inbounds.runtime.signature import Sizes, shape_of

_XLA_PLATFORMS = {"cpu": "cpu", "cuda": "CUDA"}


class _Handler:
    """XLA may keep a compiled call for as long as the process lives, so what is registered stays."""

    def __init__(self) -> None:
        flags = ["-O1", *native.SHARED_LIBRARY.split(), f"-I{jax.ffi.include_dir()}"]
        source = f"// For jaxlib {jax.lib.__version__}\n{native.read_source('xla_handler.cpp')}"
        library = native.load_library(native.Compiler("running under JAX", *flags).compile(source))
        library.inbounds_connect(launcher.library().inbounds_run, launcher.library().inbounds_explain)
        self._register = library.inbounds_register
        self._register.argtypes = (ctypes.c_int64, ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p)
        self._registered: dict[tuple[int, int], tuple[launcher.Entry, bytes]] = {}
        for platform, name in _XLA_PLATFORMS.items():
            capsule = jax.ffi.pycapsule(getattr(library, f"inbounds_{platform}"))
            jax.ffi.register_ffi_target(f"inbounds_{platform}", capsule, platform=name)

    def key(self, builds: Mapping[int, CompiledExecutable], sizes: Sizes) -> int:
        """Names the code, so that a call which was compiled elsewhere can never reach another program."""
        digest = hashlib.sha256(repr(sorted(sizes.items())).encode())
        for each in dict.fromkeys(builds.values()):
            digest.update(f"{each.platform}".encode() + each.build.pickled_plan)
        key = int.from_bytes(digest.digest()[:8], signed=True)
        for ordinal, each in builds.items():
            entry, script = self._registered.setdefault(
                (key, ordinal), (each.entry, each.layout(sizes).script)
            )
            self._register(key, ordinal, entry.address, script)
        return key


@cache
def _handler() -> _Handler:
    return _Handler()


def prepare() -> None:
    """Compiles the handler, which the first call would otherwise wait for."""
    _handler()


def default_gpu() -> int:
    """The ordinal of the GPU on which JAX runs what has no other place."""
    chosen = jax.config.jax_default_device
    return int(
        (
            chosen if getattr(chosen, "platform", None) == "gpu" else jax.local_devices(backend="gpu")[0]
        ).local_hardware_id
    )


def _builds(executable: CompiledExecutable, ordinal: int | None) -> dict[int, CompiledExecutable]:
    """By device. A trace does not say where it will run, so each kind of GPU gets a build."""
    if executable.platform == "cpu":
        return {0: executable}
    if ordinal is not None:
        return {ordinal: executable.on(ordinal)}
    builds = {}
    for device in jax.local_devices():
        if device.platform == "gpu":
            with suppress(BackendError):  # such as an old card that drives the screen
                builds[device.local_hardware_id] = executable.on(device.local_hardware_id)
    return builds


def traceable(executable: Executable, sizes: Sizes, ordinal: int | None = None) -> Run:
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
        branches[executable.platform] = partial(_call, executable, sizes, ordinal)

    def run(inputs: Sequence[Any]) -> Sequence[Any]:
        with jax.enable_x64(True):  # or 64-bit arrays would be cut to 32
            results = jax.lax.platform_dependent(*inputs, **branches)
        return varying_alike(results, inputs)

    return run


def jitted(executable: Executable, sizes: Sizes, ordinal: int | None) -> Run:
    return _jitted(executable, tuple(sizes.items()), ordinal)


@lru_cache(maxsize=256)
def _jitted(executable: Executable, sizes: tuple[tuple[str, int], ...], ordinal: int | None) -> Run:
    traced = traceable(executable, dict(sizes), ordinal)
    compiled = jax.jit(lambda *inputs: traced(inputs), donate_argnums=tuple(executable.donations.values()))
    if all(array.type.bits < 64 for array in executable.signature.inputs + executable.signature.outputs):
        return lambda inputs: compiled(*inputs)

    def in_64_bits(inputs: Sequence[Any]) -> Any:
        with jax.enable_x64(True):
            return compiled(*inputs)

    return in_64_bits


def _call(executable: CompiledExecutable, sizes: Sizes, ordinal: int | None, *inputs: Any) -> list[Any]:
    builds = _builds(executable, ordinal)
    scratch_bytes = max([WORD, *(each.layout(sizes).scratch_bytes for each in builds.values())])
    arena = jax.ShapeDtypeStruct((scratch_bytes,), np.uint8)
    results = [*(_described(array, sizes) for array in executable.results), arena]
    aliases = {given: result for result, given in executable.in_place.items()}
    call = jax.ffi.ffi_call(
        f"inbounds_{executable.platform}", results, vmap_method="sequential", input_output_aliases=aliases
    )
    return executable.in_order(call(*inputs, key=np.int64(_handler().key(builds, sizes))))


def _described(array: Array, sizes: Sizes) -> Any:
    return jax.ShapeDtypeStruct(shape_of(array, sizes), array.type.dtype)


def varying_alike(arrays: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    """Inside `shard_map`, makes the arrays differ along each mesh axis along which another does."""
    axes = frozenset().union(*map(_varying, others))
    return [
        jax.lax.pcast(each, tuple(axes - _varying(each)), to="varying") if axes else each for each in arrays
    ]


def _varying(array: Any) -> frozenset[str]:
    return frozenset(jax.typeof(array).manual_axis_type.varying)
