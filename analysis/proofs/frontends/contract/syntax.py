"""Parses a contract's text. What its names mean is not known yet."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from inbounds.indexing.errors import LimitError, ParseError, Span

MAX_CHARACTERS = 100_000
MAX_NESTING = 60
MAX_DIGITS = 40
DIRECTIONS = ("in", "out", "inout")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")

# C's binary operators, from the loosest to the tightest. All comparisons are one level, since they chain.
_LEVELS = (
    ("||",),
    ("&&",),
    ("|",),
    ("^",),
    ("&",),
    (*COMPARISONS, "in"),
    ("<<", ">>"),
    ("+", "-"),
    ("*", "/", "%"),
)
_LEVEL_OF = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}
_TOKEN = re.compile(
    r"(?P<remark>//.*)|(?P<name>[^\W\d]\w*)|(?P<number>[0-9][\w.']*)|<<<|>>>|<<|>>|[<>=!]=|&&|\|\||\*\*|\n|\S"
)
_INTEGER = re.compile(r"(0[xX][0-9a-fA-F]+|0|[1-9][0-9]*)[uUlL]{0,3}")
_CLOSERS = {"(": ")", "[": "]", "<<<": ">>>"}


@dataclass(frozen=True)
class Expression:
    """`operator` is "number", "name", "call", "tuple", "if" or one of C's. `label` is a number or name."""

    operator: str
    operands: tuple[Expression, ...]
    span: Span
    label: int | str = ""
    depth: int = 0


@dataclass(frozen=True)
class Array:
    """What follows the colon in `a, b: in[rows, n]`."""

    direction: str
    extents: tuple[Expression, ...]
    strides: Expression | None  # this and the next two are tuples
    aligned: Expression | None
    values: Expression | None
    is_sorted: bool
    may_be_null: bool


class Launch(NamedTuple):
    grid: Expression
    block: Expression
    shared_bytes: Expression | None
    span: Span


@dataclass(eq=False)
class Contract:
    span: Span
    launch: Launch | None = None
    sizes: list[Expression] = field(default_factory=list)
    definitions: list[tuple[Expression, Expression]] = field(default_factory=list)
    lower_limits: list[tuple[Expression, Expression]] = field(default_factory=list)
    arrays: list[tuple[Expression, Array]] = field(default_factory=list)
    requirements: list[Expression] = field(default_factory=list)


def parse_contract(span: Span, text: str | None = None) -> Contract:
    """The contract in `span`. `text` may stand for its own, with a comment's marks turned to spaces."""
    if span.end - span.start > MAX_CHARACTERS:
        raise LimitError(f"a contract may have at most {MAX_CHARACTERS:,} characters", span)
    return _Parser(span, span.text if text is None else text).contract()


class _Token(NamedTuple):
    text: str
    kind: str | None
    span: Span


