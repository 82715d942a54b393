"""A call of a graph as a function that PyTorch can differentiate, in both modes, and batch."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import torch

from inbounds.arrays import running, torch_legacy_vmap
from inbounds.arrays.derivatives import is_differentiable
from inbounds.arrays.recipes import Recipe, counts_of, derived
from inbounds.runtime.autograd import may_need_derivatives
from inbounds.runtime.frameworks import dtype_name

Tensor = Any
PLAIN_TYPES = {torch.Tensor, torch.nn.Parameter}
is_transforming = torch._C._are_functorch_transforms_active
is_deterministic = torch._C._get_deterministic_algorithms
_modes, _is_jit_tracing = torch._C._len_torch_dispatch_stack, torch._C._is_tracing


def is_watched() -> bool:
    """Whether a tracer, a mode or a transform needs to see each operation."""
    return bool(_modes() or is_transforming() or _is_jit_tracing())


def is_plain(tensors: Sequence[Tensor]) -> bool:
    """Whether the tensors hold data, and nothing is watching what is done with them."""
    for each in tensors:
        if type(each) not in PLAIN_TYPES or each.is_meta or not torch._C._has_storage(each):
            return False
    return not is_watched()


class Adjoint(NamedTuple):
    operation: Operation
    taken: Sequence[int]  # of the inputs, the outputs, and then the outputs' gradients
    inputs: Sequence[int]  # whose gradient each of its outputs is


class Operation:
    """A recipe, and what autograd asks about it in every training step."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.text = recipe, json.dumps(recipe)
        self.graph, self.taken = derived(recipe)
        self.inexact = tuple([is_differentiable(each.type) for each in self.graph.inputs])
        self.dtypes = [getattr(torch, dtype_name(each.type)) for each in self.graph.inputs]
        self.adjoint = cache(self._adjoint)

    @cached_property
    def kept(self) -> Sequence[bool]:
        """For each input and output, whether a derivative reads it."""
        needed = derived(("tangent", self.recipe, self.inexact)).taken
        return [number in needed for number in range(len(self.graph.inputs) + len(self.graph.outputs))]

    @cached_property
    def counting(self) -> Operation:
        """This, with any counts that its derivatives need as further outputs."""
        has_counts = counts_of(self.recipe, self.inexact)
        return operation(("counting", self.recipe, self.inexact)) if has_counts else self

    def _adjoint(self, wanted: tuple[bool, ...]) -> Adjoint | None:
        forward, known = operation(("tangent", self.recipe, wanted)), len(self.kept)
        is_tangent = tuple([number >= known for number in forward.taken])
        if not any(is_tangent):
            return None
        backward = operation(("transpose", forward.recipe, is_tangent))
        offered = [*forward.taken, *range(known, known + len(self.graph.outputs))]
        perturbed = [number for number, flag in enumerate(wanted) if flag]
        inputs = [perturbed[number - known] for number in forward.taken if number >= known]
        return Adjoint(backward, [offered[number] for number in backward.taken], inputs)


operation = lru_cache(maxsize=4096)(Operation)


