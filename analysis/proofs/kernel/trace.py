"""Reads a kernel once: lifts its machine arithmetic to exact expressions, and lists what is to be proved.

A lifted expression is the value that the machine computes provided that every `Limit` holds.
"""

from __future__ import annotations

import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir, walk
from inbounds.analysis.proofs.kernel.scope import BLOCK, THREAD, WARP_NUMBER, Loop, Scope, Test
from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.errors import ProofError
from inbounds.indexing.expr import ONE, ZERO, Expr, as_expr, delinearize, maximum, minimum, variable

_OPERATIONS: Mapping[str, Callable[[Expr, Expr], Expr]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "min": minimum,
    "max": maximum,
}


class Limit(NamedTuple):
    """A range that an index must stay in for the machine to compute what is written."""

    scope: Scope
    expr: Expr
    low: int
    high: int
    role: str  # such as "a u32 result"


@dataclass(frozen=True, eq=False)
class Touch:
    """An access, where it stands."""

    statement: walk.Accessing
    scope: Scope
    offset: Expr
    coordinates: tuple[Expr, ...]

    @property
    def buffer(self) -> ir.Buffer:
        return self.statement.access.buffer

    @property
    def lanes(self) -> int:
        return self.statement.access.lanes

    @property
    def writes(self) -> bool:
        return not isinstance(self.statement, ir.Load)

    @property
    def is_atomic(self) -> bool:
        return not isinstance(self.statement, ir.Load | ir.Store) or self.statement.relaxed

    @property
    def kind(self) -> str:
        if isinstance(self.statement, ir.Load | ir.Store):
            return "relaxed " * self.statement.relaxed + ("store" if self.writes else "load")
        return "atomic update"


class Collective(NamedTuple):
    """An operation that every thread of a block or warp must reach."""

    scope: Scope
    group: Literal["block", "warp"]
    name: str


class Choice(NamedTuple):
    arms: tuple[Timeline, Timeline]


class Repeat(NamedTuple):
    loop: Loop
    body: Timeline


Timeline = tuple["Touch | ir.Barrier | Choice | Repeat", ...]


class Origin(NamedTuple):
    """All that a value is a function of, where `scope` says what its expressions mean."""

    scope: Scope
    operands: Sequence[ir.Operand] = ()
    indices: Sequence[Expr] = ()
    signs: Sequence[Expr] = ()  # only whether these are negative matters


@dataclass
class Trace:
    kernel: ir.Kernel
    timeline: Timeline = ()
    limits: list[Limit] = field(default_factory=list)
    touches: list[Touch] = field(default_factory=list)
    collectives: list[Collective] = field(default_factory=list)
    origins: dict[ir.Value, Origin] = field(default_factory=dict)
    runtime: dict[str, Origin] = field(default_factory=dict)  # each variable that comes from data
    box: dict[str, tuple[int, int]] = field(default_factory=dict)  # numeric ends of every variable

    @property
    def sizes(self) -> frozenset[str]:
        return frozenset(size.variable.name for size in self.kernel.sizes)


def trace(kernel: ir.Kernel) -> Trace:
    """Raises `ProofError` if the kernel breaks the rules of the IR, so that it has no meaning."""
    return _Tracer(kernel).run()


