"""Fake tensors that follow a wrapper into custom ops, and give it symbols for the data that it reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils import _pytree as pytree

from inbounds.analysis.proofs.model.machine import S64
from inbounds.analysis.proofs.model.terms import equal, within
from inbounds.capture.gpu import CudaAsCpu
from inbounds.capture.memory import Memory
from inbounds.capture.places import users_span
from inbounds.capture.symbols import Symbols

_TORCHS_OWN = frozenset({"aten", "prim", "prims", "profiler"})
_GPU_KEYS = ("CUDA", "CompositeExplicitAutograd")  # where a custom op's real body is, by priority
_VIEWS = (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_STORAGE_SPACING = 1 << 40  # bytes between the addresses that `data_ptr` makes up


class Tensors(FakeTensorMode):  # type: ignore[misc]
    def __init__(self, symbols: Symbols) -> None:
        # The cache would skip an op's guards, and a fallback would allocate real tensors.
        super().__init__(shape_env=symbols, allow_non_fake_inputs=True, allow_fallback_kernels=False)
        self.cache_enabled = False
        self.memory = Memory(symbols)
        self.foreign_sizes: set[int] = set()  # of the tensors that the wrapper has from elsewhere
        self._is_in_op = False
        self._adopted: dict[int, tuple[Any, Any]] = {}

    def adopt(self, tensor: Any) -> Any:
        """A fake for a tensor that is no argument, such as a weight in a closure."""
        if isinstance(tensor, FakeTensor):
            return tensor
        if id(tensor) not in self._adopted:
            self.foreign_sizes.update(tensor.shape)
            with self:
                fake = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
            self._adopted[id(tensor)] = tensor, fake
            self.memory.of(fake).allocated_at = None
        return self._adopted[id(tensor)][1]

    def address(self, tensor: Any) -> Any:
        self.shape_env.path.assumptions["each tensor's storage is aligned as a new one is"] = None
        start = (self.memory.of(tensor).number + 1) * _STORAGE_SPACING
        return start + tensor.storage_offset() * tensor.element_size()

    def dispatch(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if self._is_in_op or func.namespace == "prim" or func.__name__.startswith(("sym_", "lift_fresh")):
            return super().dispatch(func, types, args, kwargs)
        args, kwargs = pytree.tree_map_only(torch.Tensor, self.adopt, (tuple(args), kwargs or {}))
        if func.namespace not in _TORCHS_OWN and (body := self._real_body(func)) is not None:
            with self, Literals(self):
                return body(*args, **kwargs)
        name = func.overloadpacket.__name__
        if name == "_local_scalar_dense" and args[0].constant is None:
            return self._item(args[0])
        if name in ("equal", "allclose"):
            return self.shape_env.decide(equal(self.shape_env.datum(0, 1), 1))
        if name in ("squeeze", "squeeze_"):
            func, args = self._decided_squeeze(func, *args)
        elif func in _VIEWS and self.memory.is_row_major(args[0]):
            func, args = torch.ops.aten.as_strided.default, _reshaped(*args)
        self._is_in_op = True
        try:
            result = super().dispatch(func, types, args, kwargs)
        finally:
            self._is_in_op = False
        self.memory.record(func, args, kwargs, result, users_span)
        return result

    def _decided_squeeze(self, func: Any, tensor: Any, axes: Any = None) -> tuple[Any, tuple[Any, ...]]:
        """The one op whose result's shape depends on whether a size is 1, which must then be a guard."""
        asked = range(tensor.dim()) if axes is None else axes if isinstance(axes, list) else [axes]
        ones = [axis % tensor.dim() for axis in asked if tensor.dim() and tensor.shape[axis] == 1]
        kept = [axis for axis in range(tensor.dim()) if axis not in ones]
        layout = [tensor.shape[axis] for axis in kept], [tensor.stride(axis) for axis in kept]
        view = torch.ops.aten.as_strided_ if func._schema.is_mutable else torch.ops.aten.as_strided
        return view.default, (tensor, *layout, tensor.storage_offset())

    def _real_body(self, op: Any) -> Callable[..., Any] | None:
        """What a custom op runs on a GPU, if that is Python. Its fake body launches nothing."""
        if (definition := OPDEFS.get(op._name)) is not None:
            return definition._backend_fns.get("cuda") or definition._backend_fns.get(None)  # type: ignore[no-any-return]
        name = op._schema.name.replace("::", "/") + (
            f".{op._schema.overload_name}" * bool(op._schema.overload_name)
        )
        for key in _GPU_KEYS:
            if f"{name}/{key}" in torch.library._impls:
                return lambda *args, key=key, **kwargs: _call_registered(op, key, args, kwargs)
        return None

    def _item(self, tensor: Any) -> Any:
        symbols, storage = self.shape_env, self.memory.of(tensor)
        offset = symbols.term(tensor.storage_offset())
        if offset in storage.scalars:
            return storage.scalars[offset]
        if tensor.dtype is torch.bool:
            value = symbols.decide(equal(symbols.datum(0, 1), 1))
        elif tensor.dtype.is_floating_point:
            value = symbols.float_datum()
        else:
            limits = torch.iinfo(tensor.dtype)
            datum = symbols.datum(limits.min, min(limits.max, S64.high))
            if storage.promise is not None and not storage.is_launched:
                symbols.require(within(datum, storage.promise.low, storage.promise.high))
                symbols.path.assumptions[storage.promise.description] = None
            value = symbols.integer(datum)
        storage.scalars[offset] = value
        return value


class Literals(CudaAsCpu):
    """`torch.tensor` would need the sizes among its elements as numbers, and would forget its integers."""

    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        self._tensors = tensors

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func not in (torch.tensor, torch.as_tensor) or not args or isinstance(args[0], torch.Tensor):
            return super().__torch_function__(func, types, args, kwargs)
        numbers, structure = pytree.tree_flatten(
            list(args[0]) if isinstance(args[0], torch.Size) else args[0]
        )
        plain = [each.node.hint if isinstance(each, _SYMBOLIC) else each for each in numbers]
        result = super().__torch_function__(func, types, (structure.unflatten(plain), *args[1:]), kwargs)
        if any(isinstance(each, _SYMBOLIC) for each in numbers):
            result = torch.zeros_like(result).requires_grad_(result.requires_grad)
        self._tensors.memory.record_literal(result, numbers)
        return result


def _reshaped(tensor: Any, asked: list[Any]) -> tuple[Any, ...]:
    """The operands of `as_strided` for a view of a contiguous tensor. torch's own has far more guards."""
    shape, count = list(asked), tensor.numel()
    free = [axis for axis, extent in enumerate(shape) if extent == -1]
    given = math.prod(extent for axis, extent in enumerate(shape) if axis not in free)
    if len(free) == 1 and given != 0:
        shape[free[0]] = count // given
    if any(extent < 0 for extent in shape) or math.prod(shape) != count:
        raise RuntimeError(f"shape '{asked}' is invalid for input of size {count}")
    strides = [math.prod(torch.sym_max(1, each) for each in shape[axis + 1 :]) for axis in range(len(shape))]
    return tensor, shape, strides, tensor.storage_offset()


def _call_registered(op: Any, key: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    return op._op_dk(getattr(torch._C.DispatchKey, key), *args, **kwargs)
