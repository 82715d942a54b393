"""How Inductor's generated code calls a fusion: as a plain function, as it calls its own kernels.

So much other code runs between two calls that the CPU's caches are cold. PyTorch's dispatcher would then
cost as much as the rest of a call.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch._inductor import config
from torch._inductor.lowering import clone, fallback_handler, register_lowering
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.virtualized import V

from inbounds.torch_backend import operators

_as_operator = fallback_handler(operators.fusion)


def register() -> None:
    extern_kernels.inbounds_fusion = operators.run  # all generated code imports this namespace
    register_lowering(operators.fusion, type_promotion_kind=None)(_lower)
    register_lowering(operators.stored, type_promotion_kind=None)(_store)


def obstacle(settings: Mapping[str, Any]) -> str | None:
    """Why no fusion can run under these options of Inductor's, or None."""
    is_in_cpp = settings.get("cpp_wrapper", config.cpp_wrapper)
    return "the code that Inductor writes for cpp_wrapper cannot call our kernels" if is_in_cpp else None


def _lower(*arguments: Any) -> Sequence[Any]:
    outputs: Sequence[Any] = _as_operator(*arguments)
    # Results are fresh allocations. Inductor would doubt their alignment if it doubted an input's.
    V.graph.unaligned_buffers.difference_update([each.get_name() for each in outputs])
    if not V.graph.fx_wrapper:
        calls = (
            each
            for each in reversed(V.graph.operations)
            if getattr(each, "op_overload", None) is operators.fusion
        )
        next(calls).python_kernel_name = "extern_kernels.inbounds_fusion"  # the latest is the one just made
    return outputs


def _store(values: Any) -> Any:
    copy = clone(values)
    copy.realize()
    V.graph.mark_buffer_mutated(copy.get_name())  # or one that reads nothing, such as a constant, is inlined
    return copy
