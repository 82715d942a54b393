"""What the subcommands read and print."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from inbounds.indexing.errors import ArgumentError, Source

if TYPE_CHECKING:
    from rich.console import Console


def read_file(path: str) -> Source:
    """A UTF-8 file, or standard input for `-`."""
    try:
        if path == "-":
            return Source(sys.stdin.read().removeprefix("\ufeff"), "<stdin>")
        return Source(Path(path).read_text(encoding="utf-8-sig"), path)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ArgumentError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from None


def read_argument(text: str, name: str) -> Source:
    """Text given on the command line, or standard input for `-`."""
    return read_file(text) if text == "-" else Source(text, name)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=1))


def console() -> Console:
    """A console on the current standard output, on which users' text is never markup."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
