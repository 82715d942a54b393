"""A script that makes the user's call at the shapes of a witness."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inbounds.analysis.proofs.model.terms import Term, evaluate
from inbounds.analysis.proofs.report.claims import Claim
from inbounds.analysis.proofs.report.text import printable
from inbounds.capture.examples import Inputs
from inbounds.capture.launch import Tensor
from inbounds.indexing.errors import ArgumentError

_HEAD = """\
# Run it on a GPU, as: compute-sanitizer --tool memcheck python SCRIPT
import os
import sys

os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"  # or else a stray access lands in torch's own pool

import torch
"""
_BACKWARD = """\
outputs = [each for each in torch.utils._pytree.tree_leaves(result) if getattr(each, "requires_grad", False)]
torch.autograd.backward(outputs, [torch.ones_like(each).contiguous() for each in outputs])"""


class _Code(str):
    """Text that shows as itself inside the `repr` of a tuple or a dictionary."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class Reproducer:
    inputs: Inputs
    backward: bool
    claim: Claim
    values: Mapping[Term, int]
    contents: Mapping[str | None, Mapping[int, int]]  # of the arguments, by position

    def script(self) -> str:
        claim, inputs = self.claim, self.inputs
        module, name = _importable(inputs.call.function)
        variables = {
            name: _Code(name if name.isidentifier() else f"tensor{at}")
            for at, name in enumerate(inputs.tensors)
        }
        integers = {name: evaluate(term, self.values) for name, term in inputs.integers.items()}
        arguments, keywords = inputs.filled(
            {**{each: _Code(f"{text}_") for each, text in variables.items()}, **integers}
        )
        call = ", ".join(
            [*map(repr, arguments), *[f"{keyword}={value!r}" for keyword, value in keywords.items()]]
        )
        lines = [
            printable(f"# {claim.kind} in {claim.kernel}, at {claim.span}: {claim.reason}"),
            _HEAD,
            *[f"sys.path.append({folder!r})" for folder in _folders(module)],
            f"import {module}\n",
            *[
                line
                for each, tensor in inputs.tensors.items()
                for line in self._made(f"{variables[each]}_", each, tensor)
            ],
            f"result = {module}.{name}({call})",
            *[_BACKWARD] * self.backward,
            "torch.cuda.synchronize()",
        ]
        return "\n".join(lines)

    def _made(self, variable: str, name: str, tensor: Tensor) -> Iterator[str]:
        shape, strides = (
            [evaluate(term, self.values) for term in each] for each in (tensor.shape, tensor.strides)
        )
        length = evaluate(tensor.bytes, self.values) // tensor.element_bytes
        promise = tensor.promise
        least = evaluate(promise.low, self.values) if promise and promise.low is not None else 0
        if promise and promise.is_distinct:
            yield f'{variable} = torch.arange({least}, {least + length}, dtype={tensor.dtype}, device="cuda")'
        else:
            filler = 1 if tensor.dtype.is_floating_point else least
            yield f'{variable} = torch.full([{length}], {filler}, dtype={tensor.dtype}, device="cuda")'
        for position, value in sorted(self.contents.get(name, {}).items()):
            if 0 <= position < length:
                yield f"{variable}[{position}{':' * bool(promise and promise.is_sorted)}] = {value}"
        gradient = ".requires_grad_()" * (self.backward and tensor.dtype.is_floating_point)
        yield f"{variable} = {variable}.as_strided({shape}, {strides}){gradient}"


def _folders(module: str) -> list[str]:
    """The one that the module was imported from."""
    path = Path(sys.modules[module.partition(".")[0]].__file__ or "")
    return [str(path.parents[path.stem == "__init__"])] if path.name else []


def _importable(function: Any) -> tuple[str, str]:
    """Its module, and its name there."""
    owner = getattr(function, "__self__", None)
    named = owner if isinstance(owner, type) else getattr(function, "_init_fn", function)
    module, name = getattr(named, "__module__", None), getattr(named, "__qualname__", "<")
    if module in (None, "__main__") or module not in sys.modules or "<" in name:
        raise ArgumentError("a script can call only a function that has a name in an imported module")
    return module, f"{name}.{function.__name__}" if named is owner else name
