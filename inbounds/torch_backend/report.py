"""Notes what becomes of a graph's ops, under the names and lines that the user wrote."""

from __future__ import annotations

import re
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from inbounds.coverage import Coverage, Line, Op
from inbounds.torch_backend.layouts import VIEWS
from inbounds.torch_backend.tensors import FxNode, fake, is_tensor, operator_of, written_operator

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_TORCH = Path(torch.__file__).parent
_APART = "it is in no scatter's fusion"


class Report:
    def __init__(self, name: str) -> None:
        self._name = name
        self._taken: dict[FxNode, Op] = {}
        self._left: dict[FxNode, Op] = {}

    def take(self, nodes: Iterable[FxNode]) -> None:
        self._taken.update({node: _op(node) for node in nodes if _computes(node)})

    def leave(self, scatter: FxNode, why: str) -> None:
        self._left[scatter] = _op(scatter, why)

    def of_scatters(self) -> Coverage:
        return Coverage(self._name, "Inductor", (*self._taken.values(), *self._left.values()))

    def of_all(self, graph: Any) -> Coverage:
        """An op that a fusion computes, and Inductor too for another user, appears twice."""
        rest = [
            self._left.get(node) or _op(node, _APART)
            for node in graph.nodes
            if _computes(node) or node in self._left
        ]
        return Coverage(self._name, "Inductor", (*self._taken.values(), *rest))


def _computes(node: FxNode) -> bool:
    """Views, constants and arithmetic on sizes would only crowd a report."""
    if operator_of(node) is None or node.target.namespace == "inbounds_backend" or node.meta.get("is_added"):
        return False
    is_view = node.target in VIEWS or node.target.is_view
    gives_tensors = is_tensor(node) or isinstance(fake(node), tuple | list)
    return gives_tensors and not is_view and any(map(is_tensor, node.all_input_nodes))


def _op(node: FxNode, why_left: str | None = None) -> Op:
    name = written_operator(node).__name__
    is_backward = node.meta.get("partitioner_tag") == "is_backward" and "backward" not in name
    return Op(f"{name} (backward)" if is_backward else name, _line(node), why_left)


def _line(node: FxNode) -> Line | None:
    """The innermost line that is not an installed package's; failing that, one that is not PyTorch's."""
    lines = [Line(file, int(number)) for file, number in _FRAME.findall(node.meta.get("stack_trace") or "")]

    def distance(line: Line) -> tuple[bool, bool]:
        return Path(line.file).is_relative_to(_TORCH), Path(line.file).is_relative_to(
            sysconfig.get_path("purelib")
        )

    return min(reversed(lines), key=distance, default=None)
