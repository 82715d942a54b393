"""Building blocks in which threads work together: reductions, scans and searches. Each has a fixed order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.emitters import memory
from inbounds.emitters.builder import Condition, KernelBuilder, Operands, Point, at_most, split
from inbounds.indexing.expr import Expr, as_expr, maximum

Combine = Callable[[Operands, Operands], Operands]


def reduce_lanes(b: KernelBuilder, values: Operands, lanes: int, combine: Combine) -> Operands:
    """Combines a power of two of lanes into one, neighbours first."""
    while lanes > 1:
        parts = [split(value, lanes) for value in values]
        lanes //= 2
        values = combine(tuple(b.pack(p[::2]) for p in parts), tuple(b.pack(p[1::2]) for p in parts))
    return values


def reduce_warp(b: KernelBuilder, values: Operands, team: int, combine: Combine) -> Operands:
    """Gives each of a power of two of consecutive threads of a warp the total of all.
    Only the first thread combines them in their order."""
    for doubling in range(team.bit_length() - 1):
        values = combine(values, tuple(b.shuffle("xor", value, 1 << doubling) for value in values))
    return values


def reduce_team(b: KernelBuilder, values: Operands, team: int, combine: Combine) -> Operands:
    """Like `reduce_warp`, for a team that may span several warps. The first of each of their warps
    combines in order. The whole block must call it."""
    values = reduce_warp(b, values, min(team, ir.WARP), combine)
    if team <= ir.WARP:
        return values
    warps = team // ir.WARP
    totals = [b.shared("warp_totals", value.type, b.threads // ir.WARP) for value in values]
    with b.when(at_most(b.thread % ir.WARP, 0)):
        for buffer, value in zip(totals, values, strict=True):
            memory.write(b, buffer, [(b.thread // ir.WARP,)], value)
    b.barrier()
    own = (b.thread // team * warps + b.thread % warps,)
    return reduce_warp(b, tuple(memory.read(b, buffer, [own]) for buffer in totals), warps, combine)


def from_first(b: KernelBuilder, values: Operands, team: int) -> Operands:
    """Gives each of a power of two of consecutive threads what the first of them in its warp has."""
    first = b.thread % ir.WARP // team * team
    return tuple(b.shuffle("index", value, first) for value in values) if team > 1 else values


def bisect(
    b: KernelBuilder, length: Expr, counter: ElementType, precedes: Callable[[Expr], ir.Operand]
) -> ir.Operand:
    """How many of the positions below `length` precede something, if those that do come first. Whatever
    `precedes` gives, it is asked only about such positions. `counter` is unsigned, with a bit to spare."""
    count = b.from_index(length, counter)

    def halve(_: Expr, state: Operands) -> Operands:
        found, step = state
        more = b.compute("add", found, step)
        position = b.clamped(b.arithmetic("subtract", more, 1), length - 1, "position")
        before = b.compute("and", precedes(position), b.compare("LE", more, count))
        return b.select(before, more, found), b.arithmetic("shift-right-logical", step, 1)

    zeros = b.compute("count-leading-zeros", count)
    top = b.compute("shift-right-logical", ir.Constant(counter, 1 << counter.bits - 1), zeros)
    steps = counter.bits - b.clamped(zeros, counter.bits, "zeros")
    return b.fold(steps, "halving", [ir.Constant(counter, 0), top], halve)[0]


def search_by_warp(
    b: KernelBuilder, length: Expr, counter: ElementType, precedes: Callable[[Expr], ir.Operand]
) -> ir.Operand:
    """Like `bisect`, in fewer steps: each thread of a warp tries one position, for the same search."""
    found: ir.Operand = ir.Constant(counter, 0)
    count, steps = (b.from_index(each, counter) for each in (length, b.thread % ir.WARP + 1))
    bits, per_step = int(b.domain.bounds(length)[1]).bit_length(), ir.WARP.bit_length() - 1
    for shift in [*range(bits - per_step, 0, -per_step), 0]:
        more = b.compute("add", found, b.arithmetic("shift-left", steps, shift))
        position = b.clamped(b.arithmetic("subtract", more, 1), length - 1, "position")
        before = b.vote("ballot", b.compute("and", precedes(position), b.compare("LE", more, count)))
        passed = b.convert(b.compute("popcnt", before), counter)
        found = b.compute("add", found, b.arithmetic("shift-left", passed, shift), name="found")
    return found


@contextmanager
def reduce_down(
    b: KernelBuilder, values: Operands, across: int, combine: Combine, *wanted: Condition
) -> Iterator[Operands]:
    """Sees the block as rows of `across` threads. Enters in the first row, where `wanted` holds, with the
    total of each column, combined in order. The whole block must call it."""
    x, y, down = b.thread % across, b.thread // across, b.threads // across
    shared = [b.shared("thread_totals", value.type, down, across, value.lanes) for value in values]

    def slots(row: Expr, value: ir.Operand) -> list[Point]:
        return [(row, x, as_expr(lane)) for lane in range(value.lanes)]

    def add_row(row: Expr, totals: Operands) -> Operands:
        return combine(
            totals, tuple(memory.read(b, s, slots(row + 1, v)) for s, v in zip(shared, values, strict=True))
        )

    for buffer, value in zip(shared, values, strict=True):
        memory.write(b, buffer, slots(y, value), value)
    b.barrier()
    with b.when(at_most(y, 0), *wanted):
        yield b.fold(down - 1, "y", values, add_row, max(value.lanes for value in values), unroll=8)


def peers(b: KernelBuilder, key: ir.Operand, bits: int) -> tuple[ir.Operand, ir.Operand]:
    """How many threads of the warp have this thread's key of `bits` bits, and how many of them are earlier.

    A ballot per bit is faster than the match instruction, whose time grows with the number of distinct keys.
    """
    others: ir.Operand = ir.Constant(ElementType.U32, 0)
    for bit in range(bits):
        # As a sign, the bit gives both a predicate and a mask, in fewer instructions than a select takes.
        signed = b.arithmetic("shift-left", b.convert(key, ElementType.S32), ir.WARP - 1 - bit)
        own = b.convert(b.arithmetic("shift-right-arithmetic", signed, ir.WARP - 1), ElementType.U32)
        differ = b.compute("xor", b.vote("ballot", b.compare("LT", signed, 0)), own)
        others = b.compute("or", others, differ, name="others")
    same = b.compute("not", others, name="same")
    earlier = b.compute("and", same, _earlier(b))
    return b.compute("popcnt", same, name="equal"), b.compute("popcnt", earlier, name="rank")


def reduce_runs(
    b: KernelBuilder, key: ir.Operand, values: Operands, combine: Combine
) -> tuple[ir.Operand, Operands]:
    """Among consecutive threads of a warp with one key: whether this is the first, and if so their total."""
    lane = b.from_index(b.thread % ir.WARP, ElementType.U32)
    starts = b.compute(
        "or", b.compare("NE", key, b.shuffle("up", key, 1)), b.compare("EQ", lane, 0), name="starts"
    )
    # A bit for each later thread that starts a run, and one just past the end of the warp.
    ahead = b.arithmetic(
        "or", b.arithmetic("shift-right-logical", b.vote("ballot", starts), 1), 1 << ir.WARP - 1
    )
    ahead = b.compute("shift-right-logical", ahead, lane, name="ahead")
    for doubling in range(ir.WARP.bit_length() - 1):
        same_run = b.compare("EQ", b.arithmetic("and", ahead, (1 << (1 << doubling)) - 1), 0)
        joined = combine(values, tuple(b.shuffle("down", value, 1 << doubling) for value in values))
        values = b.select_each(same_run, joined, values)
    return starts, values


def scan_runs(
    b: KernelBuilder, key: ir.Operand, values: Operands, across: int, length: int, combine: Combine
) -> tuple[Operands, Operands]:
    """Sees the block as rows of `across` threads, and scans down each `length` rows, a power of two.

    Gives the total of the run of equal keys that ends in the row above, unless this is the first row, and
    that of the run that ends in this one. The whole block must call it.
    """
    lanes, keys = max(value.lanes for value in values), b.shared("keys", key.type, b.threads)
    shared = [b.shared("totals", value.type, b.threads, lanes) for value in values]
    place = b.from_index(b.thread // across % length, ElementType.U32)

    def slot(thread: Expr) -> list[Point]:
        return [(thread, as_expr(lane)) for lane in range(lanes)]

    def double(_: Expr, state: Operands) -> Operands:
        distance, totals = state[0], state[1:]
        above = maximum(b.thread - across * b.clamped(distance, length, "distance"), 0)
        is_same = b.compare("EQ", memory.read(b, keys, [(above,)]), key)
        in_run = b.compute("and", b.compare("GE", place, distance), is_same)
        totals = b.select_each(in_run, combine(memory.read_each(b, shared, slot(above)), totals), totals)
        b.barrier()
        memory.write_each(b, shared, slot(b.thread), totals)
        b.barrier()
        return b.arithmetic("shift-left", distance, 1), *totals

    memory.write(b, keys, [(b.thread,)], key)
    memory.write_each(b, shared, slot(b.thread), values)
    b.barrier()
    start, widths = (ir.Constant(ElementType.U32, 1), *values), [1] + [lanes] * len(values)
    totals = b.fold(length.bit_length() - 1, "doubling", start, double, widths)[1:]
    return memory.read_each(b, shared, slot(maximum(b.thread - across, 0))), totals


def _earlier(b: KernelBuilder) -> ir.Operand:
    """A mask of the warp's threads before this one."""
    lane = b.from_index(b.thread % ir.WARP, ElementType.U32)
    return b.arithmetic(
        "subtract", b.compute("shift-left", ir.Constant(ElementType.U32, 1), lane), 1, "earlier"
    )


