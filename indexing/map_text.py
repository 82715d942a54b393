"""Maps as XLA's text and as LaTeX."""

from __future__ import annotations

from inbounds.indexing import printing
from inbounds.indexing.bounds import is_finite
from inbounds.indexing.domain import Guard
from inbounds.indexing.expr import Expr, as_expr, variable
from inbounds.indexing.form import MapForm, head_text


def text(m: MapForm) -> str:
    if m.domain.known_empty:
        return "KNOWN EMPTY"
    lines = ", ".join("{} in [{}, {}]".format(*line) for line in conditions(m))
    return f"{head_text(m)} -> ({', '.join(map(str, m.results))})" + (f", domain: {lines}" if lines else "")


def conditions(m: MapForm) -> list[tuple[Expr, Expr, Expr]]:
    """The variables' ranges in the head's order, the sizes' ranges, and the guards, each with two ends."""
    lines = []
    for expr, low, high in _ordered(m):
        least, most = m.domain.bounds(expr)
        # Text has no open end. A bound that holds anyway stands for one, or else the expression itself.
        closed = [
            end or (as_expr(bound) if is_finite(bound) else expr)
            for end, bound in ((low, least), (high, most))
        ]
        lines.append((expr, closed[0], closed[1]))
    return lines


def latex(m: MapForm) -> str:
    if m.domain.known_empty:
        return r"$\varnothing$"
    groups = (("(", m.dimensions, ")"), ("[", m.range_variables, "]"), (r"\{", m.runtime_variables, r"\}"))
    declared = "".join(
        left + ", ".join(map(printing.latex_name, names)) + right
        for left, names, right in groups
        if names or left == "("
    )
    rows = [declared + r" \mapsto \left(" + r",\; ".join(map(printing.latex, m.results)) + r"\right)"]
    for expr, low, high in _ordered(m):
        parts, sign = ((expr, low), " = ") if low is high else ((low, expr, high), r" \le ")
        rows.append(r"\quad " + sign.join(printing.latex(part) for part in parts if part))
    return r"$\displaystyle \begin{array}{l} " + r" \\ ".join(rows) + r" \end{array}$"


def _ordered(m: MapForm) -> list[Guard]:
    ranges = m.domain.ranges
    names = [*m.variables, *[size for size in m.sizes if size in ranges]]
    return [
        *[Guard(variable(name), *ranges[name]) for name in names],
        *[g for g in m.domain.guards if g.slacks],
    ]
