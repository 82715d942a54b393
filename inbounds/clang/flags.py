"""A file's flags, from the command line or from its build. They may be nvcc's or clang's."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from inbounds.indexing.errors import ArgumentError

# The flags that can change what the source means, by each of their spellings. All take a value.
_MEANINGFUL = {
    **dict.fromkeys(("-I", "--include-path"), "-I"),
    **dict.fromkeys(("-D", "--define-macro"), "-D"),
    **dict.fromkeys(("-U", "--undefine-macro"), "-U"),
    **dict.fromkeys(("-isystem", "--system-include"), "-isystem"),
    **dict.fromkeys(("-include", "--pre-include"), "-include"),
    **dict.fromkeys(("-std", "--std"), "-std="),
    **{flag: flag for flag in ("-iquote", "-idirafter", "-imacros")},
}
_ARCHITECTURE = (
    "-arch",
    "--gpu-architecture",
    "-gencode",
    "--generate-code",
    "--cuda-gpu-arch",
    "--offload-arch",
)
_OPTIONS_FILE = ("--options-file", "-optf")
_HOST_FLAGS = ("-Xcompiler", "--compiler-options")
_NVCC_ONLY_WITH_VALUE = (
    "-Xptxas", "--ptxas-options", "-Xcudafe", "-Xfatbin", "-ccbin", "-code", "--gpu-code", "-maxrregcount",
    "--maxrregcount", "-fmad", "--fmad", "-rdc", "--threads", "-o", "-x", "-MF", "-MT",
)  # fmt: skip
_NVCC_ONLY = re.compile(r"-c|-G|-MD|--?(expt-.*|extended-lambda|use_fast_math|lineinfo|forward-unknown-.*)")
_SIGNEDNESS = ("-fsigned-char", "-funsigned-char", "-fwrapv", "-fshort-enums")
_MOST_OPTIONS_FILES = 100


class Flags:
    """Flags in clang's spelling, and the newest architecture that they name."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.capability: int | None = None
        self._files = 0

    def add(self, given: Sequence[str], directory: str, keeps_unknown: bool) -> None:
        words = iter(given)
        for word in words:
            if value := _value(word, words, _ARCHITECTURE):
                self.capability = (
                    max([self.capability or 0, *map(int, re.findall(r"_([0-9]{2,3})", value))]) or None
                )
            elif value := (word[1:] if word.startswith("@") else _value(word, words, _OPTIONS_FILE)):
                self.add(self._options_file(Path(directory, value)), directory, keeps_unknown)
            elif value := _value(word, words, _HOST_FLAGS):
                self.add(re.split("[ ,]+", value), directory, keeps_unknown=False)
            elif _value(word, words, _NVCC_ONLY_WITH_VALUE) or _NVCC_ONLY.fullmatch(word):
                continue
            elif meaningful := _meaningful(word, words):
                self.words += meaningful
            elif keeps_unknown or word in _SIGNEDNESS:
                self.words.append(word)

    def _options_file(self, path: Path) -> list[str]:
        self._files += 1
        if self._files > _MOST_OPTIONS_FILES:
            raise ArgumentError(f"the files of options include each other, at {path}")
        try:
            return shlex.split(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise ArgumentError(f"cannot read the options in {path}: {error}") from None


def _value(word: str, rest: Iterator[str], flags: Sequence[str]) -> str | None:
    """The value of `flag value` or `flag=value`."""
    flag, equals, value = word.partition("=")
    if flag not in flags:
        return None
    if value := value if equals else next(rest, ""):
        return value
    raise ArgumentError(f"the compiler's flag {flag} needs a value")


def _meaningful(word: str, rest: Iterator[str]) -> list[str]:
    for flag, clang_flag in _MEANINGFUL.items():
        if value := _value(word, rest, (flag,)):
            return [clang_flag + value] if clang_flag.endswith("=") else [clang_flag, value]
    return [word] if word.startswith(("-I", "-D", "-U", "-isystem")) else []


def build_command(database: str, file: str) -> tuple[list[str], str]:
    """The arguments with which `compile_commands.json` compiles a file, and in which directory."""
    path = Path(database, "compile_commands.json") if os.path.isdir(database) else Path(database)
    try:
        for entry in json.loads(path.read_text(encoding="utf-8-sig")):
            directory = Path(path.parent, entry["directory"])
            if Path(directory, entry["file"]).resolve() == Path(file).resolve():
                words = entry["arguments"] if "arguments" in entry else shlex.split(entry["command"])
                return [str(word) for word in words], str(directory)
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ArgumentError(f"{path} is no list of compile commands: {error!r}") from None
    raise ArgumentError(f"{path} has no command for {file}")
