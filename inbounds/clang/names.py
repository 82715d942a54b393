"""Kernels' names, as `c++filt` prints them less the return type and the parameters."""

from __future__ import annotations

import ctypes
import re
from functools import cache

from inbounds.indexing.errors import BackendError

_ANONYMOUS = "(anonymous namespace)::"


@cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libstdc++.so.6")
    except OSError as error:
        raise BackendError(f"reading the names of C++ functions needs libstdc++: {error}") from None


def demangled(symbol: str) -> str:
    """With the return type of a template, and the parameters."""
    if not symbol.startswith("_Z"):
        return symbol
    demangle = _library()["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    if not (address := demangle(symbol.encode(errors="replace"), None, None, None)):
        return symbol
    text = ctypes.string_at(address).decode(errors="replace")
    _library().free(ctypes.c_void_p(address))
    return text


def short_name(signature: str) -> str:
    depth, end = 0, len(signature)
    for place in reversed(range(len(signature))):
        character = signature[place]
        depth += (character in ")>}") - (character in "(<{")
        if not depth and character == "(" and end == len(signature):
            end = place
        elif not depth and character == " ":
            return signature[place + 1 : end]
    return signature[:end]


def template_name(signature: str) -> str:
    """As C++ outside the function's namespace writes it, less any template arguments."""
    return short_name(signature).replace(_ANONYMOUS, "").partition("<")[0]


def spellings(signature: str) -> list[str]:
    """What may name this function, from the most exact: a later one leaves out more."""
    name = short_name(signature)
    bare, template = name.replace(_ANONYMOUS, ""), template_name(signature)
    unqualified = template.rpartition("::")[2]
    with_parameters = signature[signature.index(name) :]
    return list(
        map(
            normalised,
            (with_parameters, name, bare, unqualified + bare[len(template) :], template, unqualified),
        )
    )


def normalised(name: str) -> str:
    """Without spaces, and without what only tells an integer's type."""
    return re.sub(r"\s+", "", re.sub(r"(?i)\b([0-9]+)[ul]+\b", r"\1", name))
