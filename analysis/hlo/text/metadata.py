"""The line of the framework's source that an instruction came from, as its `metadata` gives it."""

from __future__ import annotations

import re
from collections import defaultdict

_FIELD = re.compile(r'(\w++)\s*+=\s*+("(?:[^"\\]|\\.)*+"|\w++)')
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")


class SourceTables:
    """A dump's `FileNames`, `FileLocations` and `StackFrames`. Nothing depends on their being right."""

    def __init__(self) -> None:
        self._rows: defaultdict[str, dict[str | None, str]] = defaultdict(dict)

    def add(self, table: str, number: str, row: str) -> None:
        self._rows[table][number] = row

    def line_of(self, metadata: str) -> str | None:
        """Such as `model.py:12`. Newer dumps name a stack frame, and older ones the file itself."""
        fields = _fields(metadata)
        frame = _fields(self._rows["StackFrames"].get(fields.get("stack_frame_id"), ""))
        location = _fields(self._rows["FileLocations"].get(frame.get("file_location_id"), ""))
        file = fields.get("source_file") or self._rows["FileNames"].get(location.get("file_name_id"))
        line = fields.get("source_line") or location.get("line")
        return f"{_unquoted(file)}:{_unquoted(line)}" if file and line else None


def _fields(text: str) -> dict[str, str]:
    return dict(_FIELD.findall(text))


def _unquoted(text: str) -> str:
    """XLA escapes as C does, with each byte outside ASCII in octal."""

    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 8)]) if len(escape[1]) == 3 else escape[1]

    inside = text.removeprefix('"').removesuffix('"').encode(errors="replace")
    name = _ESCAPE.sub(byte, inside).decode(errors="replace")
    return "".join(char if char.isprintable() else " " for char in name)
