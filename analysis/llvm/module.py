"""A module of LLVM IR. It may have megabytes, so each part is parsed when it is first asked for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from inbounds.analysis.llvm import ir
from inbounds.analysis.llvm.instructions import LineParser
from inbounds.analysis.llvm.tokens import Tokens, unquoted
from inbounds.analysis.llvm.types import Struct, Type
from inbounds.indexing.errors import ParseError, Source, Span

_NAME = r'("[^"\n]*"|[-\w.$]+)'
_FUNCTION = re.compile(rf"^(define|declare) [^@\n]*@{_NAME}\(", re.MULTILINE)
_DEFINITION = re.compile(rf"^([%@!]){_NAME} = ", re.MULTILINE)
_ATTRIBUTE_GROUP = re.compile(r"^attributes #([0-9]+) = (.*)", re.MULTILINE)
_BODY_LINE = re.compile(rf"^{_NAME}:.*|^ +(switch [^\]]*\].*|\S.*)", re.MULTILINE)
_TERMINATORS = frozenset({"br", "switch", "ret", "unreachable"})

Field = int | str | None  # a reference to another node is its name, such as "!12"


@dataclass(frozen=True)
class Node:
    """Metadata. A list has no kind, and its members are numbered from 0."""

    kind: str
    fields: Mapping[str | int, Field]

    def number(self, name: str) -> int:
        value = self.fields.get(name)
        return value if isinstance(value, int) else 0

    def text(self, name: str) -> str:
        value = self.fields.get(name)
        return unquoted(value) if isinstance(value, str) else ""


class Module:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._starts = {m[1] + unquoted(m[2]): m.end() for m in _DEFINITION.finditer(source.text)}
        self._heads = {unquoted(m[2]): m.start() for m in _FUNCTION.finditer(source.text)}
        self._types: dict[str, Type | None] = {}
        self._functions: dict[str, ir.Function] = {}
        self._variables: dict[str, ir.Variable] = {}
        self._nodes: dict[str, Node] = {}

    @cached_property
    def kernels(self) -> tuple[str, ...]:
        """The symbols of the `__global__` functions that have bodies."""
        annotated = {symbol for symbol, key, _ in self._annotations if key == "kernel"}
        defined = (symbol for symbol in self._heads if self.is_defined(symbol))
        return tuple(
            symbol for symbol in defined if symbol in annotated or " ptx_kernel " in self._head(symbol)
        )

    def is_defined(self, symbol: str) -> bool:
        return symbol in self._heads and self.source.text.startswith("define", self._heads[symbol])

    def attributes(self, symbol: str) -> str:
        """The text of a function's attributes, such as `nounwind memory(none)`."""
        group = re.search(r"\) [^()]*?#([0-9]+)", self._head(symbol)) if symbol in self._heads else None
        return self._attribute_groups.get(group[1], "") if group else ""

    def most_threads(self, kernel: str) -> int | None:
        """The limit that `__launch_bounds__` sets."""
        if found := re.search(r'"nvvm.maxntid"="([0-9]{1,9})"', self.attributes(kernel)):
            return int(found[1])
        return next(
            (n for symbol, key, n in self._annotations if (symbol, key) == (kernel, "maxntidx")), None
        )

    def subprogram(self, symbol: str) -> Node | None:
        found = re.search(r"!dbg (![0-9]+)", self._head(symbol))
        return self.node(found[1]) if found else None

    def function(self, symbol: str) -> ir.Function:
        if symbol not in self._functions:
            self._functions[symbol] = self._parse_function(symbol)
        return self._functions[symbol]

    def variable(self, symbol: str) -> ir.Variable | None:
        if symbol not in self._variables and f"@{symbol}" in self._starts:
            self._variables[symbol] = self._parse_variable(symbol)
        return self._variables.get(symbol)

    def node(self, name: Field) -> Node | None:
        """The metadata that a field refers to, if it refers to any."""
        if not isinstance(name, str) or not name.startswith("!") or name not in self._starts:
            return None
        if name not in self._nodes:
            self._nodes[name] = _parse_node(self._line(self._starts[name]).tokens)
        return self._nodes[name]

    def follow(self, node: Node | None, *fields: str) -> Node | None:
        for name in fields:
            node = node and self.node(node.fields.get(name))
        return node

    def _end_of_line(self, start: int) -> int:
        end = self.source.text.find("\n", start)
        return len(self.source.text) if end < 0 else end

    def _head(self, symbol: str) -> str:
        return self.source.text[self._heads[symbol] : self._end_of_line(self._heads[symbol])]

    def _line(self, start: int, end: int | None = None) -> LineParser:
        return LineParser(Tokens(self.source, start, end or self._end_of_line(start)), self._named_type)

    @cached_property
    def _attribute_groups(self) -> dict[str, str]:
        return dict(_ATTRIBUTE_GROUP.findall(self.source.text))

    @cached_property
    def _annotations(self) -> list[tuple[str, str, int]]:
        """Before version 21, clang says in metadata what it later says in a function's head."""
        found = re.findall(rf'= !\{{ptr @{_NAME}, !"(\w+)", i32 ([0-9]{{1,9}})', self.source.text)
        return [(unquoted(symbol), key, int(number)) for symbol, key, number in found]

    def _named_type(self, name: str) -> Type | None:
        if name not in self._types and f"%{name}" in self._starts:
            self._types[name] = None  # so that a type that holds itself is an error
            line = self._line(self._starts[f"%{name}"])
            line.tokens.expect("type")
            self._types[name] = Struct(()) if line.tokens.accept("opaque") else line.type()
        return self._types.get(name)

    def _parse_variable(self, symbol: str) -> ir.Variable:
        line, words, address_space = self._line(self._starts[f"@{symbol}"]), set(), 0
        while not line.at_type():
            if line.tokens.accept("addrspace", "("):
                address_space = line.tokens.count()
            words.add(line.tokens.take())
        if not words & {"global", "constant"}:
            line.tokens.fail("a variable")
        type = line.type()
        initializer = None if words & {"external", "extern_weak"} else line.operand(type)
        is_external = initializer is None or "externally_initialized" in words
        alignment, debug = line.trailer()
        alignment = max(alignment, 1 if initializer is None else type.alignment)
        is_constant = "constant" in words
        return ir.Variable(
            symbol, type, address_space, is_constant, is_external, initializer, alignment, debug
        )

    def _parse_function(self, symbol: str) -> ir.Function:
        head = self._line(self._heads[symbol])
        while not head.tokens.peek().startswith("@"):
            head.tokens.take()
        head.tokens.take()
        head.tokens.expect("(")

        def parameter() -> ir.Parameter | None:
            if head.tokens.accept("..."):
                return None
            type, attributes = head.type(), head.attributes()
            return ir.Parameter(
                ir.Register(type, head.tokens.name("%")), attributes.by_value, attributes.alignment
            )

        parameters = tuple(filter(None, head.tokens.separated(parameter, ")")))
        start = head.tokens.span.end
        end = self.source.text.find("\n}", start)
        blocks = {block.label: block for block in self._parse_blocks(start, max(start, end))}
        if not blocks or any(
            label not in blocks for block in blocks.values() for label in block.terminator.labels
        ):
            raise ParseError("in this LLVM IR, a function lacks a block that it needs", head.tokens.span)
        return ir.Function(symbol, parameters, blocks, head.trailer()[1])

    def _parse_blocks(self, start: int, end: int) -> Iterator[ir.Block]:
        label, instructions = "", list[ir.Instruction]()

        def finished() -> ir.Block:
            if not instructions or any(each.opcode in _TERMINATORS for each in instructions[:-1]):
                raise ParseError(
                    "in this LLVM IR, a block does not end in one jump", Span(self.source, start, end)
                )
            return ir.Block(label, tuple(instructions[:-1]), instructions[-1])

        for found in _BODY_LINE.finditer(self.source.text, start, end):
            if found[1]:
                if label or instructions:
                    yield finished()
                label, instructions = unquoted(found[1]), []
            elif not found[2].startswith(("#dbg_value", "#dbg_label", "#dbg_assign", ";")):
                instructions.append(self._line(*found.span(2)).instruction())
        yield finished()


def _parse_node(tokens: Tokens) -> Node:
    def field() -> Field:
        words = []
        while tokens.peek() not in (",", ")", "}"):
            words.append(tokens.peek())
            tokens.skip()
        if words and re.fullmatch(r"-?[0-9]{1,40}", words[-1]):  # perhaps after its type
            return int(words[-1])
        return None if words == ["null"] else " ".join(words)

    def named_field() -> tuple[str, Field]:
        name = tokens.take() if tokens.peek(1) == ":" else ""
        tokens.accept(":")
        return name, field()

    tokens.accept("distinct")
    if tokens.accept("!", "{"):
        return Node("", dict(enumerate(tokens.separated(field, "}"))))
    kind = tokens.name("!")
    tokens.expect("(")
    return Node(kind, dict(tokens.separated(named_field, ")")))
