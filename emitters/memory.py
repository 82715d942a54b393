"""Reads and writes one element per lane, in the widest accesses that are provably aligned."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from inbounds.analysis.hlo.sizes import Dimension, known_factor
from inbounds.analysis.kernel import ir
from inbounds.emitters.builder import KernelBuilder, Operands, Point, split
from inbounds.indexing.expr import Expr, delinearize


def widest_lanes(*buffers: ir.Buffer) -> int:
    """How many elements of the widest type fit one access."""
    return ir.WIDEST_ACCESS // max((buffer.type.bytes for buffer in buffers), default=4)


def dividing_lanes(extent: Dimension, most: int) -> int:
    """The largest power of two, up to the power of two `most`, that always divides `extent`."""
    return math.gcd(known_factor(extent), most)


def read_input(b: KernelBuilder, buffer: ir.Buffer, points: Sequence[Point]) -> ir.Operand:
    """Reads a buffer that the kernel never writes. So elements are reused, and a load may take in
    neighbours that no lane asked for."""
    offsets = [b.offset(buffer, point) for point in points]
    missing = {at: point for at, point in zip(offsets, points, strict=True) if not b.recall((buffer, at))}
    for start, lanes in _words(b, buffer, list(missing), exact=False):
        point = missing.get(start) or delinearize(start, buffer.shape)
        loaded = b.load(b.access(buffer, point, lanes, start))
        hold(b, buffer, [start + lane for lane in range(lanes)], loaded)
    return b.pack([b.recall((buffer, at)) for at in offsets])


def hold(b: KernelBuilder, buffer: ir.Buffer, offsets: Sequence[Expr], elements: ir.Operand) -> None:
    """Notes that these elements of an input are in registers, so that `read_input` does not load them."""
    for offset, part in zip(offsets, split(elements, len(offsets)), strict=True):
        b.remember((buffer, offset), part)


def read(b: KernelBuilder, buffer: ir.Buffer, points: Sequence[Point], relaxed: bool = False) -> ir.Operand:
    """Reads exactly these elements, as they are now."""
    parts: dict[int, ir.Operand] = {}
    for access, lanes in accesses(b, buffer, points):
        parts.update(zip(lanes, split(b.load(access, relaxed=relaxed), len(lanes)), strict=True))
    return b.pack([parts[lane] for lane in range(len(points))])


def write(
    b: KernelBuilder, buffer: ir.Buffer, points: Sequence[Point], operand: ir.Operand, relaxed: bool = False
) -> None:
    for access, part in parts_by_access(b, buffer, points, operand):
        b.add(ir.Store(access, part, relaxed))


def read_each(b: KernelBuilder, buffers: Sequence[ir.Buffer], points: Sequence[Point]) -> Operands:
    return tuple(read(b, buffer, points) for buffer in buffers)


def write_each(
    b: KernelBuilder, buffers: Sequence[ir.Buffer], points: Sequence[Point], operands: Operands,
    relaxed: bool = False,
) -> None:  # fmt: skip
    for buffer, operand in zip(buffers, operands, strict=True):
        write(b, buffer, points, operand, relaxed)


def parts_by_access(
    b: KernelBuilder, buffer: ir.Buffer, points: Sequence[Point], operand: ir.Operand
) -> Iterator[tuple[ir.Access, ir.Operand]]:
    """Each access that these points need, with its share of the operand in the buffer's type."""
    parts = split(b.convert(operand, buffer.type), len(points))
    for access, lanes in accesses(b, buffer, points):
        yield access, b.pack([parts[lane] for lane in lanes])


def accesses(
    b: KernelBuilder, buffer: ir.Buffer, points: Sequence[Point]
) -> Iterator[tuple[ir.Access, list[int]]]:
    """Accesses that touch these distinct points and no others, each with the lanes that it serves."""
    lane_at: Mapping[Expr, int] = {b.offset(buffer, point): lane for lane, point in enumerate(points)}
    for start, lanes in _words(b, buffer, list(lane_at), exact=True):
        yield (
            b.access(buffer, points[lane_at[start]], lanes, start),
            [lane_at[start + k] for k in range(lanes)],
        )


def _words(
    b: KernelBuilder, buffer: ir.Buffer, offsets: list[Expr], exact: bool
) -> Iterator[tuple[Expr, int]]:
    """Aligned words that cover the offsets: the start of each, and its number of elements."""
    by_base: defaultdict[Expr, list[int]] = defaultdict(list)
    for offset in offsets:
        by_base[offset - offset.constant].append(offset.constant)
    for base, wanted in by_base.items():
        width = math.gcd(b.domain.known_factor(base), widest_lanes(buffer))
        pending = [(start * width, width) for start in sorted({at // width for at in wanted}, reverse=True)]
        while pending:
            start, lanes = pending.pop()
            inside = [at for at in wanted if start <= at < start + lanes]
            if not inside:
                continue
            middle = start + lanes // 2
            in_both_halves = min(inside) < middle <= max(inside)
            if len(inside) == lanes or (
                in_both_halves and not exact and _fits(b, buffer, base + start, lanes)
            ):
                yield base + start, lanes
            else:
                pending += [(middle, lanes // 2), (start, lanes // 2)]


def _fits(b: KernelBuilder, buffer: ir.Buffer, start: Expr, lanes: int) -> bool:
    return b.domain.is_nonnegative(start) and b.domain.is_nonnegative(buffer.size - start - lanes)
