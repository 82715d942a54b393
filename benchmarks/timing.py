"""Times calls on a GPU, in microseconds: the median over batches of calls that are queued back to back.

A call is the whole job, the allocation of its results included.
"""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the GPU with PyTorch here

import jax
import torch

Call = Callable[[], Any]

_BATCHES = 7
_BATCH_MICROSECONDS = 20_000
_MOST_CALLS = 50
_SLOW_MICROSECONDS = 50_000  # a slower call is timed once


def time_torch(call: Call, batch_microseconds: float = _BATCH_MICROSECONDS) -> float:
    """For work on PyTorch's stream, such as an inbounds program on tensors. It is timed by CUDA events."""

    def batch(calls: int) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3

    return _median(batch, batch_microseconds)


def time_jax(call: Call, batch_microseconds: float = _BATCH_MICROSECONDS) -> float:
    """JAX does not expose its stream to events, so this is wall time until the last result is ready."""

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            result = call()
        jax.block_until_ready(result)
        return (time.perf_counter() - start) * 1e6

    return _median(batch, batch_microseconds)


def copy_rate() -> float:
    """Bytes read and written per microsecond by a large copy. A job's bytes over this are its floor."""
    source = torch.randn(1 << 28, device="cuda")
    return 2 * source.nbytes / time_torch(partial(torch.empty_like(source).copy_, source))


def relative_error(have: Any, want: Any) -> float:
    """Of two tensors. Equal infinities agree."""
    assert have.shape == want.shape, f"the shape is {have.shape}, not {want.shape}"
    difference = torch.where(have == want, 0, have.double() - want.double())
    return float(difference.norm() / want.double().nan_to_num(0, 0, 0).norm())


class Table:
    """Microseconds by group, workload and tool. A speed-up is against the fastest peer on its row."""

    def __init__(self) -> None:
        self.groups: dict[str, dict[str, dict[str, float]]] = {}

    def add(self, group: str, name: str, row: dict[str, float]) -> None:
        self.groups.setdefault(group, {})[name] = row
        print(f"{group:14}{name:27}", *(f"{tool} {time:7.0f} " for tool, time in row.items()), flush=True)

    def summarize(self) -> None:
        for group, rows in self.groups.items():
            speedups = [
                min(time for tool, time in row.items() if tool not in ("floor", "inbounds")) / row["inbounds"]
                for row in rows.values()
            ]
            print(f"{group}: {statistics.geometric_mean(speedups):.2f}x, least {min(speedups):.2f}x")


def machine() -> str:
    return f"{torch.cuda.get_device_name()}, jax {jax.__version__}, torch {torch.__version__}"


def _median(batch: Callable[[int], float], batch_microseconds: float) -> float:
    batch(1)
    once = batch(1)
    if once > _SLOW_MICROSECONDS:
        return once
    calls = max(2, min(_MOST_CALLS, int(batch_microseconds / once)))
    return statistics.median(batch(calls) for _ in range(_BATCHES)) / calls
