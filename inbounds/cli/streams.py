"""What the subcommands read and print."""

from __future__ import annotations

import io
import json
import sys
from contextlib import nullcontext
from typing import TYPE_CHECKING

from inbounds.analysis.hlo.limits import MAX_CHARACTERS
from inbounds.indexing.errors import ArgumentError, LimitError, Source
from inbounds.stablehlo import to_hlo

if TYPE_CHECKING:
    from rich.console import Console


def read_file(path: str) -> Source:
    """A UTF-8 file, or standard input for `-`. StableHLO comes back as HLO."""
    name = "<stdin>" if path == "-" else path
    try:
        with nullcontext(sys.stdin or io.StringIO()) if path == "-" else open(path, encoding="utf-8") as file:
            text = file.read(MAX_CHARACTERS + 1)
        text.encode()  # standard input lets bad bytes through
    except OSError as error:
        raise ArgumentError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeError:
        raise ArgumentError(f"{name} is not UTF-8 text; if it is text, save it as UTF-8") from None
    if len(text) > MAX_CHARACTERS:
        raise LimitError(f"{name} is past the limit of {MAX_CHARACTERS:,} characters")
    return to_hlo(Source(text.removeprefix("\ufeff"), name))


def read_argument(text: str, name: str) -> Source:
    """Text given on the command line, or standard input for `-`."""
    return read_file(text) if text == "-" else Source(text, name)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=1))


def console() -> Console:
    """A console on the current standard output, on which users' text is never markup."""
    from rich.console import Console

    class Unguarded(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # rich would exit with 1, which means refuted

    return Unguarded(markup=False, emoji=False, highlight=False, soft_wrap=True)
