"""What symbolic execution leaves: each event of a thread, on its path, in terms of ids and loop counters."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from inbounds.analysis.proofs.model import statements as s
from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS, THREAD_IDS, Kernel
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.terms import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Function,
    Op,
    Term,
    as_condition,
    equal,
    negation,
    rewrite,
    select,
    variable,
    walk,
)
from inbounds.analysis.proofs.obligations.barriers import Openings
from inbounds.analysis.proofs.obligations.intervals import Intervals
from inbounds.analysis.proofs.obligations.paths import Path
from inbounds.analysis.proofs.obligations.questions import Always, Oracle, Scope
from inbounds.analysis.proofs.obligations.states import Boxes
from inbounds.indexing.errors import LimitError

Loops = tuple[tuple[s.Statement, Term], ...]  # each enclosing loop, unrolled or not, and its iteration


@dataclass(eq=False, repr=False)
class Event:
    statement: s.Statement
    path: Path


@dataclass(eq=False, repr=False)
class Accessed(Event):
    """Its path has the predicate and the lanes."""

    statement: s.Access
    offset: Term | None
    coordinates: tuple[Term, ...] | None
    openings: tuple[Openings, Openings]
    boxes: tuple[Boxes, ...]
    iterations: Loops
    stored: tuple[Term, ...] = ()  # the values of its parts, if a load may find them

    @property
    def buffer(self) -> Buffer:
        return self.statement.buffer


@dataclass(eq=False, repr=False)
class Arrived(Event):
    statement: s.Barrier
    members: Term | None


@dataclass(eq=False, repr=False)
class Used(Event):
    """A value whose checked operations count."""

    value: Term


@dataclass(eq=False, repr=False)
class Required(Event):
    statement: s.Require
    condition: Term


@dataclass(eq=False, repr=False)
class Skipped(Event):
    what: str


class Origin(NamedTuple):
    """Where a function's values come from. A load's last operand is its offset, in `spacing` bytes."""

    statement: s.Statement | None
    doubt: str | None = None  # why a witness may not rest on them
    type: IntType | None = None  # of a load
    spacing: int = 1
    version: object = None  # loads of one version, by one block at one address, give one value
    iterations: tuple[Term, ...] = ()


@dataclass(eq=False)
class Carried:
    """The note of a checked operation that stands for all those that updated a variable in a loop.

    Its subject is an application to the values of `coordinates`, of which the first is the loop's counter.
    """

    coordinates: tuple[Term, ...]
    update: Term = ZERO
    facts: Term = TRUE  # at the end of an iteration


_MOST_ARMS = 128  # of a flag that is turned back into a condition

_Event = TypeVar("_Event", bound=Event)


@dataclass(eq=False)
class Trace:
    kernel: Kernel
    oracle: Oracle
    settled: Callable[[Always], None] | None  # is told what intervals settle
    is_late: Callable[[], bool]  # whether the timeout has passed
    host: Scope  # the parameters, with all that claims about the body take for granted
    intervals: Intervals
    events: list[Event] = field(default_factory=list)
    origins: dict[Function, Origin] = field(default_factory=dict)
    contents: dict[tuple[Buffer, IntType, int], Function] = field(
        default_factory=dict
    )  # of unwritten buffers
    sites: dict[object, None] = field(default_factory=dict)  # every checked operation that was met
    assumptions: dict[str | None, None] = field(
        default_factory=dict
    )  # the reason of each `Assume` that was met
    writers: list[tuple[Term, ...]] = field(
        default_factory=list
    )  # the thread of each store that a load found
    _latest: tuple[Scope, Intervals] | None = None  # one path gets many questions in a row
    _numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    _plain: dict[Term, Term] = field(default_factory=dict)
    _answers: dict[object, bool] = field(default_factory=dict)

    def all(self, kind: type[_Event]) -> list[_Event]:
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def blocks(self) -> tuple[Term, ...]:
        """The ids that vary."""
        return tuple(
            name for name, count in zip(BLOCK_IDS, self.kernel.grid, strict=True) if count is not ONE
        )

    @property
    def threads(self) -> tuple[Term, ...]:
        return tuple(
            name for name, count in zip(THREAD_IDS, self.kernel.block, strict=True) if count is not ONE
        )

    @property
    def thread_number(self) -> Term:
        number = ZERO
        for name, count in reversed(list(zip(THREAD_IDS, self.kernel.block, strict=True))):
            number = number if count is ONE else number * count + name
        return number

    @property
    def warp(self) -> Term:
        return self.thread_number // s.WARP_SIZE

    def check_time(self) -> None:
        if self.is_late():
            raise LimitError(f"the timeout passed while {self.kernel.name} was read")

    def fresh(self, name: str) -> Term:
        """A variable that no other has the name of."""
        return variable(f"{name}#{next(self._numbers)}")

    def plain(self, term: Term) -> Term:
        """Without its checks."""
        return rewrite(term, _unchecked, self._plain)

    def is_evident(self, path: Path, condition: Term, narrows: bool = True) -> bool:
        """Whether intervals show that it holds. With `narrows` the path's facts count too, at some cost."""
        if condition is TRUE:
            return True
        self.check_time()
        if not self.intervals.holds(condition) and not (narrows and self._narrowed(path).holds(condition)):
            return False
        if self.settled:
            self.settled(Always(path.mentioning(condition).scope, condition))
        return True

    def _narrowed(self, path: Path) -> Intervals:
        facts = path.scope.facts[len(self.host.facts) :]
        if facts and (self._latest is None or self._latest[0] is not path.scope):
            self._latest = path.scope, self.intervals.given(facts)
        return self._latest[1] if facts and self._latest else self.intervals

    def holds(self, path: Path, condition: Term) -> bool:
        """True only if it is proved, with little effort."""
        if path.is_dead or condition in path.scope.facts or self.is_evident(path, condition):
            return True
        # A shift by a count that we don't model is dear to reason about, and tells no more than intervals do.
        if self.doubt(*[part for part in walk(condition) if part.op is Op.POWER_OF_TWO]):
            return False
        scope = path.mentioning(condition).scope
        key = scope.ranges, scope.facts, condition
        if key not in self._answers:
            self._answers[key] = self.oracle(Always(scope, condition))
        return self._answers[key]

    def decided(self, path: Path, condition: Term) -> Term:
        """TRUE or FALSE if intervals or the path's own facts say which, or else the condition."""
        for truth, test in (TRUE, condition), (FALSE, negation(condition)):
            if test in path.scope.facts or self.is_evident(path, test, narrows=False):
                return truth
        return condition

    def doubt(self, *terms: Term) -> str | None:
        """What these terms rest on that a witness may not choose."""
        found = (self.origins.get(each.label) for each in applications(*terms))
        return next((origin.doubt for origin in found if origin and origin.doubt), None)


def applications(*terms: Term) -> Iterator[Term]:
    return (part for part in walk(*terms) if part.op is Op.APPLY)


def _unchecked(term: Term) -> Term:
    if term.op is Op.CHECKED:
        return term.operands[0]
    if term.op is Op.EQUAL and term.operands[1].op is Op.CONSTANT and _is_flag(term.operands[0]):
        return _flag_is(*term.operands)
    return term


def _is_flag(term: Term) -> bool:
    """Whether it only chooses among constants, as a variable does in which `&&` left its result."""
    arms = [term]
    for arm in arms:
        if len(arms) > _MOST_ARMS or arm.op not in (Op.SELECT, Op.CONSTANT):
            return False
        arms += arm.operands[1:]
    return True


def _flag_is(flag: Term, value: Term) -> Term:
    if flag.op is Op.CONSTANT:
        return equal(flag, value)
    test, then, otherwise = flag.operands[0], *[_flag_is(arm, value) for arm in flag.operands[1:]]
    if TRUE in (then, otherwise):  # as the negation of a conjunction, which a second negation undoes
        return negation(select(test, negation(then), negation(otherwise)))
    return as_condition(select(test, then, otherwise))
