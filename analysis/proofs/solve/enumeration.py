"""Every point of a small domain at once, with NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence

from inbounds.analysis.proofs.solve.context import Context
from inbounds.indexing.expr import Expr, variable

_MOST_VARIABLES = 32  # NumPy's least limit on dimensions
_GREATEST_END = 1 << 62  # of a variable, whose values are held in 64 bits


def values(
    context: Context, exprs: Sequence[Expr], margins: Sequence[Expr], most: int
) -> list[list[int]] | None:
    """A column for each of `exprs`, with its values wherever `margins` hold within their variables' bounds.

    None if there are more than `most` points to try.
    """
    names = sorted(frozenset().union(*[each.variables for each in (*exprs, *margins)]))
    box = [context.domain.bounds(variable(name)) for name in names]
    if any(abs(end) > _GREATEST_END for ends in box for end in ends) or len(box) > _MOST_VARIABLES:
        return None
    if math.prod(max(0, high - low + 1) for low, high in box) > most:
        return None
    import numpy as np

    from inbounds.indexing.arrays import evaluate

    axes = np.ix_(*[np.arange(low, high + 1) for low, high in box])
    # A divisor is 0 only outside the context.
    columns = evaluate([*margins, *exprs], dict(zip(names, axes, strict=True)), is_total=True)
    inside = np.ones([axis.size for axis in axes], bool)
    for margin in columns[: len(margins)]:
        inside &= margin >= 0
    return [column[inside].tolist() for column in columns[len(margins) :]]