class Call:
    """All of a call but its tensors. It is no tuple, or `torch.func` would take it apart."""

    def __init__(
        self, of: Operation, given: tuple[int, ...], deterministic: bool, in_place: bool = False
    ) -> None:
        self.operation, self.given, self.deterministic, self.in_place = of, given, deterministic, in_place

    def run(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        deterministic = self.deterministic or is_deterministic()
        return running.run(self.operation.graph, tensors, self.given, deterministic, (0,) * self.in_place)

    def apply(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        if is_transforming():
            outputs: Sequence[Tensor] = _Transformable.apply(self, *tensors)
            return outputs
        return (_Differentiable.apply if may_need_derivatives(tensors) else _forward)(self, *tensors)

    def sizes(self, tensors: Sequence[Tensor]) -> dict[str, int]:
        return self.operation.graph.sizes([each.shape for each in tensors], self.given)

    def derive(self, of: Operation, sizes: Mapping[str, int], tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Applies a derivative. A tangent, or a saved tensor from a hook, may have any type."""
        typed = [x if x.dtype is dtype else x.to(dtype) for x, dtype in zip(tensors, of.dtypes, strict=True)]
        return Call(of, of.graph.given(sizes), self.deterministic)._apply_to_batches(typed)

    def _apply_to_batches(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        if not any(map(torch_legacy_vmap.is_batched, tensors)):
            return self.apply(tensors)
        batch = torch_legacy_vmap.innermost(tensors)
        wider, moved = self.batched(batch.tensors, batch.dims)
        return batch.wrapped(wider._apply_to_batches(moved))

    def batched(self, tensors: Sequence[Tensor], dims: Sequence[int | None]) -> tuple[Call, list[Tensor]]:
        wider = operation(("batch", self.operation.recipe, tuple([dim is not None for dim in dims])))
        moved = [x if dim is None else x.movedim(dim, 0) for x, dim in zip(tensors, dims, strict=True)]
        return Call(wider, self.given, self.deterministic), moved


def _forward(call: Call, *tensors: Tensor) -> tuple[Tensor, ...]:
    if is_plain(tensors):
        return tuple(call.run(tensors))
    with torch._C._AutoDispatchBelowAutograd():
        return tuple(torch.ops.inbounds.call(tensors, call.operation.text, call.given, call.deterministic))


def _save(ctx: Any, arguments: Sequence[Any], outputs: Sequence[Tensor]) -> None:
    call, *tensors = arguments
    ctx.call, ctx.sizes, ctx.counts = call, call.sizes(tensors), ()
    saved = [x if flag else None for x, flag in zip((*tensors, *outputs), call.operation.kept, strict=True)]
    ctx.save_for_backward(*saved)
    ctx.save_for_forward(*saved)
    if call.in_place:
        ctx.mark_dirty(tensors[0])


class _Derivatives(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor, ...]:
        primal = ctx.call.operation
        perturbed = tuple([x is not None and flag for x, flag in zip(tangents, primal.inexact, strict=True)])
        offered = [*ctx.saved_tensors, *(x for x, flag in zip(tangents, perturbed, strict=True) if flag)]
        forward = operation(("tangent", primal.recipe, perturbed))
        return tuple(ctx.call.derive(forward, ctx.sizes, [offered[number] for number in forward.taken]))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        results: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        primal, saved = ctx.call.operation, ctx.saved_tensors
        if ctx.counts and _is_untraced([each for each in (*saved, *gradients) if each is not None]):
            primal, saved = primal.counting, (*saved, *ctx.counts)
        ctx.counts = ()  # they may be as large as the result; a second backward pass counts again
        if adjoint := primal.adjoint(tuple(ctx.needs_input_grad[1:])):
            # PyTorch's gradient is the transpose, between two conjugations.
            offered = [*saved, *map(_conjugate, gradients)]
            shares = ctx.call.derive(adjoint.operation, ctx.sizes, [offered[k] for k in adjoint.taken])
            for number, share in zip(adjoint.inputs, shares, strict=True):
                results[1 + number] = _conjugate(share)
        return tuple(results)


def _is_untraced(tensors: Sequence[Tensor]) -> bool:
    """Whether no tracer will see a call on them, or its derivatives, and so store its recipe."""
    return is_plain(tensors) and not may_need_derivatives(tensors)


def _saves_unchanged() -> bool:
    """Whether no hook, such as a checkpoint's, may drop the saved tensors or give back other values.

    Older releases of PyTorch cannot tell.
    """
    innermost_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)
    return innermost_hooks is not None and innermost_hooks(True) is None


def _conjugate(tensor: Tensor) -> Tensor:
    return tensor.conj() if tensor.is_complex() else tensor


class _Differentiable(_Derivatives):
    """This form of a function is much quicker to apply, but `torch.func` does not take it."""

    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        counting, results = call.operation.counting, len(call.operation.graph.outputs)
        keeps_counts = counting is not call.operation and is_plain(tensors) and _saves_unchanged()
        running_call = Call(counting, call.given, call.deterministic, call.in_place) if keeps_counts else call
        outputs = _forward(running_call, *tensors)
        _save(ctx, (call, *tensors), outputs[:results])
        # Not `save_for_backward`: a checkpoint must save as many tensors when traced as when not.
        ctx.counts = outputs[results:]
        return outputs[:results]


class _Transformable(_Derivatives):
    forward, setup_context = staticmethod(_forward), staticmethod(_save)

    @staticmethod
    def vmap(info: Any, dims: Sequence[int | None], call: Call, *tensors: Tensor) -> tuple[Any, int]:
        wider, moved = call.batched(tensors, dims[1:])
        return tuple(wider.apply(moved)), 0
