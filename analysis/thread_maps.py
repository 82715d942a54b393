"""Which thread touches which element, as indexing maps, and what a warp's request costs."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from inbounds.analysis import access_cost
from inbounds.analysis.kernel import ir
from inbounds.analysis.path_domains import PathDomains
from inbounds.analysis.proofs.frontends.kernel_ir import model_of
from inbounds.analysis.proofs.model.buffers import Space
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS, THREAD_IDS, Kernel
from inbounds.analysis.proofs.model.statements import Effect
from inbounds.analysis.proofs.model.terms import Term
from inbounds.analysis.proofs.obligations.execution import execute
from inbounds.analysis.proofs.obligations.footprints import address
from inbounds.analysis.proofs.obligations.linear import quotient
from inbounds.analysis.proofs.obligations.questions import Oracle
from inbounds.analysis.proofs.obligations.trace import Accessed, Trace
from inbounds.indexing.domain import Domain
from inbounds.indexing.errors import ArgumentError, MapError, Span, UnsupportedError
from inbounds.indexing.expr import ZERO, Expr, ExprLike, delinearize, linearize, variable
from inbounds.indexing.map import IndexingMap
from inbounds.indexing.probes import probes

_SAMPLED_WARPS = 24
_LANE, _THREAD = "lane", "thread"
_KINDS = {
    Effect.READ: "load",
    Effect.WRITE: "store",
    Effect.ATOMIC_READ: "relaxed load",
    Effect.ATOMIC_WRITE: "relaxed store",
    Effect.ATOMIC_UPDATE: "atomic update",
}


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
    span: Span | None = None


def kernel_maps(kernel: ir.Kernel) -> list[AccessMap]:
    """Every distinct access. One that also depends on a test of data is shown as if that held."""
    model = model_of(kernel)
    ids = {BLOCK_IDS[0]: (ir.BLOCK.name, model.grid[0]), THREAD_IDS[0]: (ir.THREAD.name, model.block[0])}
    return _maps(execute(model, lambda lemma: False), ids)


def model_maps(kernel: Kernel, oracle: Oracle) -> list[AccessMap]:
    """The same for any kernel's model. An access that no map can describe is left out."""
    counts = zip((*BLOCK_IDS, *THREAD_IDS), (*kernel.grid, *kernel.block), strict=True)
    ids = {
        name: (name.label, count) for name, count in counts if count.value != 1 or name.label.endswith("x")
    }
    return _maps(execute(kernel, oracle), ids)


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


def _maps(trace: Trace, ids: Mapping[Term, tuple[str, Term]]) -> list[AccessMap]:
    found: list[AccessMap] = []
    for event in trace.all(Accessed):
        with suppress(UnsupportedError, MapError):
            found += _access_maps(trace, event, ids)
    return list(dict.fromkeys(found))


def _access_maps(trace: Trace, event: Accessed, ids: Mapping[Term, tuple[str, Term]]) -> Iterator[AccessMap]:
    access, buffer, kernel, path = (
        event.statement,
        event.buffer,
        trace.kernel,
        PathDomains(trace, event.path, ids),
    )
    size, names = buffer.element_bytes, [name for name, _ in ids.values()]
    lanes, shape = max(1, access.width // size), tuple(map(path.expr, buffer.shape))
    offset, point = (
        path.expr(quotient(address(event) - buffer.start, size)),
        [*map(path.expr, event.coordinates or ())],
    )
    if buffer.strides is not None:
        shape = (path.expr(buffer.length),)
    for domain in path.domains(offset, *point):
        loops, data = ([name for name in domain.ranges if name in kind] for kind in (path.loops, path.data))
        cost = None
        if (
            domain.ranges.keys() <= {*names, *loops, *data}
            and not kernel.has_tiles
            and buffer.space is not Space.LOCAL
        ):
            cost = _cost(IndexingMap(names, [offset], domain, loops, data), ids, size, lanes)
        lane = variable(_LANE) if lanes > 1 else ZERO
        if lanes > 1:
            domain, loops = domain.with_variable(_LANE, 0, lanes - 1), [*loops, _LANE]
        m = whole = IndexingMap(names, delinearize(offset + lane, shape), domain, loops, data)
        if point and (lane is ZERO or domain.is_nonnegative(shape[-1] - 1 - point[-1] - lane)):
            m = replace(whole, results=(*point[:-1], point[-1] + lane))  # the lanes stay in one row
        if not (m := m.simplify(seconds=0)).domain.known_empty:
            kind, space = _KINDS[access.effect], buffer.space.value
            yield AccessMap(kind, buffer.name, space, shape, access.width, m, whole, cost, access.span)


def _cost(flat: IndexingMap, ids: Mapping[Term, tuple[str, Term]], size: int, lanes: int) -> WarpCost | None:
    """A warp is 32 consecutive threads, counted along x first."""
    axes = [ids[each] for each in reversed(THREAD_IDS) if each in ids]
    counts = [count.value or 0 for _, count in axes]
    if flat.sizes or not all(counts):
        return None
    numbered = dict(zip([name for name, _ in axes], delinearize(variable(_THREAD), counts), strict=True))
    others = [name for name in flat.dimensions if name not in numbered]
    ranges = {_THREAD: (0, math.prod(counts) - 1)} | {name: flat.domain.ranges[name] for name in others}
    results = [numbered.get(name, variable(name)) for name in flat.dimensions]
    if len(axes) > 1:
        flat = IndexingMap([_THREAD, *others], results, Domain(ranges)).then(flat)
    return warp_cost(flat, [1], size, thread=_THREAD if len(axes) > 1 else axes[0][0], lanes=lanes)
