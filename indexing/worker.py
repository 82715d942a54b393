"""Runs a function in another process, under a deadline.

isl cannot be interrupted and holds the GIL, so only a process bounds its time. The worker sets a timer whose
signal ends it, which also works when its parent is gone.
Workers are reused, and each serves one caller at a time.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from inbounds.indexing.errors import BackendError, LimitError
from inbounds.indexing.processes import Process, ProcessEndedError

_Result = TypeVar("_Result")
_MEMORY_BYTES = 8 << 30
_SHORTEST_SECONDS, _LONGEST_SECONDS = 1e-4, 1e8  # the timer takes neither 0 nor infinity

_idle: deque[Process] = deque()


class OutOfTimeError(LimitError):
    """A question that was not settled before its deadline."""


def call(function: Callable[..., _Result], *arguments: object, seconds: float) -> _Result:
    """`function(*arguments)`, all of which pickle. Starting a worker does not count towards `seconds`."""
    if not seconds > 0:
        raise OutOfTimeError("there is no time left for isl")
    worker = _take()
    try:
        return worker.call(partial(_within_limits, function, arguments, seconds))
    except ProcessEndedError as ended:
        if ended.status == -signal.SIGALRM:
            raise OutOfTimeError(f"isl gave no answer in {seconds:.3g} s") from None
        raise BackendError(f"the isl worker ended with status {ended.status}") from None
    finally:
        _idle.append(worker)


def _within_limits(function: Callable[..., _Result], arguments: Sequence[object], seconds: float) -> _Result:
    """The worker's side."""
    import resource

    import islpy  # before the timer runs

    if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, resource.RLIM_INFINITY))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, min(max(seconds, _SHORTEST_SECONDS), _LONGEST_SECONDS))
    try:
        return function(*arguments)
    except (MemoryError, islpy.Error) as error:
        raise OutOfTimeError(f"isl gave up: {error or 'out of memory'}") from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _take() -> Process:
    with contextlib.suppress(IndexError):
        while not (worker := _idle.pop()).is_alive:
            worker.stop()
        return worker
    return Process()


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _idle.pop().stop()


os.register_at_fork(after_in_child=_idle.clear)  # the parent keeps its workers
