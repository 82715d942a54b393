"""Times our kernels beside XLA, `torch.compile`, eager PyTorch and the memory floor, in one run on a GPU.

usage: python benchmarks/compare.py [--deterministic] [--json FILE] [NAME_OR_GROUP ...]
A result that differs from PyTorch's in float32, or between deterministic runs, stops the run.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

if "--deterministic" in sys.argv:  # XLA reads its flags on import
    os.environ["XLA_FLAGS"] = (
        "--xla_gpu_deterministic_ops=true --xla_gpu_enable_scatter_determinism_expander=true"
    )

import timing  # isort: skip
import jax
import numpy as np
import torch
from workloads import WORKLOADS, Workload

import inbounds

_TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 1e-2, torch.float16: 1e-2}


def check(program: inbounds.Program, work: Workload, tensors: list[Any], deterministic: bool) -> None:
    wide = [each.float() if each.is_floating_point() else each for each in tensors]
    results = (jax.tree.leaves(each) for each in (program(*tensors), program(*tensors), work.torch_fn(*wide)))
    for have, again, want in zip(*results, strict=True):
        assert not deterministic or torch.equal(have, again), f"{work.name}: two runs differ"
        error = timing.relative_error(have, want)
        assert error <= _TOLERANCES.get(have.dtype, 0), f"{work.name}: relative error {error:.1e}"


def measure(work: Workload, rate: float, deterministic: bool) -> dict[str, float]:
    arrays = [jax.device_put(each) for each in work.inputs(np.random.default_rng(0))]
    tensors, jitted = [torch.from_dlpack(each) for each in arrays], jax.jit(work.jax_fn)
    outputs = jax.tree.leaves(jax.eval_shape(work.jax_fn, *arrays))
    moved = [each.size * each.dtype.itemsize for each in (*arrays, *outputs)]
    if work.reads_only_what_it_gives:
        moved[0] = moved[-1]
    row = {"floor": sum(moved) / rate, "xla": timing.time_jax(partial(jitted, *arrays))}
    if not deterministic:
        torch.compiler.reset()
        row["inductor"] = timing.time_torch(partial(torch.compile(work.torch_fn, dynamic=False), *tensors))
    row["eager"] = timing.time_torch(partial(work.torch_fn, *tensors))
    for rival in work.rivals:
        with suppress(RuntimeError):  # it does not take this rank, or has no deterministic form
            row["eager"] = min(row["eager"], timing.time_torch(partial(rival, *tensors)))
    program = inbounds.compile(jitted.lower(*arrays).as_text(dialect="hlo"), "cuda", deterministic)
    check(program, work, tensors, deterministic)
    return row | {"inbounds": timing.time_torch(partial(program, *tensors))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*")
    parser.add_argument("--deterministic", action="store_true")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    torch.use_deterministic_algorithms(options.deterministic)
    torch.utils.deterministic.fill_uninitialized_memory = False
    rate, table = timing.copy_rate(), timing.Table()
    print(f"{timing.machine()}, copying {rate / 1e6:.2f} TB/s")
    for work in WORKLOADS:
        is_chosen = not options.only or {work.name, work.group} & set(options.only)
        if is_chosen and (work.deterministic or not options.deterministic):
            table.add(work.group, work.name, measure(work, rate, options.deterministic))
    table.summarize()
    if options.json:
        options.json.write_text(json.dumps(table.groups, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
