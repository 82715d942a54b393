"""Barrier intervals. Each is named by the barrier that opens it, and by the iterations in which that ran.

This takes convergence for granted: the threads of a group pass the same barriers in the same iterations.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from inbounds.analysis.proofs.model.terms import (
    FALSE,
    TRUE,
    ZERO,
    Term,
    all_of,
    any_of,
    substitute,
    variable,
)
from inbounds.analysis.proofs.obligations.questions import Range


class Opening(NamedTuple):
    """A barrier that may be the last that a thread has passed. If it is, `condition` holds for some values of
    the variables in `ranges`."""

    barrier: object = None  # None is the start of the kernel
    counters: tuple[Term, ...] = ()
    ranges: tuple[Range, ...] = ()
    condition: Term = TRUE
    is_exact: bool = True  # whether the condition also suffices

    def where(self, condition: Term) -> Opening:
        return self._replace(condition=all_of(self.condition, condition))

    def at(self, values: Mapping[Term, Term]) -> Opening:
        ranges = [
            each._replace(high=substitute(each.high, values)) for each in self.ranges if each.high is not None
        ]
        counters = tuple(substitute(counter, values) for counter in self.counters)
        return self._replace(
            counters=counters, ranges=tuple(ranges), condition=substitute(self.condition, values)
        )


Openings = tuple[Opening, ...]


@dataclass(eq=False)
class LoopHead:
    """Stands for the last barrier before an iteration, which is known only once the body has been read."""

    openings: Openings = ()

    def close(self, entry: Openings, end: Openings, counter: Term, never: Callable[[Term], bool]) -> None:
        """`never` tries to show that a condition fails at the end of the body."""
        inside = [each for each in end if each.barrier is not self]
        if all(never(each.condition) for each in end if each.barrier is self):
            first = [each.where(counter <= 0) for each in entry]
            later = [each.at({counter: counter - 1}).where(counter >= 1) for each in inside]
            self.openings = distinct([*first, *later])
            return
        # An iteration may pass no barrier, so the last one may lie in any earlier iteration.
        earlier = Range(variable(f"{counter.label} earlier"), ZERO, counter - 1)
        later = [each.at({counter: earlier.variable}) for each in inside]
        later = [each._replace(ranges=(earlier, *each.ranges)) for each in later]
        self.openings = distinct(each._replace(is_exact=False) for each in (*entry, *later))


def resolved(openings: Openings, only: LoopHead | None = None) -> Iterator[Opening]:
    """With the barriers that the head of one loop, or of every loop, stands for."""
    for opening in openings:
        head = opening.barrier
        if isinstance(head, LoopHead) and only in (None, head):
            for each in head.openings if only else resolved(head.openings):
                yield each.where(opening.condition)._replace(is_exact=each.is_exact and opening.is_exact)
        else:
            yield opening


def joined(condition: Term, then: Openings, otherwise: Openings, opposite: Term) -> Openings:
    """After a branch on `condition`, whose negation is `opposite`."""
    if then == otherwise:
        return then
    sides = (then, otherwise, condition), (otherwise, then, opposite)
    return distinct(each if each in other else each.where(test) for own, other, test in sides for each in own)


def distinct(openings: Iterable[Opening]) -> Openings:
    conditions: dict[Opening, Term] = {}
    for opening in openings:
        key = opening._replace(condition=TRUE)
        conditions[key] = any_of(conditions.get(key, FALSE), opening.condition)
    return tuple(key.where(condition) for key, condition in conditions.items() if condition is not FALSE)
