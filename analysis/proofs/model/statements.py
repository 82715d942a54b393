"""What one thread does, or one program of a kernel of tiles. Each statement has its place in the source.

Variables may be assigned again, on any path and in any loop: the prover merges paths, and finds what a
loop carries. A term means what its variables hold when its statement runs. A variable that has not been
assigned holds anything. Data that can reach no address, predicate or branch needs no statement, and those
that it has cost little.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum
from typing import NamedTuple

from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.terms import ONE, TRUE, Term
from inbounds.indexing.errors import Span

WARP_SIZE = 32


class Group(Enum):
    THREAD = "thread"
    WARP = "warp"
    BLOCK = "block"


class Effect(StrEnum):
    READ = "read"
    WRITE = "write"
    ATOMIC_READ = "atomic read"
    ATOMIC_WRITE = "atomic write"
    ATOMIC_UPDATE = "atomic update"  # it does not count for coverage

    @property
    def writes(self) -> bool:
        return self not in (Effect.READ, Effect.ATOMIC_READ)

    @property
    def is_atomic(self) -> bool:
        return self not in (Effect.READ, Effect.WRITE)

    @property
    def overwrites(self) -> bool:
        return self in (Effect.WRITE, Effect.ATOMIC_WRITE)


class Lane(NamedTuple):
    """An axis of a tile. The variable takes all values from 0 to `extent - 1` at once."""

    variable: Term
    extent: Term


class Part(NamedTuple):
    """An integer that an access moves, `at` bytes from its start. Any other datum may pass as its bits.

    For a write, `value` is what is stored, and with no parts a witness may choose that.
    For any other access it is the target, as of a `Let`, and holds anything where the predicate fails.
    """

    value: Term
    type: IntType
    at: int = 0


@dataclass(frozen=True, eq=False)
class Statement:
    span: Span | None = field(default=None, kw_only=True)


Body = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Let(Statement):
    """Assigns a variable, or a whole tile: after `Let(variable("p", i, j), i * n + j)`, where i and j are
    the variables of lanes, `variable("p", a, b)` is `a * n + b`."""

    target: Term
    value: Term


@dataclass(frozen=True, eq=False)
class Havoc(Statement):
    """Assigns a value that we don't model, from [`low`, `high`], which mention only parameters.

    With `inputs`, it is a function of those alone, as a float's sum is: threads that agree on them agree on
    it. Without, it is new each time, and only the threads of a `group` agree, as on a vote.
    A witness may rest on it only if it `is_exact`: every such value can really occur.
    """

    target: Term
    low: Term | None = None
    high: Term | None = None
    inputs: tuple[Term, ...] | None = None
    group: Group = Group.THREAD
    is_exact: bool = False
    what: str = "a value that is not modelled"


@dataclass(frozen=True, eq=False)
class Access(Statement):
    """Touches `width` bytes at the byte `offset`, for each value of its `lanes` where `predicate` holds.

    With `coordinates`, each must also lie on its axis, and they must name the element at `offset`, which may
    then be None. In a kernel of tiles, `follows` has the accesses whose results this one depends on: those
    of one program come before it.
    """

    buffer: Buffer
    effect: Effect
    offset: Term | None
    width: int
    predicate: Term = TRUE
    lanes: tuple[Lane, ...] = ()
    parts: tuple[Part, ...] = ()
    alignment: int = 1  # the claim is that the address is a multiple of this
    word: int = 1  # for races, it touches the whole aligned word of this many bytes that it lies in
    coordinates: tuple[Term, ...] | None = None
    coordinate_spans: tuple[Span, ...] = ()
    follows: tuple[Access, ...] = field(default=(), repr=False)


@dataclass(frozen=True, eq=False)
class If(Statement):
    condition: Term
    then: Body
    otherwise: Body = ()


@dataclass(frozen=True, eq=False)
class For(Statement):
    """`for (counter = start; counter < stop; counter += step)`, in integers without bounds.

    The three ends are computed once, and the claim of overflow is that `step` is positive. With a `type`, it
    is also that each sum `counter + step` fits, the last included. The body does not assign the counter.
    """

    counter: Term
    start: Term
    stop: Term
    body: Body
    step: Term = ONE
    type: IntType | None = None


@dataclass(frozen=True, eq=False)
class Loop(Statement):
    """Repeats its body until a `Break` or `Return` leaves it.

    `while (c) {...}` is `Loop("l", (If(negation(c), (Break("l"),)), ...))`.
    """

    label: str
    body: Body


@dataclass(frozen=True, eq=False)
class Block(Statement):
    """Runs its body once. A `Break` out of it is a jump forward: `continue`, or an inlined `return`."""

    label: str
    body: Body


@dataclass(frozen=True, eq=False)
class Break(Statement):
    """Goes on after the enclosing `Loop` or `Block` with this label, however deep inside it stands."""

    label: str


@dataclass(frozen=True, eq=False)
class Return(Statement):
    """Ends the thread."""


@dataclass(frozen=True, eq=False)
class Barrier(Statement):
    """All threads of the group must reach it together, or none. For a warp, `members` is a mask of the lanes
    that must, and None is all that the block has. A vote or a shuffle has one that does not order memory."""

    group: Group = Group.BLOCK
    orders_memory: bool = True
    members: Term | None = None
    what: str = "barrier"


@dataclass(frozen=True, eq=False)
class Shuffle(Statement):
    """Assigns what `value` is in lane `source`, from 0 to 31, of this warp. Put a `Barrier` first."""

    target: Term
    value: Term
    source: Term
    type: IntType


@dataclass(frozen=True, eq=False)
class Use(Statement):
    """The checked operations in `values` count for overflow here, though they may reach nothing."""

    values: tuple[Term, ...]
    lanes: tuple[Lane, ...] = ()


@dataclass(frozen=True, eq=False)
class Require(Statement):
    """A claim of the front end's own: that `condition` holds here. `failure` says what it means if not."""

    kind: str
    condition: Term
    subject: str
    failure: str
    lanes: tuple[Lane, ...] = ()


