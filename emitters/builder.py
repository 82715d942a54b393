"""Builds a kernel's IR, and keeps track of what the enclosing guards and loops imply."""

from __future__ import annotations

import math
import re
from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir, walk
from inbounds.emitters.lowering import Lowering
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import (
    Atom,
    Expr,
    ExprLike,
    Quotient,
    Remainder,
    Variable,
    as_expr,
    linearize,
    maximum,
    minimum,
    variable,
)

Point = tuple[Expr, ...]
Operands = tuple[ir.Operand, ...]
_T = TypeVar("_T")
_LONGEST_NAME = 32
_ATOM_NAMES: dict[type, str] = {Quotient: "quotient", Remainder: "remainder"}


class UnknownIndex(LookupError):
    """A kernel needs the value of a variable that it never computes."""


@dataclass(frozen=True, slots=True)
class Condition:
    """Holds where `slack >= 0`."""

    slack: Expr

    def negated(self) -> Condition:
        return Condition(-self.slack - 1)


def at_most(left: ExprLike, right: ExprLike) -> Condition:
    return Condition(as_expr(right) - left)


def below(left: ExprLike, right: ExprLike) -> Condition:
    return Condition(as_expr(right) - left - 1)


def between(low: ExprLike, expr: ExprLike, high: ExprLike) -> tuple[Condition, Condition]:
    return at_most(low, expr), at_most(expr, high)


def identifier(text: str) -> str:
    """The letters and digits of any text, as the stem of a C name."""
    stem = "_".join(re.findall("[A-Za-z0-9]+", text))[:_LONGEST_NAME].rstrip("_")
    return stem if stem[:1].isalpha() else f"v{stem}"


@dataclass(slots=True)
class _Scope:
    domain: Domain
    known: ChainMap[Hashable, Any]
    statements: list[ir.Statement] = field(default_factory=list)


