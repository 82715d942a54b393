"""Compiles a file to unoptimised LLVM IR, once for as long as it and its headers stay the same."""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import tempfile
import time
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from inbounds.clang import toolchain
from inbounds.indexing.errors import InboundsError
from inbounds.runtime import cache, native

DEFAULT_ARCH = "sm_90"
_OUR_HEADERS = Path(__file__).parent
_SEARCH_PATH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")
_LANGUAGE = [
    "-x", "cuda", "--cuda-device-only", "-nocudainc", "-nocudalib", "--cuda-feature=+ptx80",
    "-Xclang", "-target-sdk-version=12.0", "-Wno-c++11-narrowing", "-w", "-fno-color-diagnostics",
]  # fmt: skip
# These follow the user's flags, and so win. Any pass may delete a fault, which is undefined behaviour.
_OUTPUT = [
    "-O0", "-Xclang", "-disable-llvm-passes", "-g", "-gcolumn-info", "-fstandalone-debug",
    "-fno-discard-value-names", "-S", "-emit-llvm", "-o", "-",
]  # fmt: skip


class CompilerError(InboundsError):
    """clang refused the file. The message is clang's own."""


@dataclass(frozen=True)
class Unit:
    """A file, and how its build compiles it."""

    path: str
    flags: Sequence[str] = ()
    directory: str = "."  # what the path and the flags are relative to
    arch: str = DEFAULT_ARCH
    text: str | None = None  # if the source is no file, such as standard input


def compile_to_llvm(unit: Unit, epilogue: str = "") -> str:
    """The IR of the unit's device code. `epilogue` is C++ to read after the file."""
    tools = toolchain.find()
    command = [tools.clang, *_LANGUAGE, f"--cuda-gpu-arch={unit.arch}"]
    command += ["-include", "__clang_cuda_runtime_wrapper.h", "-include", str(_OUR_HEADERS / "shim.h")]
    command += unit.flags
    for folder in (_OUR_HEADERS, tools.headers, tools.headers / "cccl"):
        if folder != Path("/usr/include"):  # naming it would put it before the C++ library's wrappers
            command += ["-isystem", str(folder)]
    command += _OUTPUT
    if unit.text is not None:
        command, text = [*command, "-"], f"{unit.text}\n{epilogue}"
    elif epilogue:
        command, text = [*command, "-include", unit.path, "-"], epilogue
    else:
        command, text = [*command, "--", unit.path], ""
    return _remembered(command, text, os.path.abspath(unit.directory))


def _remembered(command: list[str], text: str, directory: str) -> str:
    """Only a compilation tells which files it reads. So an entry lists them, and where one has changed,
    their present contents extend the key to that of another entry."""
    search_path = [os.environ.get(name) for name in _SEARCH_PATH_VARIABLES]
    key: tuple[object, ...] = (native.identity(command[0]), command, text, directory, search_path)
    compiled = False

    def make() -> bytes:
        nonlocal compiled
        compiled = True
        return zlib.compress(json.dumps(_run(command, text, directory)).encode(), level=1)

    while True:
        llvm, digests = json.loads(zlib.decompress(cache.remembered(key, make)))
        present = {path: _digest(path) for path in digests}
        if compiled or present == digests:
            return str(llvm)
        key = (key, present)


def _run(command: list[str], text: str, directory: str) -> tuple[str, dict[str, str]]:
    """The IR, and a digest of each file that went into it."""
    with tempfile.TemporaryDirectory(prefix="inbounds-") as folder:
        rule, started = Path(folder, "dependencies"), time.time_ns()
        listing = ["-MD", "-MF", str(rule), "-MT", "target"]
        done = subprocess.run(
            [command[0], *listing, *command[1:]],
            input=text, cwd=directory, capture_output=True, encoding="utf-8", errors="replace",
        )  # fmt: skip
        if done.returncode or not rule.exists():
            raise CompilerError(f"clang cannot compile this file:\n{done.stderr.strip()}")
        words = re.findall(r"(?:\\[ #]|[^\s])+", os.fsdecode(rule.read_bytes()).replace("\\\n", " "))[1:]
    paths = [os.path.join(directory, re.sub(r"\\([ #])|\$(\$)", r"\1\2", word)) for word in words]
    return done.stdout, {path: _digest(path, unchanged_since=started) or "changed" for path in paths}


def _digest(path: str, unchanged_since: int | None = None) -> str | None:
    try:
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            changed = os.fstat(file.fileno()).st_ctime_ns
    except OSError:
        return None
    return digest if unchanged_since is None or changed < unchanged_since else None
