"""The kernel IR. The prover and the printers read these same nodes, so what is proved is what is printed.

Indices and data are different types. An index is exact: each operation names the machine type that it
runs in, and the prover shows that nothing wraps. Data wraps, and is opaque to the prover.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

from inbounds.analysis.hlo.types import ElementType
from inbounds.indexing.expr import Expr, as_expr

WARP = 32
WIDEST_ACCESS = 16  # bytes; every global and shared buffer starts at a multiple of this

# Indices

INDEX_TYPES = (ElementType.U32, ElementType.S32, ElementType.S64, ElementType.U64)  # cheapest first


@dataclass(frozen=True, slots=True)
class IndexVariable:
    name: str
    type: ElementType


@dataclass(frozen=True, slots=True)
class IndexOp:
    """Both operands and the result must fit `type`. `/` and `%` need `left >= 0` and `right >= 1`."""

    operator: Literal["+", "-", "*", "/", "%", "min", "max"]
    type: ElementType
    left: Index
    right: Index


Index = int | IndexVariable | IndexOp


@dataclass(frozen=True, slots=True)
class Comparison:
    """Both operands must fit `type`."""

    operator: Literal["<=", "=="]
    type: ElementType
    left: Index
    right: Index


# Launches are one-dimensional: other coordinates are maps of these two.
BLOCK = IndexVariable("block", ElementType.U32)
THREAD = IndexVariable("thread", ElementType.U32)

# Data


@dataclass(frozen=True, slots=True, eq=False)
class Value:
    """A datum that is assigned once: a scalar, or a short vector in one thread's registers."""

    name: str
    type: ElementType
    lanes: int = 1


@dataclass(frozen=True, slots=True)
class Lane:
    """One scalar of a vector."""

    vector: Value
    lane: int

    @property
    def type(self) -> ElementType:
        return self.vector.type

    @property
    def lanes(self) -> int:
        return 1


@dataclass(frozen=True, slots=True, eq=False)
class Constant:
    """A scalar that `type` holds exactly."""

    type: ElementType
    value: bool | int | float | complex

    @property
    def lanes(self) -> int:
        return 1


Operand = Value | Lane | Constant  # wherever a vector is expected, a scalar stands for all its lanes

# Memory


class Space(Enum):
    GLOBAL = "global"
    SHARED = "shared"
    LOCAL = "local"


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    """A row-major array. A type narrower than a byte takes one, in its low bits."""

    name: str
    type: ElementType
    shape: tuple[Expr, ...]
    space: Space = Space.GLOBAL

    @property
    def size(self) -> Expr:
        return math.prod(self.shape, start=as_expr(1))


@dataclass(frozen=True, slots=True)
class Access:
    """`lanes` consecutive elements from `offset` on, moved as one word and aligned to it.

    `offset` is what runs. `coordinates` name the first element per axis, for proofs and reports.
    In a kernel of tiles, only the places where all of `mask` holds are touched, and the others read 0.
    Unlike the arm of an `If`, they still compute the offset and every comparison.
    """

    buffer: Buffer
    coordinates: tuple[Expr, ...]
    offset: Index
    lanes: int = 1
    mask: tuple[Comparison, ...] = ()

    @property
    def bytes(self) -> int:
        return self.lanes * self.buffer.type.bytes


# Statements. A name is defined once in a kernel, and is visible to the end of its block.


@dataclass(frozen=True, slots=True)
class Comment:
    text: str


@dataclass(frozen=True, slots=True)
class LetIndex:
    """Names an index, which must fit the variable's type."""

    variable: IndexVariable
    value: Index


@dataclass(frozen=True, slots=True)
class ToIndex:
    """The one way from data to an index: a fresh variable over the whole of the integer operand's type."""

    variable: IndexVariable
    operand: Operand


@dataclass(frozen=True, slots=True)
class FromIndex:
    """An index as integer data, wrapped to the result's type."""

    result: Value
    index: Index


@dataclass(frozen=True, slots=True)
class Compute:
    """An element-wise HLO op, with HLO's attributes, on each lane; or `coarse-tanh`, which is good to 11
    bits; or `fma-to-odd`, an f32 that rounds to any narrower float as the exact result does.

    Floats narrower than f32 only pass through `convert`, `bitcast-convert` (of one width) and `select`,
    and in a kernel of tiles through `add`, `subtract` and `multiply`.
    """

    result: Value
    opcode: str
    operands: tuple[Operand, ...]
    attributes: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Pack:
    """A vector made of scalars."""

    result: Value
    parts: tuple[Operand, ...]


@dataclass(frozen=True, slots=True)
class Load:
    """`relaxed` makes it an atomic load, of at most 8 bytes. It does not race with other atomics."""

    result: Value
    access: Access
    relaxed: bool = False


@dataclass(frozen=True, slots=True)
class Store:
    """`relaxed` makes it an atomic store of each element, for elements of at most 8 bytes."""

    access: Access
    operand: Operand
    relaxed: bool = False


@dataclass(frozen=True, slots=True)
class Atomic:
    """Combines `operand` into memory, atomically per element, and gives the old value if `result` is set.

    `opcode` is add, minimum, maximum, and, or or xor, on 32- and 64-bit integers, and the first three on
    f32 and f64. With no result, a minimum or maximum reads first, and writes only what would change.
    """

    result: Value | None
    opcode: str
    access: Access
    operand: Operand


