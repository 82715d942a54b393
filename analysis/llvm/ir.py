"""Functions, instructions and operands, as the parser gives them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from inbounds.analysis.llvm.types import VOID, Type


@dataclass(frozen=True, slots=True)
class Register:
    type: Type
    name: str


@dataclass(frozen=True, slots=True)
class Symbol:
    """The address of a global variable or a function."""

    type: Type
    name: str


@dataclass(frozen=True, slots=True)
class Constant:
    """An integer, a float or the members of an aggregate. `undefined` is any value of the type."""

    type: Type
    value: int | float | tuple[Operand, ...] | Literal["zero", "undefined"]


@dataclass(frozen=True, slots=True)
class Assembly:
    """The callee of an `asm` statement."""

    type: Type
    text: str
    constraints: str


@dataclass(frozen=True, slots=True, eq=False)
class Instruction:
    """One instruction, or a constant expression. Of an opcode that the parser does not know, only the name.

    A call's first operand is its callee, and a phi has a label for each operand.
    """

    opcode: str
    type: Type = VOID  # of the result
    operands: tuple[Operand, ...] = ()
    flags: frozenset[str] = frozenset()  # such as nsw, volatile, a predicate or an atomic's operation
    result: str | None = None
    subject: Type = VOID  # what an alloca holds, or a getelementptr steps over
    labels: tuple[str, ...] = ()
    alignment: int = 1
    alignments: Mapping[int, int] | None = None  # of a call's pointers, by their place among the operands
    by_value: Mapping[int, Type] | None = None  # what the callee gets a copy of, likewise
    location: int | None = None  # the number of its DILocation
    variable: int | None = None  # for `declare`, the number of the DILocalVariable


Operand = Register | Symbol | Constant | Assembly | Instruction


@dataclass(frozen=True, eq=False)
class Block:
    label: str
    instructions: tuple[Instruction, ...]
    terminator: Instruction


@dataclass(frozen=True)
class Parameter:
    register: Register
    by_value: Type | None  # an aggregate is passed as a pointer to a copy
    alignment: int


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    parameters: tuple[Parameter, ...]
    blocks: Mapping[str, Block]  # the entry is the first
    subprogram: int | None  # the number of its DISubprogram


@dataclass(frozen=True)
class Variable:
    """A global variable. Address space 3 is shared memory, and 4 is constant memory."""

    name: str
    type: Type
    address_space: int
    is_constant: bool
    is_external: bool  # its size or its contents are given elsewhere
    initializer: Operand | None
    alignment: int
    debug: int | None  # the number of its DIGlobalVariableExpression
