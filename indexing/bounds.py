"""Interval and congruence arithmetic on exact integers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

# An int, or INFINITY with either sign. mypy cannot follow arithmetic that keeps the two apart.
End = Any


class _Infinity(float):
    """`math.inf` that never meets an int as a float: no overflow past 2^1024, no NaN from `* 0` or `//`."""

    __slots__ = ()

    def __neg__(self) -> End:
        return _NEGATIVE_INFINITY if self > 0 else INFINITY

    def __add__(self, other: End) -> End:
        return self

    def __rsub__(self, other: End) -> End:
        return -self

    def __mul__(self, other: End) -> End:
        return self if other > 0 else -self if other < 0 else 0

    __radd__ = __sub__ = __add__
    __rmul__ = __floordiv__ = __mul__


INFINITY: End = _Infinity("inf")
_NEGATIVE_INFINITY: End = _Infinity("-inf")


def is_finite(end: End) -> bool:
    return type(end) is int


class Bounds(NamedTuple):
    """Inclusive ends: integers, or infinite floats where there is no bound."""

    low: End
    high: End

    def meet(self, other: Bounds) -> Bounds:
        return bounds_of((max(self.low, other.low), min(self.high, other.high)))

    def within(self, other: Bounds) -> bool:
        return bool(other.low <= self.low and self.high <= other.high)

    def plus(self, other: Bounds) -> Bounds:
        return bounds_of((self.low + other.low, self.high + other.high))

    def scaled(self, factor: int) -> Bounds:
        low, high = self.low * factor, self.high * factor
        return bounds_of((low, high) if factor >= 0 else (high, low))

    def unscaled(self, factor: int) -> Bounds:
        """The integers whose multiple by `factor` lies here."""
        low, high = self if factor > 0 else self.scaled(-1)
        return bounds_of((-(-low // abs(factor)), high // abs(factor)))

    def times(self, other: Bounds) -> Bounds:
        corners = [a * b for a in self for b in other]
        return Bounds(min(corners), max(corners))

    def power(self, exponent: int) -> Bounds:
        low, high = (math.prod([end] * exponent) for end in self)
        if exponent % 2:
            return Bounds(low, high)
        return Bounds(0 if self.low <= 0 <= self.high else min(low, high), max(low, high))

    def quotient(self, divisor: Bounds) -> Bounds:
        if divisor.high < 0:
            return self.scaled(-1).quotient(divisor.scaled(-1))
        if divisor.low <= 0 or divisor.high == 0:
            return UNBOUNDED

        def by_largest(end: End) -> End:
            return end // divisor.high if is_finite(divisor.high) else -(end < 0)

        return Bounds(
            self.low // divisor.low if self.low < 0 else by_largest(self.low),
            self.high // divisor.low if self.high >= 0 else by_largest(self.high),
        )

    def remainder(self, divisor: Bounds) -> Bounds:
        if divisor.high < 0:
            return self.scaled(-1).remainder(divisor.scaled(-1)).scaled(-1)
        if divisor.low <= 0 or divisor.high == 0:
            return Bounds(min(divisor.low + 1, 0), max(divisor.high - 1, 0))
        least, most = self.quotient(divisor)
        if least == most:
            return self.plus(divisor.scaled(-least)).meet(Bounds(0, divisor.high - 1))
        return Bounds(0, min(self.high, divisor.high - 1) if self.low >= 0 else divisor.high - 1)


# A quicker `Bounds(*pair)`: a named tuple's own constructor is written in Python.
bounds_of: Callable[[tuple[End, End]], Bounds] = partial(tuple.__new__, Bounds)
UNBOUNDED = Bounds(-INFINITY, INFINITY)


class Congruence(NamedTuple):
    """The integers `residue + k * modulus`. Modulus 0 is one integer, and modulus 1 is all of them."""

    modulus: int
    residue: int

    def plus(self, other: Congruence, factor: int = 1) -> Congruence:
        return Congruence(
            math.gcd(self.modulus, other.modulus * factor), self.residue + other.residue * factor
        )

    def times(self, other: Congruence) -> Congruence:
        (m, r), (n, s) = self, other
        return Congruence(math.gcd(m * n, m * s, n * r), r * s)

    def inside(self, limits: Bounds) -> Bounds:
        """The limits, moved inwards to integers of this class."""
        (low, high), (modulus, residue) = limits, self
        if modulus and is_finite(low):
            low += (residue - low) % modulus
        if modulus and is_finite(high):
            high -= (high - residue) % modulus
        return Bounds(low, high)

    def join(self, other: Congruence) -> Congruence:
        return Congruence(math.gcd(self.modulus, other.modulus, self.residue - other.residue), self.residue)

    def meet(self, other: Congruence) -> Congruence | None:
        """The integers in both (the Chinese remainder theorem), or None if there are none."""
        (m, r), (n, s) = self, other
        common = math.gcd(m, n)
        if (s - r) % common if common else s != r:
            return None
        if not (m and n):
            return other if m else self
        steps = (s - r) // common * pow(m // common, -1, n // common)
        return Congruence(m * n // common, (r + m * steps) % (m * n // common))


ANY_INTEGER = Congruence(1, 0)
