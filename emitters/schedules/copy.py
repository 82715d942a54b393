"""A user's own map as a kernel: `out[d] = in[map(d)]`, or 0 where a guard fails."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir, plan
from inbounds.analysis.kernel.device import Device
from inbounds.emitters import memory
from inbounds.emitters.builder import Condition, KernelBuilder, Point, below, between
from inbounds.emitters.schedules.job import THREADS
from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.errors import LimitError, MapError
from inbounds.indexing.expr import (
    ONE,
    ZERO,
    Division,
    Expr,
    atoms_of,
    ceildiv,
    delinearize,
    maximum,
    minimum,
    variable,
)
from inbounds.indexing.map import IndexingMap

_MOST_BLOCKS = 1 << 30
_LARGEST = 1 << 61  # of any number of bytes or index, so that a sum of a few still fits


def output_shape(m: IndexingMap) -> tuple[Expr, ...]:
    if m.range_variables or m.runtime_variables:
        raise MapError(
            "a copy reads one element for each that it writes, so its map has only dimensions", m.head
        )
    ends = [m.domain.ranges[name] for name in m.dimensions]
    if any(not end.variables.isdisjoint(m.dimensions) for pair in ends for end in pair):
        raise MapError(
            "the ranges of a copy's dimensions give its shape; put what depends on one in a guard", m.head
        )
    return tuple(high - low + 1 for low, high in ends)


def plan_copy(m: IndexingMap, shape: Sequence[Expr], element: ElementType, device: Device) -> plan.Plan:
    sizes = _sizes(m, shape, element)
    box = Domain({size.variable.name: (size.low, size.high) for size in sizes})
    given, made = (tuple(box.simplify(maximum(at, 0)) for at in each) for each in (shape, output_shape(m)))
    source, target = (
        ir.Buffer("in_buffer", element, given),
        ir.Buffer("out_buffer", element, (math.prod(made, start=ONE),)),
    )
    kernel = _kernel(m, source, target, made, box, sizes)
    places = {source: plan.Place(0, ZERO), target: plan.Place(1, ZERO)}
    return plan.Plan(
        name="copy",
        device=device,
        parameters=(plan.Array("in", 0, element, source.shape),),
        result=plan.Array("out", 1, element, made),
        allocations=(
            plan.Allocation("parameter", source.size * element.bytes),
            plan.Allocation("result", target.size * element.bytes),
        ),
        kernels=(kernel,),
        steps=(plan.Launch(0, tuple(places[each] for each in kernel.parameters)),),
        sizes=sizes,
        fusions=(plan.Fusion(("out",), ("out",), "it is the result", kernel.schedule, kernel.reason, (0,)),),
    )


def _sizes(m: IndexingMap, shape: Sequence[Expr], element: ElementType) -> tuple[ir.Size, ...]:
    """A size without a range gets the widest under which all arithmetic fits 64 bits."""
    names = sorted(frozenset(m.sizes).union(*[extent.variables for extent in shape]))
    if taken := {ir.BLOCK.name, ir.THREAD.name}.intersection(names):
        raise MapError(f"a kernel has its own {min(taken)}, so give that size another name", m.head)
    totals = [math.prod(each, start=ONE) * element.bytes for each in (shape, output_shape(m))]
    exprs = [*m.results, *(expr for guard in m.domain.guards for expr in guard.exprs)]
    atoms = atoms_of(exprs)
    exprs += [*totals, *(part for atom in atoms for part in atom.operands)]
    # A numerator that may be negative is lifted by whole divisors before it is divided.
    signed = [
        atom for atom in atoms if isinstance(atom, Division) and not m.domain.is_nonnegative(atom.numerator)
    ]
    for bits in range(40, 0, -1):
        free = {name: (1, (1 << bits) - 1) for name in names if name not in m.domain.ranges}
        box = Domain({**free, **m.domain.ranges})
        guarded = Domain(box.ranges, m.domain.guards)
        largest = {expr: max(map(abs, guarded.bounds(expr))) for expr in exprs}
        lifts = [largest[atom.numerator] * largest[atom.divisor] for atom in signed]
        if guarded.known_empty or max([*largest.values(), *lifts]) <= _LARGEST:
            ends = {name: box.bounds(variable(name)) for name in names}
            return tuple(
                ir.Size(ir.IndexVariable(n, ElementType.S64), int(a), int(b)) for n, (a, b) in ends.items()
            )
    raise LimitError("the map's arithmetic does not fit 64 bits; give its sizes smaller ranges", m.head)


def _kernel(
    m: IndexingMap, source: ir.Buffer, target: ir.Buffer, shape: Point, box: Domain, sizes: Sequence[ir.Size]
) -> ir.Kernel:
    count, per_round = target.size, _MOST_BLOCKS * THREADS
    b = KernelBuilder(
        box.simplify(maximum(minimum(ceildiv(count, THREADS), _MOST_BLOCKS), 1)), THREADS, sizes
    )
    b.comment(f"out[d] = in[map(d)], for the map {m}")
    rounds = ONE if box.is_nonnegative(per_round - count) else ceildiv(count, per_round)
    with b.loop(rounds, "round") as number:
        item = b.step(number * per_round + b.block * THREADS + b.thread, "i")
        with b.when(below(item, count)):
            point = delinearize(item, [box.simplify(maximum(extent, 1)) for extent in shape])
            b.add(
                ir.Store(
                    b.access(target, [item]),
                    _inside(b, point, shape, source, partial(_element, b, m, source)),
                )
            )
    return b.finish("copy", fills=(target,), schedule="copy", reason="each thread copies one element")


def _element(b: KernelBuilder, m: IndexingMap, source: ir.Buffer, point: Point) -> ir.Operand:
    values = {name: at + m.domain.ranges[name].low for name, at in zip(m.dimensions, point, strict=True)}
    of_sizes = [Guard(variable(name), *ends) for name, ends in m.domain.ranges.items() if name not in values]
    lines = [line.substitute(values) for line in (*of_sizes, *m.domain.guards)]

    def read(guards: Sequence[Guard]) -> ir.Operand:
        """One guard at a time, since a later one may divide by what an earlier one keeps from zero."""
        if guards:
            tests = map(Condition, guards[0].slacks)
            return b.choose(tests, lambda: [read(guards[1:])], lambda: [ir.Constant(source.type, 0)])[0]
        place = [at.substitute(values) for at in m.results]
        return _inside(b, place, source.shape, source, lambda at: memory.read(b, source, [at]))

    return read(lines)


def _inside(
    b: KernelBuilder,
    point: Sequence[Expr],
    shape: Point,
    source: ir.Buffer,
    use: Callable[[Point], ir.Operand],
) -> ir.Operand:
    """Names a point that lies in `shape`. Where sizes hide that from the cheap tiers, a guard says so."""
    named = tuple(b.step(at, f"d{axis}") for axis, at in enumerate(point))
    tests = [test for at, extent in zip(named, shape, strict=True) for test in between(0, at, extent - 1)]
    return b.choose(tests, lambda: [use(named)], lambda: [ir.Constant(source.type, 0)])[0]