class KernelBuilder:
    """Schedules state indices as exact expressions. They are simplified and lowered as they are used."""

    narrow_opcodes: tuple[str, ...] = ()  # those that are done in f16 and bf16, if the operands are

    def __init__(
        self, grid: ExprLike, threads: int, sizes: Sequence[ir.Size] = (),
        index_types: tuple[ElementType, ...] = ir.INDEX_TYPES,
    ) -> None:  # fmt: skip
        self.grid, self.threads, self.sizes = as_expr(grid), threads, tuple(sizes)
        self._index_types = index_types
        self._scratch: list[ir.Buffer] = []
        self._counts: Counter[str] = Counter()
        self._labels: dict[Expr, str] = {}
        domain = Domain()
        for size in sizes:
            domain = domain.with_variable(size.variable.name, size.low, size.high)
        domain = domain.with_variable(ir.BLOCK.name, 0, self.grid - 1)
        domain = domain.with_variable(ir.THREAD.name, 0, threads - 1)
        given = [ir.BLOCK, ir.THREAD, *(size.variable for size in sizes)]
        self._scope = _Scope(domain, ChainMap({Variable(each.name): each for each in given}))
        self.block, self.thread = variable(ir.BLOCK.name), variable(ir.THREAD.name)

    def finish(self, name: str, **details: Any) -> ir.Kernel:
        """The kernel, whose parameters are the global buffers that it touches or fills, inputs first."""
        body = ir.Block(tuple(self._scope.statements))
        accesses = sorted(walk.accesses(body), key=lambda each: not isinstance(each, ir.Load))
        touched = dict.fromkeys([*(each.access.buffer for each in accesses), *details.get("fills", ())])
        parameters = tuple(buffer for buffer in touched if buffer.space is ir.Space.GLOBAL)
        scratch = tuple(self._scratch)
        return ir.Kernel(name, self.grid, self.threads, parameters, body, scratch, self.sizes, **details)

    def add(self, statement: ir.Statement) -> None:
        self._scope.statements.append(statement)

    def comment(self, text: str) -> None:
        self.add(ir.Comment(text))

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """What `make` gave for this key, if that is still in scope."""
        if key not in self._scope.known:
            self.remember(key, make())
        made: _T = self._scope.known[key]
        return made

    def remember(self, key: Hashable, value: object) -> None:
        self._scope.known[key] = value

    def recall(self, key: Hashable) -> Any:
        return self._scope.known.get(key)

    def _fresh(self, hint: str) -> str:
        # Buffers' names end in `_buffer`, and no keyword or library name ends in `_` and a number.
        stem = re.sub(r"[_\d]*_\d+$", "", identifier(hint))
        self._counts[stem] += 1
        return f"{stem}_{self._counts[stem] - 1}"

    # Indices

    @property
    def domain(self) -> Domain:
        return self._scope.domain

    def simplify(self, expr: ExprLike) -> Expr:
        return self.domain.simplify(as_expr(expr))

    def label(self, expr: Expr, name: str) -> Expr:
        """Suggests a name for an expression, should it be computed."""
        simplified = self.simplify(expr)
        self._labels[simplified] = name
        return simplified

    def step(self, expr: Expr, name: str, last: Expr | None = None) -> Expr:
        """A new variable equal to `expr`. What follows is a map of it, and does not look inside.
        `last` is a bound on it that depends on the sizes."""
        expr = self.simplify(expr)
        if expr.as_int is not None:
            return expr
        value = self._lowering.lower(expr)
        named = ir.IndexVariable(self._fresh(name), self._lowering.type_for(expr))
        self.add(ir.LetIndex(named, value))
        low, high = map(int, self.domain.bounds(expr))
        return self._declare(named, low, high if last is None or last.as_int is not None else last)

    def to_index(self, operand: ir.Operand, name: str) -> Expr:
        """Integer data as a variable, over the whole of its type."""
        if isinstance(operand, ir.Constant):
            return as_expr(int(operand.value.real))

        def declare() -> Expr:
            least, most = operand.type.limits
            holder = next(t for t in ir.INDEX_TYPES if t.limits[0] <= least and most <= t.limits[1])
            named = ir.IndexVariable(self._fresh(name), holder)
            self.add(ir.ToIndex(named, operand))
            return self._declare(named, least, most)

        return self.once(("index", operand), declare)

    def clamped(self, operand: ir.Operand, last: ExprLike, name: str) -> Expr:
        """Integer data as an index from 0 to `last`, whatever it holds."""
        last = as_expr(last)

        def clamp() -> Expr:
            return self.step(minimum(maximum(self.to_index(operand, "loaded"), 0), last), name, last)

        return last if last.as_int == 0 else self.once(("clamped", operand, last), clamp)

    def unknown(self, name: str, last: Expr) -> Expr:
        """An index from 0 to `last` that the kernel does not have. To need it raises `UnknownIndex`."""
        named = self._fresh(name)
        self._scope.domain = self.domain.with_variable(named, 0, last)
        return variable(named)

    def from_index(self, expr: ExprLike, element: ElementType) -> ir.Operand:
        """An index as data of an integer type."""
        expr = self.simplify(expr)
        if expr.as_int is not None:
            least, most = element.limits
            return ir.Constant(element, (expr.as_int - least) % (most - least + 1) + least)

        def convert() -> ir.Operand:
            result = self.value("position", element)
            self.add(ir.FromIndex(result, self._lowering.lower(self.simplify(expr))))
            return result

        return self.once(("data", expr, element), convert)

    def holds(self, condition: Condition) -> ir.Operand:
        """A condition on indices, as a pred."""
        true, false = (ir.Constant(ElementType.PRED, value) for value in (True, False))
        return self.choose([condition], lambda: [true], lambda: [false])[0]

    def _typed(self, operand: ir.Operand | ExprLike, element: ElementType) -> ir.Operand:
        if isinstance(operand, Expr):
            return self.from_index(operand, element)
        return ir.Constant(element, operand) if isinstance(operand, int) else operand

    def _declare(self, named: ir.IndexVariable, low: ExprLike, high: ExprLike) -> Expr:
        self._scope.domain = self.domain.with_variable(named.name, low, high)
        self.remember(Variable(named.name), named)
        return variable(named.name)

    @property
    def _lowering(self) -> Lowering:
        return Lowering(self.domain, self._named, self._index_types)

    def _named(self, atom: Atom) -> ir.Index:
        def define() -> ir.Index:
            if isinstance(atom, Variable):
                raise UnknownIndex(atom.name)
            value = self._lowering.definition(atom)
            kind = _ATOM_NAMES.get(type(atom), "index")
            name = self._fresh(self._labels.get(atom.expr, kind))
            named = ir.IndexVariable(name, self._lowering.type_for(atom.expr))
            self.add(ir.LetIndex(named, value))
            return named

        return self.once(atom, define)

    # Data

    def value(self, name: str, element: ElementType, lanes: int = 1) -> ir.Value:
        return ir.Value(self._fresh(name), element, lanes)

    def compute(
        self, opcode: str, *operands: ir.Operand, result: ElementType | None = None, name: str = "",
        **attributes: object,
    ) -> ir.Operand:  # fmt: skip
        """An element-wise op. Its type is the last operand's, unless `result` gives another."""

        def make() -> ir.Value:
            lanes = max(operand.lanes for operand in operands)
            made = self.value(name or opcode, result or operands[-1].type, lanes)
            self.add(ir.Compute(made, opcode, operands, attributes))
            return made

        return self.once((opcode, operands, result, *attributes.items()), make)

    def compare(self, direction: str, left: ir.Operand, right: ir.Operand | ExprLike) -> ir.Operand:
        return self.compute(
            "compare", left, self._typed(right, left.type), result=ElementType.PRED, direction=direction
        )

    def arithmetic(
        self, opcode: str, left: ir.Operand, right: ir.Operand | ExprLike, name: str = ""
    ) -> ir.Operand:
        """A binary op whose right operand may be a plain number or an index."""
        return self.compute(opcode, left, self._typed(right, left.type), name=name)

    def select(
        self, condition: ir.Operand, chosen: ir.Operand, otherwise: ir.Operand | ExprLike
    ) -> ir.Operand:
        return self.compute("select", condition, chosen, self._typed(otherwise, chosen.type), name="selected")

    def select_each(self, condition: ir.Operand, chosen: Operands, otherwise: Operands) -> Operands:
        return tuple(self.select(condition, *pair) for pair in zip(chosen, otherwise, strict=True))

    def convert(self, operand: ir.Operand, element: ElementType) -> ir.Operand:
        if operand.type is element:
            return operand
        is_widening = operand.type.is_float and operand.type.bits < 32 and element is ElementType.F32
        if is_widening and isinstance(operand, ir.Constant):
            return ir.Constant(element, operand.value)
        return self.compute("convert", operand, result=element, name=f"as_{element}")

    def pack(self, parts: Sequence[ir.Operand]) -> ir.Operand:
        """Scalars as one operand. If their types differ, some are floats that are held in f32."""
        if all(part == parts[0] for part in parts):
            return parts[0]
        if isinstance(parts[0], ir.Lane) and list(parts) == split(parts[0].vector, parts[0].vector.lanes):
            return parts[0].vector
        if any(part.type is not parts[0].type for part in parts):
            parts = [self.convert(part, ElementType.F32) for part in parts]
        result = self.value("packed", parts[0].type, len(parts))
        self.add(ir.Pack(result, tuple(parts)))
        return result

    def shuffle(
        self, kind: Literal["index", "up", "down", "xor"], operand: ir.Operand, distance: ExprLike
    ) -> ir.Value:
        index = self._lowering.lower(self.simplify(distance))
        result = self.value("neighbour", operand.type, operand.lanes)
        self.add(ir.Shuffle(result, kind, operand, index))
        return result

    def vote(self, kind: Literal["ballot", "match"], operand: ir.Operand) -> ir.Value:
        result = self.value("peers", ElementType.U32)
        self.add(ir.Vote(result, kind, operand))
        return result

    # Memory

    def shared(self, name: str, element: ElementType, *shape: int) -> ir.Buffer:
        return self._on_chip(ir.Space.SHARED, name, element, shape)

    def local(self, name: str, element: ElementType, *shape: int) -> ir.Buffer:
        """An array of the thread's own, which stays in registers if the loops that index it are unrolled."""
        return self._on_chip(ir.Space.LOCAL, name, element, shape)

    def _on_chip(self, space: ir.Space, name: str, element: ElementType, shape: Sequence[int]) -> ir.Buffer:
        self._scratch.append(ir.Buffer(self._fresh(name), element, tuple(map(as_expr, shape)), space))
        return self._scratch[-1]

    def offset(self, buffer: ir.Buffer, point: Sequence[ExprLike]) -> Expr:
        return self.simplify(linearize(point, buffer.shape))

    def access(
        self, buffer: ir.Buffer, point: Sequence[ExprLike], lanes: int = 1, offset: Expr | None = None
    ) -> ir.Access:
        index = self._lowering.lower(self.offset(buffer, point) if offset is None else offset)
        return ir.Access(buffer, tuple(map(as_expr, point)), index, lanes)

    def load(self, access: ir.Access, name: str = "", relaxed: bool = False) -> ir.Value:
        stem = access.buffer.name.partition("_buffer")[0]
        result = self.value(name or stem, access.buffer.type, access.lanes)
        self.add(ir.Load(result, access, relaxed))
        return result

    def barrier(self, scope: Literal["block", "warp"] = "block") -> None:
        self.add(ir.Barrier(scope))

    # Control flow

    def undecided(self, conditions: Iterable[Condition]) -> tuple[Condition, ...] | None:
        """The conditions that need a test here, in lowest terms; None if one provably fails."""
        remaining: dict[Condition, None] = {}
        for condition in conditions:
            slack = self.simplify(condition.slack)
            if self.domain.is_nonnegative(slack):
                continue
            if self.domain.is_nonnegative(-slack - 1):
                return None
            common = math.gcd(*(factor for _, factor in slack.terms))
            remaining[Condition((slack - slack.constant) // common + slack.constant // common)] = None
        return tuple(remaining)

    @contextmanager
    def when(self, *conditions: Condition) -> Iterator[None]:
        """Guards the body. A guard that always holds is dropped; so is a body that never runs."""
        tests = self.undecided(conditions)
        if tests == ():
            yield
            return
        comparisons = self._comparisons(tests or (), has_else=False)
        with self._nested(tests or ()) as scope:
            yield
        if tests is not None:
            self.add(ir.If((), comparisons, ir.Block(tuple(scope.statements)), ir.Block()))

    @contextmanager
    def when_set(self, predicate: ir.Operand, stored_before: str = "") -> Iterator[None]:
        with self._nested() as scope:
            yield
        self.add(ir.If((), predicate, ir.Block(tuple(scope.statements)), ir.Block(), stored_before))

    def choose(
        self, condition: Iterable[Condition] | ir.Operand,
        then: Callable[[], Sequence[ir.Operand] | None], otherwise: Callable[[], Sequence[ir.Operand] | None],
    ) -> Operands:  # fmt: skip
        """What one branch or the other yields. Only the negation of a single test is a fact in the second."""
        facts: tuple[Condition, ...] = ()
        test: tuple[ir.Comparison, ...] | ir.Operand
        if isinstance(condition, ir.Operand):
            test = condition
        elif tests := self.undecided(condition):
            facts, test = tests, self._comparisons(tests, has_else=True)
        else:
            return tuple((otherwise() if tests is None else then()) or ())
        with self._nested(facts) as first:
            firsts = then() or ()
        with self._nested([facts[0].negated()] if len(facts) == 1 else ()) as second:
            seconds = otherwise() or ()
        results = tuple(
            self.value("chosen", a.type if a.type is b.type else ElementType.F32, max(a.lanes, b.lanes))
            for a, b in zip(firsts, seconds, strict=True)
        )
        self.add(
            ir.If(results, test, self._close(first, firsts, results), self._close(second, seconds, results))
        )
        return results

    @contextmanager
    def loop(self, count: ExprLike, name: str, unroll: int = 1) -> Iterator[Expr]:
        """Repeats the body for each value of a variable from 0 to `count - 1`."""
        count = self.simplify(count)
        if count.as_int == 1:
            yield as_expr(0)
            return
        counter, limit = self._counter(count, name)
        with self._nested() as scope:
            yield self._declare(counter, 0, count - 1)
        if count.as_int != 0:
            self.add(ir.For((), (), counter, limit, ir.Block(tuple(scope.statements)), unroll))

    def fold(
        self, count: ExprLike, name: str, initial: Sequence[ir.Operand],
        turn: Callable[[Expr, Operands], Sequence[ir.Operand]],
        lanes: int | Sequence[int] = 1, unroll: int = 1,
    ) -> Operands:  # fmt: skip
        """A loop that carries values, of the initial ones' types and of at least `lanes` lanes."""
        count = self.simplify(count)
        if self.domain.is_nonnegative(-count):
            return tuple(initial)
        if count.as_int == 1:
            yields = turn(as_expr(0), tuple(initial))
            return tuple(self.convert(a, b.type) for a, b in zip(yields, initial, strict=True))
        widths = [lanes] * len(initial) if isinstance(lanes, int) else lanes
        results = tuple(
            self.value("carried", a.type, max(a.lanes, n)) for a, n in zip(initial, widths, strict=True)
        )
        counter, limit = self._counter(count, name)
        with self._nested() as scope:
            yields = turn(self._declare(counter, 0, count - 1), results)
        self.add(ir.For(results, tuple(initial), counter, limit, self._close(scope, yields, results), unroll))
        return results

    def swap(self, access: ir.Access, update: Callable[[ir.Value], ir.Operand]) -> None:
        """Replaces an element with a function of it, atomically."""
        current = self.value("current", access.buffer.type)
        with self._nested() as scope:
            replacement = update(current)
        self.add(ir.CompareAndSwap(access, current, self._close(scope, [replacement], [current])))

    def _counter(self, count: Expr, name: str) -> tuple[ir.IndexVariable, ir.Index]:
        limit = self._lowering.lower(count)
        return ir.IndexVariable(self._fresh(name), self._lowering.type_for(count, as_expr(0))), limit

    def _comparisons(self, tests: Sequence[Condition], has_else: bool) -> tuple[ir.Comparison, ...]:
        def is_equality(slack: Expr) -> bool:
            return not has_else and self.domain.is_nonnegative(-slack)

        return tuple(self._lowering.compare("==" if is_equality(t.slack) else "<=", t.slack) for t in tests)

    @contextmanager
    def _nested(self, facts: Iterable[Condition] = ()) -> Iterator[_Scope]:
        domain = self.domain
        for fact in facts:
            domain = domain.with_guard(fact.slack, 0, None)
        with self._inside(_Scope(domain, self._scope.known.new_child())) as scope:
            yield scope

    @contextmanager
    def _inside(self, scope: _Scope) -> Iterator[_Scope]:
        outer, self._scope = self._scope, scope
        try:
            yield scope
        finally:
            self._scope = outer

    def _close(self, scope: _Scope, yields: Sequence[ir.Operand], results: Sequence[ir.Value]) -> ir.Block:
        with self._inside(scope):
            typed = tuple(self.convert(a, b.type) for a, b in zip(yields, results, strict=True))
        return ir.Block(tuple(scope.statements), typed)


def split(operand: ir.Operand, lanes: int) -> list[ir.Operand]:
    """An operand's scalar in each of `lanes` lanes."""
    if isinstance(operand, ir.Value) and operand.lanes > 1:
        return [ir.Lane(operand, lane) for lane in range(lanes)]
    return [operand] * lanes
