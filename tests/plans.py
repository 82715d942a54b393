"""Small plans written directly in the kernel IR, so that backends are tested without the planner."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir, walk
from inbounds.analysis.kernel.device import H100
from inbounds.analysis.kernel.plan import Allocation, Array, Launch, Place, Plan
from inbounds.emitters.cuda import print_cuda
from inbounds.indexing.expr import as_expr
from inbounds.program import load
from inbounds.runtime.compilers import NVCC_FLAGS, find_nvcc

U32 = ElementType.U32
TARGETS = ["host", "checked", pytest.param("cuda", marks=pytest.mark.gpu)]


def loaded(plan, target):
    return load(plan, **settings(target), prove=False)


def buffer(name, element, *shape, space=ir.Space.GLOBAL):
    return ir.Buffer(name, element, tuple(map(as_expr, shape)), space)


def op(operator, left, right, machine_type=U32):
    return ir.IndexOp(operator, machine_type, left, right)


def position(threads, lanes=1):
    """This thread's first element, where each takes `lanes` of them."""
    return op("*", op("+", op("*", ir.BLOCK, threads), ir.THREAD), lanes)


def at(memory, offset, lanes=1):
    return ir.Access(memory, (), offset, lanes)


def when(comparison, *statements):
    return ir.If((), (comparison,), ir.Block(statements), ir.Block())


def at_most(left, right):
    return ir.Comparison("<=", U32, left, right)


def kernel(statements, blocks=1, threads=32, name="test", **details):
    """Its parameters are the global buffers that it only reads, then those that it writes."""
    body = ir.Block(tuple(statements))
    accesses = list(walk.accesses(body))
    written = {each.access.buffer for each in accesses if not isinstance(each, ir.Load)}
    used = sorted(dict.fromkeys(each.access.buffer for each in accesses), key=written.__contains__)
    parameters = tuple(each for each in used if each.space is ir.Space.GLOBAL)
    scratch = tuple(each for each in used if each not in parameters)
    return ir.Kernel(name, as_expr(blocks), threads, parameters, body, scratch, **details)


def place(allocation, offset=0):
    return Place(allocation, as_expr(offset))


def plan_of(kernels, inputs, outputs, steps=None, others=(), sizes=()):
    """Allocations are the inputs, the outputs, then `others`. Without steps, each kernel runs once."""
    buffers = [*inputs, *outputs]
    kinds = ["parameter"] * len(inputs) + ["result"] * len(outputs)
    allocations = [
        Allocation(kind, each.size * each.type.bytes) for kind, each in zip(kinds, buffers, strict=True)
    ]
    arrays = tuple(Array(each.name, number, each.type, each.shape) for number, each in enumerate(buffers))
    if steps is None:
        places = {each: place(number) for number, each in enumerate(buffers)}
        steps = [Launch(n, tuple(places[each] for each in k.parameters)) for n, k in enumerate(kernels)]
    return Plan(
        "test", H100, arrays[: len(inputs)], arrays[len(inputs) :], (*allocations, *others),
        tuple(kernels), tuple(steps), tuple(sizes),
    )  # fmt: skip


def settings(target):
    """The arguments of `compile` for one of `TARGETS`."""
    return {"backend": "host" if target == "checked" else target, "checked": target == "checked"}


def compiles_with_nvcc(plan):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.cu").write_text(print_cuda(plan.kernels), encoding="utf-8")
        command = [find_nvcc(), "--cubin", f"-arch={plan.device.arch}", *NVCC_FLAGS, "kernels.cu"]
        return subprocess.run(command, cwd=folder).returncode == 0
