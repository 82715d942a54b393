"""`inbounds.prove`: one entry point for maps, kernel files and programs."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

from inbounds.analysis.proofs import maps
from inbounds.analysis.proofs.access import INDEX_TYPES
from inbounds.analysis.proofs.verdict import Deadline, Report
from inbounds.indexing.errors import ArgumentError, Source, UnsupportedError
from inbounds.indexing.expr import Expr
from inbounds.indexing.map import IndexingMap

DEFAULT_TIMEOUT = 10.0
DEFAULT_INDEX_TYPE = "s32"

_MAP = re.compile(r"[\s\ufeff]*(\(|KNOWN\s+EMPTY)")
_KERNEL_FILE = re.compile(r"^[ \t\ufeff]*(format[ \t]*=[ \t]*\d+[ \t\r]*(#|$)|\[launch\])", re.MULTILINE)

Shape = str | int | Sequence[int | str | Expr]


def prove(
    subject: str | IndexingMap | os.PathLike[str],
    shape: Shape | None = None,
    *,
    check: str | Iterable[str] | None = None,
    index_type: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Report:
    """Prove a map against the `shape` that it indexes, or prove a kernel file, given as its text or its path.

    `check` picks among "bounds", "races", "coverage" and "overflow". A map gets bounds and overflow by default,
    and a kernel file gets every claim. The report is true only if all are proved, for all sizes.
    """
    checks = None if check is None else [check] if isinstance(check, str) else list(check)
    if isinstance(subject, IndexingMap) or (isinstance(subject, str) and _MAP.match(subject)):
        extents = None if shape is None else Source(_shape_text(shape), "<shape>")
        return prove_map(Source(str(subject), "<map>"), extents, checks, index_type, timeout)
    if not isinstance(subject, str | os.PathLike):
        raise ArgumentError(f"expected a map, a text or a path to prove, not {type(subject).__name__}")
    if shape is not None:
        raise ArgumentError("a shape goes with a map, whose text starts with '('")
    if isinstance(subject, str):
        return prove_file(Source(subject.removeprefix("\ufeff")), checks, index_type, timeout)
    from inbounds.cli.streams import read_file

    return prove_file(read_file(os.fspath(subject)), checks, index_type, timeout)


def prove_map(
    text: Source, shape: Source | None, checks: Sequence[str] | None, index_type: str | None, timeout: float
) -> Report:
    index_type = _chosen("index type", [index_type or DEFAULT_INDEX_TYPE], INDEX_TYPES)[0]
    checks = maps.DEFAULT_CHECKS if checks is None else _chosen("check", checks, maps.CHECKS)
    return maps.prove_map(text, shape, checks, index_type, Deadline(timeout))


def prove_file(
    source: Source, checks: Sequence[str] | None, index_type: str | None, timeout: float
) -> Report:
    """A kernel file, known by its name or by its `format` line, or else an HLO program."""
    deadline = Deadline(timeout)
    if index_type is not None:
        raise ArgumentError("an index type goes with a map; a file has its own")
    if source.name.endswith(".toml") or _KERNEL_FILE.search(source.text):
        from inbounds.analysis.proofs.handwritten import claims, reader

        checks = claims.CHECKS if checks is None else _chosen("check", checks, claims.CHECKS)
        return claims.prove_kernel(reader.read_kernel(source), checks, deadline)
    return _prove_program(source, checks, deadline)


def _prove_program(source: Source, checks: Sequence[str] | None, deadline: Deadline) -> Report:
    raise UnsupportedError(f"{source.name} is not a kernel file, and HLO programs cannot be proved yet")


def _shape_text(shape: Shape) -> str:
    return (
        str(shape)
        if isinstance(shape, str) or not isinstance(shape, Iterable)
        else ", ".join(map(str, shape))
    )


def _chosen(what: str, names: Sequence[str], known: Iterable[str]) -> list[str]:
    """The names without repeats. To choose none would prove anything."""
    if not names:
        raise ArgumentError(f"no {what} is chosen; there are {', '.join(known)}")
    for name in names:
        if name not in list(known):
            raise ArgumentError(f"unknown {what} {name!r}; there are {', '.join(known)}")
    return list(dict.fromkeys(names))
