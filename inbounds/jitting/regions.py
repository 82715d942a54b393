"""Joins the fusions that we take into regions, each of which becomes one call out of XLA."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from inbounds.analysis.hlo.module import post_order
from inbounds.jitting import jaxprs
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

    A fusion joins those whose results it reads, unless XLA must run in between. With `join_all`, it joins
    all that can run at that time.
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
    live, kept = set(jaxprs.variables(results)), list[Eqn | Region]()
    for *_, step in reversed(steps):
        if isinstance(step, list):
            kept.append(region := _region(step, live))
            live.update(region.inputs)
        elif step.effects or not live.isdisjoint(step.outvars):
            kept.append(step)
            live.update(jaxprs.variables(step.invars))
    return kept[::-1]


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
    writers = {output: fusion for fusion in fusions for output in fusion.head.outvars}
    neighbours: defaultdict[Fusion, list[Fusion]] = defaultdict(list)
    for reader in fusions:
        for writer in filter(None, map(writers.get, reader.inputs)):
            neighbours[reader].append(writer)
            neighbours[writer].append(reader)
    seen: set[Fusion] = set()
    for fusion in fusions:
        if fusion not in seen:
            group = post_order([fusion], neighbours.__getitem__)
            seen.update(group)
            yield list(group)


def _region(fusions: Sequence[Fusion], live: Collection[Var]) -> Region:
    """Ordered by its own graph alone, so that equal regions come out equal whatever lay around them."""
    producers = {each: eqn for fusion in fusions for eqn in fusion.eqns for each in eqn.outvars}
    outputs = [each for fusion in fusions for each in fusion.head.outvars if each in live]

    def writers(values: Sequence[Atom]) -> list[Eqn]:
        return [producers[each] for each in jaxprs.variables(values) if each in producers]

    eqns = post_order(writers(outputs), lambda eqn: writers(eqn.invars))
    inputs = (each for eqn in eqns for each in jaxprs.variables(eqn.invars) if each not in producers)
    return Region(eqns, tuple(dict.fromkeys(inputs)), tuple(outputs))
