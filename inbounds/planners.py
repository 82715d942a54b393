"""Lets several threads plan and prove at once, although a Python process runs one thread at a time.

A job goes to the first planner that is free: this process, or a child that was started because a job had to
wait. So no job waits for a child to start, and a single program starts none.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import TypeVar

from inbounds.indexing.processes import Process, ProcessEndedError

_Result = TypeVar("_Result")
_CORES_PER_CHILD = 3  # the C compilers need the others
_MOST_CHILDREN = 8  # each takes about 50 MB

_SERVING: ContextVar[Planners | None] = ContextVar("serving", default=None)


def run(function: Callable[..., _Result], *arguments: object) -> _Result:
    """`function(*arguments)`, all of which pickle. Outside `Planners.serve`, it runs here at once."""
    planners = _SERVING.get()
    return planners.run(function, *arguments) if planners else function(*arguments)


def most_children() -> int:
    return min(_MOST_CHILDREN, (os.cpu_count() or 1) // _CORES_PER_CHILD)


class Planners:
    """Its children live until `close`. If one cannot start, or ends, the others do its work."""

    def __init__(self) -> None:
        self._free: SimpleQueue[Process | None] = SimpleQueue()  # None stands for this process
        self._free.put(None)
        self._children: list[Process] = []
        self._most_children, self._lock = most_children(), Lock()

    def serve(self, function: Callable[[], _Result]) -> _Result:
        """Calls the function in this thread, and shares out the jobs that it gives to `run`."""
        token = _SERVING.set(self)
        try:
            return function()
        finally:
            _SERVING.reset(token)

    def run(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        while child := self._next_free():
            try:
                return child.call(function, *arguments)
            except ProcessEndedError:
                continue
            finally:
                if child.is_alive:
                    self._free.put(child)
        try:
            return function(*arguments)
        finally:
            self._free.put(None)

    def close(self) -> None:
        with self._lock:
            self._most_children = 0
            for child in self._children:
                child.stop()

    def _next_free(self) -> Process | None:
        with suppress(Empty):
            return self._free.get_nowait()
        Thread(target=self._add_child, daemon=True).start()
        return self._free.get()

    def _add_child(self) -> None:
        with suppress(OSError, ProcessEndedError):
            with self._lock:
                if len(self._children) >= self._most_children:
                    return
                self._children.append(child := Process())
            child.call(_load_modules)
            self._free.put(child)


def _load_modules() -> None:
    for name in "inbounds.emitters.planner", "inbounds.analysis.proofs.plans", "numpy":
        importlib.import_module(name)
