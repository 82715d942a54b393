"""One line on a terminal's standard error, which shows the tasks of a job once it has run for a while."""

from __future__ import annotations

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from inbounds.analysis.progress import Task, heard_by

QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1
_BAR_COLUMNS = 20


@contextmanager
def shown_on_terminal() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    line = _StatusLine()
    line.start()
    try:
        with heard_by(line.showing):
            yield
    finally:
        line.close()


class _StatusLine(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self._tasks: list[Task] = []
        self._shown, self._began = "", time.monotonic()
        self._lock, self._closed = threading.Lock(), threading.Event()

    @contextmanager
    def showing(self, task: Task) -> Iterator[None]:
        self._tasks.append(task)
        try:
            yield
        finally:
            with self._lock:
                self._tasks.remove(task)
                if not self._tasks:  # the command may print now
                    self._draw("")

    def run(self) -> None:
        self._closed.wait(QUIET_SECONDS)
        while not self._closed.wait(_REDRAW_SECONDS):
            with self._lock:
                self._draw(_text(self._tasks[0], time.monotonic() - self._began) if self._tasks else "")

    def close(self) -> None:
        self._closed.set()
        self.join()
        self._draw("")

    def _draw(self, text: str) -> None:
        text = text[: shutil.get_terminal_size().columns - 1]
        if text != self._shown:
            print(f"\r{text:{len(self._shown)}}\r", end="", file=sys.stderr, flush=True)
            self._shown = text


def _text(task: Task, seconds: float) -> str:
    if not task.total:
        return f"{task.description}  {seconds:.0f} s"
    bar = "#" * (_BAR_COLUMNS * task.done // task.total)
    return f"{task.description} [{bar:.<{_BAR_COLUMNS}}] {task.done}/{task.total}  {seconds:.0f} s"
