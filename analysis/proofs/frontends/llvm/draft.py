"""The model as it is being written: its statements so far, and new variables for them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from inbounds.analysis.llvm import types
from inbounds.analysis.proofs.frontends.contract.meaning import Host
from inbounds.analysis.proofs.frontends.llvm.known_bits import KnownBits
from inbounds.analysis.proofs.frontends.llvm.values import (
    Aggregate,
    NotModelled,
    Pointer,
    Unknown,
    Value,
    Word,
)
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.statements import Group, Havoc, If, Statement
from inbounds.analysis.proofs.model.terms import (
    FALSE,
    TRUE,
    Term,
    as_condition,
    as_number,
    constant,
    variable,
)
from inbounds.indexing.errors import Span

MOST_MEMBERS = 4096  # of an aggregate in a register


class Draft:
    def __init__(self, host: Host, locate: Callable[[], Span | None], is_wide: bool) -> None:
        self._is_wide = is_wide
        self.known_bits = KnownBits()
        self.host, self.ranges = host, host.ranges
        self.locate = locate  # gives the place of the instruction that is being translated
        self.statements: list[Statement] = []
        self.rounded: dict[Term, Term] = {}  # for the bits of a float, the integer that it is nearest to
        self.loop_variables: dict[Term, None] = {}  # in the order of their making
        self._loop_ranges: dict[Term, tuple[float, float]] = {}
        self._names = Counter[str]()

    def emit(self, statement: Statement) -> None:
        self.statements.append(statement)

    @contextmanager
    def into(self, statements: list[Statement]) -> Iterator[list[Statement]]:
        outer, self.statements = self.statements, statements
        try:
            yield statements
        finally:
            self.statements = outer

    @contextmanager
    def only_if(self, condition: Term) -> Iterator[None]:
        with self.into([]) as body:
            yield
        if condition is TRUE:
            self.statements += body
        elif body and condition is not FALSE:
            self.emit(If(condition, tuple(body), span=self.locate()))

    def name(self, wanted: str) -> str:
        """No name of a parameter ends as these do."""
        stem = re.sub(r"\W", "_", wanted, flags=re.ASCII)
        self._names[stem] += 1
        return f"{stem}.{self._names[stem]}"

    def variable(self, name: str, low: float, high: float) -> Term:
        """A new variable. The caller assigns it only values in this range."""
        term = variable(self.name(name))
        self.ranges.declare(term, low, high)
        return term

    def loop_variable(self, name: str, low: float, high: float) -> Term:
        """As `variable`, but under the source's name where that is free, since witnesses show it.

        A name comes free again when its loop is written anew. What `ranges` knows of it must stay true.
        """
        stem = re.sub(r"\W", "_", name)
        for number in count(1):
            term = variable(stem if number == 1 else f"{stem}_{number}")
            is_free = term not in self.loop_variables and not self.host.is_taken(term.label)
            if is_free and self._loop_ranges.setdefault(term, (low, high)) == (low, high):
                break
        self.loop_variables[term] = None
        self.ranges.declare(term, low, high)
        return term

    def havoc(
        self,
        bits: int,
        what: str,
        inputs: Sequence[Term] | None = None,
        group: Group = Group.THREAD,
        limits: tuple[int, int] | None = None,
    ) -> Word:
        """A value that is not modelled. With `inputs`, it is a function of those."""
        type = IntType(bits, is_signed=bits > 1)
        low, high = limits or (type.low, type.high)
        target = self.variable("unmodelled", low, high)
        given = None if inputs is None else tuple(map(as_number, inputs))
        self.emit(Havoc(target, constant(low), constant(high), given, group, what=what, span=self.locate()))
        return Word(as_condition(target) if bits == 1 else target, bits)

    def anything(self, type: types.Type, what: str, inputs: Sequence[Term] | None = None) -> Value:
        if not isinstance(type, types.Scalar):
            return Aggregate(tuple(self.anything(member, what, inputs) for member in member_types(type)))
        if type.kind == "pointer":
            return Pointer.to(Unknown(what))
        return Aggregate(()) if type.kind == "void" else self.havoc(type.bits, what, inputs)

    def is_static(self, term: Term) -> bool:
        """Whether it depends only on the parameters and on where the thread is."""
        return all(map(self.host.is_taken, term.variables))

    def integer_type(self, bits: int, is_signed: bool) -> IntType:
        """The type in which an integer of the source computes."""
        return IntType(64 if self._is_wide and bits == 32 else bits, is_signed)

    def integer(self, value: Word, is_signed: bool) -> Term:
        if value.term.value is not None:
            return self.number(value, IntType(value.bits, is_signed))
        return self.number(value, self.integer_type(value.bits, is_signed))

    def signed(self, value: Word) -> Term:
        return self.number(value, IntType(value.bits))

    def unsigned(self, value: Word) -> Term:
        return self.number(value, IntType(value.bits, is_signed=False))

    def number(self, value: Word, type: IntType) -> Term:
        return self.ranges.wrap(as_number(value.term), type)


def member_types(type: types.Array | types.Struct) -> list[types.Type]:
    if type.bytes > 8 * MOST_MEMBERS or (isinstance(type, types.Array) and type.count > MOST_MEMBERS):
        raise NotModelled("an aggregate that is too large for a register")
    return [member for _, member in types.members(type)]