class _Parser:
    def __init__(self, span: Span, text: str) -> None:
        self.result = Contract(span)
        self.tokens: list[_Token] = []
        self.position = self.nesting = brackets = 0
        for found in _TOKEN.finditer(text):
            brackets += (found[0] in _CLOSERS) - (found[0] in _CLOSERS.values())
            if found.lastgroup != "remark" and (found[0] != "\n" or brackets <= 0):
                place = Span(span.source, span.start + found.start(), span.start + found.end())
                self.tokens.append(_Token(found[0], found.lastgroup, place))
        end = span.start + len(text.rstrip())
        self.tokens.append(_Token("", None, Span(span.source, end, end)))

    def peek(self, ahead: int = 0) -> _Token:
        return self.tokens[min(self.position + ahead, len(self.tokens) - 1)]

    def take(self) -> _Token:
        self.position += 1
        return self.peek(-1)

    def accept(self, text: str) -> bool:
        if found := self.peek().text == text:
            self.take()
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            self.fail(f"`{text}`")

    def fail(self, wanted: str) -> NoReturn:
        token = self.peek()
        found = {"": "the end of the contract", "\n": "the end of the line"}.get(
            token.text, repr(token.text[:40])
        )
        raise ParseError(f"expected {wanted}, but found {found}", token.span)

    def since(self, start: Span) -> Span:
        return Span(start.source, start.start, self.peek(-1).span.end)

    def listed(self, item: Callable[[], Expression]) -> tuple[Expression, ...]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return tuple(items)

    # Statements

    def contract(self) -> Contract:
        while self.peek().text:
            if self.peek().text not in (";", "\n"):
                self.statement()
            if self.peek().text not in (";", "\n", ""):
                self.fail("`;` or a new line")
            self.take()
        return self.result

    def statement(self) -> None:
        # An argument may be called `sizes`.
        is_keyword = self.peek(1).text not in (":", ",", "=", ">=", ".", "[")
        if self.peek().text == "<<<":
            self.launch()
        elif is_keyword and self.accept("sizes"):
            self.result.sizes += self.listed(self.name)
        elif is_keyword and self.accept("require"):
            self.result.requirements.append(self.expression())
        elif self.peek().kind == "name":
            self.about(self.listed(self.name))
        else:
            self.fail("a launch `<<<grid, block>>>`, `sizes`, `require` or an argument's name")

    def launch(self) -> None:
        start = self.take().span
        parts = self.listed(self.expression)
        self.expect(">>>")
        if self.result.launch:
            raise ParseError("a contract has one launch", self.since(start))
        if len(parts) not in (2, 3):
            raise ParseError(
                "a launch is <<<grid, block>>> or <<<grid, block, shared bytes>>>", self.since(start)
            )
        self.result.launch = Launch(
            parts[0], parts[1], parts[2] if len(parts) == 3 else None, self.since(start)
        )

    def about(self, names: tuple[Expression, ...]) -> None:
        if self.accept(":"):
            array = self.array()
            self.result.arrays += [(name, array) for name in names]
        elif self.peek().text in ("=", ">="):
            statements = self.result.definitions if self.take().text == "=" else self.result.lower_limits
            value = self.expression()
            statements += [(name, value) for name in names]
        else:
            self.fail("`:`, `=` or `>=` (any other condition follows `require`)")

    def array(self) -> Array:
        if self.peek().text not in DIRECTIONS:
            self.fail("`in`, `out` or `inout`")
        direction, extents = self.take().text, self.bracketed("[")
        strides, aligned, values = (
            self.bracketed("(") if self.accept(word) else None for word in ("strides", "aligned", "values")
        )
        is_sorted = self.accept("sorted")
        if may_be_null := self.accept("or"):
            self.expect("null")
        if self.peek().text in ("strides", "aligned", "values", "sorted"):
            self.fail("the order `strides(...) aligned(...) values(...) sorted or null`")
        return Array(direction, extents.operands, strides, aligned, values, is_sorted, may_be_null)

    # Expressions

    def node(
        self, operator: str, operands: tuple[Expression, ...], start: Span, label: str = ""
    ) -> Expression:
        depth = 1 + max((each.depth for each in operands), default=0)
        self.limit(depth)
        return Expression(operator, operands, self.since(start), label, depth)

    def limit(self, depth: int) -> None:
        if depth > MAX_NESTING:
            raise LimitError(f"an expression may be nested at most {MAX_NESTING} deep", self.peek(-1).span)

    def nested(self, parse: Callable[[], Expression]) -> Expression:
        self.nesting += 1
        self.limit(self.nesting)
        inner = parse()
        self.nesting -= 1
        return inner

    def name(self) -> Expression:
        """With its members, as in `p.sizes[0]`."""
        start, name = self.peek().span, ""
        while not name or self.accept("."):
            if self.peek().kind != "name":
                self.fail("a name")
            name += f"{'.' if name else ''}{self.take().text}"
            while self.accept("["):
                name += f"[{self.number().label}]"
                self.expect("]")
        return self.node("name", (), start, name)

    def number(self) -> Expression:
        found = _INTEGER.fullmatch(self.peek().text.replace("'", "").replace("_", ""))
        if self.peek().kind != "number" or not found or len(found[1]) > MAX_DIGITS:
            self.fail(f"a decimal or hexadecimal integer of at most {MAX_DIGITS} digits")
        return Expression("number", (), self.take().span, int(found[1], 0))

    def bracketed(self, opener: str) -> Expression:
        start = self.peek().span
        self.expect(opener)
        items = () if self.peek().text == _CLOSERS[opener] else self.listed(self.expression)
        self.expect(_CLOSERS[opener])
        return self.node("tuple", items, start)

    def expression(self) -> Expression:
        return self.nested(self.conditional)

    def conditional(self) -> Expression:
        start, first = self.peek().span, self.binary(0)
        if self.accept("if"):
            condition = self.binary(0)
            self.expect("else")
            return self.node("if", (condition, first, self.expression()), start)
        if self.accept("?"):
            then = self.expression()
            self.expect(":")
            return self.node("if", (first, then, self.expression()), start)
        return first

    def binary(self, loosest: int) -> Expression:
        start, left = self.peek().span, self.unary()
        compared = None  # the right side of the comparison before
        while (level := _LEVEL_OF.get(self.peek().text, -1)) >= loosest:
            operator = self.take().text
            while self.accept("\n"):
                pass
            right = self.bracketed("(") if operator == "in" else self.binary(level + 1)
            if compared and operator in COMPARISONS:
                left = self.node("&&", (left, self.node(operator, (compared, right), compared.span)), start)
            elif operator == left.operator and operator in ("&&", "||"):
                left = self.node(operator, (*left.operands, right), start)
            else:
                left = self.node(operator, (left, right), start)
            compared = right if operator in COMPARISONS else None
        return left

    def unary(self) -> Expression:
        start = self.peek().span
        if self.peek().text in ("-", "+", "!", "~"):
            return self.node(f"unary {self.take().text}", (self.nested(self.unary),), start)
        base = self.primary()
        return self.node("**", (base, self.nested(self.unary)), start) if self.accept("**") else base

    def primary(self) -> Expression:
        token = self.peek()
        if token.kind == "number":
            return self.number()
        if token.text == "(":
            inner = self.bracketed("(")
            return inner.operands[0] if len(inner.operands) == 1 else inner
        if token.kind != "name":
            self.fail("a number, a name or `(`")
        if self.peek(1).text == "(":
            self.take()
            return self.node("call", self.bracketed("(").operands, token.span, token.text)
        return self.name()
