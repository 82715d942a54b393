"""The scatter as a PyTorch operator, `torch.ops.inbounds.scatter`, with its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from inbounds.arrays import form as forms
from inbounds.arrays.form import DimensionNumbers, Form

Tensor = Any
_SCHEMA = (
    "(Tensor? operand, Tensor indices, Tensor? updates, SymInt[] shape, str dtype, int[] update_window_dims,"
    " int[] inserted_window_dims, int[] scatter_dims_to_operand_dims, int[] operand_batching_dims,"
    " int[] scatter_indices_batching_dims, str reduce, bool indices_are_sorted, bool unique_indices,"
    " bool deterministic) -> Tensor"
)


def scatter(form: Form, *arrays: Tensor | None) -> Tensor:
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
    ctx.form, ctx.updates = _form(*settings), updates is not None and (updates.shape, updates.dtype)
    ctx.save_for_backward(indices, *(() if ctx.form.reduce in ("add", "set") else (operand, updates, output)))


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """Equal maxima or minima share the gradient evenly. As in PyTorch, a `set`'s duplicates all get it."""
    form, (indices, *saved) = ctx.form, ctx.saved_tensors
    shape, dtype = ctx.updates or (indices.shape, gradient.dtype)
    taken = partial(_taken, form, indices, shape)

    def total(values: Tensor) -> Tensor:
        return scatter(form._replace(reduce="add", dtype="int32"), None, indices, values.int())

    if form.reduce == "add":
        for_operand, for_updates = gradient, taken(gradient)
    elif form.reduce == "set":
        for_operand, for_updates = (
            scatter(form, gradient, indices, gradient.new_zeros(shape)),
            taken(gradient),
        )
    elif form.reduce == "mul":
        operand, updates, _ = saved
        is_zero = updates == 0
        nonzero = torch.where(is_zero, 1, updates)
        others = taken(scatter(form, operand, indices, nonzero)) / nonzero
        for_operand = scatter(form, gradient, indices, updates.conj())
        for_updates = taken(gradient) * torch.where(taken(total(is_zero)) > is_zero.int(), 0, others).conj()
    else:
        operand, updates, output = saved
        wins, keeps = updates == taken(output), False if operand is None else operand == output
        share = gradient / (total(wins) + keeps).clamp(min=1)
        for_operand, for_updates = share * keeps, taken(share) * wins
    wanted = ctx.needs_input_grad
    return (
        for_operand if wanted[0] else None,
        None,
        for_updates.to(dtype) if wanted[2] else None,
        *[None] * 11,
    )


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
