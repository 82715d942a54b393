"""Branches, loops and calls. Where paths meet, the values that they bring are held in variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from inbounds.analysis.proofs.frontends.ttir.arithmetic import fitting
from inbounds.analysis.proofs.frontends.ttir.builder import (
    Builder,
    NotModelled,
    Rules,
    either,
    integer,
    signed,
)
from inbounds.analysis.proofs.frontends.ttir.values import Integer, Pointer, Value, WholeFloat, Window
from inbounds.analysis.proofs.model.machine import IntType
from inbounds.analysis.proofs.model.statements import Break, For, If, Let, Loop, Statement, Use
from inbounds.analysis.proofs.model.terms import Term, any_of, as_condition, negation, variable
from inbounds.analysis.ttir import ir
from inbounds.analysis.ttir.ir import Operation


def _admitting(held: Value, new: Value) -> Value:
    """`held`, knowing that it may also be `new`."""
    if isinstance(held, Integer) and isinstance(new, Integer):
        held = replace(held, is_wide=any_of(held.is_wide, new.is_wide), is_constexpr=False)
    elif isinstance(held, WholeFloat):
        held = Value()
    elif isinstance(held, Pointer) and isinstance(new, Pointer):
        held = either(held, new)
    elif isinstance(held, Window) and isinstance(new, Window):
        held = replace(held, base=either(held.base, new.base))
    return replace(
        held,
        is_free=held.is_free or new.is_free,
        reads=held.reads | new.reads,
        follows=held.follows | new.follows,
    )


class Join:
    """The variables that stand for some values of TTIR, whichever path assigns them."""

    def __init__(self, builder: Builder, declared: Sequence[ir.Value]) -> None:
        self._builder, self._declared = builder, declared
        self._targets: list[list[Term]] = []
        self.values: list[Value] = []

    def assign(self, values: Sequence[Value]) -> None:
        builder, pairs = self._builder, []
        if not self.values:
            for value, (name, type) in zip(values, self._declared, strict=True):
                self._declare(value, name, type)
        for place, (value, (_, type)) in enumerate(zip(values, self._declared, strict=True)):
            held = self.values[place] = _admitting(self.values[place], value)
            if isinstance(held, Integer):
                value = Integer(integer(value).read_as(IntType(type.bits, held.is_signed and type.bits > 1)))
            pairs += [
                pair for pair in zip(self._targets[place], value.terms, strict=True) if pair[0] is not pair[1]
            ]
        # All are assigned at once, so a value that another's assignment would change is put aside first.
        names = {target.label for target, _ in pairs}
        for place, (target, term) in enumerate(pairs):
            if term.variables & names - {target.label}:
                aside = variable(builder.name(target.label), *target.operands)
                builder.emit(Let(aside, term, span=builder.span))
                pairs[place] = target, aside
        for target, term in pairs:
            builder.emit(Let(target, term, span=builder.span))

    def _declare(self, value: Value, name: str, type: ir.Type) -> None:
        held = value.mapped(lambda _: self._builder.variable(name, type.shape))
        self._targets.append(held.terms)
        self.values.append(held.mapped(as_condition) if type.is_integer and type.bits == 1 else held)


def _if(builder: Builder, operation: Operation, operands: list[Value]) -> list[Value]:
    results, arms = Join(builder, operation.results), []
    for region in operation.regions:
        with builder.nested() as arm:
            if region:
                results.assign(builder.run(builder, region, []))
        arms.append(tuple(arm))
    builder.emit(If(integer(operands[0]).term, *arms, span=builder.span))
    return results.values


def _buffers(values: Sequence[Value]) -> list[object]:
    pointers = [each.base if isinstance(each, Window) else each for each in values]
    return [each.buffers for each in pointers if isinstance(each, Pointer)]


def _loop_body(
    builder: Builder, carried: Join, iteration: Callable[[], list[Value]]
) -> tuple[Statement, ...]:
    """Translated again if a carried pointer turns out to move to another buffer."""
    while True:
        before = list(carried.values)
        with builder.nested() as body:
            carried.assign(iteration())
        # Triton rejects a loop that changes a value's type, so only the first value's width counts.
        for place, first in enumerate(before):
            if isinstance(first, Integer):
                carried.values[place] = replace(integer(carried.values[place]), is_wide=first.is_wide)
        if _buffers(before) == _buffers(carried.values):
            return tuple(body)
        # Loads of the discarded translation are in no body.
        carried.values[:] = [
            replace(new, reads=old.reads, follows=old.follows)
            for new, old in zip(carried.values, before, strict=True)
        ]


def _for(builder: Builder, operation: Operation, operands: list[Value]) -> list[Value]:
    if "unsignedCmp" in operation.attributes:
        raise NotModelled("a loop with unsigned ends")
    start, stop, step = (signed(operation, operands, place) for place in range(3))
    name, type = operation.regions[0][0].arguments[0]
    counter = Integer(
        builder.variable(name), is_wide=any_of(*[integer(each).is_wide for each in operands[:3]])
    )
    carried = Join(builder, operation.results)
    carried.assign(operands[3:])
    increment = Use(
        (fitting(builder, counter.term + step, IntType(type.bits), counter.is_wide),), span=builder.span
    )
    body = _loop_body(
        builder, carried, lambda: builder.run(builder, operation.regions[0], [counter, *carried.values])
    )
    builder.emit(For(counter.term, start, stop, (*body, increment), step, span=builder.span))
    return carried.values


def _while(builder: Builder, operation: Operation, operands: list[Value]) -> list[Value]:
    test, body = operation.regions
    carried, label, span = Join(builder, test[0].arguments), builder.name("while"), builder.span
    carried.assign(operands)
    results: list[Value] = []

    def iteration() -> list[Value]:
        condition, *passed = builder.run(builder, test, carried.values)
        tested = Join(builder, operation.results)
        tested.assign(passed)
        results[:] = tested.values
        builder.emit(If(negation(integer(condition).term), (Break(label),), span=span))
        return builder.run(builder, body, passed)

    builder.emit(Loop(label, _loop_body(builder, carried, iteration), span=span))
    return results


def _call(builder: Builder, operation: Operation, operands: list[Value]) -> list[Value]:
    outer = builder.values, builder.caller
    builder.values, builder.caller = {}, builder.origin
    try:
        results = builder.run(
            builder, builder.module.functions[operation.symbol("callee")].regions[0], operands
        )
    finally:
        builder.values, builder.caller = outer
    return [replace(each, is_constexpr=False) if isinstance(each, Integer) else each for each in results]


RULES: Rules = {"scf.if": _if, "scf.for": _for, "scf.while": _while, "tt.call": _call}
