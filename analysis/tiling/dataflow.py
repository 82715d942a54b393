"""Who uses whom, among the instructions around a dot."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator

from inbounds.analysis.hlo.module import Instruction


class Dataflow:
    """An index of instructions, which are given operands first. One serves all the dots among them."""

    def __init__(self, instructions: Iterable[Instruction]) -> None:
        self._order = tuple(instructions)
        self._users: dict[Instruction, list[int]] = {}
        for position, user in enumerate(self._order):
            for operand in dict.fromkeys(user.operands):
                self._users.setdefault(operand, []).append(position)

    def users(self, op: Instruction) -> Iterator[Instruction]:
        return (self._order[position] for position in self._users.get(op, ()))

    def dependents(self, op: Instruction) -> Iterator[Instruction]:
        """All that depends on `op`, operands first. Only as much is searched as is taken."""
        pending, previous = list(self._users.get(op, ())), -1
        while pending:
            position = heapq.heappop(pending)
            if position != previous:
                yield self._order[position]
                for later in self._users.get(self._order[position], ()):
                    heapq.heappush(pending, later)
            previous = position
