"""The lowest and the highest points of a domain, found by evaluating alone.

An index mostly grows with its variables, so a false claim about one mostly fails at one of these points.
Trying them costs far less than a proof that does not succeed. That they pass says nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial

from inbounds.indexing.bounds import is_finite
from inbounds.indexing.conditions import Guard, Interval
from inbounds.indexing.expr import Expr, variable
from inbounds.indexing.facts import Facts
from inbounds.indexing.values import Values

_HUGE = 1 << 80  # stands for no bound. It overflows 64 bits even when it is divided into blocks.
_MOST_WORK = 1 << 13  # names times terms. A larger domain has no corners, as no timeout is checked here.
_HEAD_STARTS = (1, 3, 1023)
_MOST_VARIED = 4  # sizes that are raised one at a time


def last_nonnegative(margin: Callable[[int], int], good: int, bad: int) -> int:
    """A value from `good` towards `bad` whose margin is at least 0, and whose neighbour's is not.

    The margin at `good` must be at least 0. If that at `bad` is too, the answer is `bad`. Interpolation
    settles a linear margin at once. The guesses are pushed ever further from the ends, to bisect others.
    """
    if (at_bad := margin(bad)) >= 0:
        return bad
    at_good, turn = margin(good), 0
    while (gap := abs(bad - good)) > 1:
        least = min(4 ** max(0, turn - 1), gap // 2)
        distance = min(max(least, gap * at_good // (at_good - at_bad)), gap - least)
        guess, turn = good + (distance if good < bad else -distance), turn + 1
        if (at_guess := margin(guess)) >= 0:
            good, at_good = guess, at_guess
        else:
            bad, at_bad = guess, at_guess
    return good


class Corners:
    def __init__(
        self, facts: Facts, names: frozenset[str], ranges: Mapping[str, Interval], conditions: Sequence[Guard]
    ) -> None:
        """`conditions` are the ranges, as guards, and then the guards."""
        self._facts, self._ranges = facts, ranges
        self._names = [*sorted(names - ranges.keys()), *ranges]
        dependent = [c for c in conditions[: len(ranges)] if len(c.variables) > 1]
        # The box stands for the ends of ranges that are numbers.
        self._lines = [slack for guard in dependent for slack in guard.slacks if len(slack.variables) > 1]
        self._lines += [slack for guard in conditions[len(ranges) :] for slack in guard.slacks]
        in_ends = {
            name for _, low, high in dependent if low and high for name in low.variables | high.variables
        }
        # A variable that a range depends on is chosen first too, and counts as a size here.
        self._sizes = [name for name in self._names if name in in_ends or name not in ranges]
        self._box = {name: facts.bounds(variable(name)) for name in self._names}
        self._is_too_large = len(self._names) * sum(len(line.terms) for line in self._lines) > _MOST_WORK
        self._adding: dict[Expr, frozenset[str]] = {}
        self._low: dict[object, Values | None] = {}
        self._high: dict[object, Values] = {}
        self._far: dict[object, dict[str, int]] = {}

    def refuting(self, goal: Expr) -> Mapping[str, int] | None:
        """A point at which `goal` is negative. A name that only the goal mentions is a size."""
        strangers = goal.variables.difference(self._names)
        for value in (1, _HUGE) if strangers else (1,):
            for sizes in self._size_choices():
                for corner in self.at(dict.fromkeys(strangers, value) | sizes, goal):
                    try:
                        if corner.of(goal) < 0:
                            return corner.point
                    except ZeroDivisionError:
                        continue
        return None

    def at(self, sizes: Mapping[str, int], goal: Expr) -> Iterator[Values]:
        """The lowest point at these sizes, if it is in the domain, and then a high one.

        A variable that only adds to `goal` stays low.
        """
        key = frozenset(sizes.items())
        if key not in self._low:
            self._low[key] = self._lowest(sizes)
        if (lowest := self._low[key]) is None:
            return
        yield lowest
        if goal not in self._adding:
            taking = [atom.variables for atom, k in goal.terms if k < 0]
            self._adding[goal] = goal.variables.difference(self._sizes, *taking)
        kept = self._adding[goal]
        if (key, kept) not in self._high:
            free = [name for name in self._major_first if name not in sizes and name not in kept]
            self._high[key, kept] = Values(self._raised(lowest.point, free))
        yield self._high[key, kept]

    def _size_choices(self) -> Iterator[dict[str, int]]:
        """The least sizes, those just above, and the greatest: each size alone, and then all together."""
        if (lowest := self._least) is None:
            return
        floors = {name: lowest.point[name] for name in self._sizes}
        yield floors
        groups = [(name,) for name in self._sizes[:_MOST_VARIED]] + [(*floors,)] * (len(floors) > 1)
        for group in groups:
            yield floors | {name: floors[name] + self._step(name) for name in group}
        for group in groups:
            if group not in self._far:
                self._far[group] = self._raised(lowest.point, group)
            yield {name: self._far[group][name] for name in floors}

    @cached_property
    def _least(self) -> Values | None:
        """The lowest point. If the least sizes leave none, somewhat larger ones may."""
        free = [name for name in self._names if name not in self._ranges]
        larger = ({name: self._box[name].low + more for name in free} for more in _HEAD_STARTS if free)
        return self._lowest({}) or next(filter(None, map(self._lowest, larger)), None)

    @cached_property
    def _lines_of(self) -> dict[str, list[Expr]]:
        return {name: [line for line in self._lines if name in line.variables] for name in self._names}

    @cached_property
    def _major_first(self) -> list[str]:
        """Sizes, and then variables by their weight in the guards, so that a number fills from the top."""
        weights = dict.fromkeys(self._names, 0)
        for line in self._lines:
            for atom, k in line.terms:
                for name in atom.variables:
                    weights[name] = max(weights[name], abs(k))
        return sorted(self._names, key=lambda name: (name not in self._sizes, -weights[name]))

    def _lowest(self, fixed: Mapping[str, int]) -> Values | None:
        if self._facts.contradictory or self._is_too_large:
            return None
        point = dict(fixed)
        values = Values(point)
        try:
            for name in self._names:
                if name not in fixed:
                    point[name] = self._floor(name, values)
                low, high = self._box[name]
                if not low <= point[name] <= high:
                    return None
            if not (broken := [line for line in self._lines if values.of(line) < 0]):
                return values
            for line in broken:
                self._mend(point, line, fixed)
            values = Values(point)
            return values if min(map(values.of, self._lines)) >= 0 else None
        except (ZeroDivisionError, KeyError):  # the latter, if a range mentions a later one
            return None

    def _mend(self, point: dict[str, int], line: Expr, fixed: Container[str]) -> None:
        """Raise the most minor variable that is enough to satisfy a line, such as the guard of a padding."""
        for name in reversed(self._major_first):
            low, high = point[name], self._box[name].high
            if (
                name in line.variables
                and name not in fixed
                and is_finite(high)
                and Values(point).of(line) < 0
            ):
                point[name] = high
                if Values(point).of(line) < 0:
                    point[name] = low
                else:
                    self._move(point, name, low, [line])

    def _floor(self, name: str, values: Values) -> int:
        low: int = self._box[name].low
        if name in self._ranges and self._ranges[name].low.terms:
            low = max(low, values.of(self._ranges[name].low))
        if self._facts.congruences:
            low += (self._facts.congruence(variable(name)).residue - low) % self._step(name)
        return low

    def _step(self, name: str) -> int:
        return (self._facts.congruences and self._facts.congruence(variable(name)).modulus) or 1

    def _raised(self, start: Mapping[str, int], names: Iterable[str]) -> dict[str, int]:
        point = dict(start)
        for name in names:
            high = self._box[name].high
            self._move(point, name, high if is_finite(high) else point[name] + _HUGE, self._lines_of[name])
        return point

    def _move(self, point: dict[str, int], name: str, target: int, lines: list[Expr]) -> None:
        """Take one name as far towards `target` as it goes with no line negative."""
        start = point[name]
        step = self._step(name) * (1 if target > start else -1)

        def margin(line: Expr, steps: int) -> int:
            point[name] = start + steps * step
            return Values(point).of(line)

        steps = (target - start) // step
        try:
            for line in lines:
                steps = steps and last_nonnegative(partial(margin, line), 0, steps)
            point[name] = start + steps * step
            if steps and len(lines) > 1 and min(map(Values(point).of, lines)) < 0:
                point[name] = start
        except ZeroDivisionError:
            point[name] = start
