"""A cursor over the tokens of one line of LLVM IR."""

from __future__ import annotations

import re
from collections.abc import Callable, Container
from typing import NoReturn, TypeVar

from inbounds.indexing.errors import ParseError, Source, Span

_Item = TypeVar("_Item")
_TOKEN = re.compile(r'[%@!$c]?"[^"]*"|[%@!$#]?[-+\w.$]+|;.*|\S')
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_LONGEST_INTEGER = 100  # digits; far above those of an i128


class Tokens:
    def __init__(self, source: Source, start: int, end: int) -> None:
        self.span = Span(source, start, end)
        self._tokens = [token for token in _TOKEN.findall(source.text, start, end) if token[0] != ";"]
        self._position = 0

    def peek(self, ahead: int = 0) -> str:
        position = self._position + ahead
        return self._tokens[position] if position < len(self._tokens) else ""

    def take(self) -> str:
        if not (token := self.peek()):
            self.fail("more")
        self._position += 1
        return token

    def accept(self, *tokens: str) -> bool:
        """Takes these tokens if all of them come next."""
        end = self._position + len(tokens)
        if found := tuple(self._tokens[self._position : end]) == tokens:
            self._position = end
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail(f"`{token}`")

    def words(self, among: Container[str]) -> frozenset[str]:
        found = []
        while self.peek() in among:
            found.append(self.take())
        return frozenset(found)

    def integer(self, prefix: str = "") -> int:
        if not re.fullmatch(rf"{prefix}-?[0-9]{{1,{_LONGEST_INTEGER}}}", self.peek()):
            self.fail("a number")
        return int(self.take()[len(prefix) :])

    def count(self) -> int:
        if self.peek().startswith("-"):
            self.fail("a count")
        return self.integer()

    def name(self, sigil: str) -> str:
        if not self.peek().startswith(sigil):
            self.fail(f"a name that starts with {sigil}")
        return unquoted(self.take()[1:])

    def separated(self, item: Callable[[], _Item], closer: str) -> list[_Item]:
        items: list[_Item] = []
        while not self.accept(closer):
            if items:
                self.expect(",")
            items.append(item())
        return items

    def skip(self) -> None:
        """Passes one token, or a whole group in brackets."""
        if closer := _CLOSERS.get(self.take()):
            while not self.accept(closer):
                self.skip()

    def fail(self, wanted: str) -> NoReturn:
        found = repr(self.peek()[:40]) if self.peek() else "the end of the line"
        raise ParseError(f"in this LLVM IR, expected {wanted} but found {found}", self.span)


def unquoted(token: str) -> str:
    return string_bytes(token).decode(errors="replace") if token.startswith('"') else token


def string_bytes(token: str) -> bytes:
    """LLVM writes a backslash as two, and any other special byte as one and two hexadecimal digits."""
    inner = token[token.index('"') + 1 : -1].encode(errors="replace")
    return re.sub(
        rb"\\(\\|[0-9A-Fa-f]{2})", lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]), inner
    )
