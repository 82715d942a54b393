"""A compiled program has no derivatives. PyTorch says so when it needs one, and never drops one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from inbounds.indexing.errors import UnsupportedError
from inbounds.runtime.backend import Run

_ADVICE = "compile the derivative as a program of its own, or detach the inputs"


def may_need_derivatives(arrays: Iterable[Any]) -> bool:
    if torch.is_grad_enabled():
        for each in arrays:
            if getattr(each, "requires_grad", False):
                return True
    return bool(forward_ad._current_level >= 0)


def refusing_derivatives(run: Run, donations: Mapping[int, int]) -> Run:
    def call(inputs: Sequence[Any]) -> Any:
        return _Opaque.apply(run, donations, *inputs) if may_need_derivatives(inputs) else run(inputs)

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
