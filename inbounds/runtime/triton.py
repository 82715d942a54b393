"""Compiles a kernel of tiles with Triton, which needs neither PyTorch nor a GPU."""

from __future__ import annotations

import hashlib
import linecache
import pickle
import re
import warnings
from functools import cache as once
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.device import Device
from inbounds.indexing.errors import BackendError
from inbounds.runtime import cache, native
from inbounds.runtime.launcher import Function

LEAST_RELEASE = (3, 6)


class TritonFailure(BackendError):
    """Triton cannot compile a kernel for this GPU, although a plain kernel would serve."""


def release() -> tuple[int, int] | None:
    """Read without importing Triton, which is slow. PyTorch's builds of it go by other names in pip."""
    spec = find_spec("triton")
    text = Path(spec.origin).read_text(encoding="utf-8") if spec and spec.origin else ""
    found = re.search(r"""__version__ = ['"](\d+)\.(\d+)""", text)
    return (int(found[1]), int(found[2])) if found else None


def too_old() -> str | None:
    """What to tell the user, if Triton is installed and we cannot use it."""
    found = release()
    if found is None or found >= LEAST_RELEASE:
        return None
    return "inbounds needs Triton {}.{} or later, but {}.{} is installed".format(*LEAST_RELEASE, *found)


@once
def installed() -> str | None:
    """What tells this installation of Triton from others, if there is one that we can use."""
    if complaint := too_old():
        warnings.warn(f"{complaint}; dots run on plain kernels, which are slower", stacklevel=2)
        return None
    spec = find_spec("triton")
    return native.identity(spec.origin) if spec and spec.origin else None


def jit_function(source: str, symbol: str) -> Any:
    """Triton reads a function's text back, so it is put where `inspect` looks."""
    name = f"<inbounds {hashlib.sha256(source.encode()).hexdigest()}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    module: dict[str, Any] = {"__name__": "inbounds_kernels"}
    exec(compile(source, name, "exec"), module)
    return module[symbol]


def compile_tiles(kernel: ir.Kernel, device: Device) -> Function:
    from inbounds.emitters.cuda.names import kernel_symbols
    from inbounds.emitters.triton.printer import print_triton

    source, (symbol,) = print_triton([kernel]), kernel_symbols([kernel])
    key = (source, device, installed())
    function: Function = pickle.loads(
        cache.remembered(key, lambda: pickle.dumps(_compile(kernel, source, symbol, device)))
    )
    return function


def _compile(kernel: ir.Kernel, source: str, symbol: str, device: Device) -> Function:
    import triton
    from triton.backends.compiler import GPUTarget

    from inbounds.emitters.triton.spelling import pointer_type

    assert kernel.tiles is not None
    function = jit_function(source, symbol)
    signature = {
        name: pointer_type(each.type)
        for name, each in zip(function.arg_names, kernel.parameters, strict=True)
    }
    aligned = {(number,): [["tt.divisibility", ir.WIDEST_ACCESS]] for number in range(len(signature))}
    program = triton.compiler.ASTSource(function, signature, attrs=aligned)
    options = {"num_warps": kernel.threads // ir.WARP, "enable_fp_fusion": False, "enable_reflect_ftz": False}
    for stages in range(kernel.tiles.stages, 0, -1):  # fused producers stage their own tiles too
        try:
            compiled = triton.compile(
                program, GPUTarget("cuda", device.capability, ir.WARP), options | {"num_stages": stages}
            )
        except (triton.TritonError, RuntimeError) as error:
            raise TritonFailure(
                f"Triton failed on {kernel.name}: {str(error)[-native.MESSAGE_LENGTH :]}"
            ) from error
        if compiled.metadata.shared <= device.shared_bytes:
            return Function(compiled.asm["cubin"], symbol, kernel.threads, compiled.metadata.shared)
    raise TritonFailure(
        f"{kernel.name} needs {compiled.metadata.shared} bytes of shared memory, which {device.arch} lacks"
    )
