"""Interval arithmetic: the numeric ends of each operation's value, from those of its operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from math import inf

from inbounds.analysis.proofs.model.terms import MAX_EXPONENT, Op

Ends = tuple[float, float]  # integers, or infinite

ANY: Ends = -inf, inf
_HOLDS: Ends = 1, 1
_FAILS: Ends = 0, 0
_EITHER: Ends = 0, 1
_ZERO: Ends = 0, 0
_HUGE = 1 << 512  # greater ends count as infinite, so that adding an infinity to one is no error


def hull(*all_ends: Ends) -> Ends:
    return min(low for low, _ in all_ends), max(high for _, high in all_ends)


def _product(x: Ends, y: Ends) -> Ends:
    corners = [a * b if a and b else 0 for a in x for b in y]
    return moderate(min(corners), max(corners))


def moderate(low: float, high: float) -> Ends:
    """Widens the range until each end is infinite or small enough to convert to a float."""
    return -inf if low < -_HUGE else min(low, _HUGE), inf if high > _HUGE else max(high, -_HUGE)


def _quotient(x: Ends, y: Ends) -> Ends:
    if y[0] < 1:
        most = max(map(abs, x))
        return hull(x, _ZERO) if y[0] == 0 else (-most, most)
    corners = [a if abs(a) == inf else -(a < 0) if b == inf else a // b for a in x for b in y]
    return min(corners), max(corners)


def _remainder(x: Ends, y: Ends) -> Ends:
    if y[0] < 1:
        return (0, x[1]) if x[0] >= 0 and y[0] == 0 else hull(x, y, _ZERO)
    return 0, min(y[1] - 1, x[1] if x[0] >= 0 else inf)


def _bit_and(x: Ends, y: Ends) -> Ends:
    highs = [high for low, high in (x, y) if low >= 0]
    return (0, min(highs)) if highs else _bit_or(x, y)


def _bit_or(x: Ends, y: Ends) -> Ends:
    """No bitwise operation needs more bits than its operands have."""
    low, high = hull(x, y)
    widest = max(high, -low - 1)
    limit = inf if widest == inf else 1 << int(widest).bit_length()
    return 0 if low >= 0 else -limit, limit - 1


def _compared(is_always: bool, is_never: bool) -> Ends:
    return _HOLDS if is_always else _FAILS if is_never else _EITHER


def _power(exponent: float) -> int:
    return 1 << int(min(max(exponent, 0), MAX_EXPONENT))


RULES: Mapping[Op, Callable[..., Ends]] = {
    Op.ADD: lambda x, y: (x[0] + y[0], x[1] + y[1]),
    Op.SUBTRACT: lambda x, y: (x[0] - y[1], x[1] - y[0]),
    Op.MULTIPLY: _product,
    Op.DIVIDE: _quotient,
    Op.MODULO: _remainder,
    Op.MIN: lambda x, y: (min(x[0], y[0]), min(x[1], y[1])),
    Op.MAX: lambda x, y: (max(x[0], y[0]), max(x[1], y[1])),
    Op.POWER_OF_TWO: lambda x: (_power(x[0]), _power(x[1])),
    Op.BIT_AND: _bit_and,
    Op.BIT_OR: _bit_or,
    Op.BIT_XOR: _bit_or,
    Op.SELECT: lambda c, x, y: x if c[0] else hull(x, y) if c[1] else y,
    Op.WRAP: lambda x, low, high: x if low[0] <= x[0] and x[1] <= high[1] else (low[0], high[1]),
    Op.CHECKED: lambda x, *_: x,
    Op.LESS_EQUAL: lambda x, y: _compared(x[1] <= y[0], x[0] > y[1]),
    Op.LESS: lambda x, y: _compared(x[1] < y[0], x[0] >= y[1]),
    Op.EQUAL: lambda x, y: _compared(x[0] == x[1] == y[0] == y[1], x[1] < y[0] or y[1] < x[0]),
    Op.AND: lambda *parts: (min(low for low, _ in parts), min(high for _, high in parts)),
    Op.OR: lambda *parts: (max(low for low, _ in parts), max(high for _, high in parts)),
    Op.NOT: lambda x: (1 - x[1], 1 - x[0]),
}
