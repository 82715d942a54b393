"""A TOML document in which every key and value knows its place, which `tomllib` does not keep."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, TypeVar

from inbounds.indexing.errors import LimitError, ParseError, Source, Span

MAX_CHARACTERS = 1 << 20

_TOKEN = re.compile(
    r'''\#.*|"""(?:\\[\s\S]|[^\\])*?"{3,5}|\'\'\'[\s\S]*?\'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|[\w+:-]+|[^ \t]'''
)
_PLACE = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)$")
_KINDS: dict[type, str] = {
    dict: "a table",
    list: "a list",
    str: "a string",
    int: "an integer",
    bool: "true or false",
}
_Path = tuple[str | int, ...]
_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True)
class Entry:
    """A value. That of a table or a list holds entries in turn."""

    value: Any
    name: str  # its dotted key, for messages
    key: Span
    span: Span

    def error(self, message: str) -> ParseError:
        return ParseError(f"{self.name} {message}", self.span)

    def of(self, kind: type[_Value]) -> _Value:
        if type(self.value) is not kind:
            raise self.error(f"must be {_KINDS[kind]}")
        return self.value

    def fields(self, required: Iterable[str] = (), optional: Iterable[str] = ()) -> dict[str, Entry]:
        """A table's entries. No key is ignored, since a misspelt one would change what is proved."""
        known, found = [*required, *optional], self.of(dict)
        for key, entry in found.items():
            if key not in known:
                raise unknown(f"key {key!r} in {self.name}", key, known, entry.key)
        for key in required:
            if key not in found:
                raise self.error(f"needs the key {key!r}")
        return found

    def choice(self, known: Iterable[str]) -> str:
        if self.of(str) not in known:
            raise unknown(f"{self.name} {self.value!r}", self.value, known, self.span)
        return self.of(str)

    @property
    def items(self) -> list[Entry]:
        """A list's entries. Anything else stands for a list of itself."""
        return self.value if isinstance(self.value, list) else [self]

    @property
    def text(self) -> Span:
        """The text of a string or an integer: in the file, unless escapes make it differ from the file's."""
        if type(self.value) not in (str, int):
            raise self.error("must be an integer, or an expression in quotes")
        text = str(self.value)
        start = self.span.source.text.find(text, self.span.start + isinstance(self.value, str), self.span.end)
        if start < 0:
            return Span(Source(text, f"{self.name} at {self.span}"), 0, len(text))
        return Span(self.span.source, start, start + len(text))


def unknown(what: str, name: str, known: Iterable[str], span: Span) -> ParseError:
    close = get_close_matches(name[:100], list(known), 1)
    hint = f"did you mean {close[0]!r}?" if close else f"expected one of: {', '.join(known) or 'none'}"
    return ParseError(f"unknown {what}; {hint}", span)


def load(source: Source) -> Entry:
    if len(source.text) > MAX_CHARACTERS:
        raise LimitError(f"{source.name} has more than {MAX_CHARACTERS} characters")
    source = Source(source.text.replace("\r\n", "\n"), source.name)
    try:
        return _Places(source, tomllib.loads(source.text)).root
    except RecursionError:
        raise LimitError(f"{source.name} nests lists or tables too deeply") from None
    except ValueError as error:
        raise ParseError(f"not TOML: {_PLACE.sub('', str(error))}", _place_of(error, source)) from None


def _place_of(error: ValueError, source: Source) -> Span:
    found, at = _PLACE.search(str(error)), len(source.text.rstrip())
    if found and found[1]:
        at = sum(len(line) + 1 for line in source.text.split("\n")[: int(found[1]) - 1]) + int(found[2]) - 1
    return Span(source, at, at)


class _Places:
    """Walks over text that `tomllib` has accepted, so it needs no checks of its own."""

    def __init__(self, source: Source, contents: Mapping[str, Any]) -> None:
        tokens = [Span(source, *found.span()) for found in _TOKEN.finditer(source.text)]
        self._pending = [token for token in reversed(tokens) if token.text[0] != "#"]
        self._keys: dict[_Path, Span] = {(): Span(source, 0, 0)}
        self._values: dict[_Path, Span] = {}
        self._latest: dict[_Path, int] = {}  # of each array of tables
        table: _Path = ()
        while self._skip("\n"):
            if self._pending[-1].text == "[":
                table = self._header()
            else:
                self._value(self._key(table))
        self.root = self._entry(contents, ())

    def _skip(self, *texts: str) -> bool:
        while self._pending and self._pending[-1].text in texts:
            self._pending.pop()
        return bool(self._pending)

    def _header(self) -> _Path:
        is_array = self._pending[-2].text == "["
        self._skip("[")
        path = self._key(())
        self._skip("]")
        if not is_array:
            return path
        self._latest[path] = self._latest.get(path, -1) + 1
        self._keys[*path, self._latest[path]] = self._last_key
        return (*path, self._latest[path])

    def _key(self, path: _Path) -> _Path:
        """A dotted key, and the `=` or `]` after it."""
        while True:
            self._last_key = self._pending.pop()
            path = (*path, *tomllib.loads(f"{self._last_key.text} = 0"))
            self._keys.setdefault(path, self._last_key)
            if self._pending.pop().text != ".":
                return path
            path = (*path, self._latest[path]) if path in self._latest else path

    def _value(self, path: _Path) -> None:
        first = last = self._pending.pop()
        if first.text in ("[", "{"):
            count = 0
            while self._skip(",", "\n") and self._pending[-1].text not in ("]", "}"):
                self._value((*path, count) if first.text == "[" else self._key(path))
                count += 1
            last = self._pending.pop()
        while self._pending and self._pending[-1].text not in (",", "\n", "]", "}"):
            last = self._pending.pop()  # the rest of a float or a date
        self._values[path] = Span(first.source, first.start, last.end)

    def _entry(self, value: Any, path: _Path) -> Entry:
        if isinstance(value, dict):
            value = {key: self._entry(each, (*path, key)) for key, each in value.items()}
        elif isinstance(value, list):
            value = [self._entry(each, (*path, number)) for number, each in enumerate(value)]
        name = ".".join(part for part in path if isinstance(part, str)) or "the file"
        key = self._keys.get(path) or self._values[path]
        return Entry(value, name, key, self._values.get(path, key))
