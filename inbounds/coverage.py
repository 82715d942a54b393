"""Which of a model's ops run on our proved kernels, and which are left to the framework, and why."""

from __future__ import annotations

import linecache
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from inbounds.indexing.errors import UnsupportedError

__all__ = ["Coverage", "Line", "Op"]

_MOST_LINES_REFUSED = 10  # in an error's message


class Line(NamedTuple):
    """A line of the user's source."""

    file: str
    number: int

    @property
    def text(self) -> str:
        """Empty if the file cannot be read."""
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"


@dataclass(frozen=True, slots=True)
class Op:
    """An op of the framework's graph, under the framework's name for it."""

    name: str
    line: Line | None
    why_left: str | None = None  # None if it runs on our kernels


@dataclass(frozen=True, slots=True)
class Coverage:
    """The ops of one compiled graph. `str` gives the report, by line of source."""

    name: str  # of the function or graph
    left_to: str  # the compiler that gets what we leave
    ops: tuple[Op, ...]

    @property
    def taken(self) -> tuple[Op, ...]:
        """Those in kernels of ours. No such kernel is loaded before it is proved."""
        return tuple(op for op in self.ops if op.why_left is None)

    @property
    def left(self) -> tuple[Op, ...]:
        return tuple(op for op in self.ops if op.why_left is not None)

    def require_all_taken(self) -> None:
        """What `strict=True` does."""
        if entries := list(_entries(self.left)):
            shown = entries[:_MOST_LINES_REFUSED]
            if more := len(entries) - len(shown):
                shown.append(f"and {more} more")
            heading = (
                f"strict=True leaves nothing to {self.left_to}, but {self.name} has ops that we cannot run"
            )
            raise UnsupportedError(_printable("\n".join([heading, *shown])))

    def announce(self) -> None:
        """Print the report on standard error, if the environment variable INBOUNDS_REPORT is 1."""
        if os.environ.get("INBOUNDS_REPORT") == "1":
            print(self, file=sys.stderr, flush=True)

    def __str__(self) -> str:
        heading = (
            f"{self.name}: {len(self.taken)} of {len(self.ops)} ops run on proved kernels, "
            f"{len(self.left)} left to {self.left_to}"
        )
        return _printable("\n".join([heading, *_entries(self.ops)]))


def _entries(ops: Iterable[Op]) -> Iterator[str]:
    """One for each line of source, in the order of the files, and one for ops that have no line."""
    by_line: defaultdict[Line | None, defaultdict[str, Counter[str]]] = defaultdict(
        lambda: defaultdict(Counter)
    )
    for op in ops:
        by_line[op.line][op.why_left or ""][op.name] += 1
    for line in sorted(by_line, key=lambda line: (line is None, line)):
        rows = [f"{line}  {line.text}".rstrip() if line else "(no source line)"]
        for why, counts in sorted(by_line[line].items()):
            names = ", ".join(name if count == 1 else f"{name} x{count}" for name, count in counts.items())
            rows.append(f"  left   {names}: {why}" if why else f"  taken  {names}")
        yield "\n".join(rows)


def _printable(text: str) -> str:
    """A file's name or line must not steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)
