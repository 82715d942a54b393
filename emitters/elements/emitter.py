"""The element emitter: computes any instruction at given coordinates, with its producers fused in.

Every request is for several points at once, one per lane. That is all there is to vectorization: lanes
that turn out adjacent share an access, and lanes that agree on a condition share a branch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from inbounds.analysis.hlo.module import Computation, Instruction, post_order
from inbounds.analysis.hlo.opcodes import ELEMENTWISE
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import KernelBuilder, Operands, Point, split
from inbounds.emitters.elements import arithmetic, folds, movement
from inbounds.emitters.elements.producers import Producers
from inbounds.emitters.fusion.flatten import flatten
from inbounds.indexing.errors import UnsupportedError
from inbounds.indexing.expr import Expr, linearize

Points = tuple[Point, ...]

_ONE_RESULT: Mapping[str, Callable[[Producers, Instruction, Points], ir.Operand]] = {
    **dict.fromkeys(ELEMENTWISE, arithmetic.elementwise),
    **dict.fromkeys(("broadcast", "reshape", "transpose", "reverse", "slice"), movement.moved),
    **dict.fromkeys(("dynamic-slice", "gather"), movement.moved),
    "bitcast": arithmetic.reinterpreted,
    "bitcast-convert": arithmetic.reinterpreted,
    "concatenate": movement.concatenate,
    "constant": arithmetic.constant,
    "convert": arithmetic.convert,
    "dynamic-update-slice": movement.dynamic_update_slice,
    "count-below": arithmetic.count_below,
    "get-dimension-size": arithmetic.dimension_size,
    "index-value": arithmetic.index_value,
    **dict.fromkeys(("index-read", "with-offsets"), movement.moved),
    "get-tuple-element": movement.get_tuple_element,
    "iota": arithmetic.iota,
    "map": arithmetic.mapped,
    "pad": movement.pad,
    "reduce-precision": arithmetic.reduce_precision,
    "select-and-scatter": folds.select_and_scatter,
}
# In a computation of scalars, these pass a vector through, whatever its lanes mean.
_LANE_WISE = ELEMENTWISE | {"parameter", "constant", "reshape", "broadcast"}


class Elements:
    """Emits into one kernel. An instruction that has a buffer is read from it, and any other is computed."""

    def __init__(self, b: KernelBuilder, buffers: Mapping[Instruction, ir.Buffer]) -> None:
        self.b = b
        self.buffers = buffers
        self._held: set[Instruction] = set()

    def at(self, op: Instruction, points: Sequence[Point]) -> ir.Operand:
        """An array's elements at these points. An f16 or bf16 that was computed may come as f32."""
        return self.all_at(op, points)[0]

    def all_at(self, op: Instruction, points: Sequence[Point]) -> Operands:
        """The elements of each of an op's results."""
        wanted = tuple(points)
        provided: Operands | None = self.b.recall((self, op, None))
        return provided or self.b.once((self, op, wanted), lambda: self._emit(op, wanted))

    def provide(self, op: Instruction, values: Operands, points: Sequence[Point] | None = None) -> None:
        """Gives elements computed by other means: at `points`, or at the only place that is asked for."""
        self.b.remember((self, op, points and tuple(points)), values)

    def hold(self, op: Instruction, offset: Expr, element: ir.Operand) -> None:
        """Gives one element computed by other means, by its offset in the row-major array."""
        self._held.add(op)
        self.b.remember((self, op, self.b.simplify(offset)), element)

    def apply(self, computation: Computation, arguments: Sequence[ir.Operand]) -> Operands:
        """Calls a computation of scalars, such as a combiner, on each lane."""
        graph = flatten(computation)

        def call(given: Sequence[ir.Operand]) -> Operands:
            inner = Elements(self.b, {})
            for parameter, argument in zip(graph.parameters, given, strict=True):
                inner.provide(parameter, (argument,))
            return tuple(inner.at(result, [()]) for result in graph.results)

        if all(node.opcode in _LANE_WISE for node in graph.nodes):
            return call(arguments)
        lanes = max(argument.lanes for argument in arguments)
        by_lane = [call(given) for given in zip(*(split(each, lanes) for each in arguments), strict=True)]
        return tuple(self.b.pack(parts) for parts in zip(*by_lane, strict=True))

    def _emit(self, op: Instruction, points: Points) -> Operands:
        lane_of = {point: lane for lane, point in enumerate(dict.fromkeys(points))}
        if len(lane_of) < len(points):
            distinct = self.all_at(op, list(lane_of))
            if len(lane_of) == 1:
                return distinct
            parts = [split(result, len(lane_of)) for result in distinct]
            return tuple(self.b.pack([lanes[lane_of[point]] for point in points]) for lanes in parts)
        if op in self._held:
            offsets = (self.b.simplify(linearize(point, op.array.exprs)) for point in points)
            if all(held := [self.b.recall((self, op, offset)) for offset in offsets]):
                return (self.b.pack(held),)
        if op in self.buffers:
            return (memory.read_input(self.b, self.buffers[op], points),)
        if op.opcode in folds.FOLDS:
            return folds.Fold(self, op).in_order(points)
        if op.opcode not in _ONE_RESULT:
            raise op.error(UnsupportedError, f"{op.opcode} cannot run inside a computation of scalars")
        for producer in post_order([op], lambda node: self._pending(node, points))[:-1]:
            self.all_at(producer, points)  # operands first, so that an element-wise chain does not recurse
        return (_ONE_RESULT[op.opcode](self, op, points),)

    def _pending(self, op: Instruction, points: Points) -> list[Instruction]:
        if op.opcode not in ELEMENTWISE or op in self.buffers or op in self._held:
            return []
        aligned = (operand for operand in op.operands if operand.array.rank == op.array.rank)
        return [operand for operand in aligned if not self.b.recall((self, operand, points))]
