"""The table that makes equal expressions one object, and holds none of them alive.

It is a `WeakValueDictionary` without its layers of Python, since every operator on expressions comes here.
"""

from __future__ import annotations

import threading
from typing import Any, TypeVar
from weakref import ref

Kept = TypeVar("Kept")


class _Entry(ref[Any]):
    __slots__ = ("key",)
    key: object


class Interned:
    def __init__(self) -> None:
        entries: dict[object, _Entry] = {}
        lock = threading.RLock()  # the collector may start `forget` in a thread that holds it

        def forget(entry: _Entry) -> None:
            with lock:
                if entries.get(entry.key) is entry:
                    del entries[entry.key]

        self._entries, self._lock, self._forget = entries, lock, forget

    def find(self, key: object) -> Any:
        entry = self._entries.get(key)
        return entry and entry()

    def keep(self, key: object, made: Kept) -> Kept:
        """`made`, unless another thread was first with this key."""
        entry = _Entry(made, self._forget)
        entry.key = key
        if self._entries.setdefault(key, entry) is entry:
            return made
        with self._lock:
            kept: Kept | None = self._entries.setdefault(key, entry)()
            if kept is None:  # it died, and is not yet forgotten
                self._entries[key] = entry
        return made if kept is None else kept
