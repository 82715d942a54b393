"""Guesses at what a loop's carried variables hold. What counts is the check, by induction."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from inbounds.analysis.proofs.model.terms import (
    ONE,
    ZERO,
    Function,
    Op,
    Term,
    build,
    equal,
    maximum,
    substitute,
    walk,
    within,
)
from inbounds.analysis.proofs.obligations.linear import as_sum, as_term, known_factor, slack
from inbounds.analysis.proofs.obligations.paths import Path
from inbounds.analysis.proofs.obligations.trace import Trace, applications

_MOST_RELATED = 4  # variables of one loop whose order is guessed, pair by pair
_MOST_ARMS = 16  # ways to update one variable


@dataclass(eq=False)
class Recurrence:
    """A carried variable. It is `start + counter * step`, wrapped to `ends` if it has those.

    With no step it is unknown: `factor` times `function` of the counter and `operands`.
    """

    name: str
    lanes: tuple[Term, ...]
    start: Term
    counter: Term
    function: Function
    operands: tuple[Term, ...] = ()
    step: Term | None = None
    factor: int = 1
    ends: tuple[Term, ...] = ()
    update: Term | None = field(default=None, repr=False)  # as guessed, in terms of placeholders

    @property
    def placeholder(self) -> Term:
        """Its value while the loop is run to make guesses."""
        return self.function(self.counter, *self.lanes)

    @property
    def value(self) -> Term:
        if self.step is None:
            return self.function(self.counter, *self.operands) * self.factor
        line = self.start + self.counter * self.step
        return build(Op.WRAP, line, *self.ends) if self.ends else line

    def guess(self, update: Term) -> None:
        self.update, step = update, as_term(as_sum(update - self.placeholder))
        self.step = None if self.counter.label in step.variables else step
        self.factor = (
            math.gcd(known_factor(self.start), known_factor(substitute(update, {self.placeholder: ZERO})))
            or 1
        )

    @property
    def is_geometric(self) -> bool:
        """Whether it is multiplied or divided by a constant, so that the loop is likely short."""
        update = self.update
        if update is None or update.op not in (Op.MULTIPLY, Op.DIVIDE, Op.ADD):
            return False
        if update.op is Op.DIVIDE:
            return update.operands[1].op is Op.CONSTANT and self.placeholder in as_sum(update.operands[0])
        return as_sum(update).get(self.placeholder, 0) > 1

    @property
    def is_data(self) -> bool:
        """Whether only values that we don't model are assigned to it."""
        return self.update is None or all(
            arm.op is Op.APPLY or arm.value is not None for arm in _arms(self.update)
        )

    def inputs(self, carried: Sequence[Recurrence]) -> list[Term]:
        """The starts and updates of this variable, and of those that it is computed from."""
        reached, terms = [self], []
        for each in reached:
            terms += [each.start, each.start if each.update is None else each.update]
            used = {part.label for part in applications(terms[-1])}
            reached += [other for other in carried if other.function in used and other not in reached]
        return terms

    def has_its_operands(self, update: Term, parameters: frozenset[str]) -> bool:
        """Whether they, the counter and the parameters fix its start and its update, and so every value."""
        tests = [
            each.operands[0]
            for each in self.operands
            if each.operands[1:] == (ONE, ZERO) and each.op is Op.SELECT
        ]
        parts = walk(self.start, update, skip={self.counter, *self.operands, *tests})
        return all(part.op is not Op.VARIABLE or part.label in parameters for part in parts)

    def check_step(self, trace: Trace, entry: Path, end: Path, update: Term) -> bool:
        """Whether the closed form survives an iteration. If not, the next weaker guess takes its place."""
        if self.step is None:
            guessed, self.factor = self.factor, math.gcd(self.factor, known_factor(update))
            return self.factor == guessed
        gap = update - self.value - self.step
        is_wrapped = update.op is Op.WRAP
        if self.ends:
            modulus = self.ends[1].label - self.ends[0].label + 1
            following = build(Op.WRAP, self.value + self.step, *self.ends)
            if is_wrapped and update.operands[1:] == self.ends and not as_sum(gap, modulus):
                return True
            if trace.holds(end, equal(update, following)):
                return True
        elif not as_sum(gap) or (not is_wrapped and trace.holds(end, equal(gap, 0))):
            return True
        elif is_wrapped and trace.holds(entry, within(self.start, *update.operands[1:])):
            self.ends = update.operands[1:]
            return False
        self.step, self.ends = None, ()
        return False

    def bounds(self) -> Iterator[Term]:
        """Invariants worth trying, in terms of the placeholder."""
        value, start = self.placeholder, self.start
        yield from (value >= start, value <= start, value >= 0)
        steps = [
            as_term(as_sum(arm - value)).value for arm in _arms(value if self.update is None else self.update)
        ]
        if known := [step for step in steps if step is not None]:
            yield from (
                value <= start + self.counter * max(known),
                value >= start + self.counter * min(known),
            )


def _arms(term: Term) -> list[Term]:
    arms, pending = list[Term](), [term]
    while pending and len(arms) < _MOST_ARMS:
        arm = pending.pop()
        if arm.op is Op.SELECT:
            pending += arm.operands[1:]
        else:
            arms.append(arm)
    return arms + pending


def invariants(recurrences: Sequence[Recurrence]) -> list[Term]:
    """Guesses about the variables that have no closed form, in terms of placeholders."""
    unknown = [each for each in recurrences if each.step is None and not each.is_data]
    guesses = [guess for each in unknown for guess in each.bounds()]
    # Of data, only that it stays unsigned.
    guesses += [each.placeholder >= 0 for each in recurrences if each.step is None and each.is_data]
    if 1 < len(unknown) <= _MOST_RELATED:
        for one, other in itertools.permutations([each.placeholder for each in unknown], 2):
            guesses += [one <= other, one <= other + 1, one < other]
    return list(dict.fromkeys(guesses))


def trip_count(trace: Trace, path: Path, condition: Term, counter: Term) -> Term | None:
    """The first iteration in which an inequality fails, if it loses the same positive amount in each."""
    room = slack(condition)
    if room is None:
        return None
    loss: dict[Term, int] = {}
    for atom, weight in as_sum(room).items():
        if atom is counter:
            loss[ONE] = -weight
        elif atom.op is Op.MULTIPLY and atom.operands[0] is counter:
            loss[atom.operands[1]] = -weight
        elif counter.label in atom.variables:
            return None
    step = as_term(loss)
    if counter.label in step.variables or not trace.holds(path, step >= 1):
        return None
    return maximum(as_term(as_sum(substitute(room, {counter: ZERO}))) // step + 1, 0)
