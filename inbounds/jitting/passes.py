"""Finds the reductions that go over one large array again and again, which our kernels do in one pass.

Norms, softmaxes and their gradients are of this kind.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from functools import reduce
from operator import or_

from inbounds.analysis.hlo.module import post_order
from inbounds.jitting import jaxprs, primitives
from inbounds.jitting.fusions import Fusion
from inbounds.jitting.jaxprs import Var

_NEARLY = 0.75  # the least ratio of two sizes that count as one, as after a slice drops a token


def repeated_passes(
    fusions: Sequence[Fusion], candidates: Container[Fusion], least_bytes: int
) -> set[Fusion]:
    """The candidates that go over an array which two of them reduce by rows, and those in between."""
    writers = {output: fusion for fusion in fusions for output in fusion.head.outvars}
    sources = {fusion: [writers[each] for each in fusion.inputs if each in writers] for fusion in fusions}
    # XLA pads and transposes what a product gives as it likes, and would have to undo that for us.
    products = {
        each for each, fusion in writers.items() if fusion.name in (primitives.DOT, primitives.CONVOLUTION)
    }
    readers = [
        fusion
        for array, group in _groups(sources, candidates, least_bytes)
        if array not in products and sum(map(_reduces_rows, group)) > 1
        for fusion in group
    ]
    before: defaultdict[Fusion, list[Fusion]] = defaultdict(list)
    after: defaultdict[Fusion, list[Fusion]] = defaultdict(list)
    for fusion in fusions:
        for source in sources[fusion]:
            if fusion in candidates and source in candidates:
                before[fusion].append(source)
                after[source].append(fusion)
    return {*post_order(readers, before.__getitem__)} & {*post_order(readers, after.__getitem__)}


def _groups(
    sources: Mapping[Fusion, Sequence[Fusion]], candidates: Container[Fusion], least_bytes: int
) -> list[tuple[Var, list[Fusion]]]:
    """Each holds passes over one array, with no op of XLA's on a path from one to another."""
    groups: list[tuple[Var, list[Fusion]]] = []
    latest: dict[Var, int] = {}  # each array's last group
    # For each fusion, as bits: the groups that it depends on, and those that it does through XLA.
    reached: dict[Fusion, int] = {}
    through_xla: dict[Fusion, int] = {}
    for fusion, own in sources.items():
        reached[fusion] = reduce(or_, map(reached.__getitem__, own), 0)
        if fusion not in candidates:
            through_xla[fusion] = reached[fusion]
            continue
        through_xla[fusion] = reduce(or_, map(through_xla.__getitem__, own), 0)
        for array in fusion.inputs:
            if jaxprs.bytes_of(array) >= least_bytes and _goes_over(fusion, array):
                if array not in latest or through_xla[fusion] >> latest[array] & 1:
                    latest[array] = len(groups)
                    groups.append((array, []))
                groups[latest[array]][1].append(fusion)
                reached[fusion] |= 1 << latest[array]
    return groups


def _reduces_rows(fusion: Fusion) -> bool:
    """Only along the last axis can a kernel keep what it reduces on the chip."""
    head = fusion.head
    return fusion.name in primitives.REDUCTIONS and head.invars[0].aval.ndim - 1 in head.params["axes"]


def _goes_over(fusion: Fusion, array: Var) -> bool:
    """Whether it reads most of the array, in order, and each element about once."""
    head = fusion.head
    extent = jaxprs.size_of(head.invars[0] if fusion.name in primitives.REDUCTIONS else head.outvars[0])
    gathered = (jaxprs.size_of(eqn.outvars[0]) for eqn in fusion.eqns if eqn.primitive.name == "gather")
    return extent not in gathered and _NEARLY * extent <= jaxprs.size_of(array) <= extent / _NEARLY
