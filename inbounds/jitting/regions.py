"""Joins the fusions that we take into regions, each of which becomes one call out of XLA."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from inbounds.analysis.hlo.module import post_order
from inbounds.jitting import jaxprs, primitives
from inbounds.jitting.fusions import Fusion
from inbounds.jitting.jaxprs import Atom, Eqn, Var


@dataclass(frozen=True, slots=True, eq=False)
class Region:
    eqns: tuple[Eqn, ...]
    inputs: tuple[Var, ...]
    outputs: tuple[Var, ...]


def schedule(
    eqns: Sequence[Eqn], results: Sequence[Atom], taken: Sequence[Fusion], *, join_all: bool = False
) -> list[Eqn | Region]:
    """What XLA still has to compute, and the regions, in an order in which they can run.

    A fusion joins those with which it shares an array, unless XLA must run in between. With `join_all`,
    it joins all that can run at that time.
    """
    phases = _phases(eqns, {fusion.head: fusion for fusion in taken})
    heads = {fusion.head for fusion in taken}
    steps: list[tuple[int, bool, Eqn | list[Fusion]]] = [
        (phases[e], False, e) for e in eqns if e not in heads
    ]
    by_phase: defaultdict[int, list[Fusion]] = defaultdict(list)
    for fusion in taken:
        by_phase[phases[fusion.head]].append(fusion)
    for phase, fusions in by_phase.items():
        steps += [(phase, True, group) for group in ([fusions] if join_all else _connected(fusions))]

    steps.sort(key=lambda each: each[:2])
    ranks = {result: number for number, result in enumerate(jaxprs.variables(results))}
    live, kept = set(ranks), list[Eqn | Region]()
    for *_, step in reversed(steps):
        if isinstance(step, list):
            kept.append(region := _region(step, live, ranks))
            live.update(region.inputs)
        elif step.effects or not live.isdisjoint(step.outvars):
            kept.append(step)
            live.update(jaxprs.variables(step.invars))
    return kept[::-1]


def rounded_twice(steps: Sequence[Eqn | Region]) -> set[Eqn]:
    """The float arithmetic that is in several steps, whose copies might differ in the last bit.

    That would matter: the gradient of a maximum finds the winner by comparing each value with the result.
    """
    counts = Counter(eqn for step in steps for eqn in (step.eqns if isinstance(step, Region) else [step]))
    return {eqn for eqn, count in counts.items() if count > 1 and _rounds(eqn)}


def _rounds(eqn: Eqn) -> bool:
    def is_kind(atom: Atom, kind: type) -> bool:
        return bool(jax.dtypes.issubdtype(atom.aval.dtype, kind))

    is_arithmetic = eqn.primitive.name in primitives.ARITHMETIC and is_kind(eqn.outvars[0], np.inexact)
    return is_arithmetic or any(is_kind(each, np.complexfloating) for each in eqn.invars)


def _phases(eqns: Sequence[Eqn], taken: dict[Eqn, Fusion]) -> dict[Eqn, int]:
    """In each phase XLA's equations run first, and then ours. Each is in the earliest that it can be."""
    phases: dict[Eqn, int] = {}
    for_us: dict[Var, int] = {}  # the first phase in which each side can read a value
    for_xla: dict[Var, int] = {}
    last_effect = 0
    for eqn in eqns:
        if eqn in taken:
            phase = max((for_us.get(each, 0) for each in taken[eqn].inputs), default=0)
        else:
            phase = max((for_xla.get(each, 0) for each in jaxprs.variables(eqn.invars)), default=0)
            if eqn.effects:  # effects keep their order
                phase = last_effect = max(phase, last_effect)
        phases[eqn] = phase
        for_us.update(dict.fromkeys(eqn.outvars, phase))
        for_xla.update(dict.fromkeys(eqn.outvars, phase + (eqn in taken)))
    return phases


def _connected(fusions: Sequence[Fusion]) -> Iterator[list[Fusion]]:
    neighbours: defaultdict[Fusion, list[Fusion]] = defaultdict(list)
    first: dict[Var, Fusion] = {}  # to touch each array
    written = {each for fusion in fusions for each in fusion.head.outvars}
    for fusion in fusions:
        for array in (*fusion.inputs, *fusion.head.outvars):
            if array.aval.shape or array in written:  # to read the same scalar is no reason to join
                other = first.setdefault(array, fusion)
                neighbours[fusion].append(other)
                neighbours[other].append(fusion)
    seen, positions = set[Fusion](), {fusion: number for number, fusion in enumerate(fusions)}
    for fusion in fusions:
        if fusion not in seen:
            group = post_order([fusion], neighbours.__getitem__)
            seen.update(group)
            yield sorted(group, key=positions.__getitem__)


def _region(fusions: Sequence[Fusion], live: Collection[Var], ranks: Mapping[Var, int]) -> Region:
    """The heads keep their order, and each producer comes just before its first reader.

    Equal regions then come out equal, whatever lay around them.
    """
    producers = {each: eqn for fusion in fusions for eqn in fusion.eqns for each in eqn.outvars}
    outputs = [each for fusion in fusions for each in fusion.head.outvars if each in live]
    outputs.sort(key=lambda each: ranks.get(each, len(ranks)))  # as the function returns them

    def writers(values: Sequence[Atom]) -> list[Eqn]:
        return [producers[each] for each in jaxprs.variables(values) if each in producers]

    eqns = post_order([fusion.head for fusion in fusions], lambda eqn: writers(eqn.invars))
    inputs = (each for eqn in eqns for each in jaxprs.variables(eqn.invars) if each not in producers)
    return Region(eqns, tuple(dict.fromkeys(inputs)), tuple(outputs))
