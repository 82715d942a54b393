"""The expressions of the `indexing` package, as terms."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping

from inbounds.analysis.proofs.model import terms
from inbounds.analysis.proofs.model.terms import Term
from inbounds.indexing import expr as e

_CACHED = 4096  # atoms; the accesses of a kernel share most of theirs

_ATOMS: Mapping[type, Callable[[Term, Term], Term]] = {
    e.Product: operator.mul,
    e.Quotient: operator.floordiv,
    e.Remainder: operator.mod,
    e.Minimum: terms.minimum,
    e.Maximum: terms.maximum,
}
# Those of `syntax.Node`.
OPERATIONS: Mapping[str, Callable[..., Term]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "mod": operator.mod,
    "ceildiv": lambda x, y: terms.ceil_divide(x, y) if (y.value or 0) > 0 else -(-x // y),
    "neg": operator.neg,
    "min": terms.minimum,
    "max": terms.maximum,
}


def term_of(expr: e.Expr) -> Term:
    total = terms.ZERO
    for atom, weight in expr.terms:
        total += _atom(atom) * weight
    return total + expr.constant


@functools.lru_cache(_CACHED)
def _atom(atom: e.Atom) -> Term:
    if isinstance(atom, e.Variable):
        return terms.variable(atom.name)
    return functools.reduce(_ATOMS[type(atom)], map(term_of, atom.operands))
