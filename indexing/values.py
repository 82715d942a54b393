"""Exact evaluation at one point."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inbounds.indexing.expr import Expr


class Values(dict[Any, int]):
    """The value of each atom at `point`, worked out on first use. A missing name is a `KeyError`."""

    __slots__ = ("point",)

    def __init__(self, point: Mapping[str, int]) -> None:
        self.point = point

    def of(self, expr: Expr) -> int:
        total = expr.constant
        for atom, k in expr.terms:
            total += self[atom] * k
        return total

    def __missing__(self, atom: Any) -> int:
        value: int
        if atom.operands:
            value = atom.compute(*map(self.of, atom.operands))
        else:
            value = operator.index(self.point[atom.name])
        self[atom] = value
        return value
