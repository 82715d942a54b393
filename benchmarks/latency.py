"""Times what a user waits for: planning, compiling cold and from the cache, and a call on a tiny tensor.

usage: python benchmarks/latency.py [FILE.hlo ...]    (default: the examples; compiling needs a GPU)
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import inbounds
from inbounds.analysis.proofs.plans import require_safe
from inbounds.emitters.planner import plan_module
from inbounds.emitters.source import print_sources

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.hlo"))
# CUDA is started first, as it is in a program that has arrays on the GPU, and its bindings are imported.
COMPILE = """
import sys, time, inbounds, ml_dtypes, torch, cuda.bindings.driver, cuda.bindings.nvrtc
torch.ones(1, device="cuda")
text, start = open(sys.argv[1]).read(), time.perf_counter()
inbounds.compile(text, "cuda")
print(time.perf_counter() - start)
"""
FIRST_CALL = """
import time, torch
data, ids = torch.randn(100_000, 64, device="cuda"), torch.randint(5000, (100_000,), device="cuda")
start = time.perf_counter()
import inbounds
inbounds.segment_sum(data, ids, 5000).sum().item()
print(time.perf_counter() - start)
"""


def seconds(call: Callable[[], object], calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls


def plan_prove_print(path: Path) -> None:
    plan = plan_module(inbounds.parse_hlo(path.read_text(encoding="utf-8")))
    require_safe(plan)
    print_sources(plan.kernels)


def in_new_process(*arguments: object, **environment: str) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    ).stdout


def report(what: str, times: list[float]) -> None:
    print(f"| {what} | {statistics.median(times) * 1e3:,.3f} | {max(times) * 1e3:,.3f} |", flush=True)


def on_a_gpu(paths: list[Path]) -> None:
    import timing  # isort: skip
    import jax
    import torch

    with tempfile.TemporaryDirectory() as folder:
        for state in ("cold", "cached"):
            times = [float(in_new_process("-c", COMPILE, path, INBOUNDS_CACHE_DIR=folder)) for path in paths]
            report(f"`compile`, {state}, in a new process", times)
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            times.append(float(in_new_process("-c", FIRST_CALL, INBOUNDS_CACHE_DIR=folder)))
    report("importing, and a first `segment_sum` with an empty cache", times)
    jitted, array, tensor = jax.jit(lambda x: x * x + x), jax.numpy.ones(8), torch.ones(8, device="cuda")
    program = inbounds.compile(jitted.lower(array).as_text(), "cuda")
    calls = {
        "`jax.jit`": lambda: jitted(array),
        "a tensor": lambda: program(tensor),
        "a JAX array": lambda: program(array),
    }
    for name, call in calls.items():
        report(f"a call on 8 floats: {name}", [seconds(call, 500) for _ in range(10)][1:])
    print(timing.machine())


def main() -> None:
    paths = list(map(Path, sys.argv[1:])) or EXAMPLES
    print("| Milliseconds | Median | Most |\n|---|--:|--:|")
    importing = (
        "import time; start = time.perf_counter(); import inbounds; print(time.perf_counter() - start)"
    )
    report("`import inbounds`", [float(in_new_process("-c", importing)) for _ in range(5)])
    proving = ("-m", "inbounds", "prove", "--map", "(i) -> (i / 2), domain: i in [0, 99]", "--shape", "50")
    report(
        "`inbounds prove --map`, whole process", [seconds(lambda: in_new_process(*proving)) for _ in range(5)]
    )
    plan_prove_print(EXAMPLES[0])  # imports what it needs
    report(
        f"planning, proving and printing {len(paths)} programs",
        [seconds(lambda p=p: plan_prove_print(p)) for p in paths],
    )
    if inbounds.program.choose_backend("auto").name == "cuda":
        on_a_gpu(paths[:: -(-len(paths) // 6)])


if __name__ == "__main__":
    main()
