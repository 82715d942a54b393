"""Graphs on PyTorch's tensors: a short path for an eager call, and a longer one that PyTorch can watch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from inbounds.arrays import kinds, running, torch_library
from inbounds.arrays.checks import require_inside
from inbounds.arrays.kinds import Request
from inbounds.arrays.torch_autograd import (
    PLAIN_TYPES,
    Call,
    Operation,
    is_deterministic,
    is_plain,
    is_transforming,
    is_watched,
    operation,
)
from inbounds.runtime.autograd import is_leaf, may_need_derivatives
from inbounds.runtime.backend import Run

Tensor = Any

torch_library.register()


def call(
    name: str, options: tuple[Any, ...], tensors: Sequence[Tensor], given: tuple[int, ...],
    deterministic: bool, in_place: bool,
) -> Sequence[Tensor]:  # fmt: skip
    if torch.compiler.is_compiling():
        from inbounds.arrays import torch_tracing

        return list(torch_tracing.call(name, options, tensors, given, deterministic, in_place))
    key = _eager_key(tensors, (name, options, given, deterministic, in_place))
    if key is None:
        return call_visibly(name, options, tensors, given, deterministic, in_place)
    run = running.RUNS.get(key) or _remember(
        key, Request(name, options, tensors, given, deterministic, in_place)
    )
    return run(tensors)


def call_visibly(
    name: str, options: tuple[Any, ...], tensors: Sequence[Tensor], given: tuple[int, ...],
    deterministic: bool, in_place: bool,
) -> Sequence[Tensor]:  # fmt: skip
    """So that autograd, `torch.func` and tracers see it."""
    whole = Call(_operation(name, options, tensors), tuple(given), deterministic)
    return _update(whole, tensors) if in_place else whole.apply(tensors)


def checked_ids(ids: Tensor, limits: Sequence[int], name: str) -> Tensor:
    if not torch.compiler.is_compiling() and is_plain([ids]):
        return require_inside(ids, limits, name)
    return torch.ops.inbounds.checked_ids(ids, limits, name)


def _update(whole: Call, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """With no copy, except where a derivative is traced."""
    target, settings = tensors[0], (whole.given, whole.deterministic)
    if not is_transforming() and not may_need_derivatives(tensors):
        torch.ops.inbounds.update_(target, tensors[1:], whole.operation.text, *settings)
        return [target]
    if is_plain(tensors) and forward_ad._current_level < 0 and not is_leaf(target):
        return Call(whole.operation, *settings, in_place=True).apply(tensors)
    return [target.copy_(whole.apply(tensors)[0])]  # which PyTorch refuses for a leaf, before it writes


def _operation(name: str, options: tuple[Any, ...], tensors: Sequence[Tensor]) -> Operation:
    return operation((name, options, tuple([(kinds.dtype_of(each), each.ndim) for each in tensors])))


def _eager_key(tensors: Sequence[Any], constants: object) -> object:
    """All that decides how a call runs; or None if something watches it, or it is not on tensors."""
    if is_watched() or forward_ad._current_level >= 0:
        return None
    key, is_tracking = [constants, is_deterministic()], torch.is_grad_enabled()
    for each in tensors:
        if type(each) not in PLAIN_TYPES or each.is_meta:
            return None
        key += each.dtype, each.shape, each.get_device(), is_tracking and each.requires_grad
    return tuple(key)


def _remember(key: object, request: Request) -> Run:
    name, options, tensors, given, deterministic, in_place = request
    whole = Call(_operation(name, options, tensors), given, deterministic or is_deterministic())
    if may_need_derivatives(tensors):
        return running.keep(key, partial(_update, whole) if in_place else whole.apply)
    graph = whole.operation.graph
    return running.keep(key, running.prepared(graph, tensors, given, whole.deterministic, (0,) * in_place))


def short_path(describe: Callable[..., Request], arrays: tuple[Any, ...], constants: tuple[Any, ...]) -> Any:
    """`kinds.call_checked_once`. It stands last, since another thread may find it while this module loads."""
    key = _eager_key(arrays, (describe, constants))
    run = running.RUNS.get(key)
    if run is None:
        request = describe(*arrays, *constants)
        if key is None or list(map(id, request.arrays)) != list(map(id, arrays)):
            return kinds.call(*request)[0]
        run = _remember(key, request)
    return run(arrays)[0]
