"""Records `kernel[grid](...)` instead of running it, under every configuration of an autotuner."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton
import triton.language as tl
from torch.utils import _pytree as pytree
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction, TensorWrapper
from triton.tools.tensor_descriptor import TensorDescriptor

from inbounds.analysis.proofs.model.terms import ONE, Term, equal
from inbounds.capture.compiling import OPTIONS
from inbounds.capture.launch import Argument, Constant, Descriptor, Float, Group, Launch, Step, Tensor
from inbounds.capture.places import callee, users_span
from inbounds.capture.symbols import Path, Symbols
from inbounds.capture.tensors import Tensors

# What a compiled kernel is said to use. Wrappers size persistent grids by these.
_REGISTERS, _SHARED_BYTES = 32, 16_384
_RECORDERS: list[Recorder] = []  # of the calls that are running, innermost last. All threads share them.


class _Compiled:
    """What a launch returns in place of a compiled kernel. A wrapper may keep it, even after the proof."""

    n_spills = 0

    def __init__(self, maker: Recorder, kernel: Any, constexprs: Mapping[int, Any]) -> None:
        self._maker, self._kernel, self._constexprs = weakref.ref(maker), kernel, constexprs
        self._numbers = pytree.tree_map(_as_number, dict(constexprs))

    def _init_handles(self) -> None:
        pass

    def _made_up(self, value: Any) -> Any:
        _assume(f"a compiled kernel uses {_REGISTERS} registers and {_SHARED_BYTES} bytes of shared memory")
        return value

    @property
    def n_regs(self) -> Any:
        return self._made_up(_REGISTERS)

    @property
    def metadata(self) -> Any:
        return self._made_up(SimpleNamespace(shared=_SHARED_BYTES))

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        def launch(*arguments: Any, stream: object = None) -> Any:
            _assume(f"{self._kernel.__name__}, once compiled, is launched as Triton specialised it")
            # In a later call the sizes are others, but the constexprs are what they were.
            is_same_call = bool(_RECORDERS) and _RECORDERS[-1] is self._maker()
            fixed = self._constexprs if is_same_call else self._numbers
            count = len(self._kernel.params)
            return self._kernel[grid](*[fixed[at] if at in fixed else arguments[at] for at in range(count)])

        return launch


class _Tuned:
    """What an autotuner returns: the compiled kernel of whichever configuration won."""

    def __init__(self, candidates: list[Any], kernels: Mapping[int, Any]) -> None:
        self._candidates = candidates  # shrinks to one if the wrapper asks which won
        self._kernels = kernels  # by the configuration's `id`

    def __getattr__(self, name: str) -> Any:
        return getattr(next(iter(self._kernels.values())), name)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        def launch(*arguments: Any, stream: object = None) -> None:
            if not _RECORDERS:  # after the proof, any configuration serves
                self._kernels[id(self._candidates[0])][grid](*arguments)
                return
            with _RECORDERS[-1].as_alternatives():
                for each in self._candidates:
                    self._kernels[id(each)][grid](*arguments)

        return launch


def _as_number(value: Any) -> Any:
    return value.node.hint if isinstance(value, torch.SymInt | torch.SymBool | torch.SymFloat) else value


def _assume(words: str) -> None:
    if _RECORDERS:
        _RECORDERS[-1].path.assumptions[words] = None


class Recorder:
    def __init__(self, tensors: Tensors) -> None:
        self._tensors = tensors
        self._symbols: Symbols = tensors.shape_env
        self.steps: list[Step] = []
        self._tuning: list[Launch] | None = None  # the launches of the autotuner that is running
        self._tuned: dict[int, Any] = {}  # each autotuner's configurations, until the wrapper asks which won

    @property
    def path(self) -> Path:
        return self._symbols.path

    @contextlib.contextmanager
    def patched(self) -> Iterator[None]:
        def tune(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
            return self._tune(tuner, arguments, keywords)

        def run(kernel: Any, *arguments: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
            return self._run(kernel, grid, arguments, keywords, is_launched=not warmup)

        def warm_up(kernel: Any, *arguments: Any, grid: Any, **keywords: Any) -> Any:
            return self._run(kernel, grid, arguments, keywords, is_launched=False)

        with contextlib.ExitStack() as undo:
            _RECORDERS.append(self)
            undo.callback(_RECORDERS.remove, self)
            undo.enter_context(patch.multiple(JITFunction, run=run, warmup=warm_up))
            for kind in _with_subclasses(Autotuner):
                undo.enter_context(patch.object(kind, "run", tune))
            undo.enter_context(patch.object(Autotuner, "best_config", property(self._winner), create=True))
            yield

    def _tune(self, tuner: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        named = dict(zip(tuner.arg_names, arguments, strict=False))
        configurations = tuner.configs
        if tuner.early_config_prune and len(configurations) > 1:
            configurations = tuner.early_config_prune(configurations, named, **keywords)
        # Only a heuristic, or a parameter of that name, lets an option such as `num_warps` reach the code.
        sees_options = not isinstance(tuner.fn, JITFunction)
        distinct = {
            repr(
                [item for item in each.all_kwargs().items() if sees_options or item[0] in tuner.arg_names]
            ): each
            for each in configurations
        }
        candidates = self._tuned[id(tuner)] = list(distinct.values())
        kernels = {}
        with self.as_alternatives():
            for each in distinct.values():
                if each.pre_hook is not None:
                    each.pre_hook({**named, **keywords, **each.all_kwargs()})
                kernels[id(each)] = tuner.fn.run(*arguments, **keywords, **each.all_kwargs())
        return _Tuned(candidates, kernels)

    @contextlib.contextmanager
    def as_alternatives(self) -> Iterator[None]:
        """The launches made inside are one step, of which a real call makes just one."""
        outer = self._tuning
        launches = self._tuning = [] if outer is None else outer
        try:
            yield
        finally:
            self._tuning = outer
        if outer is None and launches:
            self._add_step(launches)

    def _winner(self, tuner: Any) -> Any:
        choices = self._tuned.setdefault(id(tuner), list(tuner.configs))
        if len(choices) > 1:
            choice = self._symbols.datum(0, len(choices) - 1)
            chosen = self._symbols.value(choice)
            self._symbols.decide(equal(choice, chosen))
            choices[:] = [choices[chosen]]
        return choices[0]

    def _run(
        self,
        kernel: Any,
        grid: Any,
        arguments: tuple[Any, ...],
        keywords: Mapping[str, Any],
        is_launched: bool,
    ) -> _Compiled:
        for name in keywords.keys() - {*kernel.arg_names, *vars(OPTIONS)}:
            raise TypeError(f"{kernel.__name__} got an unexpected keyword argument {name!r}")
        own = {name: value for name, value in keywords.items() if name in kernel.arg_names}
        bound = kernel.signature.bind(*arguments, **own)
        bound.apply_defaults()
        if is_launched:
            converted = [
                self._argument(bound.arguments[each.name], each.is_constexpr) for each in kernel.params
            ]
            extents = tuple(grid(bound.arguments) if callable(grid) else grid)
            if not 1 <= len(extents) <= 3:
                raise ValueError(f"a grid has 1 to 3 axes, not {len(extents)}")
            x, y, z = *map(self._extent, extents), *[ONE] * (3 - len(extents))
            launch = Launch(
                kernel, tuple(converted), (x, y, z), self._symbols.path.known, callee(users_span())
            )
            if self._tuning is None:
                self._add_step([launch])
            else:
                self._tuning.append(launch)
        constexprs = {at: bound.arguments[p.name] for at, p in enumerate(kernel.params) if p.is_constexpr}
        return _Compiled(self, kernel, constexprs)

    def _add_step(self, launches: list[Launch]) -> None:
        """Numbers the storages anew, so that a launch is the same on every path that makes it."""
        self._symbols.deadline.check()
        memory = self._tensors.memory
        numbers = list(
            dict.fromkeys(each.storage for launch in launches for each in launch.tensors().values())
        )
        storages = [memory.numbered(number) for number in numbers]

        blank = frozenset(
            at for at, each in enumerate(storages) if each.allocated_at and not each.is_initialised
        )

        def renumbered(_: str, tensor: Tensor) -> Tensor:
            number = numbers.index(tensor.storage)
            return replace(tensor, storage=number, must_be_filled=number in blank and memory.is_whole(tensor))

        distinct = tuple(dict.fromkeys(launch.with_tensors(renumbered) for launch in launches))
        sources = tuple(each.sources | {each.number} for each in storages)
        self.steps.append(Step(distinct, self._symbols.path.condition, tuple(numbers), sources, blank))
        for each in storages:
            each.is_launched = True
            each.scalars.clear()

    def _extent(self, value: Any) -> Term:
        value = value.item() if isinstance(value, torch.Tensor) else tl.core._unwrap_if_constexpr(value)
        return self._symbols.term(value if isinstance(value, torch.SymInt) else value.__index__())

    def _tensor(self, tensor: Any) -> Tensor:
        if isinstance(tensor, TensorWrapper):
            return replace(self._tensor(tensor.base), dtype=tensor.dtype, promise=None)
        fake = self._tensors.adopt(tensor)
        if fake.constant is not None:  # torch would go on taking it for what it was made with
            self._tensors.fake_tensor_converter.invalidate_constant_aliases(fake.constant)
        return self._tensors.memory.describe(fake)

    def _argument(self, value: Any, is_constexpr: bool) -> Argument:
        if isinstance(value, tl.constexpr):
            return self._argument(value.value, is_constexpr=True)
        if isinstance(value, tuple | list):
            kind = type(value) if hasattr(value, "_fields") else tuple
            return Group(tuple(self._argument(item, is_constexpr) for item in value), kind)
        if isinstance(value, torch.SymInt | torch.SymBool):
            return self._symbols.term(value)
        if isinstance(value, torch.SymFloat):
            return Float(value.node.expr if is_constexpr else None)
        if (
            is_constexpr
            or value is None
            or isinstance(value, str | tl.dtype | triton.runtime.jit.JITCallable)
        ):
            return Constant(value, type(value))
        if isinstance(value, torch.Tensor | TensorWrapper):
            return self._tensor(value)
        if isinstance(value, TensorDescriptor):
            shape, strides = (tuple(map(self._symbols.term, each)) for each in (value.shape, value.strides))
            return Descriptor(self._tensor(value.base), shape, strides, tuple(map(int, value.block_shape)))
        if isinstance(value, int):
            return self._symbols.term(value)
        if isinstance(value, float):
            return Float()
        raise TypeError(f"Triton takes no argument of type {type(value).__name__}")


def _with_subclasses(kind: type) -> Iterator[type]:
    """A subclass's own `run` would time the configurations, or look one up."""
    yield kind
    subclasses: list[type] = kind.__subclasses__()
    for each in subclasses:
        yield from _with_subclasses(each)
