"""Which variables can still reach an address, a predicate or a branch. The others need no terms."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from inbounds.analysis.proofs.model import statements as s
from inbounds.analysis.proofs.model.buffers import Space
from inbounds.analysis.proofs.model.terms import Term

Names = frozenset[str]


def _names(terms: Iterable[Term]) -> Names:
    return frozenset().union(*[term.variables for term in terms])


class Liveness:
    def __init__(self, body: s.Body) -> None:
        self.reloaded: set[object] = set()  # the memories in which stored values matter
        self.needed: set[s.Statement] = set()  # those whose results matter, and branches that do
        self.at_head: dict[s.Statement, Names] = {}  # of each loop
        self.after: dict[s.Statement, Names] = {}  # each branch, block and loop
        known = -1
        while known < len(self.reloaded):
            known = len(self.reloaded)
            self._before(body, frozenset(), {})

    def _before(self, body: s.Body, live: Names, labels: Mapping[str, Names]) -> Names:
        for statement in reversed(body):
            if s.bodies(statement):
                self.after[statement] = live | self.after.get(statement, live)
            live = self._step(statement, live, labels)
        return live

    def _step(self, statement: s.Statement, live: Names, labels: Mapping[str, Names]) -> Names:
        assigned = {target.label for target in s.targets(statement)}
        if not assigned.isdisjoint(live):
            self.needed.add(statement)
            live -= assigned
        elif isinstance(statement, s.Let | s.Havoc | s.Shuffle):
            return live
        match statement:
            case s.Access(buffer):
                if statement in self.needed and buffer.space is not Space.GLOBAL:
                    self.reloaded.add(buffer.memory)
                if statement.effect.overwrites and buffer.memory in self.reloaded:
                    live |= _names(part.value for part in statement.parts)
            case s.If():
                then, otherwise = (self._before(arm, live, labels) for arm in s.bodies(statement))
                live = then | otherwise
            case s.Block():
                live = self._before(statement.body, live, {**labels, statement.label: live})
            case s.Loop():
                live = self._loop(statement, frozenset(), {**labels, statement.label: live})
            case s.For():
                live = self._loop(statement, live, labels) - assigned
            case s.Break():
                live = labels.get(statement.label, live)
            case s.Return():
                live = frozenset()
        return live | _names(s.operands(statement))

    def _loop(self, loop: s.For | s.Loop, head: Names, labels: Mapping[str, Names]) -> Names:
        head |= self.at_head.get(loop, head)
        while not (live := self._before(loop.body, head, labels)) <= head:
            head |= live
        self.at_head[loop] = head
        return head
