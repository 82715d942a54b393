"""`inbounds.prove`: one entry point for maps, kernel files and programs."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeGuard

from inbounds.analysis.proofs import maps
from inbounds.analysis.proofs.frontends.maps import CHECKS as MAP_CHECKS
from inbounds.analysis.proofs.frontends.maps import INDEX_TYPES
from inbounds.analysis.proofs.verdict import Report
from inbounds.indexing.errors import ArgumentError, Source
from inbounds.indexing.expr import Expr
from inbounds.indexing.map import IndexingMap

if TYPE_CHECKING:
    from inbounds.analysis.hlo.module import Module
    from inbounds.analysis.kernel.plan import Plan

DEFAULT_TIMEOUT = 10.0
DEFAULT_INDEX_TYPE = "s32"
CUDA_SUFFIXES = (".cu", ".cuh")

_MAP = re.compile(r"[\s\ufeff]*(\(|KNOWN\s+EMPTY|(#\w+\s*=\s*)?#xla\w*\.indexing_map<)")
_CUDA_KERNEL = re.compile(r"^[^\n\"#/]*(\"C\"\s*)?\b__global__\s", re.MULTILINE)
_KERNEL_FILE = re.compile(r"^[ \t\ufeff]*(format[ \t]*=[ \t]*\d+[ \t\r]*(#|$)|\[launch\])", re.MULTILINE)

Shape = str | int | Sequence[int | str | Expr]


def prove(
    subject: str | IndexingMap | os.PathLike[str],
    shape: Shape | None = None,
    *,
    check: str | Iterable[str] | None = None,
    index_type: str | None = None,
    timeout: float | None = None,
    kernel: str | None = None,
    contract: str | None = None,
    flags: Sequence[str] = (),
    audit: bool = False,
) -> Report:
    """Prove a map against the `shape` that it indexes, or a kernel file, CUDA C++ or HLO, as text or a path.

    `check` picks among "bounds", "races", "coverage" and "overflow". A map gets the first and last,
    and a file gets every claim. The report is true only if all are proved, for all sizes.
    `timeout` is in seconds. Without it a map or kernel file has `DEFAULT_TIMEOUT`, and a program has
    a minute for each claim.

    For CUDA C++, `kernel` names one kernel, `contract` stands for the comment above it, and `flags` are the
    compiler's. It has a minute, once clang is done.

    With `audit`, z3 then checks each proved obligation again, outside the timeout.
    """
    if audit:
        from inbounds.analysis.proofs.report.audit import audited

        usual = partial(prove, subject, shape, check=check, index_type=index_type, timeout=timeout)
        return audited(partial(usual, kernel=kernel, contract=contract, flags=flags))
    checks = None if check is None else [check] if isinstance(check, str) else list(check)
    if _is_cuda(subject):
        from inbounds.clang.proving import prove_cuda

        if shape is not None or index_type is not None:
            raise ArgumentError("a shape and an index type go with a map; CUDA C++ has a contract")
        return with_claims(prove_cuda(subject, kernel, contract, flags, checks, timeout), checks)
    if kernel is not None or contract is not None or flags:
        raise ArgumentError(
            "`kernel`, `contract` and `flags` go with CUDA C++: its text, or a Path to a .cu file"
        )
    if isinstance(subject, IndexingMap) or (isinstance(subject, str) and _MAP.match(subject)):
        extents = None if shape is None else Source(shape_text(shape), "<shape>")
        return prove_map(Source(str(subject), "<map>"), extents, checks, index_type, timeout)
    if not isinstance(subject, str | os.PathLike):
        raise ArgumentError(f"expected a map, a text or a path to prove, not {type(subject).__name__}")
    if shape is not None:
        raise ArgumentError("a shape goes with a map, whose text starts with '('")
    if isinstance(subject, str):
        return prove_file(Source(subject.removeprefix("\ufeff")), checks, index_type, timeout)
    from inbounds.cli.streams import read_file

    return prove_file(read_file(os.fspath(subject)), checks, index_type, timeout)


def _is_cuda(subject: object) -> TypeGuard[str | os.PathLike[str]]:
    if isinstance(subject, str):
        return bool(_CUDA_KERNEL.search(subject))
    return isinstance(subject, os.PathLike) and os.fspath(subject).endswith(CUDA_SUFFIXES)


def prove_map(
    text: Source,
    shape: Source | None,
    checks: Sequence[str] | None,
    index_type: str | None,
    timeout: float | None,
) -> Report:
    index_type = _chosen("index type", [index_type or DEFAULT_INDEX_TYPE], INDEX_TYPES)[0]
    checks = maps.DEFAULT_CHECKS if checks is None else _chosen("check", checks, MAP_CHECKS)
    return maps.prove_map(
        text, shape, checks, INDEX_TYPES[index_type], DEFAULT_TIMEOUT if timeout is None else timeout
    )


def prove_file(
    source: Source,
    checks: Sequence[str] | None,
    index_type: str | None,
    timeout: float | None,
    planner: Callable[[Module], Plan] | None = None,
) -> Report:
    """A kernel file, known by its name or by its `format` line, or else an HLO program."""
    if index_type is not None:
        raise ArgumentError("an index type goes with a map; a file has its own")
    if source.name.endswith(".toml") or _KERNEL_FILE.search(source.text):
        from inbounds.analysis.proofs import kernel_files

        checks = kernel_files.CHECKS if checks is None else _chosen("check", checks, kernel_files.CHECKS)
        report = kernel_files.prove_kernel_file(
            source, checks, DEFAULT_TIMEOUT if timeout is None else timeout
        )
    else:
        report = _prove_program(source, checks, timeout, planner)
    return with_claims(report, checks)


def with_claims(report: Report, checks: Sequence[str] | None) -> Report:
    """A report without claims is true, which must not pass for a proof that some buffer is filled."""
    if report.claims or not checks:
        return report
    if "coverage" in checks:
        raise ArgumentError("there is no coverage to check: no buffer is declared as one that is filled")
    return replace(report, notes=(*report.notes, f"there is nothing to check for {' or '.join(checks)}"))


def _prove_program(
    source: Source,
    checks: Sequence[str] | None,
    timeout: float | None,
    planner: Callable[[Module], Plan] | None,
) -> Report:
    from inbounds.analysis.hlo.parser import parse_hlo
    from inbounds.analysis.proofs.plans import CHECKS, prove_plan
    from inbounds.emitters.planner import plan_module
    from inbounds.runtime import triton
    from inbounds.stablehlo import to_hlo

    checks = CHECKS if checks is None else _chosen("check", checks, CHECKS)
    planner = planner or partial(plan_module, triton=triton.installed() is not None)
    return prove_plan(planner(parse_hlo(to_hlo(source))), checks=checks, timeout=timeout)


def shape_text(shape: Shape) -> str:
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
