"""A cursor over HLO text. Every pattern here matches or fails in linear time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from inbounds.analysis.hlo import limits
from inbounds.indexing.errors import InboundsError, LimitError, ParseError, Source, Span

_Item = TypeVar("_Item")

COMMENT = r"//[^\n]*+|/\*(?s:.*?)\*/"
NAME = r"%?+((?:\w|[^\x00-\x7f\s])(?:[\w.\-]|[^\x00-\x7f\s])*+)"
_STRING = r'"(?:[^"\\]++|\\(?s:.))*+"'

_BLANK = re.compile(rf"(?:[\s\ufeff]++|{COMMENT})*+")
_NAME = re.compile(NAME)
_INTEGER = re.compile(r"-?[0-9]++(?![\w.])")
_NEXT_TOKEN = re.compile(r"[\w.%\-]{1,30}|.")
_UP_TO_BRACKET = re.compile(rf'(?:[^(){{}}\[\]"/]++|{_STRING}|{COMMENT}|/(?!\*))*+([(){{}}\[\]])')
_UNBRACKETED = re.compile(rf'(?:[^\s,(){{}}\[\]"/]++|{_STRING}|/(?![/*]))*+')
# Values with a space inside: `mesh['x'=2] {'x'}`, and a shape followed by its literal.
_GAP_IN_VALUE = re.compile(r"(?<=[\]})]) (?=\{)|(?<=\]) (?=[-0-9(]|(?:true|false|inf|nan)\b)")
_CLOSER = {"(": ")", "[": "]", "{": "}"}


class Scanner:
    """Between calls, the cursor rests on the first character of a token."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.text = source.text
        self.instruction: str | None = None  # the one being read, for messages
        self.position = self.end_of_previous = self._depth = 0
        self._advance(0)

    def _advance(self, end: int) -> None:
        blank = _BLANK.match(self.text, end)
        assert blank
        self.end_of_previous, self.position = end, blank.end()

    @property
    def at_end(self) -> bool:
        return self.position == len(self.text)

    def at(self, literal: str) -> bool:
        return self.text.startswith(literal, self.position)

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.position)

    def accept(self, literal: str) -> bool:
        found = self.text.startswith(literal, self.position)
        if found:
            self._advance(self.position + len(literal))
        return found

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self.position)
        if match:
            self._advance(match.end())
        return match

    def expect(self, literal: str) -> None:
        if not self.accept(literal):
            raise self.expected(f"'{literal}'")

    def require(self, pattern: re.Pattern[str], description: str) -> re.Match[str]:
        match = self.take(pattern)
        if match is None:
            raise self.expected(description)
        return match

    def name(self, description: str = "a name") -> str:
        return self.require(_NAME, description)[1]

    def integer(self) -> int:
        match = self.require(_INTEGER, "an integer")
        return self.as_integer(match[0], match.start())

    def as_integer(self, digits: str, start: int) -> int:
        """The value of `digits`, a part of the token that began at `start`."""
        if len(digits) > 40 or abs(int(digits)) > limits.MAX_ELEMENTS:
            raise self.error(f"an integer is past the limit of {limits.MAX_ELEMENTS:,}", start, LimitError)
        return int(digits)

    def listed(self, opener: str, read_item: Callable[[], _Item]) -> tuple[_Item, ...]:
        """The items of a bracketed list with commas."""
        self.expect(opener)
        closer = _CLOSER[opener]
        items: list[_Item] = []
        while not self.accept(closer):
            if items and not self.accept(","):
                raise self.expected(f"',' or '{closer}'")
            items.append(read_item())
        return tuple(items)

    def verbatim(self) -> str:
        """An uninterpreted value: words, strings and balanced brackets, up to a comma or a space."""
        start = end = self.position
        while True:
            plain = _UNBRACKETED.match(self.text, end)
            assert plain
            end = plain.end()
            if self.text[end : end + 1] in _CLOSER:
                end = self._past_closer(end)
            elif end > start and _GAP_IN_VALUE.match(self.text, end):
                end += 1
            else:
                break
        if end == start:
            raise self.expected("a value")
        self._advance(end)
        return self.text[start:end]

    def _past_closer(self, start: int) -> int:
        end, awaited = start + 1, [_CLOSER[self.text[start]]]
        while awaited:
            match = _UP_TO_BRACKET.match(self.text, end)
            if match and match[1] in _CLOSER:
                awaited.append(_CLOSER[match[1]])
            elif not match or match[1] != awaited.pop():
                place = Span(self.source, start, start + 1)
                raise ParseError(f"this '{self.text[start]}' is never closed", place, self.instruction)
            end = match.end()
        return end

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Guards a recursive descent."""
        self._depth += 1
        if self._depth > limits.MAX_NESTING:
            message = f"the text is nested past the limit of {limits.MAX_NESTING} levels"
            raise self.error(message, self.position, LimitError)
        yield
        self._depth -= 1

    def span_from(self, start: int) -> Span:
        return Span(self.source, start, max(start, self.end_of_previous))

    def error(self, message: str, start: int, kind: type[InboundsError] = ParseError) -> InboundsError:
        """An error about the text that has been read since `start`."""
        return kind(message, self.span_from(start), self.instruction)

    def expected(self, description: str) -> InboundsError:
        token = self.peek(_NEXT_TOKEN)
        if token is None:
            return self.error(f"expected {description}, but the text ends", self.end_of_previous)
        found = "a comment that never ends" if self.at("/*") else repr(token[0])
        place = Span(self.source, *token.span())
        return ParseError(f"expected {description}, found {found}", place, self.instruction)
