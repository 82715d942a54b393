"""The regions that global variables are: shared memory, device memory, and tables of constants."""

from __future__ import annotations

from collections.abc import Callable

from inbounds.analysis.llvm import ir, types
from inbounds.analysis.llvm.debug import SourceType, source_variable
from inbounds.analysis.llvm.module import Module
from inbounds.analysis.proofs.frontends.contract.signature import Element
from inbounds.analysis.proofs.frontends.llvm.memory import MOST_FOLLOWED_BYTES
from inbounds.analysis.proofs.frontends.llvm.values import Cells, Local, Memory, Region, Unknown
from inbounds.analysis.proofs.model.buffers import Buffer, Space
from inbounds.analysis.proofs.model.machine import S32, IntType
from inbounds.analysis.proofs.model.terms import Term, constant

DYNAMIC_SHARED_ALIGNMENT = 16  # nvcc's, whatever the declaration says
_SHARED, _CONSTANT = 3, 4  # address spaces


class Symbols:
    """`contents` gives the cells of an initializer."""

    def __init__(self, module: Module, dynamic_bytes: Term, contents: Callable[[ir.Operand], Cells]) -> None:
        self._module, self._contents = module, contents
        self._regions: dict[str, Region] = {}
        self.static_shared: list[Buffer] = []
        self.dynamic_names: list[str] = []
        self.dynamic_shared = Buffer(
            "dynamic shared memory", (dynamic_bytes,), 1, Space.SHARED, alignment=DYNAMIC_SHARED_ALIGNMENT
        )
        self._dynamic = Memory(self.dynamic_shared, S32)  # all `extern __shared__` arrays start together

    def region(self, symbol: str) -> Region:
        if symbol not in self._regions:
            variable = self._module.variable(symbol)
            self._regions[symbol] = Unknown("a function's address")  # also while a table mentions itself
            if variable:
                self._regions[symbol] = self._of(variable)
        return self._regions[symbol]

    def _of(self, variable: ir.Variable) -> Region:
        is_shared = variable.address_space == _SHARED
        if is_shared and variable.initializer is None:
            self.dynamic_names += [] if variable.name.startswith("_Z") else [variable.name]
            return self._dynamic
        declared = source_variable(self._module, variable.debug)
        name = declared.name if declared and declared.name else variable.name
        if not variable.type.bytes:
            return Unknown(f"{name}, whose size is declared elsewhere")
        is_fixed = variable.is_constant and not variable.is_external
        if is_fixed and variable.initializer and variable.type.bytes <= MOST_FOLLOWED_BYTES:
            return Local(name, variable.type.bytes, declared, self._contents(variable.initializer))
        shape, element = [], variable.type
        while isinstance(element, types.Array) and not element.is_vector:
            shape.append(constant(element.count))
            element = element.element
        buffer = Buffer(
            name,
            tuple(shape),
            element.stride,
            Space.SHARED if is_shared else Space.GLOBAL,
            alignment=variable.alignment,
            is_read_only=variable.is_constant or variable.address_space == _CONSTANT,
        )
        if is_shared:
            self.static_shared.append(buffer)
        return Memory(buffer, element_of(declared.type).word if declared else S32)


def element_of(type: SourceType) -> Element:
    """A type without a size, such as `void`, counts in bytes."""
    first = next((scalar for _, _, scalar in type.scalars()), None)
    word = IntType(8 * min(first.bytes, 8), first.is_signed) if first else S32
    is_integer = type.kind in ("signed", "unsigned", "enum", "bool")
    return Element(max(1, type.bytes), word, is_integer, type.is_const)
