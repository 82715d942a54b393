"""Chooses a scatter's schedule: of those that can run it, the fastest by the cost model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from inbounds.analysis.kernel import ir
from inbounds.emitters.scatter import (
    bisecting,
    filtering,
    grouped,
    indices,
    inverse,
    private,
    search,
    target,
    tiles,
    updates,
)
from inbounds.emitters.scatter.costs import Costs
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules import loop
from inbounds.emitters.schedules.job import Job, Scheduled
from inbounds.indexing.errors import ArgumentError, UnsupportedError

_PLAUSIBLE = 4  # a schedule is worth timing if its estimate is within this factor of the best


class _Schedule(NamedTuple):
    kernels: Callable[[Scatter], list[ir.Kernel]]
    microseconds: Callable[[Costs], float]
    obstacle: Callable[[Scatter], str | None] = lambda _: None
    writes_rows: bool = False  # whether it writes every row once, and so can fuse an epilogue


SCHEDULES: Mapping[str, _Schedule] = {
    "updates": _Schedule(updates.kernels, Costs.updates, updates.obstacle),
    "banded": _Schedule(updates.banded_kernels, Costs.banded, updates.banded_obstacle),
    "tiles": _Schedule(tiles.kernels, Costs.tiles, tiles.obstacle),
    "indices": _Schedule(indices.kernels, Costs.indices, indices.obstacle),
    "private": _Schedule(private.kernels, Costs.private, private.obstacle, writes_rows=True),
    "grouped": _Schedule(grouped.kernels, Costs.grouped, writes_rows=True),
    "runs": _Schedule(grouped.run_kernels, Costs.runs),
    "inverse": _Schedule(inverse.kernels, Costs.inverse, inverse.obstacle, writes_rows=True),
    "filter": _Schedule(filtering.kernels, Costs.filter, filtering.obstacle, writes_rows=True),
    "bisect": _Schedule(bisecting.kernels, Costs.bisect, bisecting.obstacle, writes_rows=True),
    "search": _Schedule(search.kernels, Costs.search, writes_rows=True),
}


def check_name(name: str) -> None:
    if name not in SCHEDULES:
        raise ArgumentError(f"unknown schedule {name!r}; choose from {', '.join(SCHEDULES)}")


def schedule(job: Job) -> Scheduled:
    s = _scatter_of(job)
    if s.updates[0].array.is_empty:
        return Scheduled("copy", "there are no updates", _completed(job, s, target.copies(s)))
    if name := job.options.schedule:
        if obstacle := SCHEDULES[name].obstacle(s):
            raise s.op.error(UnsupportedError, f"the schedule {name!r} cannot run this scatter: {obstacle}")
        return Scheduled(name, "it was asked for", _completed(job, s, SCHEDULES[name].kernels(s)))
    costs = Costs(s)
    times = {
        name: each.microseconds(costs) + (0 if each.writes_rows and s.is_covered else costs.epilogue())
        for name, each in SCHEDULES.items()
        if not each.obstacle(s)
    }
    ranked = sorted(times, key=times.__getitem__)
    estimates = ", ".join(f"{name} {times[name]:,.0f}" for name in ranked)
    task = f"{s.expected_entries:,} entries of {s.expected_columns:,} into {s.expected_rows:,} rows"
    reason = f"{'tuned for ' * bool(job.options.sizes)}{task}; estimated microseconds: {estimates}"
    # Deterministic schedules each have a fixed order, but not the same one.
    same_bits = s.monoid is None or s.monoid.is_exact or s.is_unique
    is_open = job.options.tune and (same_bits or not job.options.deterministic)
    plausible = [name for name in ranked if times[name] <= _PLAUSIBLE * times[ranked[0]]]
    first, *others = (
        _completed(job, s, SCHEDULES[name].kernels(s)) for name in plausible[: None if is_open else 1]
    )
    return Scheduled(ranked[0], reason, first, others)


def _scatter_of(job: Job) -> Scatter:
    """A group may also hold element-wise users of its scatter, which is then not among its outputs."""
    if not job.group.folds:
        return Scatter(job)
    (op,) = job.group.folds
    unfinished = job.names.buffer(op.name, op.array.element, *op.array.exprs)
    alone = replace(
        job, group=replace(job.group, head=op, roots=[op]), outputs={op: unfinished}, is_padded=True
    )
    return Scatter(alone, job.outputs)


def _completed(job: Job, s: Scatter, kernels: list[ir.Kernel]) -> list[ir.Kernel]:
    """Adds a kernel for the epilogue, unless the schedule has fused it."""
    if s.epilogue and any(s.outputs[0] in kernel.parameters for kernel in kernels):
        kernels.append(loop.fill(replace(job, inputs={**job.inputs, s.op: s.outputs[0]}), s.epilogue))
    return job.chained(kernels)
