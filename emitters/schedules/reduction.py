"""The reduction schedule. No atomics are used, so a result has the same bits on every run.

A fold with too few results to fill the GPU is split between blocks, and a second kernel folds the parts.
"""

from __future__ import annotations

from inbounds.emitters.fusion.fold_shape import FoldShape
from inbounds.emitters.schedules import columns, rows
from inbounds.emitters.schedules.job import Job, Scheduled


def schedule(job: Job) -> Scheduled:
    shape = FoldShape.shared_by_threads(job.group.folds[0])
    assert shape is not None
    kernels = (rows.kernels if shape.along_minor else columns.kernels)(job, shape)
    return Scheduled(kernels[0].schedule, kernels[0].reason, kernels)