@dataclass(frozen=True, slots=True)
class CompareAndSwap:
    """Replaces an element of at most 8 bytes with what `body` yields from `current`, atomically.

    The body may run several times. An element under 4 bytes is swapped with its whole word, so its
    buffer must be one of our own allocations, which are padded.
    """

    access: Access
    current: Value
    body: Block


@dataclass(frozen=True, slots=True)
class If:
    """Tests a pred, or comparisons that must all hold. Each is evaluated only if those before it hold.

    `stored_before` is a promise that where a pred is not set, an earlier kernel has made the stores of
    `then`. Only coverage may rest on it, and lists it. Such a branch writes only global memory, and has
    no other arm, results, waits or `Assume`.
    """

    results: tuple[Value, ...]
    condition: tuple[Comparison, ...] | Operand
    then: Block
    otherwise: Block
    stored_before: str = ""


@dataclass(frozen=True, slots=True)
class For:
    """Runs `body` with `variable` from 0 to `count - 1`. `count` must fit the variable's type.

    `results` start as `initial`, are visible in the body, and take what it yields after each turn.
    """

    results: tuple[Value, ...]
    initial: tuple[Operand, ...]
    variable: IndexVariable
    count: Index
    body: Block
    unroll: int = 1


@dataclass(frozen=True, slots=True)
class Barrier:
    """Every thread of the block or warp must reach it."""

    scope: Literal["block", "warp"]


@dataclass(frozen=True, slots=True)
class Shuffle:
    """Reads `operand` from another thread of the warp. The whole warp must reach it.

    The source is thread `distance` (index), or lies that far below (up), above (down) or across (xor).
    A thread whose source is outside the warp reads its own operand. `distance` must be in [0, 31].
    """

    result: Value
    kind: Literal["index", "up", "down", "xor"]
    operand: Operand
    distance: Index


@dataclass(frozen=True, slots=True)
class Vote:
    """A u32 mask of the warp's threads: those whose pred is set (ballot), or whose 32-bit integer
    equals this thread's (match). The whole warp must reach it."""

    result: Value
    kind: Literal["ballot", "match"]
    operand: Operand


@dataclass(frozen=True, slots=True)
class Assume:
    """A promise about runtime variables: wherever this is reached with two different keys, the boxes
    of `extents` at `starts` are disjoint. Only race claims may rest on it, and they list `reason`."""

    reason: str
    key: tuple[Expr, ...]
    starts: tuple[Expr, ...]
    extents: tuple[Expr, ...]


@dataclass(frozen=True, slots=True)
class TileVariable:
    """It takes all its values, from 0 to `extent - 1`, at once. That is a power of two."""

    variable: IndexVariable
    extent: int


@dataclass(frozen=True, slots=True)
class Dot:
    """Adds to `accumulator`, at each row and column of the tile, a sum of products over `depth`.

    `left` yields a factor from the row and the depth, and `right` one from the depth and the column. Each
    has its own variable for the depth, and only reads memory. `precision` is for f32 factors.
    """

    result: Value
    accumulator: Operand
    depth: tuple[TileVariable, TileVariable]
    left: Block
    right: Block
    precision: Literal["ieee", "tf32"] = "ieee"


Statement = (
    Comment
    | LetIndex
    | ToIndex
    | FromIndex
    | Compute
    | Pack
    | Load
    | Store
    | Atomic
    | CompareAndSwap
    | If
    | For
    | Barrier
    | Shuffle
    | Vote
    | Assume
    | Dot
)


@dataclass(frozen=True, slots=True)
class Block:
    statements: tuple[Statement, ...] = ()
    yields: tuple[Operand, ...] = ()


@dataclass(frozen=True, slots=True)
class Size:
    """A launch argument. The proofs cover its range, and the launcher checks it."""

    variable: IndexVariable
    low: int
    high: int


@dataclass(frozen=True, slots=True)
class Tiles:
    """In place of a thread's number, a kernel of tiles has a row and a column, and each value is a tensor
    over them. It has loops, dots and masked scalar accesses; its compiler shares the work among threads."""

    row: TileVariable
    column: TileVariable
    stages: int  # turns of a loop whose loads are in flight together


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    """Its arguments are `parameters`, then `sizes`. Names are C identifiers; descriptions are any text."""

    name: str
    grid: Expr  # blocks, as a function of the sizes
    threads: int
    parameters: tuple[Buffer, ...]  # one that is written overlaps no other
    body: Block
    scratch: tuple[Buffer, ...] = ()  # shared and local buffers, of constant shapes
    sizes: tuple[Size, ...] = ()
    fills: tuple[Buffer, ...] = ()  # the claim of coverage: every element of these is written
    resident_blocks: int = 0  # if set, the compiler keeps registers for this many blocks per multiprocessor
    schedule: str = ""
    reason: str = ""  # why that schedule
    tiles: Tiles | None = None
    starts_early: bool = False  # it may be launched while the kernel before it ends, and first waits for that
    streamed: tuple[Buffer, ...] = ()  # a hint: the cache should give these up first, to keep another buffer

    @property
    def shared_bytes(self) -> int:
        shared = [buffer for buffer in self.scratch if buffer.space is Space.SHARED]
        words = (-(-buffer.size.evaluate({}) * buffer.type.bytes // WIDEST_ACCESS) for buffer in shared)
        return sum(words) * WIDEST_ACCESS
