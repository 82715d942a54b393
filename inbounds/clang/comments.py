"""Finds the contracts that stand in comments, each just above its kernel."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from inbounds.analysis.proofs.frontends.contract.syntax import Contract, parse_contract
from inbounds.indexing.errors import Source, Span

MARK = "inbounds:"
_LINES = rf"//[/!]?[ \t]*{MARK}(?!:).*(?:\n[ \t]*//(?![/!]?[ \t]*(?:$|{MARK})).*)*"
_BLOCK = rf"/\*[*!\s]*{MARK}(?!:)(?s:.*?)\*/"
_OTHER_COMMENT = r"//.*|/\*(?s:.*?)(?:\*/|\Z)"
_LITERAL = r"""'(?:\\.|[^'\\\n])'|"(?:\\.|[^"\\\n])*["]"""
_PIECE = re.compile(
    rf"(?P<contract>{_LINES}|{_BLOCK})|{_OTHER_COMMENT}|{_LITERAL}|(?P<end>[{{;])", re.MULTILINE
)
_DECORATION = re.compile(rf"\A.*?{MARK}|\*/\Z|(?<=\n)[ \t]*(?://[/!]?|\*+(?!/))", re.DOTALL)


class Comment(NamedTuple):
    span: Span
    lines: range  # of the declaration that follows

    def contract(self) -> Contract:
        return parse_contract(self.span, _DECORATION.sub(lambda found: " " * len(found[0]), self.span.text))


def contract_comments(source: Source) -> Iterator[Comment]:
    """A run of `//` lines ends at an empty one."""
    waiting: list[Span] = []
    for piece in _PIECE.finditer(source.text) if MARK in source.text else ():
        if piece["contract"]:
            waiting.append(Span(source, *piece.span()))
        elif piece["end"] and waiting:
            last = Span(source, *piece.span()).line
            yield from (
                Comment(span, range(Span(source, span.end, span.end).line, last + 1)) for span in waiting
            )
            waiting = []
    yield from (Comment(span, range(0)) for span in waiting)
