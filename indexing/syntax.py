"""Reads map text into a tree that keeps how each expression was written, and where."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from inbounds.indexing.errors import InboundsError, LimitError, ParseError, Source, Span
from inbounds.indexing.expr import Expr, as_expr, ceildiv, maximum, minimum, variable

MAX_NESTING = 256  # open parentheses and signs
MAX_NUMBER_BITS = 1024
MAX_TERMS = 512  # distinct terms in one sum
MAX_CONDITIONS = 512  # ranges and guards in one map

NAME = re.compile(r"(?!(?:mod|floordiv|ceildiv|in)\b)[^\W\d]\w*")
OPERATIONS: dict[str, Callable[..., Expr]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "mod": operator.mod,
    "ceildiv": ceildiv,
    "neg": operator.neg,
    "min": minimum,
    "max": maximum,
}
DIVISIONS = frozenset({"/", "mod", "ceildiv"})

_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "mod": 2, "ceildiv": 2, "neg": 3}
_TOKEN = re.compile(r"\w+|->|[^\s\ufeff]")
# A map as XLA's MLIR has it, alone or as an alias. Its text may be cut into several strings.
_ATTRIBUTE = re.compile(r"[\s\ufeff]*(#\w+\s*=\s*)?#xla(_gpu)?\.indexing_map<(?P<map>[^#]*)>\s*")
_QUOTED_TOKEN = re.compile(r'\w+|->|[^\s"]')
_HINTS = {"%": "write a remainder as 'mod'", ".": "numbers are integers", "=": "write 'x in [low, high]'"}
_VALUE = operator.attrgetter("value")
_Item = TypeVar("_Item")


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """A "number", a "name", or a key of `OPERATIONS` with its operands. `floordiv` is read as "/"."""

    operator: str
    operands: tuple[Node, ...] = field(repr=False)
    span: Span
    value: Expr

    def walk(self) -> Iterator[Node]:
        """This node and all below it, operands first. A long sum is too deep a tree to recurse over."""
        pending, found = [self], []
        while pending:
            found.append(pending.pop())
            pending += found[-1].operands
        return reversed(found)


class Condition(NamedTuple):
    """`expr in [low, high]`."""

    expr: Node
    low: Node
    high: Node
    span: Span


@dataclass(frozen=True, slots=True)
class MapSyntax:
    dimensions: tuple[Node, ...]
    range_variables: tuple[Node, ...]
    runtime_variables: tuple[Node, ...]
    results: tuple[Node, ...]
    ranges: tuple[Condition, ...]  # at most one for each variable or size
    guards: tuple[Condition, ...]
    head: Span  # the declarations, before the arrow


def parse_map(source: Source) -> MapSyntax:
    """`KNOWN EMPTY` names no variables, and is read as `() -> ()` under a guard that fails."""
    if attribute := _ATTRIBUTE.fullmatch(source.text):
        parser = _Parser(Span(source, *attribute.span("map")), tokens=_QUOTED_TOKEN)
    else:
        parser = _Parser(source)
    whole = Span(source, parser.token.start, len(source.text.rstrip()))
    if parser.accept("KNOWN"):
        parser.expect("EMPTY")
        parser.expect("")
        zero, one = (Node("number", (), whole, as_expr(number)) for number in (0, 1))
        return MapSyntax((), (), (), (), (), (Condition(zero, one, one, whole),), whole)
    dimensions = parser.bracketed("(", parser.name, ")")
    range_variables = parser.bracketed("[", parser.name, "]") if parser.token.text == "[" else ()
    runtime_variables = parser.bracketed("{", parser.name, "}") if parser.token.text == "{" else ()
    head = Span(source, whole.start, len(source.text[: parser.expect("->").start].rstrip()))
    results = parser.bracketed("(", parser.expression, ")")
    parser.accept(",")
    if parser.token.text:
        parser.expect("domain")
        parser.expect(":")
    declared = {node.span.text for node in (*dimensions, *range_variables, *runtime_variables)}
    ranges, guards = _ranges_and_guards(parser.conditions(), declared)
    return MapSyntax(dimensions, range_variables, runtime_variables, results, ranges, guards, head)


def parse_expressions(text: Source | Span, values: Mapping[str, Expr] | None = None) -> tuple[Node, ...]:
    """Expressions separated by commas; none if the text is blank. A name in `values` stands for its value."""
    parser = _Parser(text, values)
    return parser.listed(parser.expression, "")


def parse_conditions(text: Source | Span, values: Mapping[str, Expr] | None = None) -> tuple[Condition, ...]:
    """What may follow `domain:`."""
    return _Parser(text, values).conditions()


def _ranges_and_guards(
    lines: tuple[Condition, ...], declared: set[str]
) -> tuple[tuple[Condition, ...], tuple[Condition, ...]]:
    """A size needs no range, so a line that would bound it by itself, as `n in [5, n]` does, is a guard."""
    ranges: dict[str, Condition] = {}
    guards = []
    sizes_needed: dict[str, frozenset[str]] = {}
    for line in lines:
        name = str(line.expr.value) if line.expr.operator == "name" else None
        if name is None or name in ranges:
            guards.append(line)
            continue
        mentioned = line.low.value.variables | line.high.value.variables
        if name not in declared and mentioned.isdisjoint(declared):
            if name in reached(mentioned, sizes_needed):
                guards.append(line)
                continue
            sizes_needed[name] = mentioned
        ranges[name] = line
    return tuple(ranges.values()), tuple(guards)


def reached(names: frozenset[str], needs: Mapping[str, frozenset[str]]) -> frozenset[str]:
    """The names, what they need, what those need, and so on."""
    newest = names
    while newest:
        newest = frozenset().union(*[needs.get(name, ()) for name in newest]) - names
        names |= newest
    return names


@dataclass(slots=True)
class _Token:
    text: str  # empty at the end
    start: int
    end: int


class _Parser:
    def __init__(
        self, text: Source | Span, values: Mapping[str, Expr] | None = None, tokens: re.Pattern[str] = _TOKEN
    ) -> None:
        span = text if isinstance(text, Span) else Span(text, 0, len(text.text))
        self._source, self._values = span.source, values or {}
        self._rest = tokens.finditer(span.source.text, span.start, span.end)
        self.token = _Token("", span.start, span.start)
        self._advance()

    def accept(self, text: str) -> _Token | None:
        return self._advance() if self.token.text == text else None

    def expect(self, text: str, wanted: str = "") -> _Token:
        if token := self.accept(text):
            return token
        raise self._unexpected(wanted or _shown(text))

    def bracketed(self, opening: str, item: Callable[[], _Item], closing: str) -> tuple[_Item, ...]:
        self.expect(opening)
        return self.listed(item, closing)

    def listed(self, item: Callable[[], _Item], closing: str) -> tuple[_Item, ...]:
        items = []
        while self.token.text != closing:
            items.append(item())
            if self.token.text != closing:
                self.expect(",", f"',' or {_shown(closing)}")
        self._advance()
        return tuple(items)

    def conditions(self) -> tuple[Condition, ...]:
        found: list[Condition] = []
        while self.token.text:
            expr = self.expression()
            if expr.span.text == "is_simplified" and self.accept(":"):  # a flag in older dumps
                self.name()
                continue
            self.expect("in", "'in [low, high]'")
            self.expect("[")
            low = self.expression()
            self.expect(",")
            high = self.expression()
            found.append(
                Condition(expr, low, high, Span(self._source, expr.span.start, self.expect("]").end))
            )
            if len(found) > MAX_CONDITIONS:
                raise LimitError(f"a map has more than {MAX_CONDITIONS} ranges and guards", found[-1].span)
            self.accept(",")  # older dumps break the line instead
        return tuple(found)

    def name(self, wanted: str = "a name") -> Node:
        if not NAME.fullmatch(self.token.text):
            raise self._unexpected(wanted)
        token = self._advance()
        return Node("name", (), self._span(token), self._values.get(token.text) or variable(token.text))

    def expression(self) -> Node:
        """Operator precedence with explicit stacks, so that no input reaches Python's recursion limit."""
        values: list[Node] = []
        pending: list[_Token] = []  # operators, "(", function names, and a function's comma
        while True:
            values.append(self._operand(pending))
            while (sign := self.token.text.replace("floordiv", "/")) not in _PRECEDENCE or sign == "neg":
                self._reduce(values, pending, 1)
                if not pending:
                    return values[0]
                if pending[-1].text in ("min", "max"):
                    pending.append(self.expect(",", f"',' ({pending[-1].text} takes two operands)"))
                    break
                self._close(values, pending)
            else:
                self._reduce(values, pending, _PRECEDENCE[sign])
                pending.append(self._advance(sign))

    def _operand(self, pending: list[_Token]) -> Node:
        """The next number or name. What opens before it goes on the stack."""
        while True:
            token = self.token
            if len(pending) > MAX_NESTING and self._is_too_deep(pending):
                raise LimitError(f"an expression nests more than {MAX_NESTING} deep", self._span(pending[-1]))
            if token.text in ("-", "("):
                pending.append(self._advance("neg" if token.text == "-" else "("))
            elif token.text.isascii() and token.text.isdecimal():
                # The slice keeps a huge number from int()'s own limit, and still leaves it past ours.
                value = as_expr(int(self._advance().text.lstrip("0")[:MAX_NUMBER_BITS] or "0"))
                return self._checked(Node("number", (), self._span(token), value))
            else:
                node = self.name("an expression")
                if self.token.text != "(":
                    return node
                if token.text not in ("min", "max"):
                    raise ParseError(
                        f"unknown function {_shown(token.text)}; there are min and max", node.span
                    )
                self._advance()
                pending.append(token)

    @staticmethod
    def _is_too_deep(pending: list[_Token]) -> bool:
        opened = sum(token.text in ("(", "neg", "min", "max") for token in pending)
        return opened > MAX_NESTING or len(pending) > 3 * MAX_NESTING

    def _reduce(self, values: list[Node], pending: list[_Token], precedence: int) -> None:
        while pending and _PRECEDENCE.get(pending[-1].text, 0) >= precedence:
            token, last = pending.pop(), values.pop()
            operands = (last,) if token.text == "neg" else (values.pop(), last)
            values.append(
                self._node(token.text, operands, min(token.start, operands[0].span.start), last.span.end)
            )

    def _close(self, values: list[Node], pending: list[_Token]) -> None:
        end, opening, last = self.expect(")").end, pending.pop(), values.pop()
        if opening.text == "(":
            values.append(
                Node(last.operator, last.operands, Span(self._source, opening.start, end), last.value)
            )
        else:
            function = pending.pop()
            values.append(self._node(function.text, (values.pop(), last), function.start, end))

    def _node(self, sign: str, operands: tuple[Node, ...], start: int, end: int) -> Node:
        span = Span(self._source, start, end)
        try:
            value = OPERATIONS[sign](*map(_VALUE, operands))
        except InboundsError as error:
            raise type(error)(error.message, span) from None
        return self._checked(Node(sign, operands, span, value))

    @staticmethod
    def _checked(node: Node) -> Node:
        value = node.value
        if len(value.terms) > MAX_TERMS:
            raise LimitError(f"a sum has more than {MAX_TERMS} different terms", node.span)
        bits = abs(value.constant)
        for _, k in value.terms:
            bits |= abs(k)
        if bits.bit_length() > MAX_NUMBER_BITS:
            raise LimitError(f"a number has more than {MAX_NUMBER_BITS} bits", node.span)
        return node

    def _advance(self, meaning: str = "") -> _Token:
        token, match = self.token, next(self._rest, None)
        self.token = (
            _Token(match[0], match.start(), match.end()) if match else _Token("", token.end, token.end)
        )
        token.text = meaning or token.text
        return token

    def _span(self, token: _Token) -> Span:
        return Span(self._source, token.start, token.end)

    def _unexpected(self, wanted: str) -> ParseError:
        hint = f"; {_HINTS[self.token.text]}" if self.token.text in _HINTS else ""
        return ParseError(f"expected {wanted}, found {_shown(self.token.text)}{hint}", self._span(self.token))


def _shown(token: str) -> str:
    return repr(token[:40]) if token else "the end of the text"
