"""Another Python process, which runs functions of ours one at a time."""

from __future__ import annotations

import contextlib
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")
# multiprocessing would either fork a process that has threads, or run the user's script again.
_START = "import sys; sys.path[:] = sys.argv[1:]; from inbounds.indexing.processes import serve; serve()"
_PIPE_ERRORS = (EOFError, OSError, pickle.UnpicklingError, ValueError)  # the last, if `stop` has closed it


class ProcessEndedError(Exception):
    """It gave no answer."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status


class Process:
    """It ends when it is stopped, or when it is idle and its parent is gone."""

    def __init__(self) -> None:
        # Its own session keeps the terminal's Ctrl-C from it; the caller stops it instead.
        command = [sys.executable, "-c", _START, *map(str, sys.path)]
        self._child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def call(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        """`function(*arguments)`, all of which pickle. If the wait is interrupted, the process is stopped."""
        request = pickle.dumps((function, arguments))
        requests, replies = self._child.stdin, self._child.stdout
        assert requests
        assert replies
        try:
            requests.write(request)
            requests.flush()
            failed, answer = pickle.load(replies)
        except BaseException as error:
            self.stop()
            if isinstance(error, _PIPE_ERRORS):
                raise ProcessEndedError(self._child.returncode) from None
            raise
        if failed:
            raise answer
        result: _Result = answer
        return result

    def stop(self) -> None:
        """Any thread may do this. One that is in `call` then gets a `ProcessEndedError`."""
        with contextlib.suppress(OSError), self._child:
            self._child.kill()
        self._child.wait()


def serve() -> None:
    """The child's side: answer requests until the parent closes the pipe."""
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        reply: tuple[bool, Any]
        try:
            reply = False, function(*arguments)
        except Exception as error:
            reply = True, error
        replies.write(pickle.dumps(reply))
        replies.flush()
