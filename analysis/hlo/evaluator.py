"""The reference interpreter: what a computation means, worked out with NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from inbounds.analysis.hlo.module import Computation, Instruction, post_order
from inbounds.analysis.hlo.opcodes import ELEMENTWISE, require_runnable
from inbounds.analysis.hlo.types import ArrayShape, Shape, leaves
from inbounds.analysis.hlo.values import elementwise, indexed, movement, reductions, scans
from inbounds.analysis.hlo.values.formats import Array
from inbounds.indexing.errors import ArgumentError, LimitError

Value: TypeAlias = "Array | tuple[Value, ...]"

# On scalars, the values of these ops can be computed for many positions at once.
_POINTWISE = ELEMENTWISE | {
    *(
        "parameter",
        "constant",
        "tuple",
        "get-tuple-element",
        "opt-barrier",
        "bitcast-convert",
        "call",
        "fusion",
    )
}


def evaluate(computation: Computation, arguments: Sequence[Value]) -> Value:
    """The computation's result, in new row-major arrays. A tuple's argument or result is a tuple."""
    require_runnable(computation)
    if len(arguments) != len(computation.parameters):
        expected = len(computation.parameters)
        raise ArgumentError(f"{computation.name} takes {expected} arguments, not {len(arguments)}")
    checked = [
        _checked(p, p.shape, value) for p, value in zip(computation.parameters, arguments, strict=True)
    ]
    with np.errstate(all="ignore"):
        result = _Interpreter().call(computation, checked)
    try:
        return _copied(result)
    except MemoryError:
        raise _out_of_memory(computation.root) from None


def _checked(parameter: Instruction, shape: Shape, value: object) -> Value:
    if isinstance(shape, ArrayShape):
        if not isinstance(value, np.ndarray | np.generic):
            raise parameter.error(
                ArgumentError, f"expected a NumPy array of {shape}, not {type(value).__name__}"
            )
        if (value.dtype, value.shape) != (shape.element.dtype, shape.dimensions):
            raise parameter.error(ArgumentError, f"expected {shape}, not {value.dtype}{list(value.shape)}")
        return np.asarray(value)
    if not isinstance(value, tuple | list) or len(value) != len(shape.parts):
        raise parameter.error(ArgumentError, f"expected a tuple of {len(shape.parts)} for {shape}")
    return tuple(map(partial(_checked, parameter), shape.parts, value))


def _copied(value: Value) -> Value:
    return tuple(map(_copied, value)) if isinstance(value, tuple) else np.array(value, order="C")


def _out_of_memory(instruction: Instruction) -> LimitError:
    needed = sum(leaf.size * leaf.element.bytes for leaf in leaves(instruction.shape))
    return instruction.error(LimitError, f"out of memory: the result alone needs {needed:,} bytes")


class _Step(NamedTuple):
    instruction: Instruction
    last_read: list[Instruction]  # operands that no later step needs


def _steps(computation: Computation) -> list[_Step]:
    """The instructions that the root depends on, but for parameters, in the order written."""
    steps = []
    needed = {computation.root}
    for instruction in reversed(computation.instructions):
        if instruction in needed and instruction.opcode != "parameter":
            steps.append(_Step(instruction, list(set(instruction.operands) - needed)))
            needed.update(instruction.operands)
    return steps[::-1]


def _is_pointwise(computation: Computation) -> bool:
    return all(
        instruction.opcode in _POINTWISE and not any(leaf.rank for leaf in leaves(instruction.shape))
        for reached in post_order([computation], lambda caller: caller.called)
        for instruction in reached.instructions
    )


class _Interpreter:
    """One evaluation. Values are never written to once made, so they may share memory."""

    def __init__(self) -> None:
        self._steps = cache(_steps)
        self._is_pointwise = cache(_is_pointwise)
        self._values: Mapping[str, Callable[..., Value]] = {
            **elementwise.VALUES,
            **movement.VALUES,
            "constant": lambda op: op.attributes["literal"],
            "tuple": lambda op, *parts: parts,
            "get-tuple-element": lambda op, parts: parts[op.attributes["index"]],
            "opt-barrier": lambda op, value: value,
            "gather": indexed.gather,
            "scatter": partial(indexed.scatter, self.apply),
            "sort-ids": indexed.sort_ids,
            "count-below": indexed.count_below,
            "with-offsets": lambda op, ids, offsets: ids,
            "reduce": partial(reductions.reduce, self.apply),
            "reduce-window": partial(reductions.reduce_window, self.apply),
            "select-and-scatter": partial(reductions.select_and_scatter, self.apply),
            "scan": partial(scans.scan, self.call),
            "dot": reductions.dot,
            "convolution": reductions.convolution,
            "map": lambda op, *arrays: self.apply(op.attributes["to_apply"], arrays)[0],
            "call": lambda op, *arguments: self.call(op.attributes["to_apply"], arguments),
            "fusion": lambda op, *arguments: self.call(op.attributes["calls"], arguments),
            "while": self._while,
            "conditional": self._conditional,
        }

    def call(self, computation: Computation, arguments: Sequence[Value]) -> Any:
        live = dict(zip(computation.parameters, arguments, strict=True))
        for instruction, last_read in self._steps(computation):
            compute = self._values[instruction.opcode]
            try:
                live[instruction] = compute(instruction, *map(live.__getitem__, instruction.operands))
            except MemoryError:
                raise _out_of_memory(instruction) from None
            for operand in last_read:
                del live[operand]
        return live[computation.root]

    def apply(self, computation: Computation, arrays: Sequence[Array]) -> list[Array]:
        """A computation of scalars, run at every position of equally shaped arrays."""
        shape = arrays[0].shape
        if self._is_pointwise(computation):
            return [np.broadcast_to(x, shape) for x in _listed(self.call(computation, arrays))]
        results = [np.empty(shape, leaf.element.dtype) for leaf in leaves(computation.root.shape)]
        for position in np.ndindex(shape):
            scalars = _listed(self.call(computation, [x[*position, ...] for x in arrays]))
            for result, scalar in zip(results, scalars, strict=True):
                result[*position, ...] = scalar
        return results

    def _while(self, op: Instruction, state: Value) -> Value:
        while self.call(op.attributes["condition"], [state]):
            state = self.call(op.attributes["body"], [state])
        return state

    def _conditional(self, op: Instruction, selector: Array, *arguments: Value) -> Any:
        branch = int(not selector) if selector.dtype == bool else int(selector)
        if not 0 <= branch < len(arguments):
            branch = len(arguments) - 1
        return self.call(op.attributes["branch_computations"][branch], [arguments[branch]])


def _listed(value: Any) -> Sequence[Array]:
    return value if isinstance(value, tuple) else [value]
