"""What the debug information says of the source: its types, its variables and its lines."""

from __future__ import annotations

import os.path
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from inbounds.analysis.llvm import ir
from inbounds.analysis.llvm.module import Module, Node

Kind = Literal[
    "signed", "unsigned", "bool", "enum", "float", "pointer", "array", "struct", "function", "void"
]

_POINTER_TAGS = ("DW_TAG_pointer_type", "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type")
_ENCODINGS: dict[str, Kind] = {
    "DW_ATE_signed": "signed",
    "DW_ATE_signed_char": "signed",
    "DW_ATE_unsigned": "unsigned",
    "DW_ATE_unsigned_char": "unsigned",
    "DW_ATE_UTF": "unsigned",
    "DW_ATE_boolean": "bool",
    "DW_ATE_float": "float",
}
_MOST_ALIASES = 200  # typedefs and qualifiers in a row; a longer chain is a circle


class Place(NamedTuple):
    file: str  # absolute
    line: int
    column: int  # in bytes, from 1; or 0 if only the line is known


@dataclass(frozen=True)
class SourceType:
    """A C++ type, less its typedefs and qualifiers."""

    module: Module
    node: Node | None  # None for void
    is_const: bool = False

    @staticmethod
    def of(module: Module, node: Node | None) -> SourceType:
        is_const = False
        for _ in range(_MOST_ALIASES):
            if not node or node.kind != "DIDerivedType" or node.text("tag") in _POINTER_TAGS:
                return SourceType(module, node, is_const)
            is_const |= node.text("tag") == "DW_TAG_const_type"
            node = module.follow(node, "baseType")
        return SourceType(module, None)

    @property
    def kind(self) -> Kind:
        if self.node is None:
            return "void"
        if self.node.kind == "DIBasicType":
            return _ENCODINGS.get(self.node.text("encoding"), "void")
        if self.node.kind == "DISubroutineType":
            return "function"
        tag = self.node.text("tag")
        if tag in _POINTER_TAGS:
            return "pointer"
        return (
            "array"
            if tag == "DW_TAG_array_type"
            else "enum"
            if tag == "DW_TAG_enumeration_type"
            else "struct"
        )

    @property
    def name(self) -> str:
        return self.node.text("name") if self.node else "void"

    @property
    def bytes(self) -> int:
        return max(0, self.node.number("size") // 8) if self.node else 0

    @property
    def inner(self) -> SourceType:
        """What a pointer points to, an array holds, or an enum is stored as."""
        return SourceType.of(self.module, self.module.follow(self.node, "baseType"))

    @property
    def is_signed(self) -> bool:
        return (self.inner if self.kind == "enum" else self).kind not in ("unsigned", "bool")

    @property
    def enumerators(self) -> tuple[int, ...]:
        return tuple(sorted({each.number("value") for each in self._elements()}))

    def scalars(self, name: str = "", offset: int = 0) -> Iterator[tuple[str, int, SourceType]]:
        """Each scalar inside, as C++ names it, and where it starts. Of a union, those of its first member."""
        if self.kind == "array":
            yield from self._array_scalars([each.number("count") for each in self._elements()], name, offset)
        elif self.kind == "struct":
            for member in self._members():
                inner = f"{name}.{member.text('name')}" if member.text("name") else name
                yield from SourceType.of(self.module, member).scalars(
                    inner, offset + member.number("offset") // 8
                )
                if self.node and self.node.text("tag") == "DW_TAG_union_type":
                    break
        elif self.bytes:
            yield name, offset, self

    def _array_scalars(
        self, counts: list[int], name: str, offset: int
    ) -> Iterator[tuple[str, int, SourceType]]:
        if not counts:
            yield from self.inner.scalars(name, offset)
            return
        stride = self.inner.bytes
        for count in counts[1:]:
            stride *= count
        for index in range(max(1, counts[0]) if stride else 0):  # an array of unknown length counts -1
            yield from self._array_scalars(counts[1:], f"{name}[{index}]", offset + index * stride)

    def _members(self) -> Iterator[Node]:
        for each in self._elements():
            is_stored = each.text("tag") in ("DW_TAG_member", "DW_TAG_inheritance")
            if is_stored and not any(flag in each.text("flags") for flag in ("StaticMember", "BitField")):
                yield each

    def _elements(self) -> Iterator[Node]:
        listed = self.module.follow(self.node, "elements")
        return filter(None, map(self.module.node, listed.fields.values() if listed else ()))


class SourceVariable(NamedTuple):
    name: str
    type: SourceType
    argument: int  # its place among the parameters, from 1; or 0


def source_variable(module: Module, number: int | None) -> SourceVariable | None:
    node = module.node(f"!{number}")
    if node and node.kind == "DIGlobalVariableExpression":
        node = module.follow(node, "var")
    if not node:
        return None
    return SourceVariable(
        node.text("name"), SourceType.of(module, module.follow(node, "type")), node.number("arg")
    )


def declarations(module: Module, function: ir.Function) -> dict[int, tuple[SourceVariable, Place | None]]:
    """The parameters that the source declares, by their place from 1."""
    found = {}
    for instruction in next(iter(function.blocks.values())).instructions:
        if (variable := source_variable(module, instruction.variable)) and variable.argument:
            found[variable.argument] = variable, place_of(module, module.node(f"!{instruction.location}"))
    return found


def place_of(module: Module, node: Node | None) -> Place | None:
    """Where a DILocation or a DISubprogram is."""
    file = module.follow(node, "file") or module.follow(node, "scope", "file")
    if not node or not file or node.number("line") < 1:
        return None
    path = os.path.join(file.text("directory"), file.text("filename"))
    return Place(path, node.number("line"), max(0, node.number("column")))
