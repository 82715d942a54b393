"""Cuts a flat jaxpr where its arrays would be in memory, whichever compiler made the kernels.

A split at such a cut costs no traffic. Each op whose results are stored heads a fusion, with the producers
that it computes as it goes. A cheap producer may be in several.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass

from inbounds.jitting import jaxprs, primitives
from inbounds.jitting.jaxprs import Atom, Eqn, Var

# A shared value is recomputed if its sources are under this many times its size: storing it costs a write
# and a read.
_RECOMPUTED_BYTES = 1.5
# Past this many readers a value is stored however cheap, or a long chain would be copied into each.
_MOST_COPIES = 8
# These read as much as they give, so computing one again costs what loading it would.
_SELECTIONS = ("slice", "dynamic_slice", "gather")
_FUSES_PRODUCERS = (
    primitives.REDUCTIONS
    | primitives.SCANS
    | primitives.UNORDERED
    | primitives.IN_PLACE
    | {primitives.DOT, primitives.ARRAY_FUNCTION}
)


@dataclass(frozen=True, slots=True, eq=False)
class Fusion:
    head: Eqn
    eqns: tuple[Eqn, ...]  # operands first, and so the head last
    inputs: tuple[Var, ...]

    @property
    def name(self) -> str:
        return str(self.head.primitive.name)


def is_producer(eqn: Eqn) -> bool:
    return (
        eqn.primitive.name in primitives.PRODUCERS
        and all(map(jaxprs.is_array, [*eqn.invars, *eqn.outvars]))
        and not getattr(eqn.ctx, "compute_type", None)
    )


def fusions(eqns: Sequence[Eqn], results: Sequence[Atom], once: Container[Eqn] = ()) -> list[Fusion]:
    """In the order of their heads. No equation of `once` is in more than one."""
    costs, stored = _costs_to_recompute(eqns), set(jaxprs.variables(results))
    readers: defaultdict[Var, set[Eqn]] = defaultdict(set)  # by the heads of their fusions
    members: dict[Eqn, list[Eqn]] = {}

    def is_head(eqn: Eqn, heads: set[Eqn]) -> bool:
        if not is_producer(eqn):
            return True
        is_stored = not stored.isdisjoint(eqn.outvars)
        if eqn in once:
            return is_stored or len(heads) > 1
        if not any(each.aval.shape for each in eqn.invars):  # such as a constant's broadcast
            return False
        # Only what expands, such as the decoding of weights, is worth computing inside a product.
        is_factor = any(head.primitive.name == primitives.DOT for head in heads)
        if is_factor and costs[eqn] >= 1 and eqn.primitive.name not in primitives.VIEWS:
            return True
        return is_stored or len(heads) > (_MOST_COPIES if costs[eqn] < _RECOMPUTED_BYTES else 1)

    for eqn in reversed(eqns):
        heads = set().union(*(readers[each] for each in eqn.outvars))
        if is_head(eqn, heads):
            heads, members[eqn] = {eqn}, []
        for head in heads:
            members[head].append(eqn)
        for operand in jaxprs.variables(eqn.invars):
            readers[operand] |= heads
        if not is_producer(eqn) and eqn.primitive.name not in _FUSES_PRODUCERS:
            stored.update(jaxprs.variables(eqn.invars))
    return [_fusion(each[::-1]) for each in reversed(members.values())]


def alone(eqn: Eqn) -> Fusion:
    return _fusion([eqn])


def _fusion(eqns: Sequence[Eqn]) -> Fusion:
    computed = {each for eqn in eqns for each in eqn.outvars}
    read = (each for eqn in eqns for each in jaxprs.variables(eqn.invars) if each not in computed)
    return Fusion(eqns[-1], tuple(eqns), tuple(dict.fromkeys(read)))


def _costs_to_recompute(eqns: Sequence[Eqn]) -> dict[Eqn, float]:
    """For each producer, the bytes that computing it reads, over the bytes that it gives."""
    costs: dict[Eqn, float] = {}
    sources: dict[Var, frozenset[Var]] = {}
    for eqn in filter(is_producer, eqns):
        if eqn.primitive.name in _SELECTIONS:
            costs[eqn] = 1
            continue
        operands = (each for each in jaxprs.variables(eqn.invars) if each.aval.shape)
        read = frozenset[Var]().union(*(sources.get(each, {each}) for each in operands))
        costs[eqn] = sum(map(jaxprs.bytes_of, read)) / max(1, sum(map(jaxprs.bytes_of, eqn.outvars)))
        if eqn.outvars[0].aval.dtype.name == "bool":  # a mask is used beside the values that it tests
            costs[eqn] = min(costs[eqn], 1)
        if costs[eqn] < _RECOMPUTED_BYTES:
            sources.update(dict.fromkeys(eqn.outvars, read))
    return costs
