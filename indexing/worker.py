"""Runs a function in another process, under a deadline.

isl cannot be interrupted and holds the GIL, so only a process bounds its time. The worker sets a timer whose
signal ends it, which also works when its parent is gone.
Workers are reused, and each serves one caller at a time.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from inbounds.indexing.errors import BackendError, LimitError

_Result = TypeVar("_Result")
_START = "import sys; sys.path[:] = sys.argv[1:]; from inbounds.indexing.worker import serve; serve()"
_MEMORY_BYTES = 8 << 30
_LONGEST_SECONDS = 1e8  # the timer takes no infinity

_idle: deque[subprocess.Popen[bytes]] = deque()


class OutOfTimeError(LimitError):
    """A question that was not settled before its deadline."""


def call(function: Callable[..., _Result], *arguments: object, seconds: float) -> _Result:
    """`function(*arguments)`, all of which pickle. Starting a worker does not count towards `seconds`."""
    if not seconds > 0:
        raise OutOfTimeError("there is no time left for isl")
    request = pickle.dumps((function, arguments, min(seconds, _LONGEST_SECONDS)))
    worker = _take()
    assert worker.stdin
    assert worker.stdout
    try:
        worker.stdin.write(request)
        worker.stdin.flush()
        failed, answer = pickle.load(worker.stdout)
    except BaseException as error:
        _stop(worker)
        if not isinstance(error, EOFError | OSError | pickle.UnpicklingError):
            raise
        if worker.returncode == -signal.SIGALRM:
            raise OutOfTimeError(f"isl gave no answer in {seconds:.3g} s") from None
        raise BackendError(f"the isl worker ended with status {worker.returncode}") from None
    _idle.append(worker)
    if failed:
        raise answer
    result: _Result = answer
    return result


def serve() -> None:
    """The worker's side: answer requests until the parent closes the pipe."""
    import resource

    import islpy  # before any timer runs

    if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, resource.RLIM_INFINITY))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments, seconds = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-4))
        reply: tuple[bool, Any]
        try:
            reply = False, function(*arguments)
        except (MemoryError, islpy.Error) as error:
            reply = True, OutOfTimeError(f"isl gave up: {error or 'out of memory'}")
        except Exception as error:
            reply = True, error
        signal.setitimer(signal.ITIMER_REAL, 0)
        replies.write(pickle.dumps(reply))
        replies.flush()


def _take() -> subprocess.Popen[bytes]:
    with contextlib.suppress(IndexError):
        while (worker := _idle.pop()).poll() is not None:
            _stop(worker)
        return worker
    # Its own session keeps the terminal's Ctrl-C from it; the caller stops it instead.
    command = [sys.executable, "-c", _START, *map(str, sys.path)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)


def _stop(worker: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError), worker:
        worker.kill()
    worker.wait()


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _stop(_idle.pop())


os.register_at_fork(after_in_child=_idle.clear)  # the parent keeps its workers
