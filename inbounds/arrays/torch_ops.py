"""Graphs on PyTorch's tensors: a short path for an eager call, and derivatives and batches for others."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from inbounds.arrays import kinds, running, torch_library
from inbounds.arrays.checks import require_inside
from inbounds.arrays.derivatives import is_differentiable
from inbounds.arrays.kinds import Request
from inbounds.arrays.recipes import Recipe, derived, graph_of
from inbounds.runtime.autograd import may_need_derivatives
from inbounds.runtime.backend import Run

Tensor = Any
_PLAIN = {torch.Tensor, torch.nn.Parameter}
_modes, _is_transforming = torch._C._len_torch_dispatch_stack, torch._C._are_functorch_transforms_active
_is_jit_tracing, _is_deterministic = torch._C._is_tracing, torch._C._get_deterministic_algorithms

torch_library.register()


def call(
    name: str, options: tuple[Any, ...], tensors: Sequence[Tensor], given: tuple[int, ...],
    deterministic: bool, in_place: bool,
) -> Sequence[Tensor]:  # fmt: skip
    if torch.compiler.is_compiling():
        from inbounds.arrays import torch_tracing

        return torch_tracing.call(name, options, tensors, given, deterministic, in_place)
    key = _eager_key(tensors, (name, options, given, deterministic, in_place))
    if key is None:
        return call_visibly(name, options, tensors, given, deterministic, in_place)
    run = running.RUNS.get(key) or _remember(
        key, Request(name, options, tensors, given, deterministic, in_place)
    )
    return run(tensors)


def _eager_key(tensors: Sequence[Any], constants: object) -> object:
    """All that decides how a call runs; or None if it needs derivatives or tracing, or is not on tensors."""
    if _modes() or _is_transforming() or _is_jit_tracing() or forward_ad._current_level >= 0:
        return None
    key = [constants, _is_deterministic()]
    for each in tensors:
        if type(each) not in _PLAIN or each.is_meta or (each.requires_grad and torch.is_grad_enabled()):
            return None
        key += each.dtype, each.shape, each.get_device()
    return tuple(key)


def _remember(key: object, request: Request) -> Run:
    name, options, tensors, given, deterministic, in_place = request
    graph, deterministic = graph_of(_recipe(name, options, tensors)), deterministic or _is_deterministic()
    return running.remember(key, graph, tensors, given, deterministic, (0,) * in_place)


def call_visibly(
    name: str, options: tuple[Any, ...], tensors: Sequence[Tensor], given: tuple[int, ...],
    deterministic: bool, in_place: bool,
) -> Sequence[Tensor]:  # fmt: skip
    """So that autograd, `torch.func` and tracers see it."""
    whole = Call(_recipe(name, options, tensors), tuple(given), deterministic)
    if not in_place:
        return applied(whole, tensors)
    target = tensors[0]
    if _is_transforming() or forward_ad._current_level >= 0:
        return [target.copy_(applied(whole, tensors)[0])]
    if not may_need_derivatives(tensors):
        torch.ops.inbounds.update_(target, tensors[1:], json.dumps(whole.recipe), given, deterministic)
        return [target]
    if _is_plain(tensors) and not (
        target.requires_grad and (target._base if target._is_view() else target).is_leaf
    ):
        return applied(whole._replace(in_place=True), tensors)
    return [target.copy_(applied(whole, tensors)[0])]  # which PyTorch refuses for a leaf, before it writes


def checked_ids(ids: Tensor, limits: Sequence[int], name: str) -> Tensor:
    if not torch.compiler.is_compiling() and _is_plain([ids]):
        return require_inside(ids, limits, name)
    return torch.ops.inbounds.checked_ids(ids, limits, name)


def _recipe(name: str, options: tuple[Any, ...], tensors: Sequence[Tensor]) -> Recipe:
    return name, options, tuple([(str(each.dtype).removeprefix("torch."), each.ndim) for each in tensors])


def _is_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether the tensors hold data, and nothing is watching what is done with them."""
    for each in tensors:
        if type(each) not in _PLAIN or each.is_meta:
            return False
    return not (_modes() or _is_transforming() or _is_jit_tracing())


