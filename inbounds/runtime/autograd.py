"""A compiled program has no derivatives. PyTorch says so when it needs one, and never drops one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from inbounds.indexing.errors import ArgumentError, UnsupportedError
from inbounds.runtime.backend import Run

_ADVICE = "compile the derivative as a program of its own, or detach the inputs"


def may_need_derivatives(arrays: Iterable[Any]) -> bool:
    if torch.is_grad_enabled():
        for each in arrays:
            if getattr(each, "requires_grad", False):
                return True
    return bool(forward_ad._current_level >= 0)


def is_leaf(tensor: Any) -> bool:
    """Whether autograd forbids updating it in place."""
    return bool(tensor.requires_grad and (tensor._base if tensor._is_view() else tensor).is_leaf)


def refusing_derivatives(run: Run, donations: Mapping[int, int]) -> Run:
    def call(inputs: Sequence[Any]) -> Any:
        if not may_need_derivatives(inputs):
            return run(inputs)
        if any(is_leaf(inputs[number]) for number in donations.values()):
            raise ArgumentError("a leaf that requires a gradient can be donated only under torch.no_grad()")
        return _Opaque.apply(run, donations, *inputs)

    return call


class _Opaque(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, run: Run, donations: Mapping[int, int], *inputs: Any) -> tuple[Any, ...]:
        ctx.mark_dirty(*[inputs[number] for number in donations.values()])
        return tuple(run(inputs))

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> None:
        raise UnsupportedError(f"a compiled program has no gradient: {_ADVICE}")

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> None:
        raise UnsupportedError(f"a compiled program has no tangent: {_ADVICE}")
