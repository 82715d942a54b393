"""Lowers a counterexample's sizes until none of them can be lowered alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from inbounds.analysis.proofs.domains import Limits
from inbounds.analysis.proofs.verdict import Answer, Counterexample, Holds

Question = Callable[[Limits], Answer]

_SMALL = 3  # so many of a size's first values are tried before bisecting
_DROPS = (1, 1, 1024, 1)  # a solver's witness is often the least, or nearly, so ask just below it first


def smallest(
    ask: Question, found: Counterexample, floors: Mapping[str, int], confirm: Question | None = None
) -> tuple[Counterexample, bool]:
    """The lowered counterexample, and whether it is proved that it can go no lower.

    `floors` has each size, and a value that it is never below. Failure need not be monotonic in a size.
    If `found` is likely to be the least already, `confirm` is a cheap `ask` that is given all below it first.
    """
    settled: dict[str, bool] = {}
    while (name := next((name for name in floors if name not in settled), None)) is not None:
        lowered, is_least = _lowered(ask, found, name, floors, confirm)
        if lowered.point[name] != found.point[name]:
            settled.clear()  # the others may now go lower still
        found, settled[name] = lowered, is_least
    return found, all(settled.values())


def _lowered(
    ask: Question, found: Counterexample, name: str, floors: Mapping[str, int], confirm: Question | None
) -> tuple[Counterexample, bool]:
    others = {other: (found.point[other],) * 2 for other in floors}

    def between(low: int, high: int, ask: Question = ask) -> Answer:
        return ask(Limits({**others, name: (low, high)}))

    floor, last = floors[name], found.point[name] - 1  # every value below `floor` is proved safe
    if confirm and last >= floor + _SMALL and isinstance(between(floor, last, confirm), Holds):
        return found, True
    for value in range(floor, min(floor + _SMALL, found.point[name])):
        answer = between(value, value)
        if isinstance(answer, Counterexample):
            return answer, value == floor
        floor += isinstance(answer, Holds) and value == floor
    drops, is_proved = iter(_DROPS), True
    while floor < found.point[name]:
        guess = max(
            _middle(floor, found.point[name] - 1), found.point[name] - next(drops, found.point[name] - floor)
        )
        answer = between(floor if is_proved else guess, guess)  # one value is easier than a range
        if isinstance(answer, Counterexample):
            found = answer
        elif isinstance(answer, Holds) or not is_proved:
            floor = guess + 1
        else:
            is_proved = False
    return found, is_proved


def _middle(low: int, high: int) -> int:
    """Halfway, but by bit length first, so that a huge witness costs no more than a modest one."""
    bits = (low.bit_length() + high.bit_length()) // 2
    return 1 << bits if 0 < 4 * low < high and low <= 1 << bits < high else (low + high) // 2
