"""Calls back when a module has been imported, so that we can register with a framework but not load it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any


def when_imported(name: str, callback: Callable[[], object]) -> None:
    if sys.modules.get(name) is not None:
        callback()
    else:
        sys.meta_path.insert(0, _Watcher(name, callback))


class _Watcher:
    """A finder that lets the others find its module, and stands in for their loader until that has run."""

    def __init__(self, name: str, callback: Callable[[], object]) -> None:
        self._name, self._callback, self._is_searching = name, callback, False
        self._loader: Any = None

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_searching = False
        if spec is not None:
            self._loader, spec.loader = spec.loader, self
        return spec  # type: ignore[no-any-return]

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        sys.meta_path[:] = [each for each in sys.meta_path if each is not self]
        self._callback()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)
