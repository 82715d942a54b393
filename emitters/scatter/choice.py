"""Chooses a scatter's schedule: of those that can run it, the fastest by the cost model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from inbounds.analysis.kernel import ir
from inbounds.emitters.scatter import grouped, indices, inverse, private, search, target, updates
from inbounds.emitters.scatter.costs import Costs
from inbounds.emitters.scatter.form import Scatter
from inbounds.emitters.schedules.job import Job, Scheduled
from inbounds.indexing.errors import ArgumentError, UnsupportedError


class _Schedule(NamedTuple):
    kernels: Callable[[Scatter], list[ir.Kernel]]
    microseconds: Callable[[Costs], float]
    obstacle: Callable[[Scatter], str | None] = lambda _: None


SCHEDULES: Mapping[str, _Schedule] = {
    "updates": _Schedule(updates.kernels, Costs.updates, updates.obstacle),
    "banded": _Schedule(updates.banded_kernels, Costs.banded, updates.banded_obstacle),
    "indices": _Schedule(indices.kernels, Costs.indices, indices.obstacle),
    "private": _Schedule(private.kernels, Costs.private, private.obstacle),
    "grouped": _Schedule(grouped.kernels, Costs.grouped),
    "runs": _Schedule(grouped.run_kernels, Costs.runs),
    "inverse": _Schedule(inverse.kernels, Costs.inverse, inverse.obstacle),
    "search": _Schedule(search.kernels, Costs.search),
}


def check_name(name: str | None) -> None:
    if name is not None and name not in SCHEDULES:
        raise ArgumentError(f"unknown schedule {name!r}; choose from {', '.join(SCHEDULES)}")


def schedule(job: Job) -> Scheduled:
    s = Scatter(job)
    if s.updates[0].array.is_empty:
        return Scheduled("copy", "there are no updates", target.copies(s))
    if name := job.options.schedule:
        if obstacle := SCHEDULES[name].obstacle(s):
            raise s.op.error(UnsupportedError, f"the schedule {name!r} cannot run this scatter: {obstacle}")
        return Scheduled(name, "it was asked for", SCHEDULES[name].kernels(s))
    costs = Costs(s)
    times = {name: each.microseconds(costs) for name, each in SCHEDULES.items() if not each.obstacle(s)}
    ranked = sorted(times, key=times.__getitem__)
    estimates = ", ".join(f"{name} {times[name]:,.0f}" for name in ranked)
    task = f"{s.expected_entries:,} entries of {s.expected_columns:,} into {s.expected_rows:,} rows"
    task = "tuned for " * bool(job.options.sizes) + task
    reason = f"{task}; estimated microseconds: {estimates}"
    return Scheduled(ranked[0], reason, SCHEDULES[ranked[0]].kernels(s))
