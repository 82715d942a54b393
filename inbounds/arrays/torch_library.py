"""The operators under `torch.ops.inbounds`. Exported programs name them, so their schemas never change.

Defining them is quick, and loads little: what they do is imported when they are first called.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inbounds.arrays.torch_autograd import Call

Tensor = Any
_CALL = "str recipe, SymInt[] sizes, bool deterministic"
_SCATTER = (
    "scatter(Tensor? operand, Tensor indices, Tensor? updates, SymInt[] shape, str dtype,"
    " int[] update_window_dims, int[] inserted_window_dims, int[] scatter_dims_to_operand_dims,"
    " int[] operand_batching_dims, int[] scatter_indices_batching_dims, str reduce,"
    " bool indices_are_sorted, bool unique_indices, bool deterministic) -> Tensor"
)


@cache
def register() -> object:
    """Gives the library, which must stay alive."""
    import torch

    library = torch.library.Library("inbounds", "FRAGMENT")
    tags = (torch.Tag.pt2_compliant_tag,)
    library.define(f"call(Tensor[] inputs, {_CALL}) -> Tensor[]", tags=tags)
    library.define(f"update_(Tensor(a!) target, Tensor[] others, {_CALL}) -> ()", tags=tags)
    library.define("checked_ids(Tensor ids, SymInt[] limits, str name) -> Tensor", tags=tags)
    library.define(_SCATTER, tags=tags)
    for name, real, fake in (
        ("call", _call, _empty_outputs),
        ("update_", _update, lambda *_: None),
        ("checked_ids", _checked_ids, lambda ids, *_: torch.empty_like(ids)),
    ):
        library.impl(name, real, "CompositeExplicitAutograd")
        torch.library.register_fake(f"inbounds::{name}", fake, lib=library)
    library.impl("call", _call_with_derivatives, "Autograd")
    library.impl("scatter", _scatter, "CompositeImplicitAutograd")
    torch.library.register_vmap("inbounds::call", _call_in_batch, lib=library)
    torch.library.register_vmap("inbounds::checked_ids", _check_in_batch, lib=library)
    return library


@lru_cache(maxsize=4096)
def _parsed(text: str) -> Any:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return frozen(json.loads(text))


def _whole(recipe: str, sizes: Sequence[int], deterministic: bool, in_place: bool = False) -> Call:
    from inbounds.arrays.torch_autograd import Call, operation

    return Call(operation(_parsed(recipe)), tuple(sizes), deterministic, in_place)


def _call(inputs: Sequence[Tensor], *settings: Any) -> list[Tensor]:
    return list(_whole(*settings).run(inputs))


def _update(
    target: Tensor, others: Sequence[Tensor], recipe: str, sizes: Sequence[int], deterministic: bool
) -> None:
    _whole(recipe, sizes, deterministic, in_place=True).run([target, *others])


def _empty_outputs(inputs: Sequence[Tensor], *settings: Any) -> list[Tensor]:
    import torch

    from inbounds.runtime.frameworks import dtype_name

    whole = _whole(*settings)
    graph = whole.operation.graph
    shapes = graph.output_shapes(whole.sizes(inputs))
    home = next((each for each in inputs if not each.is_cpu), inputs[0])
    types = [getattr(torch, dtype_name(each.node.type)) for each in graph.outputs]
    return [home.new_empty(shape, dtype=dtype) for shape, dtype in zip(shapes, types, strict=True)]


def _call_with_derivatives(inputs: Sequence[Tensor], *settings: Any) -> list[Tensor]:
    return list(_whole(*settings).apply(inputs))


def _call_in_batch(_: Any, dims: Sequence[Any], inputs: Sequence[Tensor], *settings: Any) -> tuple[Any, Any]:
    import torch

    whole, moved = _whole(*settings).batched(inputs, dims[0])
    outputs = torch.ops.inbounds.call(moved, whole.operation.text, *settings[1:])
    return outputs, [0] * len(outputs)


def _checked_ids(ids: Tensor, limits: Sequence[int], name: str) -> Tensor:
    from inbounds.arrays.checks import require_inside

    return require_inside(ids, limits, name).clone()


def _check_in_batch(_: Any, dims: Sequence[Any], ids: Tensor, *settings: Any) -> tuple[Tensor, int]:
    import torch

    return torch.ops.inbounds.checked_ids(ids.movedim(dims[0], 0), *settings), 0


def _scatter(
    operand: Tensor | None,
    indices: Tensor,
    updates: Tensor | None,
    shape: Sequence[int],
    dtype: str,
    *rest: Any,
) -> Tensor:
    from inbounds.arrays import scatters

    *numbers, reduce, is_sorted, is_unique, deterministic = rest
    settings = scatters.Settings(is_sorted, is_unique, deterministic)
    return scatters.general(
        operand, (indices,), updates, tuple(shape), dtype, tuple(numbers), reduce, settings
    )
