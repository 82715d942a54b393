"""Follows each runtime variable back to where its value comes from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.types import ArrayShape, ElementType
from inbounds.analysis.op_maps.draft import Draft
from inbounds.analysis.op_maps.table import operand_map
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import Expr, as_expr, maximum, minimum, substitute_all
from inbounds.indexing.map import IndexingMap

# Each element of their output is an element of an operand, if the type does not lose its value.
_CARRIERS = frozenset(
    {"bitcast", "broadcast", "concatenate", "convert", "copy", "reshape", "reverse", "slice", "transpose"}
)


def with_known_offsets(given: IndexingMap, op: Instruction, *, enclosed: bool) -> IndexingMap:
    """Fold in the offsets of `op` that are constants or iotas.

    For an op `enclosed` in a called computation, the other sources are restated as its caller sees them: by a
    parameter's number, or else by the name of the instruction that computes them.
    """
    if not given.sources:
        return given
    draft = Draft.of(given)
    for name in given.sources:
        source = draft.sources[name]
        if isinstance(source.operand, str):
            draft.sources[name] = replace(source, operand=f"{op.name}/{source.operand}")
            continue
        origin, coordinates = _origin(op.operands[source.operand], source.coordinates, given.domain)
        value = _known_value(origin, coordinates)
        if value is not None:
            clamp = source.clamp
            draft.eliminate(name, minimum(maximum(value, clamp[0]), clamp[1]) if clamp else value)
        elif enclosed:
            label = origin.attributes["number"] if origin.opcode == "parameter" else origin.name
            draft.sources[name] = replace(source, operand=label, coordinates=coordinates)
    return draft.finished()


def _origin(
    value: Instruction, coordinates: tuple[Expr, ...], domain: Domain
) -> tuple[Instruction, tuple[Expr, ...]]:
    """The earliest instruction that holds this element, and its coordinates there."""
    while value.opcode in _CARRIERS and (earlier := _carried(value, coordinates, domain)):
        value, coordinates = earlier
    return value, coordinates


def _carried(
    value: Instruction, coordinates: tuple[Expr, ...], domain: Domain
) -> tuple[Instruction, tuple[Expr, ...]] | None:
    for number, operand in enumerate(value.operands):
        if not _keeps_values(value.opcode, operand.array, value.array):
            return None
        step = operand_map(value, number)
        at = dict(zip(step.dimensions, coordinates, strict=True))
        results = tuple(map(domain.simplify, substitute_all(step.results, at)))
        if value.opcode != "concatenate" or _always_inside(results, operand.array.dimensions, domain):
            return operand, results
    return None


def _keeps_values(opcode: str, before: ArrayShape, after: ArrayShape) -> bool:
    if before.element is after.element:
        return True
    return opcode == "convert" and before.element.is_integer and _holds(after.element, *before.element.limits)


def _holds(element: ElementType, low: int, high: int) -> bool:
    return element.is_integer and element.limits[0] <= low and high <= element.limits[1]


def _always_inside(coordinates: Sequence[Expr], shape: Sequence[int], domain: Domain) -> bool:
    ends = map(domain.bounds, coordinates)
    return all(low >= 0 and high < size for (low, high), size in zip(ends, shape, strict=True))


def _known_value(value: Instruction, coordinates: Sequence[Expr]) -> Expr | None:
    if value.opcode == "iota":
        axis = value.attributes["iota_dimension"]
        return coordinates[axis] if _holds(value.array.element, 0, value.array.dimensions[axis] - 1) else None
    if value.opcode != "constant" or value.attributes["literal"] is None:
        return None
    literal = value.attributes["literal"]
    axes = zip(coordinates, literal.strides, strict=True)  # a stride is 0 where one value stands for many
    reachable = literal[
        tuple(0 if not stride else slice(None) if c.terms else c.constant for c, stride in axes)
    ]
    least, greatest = int(reachable.min()), int(reachable.max())
    return as_expr(least) if least == greatest else None
