"""Runs a plan without a GPU: kernels of tiles in Triton's interpreter, and the others on the host."""

import os

import numpy as np

from inbounds.analysis.kernel.plan import Choice, Copy, arrays, rewritten
from inbounds.emitters.cuda.names import kernel_symbols
from inbounds.emitters.triton.printer import print_triton
from inbounds.emitters.triton.spelling import pointer_type
from inbounds.runtime.memory import from_bytes, to_bytes
from inbounds.runtime.signature import shape_of
from inbounds.runtime.triton import jit_function
from tests import plans

_TORCH_TYPES = {"fp": "float", "bf": "bfloat", "i": "int", "u": "uint"}


def start():
    """Triton reads this when it is imported, so the interpreter needs a process of its own."""
    os.environ["TRITON_INTERPRET"] = "1"


def interpret(plan, inputs, option=0):
    memory = [
        np.frombuffer(each.contents.ljust(each.bytes.constant, b"\xa5"), np.uint8).copy()
        for each in plan.allocations
    ]
    for array, values in zip(arrays(plan.parameters), inputs, strict=True):
        memory[array.allocation][:] = to_bytes(values, array)

    def at(place, count):
        return memory[place.allocation][place.offset.constant :][: count.constant]

    for step in rewritten(
        plan.steps, lambda step: step.options[option] if isinstance(step, Choice) else [step]
    ):
        if isinstance(step, Copy):
            at(step.target, step.bytes)[:] = at(step.source, step.bytes)
            continue
        kernel = plan.kernels[step.kernel]
        blocks = [
            at(place, each.size * each.type.bytes)
            for place, each in zip(step.arguments, kernel.parameters, strict=True)
        ]
        (_run_tiles if kernel.tiles else _run_on_host)(kernel, blocks)
    return tuple(
        from_bytes(memory[each.allocation], each, shape_of(each, {})) for each in arrays(plan.result)
    )


def _run_tiles(kernel, blocks):
    import torch

    tensors = []
    for block, buffer in zip(blocks, kernel.parameters, strict=True):
        name = pointer_type(buffer.type)[1:]
        family = name.rstrip("0123456789")
        tensors.append(
            torch.from_numpy(block).view(getattr(torch, _TORCH_TYPES[family] + name[len(family) :]))
        )
    with np.errstate(all="ignore"):
        jit_function(print_triton([kernel]), *kernel_symbols([kernel]))[(kernel.grid.constant,)](*tensors)


def _run_on_host(kernel, blocks):
    given = [
        (each, block)
        for each, block in zip(kernel.parameters, blocks, strict=True)
        if each not in kernel.fills
    ]
    program = plans.loaded(plans.plan_of([kernel], [each for each, _ in given], kernel.fills), "host")
    shaped = [block.view(each.type.dtype).reshape([n.constant for n in each.shape]) for each, block in given]
    for buffer, values in zip(kernel.fills, program(*shaped), strict=True):
        blocks[kernel.parameters.index(buffer)][:] = values.reshape(-1).view(np.uint8)
