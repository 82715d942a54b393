"""Long jobs say how far they are. Nobody listens, unless a caller such as the command line does."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

_Item = TypeVar("_Item")


@dataclass(slots=True, eq=False)
class Task:
    description: str
    total: int = 0  # 0 if the work is not counted
    done: int = 0


Listener = Callable[[Task], AbstractContextManager[object]]  # entered for as long as the task runs
_LISTENER: ContextVar[Listener] = ContextVar("listener", default=nullcontext)


@contextmanager
def working(description: str, total: int = 0) -> Iterator[Task]:
    with _LISTENER.get()(task := Task(description, total)):
        yield task


def tracked(items: Collection[_Item], description: str) -> Iterator[_Item]:
    with working(description, len(items)) as task:
        for item in items:
            yield item
            task.done += 1


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)
