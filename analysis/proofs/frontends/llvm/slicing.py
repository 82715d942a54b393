"""Removes the statements that only compute data, which are most of a kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from inbounds.analysis.proofs.frontends.llvm.merging import Jump
from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.statements import (
    Access,
    Block,
    Body,
    Break,
    For,
    Havoc,
    If,
    Let,
    Loop,
    Shuffle,
    Statement,
    bodies,
    operands,
)
from inbounds.analysis.proofs.model.terms import Op, Term, walk

# Any other statement is kept, whether or not something needs it.
_WITHOUT_EFFECT = Block | For | Havoc | If | Jump | Let | Loop | Shuffle


class Slice:
    """The statements with effects, the branches on arithmetic that may overflow, and what those need."""

    def __init__(self, body: Sequence[Statement]) -> None:
        self.variables: set[str] = set()
        self._body = body
        self._kept: set[Statement] = set()
        self._read: set[Buffer] = set()  # those whose contents are needed
        self._parent: dict[Statement, Statement | None] = {}
        self._sources: dict[str, list[Statement]] = defaultdict(list)
        self._jumps: dict[str, list[Statement]] = defaultdict(list)
        self._stored: dict[Buffer, list[Term]] = defaultdict(list)
        self._index(body, None)
        effects = [each for each in self._parent if not isinstance(each, _WITHOUT_EFFECT)]
        self._keep([*effects, *self._checked_branches()])

    @property
    def accesses(self) -> list[Access]:
        return [each for each in self._parent if isinstance(each, Access)]

    def body(self, renewed: Mapping[Buffer, Buffer]) -> Body:
        """`renewed` has buffers to put in the place of others."""

        def rebuilt(body: Sequence[Statement]) -> Iterator[Statement]:
            for each in _expanded(body):
                if each not in self._kept:
                    continue
                if isinstance(each, Jump):
                    yield Break(each.label)
                elif isinstance(each, If):
                    yield replace(
                        each, then=tuple(rebuilt(each.then)), otherwise=tuple(rebuilt(each.otherwise))
                    )
                elif isinstance(each, Block | Loop | For):
                    yield replace(each, body=tuple(rebuilt(each.body)))
                elif isinstance(each, Access):
                    if each.effect.writes:
                        parts = each.parts if each.buffer in self._read else ()
                    else:
                        parts = tuple(part for part in each.parts if part.value.label in self.variables)
                    yield replace(each, buffer=renewed.get(each.buffer, each.buffer), parts=parts)
                else:
                    yield each

        return tuple(rebuilt(self._body))

    def _index(self, body: Sequence[Statement], parent: Statement | None) -> None:
        for each in _expanded(body):
            self._parent[each] = parent
            if isinstance(each, Let | Havoc | Shuffle):
                self._sources[each.target.label].append(each)
            elif isinstance(each, Jump):
                self._jumps[each.label].append(each)
            elif isinstance(each, Access) and each.effect.writes:
                self._stored[each.buffer] += [part.value for part in each.parts]
            elif isinstance(each, Access):
                for part in each.parts:
                    self._sources[part.value.label].append(each)
            for inner in bodies(each):
                self._index(inner, each)

    def _checked_branches(self) -> Iterator[If]:
        lets = [each for each in self._parent if isinstance(each, Let)]
        branches = [each for each in self._parent if isinstance(each, If)]
        users: dict[Term, list[Term]] = defaultdict(list)
        waiting = []
        for term in walk(*(each.value for each in lets), *(each.condition for each in branches)):
            for operand in term.operands:
                users[operand].append(term)
            if term.op is Op.CHECKED:
                waiting.append(term)
        for let in lets:
            users[let.value].append(let.target)
        checked = set()
        while waiting:
            if (term := waiting.pop()) not in checked:
                checked.add(term)
                waiting += users[term]
        return (each for each in branches if each.condition in checked)

    def _keep(self, roots: Iterable[Statement]) -> None:
        waiting: list[Statement | Term | None] = list(roots)
        while waiting:
            item = waiting.pop()
            if isinstance(item, Term):
                for name in item.variables - self.variables:
                    self.variables.add(name)
                    for source in self._sources.get(name, ()):
                        waiting.append(source)
                        if isinstance(source, Access) and source.buffer not in self._read:
                            self._read.add(source.buffer)
                            waiting += self._stored[source.buffer]
            elif item is not None and item not in self._kept:
                self._kept.add(item)
                waiting += [self._parent[item], *operands(item)]
                if isinstance(item, Block):
                    waiting += self._jumps[item.label]


def _expanded(body: Sequence[Statement]) -> Iterator[Statement]:
    for each in body:
        if isinstance(each, Jump):
            yield from each.before
        yield each
