"""`torch.compile(model, backend="inbounds")`: scatters run on our proved kernels, and the rest on Inductor's.

`rewriting` finds each scatter in a graph and the ops around it, and `translation` turns those into a graph of
`inbounds.arrays`, which runs inside one of the `operators`. Importing this package does not import PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from inbounds.indexing.errors import BackendError

__all__ = ["compile_graph"]

_OLDEST_TORCH = "2.9"


def compile_graph(
    module: Any, inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """The backend. It takes Inductor's modes and options, and two options of its own.

    `strict` takes every scatter, and raises if one cannot be taken. `report` is called with each graph's
    `Coverage`.
    """
    import torch

    if torch.__version__ < f"{_OLDEST_TORCH}.0.dev0":
        needs = f"PyTorch {_OLDEST_TORCH} or later, not {torch.__version__}"
        raise BackendError(f'backend="inbounds" needs {needs}')
    from inbounds.torch_backend.compiling import compile_with_inductor

    return compile_with_inductor(module, inputs, mode, options or {})


def _reset() -> None:
    import torch

    torch._TorchCompileInductorWrapper("reduce-overhead", None, None).reset()


# `torch.compiler.reset` calls this, which frees the CUDA graphs that Inductor recorded.
compile_graph.reset = _reset  # type: ignore[attr-defined]


def register() -> None:
    """Makes the name work where no entry point is installed, as in a source tree."""
    from torch._dynamo.backends import registry

    if "inbounds" not in registry._COMPILER_FNS:
        registry.register_backend(compile_graph, name="inbounds")
