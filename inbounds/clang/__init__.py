"""Runs clang on a user's CUDA C++, and proves the kernels in what it prints."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inbounds.analysis.proofs.verdict import Report
    from inbounds.indexing.errors import Source


def prove_cuda(
    path: str | os.PathLike[str] | Source,
    kernel: str | None = None,
    contract: str | None = None,
    flags: Sequence[str] = (),
    check: str | Sequence[str] | None = None,
    timeout: float | None = None,
) -> Report:
    """Without `contract`, proves each kernel that has one in a comment. `flags` are the compiler's."""
    from inbounds.clang.file import CudaFile, Request
    from inbounds.clang.proving import prove_file
    from inbounds.indexing.errors import ArgumentError, Source

    if isinstance(flags, str) or not all(
        isinstance(each, str) for each in (*flags, kernel or "", contract or "")
    ):
        raise ArgumentError("`kernel` and `contract` are strings, and `flags` is a list of strings")
    file = path if isinstance(path, Source) else os.fspath(path)
    given = None if contract is None else Source(contract, "<contract>")
    return prove_file(CudaFile(Request(file, kernel, given, flags)), check, timeout)
