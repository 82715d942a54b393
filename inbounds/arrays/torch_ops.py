"""The scatter as a PyTorch operator, `torch.ops.inbounds.scatter`, with its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from inbounds.arrays import form as forms
from inbounds.arrays.form import DimensionNumbers, Form

Tensor = Any
_LINEAR = ("add", "set")
_SCHEMA = (
    "(Tensor? operand, Tensor indices, Tensor? updates, SymInt[] shape, str dtype, int[] update_window_dims,"
    " int[] inserted_window_dims, int[] scatter_dims_to_operand_dims, int[] operand_batching_dims,"
    " int[] scatter_indices_batching_dims, str reduce, bool indices_are_sorted, bool unique_indices,"
    " bool deterministic) -> Tensor"
)


def scatter(form: Form, *arrays: Tensor | None) -> Tensor:
    if torch.compiler.is_compiling():
        return _call_operator(form, *arrays)
    return _Transformable.apply(*arrays, _Whole(form))


class _Whole:
    """Keeps `torch.func` from taking a form apart."""

    def __init__(self, form: Form) -> None:
        self.form = form


def _call_operator(form: Form, *arrays: Tensor | None) -> Tensor:
    shape, dtype, numbers, *rest = form
    return _operator(*arrays, list(shape), dtype, *[list(axes) for axes in numbers], *rest)


def _form(shape: Sequence[int], dtype: str, *rest: Any) -> Form:
    return Form(tuple(shape), dtype, DimensionNumbers(*map(tuple, rest[:5])), *rest[5:])


def _run(operand: Tensor | None, indices: Tensor, updates: Tensor | None, *settings: Any) -> Tensor:
    form = _form(*settings)
    form = form._replace(deterministic=form.deterministic or torch.are_deterministic_algorithms_enabled())
    on_gpu = any(each is not None and each.is_cuda for each in (operand, indices, updates))
    return forms.run(form, operand, indices, updates, "cuda" if on_gpu else "host")


def _fake(
    operand: Tensor | None, indices: Tensor, updates: Tensor | None, shape: Any, dtype: str, *_: Any
) -> Tensor:
    return (indices if updates is None else updates).new_empty(shape, dtype=getattr(torch, dtype))


def _save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    operand, indices, updates, *settings = inputs
    ctx.form, ctx.settings = settings[0].form if len(settings) == 1 else _form(*settings), len(settings)
    ctx.updates = (indices.shape, output.dtype) if updates is None else (updates.shape, updates.dtype)
    saved = (indices,) if ctx.form.reduce in _LINEAR else (indices, operand, updates, output)
    ctx.save_for_backward(*saved)
    ctx.save_for_forward(*saved)


def _slopes(
    form: Form, indices: Tensor, operand: Tensor, updates: Tensor, output: Tensor
) -> tuple[Tensor, Tensor]:
    """How the result changes with each element of the operand and the updates. Equal extremes share."""
    taken = partial(_taken, form, indices, updates.shape)

    def total(flags: Tensor) -> Tensor:
        return scatter(form._replace(reduce="add", dtype="int32"), None, indices, flags.int())

    if form.reduce == "mul":
        is_zero = updates == 0
        nonzero = torch.where(is_zero, 1, updates)
        others = taken(scatter(form, operand, indices, nonzero)) / nonzero
        products = scatter(form, torch.ones_like(operand), indices, updates)
        return products, torch.where(taken(total(is_zero)) > is_zero.int(), 0, others)
    wins, keeps = updates == taken(output), False if operand is None else operand == output
    share = (total(wins) + keeps).clamp(min=1).to(output.dtype).reciprocal()
    return share * keeps, taken(share) * wins


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """As in PyTorch, all the duplicates of a `set` get the gradient."""
    form, (shape, dtype), indices = ctx.form, ctx.updates, ctx.saved_tensors[0]
    for_operand, for_updates = gradient, _taken(form, indices, shape, gradient)
    if form.reduce == "set":
        for_operand = scatter(form, gradient, indices, gradient.new_zeros(shape))
    elif form.reduce not in _LINEAR:
        slopes = _slopes(form, *ctx.saved_tensors)
        for_operand, for_updates = for_operand * slopes[0].conj(), for_updates * slopes[1].conj()
    wanted = ctx.needs_input_grad
    gradients = for_operand if wanted[0] else None, None, for_updates.to(dtype) if wanted[2] else None
    return *gradients, *[None] * ctx.settings


class _Transformable(torch.autograd.Function):  # type: ignore[misc]
    """An operator's own gradient serves neither `torch.func` nor forward mode, which would get zeros."""

    generate_vmap_rule = True
    setup_context, backward = staticmethod(_save), staticmethod(_backward)

    @staticmethod
    def forward(operand: Tensor | None, indices: Tensor, updates: Tensor | None, whole: _Whole) -> Tensor:
        return _call_operator(whole.form, operand, indices, updates)

    @staticmethod
    def jvp(ctx: Any, of_operand: Tensor | None, _: None, of_updates: Tensor, *settings: None) -> Tensor:
        form, indices = ctx.form, ctx.saved_tensors[0]
        if form.reduce not in _LINEAR:
            slopes, form = _slopes(form, *ctx.saved_tensors), form._replace(reduce="add")
            of_operand, of_updates = (
                None if of_operand is None else of_operand * slopes[0],
                of_updates * slopes[1],
            )
        return scatter(form, of_operand, indices, of_updates)


def _taken(form: Form, indices: Tensor, shape: Sequence[int], array: Tensor) -> Tensor:
    """For each element of updates of this shape, that of `array` on which it lands; 0 if it is dropped."""
    numbers, batch = form.numbers, form.batch_axes(len(shape))
    if not array.numel():
        return array.new_zeros(shape)
    skipped = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    spanned = dict(
        zip([a for a in range(array.ndim) if a not in skipped], numbers.update_window_dims, strict=True)
    )
    spread = [size if axis in batch else 1 for axis, size in enumerate(shape)]
    starts, inside = {}, indices.new_ones(spread, dtype=torch.bool)
    for component, axis in enumerate(numbers.scatter_dims_to_operand_dims):
        start = (indices[..., component] if indices.ndim > len(batch) else indices).long().reshape(spread)
        starts[axis] = start.clamp(0, array.shape[axis] - (shape[spanned[axis]] if axis in spanned else 1))
        inside = inside & (starts[axis] == start)
    if (
        list(starts) == batch == list(skipped)
        and len(batch) == 1
        and _others_match(array.shape, shape, batch[0])
    ):
        return torch.where(inside, array.index_select(batch[0], starts[batch[0]].flatten()), 0)
    pairs = zip(numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    along = spanned | {axis: batch[paired] for axis, paired in pairs}
    places = [
        starts.get(axis, 0) + _positions(shape, along.get(axis), array.device) for axis in range(array.ndim)
    ]
    return torch.where(inside, array[tuple(places)], 0).expand(shape)


def _others_match(first: Sequence[int], second: Sequence[int], axis: int) -> bool:
    return all(a == b for k, (a, b) in enumerate(zip(first, second, strict=True)) if k != axis)


def _positions(shape: Sequence[int], axis: int | None, device: Any) -> Tensor:
    """The coordinate along one axis of `shape`, or 0, as a tensor that broadcasts to it."""
    extents = [size if each == axis else 1 for each, size in enumerate(shape)]
    return torch.arange(1 if axis is None else shape[axis], device=device).reshape(extents)


_operator = torch.library.custom_op("inbounds::scatter", _run, mutates_args=(), schema=_SCHEMA)
_operator.register_fake(_fake)
_operator.register_autograd(_backward, setup_context=_save)
