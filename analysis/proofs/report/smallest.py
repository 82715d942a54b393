"""Lowers a counterexample's parameters until none of them can be lowered alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from inbounds.analysis.proofs.model.terms import Op, Term
from inbounds.analysis.proofs.obligations.questions import Always
from inbounds.analysis.proofs.solve.answers import Answer, Counterexample, Holds, Undecided
from inbounds.analysis.proofs.solve.functions import Evaluation
from inbounds.analysis.proofs.solve.probing import at_point
from inbounds.analysis.proofs.solve.problems import Problem, failure_at
from inbounds.analysis.proofs.solve.solver import Limits
from inbounds.indexing.corners import last_nonnegative

Question = Callable[[Limits], Answer]  # a claim, under limits

_SMALL = 3  # so many of a parameter's first values are tried before bisecting
_MOST_LOADS = 16  # whose values are lowered
_DROPS = (1, 1, 1024, 1)  # a solver's witness is often the least, or nearly, so ask just below it first


class Descent:
    """Guesses the least parameters at which a corner fails. That takes evaluation alone, and no search."""

    def __init__(self, problems: Sequence[Problem], floors: Mapping[Term, int]) -> None:
        self._problems, self._floors = problems, floors

    def balanced(self, found: Counterexample) -> Counterexample | None:
        """With the least value for the greatest parameter, which is mostly where all are equal."""
        top = max([found.witness[each] for each in self._floors], default=0)
        level = {each: max(floor, top) for each, floor in self._floors.items()}
        return self.lowered(found._replace(witness=level), level) or self.lowered(found, level)

    def lowered(self, found: Counterexample, names: Iterable[Term]) -> Counterexample | None:
        """With a common cap on these parameters. None if no corner fails even where `found` is."""
        floors, start = self._floors, {each: found.witness[each] for each in self._floors}
        moved = [each for each in names if start[each] > floors[each]]

        def capped(cap: int) -> dict[str, int]:
            lowered = {each: max(floors[each], min(start[each], cap)) for each in moved}
            return {each.label: value for each, value in (start | lowered).items()}

        def excess(cap: int) -> int:
            return max([each[0] for each in self._corners(capped(cap))], default=-1)

        top = max([start[each] for each in moved], default=0)
        if excess(top) < 0:
            return None
        corners = self._corners(capped(last_nonnegative(excess, top, 0)))
        return next(
            filter(None, (at_point(problem, point) for over, problem, point in corners if over >= 0)), None
        )

    def _corners(self, sizes: Mapping[str, int]) -> Iterator[tuple[int, Problem, Mapping[str, int]]]:
        """Each corner at these sizes, after by how much it fails, less 1."""
        for problem in self._problems:
            problem.deadline.check()
            with suppress(ZeroDivisionError, KeyError):
                for corner in problem.context.domain.corners.at(sizes, problem.goal):
                    yield -1 - corner.of(problem.goal), problem, corner.point


def lowered_together(ask: Question, found: Counterexample, floors: Mapping[Term, int]) -> Counterexample:
    """One whose greatest parameter is as small as is quickly found. A fact may tie parameters to each other,
    which would stop each of them alone."""

    def greatest() -> int:
        return max(
            [found.witness[each] for each, floor in floors.items() if found.witness[each] > floor] or [0]
        )

    low = 1
    while len(floors) > 1 and low < greatest():
        cap = low if low < _SMALL else _middle(low, greatest() - 1)
        answer = ask(Limits.capped(floors, cap))
        if isinstance(answer, Counterexample):
            found = answer
        elif isinstance(answer, Undecided) and not answer.is_final:
            break
        else:
            low = cap + 1
    return found


def smallest(ask: Question, found: Counterexample, floors: Mapping[Term, int]) -> tuple[Counterexample, bool]:
    """The lowered counterexample, and whether it is proved that it can go no lower.

    `floors` has each parameter, and the least value that is worth trying. Failure need not be monotonic.
    """
    settled: dict[Term, bool] = {}
    while pending := [each for each in floors if each not in settled]:
        lowered, is_least = _lowered(ask, found, pending[0], floors)
        if lowered.witness[pending[0]] != found.witness[pending[0]]:
            settled.clear()  # the others may now go lower still
        found, settled[pending[0]] = lowered, is_least
    return found, all(settled.values())


def nearest(found: Counterexample, floors: Mapping[Term, int]) -> Counterexample:
    """The same failure with each load and other variable as near 0 as it goes alone: it only just fails."""
    obligation, witness = found.obligation, found.witness
    if not isinstance(obligation, Always):
        return found

    def margin(variable: Term, value: int) -> int:
        return -1 if failure_at(obligation, {**witness, variable: value}) is None else 0

    loads = [(each, None) for each in witness if each.op is Op.APPLY][:_MOST_LOADS]
    for term, low in (*loads, *[(v, low) for v, low, _ in obligation.scope.ranges if v not in floors]):
        floor, value = 0 if low is None else max(0, Evaluation(witness).of(low)), witness[term]
        step = 1 if value > floor else -1
        nearer = (floor, floor + step, value - step) if value != floor else ()
        if (start := next((each for each in nearer if margin(term, each) == 0), None)) is not None:
            least = last_nonnegative(partial(margin, term), start, floor)
            witness = failure_at(obligation, {**witness, term: least}) or witness
    return found._replace(witness=witness)


def _lowered(
    ask: Question, found: Counterexample, parameter: Term, floors: Mapping[Term, int]
) -> tuple[Counterexample, bool]:
    others = {other: (found.witness[other],) * 2 for other in floors}

    def between(low: int, high: int) -> Answer:
        return ask(Limits({**others, parameter: (low, high)}))

    floor, value = floors[parameter], found.witness[parameter]  # every value below `floor` is proved safe
    if floor + _SMALL < value and isinstance(between(floor, value - 1), Holds):
        return found, True
    for small in range(floor, min(floor + _SMALL, value)):
        answer = between(small, small)
        if isinstance(answer, Counterexample):
            return answer, small == floor
        floor += isinstance(answer, Holds) and small == floor
    drops, is_proved = iter(_DROPS), True
    while floor < (value := found.witness[parameter]):
        guess = max(_middle(floor, value - 1), value - next(drops, value - floor))
        answer = between(floor if is_proved else guess, guess)  # one value is easier than a range
        if isinstance(answer, Counterexample):
            found = answer
        elif isinstance(answer, Undecided) and not answer.is_final:
            return found, False
        elif isinstance(answer, Holds) or not is_proved:
            floor = guess + 1
        else:
            is_proved = False
    return found, is_proved


def _middle(low: int, high: int) -> int:
    """Halfway, but by bit length first, so that a huge witness costs no more than a modest one."""
    bits = (low.bit_length() + high.bit_length()) // 2
    return 1 << bits if 0 < 4 * low < high and low <= 1 << bits < high else (low + high) // 2
