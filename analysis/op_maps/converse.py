"""Turns a plain op's map around: from an operand's element to the output elements that read it.

The operand's coordinates become the dimensions, and the output's become range variables, tied together by one
equation per result. Each equation is then solved for some range variables, or else stays as a guard.
"""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.analysis.hlo.module import Instruction
from inbounds.analysis.op_maps.builder import MapBuilder
from inbounds.analysis.op_maps.draft import Draft
from inbounds.analysis.op_maps.movement import reinterpreted, reshaped
from inbounds.indexing.domain import Guard
from inbounds.indexing.expr import Division, Expr, Quotient, Remainder, Variable, as_expr, atoms_of, variable
from inbounds.indexing.map import IndexingMap

# These ops are their own converse with the two shapes exchanged, which needs no solving.
_SYMMETRIC = {"reshape": reshaped, "bitcast": reinterpreted}


def converse(forward: IndexingMap, instruction: Instruction, operand: int) -> IndexingMap:
    """Turn around an `operand_map` that is not known to be empty."""
    given = instruction.operands[operand].array
    if rule := _SYMMETRIC.get(instruction.opcode):
        return rule(MapBuilder(given.dimensions), given, instruction.array)
    return _solved(forward, given.dimensions)


def _solved(forward: IndexingMap, shape: Sequence[int]) -> IndexingMap:
    draft = Draft.of(forward)
    coordinates = [draft.add_variable(0, size - 1) for size in shape]
    for coordinate, result in zip(coordinates, draft.results, strict=True):
        draft.require(result - coordinate, 0, 0)
    draft.dimensions = [str(coordinate) for coordinate in coordinates]
    draft.results = [variable(name) for name in forward.dimensions]
    _name_divisions(draft)
    while any(_solve(draft, guard) for guard in draft.guards if guard.low is guard.high):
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


def _solve(draft: Draft, equation: Guard) -> bool:
    """Eliminate a range variable by a guard whose ends are equal. False if it holds none that can be."""
    zero = equation.slacks[0]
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
        return True
    if sum(abs(k) * width(name) for name, k in unknowns.items() if name != major) >= abs(unknowns[major]):
        # Windows overlap. Solving for the widest variable leaves the fewest points to range over.
        major = max(unknowns, key=width)
        unknowns = {major: unknowns[major]}
    draft.guards.remove(equation)
    _solve_for_digit(draft, zero, unknowns, major)
    return True


def _solve_for_digit(draft: Draft, zero: Expr, unknowns: dict[str, int], major: str) -> None:
    """The other unknowns in `zero = 0` span less than one step of `major`, so a division finds it.

    The remainder gives a new equation for them.
    """
    sign, step = (1, unknowns[major]) if unknowns[major] > 0 else (-1, -unknowns[major])
    minor = as_expr(0)
    for name, coefficient in unknowns.items():
        if name != major:
            least = min(sign * coefficient * end for end in draft.ranges[name])
            minor += variable(name) * (sign * coefficient) - least
    total = variable(major) * step + minor - zero * sign  # the unknowns cancel
    draft.require(total % step - minor, 0, 0)
    draft.eliminate(major, total // step)
