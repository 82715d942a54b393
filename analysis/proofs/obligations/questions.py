"""The questions about integers that a claim comes down to. Their terms hold no `Op.CHECKED`.

An application of a function is any value that the `Function` allows, but equal operands give equal values.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from inbounds.analysis.proofs.model.machine import Site
from inbounds.analysis.proofs.model.terms import Term
from inbounds.indexing.errors import Span


class Range(NamedTuple):
    """A variable and its ends, which are included and mention only earlier variables. None is no limit."""

    variable: Term
    low: Term | None
    high: Term | None


@dataclass(frozen=True, slots=True, eq=False)
class Scope:
    """The points at which each variable is in its range and all facts hold.

    Obligations of one path share the object, and it extends its `parent`'s ranges and facts, so work on a
    scope is worth keeping. The outermost has the kernel's parameters.
    """

    ranges: tuple[Range, ...] = ()
    facts: tuple[Term, ...] = ()
    parent: Scope | None = field(default=None, repr=False)

    @property
    def terms(self) -> list[Term]:
        return [*self.facts, *[end for each in self.ranges for end in each[1:] if end is not None]]

    def where(self, *facts: Term) -> Scope:
        return Scope(self.ranges, (*self.facts, *facts), self) if facts else self

    def over(self, *ranges: Range) -> Scope:
        return Scope((*self.ranges, *ranges), self.facts, self) if ranges else self


@dataclass(frozen=True, slots=True, eq=False)
class Always:
    """`goal` holds at every point of `scope`.

    If it is that a value lies in a range, `limits` says so too, and `what` names the range.
    """

    scope: Scope
    goal: Term
    span: Span | None = None
    limits: Range | None = None  # its `variable` is any term
    what: str = ""
    site: Site | None = None  # overflow: the operation
    origin: object = None  # what replay needs


@dataclass(frozen=True, slots=True, eq=False)
class Footprint:
    """At each point of `scope`, the thread or other agent `owner` touches `place`."""

    scope: Scope
    place: tuple[Term, ...]
    owner: tuple[Term, ...] = ()
    span: Span | None = None
    origin: object = None


@dataclass(frozen=True, slots=True, eq=False)
class Exclusive:
    """A point of any of `firsts` and a point of any of `seconds` that have one place have one owner.

    The two points agree on the variables of `scope`, the parameters, and on nothing else, though their
    variables have the same names. `pair` asks it of two footprints, with the second's variables renamed.
    Only that has the promises that relate two points: so a proof may use either form, and a witness must be
    one of a `pair`, and is replayed with it.
    """

    scope: Scope
    firsts: tuple[Footprint, ...]
    seconds: tuple[Footprint, ...]
    pair: Callable[[Footprint, Footprint], Always]


@dataclass(frozen=True, slots=True, eq=False)
class Covered:
    """At each point of `scope`, some point of one of `writes` has the place `element`.

    `scope` has the parameters, and then a variable for each coordinate of the element. A write's scope has
    the parameters and its own variables. A witness is a point of `scope`.
    """

    scope: Scope
    element: tuple[Term, ...]
    writes: tuple[Footprint, ...]
    span: Span | None = None
    origin: object = None


Obligation = Always | Exclusive | Covered

Witness = Mapping[Term, int]  # a value for each variable, and for each application, that an obligation has


class Failure(NamedTuple):
    """What the interpreter saw when it replayed a witness."""

    reason: str
    point: Mapping[str, int]  # the parameters, the thread, its loops and lanes, and what it loaded
    other: Mapping[str, int] | None = None  # the second thread
    element: tuple[int, ...] | None = None
    value: int | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Conjecture:
    """A claim that is still to be decided. It holds if all its obligations do, and nothing is `unknown`.

    `replay` runs a witness of one obligation. It returns the failure, or else why the witness is not real.
    """

    kind: str
    subject: str
    obligations: tuple[Obligation, ...]
    replay: Callable[[Obligation, Witness], Failure | str]
    span: Span | None = None
    assumptions: tuple[str, ...] = ()
    premises: tuple[str, ...] = ()  # the kinds of claim that its proof takes for granted
    unknown: str | None = None  # why it cannot be proved, though an obligation may still refute it


# Tries to prove a guess with little effort. Obligations rely on each that it accepts: an audit covers them.
Oracle = Callable[[Always], bool]
