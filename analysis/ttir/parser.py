"""Reads a module in MLIR's generic form, which has one operation to a line:

%sum = "arith.addi"(%a, %b) <{overflowFlags = #arith.overflow<none>}> : (i32, i32) -> i32 loc(#loc3)
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache

from inbounds.analysis.ttir.ir import Block, Location, Module, Operation, Region, Type, Value
from inbounds.indexing.errors import ParseError, Source, Span

_STRING = r'"(?:[^"\\]|\\.)*"'
_HEAD = re.compile(
    r'(?:(?P<results>%[^=]*) = )?"(?P<name>[\w.]+)"\((?P<operands>[^)]*)\)(?:\[(?P<successors>[^\]]*)\])?'
)
_TAIL = re.compile(
    r"(?P<attributes>.*?) ?: \((?P<operands>[^()]*)\)"
    r" -> \(?(?P<results>[^()]*?)\)?(?: loc\((?P<location>.*)\))?"
)
_LABEL = re.compile(r"(\^\w+)(?:\((.*)\))?:(?:\s*//.*)?")
_ALIAS = re.compile(r"^(#loc\d*) = loc\((.*)\)\r?$", re.MULTILINE)
_PLACE = re.compile(rf"({_STRING}):(\d+):(\d+)|(#loc\d*)")
_BRACKET = re.compile(rf"{_STRING}|->|[<>(){{}}\[\],]")
_SHAPED = re.compile(r"((?:\d+x)*)(.*)")


def parse_ttir(text: str) -> Module:
    module = _Parser(text).module()
    functions = {
        each.symbol("sym_name"): each
        for block in module.regions[0]
        for each in block.operations
        if each.name == "tt.func"
    }
    public = [each for each in functions.values() if each.attributes.get("sym_visibility") != '"private"']
    if len(public) != 1:
        raise ParseError(f"expected one public function in the TTIR, and found {len(public)}")
    return Module(functions, public[0])


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._aliases = dict(_ALIAS.findall(text))
        stripped = (line.strip() for line in text.split("\n"))
        self._lines: Iterator[str] = (line for line in stripped if line and not line.startswith("#"))
        self._line = ""

    def module(self) -> Operation:
        self._advance()
        module = self._operation()
        if module.name != "builtin.module" or len(module.regions) != 1:
            raise self._error("a module")
        return module

    def _advance(self) -> None:
        self._line = next(self._lines, "")

    def _error(self, expected: str) -> ParseError:
        start = self._text.find(self._line) if self._line else len(self._text)
        span = Span(Source(self._text, "<ttir>"), start, start + len(self._line))
        return ParseError(f"expected {expected} in MLIR's generic form", span)

    def _operation(self) -> Operation:
        head = _HEAD.match(self._line)
        if head is None:
            raise self._error("an operation")
        rest, regions = self._line[head.end() :], []
        if rest.endswith("({"):
            while not self._line.startswith("})"):
                self._advance()
                regions.append(self._region())
            rest = rest.removesuffix("({") + self._line.removeprefix("})")
        tail = _TAIL.fullmatch(rest)
        if tail is None:
            raise self._error("an operation's types")
        operands, results = (self._values(head[part], tail[part]) for part in ("operands", "results"))
        successors = tuple(_split(head["successors"] or ""))
        location = self._location(tail["location"] or "")
        self._advance()
        return Operation(
            head["name"],
            operands,
            results,
            _attributes(tail["attributes"]),
            tuple(regions),
            successors,
            location,
        )

    def _values(self, names: str | None, types: str) -> tuple[Value, ...]:
        """`%pair:2` defines `%pair#0` and `%pair#1`."""
        listed = []
        for name, _, count in (each.partition(":") for each in (names.split(", ") if names else ())):
            listed += [f"{name}#{place}" for place in range(int(count))] if count else [name]
        if len(listed) != len(parsed := _types(types)):
            raise self._error("a type for each value")
        return tuple(map(Value, listed, parsed))

    def _region(self) -> Region:
        blocks = []
        while not self._line.startswith("}"):
            label, arguments, operations = "^bb0", [], []
            if header := _LABEL.fullmatch(self._line):
                label = header[1]
                for name, _, rest in (each.partition(": ") for each in _split(header[2] or "")):
                    arguments.append(Value(name, _type(rest.partition(" loc(")[0])))
                self._advance()
            while not (self._line.startswith("}") or _LABEL.fullmatch(self._line)):
                operations.append(self._operation())
            blocks.append(Block(label, tuple(arguments), tuple(operations)))
        return tuple(blocks)

    def _location(self, text: str) -> Location | None:
        """The first place in a location, which may wrap it in names and aliases."""
        for _ in range(len(self._aliases) + 1):
            place = _PLACE.search(text)
            if place is None or not place[4]:
                return place and Location(place[1][1:-1], int(place[2]), int(place[3]))
            text = self._aliases.get(place[4], "")
        return None


def _split(text: str) -> Iterator[str]:
    """At the commas that no bracket or string holds."""
    depth = start = 0
    for token in _BRACKET.finditer(text):
        depth += (token[0] in "<({[") - (token[0] in ">)}]")
        if token[0] == "," and not depth:
            yield text[start : token.start()].strip()
            start = token.end()
    if text[start:].strip():
        yield text[start:].strip()


@lru_cache(maxsize=4096)
def _attributes(text: str) -> dict[str, str]:
    """Of `<{properties}> {attributes}`."""
    joined = re.sub(r"\}>\s+\{", ", ", text.strip()).removeprefix("<").removesuffix(">")[1:-1]
    return {name: value for name, _, value in (each.partition(" = ") for each in _split(joined))}


@lru_cache(maxsize=4096)
def _types(text: str) -> tuple[Type, ...]:
    return tuple(map(_type, _split(text)))


def _type(text: str) -> Type:
    head, _, rest = text.removesuffix(">").partition("<")
    inner = next(_split(rest), "")
    if head == "tensor":
        return _type(inner)
    if head in ("!tt.ptr", "!tt.tensordesc"):
        return Type(head.removeprefix("!tt."), pointee=_type(inner))
    shaped = _SHAPED.fullmatch(text)
    if shaped and shaped[1]:
        element = _type(shaped[2])
        return Type(element.element, tuple(map(int, shaped[1].split("x")[:-1])), element.pointee)
    return Type(text)