class _Tracer:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._kernel, self._trace = kernel, Trace(kernel)
        self._written = walk.written(kernel)
        self._buffers = frozenset((*kernel.parameters, *kernel.scratch))
        self._scope = Scope(Domain(), {})
        self._names: ChainMap[str, tuple[ElementType, Expr]] = ChainMap()
        self._defined: set[str] = set()

    def run(self) -> Trace:
        kernel = self._kernel
        for size in kernel.sizes:
            self._declare(size.variable, self._scope.declaring(size.variable.name, size.low, size.high))
        for extent in (kernel.grid, *[extent for buffer in self._buffers for extent in buffer.shape]):
            self._ghost(extent)
        self._declare(ir.BLOCK, self._scope.declaring(ir.BLOCK.name, 0, kernel.grid - 1))
        tiles = kernel.tiles
        threads = tiles.row.extent * tiles.column.extent if tiles else kernel.threads
        self._declare(ir.THREAD, self._scope.declaring(ir.THREAD.name, 0, threads - 1))
        if tiles:  # any two places of a tile may fall to different threads
            places = delinearize(THREAD, (tiles.row.extent, tiles.column.extent))
            for each, place in zip((tiles.row, tiles.column), places, strict=True):
                self._declare(
                    each.variable, self._scope.with_step(each.variable.name, place, 0, each.extent - 1)
                )
        self._trace.timeline = self._block(kernel.body, self._scope)
        return self._trace

    def _block(self, block: ir.Block, scope: Scope, counter: ir.IndexVariable | None = None) -> Timeline:
        if scope.domain.known_empty:
            return ()
        outer = self._scope, self._names
        self._scope, self._names = scope, self._names.new_child()
        if counter:
            self._declare(counter, scope)
        events = tuple([event for statement in block.statements for event in self._statement(statement)])
        self._scope, self._names = outer
        return events

    def _statement(self, statement: ir.Statement) -> Iterator[Touch | ir.Barrier | Choice | Repeat]:
        scope, origins = self._scope, self._trace.origins
        match statement:
            case ir.Compute(result, _, operands) | ir.Pack(result, operands):
                origins[result] = Origin(scope, operands)
            case ir.LetIndex():
                self._let(statement)
            case ir.Load() | ir.Store() | ir.Atomic() | ir.CompareAndSwap():
                yield from self._access(statement)
            case ir.ToIndex(named, operand):
                self._declare(named, scope.declaring(named.name, *operand.type.limits))
                self._trace.runtime[named.name] = Origin(scope, [operand])
            case ir.FromIndex(result, index):
                origins[result] = Origin(scope, indices=[self._lift(index)])
            case ir.If():
                yield self._if(statement)
            case ir.For():
                yield self._for(statement)
            case ir.Dot():
                yield from self._dot(statement)
            case ir.Barrier(group):
                self._trace.collectives.append(Collective(scope, group, f"{group} barrier"))
                yield statement
            case ir.Shuffle() | ir.Vote():
                self._exchange(statement)
            case ir.Assume(reason, key, starts, extents):
                promise = ir.Assume(
                    reason, *[tuple(map(self._ghost, part)) for part in (key, starts, extents)]
                )
                self._scope = replace(scope, promises=(*scope.promises, promise))

    # Indices

    def _lift(self, index: ir.Index) -> Expr:
        if isinstance(index, int):
            return as_expr(index)
        if isinstance(index, ir.IndexVariable):
            declared, value = self._names.get(index.name, (None, ZERO))
            if declared is not index.type:
                raise self._malformed(f"no {index.type} named {index.name} is in scope")
            return value
        left, right = self._lift_as(index.left, index.type), self._lift_as(index.right, index.type)
        if index.operator in ("/", "%"):
            self._require(left, 0, index.type.limits[1], "a dividend")
            self._require(right, 1, index.type.limits[1], "a divisor")
            right = ONE if right is ZERO else right  # that limit fails, so the value has no meaning
        result = _OPERATIONS[index.operator](left, right)
        self._require(result, *index.type.limits, f"a result in {index.type.value}")
        return result

    def _lift_as(self, index: ir.Index, wanted: ElementType) -> Expr:
        value = self._lift(index)
        if isinstance(index, int) or index.type is not wanted:
            self._require(value, *wanted.limits, f"an operand in {wanted.value}")
        return value

    def _require(self, expr: Expr, low: int, high: int, role: str) -> None:
        if expr.terms or not low <= expr.constant <= high:
            self._trace.limits.append(Limit(self._scope, expr, low, high, role))

    def _ghost(self, expr: Expr) -> Expr:
        """An expression that is not printed, in the same terms as those that are."""
        if expr.variables <= self._scope.domain.ranges.keys():
            return expr
        if unknown := expr.variables.difference(self._names):
            raise self._malformed(f"{expr} mentions {min(unknown)}, which is not in scope")
        return expr.substitute({name: self._names[name][1] for name in expr.variables})

    def _let(self, statement: ir.LetIndex) -> None:
        named, scope = statement.variable, self._scope
        value = self._lift_as(statement.value, named.type)
        low, high = scope.domain.bounds(value)
        if statement.step and isinstance(low, int) and isinstance(high, int):
            self._scope, value = scope.with_step(named.name, value, low, high), variable(named.name)
        self._define(named, value)

    def _declare(self, named: ir.IndexVariable, scope: Scope) -> None:
        self._scope = scope
        self._define(named, variable(named.name))
        self._require(variable(named.name), *named.type.limits, f"a variable in {named.type.value}")
        self._trace.box[named.name] = scope.domain.bounds(variable(named.name))

    def _define(self, named: ir.IndexVariable, value: Expr) -> None:
        if named.name in self._defined:
            raise self._malformed(f"{named.name} is defined twice")
        self._defined.add(named.name)
        self._names[named.name] = named.type, value

    # Memory, and data that moves between threads

    def _access(self, statement: walk.Accessing) -> Iterator[Touch | Choice]:
        access, scope = statement.access, self._scope
        buffer = access.buffer
        if buffer not in self._buffers:
            raise self._malformed(f"{buffer.name} is neither a parameter nor scratch")
        if len(access.coordinates) != len(buffer.shape) or access.lanes < 1:
            raise self._malformed(f"an access to {buffer.name} has the wrong number of coordinates or lanes")
        if access.mask:
            if self._kernel.tiles is None:
                raise self._malformed(f"an access to {buffer.name} has a mask, outside a kernel of tiles")
            scope = scope.where(Test(tuple(map(self._guard, access.mask)), True))
        touch = Touch(
            statement, scope, self._lift(access.offset), tuple(map(self._ghost, access.coordinates))
        )
        self._trace.touches.append(touch)
        yield touch
        if isinstance(statement, ir.CompareAndSwap):
            self._trace.origins[statement.current] = self._anything()
            yield self._arms(self._predicate(statement.current), statement.body, ir.Block())
        elif not isinstance(statement, ir.Store) and statement.result:
            self._trace.origins[statement.result] = self._loaded(touch)

    def _loaded(self, touch: Touch) -> Origin:
        """Threads that read one address in one turn get one value: if not, the claim on races fails."""
        if touch.is_atomic or touch.buffer.space is ir.Space.LOCAL:
            return self._anything()
        if touch.buffer.space is ir.Space.SHARED:
            return Origin(self._scope, indices=[touch.offset, BLOCK, *self._turn()])
        return Origin(
            self._scope, (), [touch.offset, *(self._turn() if touch.buffer in self._written else ())]
        )

    def _exchange(self, statement: ir.Shuffle | ir.Vote) -> None:
        scope, name = self._scope, "vote"
        sources = [BLOCK, WARP_NUMBER if statement.kind in ("index", "ballot") else THREAD, *self._turn()]
        if isinstance(statement, ir.Shuffle):
            distance, name = self._lift(statement.distance), "shuffle"
            self._require(distance, 0, ir.WARP - 1, "a shuffle's distance")
            sources.append(distance)
        self._trace.collectives.append(Collective(scope, "warp", name))
        self._trace.origins[statement.result] = Origin(scope, indices=sources)

    def _anything(self) -> Origin:
        return Origin(self._scope, indices=[BLOCK, THREAD, *self._turn()])

    def _turn(self) -> list[Expr]:
        return [variable(counter) for counter in self._scope.counters]

    # Control flow

    def _if(self, statement: ir.If) -> Choice:
        condition = statement.condition
        test = self._comparisons(condition) if isinstance(condition, tuple) else self._predicate(condition)
        choice = self._arms(test, statement.then, statement.otherwise)
        for position, result in enumerate(statement.results):
            yields = [arm.yields[position] for arm in walk.blocks(statement)]
            self._trace.origins[result] = Origin(self._scope, yields, signs=test.slacks)
        return choice

    def _comparisons(self, comparisons: Sequence[ir.Comparison]) -> Test:
        """Each is evaluated only where those before it hold."""
        outer, guards = self._scope, list[Guard]()
        for comparison in comparisons:
            if guards:
                self._scope = self._scope.where(Test((guards[-1],), True))
            guards.append(self._guard(comparison))
        self._scope = outer
        return Test(tuple(guards), True)

    def _guard(self, comparison: ir.Comparison) -> Guard:
        left, right = (self._lift_as(side, comparison.type) for side in (comparison.left, comparison.right))
        return Guard(right - left, ZERO, ZERO if comparison.operator == "==" else None)

    def _predicate(self, operand: ir.Operand) -> Test:
        """A test of data is a test of a fresh variable that is 0 or 1."""
        if isinstance(operand, ir.Constant):
            return Test((Guard.of(bool(operand.value), 1, None),), True)
        tested = operand.vector if isinstance(operand, ir.Lane) else operand
        name = f"{tested.name}?"
        while name in self._trace.runtime:
            name += "?"
        self._trace.runtime[name], self._trace.box[name] = Origin(self._scope, [operand]), (0, 1)
        self._scope = self._scope.declaring(name, 0, 1)
        return Test((Guard.of(variable(name), 1, None),), True)

    def _arms(self, test: Test, then: ir.Block, otherwise: ir.Block) -> Choice:
        first, second = (
            self._block(arm, self._scope.where(outcome)) if arm.statements else ()
            for arm, outcome in ((then, test), (otherwise, test.opposite))
        )
        return Choice((first, second))

    def _for(self, statement: ir.For) -> Repeat:
        named = statement.variable
        loop = Loop(self._scope, named.name, self._lift_as(statement.count, named.type))
        body = self._block(statement.body, self._scope.inside(loop), named)
        for result, *operands in zip(
            statement.results, statement.initial, statement.body.yields, strict=True
        ):
            self._trace.origins[result] = Origin(self._scope, operands, [loop.count, variable(named.name)])
        return Repeat(loop, body)

    def _dot(self, statement: ir.Dot) -> Iterator[Repeat]:
        for depth, factor in zip(statement.depth, walk.blocks(statement), strict=True):
            if not all(isinstance(each, ir.Load) for each in walk.accesses(factor)):
                raise self._malformed("a factor of a dot writes to memory")
            loop = Loop(self._scope, depth.variable.name, as_expr(depth.extent))
            yield Repeat(loop, self._block(factor, self._scope.inside(loop), depth.variable))
        self._trace.origins[statement.result] = self._anything()

    def _malformed(self, problem: str) -> ProofError:
        return ProofError(f"{self._kernel.name} is malformed: {problem}")
