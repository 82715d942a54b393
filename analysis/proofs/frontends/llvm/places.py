"""From an instruction's line and column to the user's expression, and the calls that led there."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from inbounds.analysis.llvm.debug import Place, place_of
from inbounds.analysis.llvm.module import Module
from inbounds.indexing.errors import Source, Span

SourceReader = Callable[[str], Source | None]  # from a path; None for a header of the compiler or of CUDA

_TEMPLATE_CALL = r"\w+<[\w\s,:*&]+>(?=\()"
_TOKEN = re.compile(
    rf"//.*|/\*.*?\*/|{_TEMPLATE_CALL}|\w+|->|::|\+\+|--|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|\S"
)
_LEVELS = (
    "; , { } return else", "= += -= *= /= %= &= |= ^= <<= >>= ? :", "||", "&&", "|", "^", "&", "== !=",
    "< <= > >=", "<< >>", "+ -", "* / %",
)  # fmt: skip
_BINDING = {token: level for level, tokens in enumerate(_LEVELS) for token in tokens.split()}


@dataclass(frozen=True, slots=True)
class InlinedSpan(Span):
    """A place in a function that the kernel calls. `callers` lead from it out to the kernel."""

    callers: tuple[Span, ...] = ()


class Places:
    def __init__(self, module: Module, read: SourceReader) -> None:
        self._module, self._read = module, read
        self._files: dict[str, tuple[Source, list[int]] | None] = {}
        self._spans: dict[int | None, Span | None] = {}

    @property
    def sources(self) -> list[Source]:
        """The user's files that a span was asked of."""
        return [file[0] for file in self._files.values() if file]

    def through(self, locations: Sequence[int | None]) -> Span | None:
        """The innermost place that is the user's, given an instruction's location and then its callers'."""
        spans = [span for span in map(self.of, locations) if span]
        if len(spans) < 2:
            return spans[0] if spans else None
        return InlinedSpan(spans[0].source, spans[0].start, spans[0].end, callers=tuple(spans[1:]))

    def of(self, location: int | None) -> Span | None:
        if location not in self._spans:
            self._spans[location] = self.at(place_of(self._module, self._module.node(f"!{location}")))
        return self._spans[location]

    def at(self, place: Place | None, whole_expression: bool = True) -> Span | None:
        if place is None:
            return None
        if place.file not in self._files:
            source = self._read(place.file)
            lengths = (len(line) + 1 for line in source.text.split("\n")) if source else ()
            self._files[place.file] = (source, [0, *accumulate(lengths)]) if source else None
        if not (file := self._files[place.file]) or place.line >= len(file[1]):
            return None
        source, start = file[0], file[1][place.line - 1]
        line = source.text[start : file[1][place.line] - 1]
        tokens = [token for token in _TOKEN.finditer(line) if not token[0].startswith(("//", "/*"))]
        if not tokens:
            return Span(source, start, start)
        first, last = 0, len(tokens) - 1
        if place.column:
            column = len(line.encode()[: place.column - 1].decode(errors="ignore"))
            first = last = next((k for k, token in enumerate(tokens) if token.end() > column), last)
            if whole_expression:
                first, last = _expression_around([token[0] for token in tokens], first)
        return Span(source, start + tokens[first].start(), start + tokens[last].end())


def _expression_around(tokens: Sequence[str], centre: int) -> tuple[int, int]:
    """clang points at an operator, or at an operand's start. This adds what binds more tightly."""
    before = tokens[centre - 1] if centre else ";"
    is_binary = tokens[centre] in _BINDING and before not in _BINDING and before not in "(["
    level = max(1, _BINDING[tokens[centre]]) if is_binary else len(_LEVELS)

    def end(step: int, openers: str, closers: str, loosest: int) -> int:
        place, depth = centre, int(tokens[centre] in openers)
        while 0 <= place + step < len(tokens):
            token = tokens[place + step]
            are_both_words = token[0].isalnum() and tokens[place][0].isalnum()
            if not depth and (
                token in closers or are_both_words or _BINDING.get(token, len(_LEVELS)) < loosest
            ):
                break
            if not depth and step < 0 and token == ")" and tokens[place][0].isalpha():
                break  # `if (c) x`, or a cast
            depth += (token in openers) - (token in closers)
            place += step
        return place

    return end(-1, ")]", "([", level), end(1, "([", ")]", min(level + 1, len(_LEVELS)))
