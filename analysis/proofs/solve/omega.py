"""An exact solver for linear inequalities over the integers: Pugh's Omega test, under a step budget.

It settles the small systems that tilings and guards give in less time than a call to isl takes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from operator import mul

from inbounds.analysis.proofs.solve.answers import Deadline

Coefficients = tuple[int, ...]
Row = tuple[Coefficients, int]  # coefficients . x + constant >= 0
Rows = dict[Coefficients, int]

_COLUMNS_PER_STEP = 16


class OutOfSteps(Exception):
    """The budget is spent, and the system may or may not have a solution."""


class Omega:
    """Solves systems of one width, all from one budget. A step is about one row built."""

    def __init__(self, width: int, steps: int, deadline: Deadline) -> None:
        self._width = width
        self._steps = steps // (1 + width // _COLUMNS_PER_STEP)
        self._deadline = deadline

    def solve(self, system: list[Row]) -> list[int] | None:
        """An integer solution near the origin, or None if there is none."""
        self._spend(len(system))
        rows = _tightened(system)
        if rows is None:
            return None
        if not rows:
            return [0] * self._width
        slabs = list(_slabs(rows))
        thinnest = min(slabs, key=lambda slab: (slab[0], min(abs(k) for k in slab[1][0] if k)), default=None)
        if thinnest and thinnest[0] <= 0:
            return None if thinnest[0] < 0 else self._solve_on(thinnest[1], rows)
        return self._project(rows, thinnest)

    def _spend(self, steps: int) -> None:
        self._deadline.check()
        self._steps -= steps + 1
        if self._steps < 0:
            raise OutOfSteps

    def _solve_on(self, equality: Row, rows: Rows) -> list[int] | None:
        """Solve with one row held at zero. Euclid's algorithm changes variables until one is solvable."""
        divisor = math.gcd(*equality[0])
        if equality[1] % divisor:
            return None
        normal, offset = [k // divisor for k in equality[0]], equality[1] // divisor
        system = list(rows.items())
        changes = []  # x[pivot] grows by shift . x + constant
        while True:
            self._spend(len(system) // 4)
            pivot = min((c for c in reversed(range(self._width)) if normal[c]), key=lambda c: abs(normal[c]))
            unit = normal[pivot]
            shift, constant = [-_nearest(k, unit) for k in normal], -_nearest(offset, unit)
            shift[pivot] = -1 if abs(unit) == 1 else 0
            changes.append((pivot, shift, constant))
            system = [
                (
                    tuple([k + row[pivot] * s for k, s in zip(row, shift, strict=True)]),
                    c + row[pivot] * constant,
                )
                if row[pivot]
                else (row, c)
                for row, c in system
            ]
            if abs(unit) == 1:
                break
            normal, offset = (
                [k + unit * s for k, s in zip(normal, shift, strict=True)],
                offset + unit * constant,
            )
        point = self.solve(system)
        if point is not None:
            for pivot, shift, constant in reversed(changes):
                point[pivot] += sum(map(mul, shift, point)) + constant
        return point

    def _project(self, rows: Rows, thinnest: tuple[int, Row] | None) -> list[int] | None:
        """Eliminate one variable. Its real shadow holds every solution, its dark shadow only solutions."""
        column = _cheapest_column(rows)
        lower = [row for row in rows.items() if row[0][column] > 0]
        upper = [row for row in rows.items() if row[0][column] < 0]
        rest = [row for row in rows.items() if not row[0][column]]
        if len(lower) * len(upper) > self._steps:
            raise OutOfSteps
        pairs = [_combined(low, high, column) for low in lower for high in upper]
        point = self.solve(rest + [(row, constant) for row, constant, _ in pairs])
        if point is None or _extend(point, column, lower, upper):
            return point
        point = self.solve(rest + [(row, constant - margin) for row, constant, margin in pairs])
        if point is not None and _extend(point, column, lower, upper):
            return point
        # Any other solution lies close to one of these faces.
        covers = [
            _splinters(lower, upper, column),
            _splinters(upper, lower, column),
            [thinnest] if thinnest else [],
        ]
        faces = min(filter(None, covers), key=lambda cover: sum(depth + 1 for depth, _ in cover))
        for distance in range(max(depth for depth, _ in faces) + 1):
            for depth, (row, constant) in faces:
                if (
                    distance <= depth
                    and (point := self._solve_on((row, constant - distance), rows)) is not None
                ):
                    return point
        return None


def _tightened(system: Iterable[Row]) -> Rows | None:
    """The rows in lowest terms, the tightest of each direction. None if one is false."""
    rows: Rows = {}
    for row, constant in system:
        divisor = math.gcd(*row)
        if divisor == 0:
            if constant < 0:
                return None
            continue
        if divisor > 1:
            row, constant = tuple([k // divisor for k in row]), constant // divisor
        if rows.get(row, constant) >= constant:
            rows[row] = constant
    return rows


def _slabs(rows: Rows) -> Iterator[tuple[int, Row]]:
    """Each row that has an opposite, with the distance between the two."""
    for row, constant in rows.items():
        if next(filter(None, row)) > 0:
            opposite = rows.get(tuple([-k for k in row]))
            if opposite is not None:
                yield constant + opposite, (row, constant)


def _cheapest_column(rows: Rows) -> int:
    """Prefer an elimination that is exact, then one that adds few rows, then a late column."""
    costs = []
    for column, entries in enumerate(zip(*rows, strict=True)):
        if any(entries):
            above = sum([k > 0 for k in entries])
            below = len(entries) - entries.count(0) - above
            coarseness = max(1, min(max(entries), -min(entries)))
            costs.append((coarseness > 1, above * below - above - below, coarseness, -column))
    return -min(costs)[-1]


def _combined(low: Row, high: Row, column: int) -> tuple[Coefficients, int, int]:
    """The row that two bounds on a variable imply, and the margin that leaves room for an integer."""
    a, b = low[0][column], -high[0][column]
    row = tuple([b * x + a * y for x, y in zip(low[0], high[0], strict=True)])
    return row, b * low[1] + a * high[1], (a - 1) * (b - 1)


def _splinters(near: list[Row], far: list[Row], column: int) -> list[tuple[int, Row]]:
    """How far from each `near` bound a solution outside the dark shadow can lie."""
    steepest = max(abs(row[column]) for row, _ in far)
    return [((abs(row[0][column]) * (steepest - 1) - steepest) // steepest, row) for row in near]


def _extend(point: list[int], column: int, lower: list[Row], upper: list[Row]) -> bool:
    """Give one variable the value nearest zero that its bounds allow, if there is one."""
    point[column] = 0
    lows = [-((sum(map(mul, row, point)) + constant) // row[column]) for row, constant in lower]
    highs = [(sum(map(mul, row, point)) + constant) // -row[column] for row, constant in upper]
    point[column] = min([max([0, *lows]), *highs])
    return all(low <= point[column] for low in lows)


def _nearest(numerator: int, divisor: int) -> int:
    return (2 * numerator + divisor) // (2 * divisor)
