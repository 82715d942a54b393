"""Fake tensors that follow a wrapper into custom ops, and give it symbols for the data that it reads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._library.custom_ops import OPDEFS
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils import _pytree as pytree

from inbounds.analysis.proofs.model.machine import S64
from inbounds.analysis.proofs.model.terms import equal, within
from inbounds.capture.gpu import CudaAsCpu
from inbounds.capture.memory import Memory
from inbounds.capture.places import users_span
from inbounds.capture.symbols import Symbols
from inbounds.capture.views import reshaped, squeezed

_TORCHS_OWN = frozenset({"aten", "prim", "prims", "profiler"})
_GPU_KEYS = ("CUDA", "CompositeExplicitAutograd")  # where a custom op's real body is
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
            with self, MendedFunctions(self):
                return body(*args, **kwargs)
        name = func.overloadpacket.__name__
        if name == "_local_scalar_dense" and args[0].constant is None:
            return self._item(args[0])
        if name in ("equal", "allclose"):
            return self.shape_env.decide(equal(self.shape_env.datum(0, 1), 1))
        if name in ("squeeze", "squeeze_"):
            view = torch.ops.aten.as_strided_ if func._schema.is_mutable else torch.ops.aten.as_strided
            func, args = view.default, (args[0], *squeezed(*args))
        elif func in _VIEWS and (layout := reshaped(args[0], args[1], self.shape_env.term)) is not None:
            func, args = torch.ops.aten.as_strided.default, (args[0], *layout)
        self._is_in_op = True
        try:
            with enable_python_dispatcher():  # torch's shape rules in C++ need numbers, as for `pad`
                result = super().dispatch(func, types, args, kwargs)
        finally:
            self._is_in_op = False
        self.memory.record(func, tuple(args), kwargs, result, users_span)
        return result

    def _real_body(self, op: Any) -> Callable[..., Any] | None:
        """What a custom op runs on a GPU, if that is Python. Its fake body launches nothing."""
        if (definition := OPDEFS.get(op._name)) is not None:
            return definition._backend_fns.get("cuda") or definition._backend_fns.get(None)  # type: ignore[no-any-return]
        name = op._schema.name.replace("::", "/") + (
            f".{op._schema.overload_name}" * bool(op._schema.overload_name)
        )
        if any(f"{name}/{key}" in torch.library._impls for key in _GPU_KEYS):
            return functools.partial(op.redispatch, torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA))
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


class MendedFunctions(CudaAsCpu):
    """Mends the functions that go wrong on fake tensors before they reach an op.

    `torch.tensor` would need the sizes among its elements as numbers, and would forget its integers.
    `one_hot` would keep its input's layout, though a real result is contiguous.
    """

    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        self._tensors = tensors

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.one_hot:
            result = super().__torch_function__(func, types, args, kwargs)
            return result.clone(memory_format=torch.contiguous_format)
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
