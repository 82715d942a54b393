"""Sums that are mixed-radix numbers, such as `block * 256 + thread`: their values and how many there are.

The ranges here depend on sizes only, and none is empty.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from inbounds.analysis.proofs.polynomials import coefficients, divide, strides
from inbounds.analysis.proofs.radix import Digit, as_digit
from inbounds.indexing.domain import Interval
from inbounds.indexing.expr import ONE, ZERO, Atom, Expr, Variable, as_expr

Prover = Callable[[Expr], bool]  # True only if an expression of the sizes is at least 0


class _Number(NamedTuple):
    """A sum that takes, once each, the values that are at least all of `lows` and at most all of `highs`."""

    digits: list[Digit]
    lows: list[Expr]
    highs: list[Expr]
    cuts: list[Expr]  # the lines that give it ends


class Numbers:
    """The points of `ranges` at which all of `lines` are at least 0."""

    def __init__(self, ranges: Mapping[str, Interval], lines: Sequence[Expr], is_nonnegative: Prover) -> None:
        self._ranges, self._lines, self._is_nonnegative = ranges, lines, is_nonnegative

    def span(self, place: Sequence[Expr], shape: Sequence[Expr]) -> list[Expr] | None:
        """Lines under which `place` covers `shape`, if each axis is numbers that run over all of it."""
        numbers: list[_Number] = []
        for index, extent in zip(place, shape, strict=True):
            if not (found := self._spanning(index, extent)):
                return None
            numbers += found
        if not _are_independent(digit for number in numbers for digit in number.digits):
            return None
        return [line for line in self._lines if not any(line in number.cuts for number in numbers)]

    def count(self) -> Expr | None:
        """How many points there are, if each line cuts short a number whose digits no other has."""
        numbers: list[_Number] = []
        for line in self._lines:
            if not any(line in number.cuts for number in numbers):
                if not (number := self._number(-line) or self._number(line)):
                    return None
                numbers.append(number)
        digits = [digit for number in numbers for digit in number.digits]
        if not _are_independent(digits):
            return None
        total = ONE
        for number in numbers:
            first, last = self._greatest(number.lows), self._greatest([-high for high in number.highs])
            if first is None or last is None or not self._is_nonnegative(1 - last - first):
                return None
            total *= 1 - last - first
        for name, (low, high) in self._ranges.items():
            taken = [digit for digit in digits if name in digit.number.variables]
            if not taken:
                total *= high - low + 1
            elif not high.terms and low is ZERO:
                count = high.constant + 1
                total *= count // math.prod((digit.stop or count) // digit.start for digit in taken)
        return total

    def _spanning(self, index: Expr, extent: Expr) -> list[_Number]:
        """`row * n + column` covers `m * n` elements if `row` covers m and `column` covers n."""
        if number := self._covering(index, extent):
            return [number]
        for stride in sorted(
            strides(index, self._is_known), key=lambda step: (not step.terms, -step.constant)
        ):
            (row, column), (rows, rest) = divide(index, stride), divide(extent, stride)
            if rest is ZERO and row is not ZERO and (minor := self._covering(column, stride)):
                major = self._spanning(row, rows) if self._is_nonnegative(stride) else []
                return major and [*major, minor]
        return []

    def _covering(self, index: Expr, extent: Expr) -> _Number | None:
        number = self._number(index)
        if number is None:
            return None
        margins = [*[-low for low in number.lows], *[high + 1 - extent for high in number.highs]]
        return number if all(map(self._is_nonnegative, margins)) else None

    def _number(self, index: Expr) -> _Number | None:
        steps = coefficients(index, self._is_known)
        parts = {part: self._digit(part) for part in steps}
        least, extent, digits = index, ONE, []
        while steps:
            fitting = [
                (part, *found) for part, step in steps.items() if step is extent and (found := parts[part])
            ]
            if not fitting:
                return None
            part, digit, (low, high) = min(fitting, key=lambda each: each[2].low is not each[2].high)
            least, extent = least + steps.pop(part) * (low - part), extent * (high - low + 1)
            digits.append(digit)
        number = _Number(digits, [least], [least + extent - 1], [])
        for line in self._lines:
            for ends, end in ((number.lows, index - line), (number.highs, index + line)):
                if self._ranges.keys().isdisjoint(end.variables):
                    ends.append(end)
                    number.cuts.append(line)
        return number

    def _digit(self, part: Expr) -> tuple[Digit, Interval] | None:
        """A variable, or a digit of one whose range holds each of that digit's values equally often."""
        atom = part.terms[0][0]
        if isinstance(atom, Variable):
            return Digit(part, 1, None), self._ranges[atom.name]
        digit = as_digit(atom)
        if digit is None or not isinstance(whole := digit.number.as_atom, Variable):
            return None
        low, high = self._ranges[whole.name]
        if low is not ZERO or high.terms or (high.constant + 1) % (digit.stop or digit.start):
            return None
        return digit, Interval(ZERO, as_expr((digit.stop or high.constant + 1) // digit.start - 1))

    def _is_known(self, atom: Atom) -> bool:
        return self._ranges.keys().isdisjoint(atom.variables)

    def _greatest(self, exprs: list[Expr]) -> Expr | None:
        for best in reversed(exprs):
            if all(best is each or self._is_nonnegative(best - each) for each in exprs):
                return best
        return None


def _are_independent(digits: Iterable[Digit]) -> bool:
    """Whether the digits of each variable do not overlap, so that every choice of their values occurs."""
    ordered = sorted(digits, key=lambda digit: (digit.number.terms[0][0].order, digit.start))
    return all(
        lower.number is not upper.number or (lower.stop is not None and upper.start % lower.stop == 0)
        for lower, upper in pairwise(ordered)
    )
