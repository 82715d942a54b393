"""Makes a kernel with too many arguments fit: its buffers of one type and size become the rows of one.

The fusion planner cuts kernels long before this. It is for what cannot be cut, such as one reduction of
hundreds of arrays, and it costs a copy of each.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir, walk
from inbounds.analysis.kernel.device import MAX_ARGUMENT_BYTES
from inbounds.emitters.lowering import Lowering
from inbounds.emitters.schedules.job import BufferNames
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import Atom, Expr, Variable, as_expr, ceildiv, linearize

_ARGUMENT_BYTES = 8
_HIDDEN_ARGUMENTS = 2  # that Triton adds


class Row(NamedTuple):
    """Where a buffer lies while the kernel runs."""

    bundle: ir.Buffer
    number: int

    @property
    def start(self) -> Expr:
        """In elements."""
        return self.bundle.shape[1] * self.number


def bundled(kernel: ir.Kernel, names: BufferNames) -> tuple[ir.Kernel, dict[ir.Buffer, Row]]:
    """The kernel, and the buffers that must be copied into rows before it, or out of them after it."""
    if (
        len(kernel.parameters) + len(kernel.sizes) + _HIDDEN_ARGUMENTS
    ) * _ARGUMENT_BYTES <= MAX_ARGUMENT_BYTES:
        return kernel, {}
    written = walk.written(kernel)
    alike: defaultdict[tuple[ElementType, Expr, bool], list[ir.Buffer]] = defaultdict(list)
    for buffer in kernel.parameters:
        alike[buffer.type, buffer.size, buffer in written].append(buffer)
    rows: dict[ir.Buffer, Row] = {}
    for (element, size, _), buffers in alike.items():
        lanes = ir.WIDEST_ACCESS // element.bytes
        bundle = names.buffer("bundle", element, len(buffers), ceildiv(size, lanes) * lanes)
        rows |= {buffer: Row(bundle, k) for k, buffer in enumerate(buffers) if len(buffers) > 1}
    parameters = dict.fromkeys(rows[each].bundle if each in rows else each for each in kernel.parameters)
    fills = tuple(each for each in kernel.fills if each not in rows)
    body = _redirected(kernel.body, rows, _lowering(kernel))
    return replace(kernel, parameters=tuple(parameters), body=body, fills=fills), rows


def _lowering(kernel: ir.Kernel) -> Lowering:
    """For expressions of the kernel's sizes alone."""
    variables = {size.variable.name: size.variable for size in kernel.sizes}

    def named(atom: Atom) -> ir.Index:
        return variables[atom.name] if isinstance(atom, Variable) else lowering.definition(atom)

    lowering = Lowering(Domain({size.variable.name: (size.low, size.high) for size in kernel.sizes}), named)
    return lowering


def _redirected(block: ir.Block, rows: Mapping[ir.Buffer, Row], lowering: Lowering) -> ir.Block:
    def moved(statement: ir.Statement) -> ir.Statement:
        statement = walk.with_blocks(statement, lambda inner: _redirected(inner, rows, lowering))
        if not isinstance(statement, walk.Accessing) or statement.access.buffer not in rows:
            return statement
        old = statement.access
        row = rows[old.buffer]
        coordinates = as_expr(row.number), linearize(old.coordinates, old.buffer.shape)
        offset = ir.IndexOp("+", ElementType.S64, lowering.lower(row.start), old.offset)
        return replace(
            statement, access=replace(old, buffer=row.bundle, coordinates=coordinates, offset=offset)
        )

    return replace(block, statements=tuple(map(moved, block.statements)))