def scan_block(b: KernelBuilder, count: ir.Operand) -> tuple[ir.Operand, ir.Operand]:
    """The sum of a count over the earlier threads, and over all. The whole block must call it."""
    warps = b.threads // ir.WARP
    inclusive = _running_sum(b, count, ir.WARP)
    totals = b.shared("warp_counts", count.type, warps, count.lanes)

    def of_warp(warp: Expr) -> list[Point]:
        return [(warp, as_expr(lane)) for lane in range(count.lanes)]

    with b.when(at_most(ir.WARP - 1, b.thread % ir.WARP)):
        memory.write(b, totals, of_warp(b.thread // ir.WARP), inclusive)
    b.barrier()
    own = memory.read(b, totals, of_warp(b.thread % warps))
    through = _running_sum(b, own, warps)
    earlier_warps = b.shuffle("index", b.compute("subtract", through, own), b.thread // ir.WARP)
    before = b.compute("add", earlier_warps, b.compute("subtract", inclusive, count), name="before")
    return before, b.shuffle("index", through, warps - 1)


def scan_warp(b: KernelBuilder, values: Operands, team: int, combine: Combine) -> Operands:
    """Gives each of a power of two of consecutive threads of a warp the total up to its own, in order."""
    member = b.from_index(b.thread % team, ElementType.U32)
    for doubling in range(team.bit_length() - 1):
        has_earlier = b.compare("GE", member, 1 << doubling)
        joined = combine(tuple(b.shuffle("up", value, 1 << doubling) for value in values), values)
        values = b.select_each(has_earlier, joined, values)
    return values


def _running_sum(b: KernelBuilder, count: ir.Operand, team: int) -> ir.Operand:
    return scan_warp(
        b, (count,), team, lambda left, right: (b.compute("add", *left, *right, name="running"),)
    )[0]
