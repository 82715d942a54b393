"""Times seeded random layout fusions beside XLA on a GPU. A result that differs from XLA's is not timed."""

from __future__ import annotations

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import timing
import torch
from layout_fusions import Fusion, random_fusion

import inbounds

_BATCH_MICROSECONDS = 5_000


class Compiled(NamedTuple):
    fusion: Fusion
    xla: Any
    program: inbounds.Program


def compile_both(seed: int) -> Compiled:
    fusion = random_fusion(seed)
    lowered = jax.jit(fusion).lower(*(jax.ShapeDtypeStruct(shape, fusion.dtype) for shape in fusion.shapes))
    return Compiled(fusion, lowered.compile(), inbounds.compile(lowered.as_text(dialect="hlo"), "cuda"))


def measure(compiled: Compiled, rate: float) -> float:
    """Prints a row, and gives XLA's time over ours."""
    fusion, xla, program = compiled
    dtype = getattr(torch, fusion.dtype)
    tensors = [torch.randint(256, shape, device="cuda", dtype=dtype) for shape in fusion.shapes]
    arrays = [jax.dlpack.from_dlpack(tensor) for tensor in tensors]
    result = program(*tensors)
    if not torch.equal(result, torch.from_dlpack(xla(*arrays))):
        raise SystemExit(f"wrong result: {fusion}")
    theirs = timing.time_jax(lambda: xla(*arrays), _BATCH_MICROSECONDS)
    ours = timing.time_torch(lambda: program(*tensors), _BATCH_MICROSECONDS)
    floor = 2 * result.nbytes / rate
    schedules = "+".join(kernel.schedule for kernel in program.plan.kernels) or "copy"
    print(f"{floor:6.0f} {theirs:6.0f} {ours:8.0f} {theirs / ours:6.2f}x {schedules:8} {fusion}", flush=True)
    return theirs / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first fusion")
    parser.add_argument("--count", type=int, default=50)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    with ThreadPoolExecutor() as pool:
        compiled = list(pool.map(compile_both, range(args.seed, args.seed + args.count)))
    rate = timing.copy_rate()
    print(f"{timing.machine()}, microseconds\n floor    XLA inbounds speedup schedule fusion")
    speedups = [measure(each, rate) for each in compiled]
    mean = statistics.geometric_mean(speedups)
    print(f"{mean:.2f}x XLA (geometric mean of {len(speedups)}), worst {min(speedups):.2f}x")


if __name__ == "__main__":
    main()
