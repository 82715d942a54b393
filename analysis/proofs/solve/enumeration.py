"""Every point of a small domain at once, with NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from inbounds.analysis.proofs.solve.context import Context
from inbounds.analysis.proofs.solve.margins import Select
from inbounds.indexing.bounds import is_finite
from inbounds.indexing.expr import Atom, Division, Expr, Maximum, Minimum, Variable, atoms_of, variable

_MOST_VARIABLES = 32  # NumPy's least limit on dimensions
_MACHINE_LIMIT = 1 << 31  # no product or short sum of lesser numbers overflows 64 bits


def values(
    context: Context, exprs: Sequence[Expr], margins: Sequence[Expr], most: int
) -> list[list[int]] | None:
    """A column for each of `exprs`, with its values wherever `margins` hold within their variables' bounds.

    None if there are more than `most` points to try.
    """
    names = sorted(frozenset().union(*[each.variables for each in (*exprs, *margins)]))
    box = [context.domain.bounds(variable(name)) for name in names]
    if not all(is_finite(end) for ends in box for end in ends) or len(box) > _MOST_VARIABLES:
        return None
    if math.prod(max(0, high - low + 1) for low, high in box) > most:
        return None
    import numpy as np

    on_arrays: dict[type[Atom], Any] = {
        Minimum: np.minimum,
        Maximum: np.maximum,
        Select: lambda margin, then, otherwise: np.where(margin >= 0, then, otherwise),
    }
    axes = np.ix_(*[np.arange(high - low + 1) for low, high in box])
    inside = np.ones([axis.size for axis in axes] or [1], bool)
    known: dict[Atom, Any] = {}

    def widened(array: Any, factor: int = 1) -> Any:
        return (
            array if int(abs(array).max(initial=1)) * abs(factor) < _MACHINE_LIMIT else array.astype(object)
        )

    def total(expr: Expr) -> Any:
        start = np.array([expr.constant], np.int64 if abs(expr.constant) < _MACHINE_LIMIT else object)
        return widened(sum([widened(known[atom], k) * k for atom, k in expr.terms], start))

    for name, axis, (low, _) in zip(names, axes, box, strict=True):
        known[Variable(name)] = widened(axis, 1 + abs(low)) + low
    for atom in atoms_of([*exprs, *margins]):
        if operands := [total(operand) for operand in atom.operands]:
            if isinstance(atom, Division):
                operands[1] = np.maximum(operands[1], 1)  # it is less only outside the context
            elif len(operands) > 2:
                operands = [each.astype(object) for each in operands]
            known[atom] = on_arrays.get(type(atom), atom.compute)(*operands)
    for margin in margins:
        inside &= total(margin) >= 0
    return [np.broadcast_to(total(expr), inside.shape)[inside].tolist() for expr in exprs]
