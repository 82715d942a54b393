"""How many points a domain has, as a polynomial in its sizes."""

from __future__ import annotations

from collections.abc import Callable

from inbounds.analysis.proofs.domains import Footprint
from inbounds.analysis.proofs.polynomials import coefficients
from inbounds.indexing.domain import Guard
from inbounds.indexing.expr import ONE, ZERO, Expr, Variable

Prover = Callable[[Expr], bool]  # True only if an expression of the sizes is at least 0


def count_points(footprint: Footprint, guards: list[Guard], is_nonnegative: Prover) -> Expr | None:
    """How many points of the footprint's ranges satisfy `guards`, for the shapes that launches have.

    The ranges depend on sizes only, and none is empty.
    Each guard cuts short one mixed-radix number, such as `block * 256 + thread`, whose digits no other has.
    """
    private = frozenset(footprint.private)
    digits = {Variable(name).expr: footprint.domain.ranges[name] for name in footprint.private}
    numbers: dict[Expr, list[Guard]] = {}
    for guard in guards:
        numbers.setdefault(guard.expr - guard.expr.constant, []).append(guard)
    total = ONE
    for number, cuts in numbers.items():
        steps = coefficients(number, lambda atom: private.isdisjoint(atom.variables))
        least, extent = number, ONE
        while steps:
            fitting = [digit for digit, step in steps.items() if step is extent and digit in digits]
            if not fitting:
                return None
            digit = min(fitting, key=lambda each: digits[each].low is not digits[each].high)
            low, high = digits.pop(digit)
            least, extent = least + steps.pop(digit) * (low - digit), extent * (high - low + 1)
        lows = [least, *[cut.low - cut.expr.constant for cut in cuts if cut.low]]
        highs = [least + extent - 1, *[cut.high - cut.expr.constant for cut in cuts if cut.high]]
        if any(not private.isdisjoint(end.variables) for end in (*lows, *highs)):
            return None
        first, last = _greatest(lows, is_nonnegative), _greatest([-high for high in highs], is_nonnegative)
        if first is None or last is None or not is_nonnegative(1 - last - first):
            return None
        total *= 1 - last - first
    for low, high in digits.values():
        total *= high - low + 1
    return total


def _greatest(exprs: list[Expr], is_nonnegative: Prover) -> Expr | None:
    return next(
        (
            best
            for best in reversed(exprs)
            if all(best - each is ZERO or is_nonnegative(best - each) for each in exprs)
        ),
        None,
    )
