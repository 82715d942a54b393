"""Propositional logic by truth table, so that paths that split and meet again leave no condition behind."""

from __future__ import annotations

import functools
import operator

from inbounds.analysis.proofs.model.terms import TRUE, Op, Term, substitute, walk

_CONNECTIVES = (Op.AND, Op.OR, Op.NOT)
_MOST_ATOMS = 14  # a table has a bit for each way to assign them


def _atoms(condition: Term) -> list[Term]:
    parts, seen = [condition], {condition}
    for part in parts:
        new = [each for each in part.operands if each not in seen] if part.op in _CONNECTIVES else []
        parts += new
        seen.update(new)
    return [part for part in parts if part.op not in _CONNECTIVES]


def without_idle_atoms(condition: Term) -> Term:
    """The same condition, less each comparison that makes no difference to it."""
    atoms = _atoms(condition)
    if condition.op is not Op.OR or len(atoms) > _MOST_ATOMS:
        return condition
    full = (1 << (1 << len(atoms))) - 1
    # An atom's column has runs of 0s and 1s, each twice as long as the last atom's.
    columns = {atom: full // ((1 << (1 << place)) + 1) for place, atom in enumerate(atoms)}
    tables = dict(columns)
    for part in walk(condition, skip=columns):
        rows = [tables[each] for each in part.operands]
        tables[part] = full ^ rows[0] if part.op is Op.NOT else functools.reduce(_JOINS[part.op], rows)
    table = tables[condition]
    idle = [a for place, a in enumerate(atoms) if table & columns[a] == table >> (1 << place) & columns[a]]
    # Only the connectives are rebuilt: an idle comparison may also stand inside another, in a `select`.
    return substitute(condition, {atom: TRUE if atom in idle else atom for atom in atoms})


_JOINS = {Op.AND: operator.and_, Op.OR: operator.or_}
