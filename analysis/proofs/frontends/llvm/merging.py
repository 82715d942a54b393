"""Where paths meet, and at the head of a loop, a value that differs between them becomes a variable."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from inbounds.analysis.proofs.frontends.llvm import cells
from inbounds.analysis.proofs.frontends.llvm.pointers import Pointers
from inbounds.analysis.proofs.frontends.llvm.values import (
    Aggregate,
    Aim,
    Cell,
    Cells,
    Local,
    Pointer,
    State,
    Value,
    Word,
    aggregate,
    word,
)
from inbounds.analysis.proofs.model.statements import Let, Statement
from inbounds.analysis.proofs.model.terms import FALSE, TRUE, Term, as_condition, as_number

Carried = dict[
    tuple[Local, int], list[Value]
]  # each cell that a loop changes, and values that it was seen to take


@dataclass(frozen=True, slots=True, eq=False)
class Jump(Statement):
    """A `Break` whose target is not merged yet. Merging adds the assignments that come `before` it."""

    label: str
    state: State = field(repr=False)
    before: list[Statement] = field(default_factory=list)


def merged(pointers: Pointers, jumps: Sequence[Jump]) -> State:
    """The state where these jumps land. A local that one of them lacks is out of scope there."""
    state: State = {}
    for local, first in jumps[0].state.items():
        if all(jump.state.get(local) is first for jump in jumps):
            state[local] = first
        elif all(local in jump.state for jump in jumps):
            state[local] = {}
            for offset, size in _common_layout([jump.state[local] for jump in jumps]):
                values = []
                for jump in jumps:
                    with pointers.draft.into(jump.before):
                        values.append(cells.read(pointers, jump.state[local], offset, size))
                state[local][offset] = Cell(size, _merged(pointers, local.name, jumps, values))
    return state


def _common_layout(all_cells: Sequence[Cells]) -> Iterator[tuple[int, int]]:
    extents = {(offset, offset + cell.bytes) for each in all_cells for offset, cell in each.items()}
    ends = dict(sorted(extents))  # the furthest, of those with one start
    reach = 0
    for start, end in pairwise(sorted({point for extent in extents for point in extent})):
        reach = max(reach, ends.get(start, 0))
        if end <= reach:
            yield start, end - start


def _merged(pointers: Pointers, name: str, jumps: Sequence[Jump], values: Sequence[Value]) -> Value:
    draft, first = pointers.draft, values[0]

    def joined(terms: Sequence[Term | None]) -> Term:
        """A path whose term is None does not care."""
        given = list(dict.fromkeys(term for term in terms if term is not None))
        if len(given) == 1:
            return given[0]
        lows, highs = zip(*map(draft.ranges.of, given), strict=True)
        target = draft.variable(name, min(lows), max(highs))
        for jump, term in zip(jumps, terms, strict=True):
            if term is not None:
                jump.before.append(Let(target, as_number(term)))
        return target

    if all(value == first for value in values):
        return first
    if isinstance(first, Aggregate):
        columns = zip(*map(aggregate, values), strict=False)
        return Aggregate(tuple(_merged(pointers, name, jumps, column) for column in columns))
    if any(isinstance(value, Pointer) for value in values):
        aims = [{aim.region: aim for aim in pointers.as_pointer(value).aims} for value in values]
        return Pointer(
            tuple(
                Aim(
                    region,
                    joined([each[region].offset if region in each else None for each in aims]),
                    as_condition(joined([each[region].when if region in each else FALSE for each in aims])),
                )
                for region in dict.fromkeys(region for each in aims for region in each)
            )
        )
    words = list(map(word, values))
    term, origins = joined([each.term for each in words]), {each.origin for each in words}
    bits = words[0].bits
    return Word(as_condition(term) if bits == 1 else term, bits, origins.pop() if len(origins) == 1 else None)


class LoopHead:
    """The state at the start of any iteration: that before the loop, with variables in the carried cells."""

    def __init__(self, pointers: Pointers, before: State, carried: Carried) -> None:
        self._pointers, self._carried = pointers, carried
        self._variables: dict[tuple[Local, int], _Variables] = {}
        self.state = dict(before)
        for (local, offset), samples in carried.items():
            if cell := before.get(local, {}).get(offset):
                variables = _Variables(
                    pointers, local.name, _is_signed(local, offset), [cell.value, *samples]
                )
                self._variables[local, offset] = variables
                self.state[local] = self.state[local] | {offset: Cell(cell.bytes, variables.value)}

    def enter(self, state: State) -> bool:
        """Assigns the variables, all at once, from a state that reaches the head.

        If that changes a cell in a way that the variables cannot hold, it notes the change and gives False.
        """
        pointers, draft = self._pointers, self._pointers.draft
        assignments: list[tuple[Term, Term]] = []
        is_stable = True
        for local, known in self.state.items():
            for offset, cell in known.items() if state.get(local) is not known else ():
                value = cells.read(pointers, state.get(local, {}), offset, cell.bytes)
                if value == cell.value:
                    continue
                variables = self._variables.get((local, offset))
                if variables and (found := variables.assignments(value)) is not None:
                    assignments += found
                else:
                    self._carried.setdefault((local, offset), []).append(value)
                    is_stable = False
        assigned, late = set[str](), []
        for target, term in assignments:  # a value that reads an earlier target is saved first
            if term.variables & assigned:
                draft.emit(Let(saved := draft.variable("next", *draft.ranges.of(term)), term))
                term = saved
            assigned.add(target.label)
            late.append(Let(target, term))
        draft.statements += late
        return is_stable


class _Variables:
    """Variables that can hold any value that is shaped as one of the samples is."""

    def __init__(self, pointers: Pointers, name: str, is_signed: bool, samples: Sequence[Value]) -> None:
        draft, first = pointers.draft, samples[0]
        self._pointers, self._members, self._tags = pointers, [], {}
        self.value: Value
        if isinstance(first, Aggregate):
            columns = zip(*map(aggregate, samples), strict=False)
            self._members = [_Variables(pointers, name, is_signed, column) for column in columns]
            self.value = Aggregate(tuple(member.value for member in self._members))
        elif any(isinstance(each, Pointer) for each in samples):
            regions = dict.fromkeys(aim.region for each in samples for aim in pointers.as_pointer(each).aims)
            self._tags = {region: draft.variable(name, 0, 1) for region in regions if len(regions) > 1}
            whens = {region: as_condition(self._tags.get(region, TRUE)) for region in regions}
            self.value = Pointer(
                tuple(Aim(each, draft.variable(name, -math.inf, math.inf), whens[each]) for each in regions)
            )
        else:
            origins = {word(each).origin for each in samples}
            bits = word(first).bits
            self._type = type = draft.integer_type(bits, is_signed and bits > 1)
            self._target = draft.loop_variable(name, type.low, type.high)
            term = as_condition(self._target) if type.bits == 1 else self._target
            self.value = Word(term, bits, origins.pop() if len(origins) == 1 else None)

    def assignments(self, value: Value) -> list[tuple[Term, Term]] | None:
        if isinstance(self.value, Aggregate):
            parts = [
                each.assignments(member)
                for each, member in zip(self._members, aggregate(value), strict=False)
            ]
            return None if None in parts else [pair for part in parts for pair in part or ()]
        if isinstance(self.value, Word):
            if not isinstance(value, Word) or self.value.origin not in (None, value.origin):
                return None
            return [(self._target, self._pointers.draft.number(value, self._type))]
        aims = {aim.region: aim for aim in self._pointers.as_pointer(value).aims}
        if not aims.keys() <= {aim.region for aim in self.value.aims}:
            return None
        offsets = [(own.offset, aims[own.region].offset) for own in self.value.aims if own.region in aims]
        tags = [
            (tag, as_number(aims[region].when if region in aims else FALSE))
            for region, tag in self._tags.items()
        ]
        return offsets + tags


def _is_signed(local: Local, offset: int) -> bool:
    """Either answer is right, but the source's own leaves fewer wraps to reason about."""
    if local.variable is None:
        return True
    type = local.variable.type.inner if local.variable.type.kind == "array" else local.variable.type
    scalars = type.scalars() if type.kind == "struct" else [("", 0, type)]
    return next((scalar.is_signed for _, at, scalar in scalars if at >= offset % max(1, type.bytes)), True)
