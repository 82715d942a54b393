"""Exact evaluation at one point."""

from __future__ import annotations

from collections.abc import Mapping
from operator import index
from typing import Any, Protocol


class Sum(Protocol):
    """An expression, as the modules below `expr` see it: a constant, and atoms with their coefficients."""

    @property
    def constant(self) -> int: ...

    @property
    def terms(self) -> tuple[tuple[Any, int], ...]: ...


class Values:
    """Evaluates at `point`, and works out each operation once. A missing name is a `KeyError`."""

    __slots__ = ("_known", "point")

    def __init__(self, point: Mapping[str, int]) -> None:
        self.point = point
        self._known: dict[object, int] = {}

    def of(self, expr: Sum) -> int:
        total = expr.constant
        for atom, k in expr.terms:
            if not atom.operands:
                value = index(self.point[atom.name])
            elif atom in self._known:
                value = self._known[atom]
            elif atom.radix:
                value = self._known[atom] = atom.compute(self.of(atom.numerator), atom.radix)
            else:
                value = self._known[atom] = atom.compute(*map(self.of, atom.operands))
            total += value * k
        return total
