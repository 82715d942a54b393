"""Turns a plain op's map around: from an operand's element to the output elements that read it.

The operand's coordinates become the dimensions, and the output's become range variables, tied together by one
equation per result. Each equation is then solved for some range variables, or else stays as a guard.
"""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.hlo.types import leaves
from inbounds.analysis.op_maps.builder import MapBuilder
from inbounds.analysis.op_maps.draft import Draft
from inbounds.analysis.op_maps.movement import reinterpreted, reshaped
from inbounds.analysis.op_maps.table import operand_map
from inbounds.indexing.expr import Division, Expr, Quotient, Remainder, Variable, atoms_of, variable
from inbounds.indexing.map import IndexingMap

# These ops are their own converse with the two shapes exchanged, which needs no solving.
_SYMMETRIC = {"reshape": reshaped, "bitcast": reinterpreted}


def result_map(instruction: Instruction, operand: int) -> IndexingMap:
    """The converse of `operand_map`."""
    given = leaves(instruction.operands[operand].shape)[0]
    if rule := _SYMMETRIC.get(instruction.opcode):
        return rule(MapBuilder(given.dimensions), given, instruction.array)
    return _converse(operand_map(instruction, operand), given.dimensions)


def _converse(forward: IndexingMap, shape: Sequence[int]) -> IndexingMap:
    if forward.domain.known_empty:
        return MapBuilder([0] * len(shape) or [0]).to(())
    draft = Draft.of(forward)
    coordinates = [draft.add_variable(0, size - 1) for size in shape]
    for coordinate, result in zip(coordinates, draft.results, strict=True):
        draft.require(result - coordinate, 0, 0)
    draft.dimensions = [str(coordinate) for coordinate in coordinates]
    draft.results = [variable(name) for name in forward.dimensions]
    _name_divisions(draft)
    while any(_solve(draft, guard.expr - guard.low) for guard in draft.guards if guard.low is guard.high):
        pass
    return draft.finished()


def _name_divisions(draft: Draft) -> None:
    """Make every guard linear: `x / n` and `x mod n` become variables q and r, with `x = q * n + r`."""
    while divisions := [a for a in atoms_of(guard.expr for guard in draft.guards) if isinstance(a, Division)]:
        numerator, divisor, domain = divisions[0].numerator, divisions[0].divisor, draft.domain
        atoms = Quotient(numerator, divisor), Remainder(numerator, divisor)
        quotient, remainder = (draft.add_variable(*map(int, domain.bounds(atom.expr))) for atom in atoms)
        draft.rewrite(dict(zip(atoms, (quotient, remainder), strict=True)))
        draft.require(quotient * divisor + remainder - numerator, 0, 0)


def _solve(draft: Draft, zero: Expr) -> bool:
    """Eliminate range variables by the equation `zero = 0`. False if it holds none that can be."""
    nested = frozenset().union(*(atom.variables for atom, _ in zero.terms if atom.operands))
    free = set(draft.range_variables) - nested
    unknowns = {atom.name: k for atom, k in zero.terms if isinstance(atom, Variable) and atom.name in free}
    if not unknowns:
        return False

    def width(name: str) -> int:
        return draft.ranges[name][1] - draft.ranges[name][0]

    narrowest, major = min(unknowns, key=width), max(unknowns, key=lambda name: abs(unknowns[name]))
    if len(unknowns) > 1 and width(narrowest) == 0:
        draft.eliminate(narrowest, draft.ranges[narrowest][0])
    elif sum(abs(k) * width(name) for name, k in unknowns.items() if name != major) < abs(unknowns[major]):
        _solve_for_digit(draft, zero, unknowns, major)
    else:  # windows overlap: solving for the widest variable leaves the fewest points to range over
        widest = max(unknowns, key=width)
        _solve_for_digit(draft, zero, {widest: unknowns[widest]}, widest)
    return True


def _solve_for_digit(draft: Draft, zero: Expr, unknowns: dict[str, int], major: str) -> None:
    """The other unknowns add up to less than one step of `major`, so a division finds it.

    The equation stays, with a remainder where `major` was, and gives the next digit.
    """
    sign, step = (1, unknowns[major]) if unknowns[major] > 0 else (-1, -unknowns[major])
    total, minor = -zero * sign + variable(major) * step, zero * 0
    for name, coefficient in unknowns.items():
        if name != major:
            least = min(sign * coefficient * end for end in draft.ranges[name])
            minor += variable(name) * (sign * coefficient) - least
    total += minor
    draft.guards = [g for g in draft.guards if g.low is not g.high or g.expr - g.low is not zero]
    draft.require(total % step - minor, 0, 0)
    draft.eliminate(major, total // step)