@dataclass(frozen=True, eq=False)
class Assume(Statement):
    """Runs in which `condition` fails here are not considered, as after a trap. Claims list any `reason`."""

    condition: Term
    reason: str | None = None


@dataclass(frozen=True, eq=False)
class AssumeDisjoint(Statement):
    """A promise: wherever this is reached with two different keys, the boxes of `extents` at `starts` are
    disjoint. Only claims on races may rest on it, and they list `reason`."""

    reason: str
    key: tuple[Term, ...]
    starts: tuple[Term, ...]
    extents: tuple[Term, ...]


@dataclass(frozen=True, eq=False)
class Unmodelled(Statement):
    """Something that may touch memory in a way that we don't model. Unless it is dead, nothing is proved."""

    what: str


def bodies(statement: Statement) -> tuple[Body, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, For | Loop | Block) else ()


def targets(statement: Statement) -> list[Term]:
    """The variables that a statement itself assigns."""
    if isinstance(statement, Let | Havoc | Shuffle):
        return [statement.target]
    if isinstance(statement, Access) and not statement.effect.overwrites:
        return [part.value for part in statement.parts]
    return [statement.counter] if isinstance(statement, For) else []


def operands(statement: Statement) -> Sequence[Term]:
    """The terms that a statement itself evaluates, but for the values that it stores.

    A kind that is not listed has none. That is safe, since reaching one makes the verdict unknown.
    """
    match statement:
        case Let():
            return (statement.value,)
        case Havoc():
            return statement.inputs or ()
        case Access():
            offsets = () if statement.offset is None else (statement.offset,)
            return statement.predicate, *offsets, *(statement.coordinates or ())
        case If() | Require() | Assume():
            return (statement.condition,)
        case For():
            return statement.start, statement.stop, statement.step
        case Barrier() if statement.members is not None:
            return (statement.members,)
        case Shuffle():
            return statement.value, statement.source
        case Use():
            return statement.values
        case AssumeDisjoint():
            return *statement.key, *statement.starts, *statement.extents
    return ()


def statements(body: Body) -> Iterator[Statement]:
    """Every statement at any depth, in the order of the text."""
    stack = list(reversed(body))
    while stack:
        yield (statement := stack.pop())
        for inner in reversed(bodies(statement)):
            stack += reversed(inner)
