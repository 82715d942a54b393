"""The state of a translation: the statements so far, and where in the source it is."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from inbounds.analysis.proofs.frontends.ttir.values import (
    ORIGINS,
    Integer,
    Origin,
    Pointer,
    Value,
    Window,
    lanes,
)
from inbounds.analysis.proofs.model.buffers import Buffer
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.statements import Havoc, Statement
from inbounds.analysis.proofs.model.terms import ZERO, Term, as_condition, constant, variable
from inbounds.analysis.ttir.ir import Module, Operation, Region, Type
from inbounds.indexing.errors import Span


class NotModelled(Exception):
    """An operation that may touch memory in a way that we don't model."""


@dataclass
class Builder:
    module: Module
    origins: Sequence[Origin]
    buffers: tuple[Buffer, ...]
    unsigned: frozenset[Buffer]  # those whose elements are
    grid: tuple[Term, Term, Term]
    # Translates a region with these arguments, and returns what its last operation passes on.
    run: Callable[[Builder, Region, Sequence[Value]], list[Value]]

    def __post_init__(self) -> None:
        self.body: list[Statement] = []
        self.values: dict[str, Value] = {}  # of the function that is being translated, by name
        self.origin = self.caller = Origin()  # of this operation, and of the user's call that led to it
        self._numbers = itertools.count()

    def enter(self, operation: Operation) -> None:
        place = operation.location
        own = self.origins[place.line] if place is not None and place.file == ORIGINS else Origin()
        self.origin = own if own.span else own._replace(span=self.caller.span, operand=self.caller.operand)

    @property
    def span(self) -> Span | None:
        return self.origin.span

    def emit(self, statement: Statement) -> None:
        self.body.append(statement)

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        """Collects the statements of an arm or a loop."""
        outer, origin, self.body = self.body, self.origin, []
        try:
            yield self.body
        finally:
            self.body, self.origin = outer, origin

    def name(self, stem: str) -> str:
        """A new one, which no witness shows."""
        return f"%{stem.strip('%').partition('#')[0]}.{next(self._numbers)}"

    def variable(self, stem: str, shape: tuple[int, ...] = ()) -> Term:
        return variable(self.name(stem), *[lane.variable for lane in lanes(shape)])

    def havoc(self, what: str, shape: tuple[int, ...], low: int, high: int, is_exact: bool = False) -> Term:
        target = self.variable("data", shape)
        self.emit(Havoc(target, constant(low), constant(high), is_exact=is_exact, what=what, span=self.span))
        return target

    def anything(self, what: str, type: Type, is_free: bool = False) -> Value:
        """Any value of the type."""
        if type.pointee is not None:
            is_window = bool(type.pointee.shape)
            axes = (ZERO,) * len(type.pointee.shape)
            return Window(Pointer(None), axes, axes, axes) if is_window else Pointer(None)
        if not type.is_integer:
            return Value(is_free=is_free)
        kind = IntType(type.bits, type.bits > 1)
        term = self.havoc(what, type.shape, kind.low, kind.high, is_free)
        return Integer(as_condition(term) if type.bits == 1 else term)


Rule = Callable[[Builder, Operation, list[Value]], Value | Sequence[Value]]
Rules = Mapping[str, Rule]


def integer(value: Value) -> Integer:
    if not isinstance(value, Integer):
        raise NotModelled
    return value


def signed(operation: Operation, operands: Sequence[Value], place: int) -> Term:
    return integer(operands[place]).read_as(IntType(operation.operands[place].type.bits))


def either(first: Pointer, second: Pointer) -> Pointer:
    """The first, but free to point into the buffers of both."""
    if first.buffers is None or second.buffers is None:
        return replace(first, buffers=None)
    return replace(first, buffers=tuple(dict.fromkeys(first.buffers + second.buffers)))