class Call(NamedTuple):
    """All of a call but its tensors."""

    recipe: Recipe
    given: tuple[int, ...]
    deterministic: bool
    in_place: bool = False

    def run(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        deterministic = self.deterministic or _is_deterministic()
        return running.run(graph_of(self.recipe), tensors, self.given, deterministic, (0,) * self.in_place)

    def of(self, recipe: Recipe, sizes: dict[str, int]) -> Call:
        """The call of a graph that is derived from this one's."""
        return Call(recipe, graph_of(recipe).given(sizes), self.deterministic)

    def sizes(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        return graph_of(self.recipe).sizes(shapes, self.given)


def applied(whole: Call, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    function = _Transformable if _is_transforming() else _Differentiable
    outputs: Sequence[Tensor] = function.apply(_Leaf(whole), *tensors)
    return outputs


class _Leaf:
    """Keeps `torch.func` from taking a call apart."""

    def __init__(self, whole: Call) -> None:
        self.call = whole


def _forward(leaf: _Leaf, *tensors: Tensor) -> tuple[Tensor, ...]:
    whole = leaf.call
    if _is_plain(tensors) and all(map(torch._C._has_storage, tensors)):
        return tuple(whole.run(tensors))
    with torch._C._AutoDispatchBelowAutograd():
        return tuple(
            torch.ops.inbounds.call(tensors, json.dumps(whole.recipe), whole.given, whole.deterministic)
        )


def _save(ctx: Any, arguments: Sequence[Any], outputs: Sequence[Tensor]) -> None:
    """Only what the tangent reads is kept."""
    leaf, *tensors = arguments
    ctx.call, ctx.sizes = leaf.call, leaf.call.sizes([each.shape for each in tensors])
    inexact = tuple([is_differentiable(each.type) for each in graph_of(leaf.call.recipe).inputs])
    known = (*tensors, *outputs)
    needed = derived(("tangent", leaf.call.recipe, inexact)).taken
    saved = [each if number in needed else None for number, each in enumerate(known)]
    ctx.save_for_backward(*saved)
    ctx.save_for_forward(*saved)
    ctx.mark_non_differentiable(
        *[each for each in outputs if not (each.is_floating_point() or each.is_complex())]
    )
    if leaf.call.in_place:
        ctx.mark_dirty(tensors[0])


def _derive(ctx: Any, recipe: Recipe, offered: Sequence[Tensor]) -> Sequence[Tensor]:
    return applied(ctx.call.of(recipe, ctx.sizes), [offered[number] for number in derived(recipe).taken])


class _Derivatives(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        inputs = graph_of(ctx.call.recipe).inputs
        perturbed = tuple(
            [t is not None and is_differentiable(x.type) for t, x in zip(tangents, inputs, strict=True)]
        )
        offered = [
            *ctx.saved_tensors,
            *(each for each, flag in zip(tangents, perturbed, strict=True) if flag),
        ]
        return tuple(_derive(ctx, ("tangent", ctx.call.recipe, perturbed), offered))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        wanted, known = tuple(ctx.needs_input_grad[1:]), ctx.saved_tensors
        forward = ("tangent", ctx.call.recipe, wanted)
        taken = derived(forward).taken
        # PyTorch's gradient is the transpose, between two conjugations.
        offered = [
            *(known[k] if k < len(known) else None for k in taken),
            *(each.conj() for each in gradients),
        ]
        is_tangent = tuple([k >= len(known) for k in taken])
        shares = _derive(ctx, ("transpose", forward, is_tangent), offered) if any(is_tangent) else ()
        by_tangent = dict(zip([k - len(known) for k in taken if k >= len(known)], shares, strict=True))
        perturbed = [number for number, flag in enumerate(wanted) if flag]
        by_input = {perturbed[k]: share.conj() for k, share in by_tangent.items()}
        return None, *[by_input.get(number) for number in range(len(wanted))]


class _Differentiable(_Derivatives):
    """This form of a function is much quicker to apply, but `torch.func` does not take it."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
        outputs = _forward(*arguments)
        _save(ctx, arguments, outputs)
        return outputs


class _Transformable(_Derivatives):
    forward, setup_context = staticmethod(_forward), staticmethod(_save)

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], leaf: _Leaf, *tensors: Tensor) -> tuple[Any, int]:
        return tuple(applied(*batched(leaf.call, tensors, dims[1:]))), 0


def batched(whole: Call, tensors: Sequence[Tensor], dims: Sequence[int | None]) -> tuple[Call, list[Tensor]]:
    recipe = ("batch", whole.recipe, tuple([dim is not None for dim in dims]))
    moved = [each if dim is None else each.movedim(dim, 0) for each, dim in zip(tensors, dims, strict=True)]
    return whole._replace(recipe=recipe), moved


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
