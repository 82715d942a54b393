"""`inbounds doctor`: which backends work here, found by running a kernel, and how to get the others."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

from inbounds.clang import toolchain
from inbounds.cli.streams import print_json
from inbounds.indexing.errors import BackendError
from inbounds.program import choose_backend, compile
from inbounds.runtime import cache, triton
from inbounds.runtime.compilers import Nvcc, Nvrtc

_PROBE = "main { x = f32[4] parameter(0) ROOT doubled = add(x, x) }"
_TRIALS = {
    "cuda": ("cuda", False),
    "host": ("host", False),
    "checked": ("host", True),
    "reference": ("reference", False),
}
_COMPILERS: dict[str, Callable[[], object]] = {
    "nvrtc": Nvrtc,
    "nvcc": Nvcc,
    "clang": lambda: toolchain.find().describe(),
}
_EXTRAS = {"torch": "inbounds[torch]", "jax": "inbounds[jax]", "triton": "inbounds[triton]"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has no options of its own."""


def run(options: argparse.Namespace) -> int:
    backends = {name: _trial(*settings) for name, settings in _TRIALS.items()}
    automatic = compiler.name if (compiler := choose_backend("auto")) else "reference"
    extras = {name: find_spec(name) is not None for name in _EXTRAS}
    compilers = {name: _found(make) for name, make in _COMPILERS.items()}
    folder = cache.folder()
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    if options.json:
        store = {"folder": str(folder), "writable": writable, "limit_bytes": cache.size_limit()}
        print_json(
            {
                "backends": backends,
                "auto": automatic,
                "compilers": compilers,
                "extras": extras,
                "cache": store,
            }
        )
        return 0
    for name, trial in backends.items():
        print(f"{name:10} {'works' if trial['works'] else 'missing':9} {trial['detail']}")
    print(f"{'auto':10} takes {automatic}\n")
    for name, found in compilers.items():
        print(f"{name:10} {'found' if found['works'] else 'missing':9} {found['detail']}")
    for name, installed in extras.items():
        print(f"{name:10}", "installed" if installed else f"{'missing':9} pip install '{_EXTRAS[name]}'")
    if complaint := triton.too_old():
        print(f"{'':10} {'too old':9} {complaint}")
    state = "writable" if writable else "read-only"
    print(
        f"\n{'cache':10} {state:9} {folder}, at most {cache.size_limit() >> 20} MiB"
        " (INBOUNDS_CACHE_DIR moves it)"
    )
    return 0


def _found(make: Callable[[], object]) -> dict[str, Any]:
    try:
        return {"works": True, "detail": str(make())}
    except BackendError as error:
        return {"works": False, "detail": str(error)}


def _trial(backend: str, checked: bool) -> dict[str, Any]:
    x = np.arange(4, dtype=np.float32)
    try:
        compiler = choose_backend(backend, checked)
        if not np.array_equal(compile(_PROBE, backend, checked=checked)(x), x + x):
            raise BackendError("a test kernel gave wrong values")
    except BackendError as error:
        return {"works": False, "detail": str(error)}
    return {"works": True, "detail": compiler.describe() if compiler else f"NumPy {np.__version__}"}
