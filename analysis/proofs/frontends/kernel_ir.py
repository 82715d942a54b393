"""Our own kernel IR as a model. A node that is not in the table here leaves the kernel unproved.

An index keeps its value, and each of its operations is checked. A datum is only a function of its operands.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir, walk
from inbounds.analysis.kernel.device import H100, KIB, MAX_ARGUMENT_BYTES, MAX_THREADS, Device
from inbounds.analysis.proofs.frontends.expressions import term_of
from inbounds.analysis.proofs.model import statements as s
from inbounds.analysis.proofs.model.buffers import Buffer, Space
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS, THREAD_IDS, Kernel, Parameter
from inbounds.analysis.proofs.model.machine import IntType, Site, checked
from inbounds.analysis.proofs.model.terms import (
    FALSE,
    ONE,
    ZERO,
    Op,
    Term,
    all_of,
    as_number,
    build,
    constant,
    select,
    substitute,
    variable,
)
from inbounds.indexing.errors import ProofError
from inbounds.indexing.expr import Expr

_MAX_LOCAL_BYTES = 512 * KIB
_POINTER_BYTES = 8
_WORD = 4  # bytes that a compare-and-swap replaces, at the least
_IDS = {each.label for each in (*BLOCK_IDS, *THREAD_IDS)}
_OPERATORS = {"+": Op.ADD, "-": Op.SUBTRACT, "*": Op.MULTIPLY, "/": Op.DIVIDE, "%": Op.MODULO}
_OPERATORS |= {"min": Op.MIN, "max": Op.MAX, "<=": Op.LESS_EQUAL, "==": Op.EQUAL}

_Statements = Iterator[s.Statement]


def model_of(kernel: ir.Kernel, device: Device = H100) -> Kernel:
    """Raises `ProofError` if the kernel breaks the rules of the IR, so that it has no meaning."""
    reader = _Reader(kernel)
    return Kernel(
        kernel.name,
        tuple(Parameter(size.variable.name, size.low, size.high) for size in kernel.sizes),
        tuple(reader.buffers.values()),
        (*reader.start(), *reader.block(kernel.body)),
        (term_of(kernel.grid), ONE, ONE),
        (ONE if kernel.tiles else constant(kernel.threads), ONE, ONE),
        requirements=tuple(_excesses(kernel)),
        shared_bytes=constant(kernel.shared_bytes),
        has_tiles=kernel.tiles is not None,
        assumes_launch=False,
        device=device,
    )


def _excesses(kernel: ir.Kernel) -> Iterator[s.Require]:
    local = sum(
        each.size.constant * each.type.bytes for each in kernel.scratch if each.space is ir.Space.LOCAL
    )
    needs = {
        "threads": (kernel.threads if kernel.tiles else 0, MAX_THREADS),
        "bytes of local memory": (local, _MAX_LOCAL_BYTES),
        "bytes of arguments": (
            _POINTER_BYTES * (len(kernel.parameters) + len(kernel.sizes)),
            MAX_ARGUMENT_BYTES,
        ),
    }
    for what, (count, most) in needs.items():
        if count > most:
            yield s.Require("launch", FALSE, f"the {what}", f"{count} {what} are more than {most}")


@functools.cache
def _range(type: ElementType, what: str = "", low: int | None = None) -> tuple[Term, Term, Site]:
    least, most = type.limits
    return constant(least if low is None else low), constant(most), Site(what or str(type.value))


def _named(name: str) -> Term:
    return variable(f"%{name}" if name in _IDS else name)


class _Reader:
    def __init__(self, kernel: ir.Kernel) -> None:
        self._kernel, self._numbers = kernel, itertools.count()
        self._types: dict[str, ElementType] = {}
        self._data: dict[ir.Value, Term] = {}
        tiles = (kernel.tiles.row, kernel.tiles.column) if kernel.tiles else ()
        self._lanes = tuple(s.Lane(_named(each.variable.name), constant(each.extent)) for each in tiles)
        self._follows_data = any(  # otherwise no datum can reach an index or a branch
            isinstance(each, ir.ToIndex | ir.CompareAndSwap)
            or (isinstance(each, ir.If) and not isinstance(each.condition, tuple))
            for each in walk.statements(kernel.body)
        )
        skips = [
            each for each in walk.statements(kernel.body) if isinstance(each, ir.If) and each.stored_before
        ]
        self.buffers = {
            each: Buffer(
                each.name,
                tuple(map(term_of, each.shape)),
                each.type.bytes,
                Space(each.space.value),
                alignment=ir.WIDEST_ACCESS,
                is_filled=each in kernel.fills,
                filled_if=tuple(
                    node.stored_before
                    for node in skips
                    if any(a.access.buffer is each for a in walk.accesses(node.then))
                ),
            )
            for each in (*kernel.parameters, *kernel.scratch)
        }

    def start(self) -> _Statements:
        tiles = self._kernel.tiles
        given = [size.variable for size in self._kernel.sizes]
        given += [tiles.row.variable, tiles.column.variable] if tiles else []
        yield s.Use(tuple(checked(each := self._define(named), each, *_range(named.type)) for named in given))
        yield from self._let(ir.BLOCK, BLOCK_IDS[0])
        if not tiles:
            yield from self._let(ir.THREAD, THREAD_IDS[0])

    def block(self, block: ir.Block) -> s.Body:
        return tuple(
            [each for node in block.statements for each in _NODES.get(type(node), _unknown)(self, node)]
        )

    # Indices

    def _define(self, named: ir.IndexVariable) -> Term:
        if named.name in self._types:
            raise self._malformed(f"{named.name} is defined twice")
        self._types[named.name] = named.type
        return _named(named.name)

    def _let(self, named: ir.IndexVariable, value: Term) -> _Statements:
        yield s.Let(target := self._define(named), value)
        yield s.Use((target,), self._lanes)

    def _index(self, index: ir.Index, wanted: ElementType | None = None) -> Term:
        """With `wanted`, as an operand of that type."""
        if isinstance(index, int):
            value = constant(index)
        elif isinstance(index, ir.IndexVariable):
            if self._types.get(index.name) is not index.type:
                raise self._malformed(f"no {index.type} named {index.name} is in scope")
            value = _named(index.name)
        else:
            left, right = self._index(index.left, index.type), self._index(index.right, index.type)
            if index.operator in ("/", "%"):
                left = checked(left, left, *_range(index.type, "a dividend", 0))
                right = checked(right, right, *_range(index.type, "a divisor of indices", 1))
            value = build(_OPERATORS[index.operator], left, right)
            if index.operator in ("+", "-", "*"):
                value = checked(value, value, *_range(index.type))
        is_converted = wanted is not None and (isinstance(index, int) or index.type is not wanted)
        return checked(value, value, *_range(wanted)) if is_converted else value

    def _ghost(self, expr: Expr) -> Term:
        """An expression that is not printed."""
        if unknown := expr.variables.difference(self._types):
            raise self._malformed(f"{expr} mentions {min(unknown)}, which is not in scope")
        return (
            substitute(term_of(expr), {variable(n): _named(n) for n in _IDS})
            if expr.variables & _IDS
            else term_of(expr)
        )

    def _comparison(self, each: ir.Comparison) -> Term:
        return build(
            _OPERATORS[each.operator], self._index(each.left, each.type), self._index(each.right, each.type)
        )

    def let_index(self, node: ir.LetIndex) -> _Statements:
        return self._let(node.variable, self._index(node.value, node.variable.type))

    def to_index(self, node: ir.ToIndex) -> _Statements:
        low, high = map(constant, node.operand.type.limits)
        target = self._define(node.variable)
        yield s.Havoc(target, low, high, self._inputs([node.operand]), is_exact=True)
        yield s.Use((checked(target, target, *_range(node.variable.type)),))

    # Data

    def _temporary(self) -> Term:
        return variable(f"%{next(self._numbers)}")

    def _datum(self, value: ir.Value) -> Term:
        if value not in self._data:
            self._data[value] = self._temporary()
        return self._data[value]

    def _inputs(self, operands: Iterable[ir.Operand]) -> tuple[Term, ...]:
        values = [each.vector if isinstance(each, ir.Lane) else each for each in operands]
        return tuple(self._datum(each) for each in values if isinstance(each, ir.Value))

    def _derived(self, result: ir.Value, operands: Iterable[ir.Operand], *indices: Term) -> _Statements:
        if self._follows_data:
            yield s.Havoc(self._datum(result), inputs=(*self._inputs(operands), *indices), is_exact=True)

    def _anything(self, result: ir.Value, *indices: Term, group: s.Group = s.Group.THREAD) -> _Statements:
        yield s.Havoc(unknown := self._temporary(), group=group, is_exact=True)
        yield from self._derived(result, (), unknown, *indices, *[lane.variable for lane in self._lanes])

    def _assigned(self, results: Sequence[ir.Value], operands: Sequence[ir.Operand]) -> _Statements:
        """All at once, since an operand may be another of the results."""
        copies = [ir.Value(each.name, each.type) for each in results]
        for targets, sources in (copies, operands), (results, copies):
            for target, source in zip(targets, sources, strict=True):
                yield from self._derived(target, [source])

    def from_index(self, node: ir.FromIndex) -> _Statements:
        yield s.Let(index := self._temporary(), self._index(node.index))
        yield s.Use((index,), self._lanes)
        yield from self._derived(node.result, (), index)

    def compute(self, node: ir.Compute | ir.Pack) -> _Statements:
        return self._derived(node.result, node.operands if isinstance(node, ir.Compute) else node.parts)

    def exchange(self, node: ir.Shuffle | ir.Vote) -> _Statements:
        what, indices = "vote", []
        if isinstance(node, ir.Shuffle):
            what, distance = "shuffle", self._index(node.distance)
            indices.append(checked(distance, distance, 0, ir.WARP - 1, Site("a shuffle's distance")))
        yield s.Use(tuple(indices))
        yield from self._arrival(s.Barrier(s.Group.WARP, orders_memory=False, what=what))
        group = s.Group.WARP if node.kind in ("index", "ballot") else s.Group.THREAD
        yield from self._anything(node.result, *indices, group=group)

    # Memory

    def access(self, node: walk.Accessing) -> _Statements:
        access, name = node.access, node.access.buffer.name
        if access.buffer not in self.buffers:
            raise self._malformed(f"{name} is neither a parameter nor scratch")
        if len(access.coordinates) != len(access.buffer.shape) or access.lanes < 1:
            raise self._malformed(f"an access to {name} has the wrong number of coordinates or lanes")
        if access.mask and not self._lanes:
            raise self._malformed(f"an access to {name} has a mask, outside a kernel of tiles")
        size, offset, width = access.buffer.type.bytes, self._index(access.offset), access.bytes
        if access.mask:  # a lane that is masked off still computes its offset
            yield s.Use((offset,), self._lanes)
        if access.lanes > 1 and (width > ir.WIDEST_ACCESS or width & (width - 1)):
            yield s.Require("alignment", FALSE, f"an access to {name}", f"no instruction moves {width} bytes")
        effect, parts = s.Effect.ATOMIC_UPDATE, list[s.Part]()
        if isinstance(node, ir.Load):
            effect = s.Effect.ATOMIC_READ if node.relaxed else s.Effect.READ
            parts += [s.Part(self._datum(node.result), IntType(8 * size))] if self._follows_data else []
        elif isinstance(node, ir.Store):
            effect = s.Effect.ATOMIC_WRITE if node.relaxed else s.Effect.WRITE
        yield s.Access(
            self.buffers[access.buffer],
            effect,
            offset * size,
            width,
            all_of(*map(self._comparison, access.mask)),
            self._lanes,
            tuple(parts),
            alignment=width if access.lanes > 1 else 1,
            word=_WORD if isinstance(node, ir.CompareAndSwap) else 1,
            coordinates=tuple(map(self._ghost, access.coordinates)),
        )
        if isinstance(node, ir.CompareAndSwap):  # each thread may run the body any number of times
            yield from self._anything(node.current)
            yield s.Havoc(count := self._temporary(), ONE, None, is_exact=True)
            yield s.For(
                self._temporary(), ZERO, count, (*self._anything(node.current), *self.block(node.body))
            )
        elif isinstance(node, ir.Atomic) and node.result:
            yield from self._anything(node.result)

    def assume(self, node: ir.Assume) -> _Statements:
        key, starts, extents = (
            tuple(map(self._ghost, part)) for part in (node.key, node.starts, node.extents)
        )
        yield s.AssumeDisjoint(node.reason, key, starts, extents)

    # Control flow

    def barrier(self, node: ir.Barrier) -> _Statements:
        return self._arrival(s.Barrier(s.Group(node.scope), what=f"{node.scope} barrier"))

    def _arrival(self, barrier: s.Barrier) -> _Statements:
        if barrier.group is s.Group.WARP and (threads := self._kernel.threads) % ir.WARP:
            failure = f"the last warp of a block of {threads} threads is not whole"
            yield s.Require("convergence", FALSE, barrier.what, failure)
        yield barrier

    def branch(self, node: ir.If) -> _Statements:
        if node.stored_before:
            # Every thread is taken to enter. That adds accesses and no facts, so it helps only coverage.
            if not _only_skips_stores(node):
                raise self._malformed("a branch that skips earlier stores does more than that")
            test = ONE
        elif isinstance(node.condition, tuple):
            *earlier, test = map(self._comparison, node.condition) if node.condition else [ONE]
            for each in reversed(earlier):
                test = select(each, as_number(test), ZERO)
        elif isinstance(node.condition, ir.Constant):
            test = constant(bool(node.condition.value))
        else:
            yield s.Havoc(flag := self._temporary(), ZERO, ONE, self._inputs([node.condition]), is_exact=True)
            test = flag >= 1
        then, otherwise = (
            (*self.block(arm), *self._assigned(node.results, arm.yields)) for arm in walk.blocks(node)
        )
        yield s.If(test, then, otherwise)

    def loop(self, node: ir.For) -> _Statements:
        count = self._index(node.count, node.variable.type)
        yield from self._assigned(node.results, node.initial)
        counter = self._define(node.variable)
        yield s.For(
            counter, ZERO, count, (*self.block(node.body), *self._assigned(node.results, node.body.yields))
        )

    def dot(self, node: ir.Dot) -> _Statements:
        for depth, factor in zip(node.depth, walk.blocks(node), strict=True):
            if not all(isinstance(each, ir.Load) for each in walk.accesses(factor)):
                raise self._malformed("a factor of a dot writes to memory")
            last = checked(depth.extent, depth.extent - 1, *_range(depth.variable.type))
            yield s.For(self._define(depth.variable), ZERO, last, self.block(factor))
        yield from self._anything(node.result)

    def _malformed(self, problem: str) -> ProofError:
        return ProofError(f"{self._kernel.name} is malformed: {problem}")


def _only_skips_stores(node: ir.If) -> bool:
    """Whether nothing else could be learned from a thread's having entered the branch."""
    if node.results or node.otherwise.statements or isinstance(node.condition, tuple):
        return False
    if any(isinstance(each, walk.Waiting | ir.Assume) for each in walk.statements(node.then)):
        return False
    writes = (each for each in walk.accesses(node.then) if not isinstance(each, ir.Load))
    return all(each.access.buffer.space is ir.Space.GLOBAL for each in writes)


def _unknown(reader: _Reader, node: object) -> _Statements:
    yield s.Unmodelled(f"the node {type(node).__name__}")


_NODES: Mapping[type, Callable[[_Reader, Any], Iterable[s.Statement]]] = {
    ir.Comment: lambda reader, node: (),
    ir.LetIndex: _Reader.let_index,
    ir.ToIndex: _Reader.to_index,
    ir.FromIndex: _Reader.from_index,
    ir.Compute: _Reader.compute,
    ir.Pack: _Reader.compute,
    ir.Load: _Reader.access,
    ir.Store: _Reader.access,
    ir.Atomic: _Reader.access,
    ir.CompareAndSwap: _Reader.access,
    ir.If: _Reader.branch,
    ir.For: _Reader.loop,
    ir.Barrier: _Reader.barrier,
    ir.Shuffle: _Reader.exchange,
    ir.Vote: _Reader.exchange,
    ir.Assume: _Reader.assume,
    ir.Dot: _Reader.dot,
}
