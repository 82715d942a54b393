"""Many points at once with NumPy: all of a small domain, or those near the edges of a large one."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from inbounds.analysis.proofs.domains import names_in
from inbounds.analysis.proofs.verdict import Deadline
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import Atom, Division, Expr, Maximum, Minimum, Product, Variable, atoms_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Column = NDArray[Any]

MAX_POINTS = 1 << 14
_MAX_VARIABLES = 32  # NumPy's least limit on dimensions
_MACHINE_LIMIT = 1 << 62


def box_of(domain: Domain, *exprs: Expr) -> dict[str, range] | None:
    """Numeric ranges that hold the domain, if it has them."""
    box = {}
    for name in names_in(domain, *exprs):
        low, high = domain.bounds(Variable(name).expr)
        if low == -math.inf or high == math.inf:
            return None
        box[name] = range(int(low), int(high) + 1) if low <= high else range(0)
    return box if len(box) <= _MAX_VARIABLES else None


def is_small(box: dict[str, range] | None) -> bool:
    return box is not None and math.prod(map(_length, box.values())) <= MAX_POINTS


class Sample:
    """Points of a domain and the values of some expressions there, a column each."""

    def __init__(
        self, domain: Domain, box: dict[str, range], exprs: Sequence[Expr], deadline: Deadline
    ) -> None:
        import numpy as np

        lines = domain.inequalities
        atoms = atoms_of([*lines, *exprs])
        dtype = np.int64 if _magnitude(box, atoms, [*lines, *exprs]) < _MACHINE_LIMIT else object
        axes = np.ix_(*[np.arange(len(values)) for values in _edges(box)])
        known: dict[Atom, Column] = {
            Variable(name): np.array(values, dtype)[axis]
            for name, values, axis in zip(box, _edges(box), axes, strict=True)
        }
        inside = np.ones([axis.size for axis in axes] or [1], bool)

        def total(expr: Expr) -> Column:
            return sum([known[atom] * k for atom, k in expr.terms], np.array([expr.constant], dtype))

        self.is_whole = is_small(box)
        for atom in (atom for atom in atoms if atom.operands):
            deadline.check()
            operands = [total(operand) for operand in atom.operands]
            if isinstance(atom, Division) and not operands[1].all():
                self.is_whole = False  # what the claim says of these points is not for us to guess
                inside &= operands[1] != 0
                operands[1] = np.where(operands[1] == 0, 1, operands[1])
            on_arrays: dict[type, Any] = {Minimum: np.minimum, Maximum: np.maximum}
            known[atom] = on_arrays.get(type(atom), atom.compute)(*operands)
        for line in lines:
            inside &= total(line) >= 0

        self.count = int(inside.sum())
        self.columns = [np.broadcast_to(total(expr), inside.shape)[inside] for expr in exprs]
        self._variables = {name: np.broadcast_to(known[Variable(name)], inside.shape)[inside] for name in box}

    def point(self, row: int) -> dict[str, int]:
        return {name: int(column[row]) for name, column in self._variables.items()}

    def collision(self, places: int) -> tuple[int, int] | None:
        """Two rows that are equal in the first `places` columns and differ in the rest."""
        import numpy as np

        order = np.lexsort(self.columns[::-1])
        steps = [column[order[1:]] != column[order[:-1]] for column in self.columns]
        nowhere = np.zeros(max(0, self.count - 1), bool)
        moves, changes = (
            functools.reduce(np.logical_or, part, nowhere) for part in (steps[:places], steps[places:])
        )
        return next(
            ((int(order[row]), int(order[row + 1])) for row in np.flatnonzero(changes & ~moves)), None
        )

    def rows(self) -> set[tuple[int, ...]]:
        if not self.columns:
            return {()} if self.count else set()
        return set(zip(*[column.tolist() for column in self.columns], strict=True))


def _edges(box: dict[str, range]) -> list[Sequence[int]]:
    """Each variable's first and last values, `MAX_POINTS` combinations at most. Short ranges stay whole."""
    chosen: dict[str, Sequence[int]] = {}
    room = MAX_POINTS
    for taken, name in enumerate(sorted(box, key=lambda name: _length(box[name]))):
        values, share = box[name], max(1, int(room ** (1 / (len(box) - taken))))
        if not is_small(box) and _length(values) > share:
            chosen[name] = [*values[: share - share // 2], *range(values.stop - share // 2, values.stop)]
        else:
            chosen[name] = values if is_small({name: values}) else values[:1]
        room //= max(1, len(chosen[name]))
    return [chosen[name] for name in box]


def _length(values: range) -> int:
    return values.stop - values.start  # `len` stops at 2^63


def _magnitude(box: dict[str, range], atoms: list[Atom], exprs: list[Expr]) -> int:
    """A bound on every partial sum, at every point of the box: guards do not help here."""
    largest: dict[Atom, int] = {Variable(name): max(1, -each.start, each.stop) for name, each in box.items()}

    def total(expr: Expr) -> int:
        return abs(expr.constant) + sum(largest[atom] * abs(k) for atom, k in expr.terms)

    for atom in atoms:
        if atom.operands:
            largest[atom] = (math.prod if isinstance(atom, Product) else max)(map(total, atom.operands))
    return max([0, *largest.values(), *map(total, exprs)])
