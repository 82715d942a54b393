"""The public functions that prove Triton kernels. Only calling one needs torch and Triton."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inbounds.capture.notation import Example
    from inbounds.capture.reporting import CallReport


def prove_call(
    function: Callable[..., Any],
    /,
    *arguments: Any,
    backward: bool = False,
    assume: str | Iterable[str] = (),
    values: Mapping[str, str] | None = None,
    check: str | Iterable[str] | None = None,
    timeout: float | None = None,
    **keywords: Any,
) -> CallReport:
    """Prove the Triton kernels that `function(*arguments, **keywords)` launches, for all sizes, with no GPU.

    The tensors are examples, on any device: they give types, layouts and a first set of sizes. Axes with
    equal sizes stay equal. `inbounds.example` makes an argument whose sizes have names.

    `backward` proves the backward pass too. `assume` has conditions on the sizes, such as
    `"x.shape[1] % 16 == 0"`. `values` has promises about tensors of integers, such as
    `{"labels": "[0, logits.shape[1] - 1]"}`, which `sorted` and `distinct` may follow. `check` picks among
    "bounds", "overflow", "launch", "races" and "coverage", and the first three are the default. `timeout` is
    in seconds for the whole call. The report is true only if every claim is proved.
    """
    from inbounds.capture.call import prove
    from inbounds.capture.examples import Call

    return prove(Call(function, arguments, keywords), backward, assume, values or {}, check, timeout)


def fake_gpu() -> AbstractContextManager[None]:
    """Within this, torch and Triton report an H100, and tensors that are asked for on it are on the CPU.

    Use it to import a package that looks for a GPU. `prove_call` needs no such help.
    """
    from inbounds.capture import gpu

    return gpu.fake_gpu()


def example(text: str) -> Example:
    """An argument for `prove_call` whose sizes have names.

    `example("bf16[tokens=200, width=4096]")` is a contiguous tensor, and `example("f32[width + 1]")` another.
    `example("width")` and `example("int[steps=4]")` are integers that vary as sizes do.
    """
    from inbounds.capture import notation

    return notation.example(text)
