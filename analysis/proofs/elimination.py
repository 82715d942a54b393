"""A domain as a linear system for the Omega test.

Each atom is a column. Products are tied to nothing but their bounds, so for a nonlinear domain "no solution"
is a proof, while a solution is only a candidate.
"""

from __future__ import annotations

from collections.abc import Iterable

from inbounds.analysis.proofs.domains import names_in
from inbounds.analysis.proofs.hypotheses import Hypotheses
from inbounds.analysis.proofs.omega import Omega, Row
from inbounds.analysis.proofs.verdict import Deadline, Point
from inbounds.indexing.expr import Atom, Expr, Extremum, Minimum, Variable, atoms_of

MAX_COLUMNS = 160


class LinearSystem:
    def __init__(self, hypotheses: Hypotheses) -> None:
        self._facts = list(hypotheses.known)
        self._names = names_in(hypotheses.domain)
        atoms = [*map(Variable, self._names), *atoms_of(self._facts)]
        self._columns = {atom: column for column, atom in enumerate(dict.fromkeys(atoms))}

    @property
    def width(self) -> int:
        return len(self._columns)

    def solve(self, steps: int, deadline: Deadline) -> Point | None:
        """A solution, or None if there is none. Raises `OutOfSteps`."""
        omega = Omega(self.width, steps, deadline)
        cases = [self._rows(self._facts)]
        while cases:
            rows = cases.pop()
            solution = omega.solve(rows)
            if solution is None:
                continue
            # The facts say that a minimum is at most its operands. Say more only of one that falls short.
            loose = next((atom for atom in self._columns if self._is_loose(atom, solution)), None)
            if loose is None:
                return dict(zip(self._names, solution, strict=False))
            sign = 1 if isinstance(loose, Minimum) else -1
            cases += [rows + self._rows([(loose.expr - operand) * sign]) for operand in loose.operands]
        return None

    def _rows(self, facts: Iterable[Expr]) -> list[Row]:
        rows = []
        for fact in facts:
            row = [0] * self.width
            for atom, k in fact.terms:
                row[self._columns[atom]] = k
            rows.append((tuple(row), fact.constant))
        return rows

    def _is_loose(self, atom: Atom, solution: list[int]) -> bool:
        def value(expr: Expr) -> int:
            return expr.constant + sum(solution[self._columns[each]] * k for each, k in expr.terms)

        return isinstance(atom, Extremum) and value(atom.expr) not in map(value, atom.operands)
