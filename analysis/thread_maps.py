"""Which thread touches which element, as indexing maps, and what a warp's request costs."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from inbounds.analysis import access_cost
from inbounds.analysis.kernel import ir
from inbounds.analysis.proofs.kernel.scope import Region
from inbounds.analysis.proofs.kernel.trace import Touch, Trace, trace
from inbounds.indexing.domain import Domain
from inbounds.indexing.errors import ArgumentError
from inbounds.indexing.expr import ZERO, Expr, ExprLike, delinearize, linearize, variable
from inbounds.indexing.map import IndexingMap
from inbounds.indexing.points import probes
from inbounds.indexing.syntax import NAME

_SAMPLED_WARPS = 24
_LANE = "lane"


class WarpCost(NamedTuple):
    """The mean over a sample of one warp's requests, beside the least that the same bytes could cost."""

    sectors: float  # of 32 bytes, if the memory is global
    ideal_sectors: float
    wavefronts: float  # passes, if it is shared. More than the ideal are bank conflicts.
    ideal_wavefronts: float

    def described(self, space: str) -> str:
        if space == "global":
            return f"{self.sectors:.3g} sectors per request (ideal {self.ideal_sectors:.3g})"
        conflicts = "no bank conflict" if self.wavefronts == self.ideal_wavefronts else "bank conflicts"
        return f"{self.wavefronts:.3g} passes per request (ideal {self.ideal_wavefronts:.3g}): {conflicts}"


@dataclass(frozen=True, slots=True)
class AccessMap:
    """One access of a kernel. Loops and a vector's lanes are range variables, and data runtime variables."""

    kind: str  # such as "load" or "atomic update"
    buffer: str
    space: str  # "global", "shared" or "local"
    shape: tuple[Expr, ...]
    bytes: int  # that one thread moves at once
    map: IndexingMap  # from block and thread to the buffer's coordinates
    unsimplified: IndexingMap = field(compare=False)  # the offset that is computed, cut into coordinates
    cost: WarpCost | None  # None if sizes or Triton decide it, or for a thread's own memory


def kernel_maps(kernel: ir.Kernel) -> list[AccessMap]:
    """Every distinct access. One that also depends on a test of data is shown as if that held."""
    traced = trace(kernel)
    return list(dict.fromkeys(each for touch in traced.touches for each in _access_maps(touch, traced)))


def warp_cost(
    map: IndexingMap,
    shape: Sequence[ExprLike],
    element_bytes: int,
    *,
    thread: str | None = None,
    lanes: int = 1,
) -> WarpCost | None:
    """The cost of reading `lanes` elements from each result on. None if no sampled point is in the domain.

    A warp is 32 consecutive values of the dimension `thread`. Its threads agree on all other variables.
    """
    thread = thread_of(map, thread)
    if len(shape) != len(map.results):
        raise ArgumentError(f"the shape has rank {len(shape)}, but the map has {len(map.results)} result(s)")
    offset = linearize(map.results, shape)
    if unknown := sorted({*map.sizes, *offset.variables} - set(map.variables)):
        raise ArgumentError(f"a cost needs numbers, and the size {unknown[0]} has no value")
    requests = [each for each in _requests(map.domain, offset * element_bytes, thread) if max(each) >= 0]
    if not requests:
        return None
    measures = (
        access_cost.sectors,
        access_cost.ideal_sectors,
        access_cost.wavefronts,
        access_cost.ideal_wavefronts,
    )
    return WarpCost(
        *(sum(f(each, element_bytes * lanes) for each in requests) / len(requests) for f in measures)
    )


def thread_of(m: IndexingMap, name: str | None) -> str:
    """By default the first dimension whose name starts with t; or else the first of all, as in XLA."""
    if not m.dimensions or name not in (None, *m.dimensions):
        raise ArgumentError(
            f"the thread must be one of the map's dimensions: {', '.join(m.dimensions) or 'it has none'}"
        )
    return name or next((each for each in m.dimensions if each.startswith("t")), m.dimensions[0])


def _requests(domain: Domain, address: Expr, thread: str) -> Iterator[list[int]]:
    """Seeded warps, and those at the corners, where rare branches run. An idle lane has the address -1."""
    import numpy as np

    from inbounds.indexing.arrays import contains, evaluate

    draw, points = random.Random(0), []
    for _ in range(_SAMPLED_WARPS):
        point: dict[str, int] = {}
        for name, ends in domain.ranges.items():
            low, high = (end.evaluate(point) for end in ends)
            least, most = domain.bounds(variable(name))
            point[name] = draw.randint(*sorted((int(max(low, least)), int(min(high, most)))))
        points.append(point)
    for sample in (points, list(probes(domain))):
        if not sample:
            continue
        columns = {name: np.array([[point[name]] for point in sample], object) for name in domain.ranges}
        columns[thread] = columns[thread] // ir.WARP * ir.WARP + np.arange(ir.WARP)
        active = contains(domain, columns)
        if active.any():
            addresses = np.full(active.shape, -1, object)
            at = {name: np.broadcast_to(column, active.shape)[active] for name, column in columns.items()}
            addresses[active] = evaluate([address], at)[0]
            yield from addresses.tolist()
            return


def _access_maps(touch: Touch, traced: Trace) -> Iterator[AccessMap]:
    scope, buffer, kernel = touch.scope, touch.buffer, traced.kernel
    offset, point = scope.expanded(touch.offset), [scope.expanded(each) for each in touch.coordinates]
    tests = [test for test in scope.region.tests if all(map(NAME.fullmatch, test.variables))]
    ids = (ir.BLOCK.name, ir.THREAD.name)
    for domain in Region(scope.region.ranges, tuple(tests)).parts(*map(variable, ids), offset, *point):
        others = [name for name in domain.ranges if name not in ids and name not in traced.sizes]
        loops, data = (
            [name for name in others if (name in traced.runtime) == wanted] for wanted in (False, True)
        )
        is_measurable = not kernel.sizes and not kernel.tiles and buffer.space is not ir.Space.LOCAL
        flat = IndexingMap(ids, [offset], domain, loops, data)
        cost = warp_cost(flat, [buffer.size], buffer.type.bytes, lanes=touch.lanes) if is_measurable else None
        lane = variable(_LANE) if touch.lanes > 1 else ZERO
        if touch.lanes > 1:
            domain, loops = domain.with_variable(_LANE, 0, touch.lanes - 1), [*loops, _LANE]
        m = whole = IndexingMap(ids, delinearize(offset + lane, buffer.shape), domain, loops, data)
        if point and (lane is ZERO or domain.is_nonnegative(buffer.shape[-1] - 1 - point[-1] - lane)):
            m = replace(whole, results=(*point[:-1], point[-1] + lane))  # the lanes stay in one row
        if not (m := m.simplify(seconds=0)).domain.known_empty:
            width = touch.statement.access.bytes
            yield AccessMap(touch.kind, buffer.name, buffer.space.value, buffer.shape, width, m, whole, cost)
