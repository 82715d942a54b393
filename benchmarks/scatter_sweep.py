"""Times scatters of many shapes, types and index distributions beside XLA and eager PyTorch, on a GPU.

usage: python benchmarks/scatter_sweep.py [--json FILE]
A point is slow if it takes over 1.25 times the better peer's time; under 50 microseconds it has 15 to spare.
"""

from __future__ import annotations

import argparse
import json
import statistics
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import timing  # isort: skip
import jax
import torch
from scatters import POINTS, Point

import inbounds

_TYPES = {
    "f16": torch.half,
    "bf16": torch.bfloat16,
    "f32": torch.float,
    "f64": torch.double,
    "s32": torch.int,
}


def arguments(point: Point) -> tuple[torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    draw = partial(torch.randint, size=(point.count,), device="cuda")
    if point.indices == "zipf":
        weights = torch.arange(1, point.rows + 1, device="cuda", dtype=torch.double).reciprocal().cumsum(0)
        ranks = torch.searchsorted(weights, torch.rand(point.count, device="cuda") * weights[-1] * 0.999999)
        indices = torch.randperm(point.rows, device="cuda")[ranks]
    elif point.indices == "outside":
        indices = draw(-5 * point.rows, 5 * point.rows)
    else:
        indices = draw(1 if point.indices == "equal" else point.rows)
    indices = indices.sort().values if point.indices.endswith("sorted") else indices
    updates = torch.randint(-3, 4, (point.count, point.width), device="cuda", dtype=torch.int8)
    return indices.int(), updates.to(_TYPES[point.type])


def with_torch(point: Point, indices: torch.Tensor, updates: torch.Tensor) -> torch.Tensor:
    zeros = updates.new_zeros(point.rows, point.width)
    if point.combiner == "add":
        return zeros.index_add_(0, indices, updates)
    return zeros.index_reduce_(0, indices, updates, "amax")


def with_jax(point: Point, indices: jax.Array, updates: jax.Array) -> jax.Array:
    place = jax.numpy.zeros((point.rows, point.width), updates.dtype).at[indices]
    promises = {"indices_are_sorted": point.is_promised_sorted, "wrap_negative_indices": False}
    return getattr(place, point.combiner)(updates, mode="drop", **promises)


def expected(point: Point, indices: torch.Tensor, updates: torch.Tensor) -> torch.Tensor:
    """The updates are small integers, so a sum in f32 is exact in any order."""
    if point.indices == "outside":
        inside = (indices >= 0) & (indices < point.rows)
        indices, updates = indices[inside], updates[inside]
    return with_torch(point, indices, updates.float()).to(updates.dtype)


def measure(point: Point, program: inbounds.Program) -> dict[str, float]:
    tensors = arguments(point)
    assert torch.equal(program(*tensors), expected(point, *tensors)), f"{point}: wrong values"
    row = {"inbounds": timing.time_torch(partial(program, *tensors))}
    if point.indices != "outside":
        row["eager"] = timing.time_torch(partial(with_torch, point, *tensors))
    torch.cuda.empty_cache()
    row["xla"] = timing.time_jax(
        partial(jax.jit(partial(with_jax, point)), *map(jax.dlpack.from_dlpack, tensors))
    )
    return row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(timing.machine())
    rows, speedups, slow = {}, [], 0
    with ThreadPoolExecutor(8) as pool:
        programs = list(pool.map(lambda point: inbounds.compile(point.hlo, "cuda"), POINTS))
    for point, program in zip(POINTS, programs, strict=True):
        rows[str(point)] = row = measure(point, program)
        ours, peer = row["inbounds"], min(time for name, time in row.items() if name != "inbounds")
        speedups.append(peer / ours)
        is_slow = ours > peer / 0.8 + 15 * (peer < 50)
        slow += is_slow
        times = "  ".join(f"{name} {time:.0f}" for name, time in row.items())
        print(
            f"{point!s:52} {program.plan.fusions[-1].schedule:8} {peer / ours:7.2f}x  {times}",
            "SLOW" * is_slow,
        )
    mean = statistics.geometric_mean(speedups)
    print(
        f"{len(rows)} points: {mean:.2f}x the better peer (geometric mean),"
        f" worst {min(speedups):.2f}x, {slow} slow"
    )
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return int(slow > 0)


if __name__ == "__main__":
    raise SystemExit(main())
