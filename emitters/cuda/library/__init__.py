"""The C++ that printed kernels rest on. A program carries only the definitions that it reaches.

In a `.cuh` file, blank lines separate definitions, and each stands after those that it uses.
The `.h` files make a C++ compiler look like CUDA, and are taken whole.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

_FILES = ("types", "vectors", "integers", "floats", "conversions", "complex", "atomics", "warps", "launch")
_DEFINED = re.compile(
    r"^(?:template <.*?> )?(?:(?:struct(?: alignas\S*)?|using|#define) (\w+)"
    r"|(?:INLINE|constexpr) .*?(\w+)(?:\(| =))",
    re.MULTILINE,
)


class _Definition(NamedTuple):
    position: int
    text: str
    uses: frozenset[str]


def read(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def identifiers(code: str) -> frozenset[str]:
    """The names that code mentions outside its comments."""
    return frozenset(re.findall(r"//.*|\b([A-Za-z_]\w*)", code)) - {""}


def defined_names() -> frozenset[str]:
    return frozenset(_definitions())


def needed_by(code: str) -> str:
    """The definitions that `code` uses, directly or not, in the library's order."""
    definitions = _definitions()
    pending = list(identifiers(code))
    reached: set[_Definition] = set()
    for name in pending:
        for definition in definitions.get(name, ()):
            if definition not in reached:
                reached.add(definition)
                pending += definition.uses
    return "".join(definition.text + "\n\n" for definition in sorted(reached))


@cache
def _definitions() -> Mapping[str, list[_Definition]]:
    paragraphs = [text for file in _FILES for text in read(f"{file}.cuh").strip().split("\n\n")]
    by_name: dict[str, list[_Definition]] = {}
    for position, text in enumerate(paragraphs):
        definition = _Definition(position, text, identifiers(text))
        for name in {"".join(groups) for groups in _DEFINED.findall(text)}:
            by_name.setdefault(name, []).append(definition)
    return by_name
