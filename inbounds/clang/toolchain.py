"""Finds clang and CUDA's headers, or says how to get them."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from inbounds.indexing.errors import BackendError
from inbounds.runtime import cache, native

OLDEST_CLANG = 19
_HOW_TO_GET_CLANG = f"install clang {OLDEST_CLANG} or later (apt-get install clang-22), or set CLANG to one"


@dataclass(frozen=True)
class Toolchain:
    clang: str
    version: int
    headers: Path  # the folder that holds cuda_runtime.h

    def describe(self) -> str:
        return f"clang {self.version} ({self.clang}), with CUDA's headers from {self.headers}"


def find() -> Toolchain:
    return Toolchain(*_clang(), _headers())


def _clang() -> tuple[str, int]:
    if wanted := os.environ.get("CLANG"):
        if not (path := shutil.which(wanted)):
            raise BackendError(f"CLANG names {wanted!r}, which was not found")
        candidates = [path]
    else:
        candidates = [
            str(path)
            for folder in os.get_exec_path()
            for path in sorted(Path(folder).glob("clang*"))
            if re.fullmatch(r"clang(-\d+)?", path.name) and shutil.which(path)
        ]
    if not candidates:
        raise BackendError(f"reading CUDA C++ needs clang: {_HOW_TO_GET_CLANG}")
    versions = {path: _version(path) for path in candidates}
    newest = max(versions, key=versions.__getitem__)
    if versions[newest] < OLDEST_CLANG:
        what = f"clang {versions[newest]}" if versions[newest] else "not clang"
        raise BackendError(f"{newest} is {what}: {_HOW_TO_GET_CLANG}")
    return newest, versions[newest]


def _version(program: str) -> int:
    banner = cache.remembered(
        ("version", native.identity(program)), lambda: native.ask(program, "--version").encode()
    )
    found = re.search(rb"clang version (\d+)", banner)
    return int(found[1]) if found else 0


def _headers() -> Path:
    for folder in _header_folders():
        if all((folder / name).exists() for name in ("cuda_runtime.h", "crt/host_config.h")):
            return folder
    raise BackendError(
        "reading CUDA C++ needs CUDA's headers: "
        "pip install 'inbounds[headers]', or set CUDA_HOME to a toolkit"
    )


def _header_folders() -> Iterator[Path]:
    yield from (
        Path(root, "include") for name in ("CUDA_HOME", "CUDA_PATH") if (root := os.environ.get(name))
    )
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parents[1] / "include"
    yield Path("/usr/local/cuda/include")
    for packages in sys.path:
        yield from sorted(Path(packages).glob("nvidia/cu[0-9]*/include"), reverse=True)
