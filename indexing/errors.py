"""The one exception family for bad input, and the place in a text that an error points at."""

from __future__ import annotations

from dataclasses import dataclass

_EXCERPT_COLUMNS = 100


@dataclass(frozen=True, slots=True)
class Source:
    """A text that the user wrote, and what to call it in messages."""

    text: str
    name: str = "<text>"

    def __repr__(self) -> str:
        return f"Source(name={self.name!r})"


@dataclass(frozen=True, slots=True)
class Span:
    """The characters `start` up to `end` of a source."""

    source: Source
    start: int
    end: int
    origin: str | None = None  # if the text was generated, the file and line that it came from

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def underlined(self) -> str:
        """The span's first line, shortened if it is long, over a row of carets."""
        first = self.start - min(self.column - 1, _EXCERPT_COLUMNS // 2)
        line = self.source.text[first : first + 2 * _EXCERPT_COLUMNS].partition("\n")[0]
        indent = self.start - first
        carets = max(1, min(self.end - self.start, len(line) - indent))
        shown = "".join(char if char.isprintable() else " " for char in line).rstrip()
        return f"{shown}\n{' ' * indent}{'^' * carets}"

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"


class InboundsError(Exception):
    """The base of every error that inbounds raises on purpose."""

    def __init__(self, message: str, span: Span | None = None, instruction: str | None = None) -> None:
        super().__init__(message, span, instruction)
        self.message = message
        self.span = span
        self.instruction = instruction

    def __str__(self) -> str:
        subject = f"in {self.instruction}: " if self.instruction else ""
        if self.span is None:
            return subject + self.message
        origin = f" (from {self.span.origin})" if self.span.origin else ""
        return f"{self.span}: {subject}{self.message}{origin}\n{self.span.underlined()}"


class ParseError(InboundsError):
    """Malformed map, HLO or TOML text."""


class MapError(InboundsError):
    """A map, or an operation on maps, that has no meaning."""


class ShapeError(InboundsError):
    """An instruction whose operands, attributes and result disagree."""


class ArgumentError(InboundsError):
    """An array or option that the callee does not accept."""


class UnsupportedError(InboundsError):
    """Valid input that inbounds cannot run or analyse."""


class LimitError(InboundsError):
    """Input past a stated limit, or an allocation that does not fit."""


class BackendError(InboundsError):
    """A backend that is missing, or whose compiler or device failed."""


class ProofError(InboundsError):
    """A kernel that was refused because it is not proved safe."""
