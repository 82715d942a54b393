"""Keys that are equal for instructions, and for computations, that are written alike."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache

from inbounds.analysis.hlo.module import Computation, Instruction


def attributes_key(op: Instruction) -> Hashable:
    """Only scalar constants are compared by value, since an array's may be large."""

    def key(name: str, value: object) -> Hashable:
        if name == "literal":
            return op if op.array.rank or value is None else op.attributes[name].tobytes()
        if type(value) is tuple:
            return tuple(key(name, each) for each in value)
        return computation_key(value) if isinstance(value, Computation) else value

    return frozenset((name, key(name, value)) for name, value in op.attributes.items())


@lru_cache(maxsize=1024)
def computation_key(computation: Computation) -> Hashable:
    numbers = {op: number for number, op in enumerate(computation.instructions)}
    lines = tuple(
        (op.opcode, op.shape, tuple(numbers[each] for each in op.operands), attributes_key(op))
        for op in computation.instructions
    )
    return numbers[computation.root], lines
