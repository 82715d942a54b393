"""Builds a kernel of tiles, in which a condition becomes a mask.

Masked places still compute their indices, so a mask never informs the simplifier or the choice of types.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Literal

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters.builder import Condition, KernelBuilder, Operands, at_most
from inbounds.indexing.expr import Expr, ExprLike, as_expr

_NEVER = Condition(as_expr(-1))


class TileBuilder(KernelBuilder):
    narrow_opcodes = ("add", "subtract", "multiply")  # two at a time, and a factor is narrow in the end

    def __init__(self, grid: int, warps: int, rows: int, columns: int, stages: int) -> None:
        super().__init__(grid, warps * ir.WARP, index_types=(ElementType.S32, ElementType.S64))
        self._mask: tuple[Condition, ...] = ()
        row, column = self._tile_variable("row", rows), self._tile_variable("column", columns)
        self._tiles = ir.Tiles(row, column, stages)
        self.row, self.column = (self._declare(each.variable, 0, each.extent - 1) for each in (row, column))

    def finish(self, name: str, **details: Any) -> ir.Kernel:
        return super().finish(name, tiles=self._tiles, **details)

    def dot(
        self, accumulator: ir.Operand, depth: int, factors: Sequence[Callable[[Expr], ir.Operand]],
        precision: Literal["ieee", "tf32"],
    ) -> ir.Value:  # fmt: skip
        variables = self._tile_variable("depth", depth), self._tile_variable("depth", depth)
        blocks = []
        for named, factor in zip(variables, factors, strict=True):
            with self._nested() as scope:
                value = factor(self._declare(named.variable, 0, depth - 1))
            blocks.append(ir.Block(tuple(scope.statements), (value,)))
        result = self.value("sums", accumulator.type)
        self.add(ir.Dot(result, accumulator, variables, blocks[0], blocks[1], precision))
        return result

    def access(
        self, buffer: ir.Buffer, point: Sequence[ExprLike], lanes: int = 1, offset: Expr | None = None
    ) -> ir.Access:
        return replace(super().access(buffer, point, lanes, offset), mask=self._comparisons(self._mask, True))

    def load(self, access: ir.Access, name: str = "", relaxed: bool = False) -> ir.Value:
        """A load keeps only the conditions that bear on its place, so that it stays as small a tensor."""
        places = zip(access.coordinates, access.buffer.shape, strict=True)
        inside = [slack for at, extent in places for slack in (at, extent - 1 - at)]
        needed = list(self._mask)
        for condition in self._mask:
            others = [each for each in needed if each is not condition]
            domain = reduce(lambda known, each: known.with_guard(each.slack, 0, None), others, self.domain)
            needed = others if all(map(domain.is_nonnegative, inside)) else needed
        return super().load(replace(access, mask=self._comparisons(needed, True)), name, relaxed)

    @contextmanager
    def when(self, *conditions: Condition) -> Iterator[None]:
        tests, outer = self.undecided(conditions), self._mask
        self._mask += (_NEVER,) if tests is None else tests
        try:
            # What is loaded here is not known outside, where another mask holds.
            with self._inside(replace(self._scope, known=self._scope.known.new_child())):
                yield
        finally:
            self._mask = outer

    def choose(
        self, condition: Iterable[Condition] | ir.Operand,
        then: Callable[[], Sequence[ir.Operand] | None], otherwise: Callable[[], Sequence[ir.Operand] | None],
    ) -> Operands:  # fmt: skip
        """Computes both arms, and selects."""
        assert not isinstance(condition, ir.Operand)
        tests = self.undecided(condition)
        if not tests:
            return tuple((otherwise() if tests is None else then()) or ())
        with self.when(*tests):
            firsts = then() or ()
        with self.when(tests[0].negated() if len(tests) == 1 else at_most(0, 0)):
            seconds = otherwise() or ()
        signs = [self.from_index(each.slack, self._lowering.type_for(each.slack)) for each in tests]
        holds = reduce(partial(self.compute, "and"), [self.compare("GE", sign, 0) for sign in signs])
        alike = (
            pair if pair[0].type is pair[1].type else [self.convert(each, ElementType.F32) for each in pair]
            for pair in zip(firsts, seconds, strict=True)
        )
        return tuple(self.select(holds, *pair) for pair in alike)

    def _tile_variable(self, name: str, extent: int) -> ir.TileVariable:
        return ir.TileVariable(ir.IndexVariable(self._fresh(name), ElementType.S32), extent)
