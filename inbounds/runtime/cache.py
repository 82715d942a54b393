"""A bounded folder of compiled things. Nothing that happens to it costs more than time."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock
from weakref import WeakValueDictionary

from inbounds.indexing.errors import ArgumentError

DEFAULT_BYTES = 1 << 30
_SHARDS = 16  # by a key's first digit. Each is bounded alone, so a write lists few files.
_DIGEST_BYTES = 32
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}(?:\.[0-9a-f]{16})?")  # the second part marks a write in progress

# By an entry's name, so that threads which want the same one make it once.
_IN_USE: WeakValueDictionary[str, Lock] = WeakValueDictionary()
os.register_at_fork(after_in_child=_IN_USE.clear)  # the threads that hold them are gone


def folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "inbounds")
    return Path(os.environ.get("INBOUNDS_CACHE_DIR") or default)


def size_limit() -> int:
    text = os.environ.get("INBOUNDS_CACHE_BYTES") or str(DEFAULT_BYTES)
    if not re.fullmatch("[0-9]{1,20}", text):
        raise ArgumentError(f"INBOUNDS_CACHE_BYTES must be a whole number of bytes, not {text!r}")
    return int(text)


def remembered(key: tuple[object, ...], make: Callable[[], bytes]) -> bytes:
    """What `make` gave for this key before, or gives now. The key counts by its `repr`."""
    shard_bytes = size_limit() // _SHARDS
    if not shard_bytes:
        return make()
    name = hashlib.sha256(repr(key).encode()).hexdigest()
    path = folder() / name[0] / name
    with _IN_USE.setdefault(name, Lock()):
        contents = _read(path)
        if contents is None:
            contents = make()
            if _DIGEST_BYTES + len(contents) <= shard_bytes:
                with suppress(OSError):
                    _write(path, contents)
                    _evict(path.parent, shard_bytes)
    return contents


@cache
def source_digest() -> str:
    """Changes whenever inbounds' own code does."""
    digest = hashlib.sha256()
    for parent, folders, files in os.walk(Path(__file__).parents[1], followlinks=True):
        folders[:] = sorted(name for name in folders if name.isidentifier() and name != "__pycache__")
        for name in sorted(files):
            if name.endswith((".py", ".h", ".cuh", ".cpp", ".triton")):
                with open(os.path.join(parent, name), "rb") as file:
                    digest.update(name.encode() + b"\0" + file.read() + b"\0")
    return digest.hexdigest()


def _digest(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).digest()


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            if (
                os.fstat(file.fileno()).st_uid != os.geteuid()
            ):  # an entry is code, so another user's is not run
                return None
            digest, contents = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    if digest != _digest(path, contents):
        return None
    with suppress(OSError):
        _mark_used(path)
    return contents


def _write(path: Path, contents: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        draft.write_bytes(_digest(path, contents) + contents)
        _mark_used(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _mark_used(path: Path) -> None:
    now = time.time_ns()  # finer than the file system's own clock
    os.utime(path, ns=(now, now))


def _evict(shard: Path, room: int) -> None:
    """Keeps the most recently used entries that fit."""
    entries = []
    for entry in list(os.scandir(shard)):
        if _ENTRY_NAME.fullmatch(entry.name):
            with suppress(FileNotFoundError):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            Path(path).unlink(missing_ok=True)
