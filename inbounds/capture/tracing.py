"""One run of the wrapper on fake tensors, forward and backward."""

from __future__ import annotations

import contextlib
import functools
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch._library.triton import set_wrap_triton_enabled
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _pytree as pytree

from inbounds.analysis.proofs.model.terms import MEANINGS, Op, Term, walk
from inbounds.capture.examples import Inputs
from inbounds.capture.integers import Integers
from inbounds.capture.launch import Launch, Step, Tensor
from inbounds.capture.launching import Recorder
from inbounds.capture.memory import Memory, Storage
from inbounds.capture.symbols import Impossible, Path, Symbols
from inbounds.capture.tensors import MendedFunctions, Tensors

_SYMBOLIC_MEANINGS = {**MEANINGS, Op.MIN: torch.sym_min, Op.MAX: torch.sym_max}


@dataclass(frozen=True)
class Trace:
    path: Path
    steps: tuple[Step, ...]
    storages: tuple[Storage, ...]
    returned: Mapping[int, Term]  # the storages of the results, and how many bytes each has
    error: Exception | None = None  # what the wrapper raised


class Tracer:
    def __init__(self, inputs: Inputs, symbols: Symbols, backward: bool) -> None:
        self.inputs, self.symbols, self.backward = inputs, symbols, backward
        self.tensors = Tensors(symbols)
        self._integers = Integers()
        self._plain: dict[object, Trace] = {}

    def trace(self, values: Mapping[Term, int], is_concrete: bool = False, is_exact: bool = False) -> Trace:
        """Runs the wrapper at these values of the sizes, and of any data that it reads."""
        while True:
            self.symbols.begin(path := Path(dict(values), is_concrete, is_exact), self.inputs.example)
            memory = self.tensors.memory = Memory(self.symbols)
            recorder, returned, error = Recorder(self.tensors), {}, None
            try:
                with self._patched(), recorder.patched():
                    returned = {each.storage: each.bytes for each in map(memory.describe, self._run())}
            except Impossible:
                pass
            except Exception as raised:
                error = raised
            self.symbols.deadline.check()
            if not sum(self._integers.shadow(pin.scope, pin.span.text) for pin in path.pins if pin.span):
                return Trace(path, tuple(recorder.steps), tuple(memory.storages.values()), returned, error)

    def launches(self, launch: Launch, values: Mapping[Term, int]) -> bool:
        """Whether the wrapper makes this launch when it is given plain integers."""
        if (key := tuple(values.items())) not in self._plain:
            self._plain[key] = self.trace(values, is_concrete=True)
        made = [
            each for step in self._plain[key].steps for each in step.launches if each.kernel is launch.kernel
        ]
        return launch.outline(values) in [each.outline(self._plain[key].path.values) for each in made]

    @contextlib.contextmanager
    def _patched(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            undo.enter_context(warnings.catch_warnings(action="ignore"))
            undo.enter_context(patch.object(logging.getLogger(FakeTensor.__module__), "disabled", True))
            if "torch._dynamo" in sys.modules:  # or else nothing has been given to `torch.compile`
                undo.enter_context(torch.compiler.set_stance("force_eager"))
            undo.enter_context(set_wrap_triton_enabled(False))
            undo.enter_context(
                patch.object(FakeTensor, "data_ptr", lambda tensor: self.tensors.address(tensor))
            )
            undo.enter_context(patch.object(torch.Tensor, "backward", _backward))
            undo.enter_context(self._integers.patched())
            undo.enter_context(self.tensors)
            undo.enter_context(MendedFunctions(self.tensors))
            yield

    def _run(self) -> list[Any]:
        """The tensors that the wrapper returns, and the gradients."""
        bases: dict[int, Any] = {}
        made = {name: self._tensor(name, tensor, bases) for name, tensor in self.inputs.tensors.items()}
        leaves = [each for each in made.values() if each.requires_grad]
        made |= {name: self._integer(term) for name, term in self.inputs.integers.items()}
        arguments, keywords = self.inputs.filled(made)
        function = self.inputs.call.function
        if isinstance(function, torch.nn.Module):
            state = {**dict(function.named_parameters()), **dict(function.named_buffers())}
            fakes = {name: self.tensors.adopt(each).detach() for name, each in state.items()}
            leaves += [fakes[name].requires_grad_() for name, each in state.items() if each.requires_grad]
            function = functools.partial(_call_module, function, fakes)
        with torch.enable_grad() if self.backward else contextlib.nullcontext():
            results = [
                each
                for each in pytree.tree_leaves(function(*arguments, **keywords))
                if isinstance(each, torch.Tensor)
            ]
        if self.backward:
            outputs = [each for each in results if each.requires_grad]
            if not outputs:
                raise RuntimeError("no result requires a gradient, so there is no backward pass")
            results += _gradients(outputs, [each.new_ones(each.shape) for each in outputs], leaves)
        return [each for each in results if isinstance(each, FakeTensor) and each.layout is torch.strided]

    def _integer(self, term: Term) -> Any:
        known: dict[Term, Any] = {}
        for part in walk(term):
            operands = [known[operand] for operand in part.operands]
            if part.op is Op.VARIABLE:
                known[part] = self.symbols.integer(part)
            else:
                known[part] = _SYMBOLIC_MEANINGS[part.op](*operands) if operands else part.label
        return known[term]

    def _tensor(self, name: str, tensor: Tensor, bases: dict[int, Any]) -> Any:
        shape, strides = [*map(self._integer, tensor.shape)], [*map(self._integer, tensor.strides)]
        if tensor.storage in bases:
            base = bases[tensor.storage].detach()
            if base.dtype != tensor.dtype:
                base = base.as_strided([0], [1], 0).view(tensor.dtype)
            fake = base.as_strided(shape, strides, tensor.start.value).detach()
        else:
            fake = torch.empty_strided(shape, strides, dtype=tensor.dtype, device="cpu")
            if tensor.start.value:
                fake = fake.as_strided(shape, strides, tensor.start.value).detach()
            bases[tensor.storage] = fake
        storage = self.tensors.memory.of(fake)
        is_shared = sum(each.storage == tensor.storage for each in self.inputs.tensors.values()) > 1
        storage.input, storage.promise, storage.allocated_at = (
            name,
            None if is_shared else tensor.promise,
            None,
        )
        is_differentiable = tensor.dtype.is_floating_point or tensor.dtype.is_complex
        wanted = self.backward or getattr(self.inputs.leaves[name], "requires_grad", False)
        return fake.requires_grad_(wanted and is_differentiable)


def _call_module(module: Any, state: dict[str, Any], *arguments: Any, **keywords: Any) -> Any:
    return torch.func.functional_call(module, state, arguments, keywords)


def _gradients(outputs: list[Any], seeds: list[Any], leaves: list[Any]) -> list[Any]:
    """`torch.autograd.grad` is handed to the function mode, which is off while it handles a call."""
    engine = torch.autograd.Variable._execution_engine
    found = engine.run_backward(tuple(outputs), tuple(seeds), False, False, tuple(leaves), True, False)
    return [each for each in found if each is not None]


def _backward(
    tensor: Any,
    gradient: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = (),
) -> None:
    """`Tensor.backward`, with the function mode left on."""
    seed = torch.ones_like(tensor) if gradient is None else gradient
    keeps_graph = create_graph if retain_graph is None else retain_graph
    engine = torch.autograd.Variable._execution_engine
    engine.run_backward((tensor,), (seed,), keeps_graph, create_graph, tuple(inputs or ()), True, True)
