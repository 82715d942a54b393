"""Places in the user's Python source."""

from __future__ import annotations

import itertools
import linecache
import sys
import traceback
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from types import FrameType

from inbounds.indexing.errors import Source, Span

_LIBRARIES = frozenset({"torch", "triton", "sympy", "inbounds", *sys.stdlib_module_names})


def is_library(module: str) -> bool:
    """Whether a module is part of the machinery. Those of torch that use Triton are wrappers too."""
    package = module.partition(".")[0]
    if package == "torch" and "triton" in module and not module.startswith("torch._"):
        return False
    return package in _LIBRARIES


def is_users(frame: FrameType) -> bool:
    return not is_library(frame.f_globals.get("__name__", ""))


def span_at(file: str, start: tuple[int, int], end: tuple[int, int]) -> Span | None:
    """Each end is a line and a column in bytes, as Python gives them."""
    lines = linecache.getlines(file)
    if not 0 < start[0] <= end[0] <= len(lines):
        return None
    source, starts = _source(file, _Lines(lines))

    def offset(line: int, column: int) -> int:
        return starts[line - 1] + len(lines[line - 1].encode()[:column].decode(errors="ignore"))

    return Span(source, offset(*start), offset(*end))


class _Lines:
    """A file's lines as a key that is quick to hash. `linecache` makes a new list when the file changes."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines

    def __hash__(self) -> int:
        return id(self.lines)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Lines) and other.lines is self.lines


@lru_cache(maxsize=256)
def _source(file: str, key: _Lines) -> tuple[Source, list[int]]:
    path = Path(file)
    name = str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else file
    return Source("".join(key.lines), name), [0, *itertools.accumulate(map(len, key.lines))]


def users_frame() -> FrameType | None:
    """The innermost of the user's frames that is running."""
    return next((frame for frame, _ in traceback.walk_stack(sys._getframe()) if is_users(frame)), None)


def users_span() -> Span | None:
    """The expression that the user's code is evaluating."""
    frame = users_frame()
    return None if frame is None else _innermost([(frame, frame.f_lasti)])


def callee(call: Span | None) -> Span | None:
    """The `kernel[grid]` of `kernel[grid](...)`."""
    end = -1 if call is None else call.text.find("](")
    return call if call is None or end < 0 else Span(call.source, call.start, call.start + end + 1)


def span_of_error(error: BaseException) -> Span | None:
    """The last of the user's expressions that an exception passed through."""
    steps, step = [], error.__traceback__
    while step is not None:
        steps.append((step.tb_frame, step.tb_lasti))
        step = step.tb_next
    return _innermost(reversed(steps))


def _innermost(steps: Iterable[tuple[FrameType, int]]) -> Span | None:
    for frame, instruction in steps:
        if is_users(frame):
            positions = itertools.islice(frame.f_code.co_positions(), instruction // 2, None)
            line, end_line, column, end_column = next(positions)
            start, end = (line or 0, column or 0), (end_line or 0, end_column or 0)
            return span_at(frame.f_code.co_filename, start, end)
    return None


def describe(error: BaseException) -> str:
    message = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
